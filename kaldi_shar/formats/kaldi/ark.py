"""Reading Kaldi archives: a key, a space and an object, over and over."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import cast

from kaldi_shar.codecs.kind import BINARY_STARTS, Kind
from kaldi_shar.codecs.record import Encoding, Record, StoredRecord, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.script.loader import quick_run
from kaldi_shar.errors import DataError, KaldiSharError, UsageError, ValueTypeError, replaced
from kaldi_shar.formats.kaldi.source import TableSource
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.key_rules import check_order, repeated_key
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import Entries, Fields, Positions, Reading
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import File
from kaldi_shar.streams.reader import Reader, from_file, open_input
from kaldi_shar.streams.spans import load
from kaldi_shar.support import settings
from kaldi_shar.support.skips import Skips

_KEY = re.compile(rb"(?:\s|\xef\xbb\xbf)*([^\x00-\x20]*)")
_SMALLEST_RUN = 1 << 11


def _read_key(reader: Reader, most: int) -> str | None:
    """The next key, with the reader left at its object, or None at the end."""
    if reader.position == len(reader.buffer):
        reader.fill()
    while True:
        match = _KEY.match(reader.buffer, reader.position)
        start, end = match.span(1)  # type: ignore[union-attr]
        if end - start > most:
            raise settings.over_limit("KEY")
        if end < len(reader.buffer):
            break
        reader.position = start
        if not reader.fill():
            start, end = reader.position, len(reader.buffer)  # The buffer may have moved.
            if start == end:
                return None
            break
    key, after = reader.buffer[start:end], reader.buffer[end : end + 1]
    reader.position = end + (after in (b" ", b"\t") and after != b"")
    if not key or after not in b" \t\r\n":
        raise _not_a_key(key + reader.peek(8))
    return key.decode("utf-8", "surrogateescape")


def _not_a_key(start: bytes) -> DataError:
    if start.startswith(b"\x1f\x8b"):
        return DataError("this is gzipped; read it as 'ark:gunzip -c FILE |'")
    if start.startswith(BINARY_STARTS):
        return DataError(
            "an object stands where a key should, so this is one object and not a table; "
            "give just the file's name to matrix-dim, copy-matrix, copy-vector or wav-copy"
        )
    return DataError(f"{start[-24:]!r} stands where a key should; the archive is damaged, or of another type")


def scan(reader: Reader, kind: Kind[object], skips: Skips) -> Iterator[tuple[int, StoredRecord]]:
    """Each record, with the offset of its key."""
    return cast(Iterator[tuple[int, StoredRecord]], scan_blocks(reader, kind, skips, in_runs=False))


def scan_blocks(
    reader: Reader, kind: Kind[object], skips: Skips, in_runs: bool = True
) -> Iterator[tuple[int, Record | Run]]:
    """As `scan`, with a Run wherever one forms.

    Nothing can be found after a fault, so one ends the scan.
    """
    refused = None  # A buffer in which no run formed. Trying again at each of its records would take quadratic time.
    most = settings.limit("KEY")
    key = before = None
    line = int("kaldi" in kind.encodings)  # Zero once a binary object has made lines meaningless.
    try:
        lines.start_text(reader)
        while True:
            before, key, offset = key, None, reader.tell()
            if in_runs and reader.buffer is not refused and len(reader.buffer) - reader.position > _SMALLEST_RUN:
                if taken := quick_run(kind, reader.buffer, reader.position, most, reader.most):
                    run, reader.position = taken
                    line = line + len(run.keys) if line and run.data is not reader.buffer else 0
                    key = lines.key_text(run.keys[-1])
                    yield offset, run._replace(origin=reader.name)
                    continue
                refused = reader.buffer
            line = line and line + _skip_space(reader)
            if (key := _read_key(reader, most)) is None:
                return
            line = line if line and reader.peek(1) != b"\0" else 0
            encoding, data = kind.frame(reader)
            line = line if encoding == "kaldi" else 0
            yield offset, StoredRecord(key, encoding, data, reader.name, line)
            if line:
                line += bytes(load(data)).count(b"\n")
    except KaldiSharError as error:
        after = f", after key {before[:200]}" if key is None and before else ""
        _give_up(error.at(place(reader.name, key or "", line) + after), skips)


def _skip_space(reader: Reader) -> int:
    """Returns the number of newlines that were passed."""
    newlines = 0
    while (gap := reader.peek(1)).isspace():
        newlines += gap == b"\n"
        reader.position += 1
    return newlines


def _give_up(error: KaldiSharError, skips: Skips) -> None:
    if skips.permissive:
        error.args = (f"{error} (this and all that follows)",)
    skips.add(error)


class ArchiveSource(TableSource):
    """Damage ends an archive, since the records after a damaged one cannot be located.

    Look-ups keep offsets into the file, or a copy of each record that has come down a pipe.
    """

    def __init__(self, spec: Specifier, skips: Skips, reading: Reading) -> None:
        super().__init__(spec, skips, reading)
        self._rxfilename = spec.name
        self._open()
        self.seekable = self._file is not None
        self.declare_field(spec, reading, self._first_records)

    def _open(self) -> None:
        self._reader = self._latest_reader = open_input(self._rxfilename)
        self._file, self._start = self._reader.file, self._reader.tell()
        self._scan = scan(self._reader, self.kind, self.skips)  # As far as look-ups have needed.
        self._keys, self._offsets, self._copies = KeyIndex(), array("Q"), RowStore()
        self._is_complete = False
        self._owner = os.getpid()

    def _first_records(self, count: int) -> list[Record]:
        if self._file:
            quiet = Skips(self.skips.permissive, self.name, quiet=True)
            first = list(islice(scan(self._from_the_start(), self.kind, quiet), count))
        else:
            first = list(islice(self._scan, count))
            self._scan = chain(first, self._scan)
        return [record for _, record in first]

    def _from_the_start(self) -> Reader:
        if self._file:
            self._check_unchanged(self._file)
            self._latest_reader = from_file(self._file, self._start)
        return self._latest_reader

    def _check_unchanged(self, file: File) -> None:
        if (pin := self.list_pins[0].pin) and not pin.holds_for(file):
            raise replaced(file.name)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        if positions is not None:
            return super().read(positions, fields)
        records = scan(self._from_the_start(), self.kind, self.skips) if self._file else self._scan
        return enumerate(self.item_of(record, fields) for _, record in records)

    def blocks(self) -> Iterator[Record | Run]:
        return (block for _, block in scan_blocks(self._from_the_start(), self.kind, self.skips))

    def estimate(self, done: int) -> int | None:
        read = self._latest_reader.tell() - self._start
        return done * (self._file.size - self._start) // read if self._file and read else None

    def _index(self, until: str | None = None) -> None:
        """A file is indexed whole, and a pipe as far as the key."""
        if self._file:
            self._check_unchanged(self._file)
        keys = self._keys
        for offset, record in self._scan:
            count = len(keys)
            if self.is_sorted and count:
                check_order(keys[count - 1], record.key, record.place)
            if keys.add(record.key) != count:
                raise repeated_key().at(record.place)
            if self._file:
                self._offsets.append(offset)
            else:
                self._copies.add(b"%s %d %s" % (record.encoding.encode(), record.line, load(record.data)))
                if record.key == until:
                    return
        self._is_complete = True

    def _reopen_after_fork(self) -> None:
        """A forked child cannot share a pipe, so it runs the command again."""
        if self._owner != os.getpid() and self._rxfilename.endswith("|"):
            self._open()

    def position(self, key: str) -> int | None:
        if not self._file:
            self._reopen_after_fork()
        position = self._keys.get(key)
        if position is None and not self._is_complete:
            self._index(key)
            position = self._keys.get(key)
            if position is None and not self._is_complete:
                raise DataError(f"{self._reader.name} could not be read to its end; see the earlier error")
        return position

    def at(self, position: int, fields: Fields = None) -> Item:
        if not self._file:
            encoding, line, data = self._copies[position].split(b" ", 2)
            key, stored_as = self._keys[position], cast(Encoding, encoding.decode())
            return self.item_of(StoredRecord(key, stored_as, data, self._reader.name, int(line)), fields)
        key = self._all_keys()[position]
        self._check_unchanged(self._file)
        reader = from_file(self._file, self._offsets[position])
        if _read_key(reader, reader.most) != key:
            raise replaced(reader.name)
        return self.item_of(StoredRecord(key, *self.kind.frame(reader), reader.name), fields)

    def _all_keys(self) -> KeyIndex:
        if not self._file:
            raise ValueTypeError(f"{self._reader.name} is a stream, which cannot list its keys; read it in order")
        if not self._is_complete:
            self._index()
        return self._keys

    def keys(self) -> Iterator[str]:
        return iter(self._all_keys())

    def shard_sizes(self) -> list[int]:
        return [len(self._all_keys())]

    def finish(self) -> None:
        if len(self._keys) and not self._is_complete:
            self._check_end()

    def _check_end(self) -> None:
        """If every record was read, this meets the end of the pipe and so the command's exit status."""
        try:
            _skip_space(self._reader)
        except KaldiSharError as error:
            self.skips.add(error)

    def close(self) -> None:
        self._reader.close()


