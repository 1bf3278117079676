"""Kaldi archives: a key, a space and an object, over and over."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.loader import quick_run
from kaldi_shar.codecs.record import VALUE, Encoding, Record, StoredRecord, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import DataError, KaldiSharError, UsageError, ValueTypeError
from kaldi_shar.formats.scp import KaldiTableSink, ScriptOutput
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.sets.sink import Receipt, Writing
from kaldi_shar.sets.table import Table, Wanted, check_order, repeated_key
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import Span, load
from kaldi_shar.streams.output import commit, keep, open_output
from kaldi_shar.streams.reader import Reader, from_file, open_input
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support import settings
from kaldi_shar.support.closing import Kept
from kaldi_shar.support.skips import Skips

_KEY = re.compile(rb"(?:\s|\xef\xbb\xbf)*([^\x00-\x20]*)")
_SMALLEST_RUN = 1 << 11
_BINARY_STARTS = (b"\0B", b"RIFF")
# The start of a record that never ends. It makes the reader of a stream fail when its writer has.
_POISON = b"the-writer-of-this-archive-failed \0B"


def _read_key(reader: Reader, most: int) -> str | None:
    """The next key, with the reader left at its object, or None at the end."""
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
    if start.startswith(_BINARY_STARTS):
        return DataError(
            "an object stands where a key should, so this is one object and not a table; "
            "give just the file's name to matrix-dim, copy-matrix, copy-vector or wav-copy"
        )
    return DataError(f"{start[-24:]!r} stands where a key should; the archive is damaged, or of another type")


def scan(reader: Reader, kind: Kind[object], skips: Skips, in_runs: bool = False) -> Iterator[tuple[int, Any]]:
    """Each Record, or with `in_runs` a Run where one forms, with the offset of its key.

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


class _Archive(Table):
    """Look-ups keep offsets: into the file, or into a temporary copy of what has come down a pipe."""

    def __init__(self, spec: Specifier, kind: Kind[object], skips: Skips) -> None:
        self._spec, self._kind, self._skips = spec, kind, skips
        self._reader = open_input(spec.name)
        self._file, self._start = self._reader.file, self._reader.tell()
        self._scan = scan(self._reader, kind, skips)
        self._offsets: dict[str, int] = {}
        self._spooled: dict[str, tuple[Encoding, int, int, int]] = {}
        self._spool = Spool()
        self._last: str | None = None
        self._complete = False
        self.forkable = self._file is not None

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        for _, record in self._scan:
            if wanted is None or wanted(record.key):
                yield record

    def blocks(self) -> Iterator[Record | Run]:
        return (block for _, block in scan(self._reader, self._kind, self._skips, in_runs=True))

    def estimate(self, done: int) -> int | None:
        read = self._reader.tell() - self._start
        return done * (self._file.size - self._start) // read if self._file and read else None

    def _advance(self, until: str | None = None) -> None:
        for offset, record in self._scan:
            if self._spec.sorted:
                check_order(self._last, record.key, record.place)
                self._last = record.key
            if record.key in self._offsets:
                raise repeated_key().at(record.place)
            self._offsets[record.key] = offset
            if not self._file:
                span = self._spool.add(record.data)
                self._spooled[record.key] = record.encoding, span.offset, span.size, record.line
                if record.key == until:
                    return
        self._complete = True

    def has(self, key: str) -> bool:
        if not self._complete and key not in self._offsets:
            self._advance(key)
            if not self._complete and key not in self._offsets:
                raise DataError(f"{self._reader.name} could not be read to its end; see the earlier error")
        return key in self._offsets

    def find(self, key: str) -> Record | None:
        if not self.has(key):
            return None
        if not self._file:
            encoding, offset, size, line = self._spooled[key]
            return StoredRecord(key, encoding, Span(self._spool.file, offset, size).read(), self._reader.name, line)
        reader = from_file(self._file, self._offsets[key])
        if _read_key(reader, reader.most) != key:
            raise DataError(f"{reader.name} has changed since it was opened; open it again")
        return StoredRecord(key, *self._kind.frame(reader), reader.name)

    def keys(self) -> Collection[str]:
        if not self._file:
            raise ValueTypeError(f"{self._reader.name} is a stream, which cannot list its keys; read it in order")
        if not self._complete:
            self._advance()
        return self._offsets

    def finish(self) -> None:
        if self._offsets and not self._complete:
            _check_end(self._reader, self._skips)

    def close(self) -> None:
        self._reader.close()
        self._file = None


