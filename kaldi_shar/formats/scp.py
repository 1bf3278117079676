"""Kaldi scripts: a key and an rxfilename on each line."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import cast

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.loader import Loader, ScriptLine, parse_lines, script_lines
from kaldi_shar.codecs.record import VALUE, Form, Record, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import KaldiSharError, MissingKeyError, UsageError, located
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, Sink, TableValues, Writing, table_record
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.table import Table, Wanted, check_order, repeated_key
from kaldi_shar.specifier import Specifier, job_range
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import Span
from kaldi_shar.streams.names import parse_wxfilename
from kaldi_shar.streams.output import Output, open_output
from kaldi_shar.streams.pins import ListPin
from kaldi_shar.streams.pipes import check_allowed
from kaldi_shar.streams.reader import from_file, open_input
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support.skips import Skips

_BATCH_LINES = 4096
_WORTHWHILE_RUN = 8


def _index(script: Iterable[ScriptLine], name: str, ordered: bool) -> dict[str, tuple[int, str]]:
    entries: dict[str, tuple[int, str]] = {}
    previous = None
    for number, key, target in script:
        if key in entries:
            raise repeated_key().at(f"{place(name, key, number)} (and line {entries[key][0]})")
        if ordered:
            check_order(previous, key, place(name, key, number))
            previous = key
        entries[key] = number, target
    return entries


class Script(Table):
    def __init__(self, spec: Specifier, kind: Kind[object], skips: Skips) -> None:
        self._spec, self._kind, self._skips = spec, kind, skips
        self._pin = ListPin(spec.name)
        self._reader = open_input(spec.name)
        self._file = self._reader.file
        self._entries: dict[str, tuple[int, str]] | None = None
        self._loader = Loader(kind, script=self._pin)
        self._count: int | None = None
        self.name = self._reader.name
        self.forkable = self._file is not None

    def sequential_loader(self) -> Loader:
        return Loader(self._kind, sequential=True, script=self._pin)

    def entries(self) -> Iterator[ScriptLine]:
        if not self._spec.job:
            return script_lines(self._reader, self._skips)
        if not self._file:
            spool = Spool()
            while data := self._reader.read(1 << 20):
                spool.add(data)
            self._reader = from_file(spool.file)
            self._file, self._reader.name = spool.file, self.name
        counting = from_file(self._file, self._reader.tell())
        counting.name = self.name
        share = job_range(self._spec.job, sum(1 for _ in script_lines(counting, self._skips)))
        return islice(script_lines(self._reader, Skips(True, self.name, quiet=True)), share.start, share.stop)

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        script = (line for line in self.entries() if wanted is None or wanted(line[1]))
        return self._load(self.sequential_loader(), script)

    def blocks(self) -> Iterator[Record | Run]:
        if not self._file or self._spec.job:
            yield from self.records()
            return
        loader, numbered = self.sequential_loader(), lines.numbered_lines(self._reader)
        singly = 1  # Lines to load one by one before another try. It grows while runs do not repay their reading.
        while batch := list(islice(numbered, _BATCH_LINES)):
            script, at = [line for _, line in batch], 0
            while at < len(batch):
                run = loader.run(script[at:])
                if run:
                    yield run
                    at += len(run.keys)
                if run and len(run.keys) >= _WORTHWHILE_RUN:
                    singly = 1
                else:
                    yield from self._load(loader, parse_lines(batch[at : at + singly], self.name, self._skips))
                    at, singly = at + singly, min(2 * singly, _BATCH_LINES)

    def _load(self, loader: Loader, script: Iterable[ScriptLine]) -> Iterator[Record]:
        fetch = loader.record
        for number, key, target in script:
            try:
                record = fetch(key, target, self.name, number)
            except KaldiSharError as error:
                self._skips.add(error)
            else:
                yield record

    def keys(self) -> dict[str, tuple[int, str]]:
        if self._entries is None:
            self._entries = _index(self.entries(), self.name, self._spec.sorted)
            self.forkable = True
        return self._entries

    def prepare(self) -> None:
        self.keys()

    def has(self, key: str) -> bool:
        return key in self.keys()

    def find(self, key: str) -> Record | None:
        entry = self.keys().get(key)
        return entry and self._loader.record(key, entry[1], self.name, entry[0])

    def estimate(self, done: int) -> int | None:
        if self._count is None and (file := self._file):
            count = sum(file.read(at, 1 << 20).count(b"\n") for at in range(0, file.size, 1 << 20))
            self._count = len(job_range(self._spec.job, count))
        return self._count and max(self._count, done)

    def close(self) -> None:
        self._reader.close()
        self._file = None
        self._loader = Loader(self._kind)


def open_table(spec: Specifier, kind: Kind[object], skips: Skips) -> Table:
    return Script(spec, kind, skips)


class KaldiTableSink(Sink, PartWriter):
    """One table in Kaldi's own encoding. It is its own one part."""

    adds_fields = True
    form: Form

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        self._kind, method = cast(TableValues, writing.table)
        self.form = Form("kaldi", spec.text, method, digits=spec.digits)
        self._count = 0

    def begin(self, source: Source, fields: Fields) -> Encoder:
        return partial(_encode, self._kind, self.form)

    def part(self, number: int) -> PartWriter:
        return self

    def close(self) -> Receipt:
        return Receipt(self._count)


