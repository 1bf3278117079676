"""RIFF wave headers, including those that a program wrote before it knew the length."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from kaldi_shar.codecs.audio import signatures
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError
from kaldi_shar.streams.reader import Reader, cut_short
from kaldi_shar.streams.spans import Buffer, Payload, Span, head, load, slice_of
from kaldi_shar.support import log

MAGICS = (b"RIFF", b"RIFX")
PCM, IEEE_FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
MPEG_FORMATS = (0x50, 0x55)
_TOLERATED_SHORTFALL = 0.01  # In seconds. Converters leave such files, and Kaldi's recipes rely on reading them.
_PLAIN_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")
_LONGEST_HEADER = 1 << 24
_USUAL_HEADER = re.compile(rb"RIFF.{4}WAVEfmt \x10\0\0\0.{16}data.{4}", re.S)
_NEXT_RECORD = re.compile(rb" RIF[FX]....WAVE", re.S)
_WAVE_START = re.compile(rb"RIF[FX]....WAVE", re.S)
_CHUNK_NAME = re.compile(rb"[A-Za-z0-9_ ]{4}")


class WaveLayout(NamedTuple):
    order: str
    format: int
    channels: int
    rate: int
    bits: int
    frame_size: int
    riff_size: int
    offset: int  # Of the samples.
    size: int  # Of the samples, as declared.

    @property
    def streamed(self) -> bool:
        """sox rounds its placeholder 0x7FFFF000 down to whole frames, and ffmpeg writes 0xFFFFFFFF."""
        placeholder = 0 <= 0x7FFFF000 - self.size < self.frame_size or self.size in (0, 0x7FFFFFFF, 0xFFFFFFFF)
        return placeholder or self.riff_size in (0, 0xFFFFFFFF)

    @property
    def plain(self) -> bool:
        """Whether the samples are little-endian int16."""
        return (self.order, self.format, self.bits, self.frame_size) == ("<", PCM, 16, 2 * self.channels)

    @property
    def info(self) -> AudioInfo:
        return AudioInfo(self.rate, self.channels, self.size // self.frame_size)


def starts_wave(start: bytes) -> bool:
    """Whether a file with these first 12 bytes is to be read as a wave. AVI is RIFF too."""
    return start.startswith(MAGICS) and start[8:12] != b"AVI "


def _usual_layout(data: Buffer) -> WaveLayout | None:
    """What a 44-byte header declares, unchecked. None if the data starts with anything else."""
    if not _USUAL_HEADER.match(data):
        return None
    _, riff_size, _, _, _, tag, channels, rate, _, frame_size, bits, _, size = _PLAIN_HEADER.unpack_from(data)
    return WaveLayout("<", tag, channels, rate, bits, frame_size, riff_size, _PLAIN_HEADER.size, size)


def parse(peek: Callable[[int], bytes]) -> WaveLayout:
    """`peek(n)` gives the file's first n bytes."""
    data = peek(44)
    if layout := _usual_layout(data):
        return _checked(layout)
    data = _at_least(12, data, peek)
    order = "<" if data.startswith(b"RIFF") else ">"
    if data[8:12] != b"WAVE" or not data.startswith(MAGICS):
        raise DataError("this RIFF file is not a wave; check the file")
    at = 12
    tag = channels = rate = frame_size = bits = 0
    while True:
        data = _at_least(at + 8, data, peek)
        name, size = struct.unpack_from(order + "4sI", data, at)
        at += 8
        if name == b"data":
            riff_size = struct.unpack_from(order + "I", data, 4)[0]
            return _checked(WaveLayout(order, tag, channels, rate, bits, frame_size, riff_size, at, size))
        data = _at_least(at + size + 1, data, peek)
        if name == b"fmt " and size >= 16:
            tag, channels, rate, _, frame_size, bits = struct.unpack_from(order + "HHIIHH", data, at)
            if tag == _EXTENSIBLE and size >= 26:
                tag = struct.unpack_from(order + "H", data, at + 24)[0]
        at += size
        if size % 2 and data[at] == 0:  # Some writers leave out the pad byte.
            at += 1


def _at_least(size: int, data: bytes, peek: Callable[[int], bytes]) -> bytes:
    """The file's first `size` bytes or more, given the `data` that has been read so far."""
    if size > _LONGEST_HEADER:
        raise DataError("the wave header is damaged: no data chunk follows; restore the file")
    if len(data) < size:
        data = peek(max(size, 2 * len(data)))
    if len(data) < size:
        raise cut_short()
    return data


def plain_layout(data: Buffer) -> WaveLayout | None:
    """The layout of a whole file of 16-bit samples behind a 44-byte header, with no byte missing or extra.

    Most waves are like this, and need no further checks. For any other file it is None.
    """
    layout = _usual_layout(data)
    if layout is None or not (layout.plain and layout.channels and 0 < layout.rate < 2**31):
        return None
    fills_file = (layout.size, layout.riff_size) == (len(data) - layout.offset, len(data) - 8)
    return layout if fills_file and layout.size and not layout.size % layout.frame_size else None


