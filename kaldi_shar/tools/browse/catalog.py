"""The items of a set as far as they are loaded, and those of them that a filter and an order choose."""

from __future__ import annotations

import math
import threading
from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError
from kaldi_shar.sets.named_values import IMPLICIT, Row, fields_for, getter, has, payload_as_value, unknown_name
from kaldi_shar.sets.row_runs import map_rows
from kaldi_shar.sets.source import Fault, Source
from kaldi_shar.sets.views.expression import Expression, Term, term_for
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.recent import Recent
from kaldi_shar.tools.browse.columns import Cells, Column, Preview, joined, packed

Chosen = NDArray[np.int64]  # Positions.

_OWN_ONLY_IF_THEY_VARY = ("sampling_rate", "num_channels", "segment_start")
_versions = count()
_FIRST = ("key", "duration", "speaker", "speakers", "text")


class Query(NamedTuple):
    """What the page asks for. `search` is looked for in the keys and the transcripts, in any case."""

    where: tuple[str, ...] = ()
    search: str = ""
    sort: str = ""
    descending: bool = False
    only_damaged: bool = False


def _packed_run(outcomes: list[object]) -> Cells:
    return packed([None if isinstance(one, Fault) else one for one in outcomes])


def _remembering(numbers: array[float], term: Term, position: int) -> object:
    if math.isnan(number := numbers[position]):
        if not isinstance(value := term(position), float):
            return value
        number = numbers[position] = value
    return number


