"""What the page can ask about a set. Nothing here writes, and nothing knows of HTTP."""

from __future__ import annotations

import math
import os
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import indexOf

from kaldi_shar.errors import MissingKeyError, UsageError, located, without_secrets
from kaldi_shar.model import timing
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_rules import key_line
from kaldi_shar.sets.named_values import MEASURES, Row, getter
from kaldi_shar.sets.source import Source
from kaldi_shar.sets.views.expression import negated, term_for
from kaldi_shar.specifier import Specifier
from kaldi_shar.support.recent import Recent
from kaldi_shar.text.error_rates import aligned_stretches, character_error_rate, word_error_rate
from kaldi_shar.tools.browse import media
from kaldi_shar.tools.browse.catalog import Catalog, Query
from kaldi_shar.tools.browse.columns import ValueColumn
from kaldi_shar.tools.browse.loading import LOADING, PREPARING, Loaded
from kaldi_shar.tools.browse.overview import Json, Overview
from kaldi_shar.tools.tracks import Sound, Track, Tracks, tracks_of

PAGE_ROWS = 50
_CELL_LETTERS, _VALUE_LETTERS = 300, 2000


def _for_page(value: object, most: int) -> object:
    """As JavaScript can hold it: text, a truth value, or a number that is finite and exact."""
    if value is None or (
        isinstance(value, int | float) and math.isfinite(min(abs(value), 1e300)) and abs(value) < 2**53
    ):
        return value
    is_names = isinstance(value, list) and all(isinstance(one, str) for one in value)
    text = ", ".join(map(str, value)) if is_names and isinstance(value, list) else str(value)
    return text if len(text) <= most else text[:most] + "\u2026"


def _quoted(word: str) -> str:
    """For a shell. Double quotes are easier to read around an expression, where they are as safe."""
    return f'"{word}"' if "'" in word and not re.search(r'["`$\\\n]|!(?!=)', word) else shlex.quote(word)


def _heading(column: ValueColumn, term: str) -> Json:
    kind = "prose" if column.is_prose else "name" if column.numbers is None else "number"
    return {"name": column.name, "term": term, "kind": kind}


