"""One item of a shard file by its position, at a cost that does not grow with the set.

A small set is parsed into memory. In a large one, a tar's footer and a JSONL file's flush points are read in place.
A file with neither is read once, and what a look-up needs of it goes to a temporary file.
"""

from __future__ import annotations

import copy
import os
import struct
import threading
import weakref
from array import array
from functools import partial
from itertools import islice
from typing import Any, Protocol

from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar.entries import NumberedLine, entries, wrong_count
from kaldi_shar.formats.shar.index import SetIndex
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.streams.files import File, Payload, Span
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.pool import PooledFile
from kaldi_shar.streams.spool import Spool
from kaldi_shar.streams.tar import archive, footer
from kaldi_shar.streams.tar.footer import Listing
from kaldi_shar.streams.zipped_lines import ZippedLines, line_blocks

_SMALL_SET = 1 << 17  # Items.
_WORTH_HOLDING = 1 << 18  # A gzip file up to this size stays in memory, since opening it costs more than inflating.
_PARSED_ITEM = 200  # Roughly the bytes that Python needs for a line or a pair of members, beside the text.
_ZIP_RATIO = 8
_PLACE = struct.Struct("=QQQ")  # A spilled line's number, offset and size.


class _Items(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, at: int, /) -> Any: ...


class _Allowance:
    """The memory that all the look-ups of a process may hold together. It goes to the first who ask."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, owner: object, size: int) -> bool:
        """True if `owner` may hold `size` more bytes for as long as it lives."""
        if size > self._left:
            return False
        self._left -= size
        weakref.finalize(owner, self._give_back, size)
        return True

    def _give_back(self, size: int) -> None:
        self._left += size


_MEMORY = _Allowance(256 << 20)


class _ListedPairs:
    def __init__(self, file: File, listing: Listing) -> None:
        self._file, self._listing = file, listing

    def __len__(self) -> int:
        return len(self._listing.names) // 2

    def __getitem__(self, at: int) -> tuple[archive.Member, archive.Member]:
        file, listing, first = self._file, self._listing, 2 * at
        payload = listing.names[first], archive.span_of(file, listing, first)
        return payload, (listing.names[first + 1], archive.span_of(file, listing, first + 1))


class _SpilledLines:
    def __init__(self, places: Span) -> None:
        self._places = places

    def __len__(self) -> int:
        return self._places.size // _PLACE.size

    def __getitem__(self, at: int) -> NumberedLine:
        read = self._places.file.read
        number, offset, size = _PLACE.unpack(read(self._places.offset + at * _PLACE.size, _PLACE.size))
        return number, read(offset, size)


def _read_held(data: bytes, offset: int, size: int) -> bytes:
    return data[offset : offset + size]


def zipped_lines(output: Output) -> Output:
    """The output for a .jsonl.gz shard file. Each `write` to it is one whole line."""
    return ZippedLines(output)


class Lookup:
    """Fetches items of one set's files by position. Threads and forked children can share it."""

    def __init__(self, index: SetIndex) -> None:
        self._index = index
        self._items: dict[str, _Items] = {}
        self._faults: dict[str, DataError] = {}  # So that `p` does not read a damaged file again for each item.
        self._spools: dict[int, tuple[threading.Lock, Spool]] = {}  # By process, as each appends to its own.
        self._small: bool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, (self._index,)

    def entry(self, file: ShardFile, shard: int, at: int) -> Any:
        """Item `at`, as `entries` gives it, of a file of the shard numbered `shard`."""
        items = self._items.get(file.path)
        if items is None:
            items = self._items[file.path] = self._open(file, self._index.sizes()[shard])
        return items[at]

    def _open(self, file: ShardFile, count: int) -> _Items:
        if file.path in self._faults:
            raise copy.copy(self._faults[file.path])
        try:
            items = self._lines(file, count) if file.storage == "jsonl" else self._pairs(file, count)
            if len(items) != count:
                raise wrong_count(file, len(items), count)
        except DataError as error:
            self._faults[file.path] = copy.copy(error)
            raise
        return items

    def _may_parse(self, count: int, text: int = 0) -> bool:
        """Whether `count` items, with `text` bytes in all, may be kept as Python objects."""
        if self._small is None:
            self._small = sum(self._index.sizes()) <= _SMALL_SET
        return self._small and _MEMORY.take(self, count * _PARSED_ITEM + text)

    def _spill(self, payload: Payload) -> Span:
        lock, spool = self._spools.setdefault(os.getpid(), (threading.Lock(), Spool()))
        with lock:
            return spool.add(payload)

    def _lines(self, file: ShardFile, count: int) -> _Items:
        if self._may_parse(count, (file.size or 0) * _ZIP_RATIO):
            return list(entries(file))
        if not file.path.startswith("pipe:"):
            opened = PooledFile(file.open)
            blocks = line_blocks(file.path, opened.read, opened.size)
            if blocks and opened.size <= _WORTH_HOLDING and _MEMORY.take(self, opened.size):
                blocks.read = partial(_read_held, opened.read(0, opened.size))
            if blocks:
                return blocks
        return self._spill_lines(file)

    def _spill_lines(self, file: ShardFile) -> _Items:
        places, lines = array("Q"), entries(file)
        while batch := list(islice(lines, 256)):
            offset = self._spill(b"".join([line for _, line in batch])).offset
            for number, line in batch:
                places.extend((number, offset, len(line)))
                offset += len(line)
        return _SpilledLines(self._spill(places.tobytes()))

    def _pairs(self, file: ShardFile, count: int) -> _Items:
        if file.path.startswith("pipe:") or archive.is_zipped(tar := PooledFile(file.open)):
            return self._spill_tar(file)
        if self._may_parse(count):
            return _ListedPairs(tar, archive.listing_of(tar, need_end=False))
        if data := footer.checked_bytes(tar):
            place = Span(tar, tar.size - len(data), len(data)) if tar.local else self._spill(data)
            return footer.Pairs(tar, place, data, hold=_MEMORY.take(self, count * footer.PAIR_BYTES))
        return self._spill_listing(tar, archive.scanned_listing(tar, need_end=False))

    def _spill_tar(self, file: ShardFile) -> _Items:
        """For a tar that cannot be read at an offset."""
        names, offsets, sizes = [], array("Q"), array("Q")
        spilled = self._spill(b"").file
        for pair in entries(file):
            for name, payload in pair:
                names.append(name)
                offsets.append(self._spill(payload).offset)
                sizes.append(len(payload))
        return self._spill_listing(spilled, Listing(names, offsets, sizes, None))

    def _spill_listing(self, tar: File, listing: Listing) -> _Items:
        data = footer.build(listing._replace(crcs=[0] * len(listing.names)), 0)
        return footer.Pairs(tar, self._spill(data), data, has_crcs=False)