def _check_end(reader: Reader, skips: Skips) -> None:
    """If every record was read, this meets the end of the pipe and so the command's exit status."""
    try:
        _skip_space(reader)
    except KaldiSharError as error:
        skips.add(error)


class _SortedArchive(_Archive):
    """`s,cs`: both the keys and the look-ups ascend, so one record is held."""

    _held: Record | None = None
    _asked = b""
    _unproven_miss = False

    def _next(self) -> None:
        previous = self._held.key if self._held else None
        _, self._held = next(self._scan, (0, None))
        if self._held:
            check_order(previous, self._held.key, self._held.place)
        else:
            self._complete = True

    def has(self, key: str) -> bool:
        asked = lines.key_bytes(key)
        if asked < self._asked:
            raise UsageError(
                f"{self._spec.source}: {key} is looked up after {lines.key_text(self._asked)}, "
                "against the cs option; drop cs, or sort the look-ups with LC_ALL=C"
            )
        self._asked = asked
        while not self._complete and (self._held is None or lines.key_bytes(self._held.key) < asked):
            self._next()
        found = self._held is not None and self._held.key == key
        if not found and not self._unproven_miss:
            self._unproven_miss = True
            if self._file:  # The key is absent only if the rest is in order, which a file can show now.
                previous = None
                for _, record in scan(from_file(self._file, self._start), self._kind, Skips(False, "")):
                    check_order(previous, record.key, record.place)
                    previous = record.key
        return found

    def find(self, key: str) -> Record | None:
        return self._held if self.has(key) else None

    def keys(self) -> Collection[str]:
        raise ValueTypeError(f"{self._spec.source} holds one record at a time, and cannot list its keys; drop cs")

    def finish(self) -> None:
        while self._unproven_miss and not self._file and not self._complete:
            self._next()
        if self._held:
            _check_end(self._reader, self._skips)


def open_table(spec: Specifier, kind: Kind[object], skips: Skips) -> Table:
    return (_SortedArchive if spec.sorted and spec.called_sorted else _Archive)(spec, kind, skips)


class ArchiveSink(KaldiTableSink):
    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        self._name = os.fsencode(spec.name)
        self.output = open_output(spec.name, in_place=spec.flush)
        self.script = None
        self._binary = False
        try:
            if spec.scp is not None:
                if not self.output.has_offsets:
                    raise UsageError(f"{spec.source}: an scp cannot point into a stream; write the archive to a file")
                self.script = ScriptOutput(spec.scp, [spec.name], in_place=spec.flush)
        except BaseException:
            self.output.abort()
            raise

    def write(self, encoded: EncodedItem) -> None:
        output, parts = self.output, encoded.fields[VALUE].parts
        key = encoded.key.encode("utf-8", "surrogateescape")
        self._count += 1
        if not output.size:
            first = parts[0]
            self._binary = isinstance(first, Span) or bytes(first[:4]).startswith(_BINARY_STARTS)
        output.write(key + b" ")
        offset = output.size
        for part in parts:
            output.write(part)
        if self.spec.flush:
            output.flush()
        if self.script:
            self.script.add(key, self._name, offset)

    def run_writer(self) -> Callable[[Run], None] | None:
        return None if self.spec.flush else self._write_run

    def _write_run(self, run: Run) -> None:
        """The records as they are, so they must already have the form that is wanted."""
        archive = run.archive()
        shift = self.output.size + len(archive) - run.ends[-1]
        self._binary = not self.form.text
        self.output.write(archive)
        if self.script:
            name = self._name
            self.script.write(
                b"".join([b"%s %s:%d\n" % (k, name, shift + at) for k, at in zip(run.keys, run.starts, strict=True)])
            )

    def commit(self, receipts: Sequence[Receipt]) -> None:
        commit([self.output, self.script] if self.script else [self.output])

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        if not self.output.can_wait:
            return super().keep(receipts)
        return keep([self.output, self.script] if self.script else [self.output])

    def abort(self, keep_work: bool = False) -> None:
        self.output.abort(_POISON if self._binary and not self.output.has_offsets else b"")
        if self.script:
            self.script.abort()
