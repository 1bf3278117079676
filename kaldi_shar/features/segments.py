"""A line of a `segments` file, and its samples or frames. A DataError says why a line cannot be used."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kaldi_shar.errors import DataError

TO_THE_END = -1.0
_TIME = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CHANNEL = re.compile(r"\+?[0-9]{1,9}")


class TooShort(DataError):
    """A segment is under the least length that was asked for."""


class Segment(NamedTuple):
    key: str
    recording: str
    start: float
    end: float  # Seconds, or TO_THE_END.
    channel: int | None = None


def parse_segment(words: Sequence[str]) -> Segment:
    """`words` are all the fields of the line, the key included."""
    if len(words) not in (4, 5):
        raise DataError(f"the line has {len(words)} fields; write UTTERANCE RECORDING START END, and maybe a channel")
    for word in words[2:4]:
        if not _TIME.fullmatch(word) or abs(float(word)) > 1e100:
            raise DataError(f"'{word}' is not a time; write it in seconds")
    start, end = float(words[2]), float(words[3])
    if start < 0 or (end <= start and end != TO_THE_END):
        raise DataError(f"{words[2]} to {words[3]} is no span of time; start at 0 or later, and end after the start")
    if len(words) == 5 and not _CHANNEL.fullmatch(words[4]):
        raise DataError(f"'{words[4]}' is not a channel; number them from 0")
    return Segment(words[0], words[1], start, end, int(words[4]) if len(words) == 5 else None)


def sample_at(seconds: float, rate: int) -> int:
    """Kaldi rounds halves up, where Python's `round` goes to the even number."""
    return int(seconds * rate + 0.5)


def sample_range(
    segment: Segment, rate: int, samples: int, max_overshoot: float = 0.5, min_length: float = 0.0
) -> tuple[int, int]:
    """The first sample and the one after the last, as extract-segments cuts a recording of `samples` samples."""
    length = _float32(_float32(samples) / rate)
    if segment.start > length:
        raise DataError(f"it starts at {segment.start:g} s, but {segment.recording} lasts {length:g} s; mend the times")
    if segment.end > _float32(length + _float32(max_overshoot)):
        raise DataError(f"it ends at {segment.end:g} s, but {segment.recording} lasts {length:g} s; mend the times")
    end = length if segment.end == TO_THE_END else min(segment.end, length)
    if end - segment.start < _float32(min_length):
        raise TooShort(f"it lasts only {end - segment.start:g} s; lower --min-segment-length to keep it")
    return min(sample_at(segment.start, rate), samples), min(sample_at(end, rate), samples)


def frame_range(
    segment: Segment, frames: int, shift: int, snipped: int, max_overshoot: float, min_length: float
) -> tuple[int, int]:
    """As `sample_range`, for frames that are `shift` milliseconds apart. The last `snipped` are left out."""

    def frame_at(seconds: float) -> float:
        return (seconds * 1000 / shift + 0.5) // 1

    if segment.end == TO_THE_END:
        raise DataError("an end of -1 serves only for audio; give the time")
    first, last = int(frame_at(segment.start)), int(frame_at(segment.end)) - snipped
    if first >= frames:
        raise DataError(f"it starts at frame {first}, but {segment.recording} has {frames}; mend the times")
    if last > frames and last >= frames + frame_at(_float32(max_overshoot)):
        raise DataError(f"it ends at frame {last}, but {segment.recording} has {frames}; see --max-overshoot")
    last = min(last, frames)
    if last - first <= max(0, frame_at(_float32(min_length))):
        raise TooShort(f"it has only {max(last - first, 0)} frames; see --min-segment-length")
    return first, last


@lru_cache(16)
def _float32(number: float) -> float:
    """Kaldi holds lengths and limits in single precision, which decides the borderline cases."""
    return float(struct.unpack("f", struct.pack("f", number))[0]) if abs(number) < 3.4e38 else number
