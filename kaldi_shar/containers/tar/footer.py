"""The index that we append to a tar, after its end marker. docs/format.md defines the bytes."""

from __future__ import annotations

import struct
import sys
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from kaldi_shar.containers.tar.headers import BLOCK, END_MARKER
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.support.checksum import crc32

MAGIC = b"KSHARIDX"
VERSION = 1
_START = struct.Struct("<8sIIQ")  # Magic, version, members, bytes of names.
_END = struct.Struct("<QI8s")  # The offset of the footer, the CRC-32 of all before this field, magic.
_CHECKED_END = -12


class Listing(NamedTuple):
    """The regular members of a tar, in order. Only a footer gives `crcs`."""

    names: list[str]
    offsets: Sequence[int]
    sizes: Sequence[int]
    crcs: Sequence[int] | None


def _little_endian(numbers: array[int]) -> array[int]:
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def build(listing: Listing, offset: int) -> bytes:
    names = key_bytes("\0".join(listing.names))
    columns = array("Q", listing.offsets), array("Q", listing.sizes), array("I", listing.crcs or ())
    data = _START.pack(MAGIC, VERSION, len(listing.names), len(names))
    data += b"".join(_little_endian(column).tobytes() for column in columns) + names
    data += bytes(-(len(data) + _END.size) % BLOCK) + offset.to_bytes(8, "little")
    return data + crc32(data).to_bytes(4, "little") + MAGIC


def size_of(start: bytes) -> int | None:
    """The size of the footer that begins with these bytes, if one of our version does."""
    if len(start) < _START.size or _START.unpack_from(start)[:2] != (MAGIC, VERSION):
        return None
    count, names = _START.unpack_from(start)[2:]
    return int(-(-(_START.size + 20 * count + names + _END.size) // BLOCK) * BLOCK)


def parse(data: bytes) -> Listing | None:
    if size_of(data) != len(data):
        return None
    offset, crc, magic = _END.unpack_from(data, len(data) - _END.size)
    if magic != MAGIC or crc != crc32(memoryview(data)[:_CHECKED_END]):
        return None
    count, names_size = _START.unpack_from(data)[2:]
    at = _START.size
    offsets, sizes, crcs = (
        _little_endian(array(code, data[at + start * count : at + end * count]))
        for code, start, end in (("Q", 0, 8), ("Q", 8, 16), ("I", 16, 20))
    )
    names = key_text(data[at + 20 * count :][:names_size]).split("\0") if count else []
    if len(names) != count or (count and max(offsets) + max(sizes) > 2 * offset):
        return None
    return Listing(names, offsets, sizes, crcs)


def read(file: File) -> Listing | None:
    """The footer of a tar, unless it has none, or was changed by another tool since."""
    data = read_bytes(file)
    return None if data is None else parse(data)


def read_bytes(file: File) -> bytes | None:
    """What stands where a footer would, unchecked."""
    if file.size < len(END_MARKER) + BLOCK or file.size % BLOCK:
        return None
    end = file.read(file.size - _END.size, _END.size)
    if not end.endswith(MAGIC) or len(end) < _END.size:
        return None
    offset = _END.unpack(end)[0]
    if not len(END_MARKER) <= offset < file.size:
        return None
    start = file.read(offset - len(END_MARKER), len(END_MARKER) + BLOCK)
    if not start.startswith(END_MARKER) or size_of(start[len(END_MARKER) :]) != file.size - offset:
        return None
    return file.read(offset, file.size - offset)
