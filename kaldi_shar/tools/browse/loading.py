"""Reading a set's columns, with a catalog of what there is so far after each stretch."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from kaldi_shar.errors import DataError
from kaldi_shar.sets.named_values import Row, fields_for, getter
from kaldi_shar.sets.row_runs import RunReader
from kaldi_shar.sets.source import Fault, Source, starts_of
from kaldi_shar.sets.views.base import Selection
from kaldi_shar.sets.views.expression import term_for
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.browse.catalog import Catalog, Query
from kaldi_shar.tools.browse.columns import (
    OF_AUDIO,
    Block,
    ValueColumn,
    block_of,
    block_of_columns,
    small_values,
)
from kaldi_shar.tools.looking import MOST_COLUMNS

LOADING = "Loading"
PREPARING = "Preparing to sort"  # All values are there by then.
_GROWTH = 4  # A new catalog is made when this many times as much is loaded, so all but the last cost little.


class Loaded(NamedTuple):
    """`work` says what is being read, and is empty at the end. `done` and `total` count its items."""

    catalog: Catalog
    work: str
    done: int
    total: int


def _catalog(source: Source, blocks: Sequence[Block]) -> Catalog:
    left_out = set[str]().union(*(block.left_out for block in blocks))
    held = dict.fromkeys(name for block in blocks for name in block.cells)
    names = dict.fromkeys(["key", "speakers", *islice((name for name in held if name not in left_out), MOST_COLUMNS)])
    columns, starts = {}, starts_of(block.size for block in blocks)
    for name in names:
        parts = [(one.size, one.cells[name] if name in one.cells else np.full(one.size, np.nan)) for one in blocks]
        columns[name] = ValueColumn(name, parts)
    faults = {starts[number] + at: message for number, one in enumerate(blocks) for at, message in one.faults.items()}
    others = left_out.union(held, source.schema or (), *(block.other_names for block in blocks))
    return Catalog(source, starts, columns, others, faults)


def _measures(row: Row) -> list[object]:
    return [getter(name)(row) for name in OF_AUDIO]


def _with_measures(catalog: Catalog, positions: Sequence[int], found: Sequence[list[object] | Fault]) -> Catalog:
    columns, faults = dict(catalog.columns), dict(catalog.faults)
    faults |= {position: str(one) for position, one in zip(positions, found, strict=False) if isinstance(one, Fault)}
    for number, name in enumerate(OF_AUDIO):
        values = list(columns[name])
        for position, one in zip(positions, found, strict=False):
            if not isinstance(one, Fault):
                values[position] = one[number]
        columns[name] = ValueColumn.of(name, values)
    return Catalog(catalog.source, catalog.starts, columns, catalog.other_names, faults)


def _opening_audio(catalog: Catalog) -> Iterator[Loaded]:
    """Durations and rates that only the audio tells come last, since each may take a file or a command."""
    source, columns = catalog.source, catalog.columns
    if "recording" not in (source.schema or ()) or "duration" not in columns:
        return
    is_unknown = np.logical_or.reduce([columns[name].is_missing for name in OF_AUDIO])
    is_unknown[list(catalog.faults)] = False
    positions = array("q", np.flatnonzero(is_unknown).tolist())
    view, found, shown, latest = Selection(source, lambda _: positions), list[list[object] | Fault](), 0, catalog
    reader = RunReader(_measures, list)
    with closing(reader.read_by_position(view, fields_for(source, OF_AUDIO), Workers(threads=True))) as runs:
        for run in runs:
            found += run
            if len(found) >= min(_GROWTH * shown, len(positions)):
                latest, shown = _with_measures(catalog, positions, found), len(found)
            yield Loaded(latest, "Opening the audio", len(found), len(positions))


def load(source: Source) -> Generator[Loaded, None, None]:
    """The workers are forked before the first result, so start no thread until then."""
    total, blocks, done = source.count(), list[Block](), 0
    small = [name for name, holds in (source.schema or {}).items() if holds == "json"]
    catalog = _catalog(source, blocks)
    reader = RunReader(small_values, block_of, block_of_columns)
    with closing(reader.read_by_position(source, fields_for(source, small), Workers())) as runs:
        for block in runs:
            blocks.append(block)
            done += block.size
            if done == total or _GROWTH * catalog.size <= done < total // 2 or not catalog.size:
                catalog = _catalog(source, blocks)
            yield Loaded(catalog, LOADING, done, total)
    blocks.clear()
    for loaded in _opening_audio(catalog):
        catalog = loaded.catalog
        yield loaded
    yield Loaded(catalog, PREPARING, total, total)
    for sort in [*(term_for(column.name) for column in catalog.shown), *catalog.usual_sorts()[:1]]:
        with suppress(DataError):  # The page tells of it if that order is asked for.
            _ = catalog.sort_column(Query(sort=sort)).ranks
    yield Loaded(catalog, "", total, total)
