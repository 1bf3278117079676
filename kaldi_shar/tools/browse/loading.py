"""Reading a set's columns, with a catalog of what there is so far after each stretch."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from kaldi_shar.sets.named_values import Row, fields_for, getter
from kaldi_shar.sets.row_runs import map_rows
from kaldi_shar.sets.source import Fault, Source
from kaldi_shar.sets.views.base import Selection
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.browse.catalog import Catalog
from kaldi_shar.tools.browse.columns import OF_AUDIO, Block, Column, block_of, joined, no_cells, packed, small_values

_GROWTH = 4  # A new catalog is made when this many times as much is loaded, so all but the last cost little.


class Loaded(NamedTuple):
    """`work` says what is being read, and is empty at the end. `done` and `total` count its items."""

    catalog: Catalog
    work: str
    done: int
    total: int


def _catalog(source: Source, blocks: Sequence[Block]) -> Catalog:
    names = dict.fromkeys(["key", "speakers", *(name for block in blocks for name in block.cells)])
    columns, faults, size = {}, dict[int, str](), 0
    for name in names:
        cells = joined(one.cells[name] if name in one.cells else no_cells(one.size) for one in blocks)
        columns[name] = Column(name, cells)
    for block in blocks:
        faults |= {size + at: message for at, message in block.faults.items()}
        size += block.size
    others = set(source.schema or ()).union(*(block.other_names for block in blocks))
    return Catalog(source, size, columns, others, faults)


def _measures(row: Row) -> list[object]:
    return [getter(name)(row) for name in OF_AUDIO]


def _with_measures(catalog: Catalog, positions: Sequence[int], found: Sequence[list[object] | Fault]) -> Catalog:
    columns, faults = dict(catalog.columns), dict(catalog.faults)
    faults |= {position: str(one) for position, one in zip(positions, found, strict=False) if isinstance(one, Fault)}
    for number, name in enumerate(OF_AUDIO):
        values = list(columns[name].values())
        for position, one in zip(positions, found, strict=False):
            if not isinstance(one, Fault):
                values[position] = one[number]
        columns[name] = Column(name, packed(values))
    return Catalog(catalog.source, catalog.size, columns, catalog.other_names, faults)


def _opening_audio(catalog: Catalog) -> Iterator[Loaded]:
    """Durations and rates that only the audio tells come last, since each may take a file or a command."""
    source, columns = catalog.source, catalog.columns
    if "recording" not in (source.schema or ()) or "duration" not in columns:
        return
    is_unknown = np.logical_or.reduce([columns[name].is_missing for name in OF_AUDIO])
    is_unknown[list(catalog.faults)] = False
    positions = array("q", np.flatnonzero(is_unknown).tolist())
    view, found, shown, latest = Selection(source, lambda _: positions), list[list[object] | Fault](), 0, catalog
    with closing(map_rows(_measures, list, view, fields_for(source, OF_AUDIO), Workers(threads=True))) as runs:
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
    with closing(map_rows(small_values, block_of, source, fields_for(source, small), Workers())) as runs:
        for block in runs:
            blocks.append(block)
            done += block.size
            if done == total or _GROWTH * catalog.size <= done < total // 2 or not catalog.size:
                catalog = _catalog(source, blocks)
            yield Loaded(catalog, "Loading", done, total)
    blocks.clear()
    for loaded in _opening_audio(catalog):
        catalog = loaded.catalog
        yield loaded
    for column in catalog.shown():
        yield Loaded(catalog, "Preparing to sort", total, total)
        _ = column.ranks
    yield Loaded(catalog, "", total, total)
