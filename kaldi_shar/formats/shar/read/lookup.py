"""One item of a shard file by its position, at a cost that does not grow with the set.

A tar's footer is read in place, and so are the flush points of a large set's JSONL files. Any other file is read once,
and what a look-up needs of it is stored.
"""

from __future__ import annotations

import copy
import os
import threading
import weakref
from array import array
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.formats.shar.read.entries import NumberedLine, entries, wrong_count
from kaldi_shar.formats.shar.read.index import SetIndex
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import Payload, Span
from kaldi_shar.streams.spool import Spool
from kaldi_shar.streams.tar import archive, footer
from kaldi_shar.streams.tar.footer import Listing
from kaldi_shar.streams.zipped_lines import line_blocks

_SMALL_SET = 1 << 17  # Items.
_WORTH_HOLDING = 1 << 18  # A gzip file up to this size stays in memory, since opening it costs more than inflating.


class _Items(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, at: int, /) -> object: ...


class _Allowance:
    """The memory that all the look-ups of a process may use to save reads. Once it is used up, they read from disk."""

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


class _StoredLines:
    """The lines of one file, as consecutive rows of a store."""

    def __init__(self, rows: RowStore, lines: Iterator[NumberedLine]) -> None:
        self._rows, self._first, self._numbers = rows, len(rows), array("I")
        while batch := list(islice(lines, 256)):
            rows.extend([line for _, line in batch])
            self._numbers.extend([number for number, _ in batch])

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, at: int) -> NumberedLine:
        return self._numbers[at], self._rows[self._first + at]


class _Stores(NamedTuple):
    """Each process has its own, since it appends to them."""

    lock: threading.Lock
    lines: RowStore
    payloads: Spool


def _read_held(data: bytes, offset: int, size: int) -> bytes:
    return data[offset : offset + size]


def _read_within(place: Span, offset: int, size: int) -> bytes:
    return place.file.read(place.offset + offset, size)


class Lookup:
    """Fetches items of one set's files by position. Threads and forked children can share it."""

    def __init__(self, index: SetIndex) -> None:
        self._index = index
        self._items: dict[str, _Items] = {}
        self._faults: dict[str, DataError] = {}  # So that `p` does not read a damaged file again for each item.
        self._stores_by_process: dict[int, _Stores] = {}

    def __reduce__(self) -> tuple[object, ...]:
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
            items = self._lines(file) if file.storage == "jsonl" else self._pairs(file)
            if len(items) != count:
                raise wrong_count(file, len(items), count)
        except DataError as error:
            self._faults[file.path] = copy.copy(error)
            raise
        return items

    @cached_property
    def _is_large(self) -> bool:
        return sum(self._index.sizes()) > _SMALL_SET

    def _stores(self) -> _Stores:
        known, process = self._stores_by_process, os.getpid()
        return known.get(process) or known.setdefault(process, _Stores(threading.Lock(), RowStore(), Spool()))

    def _spill(self, payload: Payload) -> Span:
        stores = self._stores()
        with stores.lock:
            return stores.payloads.add(payload)

    def _lines(self, file: ShardFile) -> _Items:
        if self._is_large and not file.path.startswith("pipe:"):
            opened = file.open()
            blocks = line_blocks(file.path, opened.read, opened.size)
            if blocks and opened.size <= _WORTH_HOLDING and _MEMORY.take(self, opened.size):
                blocks.read = partial(_read_held, opened.read(0, opened.size))
            if blocks:
                return blocks
        stores = self._stores()
        with stores.lock:
            return _StoredLines(stores.lines, entries(file))

    def _pairs(self, file: ShardFile) -> _Items:
        if file.path.startswith("pipe:") or archive.is_zipped(tar := file.open()):
            return self._spill_tar(file)
        if data := footer.checked_bytes(tar):
            return self._in_footer(tar, data, is_its_own=True)
        return self._in_listing(tar, archive.scanned_listing(tar, need_end=False))

    def _in_footer(self, tar: File, data: bytes, is_its_own: bool) -> _Items:
        """`data` is the tar's own footer, or one that was made for it, which has no CRCs."""
        read: Callable[[int, int], bytes] = partial(_read_held, data)
        if not _MEMORY.take(self, len(data)):
            place = Span(tar, tar.size - len(data), len(data)) if is_its_own and tar.is_local else self._spill(data)
            read = partial(_read_within, place)
        return footer.Pairs(tar, data, read, has_crcs=is_its_own)

    def _spill_tar(self, file: ShardFile) -> _Items:
        """For a tar that cannot be read at an offset."""
        names, offsets, sizes = [], array("Q"), array("Q")
        spilled = self._spill(b"").file
        for pair in entries(file):
            for name, payload in pair:
                names.append(name)
                offsets.append(self._spill(payload).offset)
                sizes.append(len(payload))
        return self._in_listing(spilled, Listing(names, offsets, sizes, None))

    def _in_listing(self, tar: File, listing: Listing) -> _Items:
        return self._in_footer(tar, footer.build(listing._replace(crcs=[0] * len(listing.names)), 0), is_its_own=False)