class Browsing:
    """One set as it is being browsed. `loaded` is replaced as more of it is read."""

    def __init__(self, name: str, spec: Specifier, source: Source, loaded: Loaded) -> None:
        self.name, self.source, self.loaded = without_secrets(name), source, loaded
        self._spec = spec
        self.failure = ""  # Why the loading stopped early.
        self._opened: Recent[int, tuple[Item, Tracks]] = Recent(4)
        self._summed_up: tuple[Catalog, Overview] | None = None
        self._lock = threading.Lock()

    def overview_of(self, catalog: Catalog) -> Overview:
        with self._lock:
            if not self._summed_up or self._summed_up[0] is not catalog:
                self._summed_up = catalog, Overview(catalog)
            return self._summed_up[1]

    def status(self) -> Json:
        """`version` changes when there are more rows or values. `identity` tells this set's marks from another's."""
        catalog, work, done, total = self.loaded
        return {
            "name": self.name,
            "identity": f"{os.getcwd()} {self.name}",
            "work": "" if self.failure else work,
            "done": done,
            "total": total,
            "version": catalog.version,
            "damaged": len(catalog.faults),
            "failure": without_secrets(self.failure),
        }

    def _command(self, catalog: Catalog, query: Query) -> str:
        """The shar-list line that prints the same keys. There is none if its filter would see other values."""
        spec, options = self._spec, [f"--where={_quoted(text)}" for text in catalog.conditions(query)]
        if options and (spec.resample or spec.speed or spec.channel is not None or spec.prefix or spec.job):
            return ""
        if query.sort:
            options.append(f"--sort={_quoted(negated(query.sort) if query.descending else query.sort)}")
        return " ".join(["shar-list", *options, *["--"] * self.name.startswith("--"), _quoted(self.name)])

    def rows(self, query: Query, page: int) -> Json:
        catalog = self.loaded.catalog
        chosen, columns = catalog.chosen(query), list(catalog.shown)
        headings = [_heading(column, term_for(column.name)) for column in columns]
        if query.sort and all(heading["term"] != query.sort for heading in headings):
            columns.insert(1, catalog.sort_column(query))
            headings.insert(1, _heading(columns[1], query.sort))
        page = min(page, max(len(chosen) - 1, 0) // PAGE_ROWS)
        positions = chosen[page * PAGE_ROWS :][:PAGE_ROWS].tolist()
        cells = zip(*(column.at(positions) for column in columns), strict=True)
        rows = [
            {
                "at": position,
                "key": row[0],
                "cells": [_for_page(value, _CELL_LETTERS) for value in row],
                "fault": without_secrets(catalog.faults.get(position, "")),
            }
            for position, row in zip(positions, cells, strict=True)
        ]
        return {
            "columns": headings,
            "rows": rows,
            "sort": query.sort,
            "descending": query.descending,
            "count": len(chosen),
            "is_partial": catalog.size < self.loaded.total and self.loaded.work == LOADING,
            "page": page,
            "page_rows": PAGE_ROWS,
            "has_audio": "recording" in catalog.other_names,
            "error_rates": catalog.usual_sorts(),
            "command": shlex.join(["shar-verify", self.name]) if query.only_damaged else self._command(catalog, query),
        }

    def overview(self, query: Query) -> Json:
        catalog = self.loaded.catalog
        overview = self.overview_of(catalog)
        return overview.of(catalog.passing(query)) | {"alphabets": overview.alphabets}

    def key_list(self, query: Query) -> bytes:
        """A list that lacks keys could do harm, so there is none until the whole set is loaded."""
        catalog, work, *_ = self.loaded
        if work not in ("", PREPARING):
            raise UsageError(self.failure or "the set is still loading; wait until that is done")
        keys = list(catalog.columns["key"])
        return b"".join(key_line(key) for at in catalog.chosen(query).tolist() if isinstance(key := keys[at], str))

    def position(self, key: str) -> int:
        """The columns come first, since one damaged line can keep a source from finding any key."""
        catalog, work, *_ = self.loaded
        with suppress(ValueError):
            return indexOf(catalog.columns["key"], key)
        if not work or (position := self.source.position(key)) is None:
            raise MissingKeyError(f"{self.name} has no key {key}; choose an item from the table")
        return position

    def _read(self, position: int) -> tuple[Item, Tracks]:
        if position >= self.source.count():
            raise MissingKeyError(f"{self.name} has no item {position}; choose one from the table")
        item = self.source.at(position)
        return item, tracks_of(item, None, timing.DEFAULT_SHIFT)

    def _values(self, item: Item) -> Mapping[str, object]:
        row = Row(item)
        with located(item.place):
            measures = {name: value for name in MEASURES if (value := getter(name)(row)) is not None}
            values = {name: value for name, value in row.values() if not isinstance(value, dict)}
            source = {name: getter(name)(row) for name in ("recording_id", "segment_start")}
        return measures | values | (source if source["recording_id"] != item.key else {})

    def item(self, position: int) -> Json:
        item, (tracks, seconds, left_out) = self._opened.fetch(position, self._read)
        values, columns = self._values(item), self.loaded.catalog.columns
        is_prose = {name: column.is_prose for name, column in columns.items()}
        texts = [name for name, value in values.items() if isinstance(value, str) and is_prose.get(name)]
        tracks = tracks if seconds else []
        shapes = {name: " \u00d7 ".join(map(str, shape)) for name, shape in left_out.items() if name not in values}
        others = {name: _for_page(value, _VALUE_LETTERS) for name, value in values.items() if name not in texts}
        return {
            "at": position,
            "key": item.key,
            "seconds": max((track.end for track in tracks), default=0),
            "tracks": [media.described(track) for track in tracks],
            "texts": [[name, values[name]] for name in texts],
            "values": [*others.items(), *shapes.items()],
        }

    def diff(self, position: int, names: Sequence[str], by_character: bool) -> Json:
        row = Row(self._opened.fetch(position, self._read)[0])
        reference, hypothesis = (str(row.value(name) or "") for name in names)
        rate = (character_error_rate if by_character else word_error_rate)(reference, hypothesis)
        return {"rate": rate, "stretches": aligned_stretches(reference, hypothesis, by_character)}

    def track(self, position: int, number: int) -> Track:
        tracks = self._opened.fetch(position, self._read)[1].tracks
        if number >= len(tracks):
            raise MissingKeyError("this item has no such track; load the page again")
        return tracks[number]

    def wave_file(self, position: int, number: int, channel: int | None) -> media.WaveFile:
        if not isinstance(sound := self.track(position, number), Sound):
            raise MissingKeyError("this item has no audio; choose another")
        return media.WaveFile(sound, channel)
