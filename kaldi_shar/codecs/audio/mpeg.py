"""The frames of an MP3 or MP2 file.

libsndfile stops at the length that the first Xing frame gives or, with no such frame, at a guess from the first
frame's bit rate. So the frames are counted here, and each stream is handed over in a form that it reads whole.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from kaldi_shar.codecs.audio.signatures import audio_offset, damaged, id3_size, without_end_tags

_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}  # By the version bits.
_KBITS_MPEG1_LAYER3 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KBITS_MPEG1_LAYER2 = (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384)
_KBITS_MPEG2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_FRAME_OR_TAG = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]|ID3")
_TAG = re.compile(rb"\0*(?:TAG|ID3|APETAGEX|LYRICSBEGIN)")


class Frame(NamedTuple):
    size: int
    samples: int
    xing_offset: int  # Where a Xing header would start, after the side information.
    format: tuple[int, int, bool]  # The rate, the layer, and whether it is mono.


class MpegStream(NamedTuple):
    """The frames that one run of an encoder wrote. A file has several such streams if files were joined."""

    data: bytes  # For the decoder.
    skip: int  # How many samples to drop from the start of what it gives.
    least: int  # The fewest samples that a whole decoding has.


@lru_cache(maxsize=1024)
def frame_of(header: bytes) -> Frame | None:
    """None if these four bytes do not start a frame of layer 2 or 3 with a standard bit rate."""
    if len(header) < 4 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bit_rate, rate_index, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version not in _RATES or layer not in (2, 3) or bit_rate in (0, 15) or rate_index == 3:
        return None
    rate, mono = _RATES[version][rate_index], header[3] >> 6 == 3
    if version == 3:
        table = _KBITS_MPEG1_LAYER3 if layer == 3 else _KBITS_MPEG1_LAYER2
        samples, side_size = 1152, 17 if mono else 32
    else:
        table = _KBITS_MPEG2
        samples, side_size = 576 if layer == 3 else 1152, 9 if mono else 17
    return Frame(samples * table[bit_rate - 1] * 125 // rate + padding, samples, 4 + side_size, (rate, layer, mono))


def next_run(data: bytes, at: int) -> int | None:
    """Where frames start again. Three in a row, or fewer that end the file, tell them from chance bytes."""
    while match := _FRAME_OR_TAG.search(data, at):
        start = end = match.start()
        formats: list[tuple[int, int, bool]] = []
        while len(formats) < 3 and (frame := frame_of(data[end : end + 4])):
            formats.append(frame.format)
            end += frame.size
        if len(set(formats)) == 1 and (len(formats) == 3 or end == len(data)):
            return start
        at = start + (id3_size(data, start) or 1)
    return None


def has_xing(data: bytes, at: int, frame: Frame) -> bool:
    return data.startswith((b"Xing", b"Info"), at + frame.xing_offset)


def xing_counts(data: bytes, at: int, frame: Frame) -> tuple[int, int]:
    """The frames that follow a Xing frame and the bytes of its stream, each 0 if it does not say."""
    fields = at + frame.xing_offset + 4
    flags, frames, size = (int.from_bytes(data[fields + n : fields + n + 4], "big") for n in (0, 4, 8))
    return frames if flags & 1 else 0, size if flags & 3 == 3 else 0


def _walk(data: bytes, at: int, first: Frame, most: int) -> tuple[int, int]:
    """The end and the count of the frames from `at` that belong to one stream."""
    count = 0
    while count < most and (frame := frame_of(data[at : at + 4])) and frame.format == first.format:
        if has_xing(data, at, frame):
            break
        at += frame.size
        count += 1
    ends_in_header = count < most and len(data) - at < 4 and data.startswith(b"\xff", at)
    if at > len(data) or ends_in_header:
        raise damaged("the audio is truncated: its last MPEG frame is not whole")
    return at, count


def _take_stream(data: bytes, start: int) -> tuple[MpegStream, int, bool]:
    """The stream at `start`, its end, and whether a Xing frame vouches that it ends there."""
    first: Frame = frame_of(data[start : start + 4])  # type: ignore[assignment]
    body, promised, size = start, 0, 0
    if has_xing(data, start, first):
        body = start + first.size
        promised, size = xing_counts(data, start, first)
    end, count = _walk(data, body, first, promised or len(data))
    if not promised:
        padded = silent_frame(data[start : start + 4]) + data[body:end]
        return MpegStream(padded, first.samples, count * first.samples), end, False
    counts_itself = count + 1 == promised and 0 < size <= end - start  # As some encoders' Xing frames do.
    if count < promised and not counts_itself:
        raise damaged(f"the audio is truncated or damaged: {count} of its {promised} MPEG frames can be read")
    most_trimmed = 2 * 4095 + 529  # The encoder's delay and padding have 12 bits each, and the decoder has a delay.
    return MpegStream(data[start:end], 0, count * first.samples - most_trimmed), end, True


def silent_frame(header: bytes) -> bytes:
    """A frame of the lowest bit rate. As a stream's first, it makes libsndfile's guess of the length long enough."""
    lowest = bytes((0xFF, header[1] | 1, header[2] & 0x0C | 0x10, header[3]))
    return lowest.ljust(frame_of(lowest).size, b"\0")  # type: ignore[union-attr]


def streams(file: bytes) -> list[MpegStream]:
    """The streams of a file, of which joined files have several. It raises if frames are missing."""
    data = without_end_tags(file)
    found = []
    start = next_run(data, audio_offset(data))
    while start is not None:
        stream, end, complete = _take_stream(data, start)
        found.append(stream)
        start = next_run(data, end)
        if start is not None and start > end and not complete and not _TAG.match(data, end):
            raise damaged(f"the audio is damaged: bytes {end} to {start} are not MPEG frames")
    return found
