"""Some values of the items that pass a filter: what `where=`, shar-list and shar-split ask of a set."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import compress
from typing import Generic, NamedTuple, TypeVar, cast

from kaldi_shar.sets.named_values import IMPLIED, NameCheck, Row, getter, has
from kaldi_shar.sets.row_runs import RunReader, with_check
from kaldi_shar.sets.source import Fault, SavedColumns, Source, ValueList, picked
from kaldi_shar.sets.views.expression import ColumnExpression, Expression
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers

_R_co = TypeVar("_R_co", covariant=True)


class Implied(NamedTuple):
    """One of IMPLIED, which may have no name in an expression."""

    name: str


class Derived(NamedTuple):
    """A function of another value. If it raises, that is the item's fault."""

    function: Callable[[object], object]
    of: str | Implied


Wanted = str | Expression | Implied | Derived


class FilterCounts:
    """What a filter has seen and kept. `timed` counts the kept items whose durations are known."""

    def __init__(self) -> None:
        self.seen = self.kept = self.timed = 0
        self.seconds = 0.0

    def note(self, seen: int, durations: Sequence[float | None]) -> None:
        """There is a duration, or None, for each item that was kept."""
        self.seen += seen
        self.kept += len(durations)
        self.timed += len(durations) - durations.count(None)
        self.seconds += sum(filter(None, durations))

    def add(self, other: FilterCounts) -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


class Conditions:
    """Expressions that must all hold. With none, every item passes."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self._expressions = [Expression(text, getter, has) for text in texts]
        self.names = [name for expression in self._expressions for name in expression.names]
        self.tested = [name for expression in self._expressions for name in expression.tested]

    def __reduce__(self) -> tuple[object, ...]:
        return Conditions, (self.texts,)

    def hold(self, row: Row) -> bool:
        for expression in self._expressions:  # noqa: SIM110 - a generator would double the time of a simple filter
            if not expression.value(row):
                return False
        return True

    def over_columns(self) -> Callable[[SavedColumns], Sequence[int]]:
        """A function that gives the places of the items that pass. Threads cannot share it."""
        return partial(_passing, [ColumnExpression(text) for text in self.texts])

    def report(self, counts: FilterCounts) -> None:
        if text := " and ".join(self.texts):
            hours = f" ({counts.seconds / 3600:.3f} hours)" if counts.timed == counts.kept else ""
            log.info(f"Kept {counts.kept} of {counts.seen} items{hours} where {text:.200}.")


def _passing(expressions: Sequence[ColumnExpression], columns: SavedColumns) -> Sequence[int]:
    places: Sequence[int] = range(columns.size)
    for expression in expressions:
        places = list(compress(places, expression.values(columns.get, places)))
    return places


def _of_row(wanted: Wanted) -> Callable[[Row], object]:
    if isinstance(wanted, Derived):
        inner = _of_row(wanted.of)
        return lambda row: wanted.function(inner(row))
    if isinstance(wanted, Implied):
        return IMPLIED[wanted.name]
    return getter(wanted) if isinstance(wanted, str) else wanted.value


def _of_columns(wanted: Wanted) -> Callable[[SavedColumns, Sequence[int]], ValueList]:
    if isinstance(wanted, Derived):
        inner = _of_columns(wanted.of)
        return lambda columns, places: list(map(wanted.function, inner(columns, places)))
    if isinstance(wanted, Expression):
        expression = ColumnExpression(wanted.text)
        return lambda columns, places: list(expression.values(columns.get, places))

    def chosen(columns: SavedColumns, places: Sequence[int]) -> ValueList:
        return picked(columns.get(wanted) if isinstance(wanted, str) else columns.implied(wanted.name), places)

    return chosen


class _Answer(NamedTuple):
    """For a run of `size` items. `places` are those of the items that pass."""

    size: int
    places: Sequence[int]
    result: object
    counts: FilterCounts
    faults: list[Fault]


class ValueQuery(Generic[_R_co]):
    """The `wanted` values of the items that meet the conditions.

    `of_run` gets a column of each for some of those items. It runs in a worker, so it and its result must pickle.
    """

    def __init__(
        self, conditions: Conditions, wanted: Sequence[Wanted], of_run: Callable[[list[ValueList]], _R_co]
    ) -> None:
        self._conditions, self._of_run = conditions, of_run
        self._wanted = [*wanted, Implied("listed_duration")]
        self._stops_at_fault = True

    # These two are made where they are used, since the functions of expressions do not pickle.
    @cached_property
    def _for_rows(self) -> list[Callable[[Row], object]]:
        return list(map(_of_row, self._wanted))

    @cached_property
    def _for_columns(
        self,
    ) -> tuple[Callable[[SavedColumns], Sequence[int]], list[Callable[[SavedColumns, Sequence[int]], ValueList]]]:
        return self._conditions.over_columns(), list(map(_of_columns, self._wanted))

    def _of_row(self, row: Row) -> list[object] | None:
        return [get(row) for get in self._for_rows] if self._conditions.hold(row) else None

    def _answer(self, size: int, places: Sequence[int], columns: list[ValueList], faults: list[Fault]) -> _Answer:
        counts = FilterCounts()
        counts.note(size - len(faults), cast("Sequence[float | None]", columns[-1]))
        return _Answer(size, places, self._of_run(columns[:-1]), counts, faults)

    def _from_rows(self, outcomes: list[list[object] | Fault | None]) -> _Answer:
        faults = [one for one in outcomes if isinstance(one, Fault)]
        if faults and self._stops_at_fault:
            outcomes = outcomes[: outcomes.index(faults[0])]
        passing = {at: one for at, one in enumerate(outcomes) if isinstance(one, list)}
        columns: list[ValueList] = [*zip(*passing.values(), strict=True)] or [()] * len(self._wanted)
        return self._answer(len(outcomes), list(passing), columns, faults)

    def _from_columns(self, columns: SavedColumns) -> _Answer:
        passing, getters = self._for_columns
        places = passing(columns)
        return self._answer(columns.size, places, [get(columns, places) if places else () for get in getters], [])

    def run(
        self, source: Source, check: NameCheck, workers: Workers
    ) -> Generator[tuple[Iterable[int], _R_co], None, None]:
        """For each run, the positions of the items that pass and the result. Under `p`, faults are counted."""
        fields, start, counts = check.fields, 0, FilterCounts()
        check.look_ahead()
        self._stops_at_fault = not source.skips.permissive
        of_row = partial(with_check, check, self._of_row) if check.unmet else self._of_row
        with closing(RunReader(of_row, self._from_rows, self._from_columns).read(source, fields, workers)) as answers:
            for answer in answers:
                yield map(start.__add__, answer.places), cast(_R_co, answer.result)
                for fault in answer.faults:
                    source.skips.add(fault)
                start += answer.size
                counts.add(answer.counts)
        check.finish()
        self._conditions.report(counts)
