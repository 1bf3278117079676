"""What a set holds at a glance: totals, histograms, the commonest values and the alphabet.

Each bar and each character comes with the expression that chooses its items.
"""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.sets.views.expression import term_for
from kaldi_shar.tools.browse.catalog import Catalog, Chosen
from kaldi_shar.tools.browse.cells import Numbers
from kaldi_shar.tools.browse.columns import Preview, ValueColumn
from kaldi_shar.tools.looking import FEW_VALUES, round_edges

Json = dict[str, object]

_BINS, _BARS = 30, 8
_ALPHABETS = 3
_RARE = 10_000  # A character is rare if it is under one in this many, or is there just once.


class _Facet(NamedTuple):
    """A column's values as numbers of bars. An item has no entry or several, and `positions` says whose each is."""

    column: ValueColumn
    style: str
    labels: list[object]  # The edges of a histogram, or else the values.
    positions: NDArray[np.int32] | None  # None if there is one entry for each item, with -1 for no bar.
    bars: NDArray[np.int32]

    def counts(self, is_chosen: NDArray[np.bool_] | None) -> NDArray[np.int64]:
        bars = self.bars
        if is_chosen is not None:
            bars = bars[is_chosen if self.positions is None else is_chosen[self.positions]]
        return np.bincount(bars + 1, minlength=len(self.labels) + (self.style == "values"))[1:]


def _histogram(column: ValueColumn, numbers: Numbers) -> _Facet | None:
    is_finite = np.abs(numbers) < 1e300
    if not is_finite.any():
        return None
    low, high = float(numbers[is_finite].min()), float(numbers[is_finite].max())
    is_whole = (numbers[is_finite] % 1 == 0).all()
    power = math.floor(math.log10(max(high - low, abs(high) * 1e-9, 1e-9))) - 3
    power = max(power, 0) if is_whole else power
    steps = round_edges(math.floor(low / 10.0**power), math.floor(high / 10.0**power), _BINS)
    edges = [float(f"{step}e{power}") for step in range(steps.start - steps.step, steps.stop + steps.step, steps.step)]
    first, last = np.searchsorted(edges, [low, high], "right").tolist()  # Rounding may have moved either by one bin.
    edges = edges[first - 1 : last + 1]
    bars = np.where(is_finite, np.searchsorted(edges, numbers, "right") - 1, -1).astype(np.int32)
    return _Facet(
        column,
        "histogram",
        [int(edge) if edge.is_integer() and abs(edge) < 1e15 else edge for edge in edges],
        None,
        bars,
    )


def _by_value(column: ValueColumn) -> _Facet:
    numbers: dict[object, int] = {None: -1}
    bars = np.fromiter((numbers.setdefault(value, len(numbers) - 1) for value in column), np.int32)
    return _Facet(column, "values", list(numbers)[1:], None, bars)


def _by_speaker(column: ValueColumn) -> _Facet:
    lists = [value if isinstance(value, list) else [] for value in column]
    every = _by_value(ValueColumn.of(column.name, (str(name) for names in lists for name in names)))
    positions = np.repeat(np.arange(len(lists), dtype=np.int32), list(map(len, lists)))
    return every._replace(column=column, positions=positions)