class SortedArchiveSource(ArchiveSource):
    """`s,cs`: both the keys and the look-ups ascend, so one record is held. Its position is always 0."""

    def _open(self) -> None:
        super()._open()
        self._held: Record | None = None
        self._asked = b""
        self._has_missed = False

    def _next(self) -> None:
        previous = self._held.key if self._held else None
        _, self._held = next(self._scan, (0, None))
        if self._held:
            check_order(previous, self._held.key, self._held.place)
        else:
            self._is_complete = True

    def position(self, key: str) -> int | None:
        self._reopen_after_fork()
        asked = lines.key_bytes(key)
        if asked < self._asked:
            raise UsageError(
                f"{self.name}: {key} is looked up after {lines.key_text(self._asked)}, "
                "against the cs option; drop cs, or sort the look-ups with LC_ALL=C"
            )
        self._asked = asked
        while not self._is_complete and (self._held is None or lines.key_bytes(self._held.key) < asked):
            self._next()
        if self._held and self._held.key == key:
            return 0
        if not self._has_missed:
            self._has_missed = True
            if self._file:  # The key is absent only if the rest is in order, which a file can show now.
                previous = None
                for _, record in scan(from_file(self._file, self._start), self.kind, Skips(False, "")):
                    check_order(previous, record.key, record.place)
                    previous = record.key
        return None

    def at(self, position: int, fields: Fields = None) -> Item:
        return self.item_of(cast(Record, self._held), fields)

    def _all_keys(self) -> KeyIndex:
        raise ValueTypeError(f"{self.name} holds one record at a time, and cannot list its keys; drop cs")

    def finish(self) -> None:
        while self._has_missed and not self._file and not self._is_complete:
            self._next()
        if self._held:
            self._check_end()
