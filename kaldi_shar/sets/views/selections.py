"""The views that need only keys and positions: a job's share, key order, shuffling and lists of keys."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kaldi_shar.errors import UsageError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.source import Entries, Fields, Positions, Source
from kaldi_shar.sets.views.base import Selection, View
from kaldi_shar.specifier import job_range
from kaldi_shar.streams.lines import key_bytes, read_key_list
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module

hashlib, random = lazy_module("hashlib"), lazy_module("random")


class _Reordered(Selection):
    """All the items in another order, which a look-up need not work out."""

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return self.whole.find(key, fields)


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


class KeyTest(KeyLists):
    """Any other test of keys. It counts those that fail, for the `message` with a place for that number."""

    def __init__(self, passes: Callable[[str], bool], message: str) -> None:
        super().__init__()
        self._passes, self._message, self._failed = passes, message, 0

    def __call__(self, key: str) -> bool:
        self._failed += not (passed := self._passes(key))
        return passed

    def report(self) -> None:
        log.info(self._message.format(self._failed))
        self._failed = 0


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