def _facet(column: ValueColumn) -> _Facet | None:
    if column.name == "speakers":
        return _by_speaker(column)
    if column.is_prose or column.name == "key" or column.types & {Preview, list, dict}:
        return None
    if (numbers := column.numbers) is not None:
        some = numbers[~np.isnan(numbers)]
        is_few = len(np.unique(some[:1000])) <= FEW_VALUES and len(np.unique(some)) <= FEW_VALUES
        is_setting = (
            is_few
            and len(some)
            and np.isfinite(some).all()
            and (np.ptp(some) == 0 or (np.ptp(some) < _BINS and (some % 1 == 0).all()))
        )
        return _by_value(column) if is_setting or column.name == "sampling_rate" else _histogram(column, numbers)
    present = ~column.is_missing
    if column.name != "speaker" and len(np.unique(column.ranks[present])) > max(FEW_VALUES, present.sum() // 2):
        return None  # Such as paths, of which each item has its own.
    return _by_value(column)


def _bars(facet: _Facet, is_chosen: NDArray[np.bool_] | None) -> Json:
    term, every = term_for(facet.column.name), facet.counts(None)
    counts = every if is_chosen is None else facet.counts(is_chosen)
    if facet.style == "histogram":
        shown = range(len(counts))
        labels: list[object] = list(pairwise(facet.labels))
        filters = [f"{low} <= {term} < {high}" for low, high in pairwise(facet.labels)]
    else:
        shown = np.lexsort([-every, -counts])[:_BARS].tolist()
        labels = [str(facet.labels[at]) for at in shown]
        form = "{0} == {1!r}" if facet.positions is None else "{1!r} in {0}"
        filters = [form.format(term, facet.labels[at]) for at in shown]
    bars = [
        {"label": label, "count": int(counts[at]), "all": int(every[at]), "where": where}
        for at, label, where in zip(shown, labels, filters, strict=True)
    ]
    distinct = int(np.count_nonzero(counts))
    return {"name": facet.column.name, "style": facet.style, "bars": bars, "distinct": distinct}


def _characters(column: ValueColumn) -> Iterator[Json]:
    """The commonest first."""
    counts, texts = np.zeros(0x110000, np.int64), (text for text in column if isinstance(text, str) and text)
    while joined := "".join(islice(texts, 2000)):
        found = np.bincount(np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4"))
        counts[: len(found)] += found
    codes, rare = np.flatnonzero(counts), max(counts.sum() // _RARE, 1)
    for code in codes[np.argsort(-counts[codes], kind="stable")].tolist():
        character = chr(code)
        is_unseen = not character.isprintable() or character.isspace()
        is_mark = unicodedata.category(character).startswith("M")
        yield {
            "label": "space" if code == 32 else f"U+{code:04X}" if is_unseen else "\u25cc" * is_mark + character,
            "name": f"U+{code:04X} {unicodedata.name(character, '')}".strip(),
            "count": int(counts[code]),
            "rare": bool(counts[code] <= rare),
            "where": f"{character!r} in {term_for(column.name)}",
        }


class Overview:
    """The work that no filter changes is done once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, columns = catalog, catalog.columns
        speakers = "speakers" if catalog.has_several_speakers else "speaker"
        others = (one.name for one in catalog.shown if one.name not in ("speaker", "speakers"))
        names = dict.fromkeys(["duration", speakers, "sampling_rate", *others, "num_channels"])
        wanted = [columns[name] for name in names if name in columns and not columns[name].is_missing.all()]
        facets = {column.name: facet for column in wanted if (facet := _facet(column))}
        self._speakers, self._facets = facets.get(speakers), list(facets.values())
        prose = [column for column in wanted if column.is_prose][:_ALPHABETS]
        self.alphabets = [{"name": column.name, "characters": list(_characters(column))} for column in prose]

    def _totals(self, is_chosen: NDArray[np.bool_] | None) -> Json:
        duration = self._catalog.columns.get("duration")
        seconds = duration.numbers if duration and not duration.is_missing.all() else None
        return {
            "items": self._catalog.size if is_chosen is None else int(is_chosen.sum()),
            "seconds": None
            if seconds is None
            else float(np.nansum(seconds if is_chosen is None else seconds[is_chosen])),
            "speakers": int(np.count_nonzero(self._speakers.counts(is_chosen))) if self._speakers else None,
        }

    def _missing(self, facet: _Facet, is_chosen: NDArray[np.bool_]) -> Json:
        count = int(np.count_nonzero(facet.column.is_missing & is_chosen))
        return {"missing": count, "missing_where": f"{term_for(facet.column.name)} is None"}

    def of(self, chosen: Chosen) -> Json:
        """The bars have the counts of the chosen items beside those of all."""
        is_chosen = np.zeros(self._catalog.size, bool)
        is_chosen[chosen] = True
        part = None if is_chosen.all() else is_chosen.copy()
        is_chosen[list(self._catalog.faults)] = False
        return {
            "all": self._totals(None),
            "chosen": self._totals(part),
            "facets": [_bars(facet, part) | self._missing(facet, is_chosen) for facet in self._facets],
        }
