"""Parallel sources of tars, joined by key."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, cast

from kaldi_shar.codecs.members import match
from kaldi_shar.codecs.record import StoredRecord, place
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.naming import TarSample
from kaldi_shar.formats.tar.read import saved
from kaldi_shar.formats.tar.read.column import Column
from kaldi_shar.formats.tar.read.index import Index
from kaldi_shar.formats.tar.shards import find_shards
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.model.members import MemberNames, may_be_asked_for, with_only
from kaldi_shar.sets.source import Entries, Fields, MemberFn, Positions, Reading, Source, locate, starts_of
from kaldi_shar.sets.views.base import Selection
from kaldi_shar.specifier import Location, Specifier, escape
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
        self._fields: dict[str, StoredRecord] = {}
        if column.scattered or (column.indexed and not column.seekable):
            self._index = column.index()

    def take(self, key: str) -> TarSample | None:
        if self._index is None:
            item = next(self._feed, None)
            if item and item[1].key == key:
                self._taken += 1
                self._fields.update(item[1].members)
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


class Join(Source):
    """The first column gives the keys and the order. With `missing=skip`, only `_Complete` may read it."""

    def __init__(self, columns: list[Column], missing: str, skips: Skips) -> None:
        super().__init__(skips.table, skips)
        self.columns = columns
        self.primary, *self.secondaries = columns
        self.seekable = all(column.seekable for column in columns)
        self.folders = list({os.path.dirname(shard.name) for shard in self.primary.shards if shard.identity})
        self._missing = missing
        self._names = MemberNames()
        self._owners: dict[str, Column] = {}  # The first source that each member was met in.
        self._reported = False

    def _claim(self, member: str, column: Column, fields: Fields) -> bool:
        """Whether the member counts as this column's. No two columns may have one that is asked for."""
        owner = self._owners.setdefault(member, column)
        if owner is not column and (fields is None or may_be_asked_for(member, fields)):
            raise UsageError(
                f"the field {member} comes from both {owner.name} and {column.name}; name one of them as "
                f"NAME=SOURCE, as in new={column.name}, which gives the field new.{member}"
            )
        return owner is column

    def _merged(
        self, parts: Sequence[TarSample | None], key: str, fields: Fields, followers: Sequence[_Follower] = ()
    ) -> Item | None:
        """`parts` has what each column holds for the key."""
        members, owners = {}, self._owners
        absent: list[str] = []
        for at, (column, part) in enumerate(zip(self.columns, parts, strict=True)):
            if part:
                for member, record in part.members.items():
                    if owners.get(member) is column or self._claim(member, column, fields):
                        members[member] = record  # noqa: PERF403 - a comprehension is slower here
            elif self._missing == "none":
                names = followers[at - 1].fields() if followers else column.index().fields()
                absent += [member for member in dict.fromkeys(names) if self._claim(member, column, fields)]
            else:
                if self._missing == "error":
                    error = DataError("this source lacks the key; add it, or read with missing=none or missing=skip")
                    column.fault(error.at(place(column.name, key)))
                return None
        item = self._names.item(key, members, fields)
        return with_only(item._replace(absent=tuple(absent)), fields) if absent else item

    def stream(self, span: range | None, fields: Fields) -> Iterator[Item]:
        """The samples of a span of the first column, or all, less those that the `missing` policy drops."""
        if span is None:
            return self._whole(fields)
        shard, skip = locate(starts_of(self.primary.shard_sizes()), span.start) if self.secondaries else (0, 0)
        followers = [_Follower(column, shard, skip) for column in self.secondaries]
        return self._joined(self.primary.samples(span.start, span.stop), followers, fields)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        if positions is None:
            return enumerate(self.stream(None, fields))
        if isinstance(positions, range) and positions.step == 1:
            return enumerate(self.stream(positions, fields), positions.start)
        return super().read(positions, fields)

    def _joined(self, samples: Iterator[TarSample], followers: list[_Follower], fields: Fields) -> Iterator[Item]:
        for sample in samples:
            parts = [sample, *[follower.take(sample.key) for follower in followers]]
            if merged := self._merged(parts, sample.key, fields, followers):
                yield merged

    def _whole(self, fields: Fields) -> Iterator[Item]:
        followers = [_Follower(column) for column in self.secondaries]
        unmet = [name for name in fields or () if name not in (*SUPERVISION_FIELDS, SUPERVISIONS)]
        for item in self._joined(self.primary.samples(), followers, fields):
            unmet = unmet and [name for name in unmet if not item.has(name)]
            yield item
        for column, follower in zip(self.secondaries, followers, strict=True):
            unused = follower.unused()
            shown = list(islice(unused, 3))
            count = len(shown) + sum(1 for _ in unused)
            if count and not self._reported:
                examples = log.examples(shown, count)
                log.warn(f"{column.name} has {count} key(s) that {self.primary.name} lacks, left out: {examples}")
        for name in unmet if self._owners else ():
            if not any(match(name, member) for member in self._owners):
                raise UsageError(f"{self.primary.name} has no field {name}; choose from {', '.join(self._owners)}")
        self._reported = True

    def _looked_up(self, sample: TarSample, fields: Fields) -> Item | None:
        parts = [sample, *(column.find(sample.key) for column in self.secondaries)]
        return self._merged(parts, sample.key, fields)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        sample = self.primary.find(key)
        return self._looked_up(sample, fields) if sample else None

    def at(self, position: int, fields: Fields = None) -> Item:
        return cast(Item, self._looked_up(self.primary.at(position), fields))

    def state(self) -> str:
        files = [shard.identity for column in self.columns for shard in column.shards]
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
    join = Join(columns, missing, skips)
    drops = missing == "skip" or (missing == "error" and skips.permissive)
    source = _Complete(join, _complete_positions) if drops and join.secondaries else join
    if spec.given.keys() & {"key", "audio", "text", "speaker", "language"}:
        from kaldi_shar.formats.tar.read.roles import with_roles

        return with_roles(source, spec.given)
    return source


def of_files(paths: Iterable[str], split: str, skips: Skips) -> Source:
    """Some tars as one source."""
    shards = [shard for path in paths for shard in find_shards(escape(path), is_column=True)]
    return Join([Column(skips.table, shards, "", split, None, skips)], "none", skips)
