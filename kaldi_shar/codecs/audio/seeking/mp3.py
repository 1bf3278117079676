"""Pieces of an MP3 file, by a list of where its frames start.

A frame takes bytes from those before it, and the decoder's filters remember two more. A piece that is decoded after
those, with the filters' ring buffer in the same phase, has the very samples of a whole decoding.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kaldi_shar.codecs.audio import mpeg, signatures, sndfile
from kaldi_shar.codecs.audio.decode import decode_frames, decode_unchecked
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.streams.spans import Payload, peek

_GROUP = 8  # The index has every eighth frame, after which the ring buffer is back in its phase.
_REMEMBERED = 2  # Frames.
_BLOCK = 1 << 20
_LONGEST_FRAME = 1 << 11
_HEADER = struct.Struct("<6Q")


class Mp3Index(NamedTuple):
    """The head of an index. The offsets of the groups of frames follow it, and then that of their end.

    Attributes:
        skipped: The samples that a whole decoding drops at the start, as the Xing frame tells it to.
        frame: The samples in a frame.
        lead: The silent frames before a group that give it the phase which it has in a whole decoding.
    """

    rate: int
    channels: int
    samples: int
    skipped: int
    frame: int
    lead: int

    @property
    def info(self) -> AudioInfo:
        return AudioInfo(self.rate, self.channels, self.samples)

    @classmethod
    def at_start_of(cls, index: Callable[[int, int], bytes]) -> Mp3Index:
        return cls(*_HEADER.unpack(index(0, _HEADER.size)))

    def read(self, payload: Payload, index: Callable[[int, int], bytes], first: int, end: int) -> Samples | None:
        """`index` reads the index at an offset. None if the frames are damaged."""
        needed = max((first + self.skipped) // self.frame - _REMEMBERED, 0)
        last = (end - 1 + self.skipped) // self.frame
        stop = _offset(index, last // _GROUP + 1)
        for group in range(needed // _GROUP, -1, -1):
            start = _offset(index, group)
            frames = peek(payload, start, stop - start)
            if ready := frames if group == 0 else _muted(frames, needed - group * _GROUP):
                before = first + self.skipped + (self.lead - group * _GROUP) * self.frame
                return decode_frames(mpeg.silent_frame(frames[:4]) * self.lead + ready, before, end - first)
        return None


def _offset(index: Callable[[int, int], bytes], group: int) -> int:
    return array("Q", index(_HEADER.size + 8 * group, 8))[0]


def _muted(frames: bytes, count: int) -> bytes | None:
    """The frames with the first `count` silent, so that they need no earlier bytes and still hand on their own.

    None if the next one needs more than they have.
    """
    data, at, held = bytearray(frames), 0, 0
    for number in range(count + 1):
        if not (frame := mpeg.frame_of(frames[at : at + 4])):
            return None
        side = at + (4 if frames[at + 1] & 1 else 6)  # After the header and any checksum.
        size, bits = frame.xing_offset - 4, 9 if frame.samples == 1152 else 8
        if number == count:
            return bytes(data) if int.from_bytes(frames[side : side + 2], "big") >> 16 - bits <= held else None
        data[side : side + size] = (min(held, 2**bits - 1) << 16 - bits).to_bytes(2, "big").ljust(size, b"\0")
        at += frame.size
        held += at - side - size
    return None


def _frame_starts(payload: Payload, offset: int, first: mpeg.Frame) -> Iterator[int]:
    """Those of one stream, and then where it ends."""
    while True:
        data, at = peek(payload, offset, _BLOCK + _LONGEST_FRAME), 0
        while at < _BLOCK:
            yield offset + at
            frame = mpeg.frame_of(data[at : at + 4])
            if not frame or frame.format != first.format or mpeg.has_xing(data, at, frame):
                return
            at += frame.size
        offset += at


def _ends_at(payload: Payload, end: int) -> bool:
    """Whether no more than tags and padding follow."""
    start = max(len(payload) - _BLOCK, 0)
    rest = signatures.without_end_tags(peek(payload, start, _BLOCK))
    return start <= end <= start + len(rest) and not rest[end - start :].strip(b"\0")


def _trimming(xing: bytes, frame: mpeg.Frame, frames: bytes) -> tuple[int, int] | None:
    """What libsndfile drops at the start of a stream with this Xing frame, and the length that it gives to it."""
    size = frame.xing_offset + 12  # The decoder complains if the stream's size is not what stands here.
    if mpeg.xing_counts(xing, 0, frame)[1]:
        xing = xing[:size] + len(xing + frames).to_bytes(4, "big") + xing[size + 4 :]
    whole, start = sndfile.probe(xing + frames), decode_unchecked(xing + frames)
    return (_GROUP * frame.samples - len(start.data), whole.samples) if whole and start else None


def mp3_index(payload: Payload) -> bytes | None:
    """None unless the file is one whole stream of layer 3. Only a whole decoding can judge any other."""
    offset = signatures.audio_offset(payload)
    head = peek(payload, offset, _BLOCK)
    first = mpeg.frame_of(head[:4])
    if not first or first.format[1] != 3 or mpeg.next_run(head, 0) != 0:
        return None
    has_xing = mpeg.has_xing(head, 0, first)
    promised = mpeg.xing_counts(head, 0, first)[0] if has_xing else 0
    groups, count, end = array("Q"), 0, 0
    for count, end in enumerate(_frame_starts(payload, offset + first.size * has_xing, first)):
        if not count % _GROUP:
            groups.append(end)
    if count <= 2 * _GROUP or promised not in (0, count) or not _ends_at(payload, end):
        return None
    skipped, samples = 0, count * first.samples
    if promised:
        if not (trimming := _trimming(head[: first.size], first, peek(payload, groups[0], groups[1] - groups[0]))):
            return None
        skipped, samples = trimming[0], min(trimming[1], samples - trimming[0])
    rate, _, is_mono = first.format
    index = Mp3Index(rate, 1 if is_mono else 2, samples, skipped, first.samples, _GROUP if promised else 1)
    groups.append(end)
    return _HEADER.pack(*index) + groups.tobytes()
