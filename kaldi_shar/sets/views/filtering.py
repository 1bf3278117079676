"""Views that choose items by their values."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from kaldi_shar.errors import UsageError, located
from kaldi_shar.model.item import Item
from kaldi_shar.model.members import with_only
from kaldi_shar.sets.digests import digest_of
from kaldi_shar.sets.named_values import NameCheck, Row, has
from kaldi_shar.sets.queries import Conditions, FilterCounts, ValueQuery
from kaldi_shar.sets.row_runs import evaluated
from kaldi_shar.sets.source import SPLIT, Entries, Fields, Positions, Source
from kaldi_shar.sets.views.base import Selection, View, below_selections
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.progress import progress

_T = TypeVar("_T")

# One pass over a source: the position of each item that stays, and the item with at least the fields asked for.
# An item that cannot be judged is a fault, and so an error unless the source has `p`.
_Pass = Callable[[Source, Fields], Iterator[tuple[int, Item]]]


def where(source: Source, expressions: Sequence[str]) -> Source:
    """The items for which all the expressions hold."""
    conditions = Conditions(expressions)
    view: Source
    if below_selections(source).has_saved_values:
        view = Selection(source, partial(_passing, conditions))
    elif source.seekable:
        view = _Filtered(source, partial(_satisfying, conditions))
    else:
        view = _StreamWhere(source, conditions)
    if SPLIT in (*conditions.names, *conditions.tested):
        view.mixed_splits = ()
    return view


def deduplicated(source: Source, field: str) -> Source:
    """The first of the items whose values of a field are equal. Items that have no value all stay."""
    return (_Filtered if source.seekable else _FilteredStream)(source, partial(_first_of_each, field))


def having(source: Source, field: str) -> Source:
    """The items that have a value of a field."""
    return (_Filtered if source.seekable else _FilteredStream)(source, partial(_having, field))


def _both(first: Fields, second: Fields) -> Fields:
    return None if first is None or second is None else list(dict.fromkeys((*first, *second)))


class _Filtered(Selection):
    """A filter over a seekable source.

    If the first `read` is in order and needs no payloads, it filters as it goes. Otherwise one pass finds the chosen
    positions first, so that no payload of a rejected item is opened.
    """

    def __init__(self, whole: Source, one_pass: _Pass) -> None:
        super().__init__(whole, partial(_positions, one_pass))
        self._one_pass = one_pass
        self._so_far = array("q")

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        schema = self.schema
        has_payloads = schema and any(schema.get(name) == "payload" for name in (schema if fields is None else fields))
        if positions is not None or "chosen" in vars(self) or has_payloads:
            return super().read(positions, fields)
        return self._choosing(fields)

    def _choosing(self, fields: Fields) -> Entries:
        chosen = self._so_far = array("q")
        for position, item in self._one_pass(self.whole, fields):
            chosen.append(position)
            yield len(chosen) - 1, with_only(item, fields)
        self.chosen = chosen

    def at(self, position: int, fields: Fields = None) -> Item:
        so_far = self._so_far
        return self.whole.at(so_far[position] if position < len(so_far) else self.chosen[position], fields)


def _positions(one_pass: _Pass, source: Source) -> Sequence[int]:
    return array("q", (position for position, _ in progress(one_pass(source, ()), unit="items kept")))


class _FilteredStream(View):
    def __init__(self, whole: Source, one_pass: _Pass) -> None:
        super().__init__(whole)
        self._one_pass = one_pass

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        return enumerate(with_only(item, fields) for _, item in self._one_pass(self.whole, fields))


class _StreamWhere(_FilteredStream):
    def __init__(self, whole: Source, conditions: Conditions) -> None:
        super().__init__(whole, partial(_satisfying, conditions))
        self._conditions = conditions
        self._check = NameCheck(whole, conditions.names, conditions.tested)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        item = self.whole.find(key, None)
        if item is None:
            return None
        with located(item.place):
            row = Row(item)
            self._check.see(row)
            return with_only(item, fields) if self._conditions.hold(row) else None

    def close(self) -> None:
        """Only warn of a name that no item had: look-ups see just part of a stream, and other items may have it."""
        super().close()
        try:
            self._check.finish()
        except UsageError as error:
            log.warn(f"among the keys that were looked up, {error}")


def _passing(conditions: Conditions, source: Source) -> Sequence[int]:
    """A library call starts no process unasked, so this has one worker."""
    check, chosen = NameCheck(source, conditions.names, conditions.tested), array("q")
    runs = ValueQuery(conditions, (), len).run(source, check, Workers(1))
    for positions, _ in progress(runs, unit="shards"):
        chosen.extend(positions)
    return chosen


def _satisfying(conditions: Conditions, source: Source, fields: Fields) -> Iterator[tuple[int, Item]]:
    check = NameCheck(source, conditions.names, conditions.tested)
    needed, counts = _both(fields, check.fields), FilterCounts()
    for position, row in evaluated(source, needed, check, lambda row: row if conditions.hold(row) else None):
        counts.note(1, [row.listed_duration()] if row else [])
        if row:
            yield position, row.item
    conditions.report(counts)


def _by_field(
    field: str, source: Source, fields: Fields, function: Callable[[Row], _T]
) -> Iterator[tuple[int, tuple[Item, _T]]]:
    """As `evaluated`, for one field that may also be a payload."""
    check = NameCheck(source, (), [field])
    return evaluated(source, _both(fields, check.fields), check, lambda row: (row.item, function(row)))


def _having(field: str, source: Source, fields: Fields) -> Iterator[tuple[int, Item]]:
    rows = _by_field(field, source, fields, lambda row: has(row, field))
    return ((position, item) for position, (item, has_it) in rows if has_it)


def _first_of_each(field: str, source: Source, fields: Fields) -> Iterator[tuple[int, Item]]:
    firsts: dict[bytes, str] = {}
    examples: list[str] = []
    dropped = 0
    for position, (item, digest) in _by_field(field, source, fields, partial(digest_of, field)):
        if digest not in firsts:
            if digest is not None:
                firsts[digest] = item.key
            yield position, item
            continue
        dropped += 1
        log.detail(f"Dropped {item.key}, which has the {field} of {firsts[digest]}.")
        if len(examples) < 3:
            examples.append(f"{item.key} (as {firsts[digest]})")
    listing = f": {log.examples(examples, dropped)}" if dropped else ""
    advice = " --verbose=1 lists them all." if dropped > len(examples) else ""
    log.info(f"Dropped {dropped} items that repeat an earlier {field}{listing}.{advice}")
