"""The view whose items are the segments of another set's items."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import SupportsIndex

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import place
from kaldi_shar.errors import UsageError, located
from kaldi_shar.model.edits.dependence import Change
from kaldi_shar.model.excerpts import MANY_RECORDINGS, OpenRecordings
from kaldi_shar.model.item import Item
from kaldi_shar.model.members import with_only
from kaldi_shar.model.segments import Piece
from kaldi_shar.sets.listed import RUN_SIZE, ListedSource
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fault, Fields, Positions, Source, sizes_of_runs, starts_of
from kaldi_shar.sets.views.base import View
from kaldi_shar.sets.views.cutting.planning import Namer, fields_with_length, needs_length, pieces_of
from kaldi_shar.sets.views.cutting.rules import Cutting
from kaldi_shar.sets.views.cutting.shares import Whole
from kaldi_shar.sets.views.dependents import Dependents
from kaldi_shar.support import log, settings
from kaldi_shar.support.executor import Workers, ordered_map
from kaldi_shar.support.progress import progress

_Planned = tuple[Item, list[Piece], bool] | Fault
_Asked = tuple[int, frozenset[str] | None]  # A position in the whole set, and the fields that were read.
_MOST_THREADS = 8  # Each holds a recording.


def in_segments(source: Source, cutting: Cutting) -> Source:
    """`source` is `Timed`. Unless it is a stream, all its segments are found now."""
    if not source.seekable:
        return _StreamSegments(source, cutting)
    view = _Segments(source, cutting)
    view.find_segments()
    return view


class _Cut(View):
    def __init__(self, whole: Source, cutting: Cutting) -> None:
        super().__init__(whole)
        self.decodes = True
        self._cutting, self._warned = cutting, set[str]()

    @cached_property
    def _dependents(self) -> Dependents:
        return Dependents(self.whole)

    def _opened(self, item: Item) -> Whole:
        with located(item.place):
            return Whole(item, self._dependents.made_false(item, Change.TIMES))

    def _segment(self, whole: Whole, key: str, piece: Piece, fields: Fields) -> Item:
        for field in () if whole.is_all(piece) else sorted(whole.lost - self._warned):
            if fields is None or field in fields:
                self._warned.add(field)
                log.warn_once(
                    f"{self.name}: {field} is left out, as it depends on time and cannot be cut; compute it anew"
                )
        with located(place(self.name, key)):
            return with_only(whole.segment(key, piece), fields)


class _StreamSegments(_Cut):
    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        return enumerate(self._items(fields))

    def _items(self, fields: Fields) -> Iterator[Item | Fault]:
        namer = Namer(self.whole, self._cutting)
        for _, item in self._dependents.judging(self.whole.read()):
            try:
                if not isinstance(item, Item):
                    raise item
                whole = self._opened(item)
                for key, piece in namer.keyed(item, *pieces_of(item, self._cutting)):
                    yield self._segment(whole, key, piece, fields)
            except ITEM_FAULTS as fault:
                yield fault
        namer.report()

    def find(self, key: str, fields: Fields = None) -> Item | None:
        raise UsageError(f"{self.name} is a stream, whose segments cannot be looked up by key; name the files")


class _Segments(_Cut):
    def __init__(self, whole: Source, cutting: Cutting) -> None:
        super().__init__(whole, cutting)
        self._rows = ListedSource(whole.name, whole.skips)  # The key and the Piece of each segment.
        self._starts = array("q", [0])  # The position of the first segment of each item, and then their count.
        self._wholes = OpenRecordings[_Asked, Whole](MANY_RECORDINGS)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """The segments go along, since finding them may have taken a reading of all the audio."""
        return _unpickled, (self.whole, self._cutting, self._starts, list(map(self._rows.row, range(self.count()))))

    def _planned(self, entry: tuple[int, Item | Fault | None]) -> _Planned:
        position, item = entry
        cutting, is_cheap = self._cutting, partial(self.whole.is_cheap_to_cut, position)
        try:
            is_unmeasured = isinstance(item, Item) and cutting.by_supervisions and needs_length(cutting, item, is_cheap)
            if item is None or is_unmeasured:
                item = self.whole.at(position, fields_with_length(self.whole))
            return (item, *pieces_of(item, cutting)) if isinstance(item, Item) else item
        except ITEM_FAULTS as fault:
            return fault

    def _plans(self) -> Iterable[_Planned]:
        """Where audio has to be opened, several recordings are at a time."""
        whole, cutting = self.whole, self._cutting
        entries: Iterable[tuple[int, Item | Fault | None]]
        if cutting.by_supervisions:
            entries = whole.read(None, ())
        elif whole.decodes:
            entries = ((position, None) for position in range(whole.count()))
        else:
            entries = whole.read(None, fields_with_length(whole))
        opens_audio = cutting.split_at_pauses or (cutting.window and whole.decodes)
        return ordered_map(
            self._planned, entries, Workers(min(settings.cores(), _MOST_THREADS) if opens_audio else 1, threads=True)
        )

    def find_segments(self) -> None:
        namer = Namer(self.whole, self._cutting)
        for planned in progress(self._plans(), self.whole.estimate, "recordings"):
            try:
                if isinstance(planned, Fault):
                    raise planned
                for key, piece in namer.keyed(*planned):
                    self._rows.add(key, jsontext.dumps(list(piece)))
            except ITEM_FAULTS as fault:
                self.skips.add(fault)
            self._starts.append(self._rows.count())
        self._rows.end_listing()
        namer.report()

    def restore(self, starts: array[int], rows: Iterable[tuple[str, bytes]]) -> None:
        self._starts = starts
        for key, row in rows:
            self._rows.add(key, row)
        self._rows.end_listing()

    def count(self) -> int:
        return self._rows.count()

    def estimate(self, done: int) -> int:
        return self.count()

    def shard_sizes(self) -> list[int]:
        ends = [self._starts[position] for position in starts_of(self.whole.shard_sizes())]
        return [size for first, end in pairwise(ends) for size in sizes_of_runs(end - first, RUN_SIZE)]

    def keys(self) -> Iterator[str]:
        return self._rows.keys()

    def position(self, key: str) -> int | None:
        return self._rows.position(key)

    def prepare(self) -> None:
        self._rows.prepare()

    def state(self) -> str:
        return f"{self.whole.state()} {self._rows.state()}"

    def _whole_at(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _whole(self, asked: _Asked) -> Whole:
        return self._opened(self.whole.at(*asked))

    def at(self, position: int, fields: Fields = None) -> Item:
        key, row = self._rows.row(position)
        whole = self._wholes.fetch(
            (self._whole_at(position), None if fields is None else frozenset(fields)), self._whole
        )
        return self._segment(whole, key, Piece(*jsontext.loads(row)), fields)

    def is_cheap_to_cut(self, position: int) -> bool:
        return self.whole.is_cheap_to_cut(self._whole_at(position))

    def shared_inputs(self) -> Sequence[int] | None:
        inputs, shared = array("q"), self.whole.shared_inputs()
        firsts: dict[int, int] = {}  # For a recording of several items, the position of its first segment.
        for number, (first, end) in enumerate(pairwise(self._starts)):
            if shared and shared[number] >= 0:
                own = firsts.setdefault(shared[number], first) if end > first else -1
            else:
                own = first if end - first > 1 and not self.whole.is_cheap_to_cut(number) else -1
            inputs.extend([own] * (end - first))
        return inputs if max(inputs, default=-1) >= 0 else None

    def input_files(self, position: int) -> Iterable[str]:
        return self.whole.input_files(self._whole_at(position))


def _unpickled(whole: Source, cutting: Cutting, starts: array[int], rows: list[tuple[str, bytes]]) -> _Segments:
    view = _Segments(whole, cutting)
    view.restore(starts, rows)
    return view
