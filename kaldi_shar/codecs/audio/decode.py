"""Audio files to samples. Decoding gives all of a file's samples, or an error.

16-bit waves are handled here, the usual formats by libsndfile, and the rest by the `ffmpeg` extra.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from kaldi_shar.codecs.audio import riff, signatures
from kaldi_shar.codecs.audio.samples import (
    Samples,
    concatenate,
    not_empty,
)
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError, MissingExtraError
from kaldi_shar.streams.spans import Buffer, Payload, head, load
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    from kaldi_shar.codecs.audio import ffmpeg, integrity, mpeg, ogg, sndfile
else:  # A command that only moves bytes needs none of these.
    integrity = lazy_module("kaldi_shar.codecs.audio.integrity")
    ffmpeg = lazy_module("kaldi_shar.codecs.audio.ffmpeg")
    mpeg = lazy_module("kaldi_shar.codecs.audio.mpeg")
    ogg = lazy_module("kaldi_shar.codecs.audio.ogg")
    sndfile = lazy_module("kaldi_shar.codecs.audio.sndfile")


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
        return Samples(np.ndarray((plain.info.samples, plain.channels), "<i2", data, plain.offset), plain.rate)
    extension = format_of(data)
    if extension in ("mp3", "mp2"):
        return not_empty(_decode_mpeg(bytes(data)))
    if extension and data[0] in b"I\0":  # It may start with an ID3 tag or with padding.
        data = data[signatures.audio_offset(data) :]
    if layout := wave_layout(data):
        return not_empty(_decode_wave(data, layout, place))
    if extension in ("ogg", "opus"):
        return not_empty(concatenate(_decode_link(link, place) for link in ogg.links(bytes(data))))
    return not_empty(_decode_container(bytes(data), extension))


def decode_unchecked(data: Buffer) -> Samples | None:
    """As much as libsndfile gives, which is what Lhotse would get."""
    try:
        return sndfile.decode(data)
    except DataError:
        return None


def _decode_wave(data: Buffer, layout: riff.WaveLayout, place: str) -> Samples | None:
    if (settled := riff.settled(data, layout, place)) is not data:
        data = load(settled)
        layout = layout._replace(size=len(data) - layout.offset)
    if layout.plain:
        return Samples(np.ndarray((layout.info.samples, layout.channels), "<i2", data, layout.offset), layout.rate)
    if layout.format in riff.MPEG_FORMATS:
        return _decode_mpeg(bytes(data[layout.offset : layout.offset + layout.size]))
    samples = _decode_with_fallback(bytes(data), "wav")
    if samples and layout.format in (riff.PCM, riff.IEEE_FLOAT) and samples.info != layout.info:
        raise signatures.damaged("the wave header's block alignment does not fit its sample size")
    return samples


def _decode_mpeg(data: bytes) -> Samples | None:
    def decode_stream(stream: mpeg.MpegStream) -> Samples:
        samples = not_empty(sndfile.decode(stream.data))
        if len(samples.data) - stream.skip < stream.least:
            raise signatures.damaged("the audio is damaged: some of its MPEG frames cannot be decoded")
        return samples._replace(data=samples.data[stream.skip :])

    streams = mpeg.streams(data)
    if not streams:  # A free bit rate is constant, so libsndfile's guess of the length is right.
        return sndfile.decode(data)
    return concatenate(map(decode_stream, streams))


def _decode_link(link: ogg.Link, place: str) -> Samples:
    if not link.closed:
        log.warn(f"{place}: the Ogg stream has no last page, so it may be truncated; all that is there is read")
    if link.streams > 1:
        return not_empty(ffmpeg.decode(link.data, "ogg", "an Ogg file of several streams"))
    return not_empty(_decode_with_fallback(link.data, "ogg", exact=True))


def _decode_container(data: bytes, extension: str | None) -> Samples | None:
    data = integrity.checked(data, extension)
    if extension not in _LIBSNDFILE_FORMATS:
        return ffmpeg.decode(data, extension, f"{extension} audio")
    declared = header_info(data)
    if extension == "flac" and not declared:
        data = signatures.without_end_tags(data)
    samples = _decode_with_fallback(data, extension)
    promised = declared.samples if declared else 0
    if extension == "sph" and (match := re.search(rb"sample_count -i ([0-9]{1,18})", data[:1024])):
        promised = int(match[1])
    count = len(samples.data) if samples else 0
    if count < promised:
        raise DataError(f"the audio has {count} of its {promised} samples; it is truncated, so restore it")
    # libsndfile reads SPHERE to the end of the file, and would take padding for samples.
    return samples._replace(data=samples.data[:promised]) if samples and promised else samples


def _decode_with_fallback(data: bytes, extension: str | None, exact: bool = False) -> Samples | None:
    """libsndfile's decoding or, if it fails, FFmpeg's. libsndfile knows all of FLAC, so a failure there is damage."""
    if extension in ("flac", None):
        return sndfile.decode(data)
    try:
        if samples := sndfile.decode(data, exact):
            return samples
        if len(data) < 4096:  # A header and no more. A longer file came from a pipe, with 0 as its length.
            return None
    except sndfile.UnreadableError:
        pass
    try:
        return ffmpeg.decode(data, extension, f"this {extension} file, which is damaged or of a rare kind,")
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