def _checked(layout: WaveLayout) -> WaveLayout:
    """Decoders go by the sample size and ignore a block alignment that contradicts it, so the layout does too."""
    if not (layout.channels and 0 < layout.rate < 2**31 and layout.frame_size):
        raise DataError("the wave header is damaged: it gives no format; restore the file")
    frame_size = layout.channels * ((layout.bits + 7) // 8)
    if frame_size in (0, layout.frame_size) or layout.format not in (PCM, IEEE_FLOAT):
        return layout
    is_padded = (layout.bits, layout.frame_size) == (24, 4 * layout.channels)  # As arecord writes S24_LE.
    return layout if is_padded else layout._replace(frame_size=frame_size)


def take(reader: Reader, whole: bool) -> Payload:
    """One wave from a stream, with true sizes in its header. With `whole`, nothing else is in the stream."""
    layout = parse(reader.peek)
    start, end = reader.peek(layout.offset), layout.offset + layout.size
    if whole or layout.streamed:
        payload = _with_start(start, reader.rest())
        if not whole and _NEXT_RECORD.search(load(payload)):
            raise DataError(
                "this wave's header gives no length, so it would swallow the records after it; "
                "make the archive with wav-copy"
            )
        return settled(payload, layout, reader.name, reader.piped)
    trailing = layout.riff_size + 8 - end
    if 0 < trailing < _LONGEST_HEADER and _is_chunk_tail(reader.peek(end + trailing)[end:], trailing, layout):
        end += trailing
    return _with_start(start, reader.take(end))


def _with_start(start: bytes, payload: Payload) -> Payload:
    """Keep the header with an unread payload, so that it is not read again."""
    if isinstance(payload, Span):
        payload.start = start
    return payload


def _is_chunk_tail(tail: bytes, size: int, layout: WaveLayout) -> bool:
    """Whether the bytes after the samples belong to this wave, and are not the next key."""
    at = 1 if layout.size % 2 and tail[:1] == b"\0" else 0
    while at + 8 <= len(tail) and _CHUNK_NAME.match(tail, at):
        length = struct.unpack_from(layout.order + "I", tail, at + 4)[0]
        at += 8 + length + (length % 2 and at + 8 + length < size)
    return at == size == len(tail)


def check_alone(payload: Payload, layout: WaveLayout) -> None:
    """Raise if a second wave follows this one, as `cat` leaves them."""
    if layout.streamed:
        start, size = layout.offset, len(payload) - layout.offset
    else:
        start = max(layout.offset + layout.size, layout.riff_size + 8)
        size = min(len(payload) - start, 4096)
    if size > _PLAIN_HEADER.size and _WAVE_START.search(load(slice_of(payload, start, size))):
        raise signatures.joined()


def settled(payload: Payload, layout: WaveLayout, name: str, piped: bool = False) -> Payload:
    """A whole file with true sizes. One that is short is an error, unless it is piped or lacks under 10 ms."""
    check_alone(payload, layout)
    held = len(payload) - layout.offset
    if not layout.streamed:
        if held >= layout.size:
            return payload
        sizes = f"the wave header promises {layout.size} bytes of samples but {held} follow"
        missing_seconds = (layout.size - held) * 8 / (layout.rate * layout.channels * (layout.bits or 1))
        if not piped and missing_seconds >= _TOLERATED_SHORTFALL:
            raise DataError(f"{sizes}; restore the file, or take what is there by reading it as 'cat FILE |'")
        log.warn(f"{name}: {sizes}; those are kept")
    size = held if layout.format in MPEG_FORMATS else held - held % layout.frame_size
    body = memoryview(load(payload))[layout.offset : layout.offset + size]
    return with_samples(head(payload, layout.offset), layout, body)


def with_samples(header: bytes, layout: WaveLayout, body: Buffer) -> bytes:
    """A wave of this header and these samples, with true sizes."""
    start = bytearray(header)
    struct.pack_into(layout.order + "I", start, 4, _checked_size(layout.offset - 8 + len(body)))
    struct.pack_into(layout.order + "I", start, layout.offset - 4, len(body))
    return b"".join((start, body))


def header_for(info: AudioInfo, bits: int = 16, tag: int = PCM) -> bytes:
    """The plain 44-byte header."""
    frame_size = info.channels * bits // 8
    size = info.samples * frame_size
    if frame_size > 0xFFFF:
        raise DataError(f"a wave cannot have {info.channels} channels; the data must be channels by samples")
    return _PLAIN_HEADER.pack(
        *(b"RIFF", _checked_size(36 + size + size % 2), b"WAVE", b"fmt ", 16, tag, info.channels, info.rate),
        *(_checked_size(info.rate * frame_size), frame_size, bits, b"data", size),
    )


def _checked_size(size: int) -> int:
    if size >= 0xFFFFFFFF:
        raise DataError("a wave cannot be larger than 4 GiB; cut the recording into segments, or use codec=flac")
    return size
