"""The one reader of a set's small values: a function of every item's Row, worked out in runs on all cores.

Where a format has saved the values of a run as columns, no item is made at all.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate, chain, islice
from typing import Generic, TypeVar

from kaldi_shar.errors import KaldiSharError, ReplacedError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.named_values import NameCheck, Row, fault_of
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fault, Fields, NotSaved, SavedColumns, Source
from kaldi_shar.sets.views.base import unwrapped
from kaldi_shar.support.executor import Workers, ordered_map

_T = TypeVar("_T")
_R = TypeVar("_R")
_SHORTEST_RUN, _LONGEST_RUN = 100, 5000
_LONGEST_WAIT = 0.1  # Seconds, after which a run that is read in order ends, so that its result shows.
_FEWEST_FROM_COLUMNS = 4  # Fewer items of a shard are looked up sooner than its columns are read.
_LARGEST_TASK = 16_000  # Of runs that have saved values. Handing over each alone would take as long as reading it.


def _outcomes(
    of_row: Callable[[Row], _T], source: Source, entries: Entries, checked: bool = True
) -> Iterator[tuple[int, _T | Fault]]:
    for position, item in entries:
        if not isinstance(item, Item):
            yield position, item
            continue
        try:
            outcome: _T | Fault = of_row(Row(item, source, position, checked))
        except KaldiSharError as error:
            outcome = fault_of(error, item)
        yield position, outcome


def with_check(check: NameCheck, function: Callable[[Row], _T], row: Row) -> _T:
    """Show the row to a check that still looks for names, as it does in a stream."""
    if check.unmet:
        check.see(row)
    return function(row)


def evaluated(
    source: Source, fields: Fields, check: NameCheck, function: Callable[[Row], _T]
) -> Iterator[tuple[int, _T]]:
    """Each intact item's position, and the function of its row, one at a time. Under `p`, faults are counted."""
    check.look_ahead()
    of_row = partial(with_check, check, function) if check.unmet else function
    for position, outcome in _outcomes(of_row, source, source.read(None, fields)):
        if isinstance(outcome, Fault):
            source.skips.add(outcome)
        else:
            yield position, outcome
    check.finish()


class RunReader(Generic[_T, _R]):
    """What to make of a run of items. It must pickle.

    Attributes:
        of_run: For each position, it gets the result of `of_row` or the item's fault.
        of_columns: Gives the same result from saved values. If it raises, the items are read, and tell of any fault.
        checked: As for Row.
    """

    def __init__(
        self,
        of_row: Callable[[Row], _T],
        of_run: Callable[[list[_T | Fault]], _R],
        of_columns: Callable[[SavedColumns], _R] | None = None,
        checked: bool = True,
    ) -> None:
        self.of_row, self.of_run, self.of_columns, self.checked = of_row, of_run, of_columns, checked

    def read(self, source: Source, fields: Fields, workers: Workers) -> Generator[_R, None, None]:
        """As `read_by_position`, except where that would first need a pass to count the items."""
        if len(pieces := source.pieces()) > 1:
            return _gathered(source, partial(self._read_piece, fields), pieces, workers)
        return self.read_by_position(source, fields, workers) if source.shard_count else self._in_order(source, fields)

    def _read_piece(self, fields: Fields, piece: Source) -> tuple[list[_R], int]:
        return list(self._in_order(piece, fields)), piece.skips.count

    def _in_order(self, source: Source, fields: Fields) -> Generator[_R, None, None]:
        """A run ends with a fault, which may end the work."""
        run, due = list[_T | Fault](), time.monotonic() + _LONGEST_WAIT
        try:
            for _, outcome in _outcomes(self.of_row, source, source.read(None, fields), self.checked):
                run.append(outcome)
                if len(run) == _LONGEST_RUN or isinstance(outcome, Fault) or time.monotonic() > due:
                    full, run, due = run, [], time.monotonic() + _LONGEST_WAIT
                    yield self.of_run(full)
        except KaldiSharError:
            yield self.of_run(run)
            raise
        yield self.of_run(run)

    def read_by_position(self, source: Source, fields: Fields, workers: Workers) -> Generator[_R, None, None]:
        """The results still come in order."""
        if not source.seekable:
            return self._in_order(source, fields)
        whole, order = unwrapped(source)
        most = _LARGEST_TASK if self.of_columns and whole.has_saved_values else 0
        tasks = _tasks(_runs(order, source.shard_sizes()), most)
        return _gathered(source, partial(self._read_runs, whole, fields), tasks, workers)

    def _read_runs(self, source: Source, fields: Fields, runs: list[Sequence[int]]) -> tuple[list[_R], int]:
        before = source.skips.count
        results = [self._read_run(source, fields, positions) for positions in runs]
        skipped, source.skips.count = source.skips.count - before, before
        return results, skipped

    def _read_run(self, source: Source, fields: Fields, positions: Sequence[int]) -> _R:
        if self.of_columns and len(positions) >= _FEWEST_FROM_COLUMNS:
            with suppress(NotSaved, KaldiSharError):
                return self.of_columns(source.saved_columns(positions))
        outcomes = list[_T | Fault]()
        try:
            outcomes.extend(
                one for _, one in _outcomes(self.of_row, source, source.read(positions, fields), self.checked)
            )
        except ITEM_FAULTS as fault:  # The rest of a shard is lost, or a check at its end casts doubt on all of it.
            if isinstance(fault, ReplacedError):
                raise
            if len(outcomes) == len(positions):
                outcomes.clear()
            outcomes += [fault] * (len(positions) - len(outcomes))
        return self.of_run(outcomes)


def _gathered(
    source: Source, read: Callable[[_T], tuple[list[_R], int]], tasks: Iterable[_T], workers: Workers
) -> Generator[_R, None, None]:
    """`read` gives a task's results, and the count of the faults that belong to no position."""
    with closing(ordered_map(read, tasks, workers)) as done:
        for results, skipped in done:
            source.skips.count += skipped
            yield from results


def as_columns(rows: Sequence[Mapping[str, object]], most: int | None = None) -> dict[str, list[object]]:
    """A column for each of the first names that the rows have."""
    return {name: [row.get(name) for row in rows] for name in islice(dict.fromkeys(chain.from_iterable(rows)), most)}


def _runs(order: Sequence[int], shard_sizes: Sequence[int]) -> Iterator[Sequence[int]]:
    """The first are short, so that a result comes soon and a small set is shared out too."""
    start = 0
    for end in accumulate(shard_sizes):
        while start < end:
            stop = min(start + min(max(start // 2, _SHORTEST_RUN), _LONGEST_RUN), end)
            yield order[start:stop]
            start = stop


def _tasks(runs: Iterator[Sequence[int]], most: int) -> Iterator[list[Sequence[int]]]:
    """Runs that together have about `most` items. The first tasks are small too."""
    task, held, done = list[Sequence[int]](), 0, 0
    for run in runs:
        task.append(run)
        held += len(run)
        if held >= min(most, done // 4):
            yield task
            task, held, done = [], 0, done + held
    if task:
        yield task
