"""Whether an audio file is as long as its container says.

Decoders return what they can of a truncated file, and only the first of two joined ones, without a word.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from kaldi_shar.codecs.audio.signatures import ASF_HEADER, EBML, W64_RIFF, damaged, joined
from kaldi_shar.errors import DataError

_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_CHUNK_NAME = re.compile(rb"[A-Za-z0-9_ ]{4}")
_TAGS = (b"TAG", b"ID3", b"APE")
_TS_PACKET = 188


def checked(data: bytes, extension: str | None) -> bytes:
    """The file as a decoder should get it. It raises if the file is truncated, or if a second file follows it."""
    if extension in _SECOND_FILE and _SECOND_FILE[extension].search(data, 24):
        raise joined()
    end = _DECLARED_END[extension](data) if extension in _DECLARED_END else 0
    if end > len(data):
        raise damaged(f"the audio is truncated: it has {len(data)} bytes, and should have at least {end}")
    if extension == "w64" and end:
        return data[:end]  # libsndfile would take whatever follows for samples.
    if data.startswith(b"RF64") and not end:  # No decoder reads one whose size a pipe has left at 0.
        return data[:28] + max(len(data) - _rf64_start(data), 0).to_bytes(8, "little") + data[36:]
    return data


def _lost_at(at: int) -> DataError:
    return damaged(f"the audio is damaged: its container makes no sense at byte {at}")


def _big(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "big")


def _little(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


# Each function below gives the offset at which the audio should end. That is 0 if the header has only the
# placeholder of a program that wrote to a pipe.


def _aiff_end(data: bytes) -> int:
    at = 12
    while at + 8 <= len(data):
        size = _big(data, at + 4, 4)
        if data[at : at + 4] == b"SSND":
            placeholder = size <= 8 or 0x7EFF0000 <= size <= 0x7F000008 or size == 0xFFFFFFFF
            return 0 if placeholder else at + 8 + size
        at += 8 + size + size % 2
    return 0


def _au_end(data: bytes) -> int:
    size = _big(data, 8, 4)
    return 0 if size in (0, 0xFFFFFFFF) else _big(data, 4, 4) + size


def _rf64_start(data: bytes) -> int:
    at = 12
    while at + 8 <= len(data) and data[at : at + 4] != b"data":
        size = _little(data, at + 4, 4)
        at += 8 + size + size % 2
    return at + 8


def _rf64_end(data: bytes) -> int:
    size = _little(data, 28, 8)
    return _rf64_start(data) + size if data[12:16] == b"ds64" and 0 < size < 2**62 else 0


def _w64_end(data: bytes) -> int:
    at = 40
    while (size := _little(data, at + 16, 8)) >= 24:
        if data[at : at + 4] == b"data":
            return at + size if 24 < size < 2**62 else 0
        at += size + -size % 8
    return 0


def _caf_end(data: bytes) -> int:
    at = 8
    while at + 12 <= len(data):
        size = _big(data, at + 4, 8)
        if data[at : at + 4] == b"data":
            return at + 12 + size if size < 2**62 else 0
        at += 12 + size
    return 0


def _mp4_end(data: bytes) -> int:
    at = 0
    while data[at + 4 : at + 8].isalnum() and not data.startswith(_TAGS, at):
        if at and data[at + 4 : at + 8] == b"ftyp":
            raise joined()
        size = _big(data, at, 4)
        if size == 1:
            size = _big(data, at + 8, 8)
        if size < 8:
            return 0
        at += size
    return at


def _matroska_end(data: bytes) -> int:
    """Steps over every block, since FFmpeg skips from a damaged one to the next cluster or to the end."""
    at = end = 0
    while at < len(data) and data[at] >= 0x10 and not data.startswith(_TAGS, at):
        name = data[at : at + 9 - data[at].bit_length()]  # The leading zeros of a number give its width.
        if at and name == EBML:
            raise joined()
        at += len(name)
        if at >= len(data):
            return at + 1
        width = 9 - data[at].bit_length()
        unknown = (1 << 7 * width) - 1  # The size that a live recording gives its segment and clusters.
        size = _big(data, at, width) & unknown
        at += width
        end = max(end, at if size == unknown else at + size)
        if name not in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
            at += size
        elif name == _MATROSKA_SEGMENT and size != unknown:
            if data.startswith(EBML, end):
                raise joined()
            data = data[:end]
    if at < end <= len(data):
        raise _lost_at(at)
    return end


def _asf_end(data: bytes) -> int:
    properties = data.find(_ASF_PROPERTIES, 0, _little(data, 16, 8))
    is_broadcast = _little(data, properties + 88, 4) & 1
    return 0 if properties < 0 or is_broadcast else _little(data, properties + 40, 8)


def _avi_end(data: bytes) -> int:
    """Steps over every chunk. They have no timestamps, so nothing else shows that some are lost."""
    at = end = 0
    while _CHUNK_NAME.match(data, at) and not data.startswith(_TAGS, at):
        name, size = data[at : at + 4], _little(data, at + 4, 4)
        if at and name == b"RIFF" and data[at + 8 : at + 12] != b"AVIX":  # AVIX continues a long file.
            raise joined()
        if size != 0xFFFFFFFF:
            end = max(end, at + 8 + size)
        at += 12 if name in (b"RIFF", b"LIST") else 8 + size + size % 2
    rest = data[at:].lstrip(b"\0")
    if end <= len(data) and (at < end or (rest and not rest.startswith(_TAGS))):
        raise _lost_at(at)
    return end


def _ts_end(data: bytes) -> int:
    starts = data[::_TS_PACKET]
    if rest := starts.lstrip(b"G"):
        raise _lost_at((len(starts) - len(rest)) * _TS_PACKET)
    return len(starts) * _TS_PACKET


_DECLARED_END: dict[str | None, Callable[[bytes], int]] = {
    "aiff": _aiff_end,
    "au": _au_end,
    "wav": _rf64_end,
    "w64": _w64_end,
    "caf": _caf_end,
    "m4a": _mp4_end,
    "webm": _matroska_end,
    "wma": _asf_end,
    "avi": _avi_end,
    "ts": _ts_end,
}
# Headers that are too long to turn up among samples by chance.
_SECOND_FILE: dict[str | None, re.Pattern[bytes]] = {
    "flac": re.compile(rb"fLaC[\0\x80]\0\0\x22"),
    "sph": re.compile(rb"NIST_1A\n"),
    "aiff": re.compile(rb"FORM....AIF[FC]", re.S),
    "au": re.compile(rb"\.snd\0\0.{6}\0\0\0", re.S),
    "tta": re.compile(rb"TTA1\x01\0.\0", re.S),
    "flv": re.compile(rb"FLV\x01.\0\0\0\x09", re.S),
    "wav": re.compile(rb"WAVEds64"),
    "w64": re.compile(re.escape(W64_RIFF)),
    "caf": re.compile(rb"caff\0\x01\0\0desc"),
    "wma": re.compile(re.escape(ASF_HEADER)),
}