class Catalog:
    """The first `size` items of a source. Threads may share it.

    Attributes:
        other_names: Those of the audio, the arrays and the objects that the items have.
        faults: The message for each damaged item, by its position.
    """

    def __init__(
        self,
        source: Source,
        size: int,
        columns: Mapping[str, Column],
        other_names: Collection[str],
        faults: Mapping[int, str],
    ) -> None:
        self.source, self.size, self.columns, self.other_names, self.faults = source, size, columns, other_names, faults
        self.version = next(_versions)
        self._lock = threading.RLock()  # The rows and the overview ask the same question at the same time.
        self._read_later: Recent[tuple[str, bool], Column] = Recent(4)
        self._error_rates: Recent[str, array[float]] = Recent(4)
        self._sort_columns: Recent[str, Column] = Recent(2)
        self._passing: Recent[tuple[str, ...], Chosen] = Recent(8)
        self._ordered: Recent[Query, Chosen] = Recent(2)

    def keys(self, positions: Sequence[int] | None = None) -> list[object]:
        """None for a damaged item."""
        return self.columns["key"].values(positions)

    def shown(self) -> list[Column]:
        """The columns of the table. What every item has by implication shows only if it tells something."""
        return list(self._shown)

    @cached_property
    def _shown(self) -> list[Column]:
        first = [name for name in _FIRST if name in self.columns]
        prose = [name for name, column in self.columns.items() if column.is_prose]
        own = [name for name in self.columns if name not in IMPLICIT]
        names = dict.fromkeys((*first, *prose, *own, *self.columns))
        return [self.columns[name] for name in names if self._tells_something(self.columns[name])]

    def _tells_something(self, column: Column) -> bool:
        if column.name == "speakers":
            return self.has_several_speakers()
        if column.name == "recording_id":
            return column.values() != self.keys()
        if column.name in _OWN_ONLY_IF_THEY_VARY:
            return not column.is_constant
        return column.name == "key" or not column.is_missing.all()

    def has_several_speakers(self) -> bool:
        """Whether any item has speakers, but no one speaker."""
        one, every = self.columns.get("speaker"), self.columns["speakers"]
        return any(every.values(np.flatnonzero(one.is_missing).tolist() if one else None))

    def _is_known(self, name: str) -> bool:
        outer = name.rpartition(".")[0]
        is_deep = "." in outer and any(name.startswith(f"{other}.") for other in self.other_names if "." in other)
        return name in IMPLICIT or name in self.columns or name in self.other_names or is_deep

    def _column(self, name: str, is_presence: bool = False) -> Column:
        """One that is not held, such as that of a list, takes another pass over the set."""
        if (held := self.columns.get(name)) and Preview not in held.types:
            return held
        if not self._is_known(name):
            raise unknown_name(self.source, name, [one.name for one in self.shown()])
        if not is_presence and (self.source.schema or {}).get(name) == "payload":
            raise payload_as_value(self.source, name)
        return self._read_later.fetch((name, is_presence), self._read)

    def _read(self, wanted: tuple[str, bool]) -> Column:
        name, is_presence = wanted
        of_row: Callable[[Row], object] = (lambda row: has(row, name) or None) if is_presence else getter(name)
        fields, parts, size = fields_for(self.source, [name], [name] if is_presence else []), [], 0
        with closing(map_rows(of_row, _packed_run, self.source, fields, Workers(1))) as runs:
            for part in runs:
                parts.append(part)
                if (size := size + len(part)) >= self.size:
                    break
        column = Column(name, joined(parts)[: self.size])
        if not is_presence and name not in IMPLICIT and column.is_missing.all():
            raise unknown_name(self.source, name, [one.name for one in self.shown()])
        return column

    def _expression(self, text: str, option: str) -> Expression:
        """Its rows are positions."""
        present: dict[str, list[bool]] = {}

        def keep(call: str, term: Term) -> Term:
            numbers = self._error_rates.fetch(call, lambda _: array("d", [math.nan]) * self.size)
            return partial(_remembering, numbers, term)

        def values_of(name: str) -> Term:
            return self._column(name).values().__getitem__

        expression = Expression(text, values_of, lambda position, name: present[name][position], option, keep)
        present |= {name: (~self._column(name, is_presence=True).is_missing).tolist() for name in expression.tested}
        return expression

    def _values(self, expression: Expression, positions: Sequence[int]) -> list[object]:
        values: list[object] = []
        try:
            values.extend(map(expression.value, positions))
        except DataError as error:
            raise error.at(place(self.source.name, str(self.keys([positions[len(values)]])[0]))) from None
        return values

    def _intact(self) -> Chosen:
        return np.delete(np.arange(self.size), list(self.faults))

    def conditions(self, query: Query) -> tuple[str, ...]:
        """The query's filters as expressions."""
        names = ["key", *(name for name, column in self.columns.items() if column.is_prose)]
        search = " or ".join(f"contains({term_for(name)}, {query.search!r})" for name in names)
        return (*query.where, search) if query.search else query.where

    def _filtered(self, conditions: tuple[str, ...]) -> Chosen:
        """A damaged item cannot be judged, so it passes no filter."""
        expression = self._expression(conditions[-1], "where")
        among = self._passing.fetch(conditions[:-1], self._filtered) if conditions[1:] else self._intact()
        passes = self._values(expression, range(self.size) if len(among) == self.size else among.tolist())
        chosen: Chosen = among[np.fromiter(map(bool, passes), bool, len(passes))]
        return chosen

    def passing(self, query: Query) -> Chosen:
        """The positions that the query's filters let through, in the stored order."""
        if query.only_damaged:
            return np.array(sorted(self.faults), np.int64)
        conditions = self.conditions(query)
        with self._lock:
            return self._passing.fetch(conditions, self._filtered) if conditions else np.arange(self.size)

    def sort_column(self, query: Query) -> Column:
        """A column of the table, or else the values of the expression for the items that pass."""
        if column := next((one for one in self.columns.values() if term_for(one.name) == query.sort), None):
            return column
        with self._lock:
            return self._sort_columns.fetch(repr(query._replace(descending=False)), lambda _: self._worked_out(query))

    def _worked_out(self, query: Query) -> Column:
        positions = np.intersect1d(self.passing(query), self._intact(), assume_unique=True).tolist()
        values: list[object] = [None] * self.size
        for position, value in zip(
            positions, self._values(self._expression(query.sort, "sort"), positions), strict=True
        ):
            values[position] = value
        return Column(query.sort, packed(values))

    def _in_order(self, query: Query) -> Chosen:
        positions = self.passing(query)
        ranks = self.sort_column(query).ranks[positions]
        return positions[np.argsort(-ranks if query.descending else ranks, kind="stable")]

    def chosen(self, query: Query) -> Chosen:
        with self._lock:
            return self._ordered.fetch(query, self._in_order) if query.sort else self.passing(query)
