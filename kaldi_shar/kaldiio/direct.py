"""The commonest reads in few steps: uncompressed floats or a 16-bit wave, in a local file.

A program that calls `load_mat` for each utterance would spend more on opening a Reader than on its data.
Only an object that is plainly right is read here. All else is left to the usual way, which knows the errors.
"""

from __future__ import annotations

import math
import os
import re
import stat
import struct
from collections.abc import Generator
from functools import lru_cache
from typing import Any

import numpy as np

from kaldi_shar.streams.files import File
from kaldi_shar.streams.pins import ListPin
from kaldi_shar.streams.tar.headers import BLOCK
from kaldi_shar.support import settings

_PLAIN_NAME = re.compile(r"(?!-(?::|\Z))([^\s|:\[\]\0]+)(?::([0-9]{1,18}))?")
_FLOATS = re.compile(rb"\0B[FD](?:M \x04....|V )\x04....", re.S)
_RECORD = re.compile(rb"([!-~]+) (%s)" % _FLOATS.pattern, re.S)
_WAVE = re.compile(rb"RIFF....WAVEfmt \x10\0\0\0\x01\0.{12}\x10\0data....", re.S)
_WAVE_FIELDS = struct.Struct("<4xI14xHI4xH6xI")
_LONGEST_HEADER = _WAVE_FIELDS.size
SMALL_RECORD = 1 << 14  # Bytes. Smaller records are read faster in runs.


@lru_cache(4096)
def _floats_layout(header: bytes) -> tuple[tuple[int, ...], str, int]:
    shape = struct.unpack("<6xixi" if header[3:4] == b"M" else "<6xi", header)
    dtype, width = ("<f4", 4) if header[2:3] == b"F" else ("<f8", 8)
    return shape, dtype, math.prod(shape) * width if min(shape) > 0 else 0


def _read_body(descriptor: int, offset: int, shape: tuple[int, ...], dtype: str) -> Any:
    array = np.empty(shape, dtype)
    return array if os.preadv(descriptor, [array.data], offset) == array.nbytes else None


def _read_object(descriptor: int, offset: int, room: int, is_alone: bool) -> Any:
    """`room` is the most bytes that the object may have. A wave that `is_alone` in its file must fill it."""
    start = os.pread(descriptor, _LONGEST_HEADER, offset)
    if match := _FLOATS.match(start):
        shape, dtype, size = _floats_layout(match[0])
        return _read_body(descriptor, offset + match.end(), shape, dtype) if 0 < size <= room - match.end() else None
    if not _WAVE.match(start):
        return None
    riff_size, channels, rate, frame_size, size = _WAVE_FIELDS.unpack(start)
    if is_alone and len(start) + size != room:  # A second wave may follow.
        return None
    whole = 0 < size == riff_size + 8 - len(start) <= min(room - len(start), 1 << 30)
    if not whole or not 0 < rate < 2**31 or not 0 < frame_size == 2 * channels or size % frame_size:
        return None
    shape = (size // 2,) if channels == 1 else (size // frame_size, channels)
    samples = _read_body(descriptor, offset + len(start), shape, "<i2")
    return None if samples is None else (rate, samples)


def large_records(file: File) -> Generator[tuple[str, Any], None, int]:
    """The first records of an archive, for as long as they are plain floats. The result is the offset of the rest."""
    offset, least, peeked = 0, SMALL_RECORD, min(256, settings.limit("KEY"))
    while match := _RECORD.match(file.read(offset, min(peeked, file.size - offset))):
        shape, dtype, size = _floats_layout(match[2])
        body = offset + match.end()
        if not least <= size <= min(file.size - body, file.longest_record - len(match[2])):
            break
        array = np.empty(shape, dtype)
        if file.read_into(body, array.data.cast("B")) != size:
            break
        yield match[1].decode(), array
        offset, least = body + size, 1
    return offset


def read_directly(rxfilename: str, script: ListPin | None = None) -> Any:
    """The value that `FILE` or `FILE:offset` holds, or None if it has to be read the usual way.

    `script` is the one that lists it, which may have been replaced together with the file.
    """
    name = _PLAIN_NAME.fullmatch(rxfilename)
    if not name:
        return None
    path, offset = name[1], int(name[2] or 0)
    if offset and not offset % BLOCK:  # It may be a member of a tar, which has a checksum to verify.
        return None
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Even opening a FIFO would disturb its writer.
            return None
        if script and status.st_mtime_ns > script.written and script.has_changed():
            return None
        descriptor = os.open(path, os.O_RDONLY)
        try:
            room = min(status.st_size - offset, settings.limit("RECORD"))
            return _read_object(descriptor, offset, room, is_alone=name[2] is None)
        finally:
            os.close(descriptor)
    except OSError:
        return None
