"""The items of a set as far as they are loaded, and those of them that a filter and an order choose."""

from __future__ import annotations

import math
import threading
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import chain, compress, count, islice, pairwise
from operator import methodcaller, ne
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError
from kaldi_shar.sets.named_values import BUILT_IN_NAMES, Row, fields_for, getter, has, payload_as_value, unknown_name
from kaldi_shar.sets.row_runs import RunReader
from kaldi_shar.sets.source import Fault, Source, ValueList
from kaldi_shar.sets.views.expression import ColumnExpression, Term, term_for
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.recent import Recent
from kaldi_shar.tools.browse.columns import Preview, ValueColumn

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


class _Reading:
    """An expression over the columns, which are unpacked a stretch at a time. Its rows are places in that stretch."""

    def __init__(self, catalog: Catalog, text: str, option: str) -> None:
        self._catalog, self._start = catalog, 0
        self._expression = ColumnExpression(text, option, self._keep)
        self._columns = {one: catalog.column(*one) for one in self._expression.wanted}

    def _keep(self, call: str, term: Term) -> Term:
        numbers = self._catalog.error_rates.fetch(call, lambda _: array("d", [math.nan]) * self._catalog.size)

        def remembered(row: int) -> object:
            if math.isnan(number := numbers[self._start + row]):
                if not isinstance(value := term(row), float):
                    return value
                number = numbers[self._start + row] = value
            return number

        return remembered

    def _between(self, start: int, stop: int, name: str, is_presence: bool) -> list[object]:
        return self._columns[name, is_presence].between(start, stop)

    def values(self, positions: Chosen) -> Iterator[list[object]]:
        """Those of the ascending positions, some at a time."""
        for start, stop in pairwise(self._catalog.starts):
            first, end = np.searchsorted(positions, (start, stop)).tolist()
            if first == end:
                continue
            self._start, values = start, list[object]()
            places = (positions[first:end] - start).tolist()
            try:
                values.extend(self._expression.values(partial(self._between, start, stop), places))
            except DataError as error:
                [key] = self._catalog.columns["key"].at([positions[first + len(values)]])
                raise error.at(place(self._catalog.source.name, str(key))) from None
            yield values


