"""Pieces of a FLAC file. Each frame has its number and a checksum, and decodes alone, so a search finds any of them."""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

from kaldi_shar.codecs.audio.decode import decode_frames
from kaldi_shar.codecs.audio.flac import STREAM_INFO_END, frames_offset
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.streams.spans import Payload, peek

_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_LONGEST_HEADER = 16
_LOOK = 1 << 13  # The bytes that are searched for a frame at a time.
_LANDMARKS = 16
_GUESSES = 4  # After so many guesses from the bit rate, the search goes on by halves.


class _Frame(NamedTuple):
    sample: int  # Its first.
    offset: int


def _crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ 0x107) if crc & 0x80 else crc << 1
    return crc


def _number_in(header: bytes) -> int | None:
    """The number in a frame's header, which is coded as in UTF-8. None unless the header's checksum holds."""
    header = header.ljust(_LONGEST_HEADER, b"\0")
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    if ones in (1, 8):
        return None
    number, end = header[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in header[5:end]:
        if byte >> 6 != 2:
            return None
        number = number << 6 | byte & 0x3F
    end += {6: 1, 7: 2}.get(header[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
    return number if _crc8(header[:end]) == header[end] else None


def _form(header: bytes) -> tuple[int, int, int]:
    """What all the frames of a file have in common: how they are numbered, their rate and their depth."""
    return header[1], header[2] & 15, header[3] & 15


class FlacIndex(NamedTuple):
    """A few frames from all over a file, and then its end. It holds no file, so that many can be kept.

    Attributes:
        header: The file's start, as that of a file with no other metadata.
        block: The most samples in a frame.
    """

    info: AudioInfo
    header: bytes
    form: tuple[int, int, int]
    block: int
    landmarks: list[_Frame]

    def frame_from(self, payload: Payload, start: int, stop: int) -> _Frame | None:
        """The first frame that starts between two offsets."""
        for offset in range(start, stop, _LOOK):
            data = peek(payload, offset, _LOOK + _LONGEST_HEADER)
            for at in (match.start() for match in _SYNC.finditer(data, 0, min(stop - offset, _LOOK) + 1)):
                header = data[at : at + _LONGEST_HEADER]
                if len(header) > 5 and _form(header) == self.form and (number := _number_in(header)) is not None:
                    sample = number if header[1] & 1 else number * self.block
                    if sample < self.info.samples:
                        return _Frame(sample, offset + at)
        return None

    def _around(self, sample: int) -> tuple[_Frame, _Frame]:
        at = bisect_right(self.landmarks, sample, key=lambda frame: frame.sample)
        return self.landmarks[at - 1], self.landmarks[at]

    def _frame_before(self, payload: Payload, sample: int) -> _Frame:
        """The frame that has a sample, or the one before it."""
        (low, high), steps = self._around(sample), 0
        while sample - low.sample >= 2 * self.block and high.offset - low.offset > 1:
            share = (sample - 1.5 * self.block - low.sample) / (high.sample - low.sample) if steps < _GUESSES else 0.5
            guess = low.offset + 1 + int(share * (high.offset - low.offset - 1))
            found, steps = self.frame_from(payload, guess, high.offset), steps + 1
            if found and low.sample < found.sample <= sample:
                low = found
            else:
                high = _Frame(found.sample if found and found.sample > sample else high.sample, guess)
        return low

    def _offset_after(self, payload: Payload, low: _Frame, sample: int) -> int:
        """Where a frame starts that is soon after a sample, or the end of the file."""
        high = self._around(sample)[1]
        while low.sample <= sample:
            step = (high.offset - low.offset) * (sample + self.block - low.sample) // (high.sample - low.sample)
            low = self.frame_from(payload, low.offset + step + 1, high.offset) or high
        return low.offset

    def read(self, payload: Payload, first: int, end: int) -> Samples | None:
        """None if the frames are damaged."""
        start = self._frame_before(payload, first)
        frames = peek(payload, start.offset, self._offset_after(payload, start, end - 1) - start.offset)
        return decode_frames(self.header + frames, first - start.sample, end - first)


def flac_index(payload: Payload, info: AudioInfo) -> FlacIndex | None:
    """None for a file that is truncated, joined to another or otherwise odd, which only a whole decoding can tell."""
    start, offset, size = peek(payload, 0, STREAM_INFO_END), frames_offset(payload), len(payload)
    first = peek(payload, offset or size, _LONGEST_HEADER)
    block = int.from_bytes(start[10:12], "big")
    if not (offset and block and len(first) == _LONGEST_HEADER and _SYNC.match(first) and _number_in(first) == 0):
        return None
    index = FlacIndex(info, b"fLaC\x80" + start[5:], _form(first), block, [])
    places = (offset + (size - offset) * number // _LANDMARKS for number in range(_LANDMARKS))
    frames = dict.fromkeys(filter(None, (index.frame_from(payload, place, size) for place in places)))
    index.landmarks.extend([*frames, _Frame(info.samples, size)])
    if index.landmarks[0].sample or any(one.sample >= other.sample for one, other in pairwise(index.landmarks)):
        return None
    return index if index.read(payload, info.samples - 1, info.samples) else None
