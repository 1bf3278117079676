"""Tables of undecoded records, over any container. The public classes and the commands build on these."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from functools import partial

from kaldi_shar import formats
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.policy import codecs_of
from kaldi_shar.codecs.record import VALUE, Record, ValueRecord, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import DataError, KaldiSharError, located
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.item_writer import ItemWriter
from kaldi_shar.sets.key_rules import check_key
from kaldi_shar.sets.sink import Encoder, Purpose, TableValues, Writing, table_record
from kaldi_shar.sets.table import Table, Wanted
from kaldi_shar.specifier import Specifier, parse_rspecifier, parse_wspecifier
from kaldi_shar.streams.spans import load
from kaldi_shar.support import settings
from kaldi_shar.support.closing import Closing
from kaldi_shar.support.executor import batched_map
from kaldi_shar.support.skips import Skips

_SLOW_CODECS = ("lilcom", "flac", "opus", "mp3")


class RecordReader(Closing):
    """A table that is read either in order, with `records`, or by key. Under `p`, only intact records come out."""

    def __init__(self, rspecifier: str, kind: Kind[object], wanted: Wanted = None, table: Table | None = None) -> None:
        """Records whose key is not `wanted` are loaded as little as possible. `table` is an open one to reuse."""
        self.spec = parse_rspecifier(rspecifier)
        self.kind = kind
        self.skips = Skips(self.spec.permissive, rspecifier)
        self.table = table or formats.open_table(self.spec, kind, self.skips, wanted)
        self._bad: set[str] = set()
        self._owner = os.getpid()

    def records(self) -> Iterator[Record]:
        records = self.table.records()
        return self._decodable(records) if self.spec.permissive else records

    def blocks(self) -> Iterator[Record | Run]:
        return self.records() if self.spec.permissive else self.table.blocks()

    def _decodable(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            try:
                self.kind.decode(record)
            except KaldiSharError as error:
                self.skips.add(error)
            else:
                yield record
        self.skips.report()

    def find(self, key: str) -> Record | None:
        if not self.spec.permissive:
            return self.table.find(key)
        # Faults of the table as a whole, such as disorder, come out of `has`, and p does not excuse them.
        if key in self._bad or not self.table.has(key):
            return None
        try:
            record = self.table.find(key)
            if record:
                self.kind.decode(record)
            return record
        except KaldiSharError as error:
            self._bad.add(key)
            self.skips.add(error)
            return None

    def has(self, key: str) -> bool:
        return self.find(key) is not None if self.spec.permissive else self.table.has(key)

    def keys(self) -> Collection[str]:
        keys = self.table.keys()
        return [key for key in keys if self.has(key)] if self.spec.permissive else keys

    def close(self) -> None:
        try:
            if self._owner == os.getpid():
                self.table.finish()
                self.skips.report()
        finally:
            self.table.source.close()

    def abort(self) -> None:
        self.table.source.close()


class RecordWriter(ItemWriter):
    """A table being written: each record becomes an item with one field. `method` is a compression method, or 0."""

    def __init__(self, wspecifier: str | Specifier, kind: Kind[object], method: int = 0) -> None:
        spec = self.spec = parse_wspecifier(wspecifier) if not isinstance(wspecifier, Specifier) else wspecifier
        self.kind, self.field = kind, spec.field or kind.field or "value"
        self._longest_key = settings.limit("KEY")
        super().__init__(
            formats.open_sink(spec, Writing(codecs_of(spec), Purpose.ADD_FIELDS, TableValues(kind, method)))
        )

    def item(self, record: Record) -> Item:
        """A key must be one that Kaldi allows, unless the set has it already: Lhotse allows spaces in ids."""
        try:
            check_key(record.key, self._longest_key)
        except KaldiSharError as error:
            if not (isinstance(error, DataError) and self.sink.has_key(record.key)):
                raise error.at(place(self.spec.source, str(record.key))) from None
        return Item(record.key, {self.field: record})

    def prepare_value(self, key: str, value: object) -> EncodedItem | None:
        """As `prepare`, for a user's value."""
        try:
            checked = self.kind.check(value)
        except KaldiSharError as error:
            raise error.at(place(self.spec.source, str(key))) from None
        return self.prepare(self.item(ValueRecord(key, checked, self.spec.source)))

    def write(self, key: str, value: object) -> None:
        self.put(self.prepare_value(key, value))

    def write_all(self, records: Iterable[Record]) -> None:
        """The encoding is spread over the cores where it takes time."""
        form, items = self.sink.form, map(self.item, records)
        if not form or self.spec.flush or not (form.method or form.text or form.codec in _SLOW_CODECS):
            for item in items:
                self.put(self.prepare(item))
            return
        if form.codec == "lilcom":  # It holds the GIL, so it needs processes.
            encoded = batched_map(partial(_encode_apart, self.encode), map(_read_now, items), _size, threads=False)
        else:
            encoded = batched_map(self.encode, items, _size)
        with closing(encoded):
            for one in encoded:
                self.put(one if self.parts.admit(one) else None)


def _size(item: Item) -> int:
    return table_record(item).size()


def _read_now(item: Item) -> Item:
    """The item with its payload in memory, since another process may find another file under the same name."""
    if (record := table_record(item)).encoding != VALUE:
        with located(record.place):
            record.data = bytes(load(record.data))
    return item


def _encode_apart(encode: Encoder, item: Item) -> EncodedItem:
    return encode(item).portable()
