"""Views: functions from a Source to a Source that copy nothing."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

from kaldi_shar.errors import UsageError
from kaldi_shar.model.item import Item
from kaldi_shar.model.side_tables import SideTables
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fields, Positions, Source, locate, starts_of
from kaldi_shar.specifier import job_range
from kaldi_shar.streams.lines import key_bytes, read_key_list
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module

hashlib, random = lazy_module("hashlib"), lazy_module("random")


class View(Source):
    """The same items as `whole`. A subclass changes which they are, or what they hold."""

    def __init__(self, whole: Source) -> None:
        super().__init__(whole.name, whole.skips)
        self.whole = whole
        self.seekable, self.schema, self.folders = whole.seekable, whole.schema, whole.folders
        self.left_out, self.shard_count, self.decodes = whole.left_out, whole.shard_count, whole.decodes
        self.withheld = whole.withheld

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

    def input_files(self, position: int) -> Iterable[str]:
        return self.whole.input_files(position)

    def state(self) -> str:
        return self.whole.state()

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
        sizes = [0] * (len(starts) - 1)
        for position in self.chosen:
            sizes[locate(starts, position)[0]] += 1
        return sizes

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

    def input_files(self, position: int) -> Iterable[str]:
        return self.whole.input_files(self.chosen[position])

    def state(self) -> str:
        """It covers the choice, since a key list may be edited before work is resumed."""
        if self.reopen:  # The format itself chose, from what its files hold.
            return self.whole.state()
        return f"{self.whole.state()} {hashlib.sha256(array('q', self.chosen)).hexdigest()}"

    def state_of(self, fields: Fields) -> str:
        return self.whole.state_of(fields)


class _Reordered(Selection):
    """All the items in another order, which a look-up need not work out."""

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return self.whole.find(key, fields)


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


def _check_seekable(source: Source, need: str) -> None:
    if not source.seekable:
        raise UsageError(f"{source.name}: {need}, which a pipe cannot do; name the files instead")


def share(source: Source, job: tuple[int, int]) -> Source:
    """The I-th of N contiguous, near-equal parts."""
    _check_seekable(source, "job= must count the keys")
    return Selection(source, partial(_share, job))


def _share(job: tuple[int, int], source: Source) -> range:
    return job_range(job, source.count())


def in_key_order(source: Source) -> Source:
    """A stream stays in its stored order."""
    return _Reordered(source, _by_key) if source.seekable else source


def _by_key(source: Source) -> Sequence[int]:
    order = array("q", source.sorted_positions())
    if len(order) < source.count():  # Items whose keys are lost come last, so that they are counted too.
        order.extend(position for position, key in enumerate(source.keys()) if key is None)
    return order


def shuffled(source: Source, seed: int, by_key: bool = False) -> Source:
    """With `by_key`, the order follows from the seed and the keys, whatever order they were in."""
    _check_seekable(source, "shuffling must go back and forth")
    return _Reordered(source, partial(_shuffled, seed, by_key))


def _shuffled(seed: int, by_key: bool, source: Source) -> Sequence[int]:
    if by_key:
        hashes = [hashlib.blake2b(key_bytes(f"{seed} {key}"), digest_size=8).digest() for key in source.keys()]  # noqa: SIM118
        return array("q", sorted(range(len(hashes)), key=hashes.__getitem__))
    order = array("q", range(source.count()))
    random.Random(seed).shuffle(order)
    return order


def _listed_keys(rxfilename: str) -> dict[str, None]:
    from kaldi_shar.streams.transaction import settle

    if os.path.isdir(folder := os.path.dirname(rxfilename) or "."):
        settle(folder)  # A killed shar-split may have left its lists waiting.
    return read_key_list(rxfilename)


class KeyLists:
    """A test of keys against the lists in two files. It notes the keys to include that never come.

    `earlier_keys` gives the keys that an item had before views renamed it. It may be listed under any of its keys.
    """

    def __init__(
        self, include: str = "", exclude: str = "", earlier_keys: Callable[[str], Iterable[str]] | None = None
    ) -> None:
        self._name, self._earlier_keys = include, earlier_keys
        self._include = _listed_keys(include) if include else None
        self._exclude = _listed_keys(exclude) if exclude else {}
        self._unmet = dict(self._include or {})

    def __call__(self, key: str) -> bool:
        is_included, is_excluded = self._include is None, False
        for name in (key, *self._earlier_keys(key)) if self._earlier_keys else (key,):
            self._unmet.pop(name, None)
            is_included = is_included or name in (self._include or ())
            is_excluded = is_excluded or name in self._exclude
        return is_included and not is_excluded

    def report(self) -> None:
        unmet, self._unmet = self._unmet, {}
        if unmet:
            log.warn(f"{len(unmet)} keys of {self._name} are not in the source: {log.examples(unmet, len(unmet))}")


def with_keys(source: Source, lists: KeyLists) -> Source:
    """The items whose keys pass. One whose key is lost stays, as a fault, since it may be one of them."""
    return Selection(source, partial(_passing, lists)) if source.seekable else _StreamWithKeys(source, lists)


def _passing(lists: KeyLists, source: Source) -> Sequence[int]:
    chosen = array("q", (position for position, key in enumerate(source.keys()) if key is None or lists(key)))
    lists.report()
    return chosen


class _StreamWithKeys(View):
    def __init__(self, whole: Source, lists: KeyLists) -> None:
        super().__init__(whole)
        self._lists = lists

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        items = (item for _, item in self.whole.read(None, fields))
        yield from enumerate(item for item in items if not isinstance(item, Item) or self._lists(item.key))
        self._lists.report()

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return self.whole.find(key, fields) if self._lists(key) else None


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
