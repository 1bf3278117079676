"""The usual FLAC file through miniaudio, which decodes it in about 60% of libsndfile's time.

miniaudio passes over damage without a word. So its result counts only if the file has each of its frames once and in
order, and all the samples that they should hold come out. libsndfile judges any other file.
"""

from __future__ import annotations

import importlib.util
import re
from functools import cache

from kaldi_shar.codecs.audio.decode import header_info
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.streams.spans import Buffer, Payload, peek
from kaldi_shar.support import settings
from kaldi_shar.support.lazy import lazy_module, np

miniaudio = lazy_module("miniaudio")

_MOST_BYTES = 1 << 24  # Of samples. miniaudio decodes a file whole, into as much memory as its header asks for.
STREAM_INFO_END = 42
_MOST_METADATA = 1024  # Blocks.
_SYNC = b"\xff\xf8"  # Starts each frame of a file whose frames have one size.


def frames_offset(payload: Payload) -> int | None:
    """Where the first frame of a FLAC file starts."""
    offset = 4
    for _ in range(_MOST_METADATA):
        block = peek(payload, offset, 4)
        offset += 4 + int.from_bytes(block[1:], "big")
        if not block or block[0] & 0x80:
            return offset
    return None


@cache
def _has_miniaudio() -> bool:
    """It has no wheel for some machines."""
    return importlib.util.find_spec("miniaudio") is not None


@cache
def _frame_numbers(rate_code: int, channels: int) -> re.Pattern[bytes]:
    """Finds the number in the header of each frame of 16 bits. It is coded as a character is in UTF-8."""
    with_any_size = bytes(size << 4 | rate_code for size in range(16))
    layouts = bytes(layout << 4 | 8 for layout in ((1, 8, 9, 10) if channels == 2 else (channels - 1,)))
    start = b"%s[%s][%s]" % (_SYNC, re.escape(with_any_size), re.escape(layouts))
    return re.compile(start + rb"([\0-\x7f]|[\xc0-\xdf].|[\xe0-\xef]..)", re.S)


def _has_its_frames(data: bytes, info: AudioInfo) -> bool:
    frame_size, bits = int.from_bytes(data[10:12], "big"), (int.from_bytes(data[20:22], "big") >> 4 & 31) + 1
    first = frames_offset(data)
    if bits != 16 or frame_size < 16 or first is None or first + 2 >= len(data):
        return False
    found = _frame_numbers(data[first + 2] & 15, info.channels).findall(data, first)
    expected = "".join(map(chr, range(-(-info.samples // frame_size))))
    return b"".join(found) == expected.encode(errors="surrogatepass")


def decode_intact(file: Buffer, listed: AudioInfo) -> Samples | None:
    """The samples of a short FLAC file of 16 bits that is undamaged, and as its manifest has `listed` it."""
    size = 2 * listed.samples * listed.channels
    if file[:4] != b"fLaC" or not _has_miniaudio() or size > min(_MOST_BYTES, settings.limit("RECORD")):
        return None
    if header_info(data := bytes(file)) != listed or not _has_its_frames(data, listed):
        return None
    try:
        sound = miniaudio.flac_read_s16(data)
    except miniaudio.DecodeError:
        return None
    if AudioInfo(sound.sample_rate, sound.nchannels, sound.num_frames) != listed:
        return None
    return Samples(np.frombuffer(sound.samples, np.int16).reshape(-1, listed.channels), listed.rate)
