"""The small values of a set as columns in memory, so that a million items sort and filter at once."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.model import manifests
from kaldi_shar.sets.named_values import Row, getter
from kaldi_shar.sets.row_runs import as_columns
from kaldi_shar.sets.source import Fault, SavedColumns, ValueList, locate, starts_of
from kaldi_shar.sets.views.ordering import Ranks, as_float, ranks_of
from kaldi_shar.tools.browse.cells import Cells, JoinedTexts, Numbers, packed, unpacked
from kaldi_shar.tools.looking import MOST_COLUMNS, quantity_in

Values = tuple[dict[str, object], list[str]]  # An item's small values, and the names of all else that it has.

OF_AUDIO = ("duration", "sampling_rate", "num_channels")
NAMES_OF_THINGS = ("key", "speaker", "speakers", "recording_id", "language", "gender")  # Even if they are digits.
_GETTERS = {name: getter(name) for name in ("key", *OF_AUDIO, "speakers", "recording_id", "segment_start")}
_PROSE_NAME = re.compile("text|hyp|transcri|sentence|pred", re.I)
_PREVIEW_LETTERS = 60
_PART = 5000


class Preview(str):
    """The start of a list, which is only for showing. An expression reads the list itself."""

    __slots__ = ()


def _shown(value: object) -> object:
    return Preview(str(value[:_PREVIEW_LETTERS])[:_PREVIEW_LETTERS]) if type(value) is list else value


def small_values(row: Row) -> Values:
    """No audio is opened where the set lists its fields, so a measure that no cut gives is None."""
    item = row.item
    row = Row(item)
    values = {name: get(row) for name, get in _GETTERS.items()}
    others = [*item.fields, *(manifests.data_fields(item.cut) if item.cut else ())]
    others += [record.member for record in item.fields.values() if record.member]
    for name, value in row.values():
        if name not in values:
            values[name] = _shown(value)
    return values, others


class Block(NamedTuple):
    """A run of items.

    Attributes:
        left_out: The names of small values that have no cells: objects, and all beyond the most columns.
        faults: The message for each damaged item, by its number in the run.
    """

    size: int
    cells: dict[str, Cells]
    left_out: set[str]
    other_names: set[str]
    faults: dict[int, str]


def _cells(columns: Mapping[str, ValueList]) -> dict[str, Cells]:
    first = islice(columns.items(), MOST_COLUMNS)
    return {name: packed(list(values)) for name, values in first if dict not in map(type, values)}


def block_of(outcomes: list[Values | Fault]) -> Block:
    rows = [{} if isinstance(one, Fault) else one[0] for one in outcomes]
    cells = _cells(as_columns(rows, MOST_COLUMNS))
    others = {name for one in outcomes if not isinstance(one, Fault) for name in one[1]}
    faults = {at: str(one) for at, one in enumerate(outcomes) if isinstance(one, Fault)}
    return Block(len(rows), cells, set(chain.from_iterable(rows)) - cells.keys(), others, faults)


def block_of_columns(saved: SavedColumns) -> Block:
    columns = {name: saved.implied(name, opens_payloads=False) for name in _GETTERS}
    for name, values in saved.small_values().items():
        columns.setdefault(name, list(map(_shown, values)) if list in map(type, values) else values)
    cells = _cells(columns)
    return Block(saved.size, cells, columns.keys() - cells, set(saved.payload_names()), {})


class ValueColumn:
    """One value for each position, in parts that are each given with their size. What is worked out is kept."""

    def __init__(self, name: str, parts: Sequence[tuple[int, Cells]]) -> None:
        self.name = name
        self._parts, self._starts = [cells for _, cells in parts], starts_of(size for size, _ in parts)

    @staticmethod
    def of(name: str, values: Iterable[object]) -> ValueColumn:
        rest = iter(values)
        runs = iter(lambda: list(islice(rest, _PART)), [])
        return ValueColumn(name, [(len(run), packed(run)) for run in runs])

    def __iter__(self) -> Iterator[object]:
        return chain.from_iterable(map(unpacked, self._parts))

    def between(self, start: int, stop: int) -> list[object]:
        first, skipped = locate(self._starts, start)
        parts = self._parts[first : locate(self._starts, stop - 1)[0] + 1]
        values = unpacked(parts[0]) if len(parts) == 1 else list(chain.from_iterable(map(unpacked, parts)))
        return values if len(values) == stop - start else values[skipped : skipped + stop - start]

    def at(self, positions: Sequence[int]) -> list[object]:
        """For a few positions."""
        part = lru_cache(1)(lambda number: unpacked(self._parts[number]))
        return [part(number)[at] for number, at in (locate(self._starts, position) for position in positions)]

    @cached_property
    def types(self) -> set[type]:
        found: set[type] = set()
        for cells in self._parts:
            if isinstance(cells, np.ndarray):
                found |= set() if np.isnan(cells).all() else {float}
            else:
                found |= {str} if isinstance(cells, JoinedTexts) else set(map(type, cells))
        return found - {type(None)}

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        marks = (
            np.isnan(one) if isinstance(one, np.ndarray) else [x is None for x in unpacked(one)] for one in self._parts
        )
        return np.concatenate([np.zeros(0, bool), *marks])

    @cached_property
    def numbers(self) -> Numbers | None:
        """None unless all values are quantities. A sheet or a Kaldi table holds those as text."""
        if self.name in NAMES_OF_THINGS:
            return None
        if len(arrays := [cells for cells in self._parts if isinstance(cells, np.ndarray)]) == len(self._parts):
            numbers = np.concatenate([np.zeros(0), *arrays])
            self._parts = [numbers[start:stop] for start, stop in pairwise(self._starts)]  # So as to hold them once.
            return numbers
        if not all(value is None or value == "" or quantity_in(value) is not None for value in self):
            return None
        return np.fromiter(map(as_float, self), np.float64, self._starts[-1])

    @cached_property
    def is_prose(self) -> bool:
        """Whether it looks like transcripts."""
        if self.name in NAMES_OF_THINGS or str not in self.types or Preview in self.types:
            return False
        if self.name == "text" or self.numbers is not None:
            return self.name == "text"
        texts = list(islice((value for value in self if type(value) is str and value), 200))
        wordy = sum(" " in text or (len(text) > 8 and not text.isascii()) for text in texts)
        return bool(_PROSE_NAME.search(self.name)) or (3 * wordy > len(texts) and 2 * len(set(texts)) > len(texts))

    @cached_property
    def ranks(self) -> Ranks:
        return ranks_of(list(self)) if self.numbers is None else self.numbers
