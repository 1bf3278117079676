"""The two kinds of view: a Selection chooses among the items of a source, and a Mapped changes each."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

from kaldi_shar.model.item import Item
from kaldi_shar.model.side_tables import SideTables
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fields, Positions, Source, starts_of
from kaldi_shar.support.lazy import lazy_module

hashlib = lazy_module("hashlib")


class View(Source):
    """The same items as `whole`. A subclass changes which they are, or what they hold."""

    def __init__(self, whole: Source) -> None:
        super().__init__(whole.name, whole.skips)
        self.whole = whole
        self.seekable, self.schema, self.folders = whole.seekable, whole.schema, whole.folders
        self.left_out, self.shard_count, self.decodes = whole.left_out, whole.shard_count, whole.decodes
        self.withheld, self.mixed_splits = whole.withheld, whole.mixed_splits

    def shard_sizes(self) -> list[int]:
        return self.whole.shard_sizes()

    def position(self, key: str) -> int | None:
        return self.whole.position(key)

    def keys(self) -> Iterator[str | None]:
        return self.whole.keys()

    def estimate(self, done: int) -> int | None:
        return self.whole.estimate(done)

    def shared_inputs(self) -> Sequence[int] | None:
        return self.whole.shared_inputs()

    def is_cheap_to_cut(self, position: int) -> bool:
        return self.whole.is_cheap_to_cut(position)

    def input_files(self, position: int) -> Iterable[str]:
        return self.whole.input_files(position)

    def recording_files(self) -> Iterable[tuple[str, str]]:
        return self.whole.recording_files()

    def state(self) -> str:
        return self.whole.state()

    def shards_by_set(self) -> list[int]:
        return self.whole.shards_by_set()

    def side_tables(self) -> SideTables:
        return self.whole.side_tables()

    def advice_on_absent(self, field: str) -> str | None:
        return self.whole.advice_on_absent(field)

    def finish(self) -> None:
        self.whole.finish()

    def close(self) -> None:
        self.whole.close()


class Selection(View):
    """Some positions of another source, in any order. `choose(whole)` gives them when they are first needed."""

    def __init__(self, whole: Source, choose: Callable[[Source], Sequence[int]]) -> None:
        super().__init__(whole)
        self._choose = choose
        self.has_lines = whole.has_lines

    @cached_property
    def chosen(self) -> Sequence[int]:
        return self._choose(self.whole)

    @cached_property
    def _inverse(self) -> Sequence[int]:
        inverse = array("q", [-1]) * self.whole.count()
        for position, original in enumerate(self.chosen):
            inverse[original] = position
        return inverse

    def originals(self, positions: Positions) -> Sequence[int]:
        if positions is None:
            return self.chosen
        if isinstance(positions, range) and positions.step == 1:
            return self.chosen[positions.start : positions.stop]
        return array("q", map(self.chosen.__getitem__, positions))

    def count(self) -> int:
        return len(self.chosen)

    @cached_property
    def _sizes(self) -> list[int]:
        starts = starts_of(self.whole.shard_sizes())
        counts = Counter(map(partial(bisect_right, starts), self.chosen))
        return [counts[after] for after in range(1, len(starts))]

    def shard_sizes(self) -> list[int]:
        return self._sizes

    def at(self, position: int, fields: Fields = None) -> Item:
        return self.whole.at(self.chosen[position], fields)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        items = (item for _, item in self.whole.read(self.originals(positions), fields))
        return enumerate(items) if positions is None else zip(positions, items, strict=True)

    def position(self, key: str) -> int | None:
        original, chosen = self.whole.position(key), self.chosen
        if original is None:
            return None
        if isinstance(chosen, range):
            return original - chosen.start if original in chosen else None
        return self._inverse[original] if self._inverse[original] >= 0 else None

    def keys(self) -> Iterator[str | None]:
        if isinstance(self.chosen, range):
            return islice(self.whole.keys(), self.chosen.start, self.chosen.stop)
        return map(list(self.whole.keys()).__getitem__, self.chosen)

    def sorted_positions(self) -> Iterable[int]:
        return (at for at in map(self._inverse.__getitem__, self.whole.sorted_positions()) if at >= 0)

    def estimate(self, done: int) -> int | None:
        return len(self.chosen) if "chosen" in vars(self) else self.whole.estimate(done)

    def shared_inputs(self) -> Sequence[int] | None:
        inputs = self.whole.shared_inputs()
        return inputs and array("q", map(inputs.__getitem__, self.chosen))

    def is_cheap_to_cut(self, position: int) -> bool:
        return self.whole.is_cheap_to_cut(self.chosen[position])

    def input_files(self, position: int) -> Iterable[str]:
        return self.whole.input_files(self.chosen[position])

    def state(self) -> str:
        """It covers the choice, since a key list may be edited before work is resumed."""
        if self.reopen:  # The format itself chose, from what its files hold.
            return self.whole.state()
        return f"{self.whole.state()} {hashlib.sha256(array('q', self.chosen)).hexdigest()}"

    def state_of(self, fields: Fields) -> str:
        return self.whole.state_of(fields)


def below_selections(source: Source) -> Source:
    """The source with all its items, before any were chosen or reordered."""
    while isinstance(source, Selection):
        source = source.whole
    return source


def unwrapped(source: Source) -> tuple[Source, Sequence[int]]:
    """The source below any selections, and the positions that they choose, so that workers need not choose again."""
    order: Sequence[int] = range(source.count())
    while isinstance(source, Selection) and source.reopen is None:
        order, source = source.originals(order), source.whole
    return source, order


class Mapped(View):
    """The same keys, with each item changed. A subclass gives `change`, and `needed` if it reads other fields."""

    def needed(self, fields: Fields) -> Fields:
        return fields

    def change(self, item: Item, fields: Fields) -> Item:
        raise NotImplementedError

    def at(self, position: int, fields: Fields = None) -> Item:
        return self.change(self.whole.at(position, self.needed(fields)), fields)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        item = self.whole.find(key, self.needed(fields))
        return item and self.change(item, fields)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        return self.changed(self.whole.read(positions, self.needed(fields)), fields)

    def changed(self, entries: Entries, fields: Fields) -> Entries:
        for position, item in entries:
            try:
                changed = self.change(item, fields) if isinstance(item, Item) else item
            except ITEM_FAULTS as fault:
                changed = fault
            yield position, changed

    def sorted_positions(self) -> Iterable[int]:
        return self.whole.sorted_positions()
