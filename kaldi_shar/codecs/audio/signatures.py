"""Which format an audio file has, and the tags and padding that may surround it."""

from __future__ import annotations

import re
from functools import cache

from kaldi_shar.errors import DataError
from kaldi_shar.streams.spans import Payload, head

SNIFF_SIZE = 1 << 16  # How many bytes `format_of` may need.
MOST_FLAC_CHANNELS = 8
W64_RIFF = b"riff\x2e\x91\xcf\x11"
ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
EBML = b"\x1a\x45\xdf\xa3"
_SIGNATURES = {
    "avi": rb"RIFF....AVI ",
    "wav": rb"RIFF|RIFX|RF64",
    "flac": rb"fLaC",
    "opus": rb"OggS.{24}OpusHead",
    "ogg": rb"OggS",
    "mp3": rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "mp2": rb"\xff[\xf4\xf5\xfc\xfd]",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "sph": rb"NIST_1A",
    "aiff": rb"FORM....(?:AIF[FC]|8SVX|16SV)",
    "au": rb"\.snd",
    "w64": re.escape(W64_RIFF),
    "caf": rb"caff\0",
    "m4a": rb"\0...(?:ftyp|moov)",
    "webm": re.escape(EBML),
    "wma": re.escape(ASF_HEADER),
    "amr": rb"#!AMR",
    "wv": rb"wvpk...\0",
    "ape": rb"MAC .[\x0e\x0f]",
    "tta": rb"TTA1.\0",
    "flv": rb"FLV\x01",
    "ts": rb"G\x40[\0\x11][\x10-\x1f]\0",
}


@cache
def _signature() -> re.Pattern[bytes]:
    """Compiled on first use, since most commands never see audio."""
    return re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), sign) for name, sign in _SIGNATURES.items()), re.S)


def format_of(payload: Payload) -> str | None:
    """The usual extension of an audio or video file, going by its first bytes after any tags and padding."""
    start = head(payload, 40)
    if match := _signature().match(start):
        return match.lastgroup
    if not start.startswith((b"ID3", b"\0\0\0\0")):
        return None
    offset = audio_offset(payload)
    match = _signature().match(head(payload, offset + 40), offset)
    if match:
        return match.lastgroup
    return "mp3" if id3_size(start, 0) else None


def id3_size(data: bytes, at: int) -> int:
    """The size of the ID3v2 tag that starts at `at`, or 0 if none does."""
    header = data[at : at + 10]
    if len(header) < 10 or not header.startswith(b"ID3") or header[3] not in (2, 3, 4) or max(header[6:]) > 127:
        return 0
    size = 0
    for seven_bits in header[6:]:
        size = size << 7 | seven_bits
    has_footer = header[5] & 0x10
    return size + (20 if has_footer else 10)


def audio_offset(payload: Payload) -> int:
    """Where the audio file proper starts, after the ID3 tags and the zeros that taggers put before it."""
    at = 0
    for _ in range(16):
        data = head(payload, at + SNIFF_SIZE)
        if _signature().match(data, at):
            break
        step = id3_size(data, at) or len(data[at:]) - len(data[at:].lstrip(b"\0"))
        if not step:
            break
        at += step
    return at


def without_end_tags(data: bytes) -> bytes:
    """The file less the ID3v1 and APE tags at its end."""
    if data[-128:-125] == b"TAG" and data[-131:-128] != b"APE":
        data = data[:-128]
    if data[-32:-24] == b"APETAGEX":
        has_header = data[-9] & 0x80
        size = int.from_bytes(data[-20:-16], "little") + (32 if has_header else 0)
        data = data[: max(len(data) - size, 0)]
    return data


def damaged(fault: str) -> DataError:
    return DataError(f"{fault}; restore the file, or take what can be read with: ffmpeg -i FILE -f wav - |")


def joined() -> DataError:
    return DataError(
        "this is several audio files end to end, and all but the first would be lost; "
        "list them apart, or join them with: sox A B -t wav - |"
    )