def _encode(kind: Kind[object], form: Form, item: Item) -> EncodedItem:
    return EncodedItem(item.key, {VALUE: kind.convert(table_record(item), form)})


class ListedFilesSink(KaldiTableSink):
    """`scp:` as a wspecifier: each object goes to the file that the script lists for its key."""

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        self._skips = Skips(spec.permissive, spec.source)
        with open_input(spec.name) as reader:
            self._name = reader.name
            self._targets = _index(script_lines(reader, Skips(False, "")), reader.name, ordered=False)

    def write(self, encoded: EncodedItem) -> None:
        if encoded.key not in self._targets:
            remedy = "as a wspecifier, scp: lists a file for every key; to make an scp, write ark,scp:A,S"
            self._skips.add(MissingKeyError(f"{self._name} has no line for the key {encoded.key}; {remedy}"))
            self.dropped += 1
            return
        number, target = self._targets[encoded.key]
        with located(place(self._name, encoded.key, number)):
            if target.startswith("|"):
                check_allowed(target[1:])
            with open_output(target) as output:
                for part in encoded.fields[VALUE].parts:
                    output.write(part)
        self._count += 1

    def commit(self, receipts: Sequence[Receipt]) -> None:
        self._skips.report()

    def abort(self, keep_work: bool = False) -> None:
        pass


class ScriptOutput(Output):
    """The script that a writer makes beside its table. A stream gets its lines once the table is in place."""

    def __init__(self, wxfilename: str, tables: Collection[str] = (), in_place: bool = False) -> None:
        kind, target, _ = parse_wxfilename(wxfilename)
        if kind == "file" and target != os.devnull and os.path.realpath(target) in map(os.path.realpath, tables):
            raise UsageError(f"{target} cannot be both the table and its scp; give two names")
        self._inner = open_output(wxfilename, in_place)
        self._in_place = in_place
        self._spool = None if in_place or self._inner.atomic else Spool()
        super().__init__(self._inner.name, -1)

    def add(self, key: bytes, table: bytes, offset: int) -> None:
        self.write(b"%s %s:%d\n" % (key, table, offset))
        if self._in_place:
            self.flush()
            self._inner.flush()

    def _write(self, pieces: list[memoryview]) -> int:
        if self._spool:
            self._spool.add(pieces[0])
        else:
            self._inner.write(pieces[0])
        return len(pieces[0])

    def _close(self) -> None:
        if not self._spool:
            self._inner.finish()

    def withdraw(self) -> None:
        self._inner.withdraw()

    def publish(self) -> None:
        if self._spool:
            file = self._spool.file
            for at in range(0, file.size, 1 << 20):
                self._inner.write(Span(file, at, min(1 << 20, file.size - at)))
            self._inner.finish()
        self._inner.publish()

    @property
    def can_wait(self) -> bool:
        return self._inner.can_wait

    def set_aside(self) -> tuple[str, str] | None:
        return self._inner.set_aside()

    def abort(self, last_words: bytes = b"") -> None:
        self._inner.abort()
