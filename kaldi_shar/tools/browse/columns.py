"""The small values of a set as columns in memory, so that a million items sort and filter at once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.model import manifests
from kaldi_shar.sets.named_values import Row, getter
from kaldi_shar.sets.source import Fault
from kaldi_shar.sets.views.ordering import Ranks, as_float, ranks_of
from kaldi_shar.tools.looking import quantity_in

Numbers = NDArray[np.float64]  # NaN stands for a missing value.
Cells = Numbers | list[object]
Values = tuple[dict[str, object], list[str]]  # An item's small values, and the names of all else that it has.

OF_AUDIO = ("duration", "sampling_rate", "num_channels")
NAMES_OF_THINGS = ("key", "speaker", "speakers", "recording_id", "language", "gender")  # Even if they are digits.
_GETTERS = {name: getter(name) for name in ("key", *OF_AUDIO, "speakers", "recording_id", "segment_start")}
_PROSE_NAME = re.compile("text|hyp|transcri|sentence|pred", re.I)
_PREVIEW_LETTERS = 60
_EXACT = 2**53  # A float holds whole numbers up to this.


class Preview(str):
    """The start of a list, which is only for showing. An expression reads the list itself."""

    __slots__ = ()


def small_values(row: Row) -> Values:
    """No audio is opened where the set lists its fields, so a measure that no cut gives is None."""
    item = row.item
    row = Row(item)
    values = {name: get(row) for name, get in _GETTERS.items()}
    others = [*item.fields, *(manifests.data_fields(item.cut) if item.cut else ())]
    others += [record.member for record in item.fields.values() if record.member]
    for name, value in row.values():
        if type(value) is dict:
            others.append(name)
        elif name not in values:
            values[name] = Preview(str(value[:_PREVIEW_LETTERS])[:_PREVIEW_LETTERS]) if type(value) is list else value
    return values, others


def packed(values: list[object]) -> Cells:
    """Numbers go into an array. Otherwise equal texts and lists of texts become one object."""
    types = set(map(type, values))
    if types <= {int, float, type(None)} and all(one is None or abs(cast(float, one)) < _EXACT for one in values):
        return np.array(values, np.float64)
    first: dict[object, object] = {}
    if types <= {str, type(None)}:
        return [first.setdefault(value, value) for value in values]
    return [first.setdefault(repr(value), value) if type(value) is list else value for value in values]


class Block(NamedTuple):
    """A run of items. `faults` has the message for each damaged one, by its number in the run."""

    size: int
    cells: dict[str, Cells]
    other_names: set[str]
    faults: dict[int, str]


def block_of(outcomes: list[Values | Fault]) -> Block:
    rows = [{} if isinstance(one, Fault) else one[0] for one in outcomes]
    cells = {name: packed([row.get(name) for row in rows]) for name in dict.fromkeys(chain.from_iterable(rows))}
    others = {name for one in outcomes if not isinstance(one, Fault) for name in one[1]}
    return Block(len(rows), cells, others, {at: str(one) for at, one in enumerate(outcomes) if isinstance(one, Fault)})


def _unpacked(cells: Cells) -> list[object]:
    if isinstance(cells, list):
        return cells
    is_missing = np.isnan(cells)
    present = np.where(is_missing, 0, cells)
    values: list[object] = (present.astype(np.int64) if (present == np.floor(present)).all() else present).tolist()
    for at in np.flatnonzero(is_missing).tolist():
        values[at] = None
    return values


def joined(parts: Iterable[Cells]) -> Cells:
    parts = list(parts)
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate([np.zeros(0), *parts])
    return list(chain.from_iterable(map(_unpacked, parts)))


class Column:
    """One value for each position. What is worked out from them is kept."""

    def __init__(self, name: str, cells: Cells) -> None:
        self.name, self.cells = name, cells

    def values(self, positions: Sequence[int] | None = None) -> list[object]:
        """As Python's values, with None for a missing one."""
        cells = self.cells
        if positions is None:
            return _unpacked(cells)
        return [cells[at] for at in positions] if isinstance(cells, list) else _unpacked(cells[list(positions)])

    @cached_property
    def types(self) -> set[type]:
        return {float} if isinstance(self.cells, np.ndarray) else set(map(type, self.cells)) - {type(None)}

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        if isinstance(self.cells, np.ndarray):
            return np.isnan(self.cells)
        return np.array([value is None for value in self.cells], bool)

    @cached_property
    def numbers(self) -> Numbers | None:
        """None unless all values are quantities. A sheet or a Kaldi table holds those as text."""
        if self.name in NAMES_OF_THINGS or isinstance(self.cells, np.ndarray):
            return None if self.name in NAMES_OF_THINGS else cast(Numbers, self.cells)
        if not all(value is None or value == "" or quantity_in(value) is not None for value in self.cells):
            return None
        return np.fromiter(map(as_float, self.cells), np.float64, len(self.cells))

    @cached_property
    def is_prose(self) -> bool:
        """Whether it looks like transcripts."""
        if self.name in NAMES_OF_THINGS or str not in self.types or Preview in self.types:
            return False
        if self.name == "text" or self.numbers is not None:
            return self.name == "text"
        texts = list(islice((value for value in self.cells if type(value) is str and value), 200))
        wordy = sum(" " in text or (len(text) > 8 and not text.isascii()) for text in texts)
        return bool(_PROSE_NAME.search(self.name)) or (3 * wordy > len(texts) and 2 * len(set(texts)) > len(texts))

    @cached_property
    def ranks(self) -> Ranks:
        return ranks_of(self.values()) if self.numbers is None else self.numbers

    @cached_property
    def is_constant(self) -> bool:
        return bool(self.is_missing.all() or (self.ranks == self.ranks[0]).all())


def no_cells(size: int) -> Cells:
    return np.full(size, math.nan)
