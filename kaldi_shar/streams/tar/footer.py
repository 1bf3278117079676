"""The index that we append to a tar, after its end marker. docs/format.md defines the bytes."""

from __future__ import annotations

import struct
import sys
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.tar.headers import BLOCK, END_MARKER
from kaldi_shar.support.checksum import crc32

MAGIC = b"KSHARIDX"
VERSION = 1
_START = struct.Struct("<8sIIQ")  # Magic, version, members, bytes of names.
_END = struct.Struct("<QI8s")  # The offset of the footer, the CRC-32 of all before this field, magic.
_CHECKED_END = -12
_COLUMNS = (("Q", 0, 8), ("Q", 8, 8), ("I", 16, 4))  # Offsets, sizes and CRCs: type, bytes before it and own bytes.
_PIECE = 1 << 20
_NAMES_STEP = 256
_TWO_LONG, _TWO_SHORT = struct.Struct("<QQ"), struct.Struct("<II")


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


def _is_intact(data: bytes) -> bool:
    return size_of(data) == len(data) and data.endswith(
        crc32(memoryview(data)[:_CHECKED_END]).to_bytes(4, "little") + MAGIC
    )


def parse(data: bytes) -> Listing | None:
    if not _is_intact(data):
        return None
    offset = _END.unpack_from(data, len(data) - _END.size)[0]
    count, names_size = _START.unpack_from(data)[2:]
    at = _START.size + 20 * count
    names = key_text(data[at : at + names_size]).split("\0") if count else []
    return _listing(lambda at, size: data[at : at + size], offset, count, 0, names) if len(names) == count else None


def _listing(
    read: Callable[[int, int], bytes], offset: int, count: int, first: int, names: list[str]
) -> Listing | None:
    """The members from number `first` on that have these names. `read` counts from the footer's start."""
    offsets, sizes, crcs = (
        _little_endian(array(code, read(_START.size + before * count + width * first, width * len(names))))
        for code, before, width in _COLUMNS
    )
    is_valid = len(crcs) == len(names) and not (names and max(offsets) + max(sizes) > 2 * offset)
    return Listing(names, offsets, sizes, crcs) if is_valid else None


def read(file: File) -> Listing | None:
    """The footer of a tar, unless it has none, or was changed by another tool since."""
    offset = _offset_in(file)
    return None if offset is None else parse(file.read(offset, file.size - offset))


def checked_bytes(file: File) -> bytes | None:
    """As `read`, but not parsed."""
    offset = _offset_in(file)
    data = b"" if offset is None else file.read(offset, file.size - offset)
    return data if _is_intact(data) else None


class Pairs:
    """Members 2i and 2i + 1 of a tar, read from its footer when they are asked for, so that little stays in memory.

    `data` is the footer, which is not kept. `read` gives a piece of it again, by offset and size.
    """

    def __init__(self, tar: File, data: bytes, read: Callable[[int, int], bytes], has_crcs: bool = True) -> None:
        self._tar, self._read, self._has_crcs = tar, read, has_crcs
        self._count, self._names_size = _START.unpack_from(data)[2:]
        names = data[_START.size + 20 * self._count :][: self._names_size]
        ends = [names.count(0, at, at + _NAMES_STEP) for at in range(0, len(names), _NAMES_STEP)]
        self._ended = array("I", accumulate(ends, initial=0))  # How many names end before each step.
        if self._count and self._ended[-1] != self._count - 1:
            raise _contradiction().at(tar.name)

    def __len__(self) -> int:
        return int(self._count) // 2

    def _names(self, first: int) -> list[bytes]:
        step = max(0, bisect_left(self._ended, first) - 1)
        start, stop = step * _NAMES_STEP, bisect_left(self._ended, first + 2, step) * _NAMES_STEP
        text = self._read(_START.size + 20 * self._count + start, min(stop, self._names_size) - start)
        skipped = first - self._ended[step]
        return text.split(b"\0", skipped + 2)[skipped : skipped + 2]

    def __getitem__(self, at: int) -> tuple[tuple[str, Span], tuple[str, Span]]:
        tar, count, read = self._tar, self._count, self._read
        try:
            offsets = _TWO_LONG.unpack(read(_START.size + 16 * at, 16))
            sizes = _TWO_LONG.unpack(read(_START.size + 8 * count + 16 * at, 16))
            crcs: Sequence[int | None] = _TWO_SHORT.unpack(read(_START.size + 16 * count + 8 * at, 8))
        except struct.error:  # The file was cut short after it was opened.
            raise _contradiction().at(tar.name) from None
        names = self._names(2 * at)
        if len(names) < 2 or offsets[0] + sizes[0] > tar.size or offsets[1] + sizes[1] > tar.size:
            raise _contradiction().at(tar.name)
        first, second = names
        crcs = crcs if self._has_crcs else (None, None)
        return (
            (key_text(first), Span(tar, offsets[0], sizes[0], crcs[0])),
            (key_text(second), Span(tar, offsets[1], sizes[1], crcs[1])),
        )


def _contradiction() -> DataError:
    return DataError("the index at the end of this tar contradicts itself; restore the tar")


def read_pieces(file: File, naming: bytes = b"") -> Iterator[Listing] | None:
    """As `read`, in consecutive pieces, so that memory does not grow with a huge tar.

    Pieces in which no name contains `naming` may be left out.
    """
    offset = _offset_in(file)
    if offset is None:
        return None
    if file.size - offset <= _PIECE or not file.is_local:
        data = file.read(offset, file.size - offset)
        if naming not in data:
            return iter(())
        listing = parse(data)
        return None if listing is None else iter([listing])
    crc, end = 0, file.size + _CHECKED_END
    for at in range(offset, end, _PIECE):
        crc = crc32(file.read(at, min(_PIECE, end - at)), crc)
    return _pieces(file, offset, naming) if file.read(end, 4) == crc.to_bytes(4, "little") else None


def _pieces(file: File, offset: int, naming: bytes) -> Iterator[Listing]:
    count, left = _START.unpack(file.read(offset, _START.size))[2:]
    at, first, held = offset + _START.size + 20 * count, 0, b""
    while left > 0:
        held += file.read(at, min(_PIECE, left))
        at, left = at + _PIECE, left - _PIECE
        whole, ended, held = held.rpartition(b"\0") if left > 0 else (held, b"\0", b"")
        found = whole.count(b"\0") + len(ended)
        if found and first + found <= count and naming in whole:
            names = key_text(whole).split("\0")
            if not (listing := _listing(lambda at, size: file.read(offset + at, size), offset, count, first, names)):
                break
            yield listing
        first += found
    if first != count:
        raise _contradiction()


def _offset_in(file: File) -> int | None:
    """Where the footer starts, if both of its ends are in place."""
    if file.size < len(END_MARKER) + BLOCK or file.size % BLOCK:
        return None
    end = file.read(file.size - _END.size, _END.size)
    if not end.endswith(MAGIC) or len(end) < _END.size:
        return None
    offset: int = _END.unpack(end)[0]
    if not len(END_MARKER) <= offset < file.size:
        return None
    start = file.read(offset - len(END_MARKER), len(END_MARKER) + BLOCK)
    return offset if start.startswith(END_MARKER) and size_of(start[len(END_MARKER) :]) == file.size - offset else None
