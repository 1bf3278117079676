"""An archive or a script as a set with one field."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, islice

from kaldi_shar.codecs import arrays, ints, posterior, scalars, tokens
from kaldi_shar.codecs.guess import UNKNOWN, common_type, guess
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.loader import Loader, ScriptLine, script_lines
from kaldi_shar.codecs.record import VALUE, Record
from kaldi_shar.codecs.typed import typed
from kaldi_shar.codecs.wave import WAVE
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats import ark
from kaldi_shar.model.item import Item
from kaldi_shar.sets.checking import Faults, Report, RunTasks
from kaldi_shar.sets.listed import ListedSource, file_of
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fields, FieldType, Positions, Reading, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.files import head, load
from kaldi_shar.streams.pins import ListPin, replaced
from kaldi_shar.streams.reader import open_input
from kaldi_shar.support.skips import Skips

_KINDS: dict[str, Kind[object]] = {
    "matrix": arrays.MATRIX,
    "vector": arrays.VECTOR,
    "int vector": ints.INT_ARRAY,
    "vector of int vectors": ints.INT_VECTOR_VECTOR,
    "posterior": posterior.POSTERIOR,
    "int": scalars.INT32,
    "float": scalars.FLOAT,
    "audio": WAVE,
    "array": arrays.ARRAY,
}
_SURVEYED = 16  # Values of text that the type is told from. A binary value tells it alone.
_LINES_PER_TASK = 500


def _kind_of(records: Iterable[Record]) -> Kind[object]:
    types = set()
    for record in islice(records, _SURVEYED):
        found = guess(record)
        types.add(found.type)
        if found.encoding != "text" and found.type != "empty":
            break
    return _KINDS.get(common_type(types), tokens.TOKEN_VECTOR)


class _OneField:
    """The name and the type of a table's values. Where the caller names no type, the first values tell it."""

    def __init__(self, spec: Specifier, reading: Reading, first: Iterable[Record]) -> None:
        self._kind = reading.kind or (UNKNOWN if reading.only_field else _kind_of(first))
        self._name = reading.only_field or spec.field or self._kind.field or "value"
        is_payload = self._kind is WAVE or isinstance(self._kind, arrays.Array)
        self.schema: dict[str, FieldType] = {self._name: "payload" if is_payload else "json"}

    def is_wanted(self, fields: Fields) -> bool:
        return fields is None or self._name in fields

    def item(self, record: Record, fields: Fields) -> Item:
        return Item(record.key, {self._name: typed(record, self._kind)} if self.is_wanted(fields) else {})


class ScriptSource(ListedSource):
    may_repeat = True  # As in Kaldi, where a recipe may list an utterance twice to use it twice.

    def __init__(self, spec: Specifier, skips: Skips, reading: Reading) -> None:
        super().__init__(spec.source, skips)
        self.list_pins = [ListPin(spec.name)]
        with open_input(spec.name) as reader:
            self._origin = reader.name
            for number, key, rxfilename in script_lines(reader, skips):
                self.add(key, b"%d %s" % (number, os.fsencode(rxfilename)))
        self.finish()
        self._loader = Loader(reading.kind or UNKNOWN, script=self.list_pins[0])
        self._field = _OneField(spec, reading, self._readable())
        self.schema = self._field.schema

    def _record(self, key: str, row: bytes) -> Record:
        number, _, rxfilename = row.partition(b" ")
        return self._loader.record(key, os.fsdecode(rxfilename), self._origin, int(number))

    def _readable(self) -> Iterator[Record]:
        for position in range(self.count()):
            try:
                yield self._record(*self.row(position))
            except ITEM_FAULTS:
                if not self.skips.permissive:
                    raise

    def item(self, key: str, row: bytes, fields: Fields) -> Item:
        return self._field.item(self._record(key, row), fields) if self._field.is_wanted(fields) else Item(key, {})

    def input_files(self, position: int) -> Iterable[str]:
        return [file_of(self.row(position)[1].partition(b" ")[2])[0]]


class ArchiveSource(Source):
    """An archive as a set. Damage ends it, since the records after a damaged one cannot be located."""

    def __init__(self, spec: Specifier, skips: Skips, reading: Reading) -> None:
        super().__init__(spec.source, skips)
        self._path, self.list_pins = spec.name, [ListPin(spec.name)]
        self._open = partial(ark.open_table, spec._replace(sorted=False), reading.kind or UNKNOWN)
        self._table = self._open(skips)
        self.seekable = self._table.forkable
        self._records = (
            self._open(Skips(skips.permissive, self.name, quiet=True)) if self.seekable else self._table
        ).records()
        self._first = [] if reading.kind or reading.only_field else list(islice(self._records, _SURVEYED))
        self._field = _OneField(spec, reading, self._first)
        self.schema = self._field.schema
        self._streamed = self._table

    @cached_property
    def _keys(self) -> list[str]:
        return list(self._table.keys())

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self._keys)}

    def _check_archive(self) -> None:
        if any(pin.has_changed() for pin in self.list_pins):
            raise replaced(self._path)

    def shard_sizes(self) -> list[int]:
        return [len(self._keys)]

    def keys(self) -> Iterator[str]:
        return iter(self._keys)

    def position(self, key: str) -> int | None:
        return self._positions.get(key)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        self._check_archive()
        record = self._table.find(key)
        return None if record is None else self._field.item(record, fields)

    def at(self, position: int, fields: Fields = None) -> Item:
        return self.find(self._keys[position], fields) or Item(self._keys[position], {})

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        if positions is not None:
            return super().read(positions, fields)
        if self.seekable:
            self._streamed = self._open(self.skips)
            self._check_archive()
        records = self._streamed.records() if self.seekable else chain(self._first, self._records)
        return enumerate(self._field.item(record, fields) for record in records)

    def estimate(self, done: int) -> int | None:
        return self._streamed.estimate(done)

    def close(self) -> None:
        self._table.close()


def _check_records(records: Iterable[Record], deep: bool, faults: Faults) -> Report:
    keys = []
    for record in records:
        keys.append((record.key, record.origin))
        with faults.noting(record.place):
            if record.encoding != VALUE:
                record.data = load(record.data)
            if deep or (record.encoding == "kaldi" and head(record.data, 2) != b"\0B"):
                UNKNOWN.decode(record)
    return Report(len(keys), faults.found, keys)


def _check_lines(deep: bool, name: str, lines: list[ScriptLine]) -> Report:
    faults, loader = Faults(), Loader(UNKNOWN, sequential=True, script=ListPin(name))

    def records() -> Iterator[Record]:
        for number, key, rxfilename in lines:
            try:
                record = loader.record(key, rxfilename, name, number)
            except KaldiSharError as error:
                faults.add(error)
            else:
                yield record

    return _check_records(records(), deep, faults)


def verify_table(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    faults = Faults()
    with open_input(spec.name) as reader:
        if spec.container == "ark":
            yield _check_records((record for _, record in ark.scan(reader, UNKNOWN, faults)), deep, faults)
            return
        lines = script_lines(reader, faults)
        batches = iter(lambda: list(islice(lines, _LINES_PER_TASK)), [])
        yield from run(partial(_check_lines, deep, reader.name), batches, None)
    yield Report(0, faults.found)
