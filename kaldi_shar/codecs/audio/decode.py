"""Audio files to samples. Decoding gives all of a file's samples, or an error.

16-bit waves are handled here, the usual formats by libsndfile, and the rest by the `ffmpeg` extra.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from kaldi_shar.codecs.audio import riff, signatures
from kaldi_shar.codecs.audio.samples import Samples, concatenate
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError, MissingExtraError
from kaldi_shar.streams.spans import Buffer, Payload, head, load
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module, np
from kaldi_shar.support.signals import keeping_interrupts

if TYPE_CHECKING:
    from kaldi_shar.codecs.audio import ffmpeg, integrity, mpeg, ogg, sndfile
else:  # A command that only moves bytes needs none of these.
    integrity = lazy_module("kaldi_shar.codecs.audio.integrity")
    ffmpeg = lazy_module("kaldi_shar.codecs.audio.ffmpeg")
    mpeg = lazy_module("kaldi_shar.codecs.audio.mpeg")
    ogg = lazy_module("kaldi_shar.codecs.audio.ogg")
    sndfile = lazy_module("kaldi_shar.codecs.audio.sndfile")

_T = TypeVar("_T")
Collect = Callable[[Iterable[Samples]], _T]

_LHOTSE_FORMATS = ("wav", "flac", "sph", "aiff", "au", "mp3", "mp2", "ogg", "opus")
_LIBSNDFILE_FORMATS = (*_LHOTSE_FORMATS, "w64", "caf", None)


def wave_layout(payload: Payload) -> riff.WaveLayout | None:
    start = head(payload, 44)
    if not riff.starts_wave(start):
        return None
    return riff.parse(lambda size: start if size <= 44 else head(payload, size))


def wave_info(payload: Payload, layout: riff.WaveLayout) -> AudioInfo | None:
    """What a wave's header says, if it gives an exact length and the payload has all of that."""
    exact = layout.format in (riff.PCM, riff.IEEE_FLOAT) and not layout.streamed
    if not exact or layout.offset + layout.size > len(payload):
        return None
    riff.check_alone(payload, layout)
    return layout.info


def header_info(payload: Payload) -> AudioInfo | None:
    """What the header says, for the formats whose header gives an exact length."""
    if layout := wave_layout(payload):
        return wave_info(payload, layout)
    start = head(payload, 26)
    bits = int.from_bytes(start[18:], "big")
    if start.startswith(b"fLaC") and len(start) == 26 and bits % 2**36 and bits >> 44:
        return AudioInfo(bits >> 44, (bits >> 41 & 7) + 1, bits % 2**36)
    return None


def decode_audio(payload: Payload, place: str = "the audio") -> Samples:
    """The result may share the payload's memory, and may be read-only. `place` starts any warning."""
    data = load(payload)
    if plain := riff.plain_layout(data):
        return _plain_samples(data, plain)
    return decode_blocks(data, place, concatenate)


def decode_blocks(data: Buffer, place: str, collect: Collect[_T]) -> _T:
    """What `collect` makes of the samples, which it gets in blocks. It starts afresh if a second decoder takes over."""
    extension = format_of(data)
    if extension in ("mp3", "mp2"):
        return collect(_mpeg_blocks(bytes(data)))
    if extension and data[0] in b"I\0":  # It may start with an ID3 tag or with padding.
        data = data[signatures.audio_offset(data) :]
    if layout := wave_layout(data):
        return _decode_wave(data, layout, place, collect)
    if extension in ("ogg", "opus"):
        return _decode_ogg(ogg.links(bytes(data)), place, collect)
    return _decode_container(bytes(data), extension, collect)


def decode_unchecked(data: Buffer) -> Samples | None:
    """As much as libsndfile gives, which is what Lhotse would get."""
    try:
        return concatenate(sndfile.blocks(data))
    except DataError:
        return None


def decode_frames(file: bytes, skipped: int, count: int) -> Samples | None:
    """`count` samples of a small file that was put together from the frames of a long one. None if it lacks any."""
    try:
        samples = concatenate(sndfile.blocks(file, most=skipped + count))
    except DataError:
        return None
    return samples._replace(data=samples.data[skipped:]) if len(samples.data) == skipped + count else None


def _plain_samples(data: Buffer, layout: riff.WaveLayout) -> Samples:
    return Samples(np.ndarray((layout.info.samples, layout.channels), "<i2", data, layout.offset), layout.rate)


def _decode_wave(data: Buffer, layout: riff.WaveLayout, place: str, collect: Collect[_T]) -> _T:
    if (settled := riff.settled(data, layout, place)) is not data:
        data = load(settled)
        layout = layout._replace(size=len(data) - layout.offset)
    if layout.plain:
        return collect([_plain_samples(data, layout)])
    if layout.format in riff.MPEG_FORMATS:
        return collect(_mpeg_blocks(bytes(data[layout.offset : layout.offset + layout.size])))
    return _decode_with_fallback([bytes(data)], "wav", lambda blocks: collect(_as_laid_out(blocks, layout)))


