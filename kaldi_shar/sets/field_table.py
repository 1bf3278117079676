"""One field of any set as a table."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record, place
from kaldi_shar.model.item import Item
from kaldi_shar.sets.field_choice import DeclaredField, DiscoveredField
from kaldi_shar.sets.source import ITEM_FAULTS, Source, good_items
from kaldi_shar.sets.table import Table, Wanted, check_order
from kaldi_shar.sets.views import below_selections
from kaldi_shar.specifier import Specifier


class FieldTable(Table):
    """Items that lack the field are left out."""

    def __init__(self, source: Source, spec: Specifier, kind: Kind[object]) -> None:
        self._source, self._spec = source, spec
        choose_field = DiscoveredField if source.schema is None else DeclaredField
        self._field = choose_field(below_selections(source), spec, kind)
        self._keys: dict[str, None] | None = None

    def prepare(self) -> None:
        self._field.prepare()

    def _items(self) -> Iterator[Item]:
        self.prepare()
        return good_items(self._source.read(None, self._field.fields), self._source.skips)

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        previous, promised_order = None, self._spec.sorted and not self._source.seekable
        for item in self._items():
            if promised_order:
                check_order(previous, item.key, place(self._spec.source, item.key))
                previous = item.key
            try:
                record = self._field.record(item) if wanted is None or wanted(item.key) else None
            except ITEM_FAULTS as fault:
                self._source.skips.add(fault)
            else:
                if record:
                    yield record
        self._field.finish()

    def _item(self, key: str) -> Item | None:
        self.prepare()
        return self._source.find(key, self._field.fields)

    def find(self, key: str) -> Record | None:
        item = self._item(key)
        return item and self._field.record(item)

    def has(self, key: str) -> bool:
        try:
            item = self._item(key)
        except ITEM_FAULTS:
            if self._spec.permissive and self._source.position(key) is not None:
                return True  # `find` then meets the fault, and it is counted there.
            raise
        return item is not None and self._field.has(item)

    def keys(self) -> Collection[str]:
        if self._keys is None:
            if not self._source.seekable:
                self._source.keys()  # This raises the error that says so.
            self._keys = dict.fromkeys(item.key for item in self._items() if self._field.has(item))
        return self._keys

    def estimate(self, done: int) -> int | None:
        return self._source.estimate(done)

    def finish(self) -> None:
        self._field.finish()

    def close(self) -> None:
        self._source.close()
