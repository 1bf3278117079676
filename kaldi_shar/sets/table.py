"""A table: one field of a set, as a value for each key."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, cast

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_rules import check_order
from kaldi_shar.sets.source import ITEM_FAULTS, Fields, Source, good_items
from kaldi_shar.specifier import Specifier

Wanted = Callable[[str], bool] | None


class _FieldChoice(Protocol):
    fields: Fields

    def prepare(self) -> None: ...
    def has(self, item: Item) -> bool: ...
    def record(self, item: Item) -> Record | None: ...
    def finish(self) -> None: ...


class _OnlyField:
    """In an archive or a script, where there is nothing to choose."""

    fields: Fields = None

    def __init__(self, name: str) -> None:
        self._name = name

    def prepare(self) -> None:
        pass

    def has(self, item: Item) -> bool:
        return True

    def record(self, item: Item) -> Record:
        return cast(Record, item.fields[self._name])

    def finish(self) -> None:
        pass


def _choose_field(source: Source, spec: Specifier, kind: Kind[object]) -> _FieldChoice:
    if source.only_field:
        return _OnlyField(source.only_field)
    from kaldi_shar.sets.field_choice import DeclaredField, DiscoveredField
    from kaldi_shar.sets.views.base import below_selections

    if spec.format.is_table and source.schema:  # A view of an archive or a script.
        spec = spec._replace(field=next(iter(source.schema)))
    return (DiscoveredField if source.schema is None else DeclaredField)(below_selections(source), spec, kind)


class Table:
    """It is read either in order or by key. Items that lack the field are left out, and so are those not `wanted`."""

    def __init__(self, source: Source, spec: Specifier, kind: Kind[object], wanted: Wanted = None) -> None:
        self.source, self._spec, self._wanted = source, spec, wanted
        self._field = _choose_field(source, spec, kind)
        self._keys: list[str] | None = None

    def _items(self) -> Iterator[Item]:
        self._field.prepare()
        return good_items(self.source.read(None, self._field.fields), self.source.skips)

    def records(self) -> Iterator[Record]:
        source, wanted, record_of = self.source, self._wanted, self._field.record
        previous, must_ascend = None, self._spec.sorted and not (source.seekable or source.is_sorted)
        for item in self._items():
            if must_ascend:
                check_order(previous, item.key, place(self._spec.source, item.key))
                previous = item.key
            try:
                record = record_of(item) if wanted is None or wanted(item.key) else None
            except ITEM_FAULTS as fault:
                source.skips.add(fault)
            else:
                if record:
                    yield record
        self._field.finish()

    def blocks(self) -> Iterator[Record | Run]:
        """As `records`, but small neighbours may come together."""
        return (self.source.only_field and not self._wanted and self.source.blocks()) or self.records()

    def prepare(self) -> None:
        """Get ready for look-ups."""
        self._field.prepare()
        if self.source.only_field:
            self.source.prepare()

    def find(self, key: str) -> Record | None:
        self._field.prepare()
        item = self.source.find(key, self._field.fields)
        return item and self._field.record(item)

    def has(self, key: str) -> bool:
        if self.source.only_field:
            return self.source.position(key) is not None
        self._field.prepare()
        try:
            item = self.source.find(key, self._field.fields)
        except ITEM_FAULTS:
            if self._spec.permissive and self.source.position(key) is not None:
                return True  # `find` then meets the fault, and it is counted there.
            raise
        return item is not None and self._field.has(item)

    def keys(self) -> Sequence[str]:
        if self._keys is None:
            if self.source.only_field or not self.source.seekable:  # A stream raises the error that says so.
                self.prepare()
                self._keys = list(filter(None, self.source.keys()))
            else:
                self._keys = list(dict.fromkeys(item.key for item in self._items() if self._field.has(item)))
        return self._keys

    def estimate(self, done: int) -> int | None:
        """Roughly the number of records, for a progress bar, now that `done` have been read in order."""
        return None if self._wanted else self.source.estimate(done)

    def finish(self) -> None:
        """The last checks of a reader that met no error."""
        self._field.finish()
        self.source.finish()
