"""Parallel sources of tars, joined by key."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, cast

from kaldi_shar.codecs.members import closeness
from kaldi_shar.codecs.record import Record, place
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.tar import naming, saved
from kaldi_shar.formats.tar.column import Column
from kaldi_shar.formats.tar.index import Index
from kaldi_shar.formats.tar.shards import find_shards
from kaldi_shar.model.common_names import take_timing_from_cut
from kaldi_shar.model.item import Item
from kaldi_shar.sets.source import Entries, Fields, MemberFn, Positions, Reading, Source, locate, starts_of
from kaldi_shar.sets.views import Selection
from kaldi_shar.specifier import Location, Specifier
from kaldi_shar.streams.files import identity
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    import hashlib
else:
    hashlib = lazy_module("hashlib")


class _Follower:
    """Reads a secondary source in step with the primary, and turns to an index at the first key that differs."""

    def __init__(self, column: Column, shard: int = 0, skip: int = 0) -> None:
        self._column = column
        self._feed = islice(column.feed(shard), skip, None)
        self._taken = 0
        self._index: Index | None = None
        self._used = bytearray()
        self._fields: dict[str, Record] = {}
        if column.scattered or (column.indexed and not column.seekable):
            self._index = column.index()

    def take(self, key: str) -> Item | None:
        if self._index is None:
            item = next(self._feed, None)
            if item and item[1].key == key:
                self._taken += 1
                self._fields.update(item[1].fields)
                return item[1]
            if self._column.seekable:
                self._index, self._used = self._column.index(), bytearray(b"\1") * self._taken
            else:
                self._index = Index(self._column.shards, chain([item] if item else [], self._feed), self._column.fault)
        position = self._index.position(key)
        if position is None:
            return None
        if position >= len(self._used):
            self._used += bytes(position + 1 - len(self._used))
        self._used[position] = 1
        return self._index.at(position)

    def fields(self) -> list[str]:
        return [*self._fields, *(self._index.fields() if self._index else ())]

    def unused(self) -> Iterator[str]:
        """Reads the source to its end, so that a fault there is noticed too."""
        if self._index is None:
            return (sample.key for _, sample in self._feed)
        self._index.advance()
        keys = self._index.keys
        return (keys[at] for at, used in enumerate(self._used.ljust(len(keys), b"\0")) if not used)


class _Owners(dict[str, Column | None]):
    """The source of each field that has been met, or None if the field is not among those `wanted`."""

    def __init__(self, wanted: Fields) -> None:
        self.wanted = wanted

    def claim(self, field: str, column: Column) -> bool:
        """Note that `column` has the field, and return whether it is wanted. No two columns may have a wanted one."""
        if field not in self:
            self[field] = column if self.wanted is None or any(closeness(name, field) for name in self.wanted) else None
        owner = self[field]
        if owner not in (column, None):
            raise UsageError(
                f"the field {field} comes from both {owner and owner.name} and {column.name}; name one of them as "
                f"NAME=SOURCE, as in new={column.name}, which gives the field new.{field}"
            )
        return owner is column


class Join(Source):
    """The first column gives the keys and the order. With `missing=skip`, only `_Complete` may read it."""

    def __init__(self, columns: list[Column], missing: str, skips: Skips, timed: bool = False) -> None:
        super().__init__(skips.table, skips)
        self.columns = columns
        self.primary, *self.secondaries = columns
        self.seekable = all(column.seekable for column in columns)
        self.folders = list({os.path.dirname(shard.name) for shard in self.primary.shards if shard.status})
        self._missing, self._timed = missing, timed
        self._owners: dict[tuple[str, ...] | None, _Owners] = {}
        self._reported = False

    def _owners_for(self, fields: Fields) -> _Owners:
        wanted = None if fields is None else tuple(fields)
        return self._owners.setdefault(wanted, _Owners(wanted))

    def _merged(
        self, parts: Sequence[Item | None], key: str, owners: _Owners, followers: Sequence[_Follower] = ()
    ) -> Item | None:
        """`parts` has what each column holds for the key."""
        fields = {}
        absent: tuple[str, ...] = ()
        for at, (column, part) in enumerate(zip(self.columns, parts, strict=True)):
            if part:
                if self._timed and owners.wanted is not None:
                    take_timing_from_cut(part)
                for field, record in part.fields.items():
                    if owners.get(field) is column or owners.claim(field, column):
                        fields[field] = record  # noqa: PERF403 - a comprehension is slower here
            elif self._missing == "none":
                names = followers[at - 1].fields() if followers else column.index().fields()
                absent += tuple(field for field in dict.fromkeys(names) if owners.claim(field, column))
            else:
                if self._missing == "error":
                    error = DataError("this source lacks the key; add it, or read with missing=none or missing=skip")
                    column.fault(error._at(place(column.name, key)))
                return None
        return Item(key, fields, by_member=True, absent=absent)

    def stream(self, span: range | None, fields: Fields) -> Iterator[Item]:
        """The samples of a span of the first column, or all, less those that the `missing` policy drops."""
        bounds = () if span is None else (span.start, span.stop)
        if not self.secondaries and fields is None:
            return self.primary.samples(*bounds)
        if span is None:
            return self._whole(self._owners_for(fields))
        shard, skip = locate(starts_of(self.primary.shard_sizes()), span.start)
        followers = [_Follower(column, shard, skip) for column in self.secondaries]
        return self._joined(self.primary.samples(*bounds), followers, self._owners_for(fields))

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        if positions is None:
            return enumerate(self.stream(None, fields))
        if isinstance(positions, range) and positions.step == 1:
            return enumerate(self.stream(positions, fields), positions.start)
        return super().read(positions, fields)

    def _joined(self, samples: Iterator[Item], followers: list[_Follower], owners: _Owners) -> Iterator[Item]:
        for sample in samples:
            parts = [sample, *[follower.take(sample.key) for follower in followers]]
            if merged := self._merged(parts, sample.key, owners, followers):
                yield merged

    def _whole(self, owners: _Owners) -> Iterator[Item]:
        followers = [_Follower(column) for column in self.secondaries]
        yield from self._joined(self.primary.samples(), followers, owners)
        for column, follower in zip(self.secondaries, followers, strict=True):
            unused = follower.unused()
            shown = list(islice(unused, 3))
            count = len(shown) + sum(1 for _ in unused)
            if count and not self._reported:
                examples = log.examples(shown, count)
                log.warn(f"{column.name} has {count} key(s) that {self.primary.name} lacks, left out: {examples}")
        for name in owners.wanted or ():
            if owners and not any(closeness(name, field) for field in owners):
                raise UsageError(f"{self.primary.name} has no field {name}; choose from {', '.join(owners)}")
        self._reported = True

    def _looked_up(self, sample: Item, fields: Fields) -> Item | None:
        parts = [sample, *(column.find(sample.key) for column in self.secondaries)]
        return self._merged(parts, sample.key, self._owners_for(fields))

    def find(self, key: str, fields: Fields = None) -> Item | None:
        sample = self.primary.find(key)
        return sample and self._looked_up(sample, fields)

    def at(self, position: int, fields: Fields = None) -> Item:
        return cast(Item, self._looked_up(self.primary.at(position), fields))

    def state(self) -> str:
        files = [shard.status and identity(shard.status) for column in self.columns for shard in column.shards]
        return hashlib.sha256(repr(files).encode()).hexdigest()

    def position(self, key: str) -> int | None:
        return self.primary.position(key)

    def estimate(self, done: int) -> int | None:
        return self.primary.estimate(done)

    def shard_sizes(self) -> list[int]:
        for column in self.columns:
            column.check_seekable()
        return self.primary.shard_sizes()

    def keys(self) -> Iterator[str]:
        for column in self.columns:
            column.check_seekable()
        return self.primary.keys()

    def close(self) -> None:
        for column in self.columns:
            column.close()


def _complete_positions(join: Source) -> Sequence[int]:
    others = cast(Join, join).secondaries
    keys = enumerate(cast(Join, join).keys())
    return array("q", (at for at, key in keys if all(column.position(key) is not None for column in others)))


class _Complete(Selection):
    """A join that drops the keys which a source lacks, and gives positions only to the rest."""

    whole: Join

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        if positions is None:
            return enumerate(self.whole.stream(None, fields))
        if isinstance(positions, range) and positions.step == 1 and (chosen := self.originals(positions)):
            return enumerate(self.whole.stream(range(chosen[0], chosen[-1] + 1), fields), positions.start)
        return super().read(positions, fields)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return self.whole.find(key, fields)


def open_columns(
    sources: Sequence[Location], spec: Specifier, skips: Skips, member_fn: MemberFn | None = None
) -> tuple[list[Column], str]:
    """The columns of a join and its `missing` policy. Options in the specifier win over a saved join's."""
    columns: list[Column] = []
    missing, given_split = spec.missing, spec.given.get("split")
    for name, prefix in sources:
        if not saved.is_saved_join(name):
            shards = find_shards(name, is_column=bool(columns))
            columns.append(Column(name or "-", shards, prefix, given_split, member_fn, skips))
            continue
        join = saved.load(name)
        missing = missing if "missing" in spec.given else join.missing
        split = given_split or join.split
        function = member_fn or (naming.member_pattern(join.member_pattern) if join.member_pattern else None)
        columns += [Column(s.name, shards, prefix + s.prefix, split, function, skips) for s, shards in join.sources]
    return columns, missing


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    columns, missing = open_columns(locations, spec, skips, reading.member_fn)
    join = Join(columns, missing, skips, reading.timed)
    drops = missing == "skip" or (missing == "error" and skips.permissive)
    source = _Complete(join, _complete_positions) if drops and join.secondaries else join
    if spec.given.keys() & {"key", "audio", "text", "speaker", "language"}:
        from kaldi_shar.formats.tar.roles import with_roles

        return with_roles(source, spec.given)
    return source