def _as_laid_out(blocks: Iterable[Samples], layout: riff.WaveLayout) -> Iterator[Samples]:
    found = None
    for block in blocks:
        found = block.info._replace(samples=len(block.data) + (found.samples if found else 0))
        yield block
    if found and layout.format in (riff.PCM, riff.IEEE_FLOAT) and found != layout.info:
        raise signatures.damaged("the wave header's block alignment does not fit its sample size")


def _mpeg_blocks(data: bytes) -> Iterator[Samples]:
    streams = mpeg.streams(data)
    if not streams:  # A free bit rate is constant, so libsndfile's guess of the length is right.
        yield from sndfile.blocks(data)
    for stream in streams:
        count = -stream.skip
        for block in sndfile.blocks(stream.data):
            yield block._replace(data=block.data[max(-count, 0) :])
            count += len(block.data)
        if count < stream.least:
            raise signatures.damaged("the audio is damaged: some of its MPEG frames cannot be decoded")


def _decode_ogg(links: Sequence[ogg.Link], place: str, collect: Collect[_T]) -> _T:
    if not all(link.closed for link in links):
        log.warn(f"{place}: the Ogg stream has no last page, so it may be truncated; all that is there is read")
    files = [link.data for link in links]
    if any(link.streams > 1 for link in links):
        return _by_ffmpeg(files, "ogg", "an Ogg file of several streams", collect)
    return _decode_with_fallback(files, "ogg", collect, exact=True)


def _decode_container(data: bytes, extension: str | None, collect: Collect[_T]) -> _T:
    data = integrity.checked(data, extension)
    if extension not in _LIBSNDFILE_FORMATS:
        return _by_ffmpeg([data], extension, f"{extension} audio", collect)
    declared = header_info(data)
    if extension == "flac" and not declared:
        data = signatures.without_end_tags(data)
    promised = declared.samples if declared else 0
    if extension == "sph" and (match := re.search(rb"sample_count -i ([0-9]{1,18})", data[:1024])):
        promised = int(match[1])
    return _decode_with_fallback(
        [data], extension, lambda blocks: collect(_just(promised, blocks) if promised else blocks)
    )


def _just(promised: int, blocks: Iterable[Samples]) -> Iterator[Samples]:
    """libsndfile reads SPHERE to the end of the file, and would take padding for samples."""
    count = 0
    for block in blocks:
        yield block._replace(data=block.data[: max(promised - count, 0)])
        count += len(block.data)
    if count < promised:
        raise DataError(f"the audio has {count} of its {promised} samples; it is truncated, so restore it")


def _by_ffmpeg(files: Sequence[bytes], extension: str, what: str, collect: Collect[_T]) -> _T:
    return keeping_interrupts(
        lambda: collect(block for file in files for block in ffmpeg.blocks(file, extension, what))
    )


def _by_libsndfile(files: Sequence[bytes], exact: bool) -> Iterator[Samples]:
    for file in files:
        block = None
        for block in sndfile.blocks(file, exact):
            yield block
        if block is None and len(file) >= 4096:  # More than a header. It came from a pipe, with 0 as its length.
            raise sndfile.unreadable("libsndfile finds no samples")


def _decode_with_fallback(
    files: Sequence[bytes], extension: str | None, collect: Collect[_T], exact: bool = False
) -> _T:
    """libsndfile's decoding or, if it fails, FFmpeg's. libsndfile knows all of FLAC, so a failure there is damage."""
    try:
        return collect(_by_libsndfile(files, exact))
    except sndfile.UnreadableError:
        if extension in ("flac", None):
            raise
    try:
        return _by_ffmpeg(files, extension, f"this {extension} file, which is damaged or of a rare kind,", collect)
    except MissingExtraError as error:  # Damage is the likelier cause, so the p option may skip the file.
        raise DataError(*error.args) from None


def opens_in_lhotse(data: Buffer, info: AudioInfo, slack: float = 0) -> bool:
    """Whether libsndfile alone, given the file as it is, yields the audio of `info`, less `slack` seconds at most."""
    extension = format_of(data)
    is_hidden = data[0] in b"I\0" and extension not in ("mp3", "mp2", "flac")  # Behind a tag, or padding.
    found = sndfile.probe(data) if extension in _LHOTSE_FORMATS and not is_hidden else None
    if not found or found.samples * info.rate < (info.samples - slack * info.rate) * found.rate:
        return False
    if found == info or extension not in ("mp3", "mp2"):
        return found == info or slack > 0
    try:  # With no Xing frame the length is a guess, and one that is too long does no harm.
        return len(mpeg.streams(bytes(data))) < 2
    except DataError:
        return False
