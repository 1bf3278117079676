"""The values of one shard as columns: those saved from its cuts, and those in its fields' own files."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.formats.shar.read import rows
from kaldi_shar.formats.shar.saved_values import SavedValues
from kaldi_shar.model.manifests import SUPERVISION_FIELDS
from kaldi_shar.sets.named_values import BUILT_IN_NAMES
from kaldi_shar.sets.source import FieldType, NotSaved, SavedColumns, ValueList, picked

_MOST_MEMBERS = 200  # Objects whose members differ from item to item would make a column of each.


class ShardColumns(SavedColumns):
    """Gives what `Row` gives, for the items with these `numbers` in the shard.

    `files_of` gives the shard's files of some fields. `corrected` are those that change the cuts as they are read.
    """

    def __init__(
        self,
        saved: SavedValues,
        numbers: Sequence[int],
        schema: Mapping[str, FieldType],
        files_of: Callable[[Collection[str]], Mapping[str, ShardFile]],
        corrected: Collection[str],
    ) -> None:
        self._saved, self._numbers, self._files_of = saved, numbers, files_of
        self._schema, self._corrected = schema, corrected
        self._of_fields: dict[str, ValueList] = {}
        self.size = len(numbers)

    @cached_property
    def _keys(self) -> list[str]:
        return self._saved.keys()

    def _from_cuts(self, group: str, name: str) -> ValueList:
        return picked(self._saved.column(group, name), self._numbers)

    def _from_field(self, field: str) -> ValueList:
        if field not in self._of_fields:
            file = self._files_of([field]).get(field)
            values = rows.json_values(self._keys, self._numbers, field, file) if file else [None] * self.size
            self._of_fields[field] = values
        return self._of_fields[field]

    def implied(self, name: str, opens_payloads: bool = True) -> ValueList:
        for field in self._saved.consulted.get(name, ()):
            holds = self._schema.get(field)
            if holds == "json" or (holds and opens_payloads) or field in self._corrected:
                raise NotSaved
        return picked(self._keys, self._numbers) if name == "key" else self._from_cuts("implied", name)

    def _own(self, name: str, groups: Iterable[str] = ("cut", "supervision")) -> ValueList:
        if name in self._corrected or self._schema.get(name) == "payload":
            raise NotSaved
        found = [self._from_field(name)] if name in self._schema else []
        found += [self._from_cuts(group, name) for group in groups if name in self._saved.names(group)]
        return self._first_of(found)

    def _first_of(self, columns: Sequence[ValueList]) -> ValueList:
        values, *others = columns or [[None] * self.size]
        for other in others:
            values = [second if first is None else first for first, second in zip(values, other, strict=True)]
        return values

    def _value(self, name: str) -> ValueList:
        outer, _, inner = name.rpartition(".")
        return self._first_of([self._own(name), *([_members(self._value(outer), inner)] if outer else ())])

    def get(self, name: str, is_presence: bool = False) -> ValueList:
        if is_presence and (name in self._saved.payloads or self._schema.get(name) == "payload"):
            raise NotSaved
        return self.implied(name) if name in BUILT_IN_NAMES else self._value(name)

    def small_values(self) -> dict[str, ValueList]:
        names = [*SUPERVISION_FIELDS, *self._schema, *self._saved.names("cut"), *self._saved.names("supervision")]
        found: dict[str, ValueList] = {}
        for name in dict.fromkeys(name for name in names if self._schema.get(name) != "payload"):
            column = found[name] = self._value(name)
            if dict in map(type, column):
                inner_names = dict.fromkeys(inner for one in column if isinstance(one, dict) for inner in one)
                if len(inner_names) > _MOST_MEMBERS:
                    raise NotSaved
                found |= {
                    f"{name}.{inner}": _members(column, inner)
                    for inner in inner_names
                    if f"{name}.{inner}" not in names
                }
        return _as_they_appear(found)

    def payload_names(self) -> Collection[str]:
        return self._saved.payloads

    def stored(self) -> dict[str, ValueList]:
        found: dict[str, ValueList] = {}
        for name in dict.fromkeys((*self._schema, *SUPERVISION_FIELDS, *self._saved.names("cut"))):
            if self._schema.get(name) != "payload":
                found[name] = self._own(name, ["cut"])
            elif file := self._files_of([name]).get(name):
                found[name] = rows.payloads(self._keys, self._numbers, name, file)
        return _as_they_appear(found)


def _members(objects: ValueList, name: str) -> ValueList:
    return [one.get(name) if isinstance(one, dict) else None for one in objects]


def _as_they_appear(columns: Mapping[str, ValueList]) -> dict[str, ValueList]:
    """Those that have any value, in the order in which a reader of the items would meet them."""
    present = {name: column for name, column in columns.items() if column.count(None) < len(column)}
    firsts = {name: next(at for at, one in enumerate(column) if one is not None) for name, column in present.items()}
    return {name: present[name] for name in sorted(firsts, key=firsts.__getitem__)}