class Catalog:
    """The first items of a source. Threads may share it.

    Attributes:
        starts: The first position of each stretch that the columns were read in, and then the `size`.
        other_names: Those of all else that the items have, such as audio, arrays and objects.
        faults: The message for each damaged item, by its position.
    """

    def __init__(
        self,
        source: Source,
        starts: Sequence[int],
        columns: Mapping[str, ValueColumn],
        other_names: Collection[str],
        faults: Mapping[int, str],
    ) -> None:
        self.source, self.starts, self.size = source, starts, starts[-1]
        self.columns, self.other_names, self.faults = columns, other_names, faults
        self.version = next(_versions)
        self._lock = threading.RLock()  # The rows and the overview ask the same question at the same time.
        self._read_later: Recent[tuple[str, bool], ValueColumn] = Recent(4)
        self.error_rates: Recent[str, array[float]] = Recent(4)
        self._sort_columns: Recent[Query, ValueColumn] = Recent(2)
        self._passing: Recent[tuple[str, ...], Chosen] = Recent(8)
        self._ordered: Recent[Query, Chosen] = Recent(2)

    @cached_property
    def shown(self) -> list[ValueColumn]:
        """The columns of the table. What every item has by implication shows only if it tells something."""
        first = [name for name in _FIRST if name in self.columns]
        prose = sorted(name for name, column in self.columns.items() if column.is_prose)
        own = [name for name in self.columns if name not in BUILT_IN_NAMES]
        names = dict.fromkeys((*first, *prose, *own, *self.columns))
        return [self.columns[name] for name in names if self._tells_something(self.columns[name])]

    def _tells_something(self, column: ValueColumn) -> bool:
        if column.name == "speakers":
            return self.has_several_speakers
        if column.name == "recording_id":
            return any(map(ne, column, self.columns["key"]))
        if column.name in _OWN_ONLY_IF_THEY_VARY:
            return len(np.unique(column.ranks[~column.is_missing])) > 1
        return column.name == "key" or not column.is_missing.all()

    @cached_property
    def has_several_speakers(self) -> bool:
        """Whether any item has speakers, but no one speaker."""
        one, every = self.columns.get("speaker"), self.columns["speakers"]
        return any(compress(every, one.is_missing.tolist()) if one else every)

    def usual_sorts(self) -> list[str]:
        """The error rates of the other transcripts against the first."""
        prose = [term_for(column.name) for column in self.shown if column.is_prose]
        return [f"{rate}({prose[0]}, {other})" for other in prose[1:] for rate in ("wer", "cer")]

    def _is_known(self, name: str) -> bool:
        outer = name.rpartition(".")[0]
        is_deep = "." in outer and any(name.startswith(f"{other}.") for other in self.other_names if "." in other)
        return name in BUILT_IN_NAMES or name in self.columns or name in self.other_names or is_deep

    def column(self, name: str, is_presence: bool = False) -> ValueColumn:
        """One that is not held, such as that of a list, takes another pass over the set."""
        if (held := self.columns.get(name)) and Preview not in held.types:
            return held
        if not self._is_known(name):
            raise unknown_name(self.source, name, [one.name for one in self.shown])
        if not is_presence and (self.source.schema or {}).get(name) == "payload":
            raise payload_as_value(self.source, name)
        return self._read_later.fetch((name, is_presence), self._read)

    def _read(self, wanted: tuple[str, bool]) -> ValueColumn:
        name, is_presence = wanted
        of_row: Callable[[Row], object] = (lambda row: has(row, name) or None) if is_presence else getter(name)
        fields = fields_for(self.source, [name], [name] if is_presence else [])
        reader: RunReader[object, ValueList] = RunReader(of_row, list, methodcaller("get", name, is_presence))
        with closing(reader.read_by_position(self.source, fields, Workers(1))) as runs:
            outcomes = islice(chain.from_iterable(runs), self.size)
            column = ValueColumn.of(name, (None if isinstance(one, Fault) else one for one in outcomes))
        if not is_presence and name not in BUILT_IN_NAMES and column.is_missing.all():
            raise unknown_name(self.source, name, [one.name for one in self.shown])
        return column

    def _intact(self) -> Chosen:
        return np.delete(np.arange(self.size), list(self.faults))

    def conditions(self, query: Query) -> tuple[str, ...]:
        """The query's filters as expressions."""
        names = ["key", *(name for name, column in self.columns.items() if column.is_prose)]
        search = f"contains({', '.join(map(term_for, names))}, {query.search!r})"
        return (*query.where, search) if query.search else query.where

    def _filtered(self, conditions: tuple[str, ...]) -> Chosen:
        """A damaged item cannot be judged, so it passes no filter."""
        reading = _Reading(self, conditions[-1], "where")
        among = self._passing.fetch(conditions[:-1], self._filtered) if conditions[1:] else self._intact()
        chosen: Chosen = among[np.fromiter(map(bool, chain.from_iterable(reading.values(among))), bool, len(among))]
        return chosen

    def passing(self, query: Query) -> Chosen:
        """The positions that the query's filters let through, in the stored order."""
        if query.only_damaged:
            return np.array(sorted(self.faults), np.int64)
        conditions = self.conditions(query)
        with self._lock:
            return self._passing.fetch(conditions, self._filtered) if conditions else np.arange(self.size)

    def sort_column(self, query: Query) -> ValueColumn:
        """A column of the table, or else the values of the expression for the items that pass."""
        if column := next((one for one in self.columns.values() if term_for(one.name) == query.sort), None):
            return column
        return self._sort_columns.fetch(query._replace(descending=False), self._worked_out)

    def _worked_out(self, query: Query) -> ValueColumn:
        is_wanted = np.zeros(self.size, bool)
        is_wanted[self.passing(query)] = True
        is_wanted[list(self.faults)] = False
        values = chain.from_iterable(_Reading(self, query.sort, "sort").values(np.flatnonzero(is_wanted)))
        return ValueColumn.of(query.sort, (next(values) if wanted else None for wanted in is_wanted.tolist()))

    def _in_order(self, query: Query) -> Chosen:
        positions = self.passing(query)
        ranks = self.sort_column(query).ranks[positions]
        return positions[np.argsort(-ranks if query.descending else ranks, kind="stable")]

    def chosen(self, query: Query) -> Chosen:
        with self._lock:
            return self._ordered.fetch(query, self._in_order) if query.sort else self.passing(query)
