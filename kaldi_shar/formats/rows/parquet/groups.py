"""Reading row groups through our streams, and finding one row's payload without reading its group each time."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.rows.parquet import cells
from kaldi_shar.formats.tar.shards import Shard
from kaldi_shar.streams.files import File, open_file
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support.recent import Recent

_ROW_BATCH = 64  # Rows decoded at a time. Arrow cannot hold 2 GB of a struct's bytes in one piece.
_PAYLOAD_BATCH = 4  # The same for audio and arrays: few, so that Arrow's buffers stay in the processor's cache.
_LOCAL_BUFFER = 1 << 16  # With a buffer Arrow reads page by page. With none, as from a store, a column is one request.

_Place = tuple[int, int] | cells.Cell | DataError  # A payload's offset and size in the file, or its cell, or its fault.


class Group(NamedTuple):
    file: int
    number: int


class _Seekable(io.RawIOBase):
    """A File with the position that pyarrow expects."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size - self._position, 0)
        data = self._file.read(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data


@contextmanager
def arrow_errors(where: str) -> Iterator[None]:
    try:
        yield
    except KaldiSharError as error:
        raise error.at(where) from None
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise DataError(f"this is damaged, or is not Parquet ({reason}); restore the file").at(where) from None


def _footer(file: File) -> pq.FileMetaData:
    with arrow_errors(file.name):
        if file.read(0, 12) == b"version http":
            raise DataError("this is a pointer of Git LFS, not the data; fetch that with: git lfs pull")
        return pq.read_metadata(_Seekable(file))


def _batches(file: File, group: int, columns: Sequence[str] | None, size: int) -> Iterator[pa.RecordBatch]:
    footer, where = file.cached(_footer), f"{file.name}, row group {group}"
    with arrow_errors(where):
        buffer_size = _LOCAL_BUFFER if file.is_local else 0
        reader = pq.ParquetFile(
            _Seekable(file), metadata=footer, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
        )
        batches = reader.iter_batches(size, [group], columns, use_threads=False)
    missing = footer.row_group(group).num_rows
    while missing:
        with arrow_errors(where):
            batch = next(batches, None)
            if batch is None or len(batch) > missing:
                raise ValueError("the row group has other rows than the footer says")
        missing -= len(batch)
        yield batch  # On Python 3.10, a yield inside the `with` would keep a dropped reader's file open.


def schema_of(file: File) -> pa.Schema:
    """With the metadata of the file."""
    footer = _footer(file)
    with arrow_errors(file.name):
        return footer.schema.to_arrow_schema().with_metadata(footer.metadata or {})


def rows_of_file(path: str) -> Iterator[tuple[str, object]]:
    """Each row of a small table, with its place."""
    file, number = open_file(path), 0
    for group in range(file.cached(_footer).num_row_groups):
        for batch in _batches(file, group, None, 1000):
            with arrow_errors(path):
                rows = cells.plain_rows(pa.Table.from_batches([batch]))
            yield from ((f"row {number + at}", row) for at, row in enumerate(rows, 1))
            number += len(rows)


class _Cursor:
    """Goes forward through one column of a group, and holds only the batch that it has reached."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self.first_row = 0  # Of the current batch. Earlier rows need a new cursor.
        self._batches = batches
        self._values: pa.Array = ()
        self._fault: DataError | None = None  # Kept, so that a damaged group is not read again for each later row.

    def cell(self, row: int) -> cells.Cell | DataError:
        while row >= self.first_row + len(self._values):
            if self._fault:
                return self._fault
            try:
                values = next(self._batches).column(0)
            except DataError as error:
                self._fault = DataError(str(error))
            else:
                self.first_row += len(self._values)
                self._values = values
        try:
            return cells.cell(self._values[row - self.first_row])
        except DataError as error:
            return DataError(str(error))


class Groups:
    """The files of a set. Threads and forked children can share it.

    Parquet gives no way to read one row. In order, each row group is read once, a few rows at a time. A group that is
    entered again at another row is being looked up or shuffled, so we then note where each of its payloads lies: in
    the file if the column is not compressed, and else in a temporary file.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self._files: Recent[int, File] = Recent(32)  # Each keeps its parsed footer.
        self._cursors: dict[str, Recent[Group, _Cursor]] = {}  # By column, for the groups last read.
        self._entry_rows: dict[tuple[Group, str], int] = {}  # The row that was asked for first.
        self._places: dict[tuple[Group, str], list[_Place]] = {}
        self._spools: dict[tuple[int, int], Spool] = {}  # One for each process and thread.

    def file(self, number: int) -> File:
        return self._files.fetch(number, lambda number: self.shards[number].open())

    def footer(self, number: int) -> pq.FileMetaData:
        return self.file(number).cached(_footer)

    def table(self, group: Group, columns: Sequence[str]) -> pa.Table:
        """These columns of a group. `audio.path` is the struct with only that member."""
        return pa.Table.from_batches(_batches(self.file(group.file), group.number, columns, _ROW_BATCH))

    def cell(self, group: Group, column: str, row: int) -> cells.Cell:
        key = group, column
        if key not in self._places:
            cursors = self._cursors.setdefault(column, Recent(2))
            cursor = cursors.pop(group, None)  # Taken out while it moves, so that no other thread or child gets it.
            if cursor is None or row < cursor.first_row:
                starts_a_pass = self._entry_rows.setdefault(key, row) == row
                cursor = self._cursor(group, column) if starts_a_pass else None
            if cursor:
                found = cursor.cell(row)
                cursors.put(group, cursor)
                return self._cell_or_raise(group, found)
            self._places[key] = list(self._locate(group, column))
        return self._cell_or_raise(group, self._places[key][row])

    def _cell_or_raise(self, group: Group, place: _Place) -> cells.Cell:
        if isinstance(place, DataError):
            raise DataError(str(place))
        if isinstance(place, tuple):
            return Span(self.file(group.file), *place)
        return place

    def _cursor(self, group: Group, column: str) -> _Cursor:
        return _Cursor(_batches(self.file(group.file), group.number, [column], _PAYLOAD_BATCH))

    def _locate(self, group: Group, column: str) -> Iterator[_Place]:
        spool = self._spools.setdefault((os.getpid(), threading.get_ident()), Spool())
        start, stored = self._uncompressed(group, column)
        cursor, at = self._cursor(group, column), 0
        for row in range(self.footer(group.file).row_group(group.number).num_rows):
            payload = cursor.cell(row)
            if not isinstance(payload, bytes):
                yield payload
            elif (found := stored.find(payload, at)) >= 0:
                at = found + len(payload)
                yield start + found, len(payload)
            else:
                yield spool.add(payload)

    def _uncompressed(self, group: Group, column: str) -> tuple[int, bytes]:
        """The offset and the bytes of a column of files, if those lie in it as they are."""
        about = self.footer(group.file).row_group(group.number)
        for chunk in map(about.column, range(about.num_columns)):
            if chunk.path_in_schema in (column, f"{column}.bytes") and chunk.compression == "UNCOMPRESSED":
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                return start, self.file(group.file).read(start, chunk.total_compressed_size)
        return 0, b""
