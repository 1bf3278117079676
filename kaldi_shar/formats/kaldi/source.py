"""What an archive and a script have in common as sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from kaldi_shar.codecs.record import Record
from kaldi_shar.model.item import Item
from kaldi_shar.sets.source import Fields, Reading, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from kaldi_shar.codecs import guess, typed
    from kaldi_shar.formats.kaldi import value_type
else:
    guess, typed = lazy_module("kaldi_shar.codecs.guess"), lazy_module("kaldi_shar.codecs.typed")
    value_type = lazy_module("kaldi_shar.formats.kaldi.value_type")


class TableSource(Source):
    """A set with one field. A subclass calls `declare_field` while it opens."""

    def __init__(self, spec: Specifier, skips: Skips, reading: Reading) -> None:
        super().__init__(spec.source, skips)
        self.list_pins = [ListPin(spec.name)]
        self.is_sorted = reading.as_table and spec.sorted
        self.kind = reading.kind or guess.UNKNOWN

    def declare_field(self, spec: Specifier, reading: Reading, first: Callable[[int], Iterable[Record]]) -> None:
        """Where the caller names no type, the values tell it. `first(n)` gives at least n, if there are so many."""
        is_known = reading.kind or reading.field_name
        self._values = self.kind if is_known else value_type.surveyed_kind(first(value_type.SURVEYED))
        self._field = reading.field_name or spec.field or self._values.field or "value"
        if reading.as_table:
            self.only_field = self._field
        else:
            self.schema = {self._field: value_type.field_type(self._values)}

    def wants_value(self, fields: Fields) -> bool:
        return fields is None or self._field in fields

    def item_of(self, record: Record, fields: Fields) -> Item:
        if self.only_field:
            return Item(record.key, {self._field: record})
        return Item(record.key, {self._field: typed.typed(record, self._values)} if self.wants_value(fields) else {})
