"""Going through all the rows of a set on all cores, a run of neighbours at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, islice
from typing import TypeVar

from kaldi_shar.errors import KaldiSharError, ReplacedError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.named_values import Row, fault_of
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fault, Fields, Source
from kaldi_shar.sets.views.base import unwrapped
from kaldi_shar.support.executor import Workers, ordered_map

_T = TypeVar("_T")
_R = TypeVar("_R")
_SHORTEST_RUN, _LONGEST_RUN = 100, 5000


def _outcomes(of_row: Callable[[Row], _T], source: Source, entries: Entries) -> Iterator[_T | Fault]:
    for position, item in entries:
        if not isinstance(item, Item):
            yield item
            continue
        try:
            yield of_row(Row(item, source, position))
        except KaldiSharError as error:
            yield fault_of(error, item)


def _read_run(
    of_row: Callable[[Row], _T],
    of_run: Callable[[list[_T | Fault]], _R],
    source: Source,
    fields: Fields,
    positions: Sequence[int],
) -> tuple[_R, int]:
    """Also the count of the faults that belong to no position."""
    before, outcomes = source.skips.count, list[_T | Fault]()
    try:
        outcomes.extend(_outcomes(of_row, source, source.read(positions, fields)))
    except ITEM_FAULTS as fault:  # The rest of a shard is lost, or a check at its end casts doubt on all of it.
        if isinstance(fault, ReplacedError):
            raise
        if len(outcomes) == len(positions):
            outcomes.clear()
        outcomes += [fault] * (len(positions) - len(outcomes))
    skipped, source.skips.count = source.skips.count - before, before
    return of_run(outcomes), skipped


def _runs(order: Sequence[int], shard_sizes: Sequence[int]) -> Iterator[Sequence[int]]:
    """The first are short, so that a result comes soon and a small set is shared out too."""
    start = 0
    for end in accumulate(shard_sizes):
        while start < end:
            stop = min(start + min(max(start // 2, _SHORTEST_RUN), _LONGEST_RUN), end)
            yield order[start:stop]
            start = stop


def map_rows(
    of_row: Callable[[Row], _T],
    of_run: Callable[[list[_T | Fault]], _R],
    source: Source,
    fields: Fields,
    workers: Workers,
) -> Generator[_R, None, None]:
    """`of_run` of each run, in order. For each position, it gets the result of `of_row` or the item's fault."""
    if not source.seekable:
        outcomes = _outcomes(of_row, source, source.read(None, fields))
        while run := list(islice(outcomes, _LONGEST_RUN)):
            yield of_run(run)
        return
    whole, order = unwrapped(source)
    read = partial(_read_run, of_row, of_run, whole, fields)
    with closing(ordered_map(read, _runs(order, source.shard_sizes()), workers)) as results:
        for result, skipped in results:
            source.skips.count += skipped
            yield result
