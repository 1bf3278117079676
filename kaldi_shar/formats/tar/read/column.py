"""One source of a join: the members of its shards, grouped into samples."""

from __future__ import annotations

import os
from array import array
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import cast

from kaldi_shar.codecs.record import StoredRecord, place
from kaldi_shar.errors import DataError, KaldiSharError, ReplacedError, StreamError, UsageError, ValueTypeError
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.naming import Label, TarSample
from kaldi_shar.formats.tar.read.dots import Dots, unclear
from kaldi_shar.formats.tar.read.index import Index, repeated_member
from kaldi_shar.formats.tar.shards import Shard, StreamedShard
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.source import MemberFn, locate, starts_of
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.tar import archive, footer
from kaldi_shar.streams.tar.footer import Listing
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

Feed = Generator[tuple[int, TarSample], None, None]
_SEARCHES_BEFORE_INDEX = 8
_MEMBERS_AHEAD, _BYTES_AHEAD = 256, 1 << 26
_SMALL_SHARD = 1 << 15  # Members. The samples of a larger shard are not all held at once, unless they are scattered.


class _LookAhead:
    """The members of a stream, of which the next ones can be named before their turn."""

    def __init__(self, members: Iterable[archive.Member]) -> None:
        self._members = iter(members)
        self._waiting: deque[archive.Member] = deque()
        self._fault: KaldiSharError | None = None  # One that was met ahead, and is raised in its turn.

    def __iter__(self) -> Iterator[archive.Member]:
        for member in self._members:
            yield member
            while self._waiting:
                yield self._waiting.popleft()
        if self._fault:
            raise self._fault

    def names(self, earlier: Iterable[str], current: str) -> Iterator[str]:
        """The names around the current member. Nothing is read ahead until they are iterated."""
        size = sum(len(payload) for _, payload in self._waiting)
        try:
            while len(self._waiting) < _MEMBERS_AHEAD and size < _BYTES_AHEAD and (member := next(self._members, None)):
                self._waiting.append(member)
                size += len(member[1])
        except KaldiSharError as fault:
            self._fault = fault
        yield from (*earlier, current, *(name for name, _ in self._waiting))


def _member_names(key: str | None, fields: Mapping[str, StoredRecord]) -> Iterator[str]:
    return (f"{naming.member_stem(key or '', 'first')}.{record.suffix}" for record in fields.values())


class Column:
    """The samples of one run of tars. Under `p`, a damaged sample is counted once, and gets no position.

    With no `split`, the members' names decide which dot ends a key.
    """

    def __init__(
        self, name: str, shards: list[Shard], prefix: str, split: str | None, member_fn: MemberFn | None, skips: Skips
    ) -> None:
        self.name = name
        self.shards = shards
        self.seekable = all(shard.seekable for shard in shards)
        self.scattered = member_fn is not None  # A sample's members may be anywhere in the source.
        self._prefix, self._split = prefix, naming.splitter(prefix, split or "first", member_fn)
        self.dots = None if split or member_fn else Dots()
        self._skips = skips
        self._told: set[str] = set()
        self._index: Index | None = None
        self._sizes: list[int] | None = None
        self._searches = 0
        self._latest: tuple[int, TarSample] | None = None  # The last that `feed` gave.
        self._owner = os.getpid()

    def _is_first_mention(self, text: str) -> bool:
        known = text in self._told
        self._told.add(text)
        return not known

    def fault(self, error: KaldiSharError) -> None:
        """Raise, or under `p` count, once however often the shard is read."""
        if not self._skips.permissive or self._is_first_mention(str(error)):
            self._skips.add(error)

    def _runs(
        self, shard: Shard, members: Iterable[archive.Member], ours: bool = False, names: Sequence[str] = ()
    ) -> Iterator[TarSample]:
        """Each run of adjacent members with one key. One that a fault cuts off may be half, so it is left out.

        `names` are those of all the members, if they are known ahead.
        """
        split, origin, dots = self._split, shard.name, self.dots
        key, is_intact = None, False
        fields: dict[str, StoredRecord] = {}
        strays, example = 0, ""
        upcoming = _LookAhead(members)
        for name, payload in upcoming if dots and not names else members:
            found = split(name)
            if found is None:
                if not self.scattered and not naming.is_hidden(name):
                    strays, example = strays + 1, example or name
                continue
            if dots and found[1].suffix not in dots.fields:
                neighbours = names or upcoming.names(_member_names(key, fields), name)
                found = self._with_whole_key(dots, found, neighbours, key, origin, ours)
            if found[0] != key:
                if is_intact:
                    yield TarSample(cast(str, key), fields)
                key, fields, is_intact = found[0], {}, True
            label = found[1]
            record = label.record(found[0], payload, origin)
            if fields.setdefault(label.member, record) is not record:
                is_intact = False
                self.fault(repeated_member(record, label.member))
        if is_intact:
            yield TarSample(cast(str, key), fields)
        if strays and self._is_first_mention(origin):
            log.warn(f"{origin}: left out {strays} member(s) with no extension to name a field, such as {example}")

    def _with_whole_key(
        self,
        dots: Dots,
        member: tuple[str, Label],
        neighbours: Iterable[str],
        last: str | None,
        origin: str,
        ours: bool,
    ) -> tuple[str, Label]:
        """The key and the label of a member that was split at its first dot. `last` is the key before it."""
        head, (_, suffix, _) = member
        try:
            if not dots.is_settled(suffix):
                dots.learn(((key, label.suffix) for key, label in filter(None, map(self._split, neighbours))), ours)
            field = dots.field_in(suffix)
            key = head + archive.unescape_key(f".{suffix}"[: -len(field) - 1])
            if dots.in_keys and last and (key.startswith(f"{last}.") or last.startswith(f"{key}.")):
                raise unclear(f"{head}.{suffix}")
        except UsageError as error:
            raise error.at(origin) from None
        return key, naming.label_of(self._prefix, field)

    def _regrouped(self, runs: Iterable[TarSample]) -> Iterable[TarSample]:
        samples: dict[str, TarSample] = {}
        unclear = set()
        for run in runs:
            first = samples.setdefault(run.key, run)
            if first is not run:
                for field in first.members.keys() & run.members.keys():
                    self.fault(repeated_member(run.members[field], field))
                    unclear.add(run.key)
                first.members.update(run.members)
        return [sample for sample in samples.values() if sample.key not in unclear] if unclear else samples.values()

    def _listed(self, shard: Shard, file: File, listing: Listing) -> Iterable[TarSample]:
        def runs() -> Iterator[TarSample]:
            return self._runs(shard, archive.listed_members(file, [listing]), bool(listing.crcs), listing.names)

        if len(listing.names) > _SMALL_SHARD:
            seen = Seen()
            # Only our own shards have CRCs, and we keep a sample's members together.
            if self.scattered or listing.crcs or all(seen.add(run.key) for run in runs()):
                return runs()
        return self._regrouped(runs())

    def _scanned(self, shard: Shard, file: File) -> Iterable[TarSample]:
        names, offsets, sizes = [], array("Q"), array("Q")
        try:
            for name, span in archive.scan(from_file(file)):
                names.append(name)
                offsets.append(cast(Span, span).offset)
                sizes.append(len(span))
        except DataError as error:
            self._lost_rest(error)
            listing = Listing(names, offsets, sizes, None)
            last = deque(self._runs(shard, archive.listed_members(file, [listing]), names=names), maxlen=1)
            return (sample for sample in self._listed(shard, file, listing) if not last or sample.key != last[0].key)
        return self._listed(shard, file, Listing(names, offsets, sizes, None))

    def _lost_rest(self, error: KaldiSharError) -> None:
        if self._skips.permissive:
            error.args = (f"{error} (this and the rest of the shard)",)
        self.fault(error)

    def _read(self, shard: Shard, payloads: bool) -> Iterator[TarSample]:
        """The samples of a shard. `payloads` says that they are about to be read, so that a URL is streamed."""
        try:
            if isinstance(shard, StreamedShard):
                with shard.reader() as reader:
                    yield from self._runs(shard, archive.members(reader))
                return
            file = shard.open(sequential=payloads)
            if payloads and not file.has_ranges:
                yield from self._runs(shard, archive.members(from_file(file)))
            elif listing := shard.saved and shard.saved(file):
                yield from self._listed(shard, file, listing)
            elif pieces := footer.read_pieces(file):
                first = list(islice(pieces, 2))
                if len(first) == 1:
                    yield from self._listed(shard, file, first[0])
                else:
                    yield from self._runs(shard, archive.listed_members(file, chain(first, pieces)), ours=True)
            elif archive.is_zipped(file) or (payloads and not file.is_local):
                yield from self._runs(shard, archive.members(from_file(file)))
            else:
                yield from self._scanned(shard, file)
        except ReplacedError:
            raise
        except (DataError, StreamError) as error:
            self._lost_rest(error.at(shard.name))

    def feed(self, first: int = 0, stop: int | None = None, payloads: bool = True) -> Feed:
        """The samples of some shards, each with its shard's number. A key that comes back is a fault."""
        seen = Seen()
        held: tuple[int, TarSample] | None = None  # Kept until the next key shows that it is whole.
        for number in range(first, len(self.shards) if stop is None else stop):
            for sample in self._read(self.shards[number], payloads):
                if self.scattered or seen.add(sample.key):
                    if held:
                        self._latest = held
                        yield held
                    held = number, sample
                    continue
                remedy = "make the keys unique, unzip the tar to a file, or join parallel tars with a comma"
                error = DataError(f"this key came earlier, so the sample is repeated or in pieces; {remedy}")
                self.fault(error.at(place(self.shards[number].name, sample.key)))
                if held and held[1].key == sample.key:  # Neither can be trusted to be whole.
                    self.fault(
                        DataError(f"this key comes again; {remedy}").at(place(self.shards[held[0]].name, sample.key))
                    )
                    held = None
        if held:
            yield held

    def estimate(self, done: int) -> int | None:
        if self._index and self._index.complete:
            return len(self._index.keys)
        if not self._latest:
            return None
        number, sample = self._latest
        payload = list(sample.members.values())[-1].data
        shards = number + ((payload.offset + payload.size) / payload.file.size if isinstance(payload, Span) else 0)
        return max(done, round(done * len(self.shards) / shards)) if shards else None

    @property
    def indexed(self) -> bool:
        return self._index is not None

    def index(self) -> Index:
        """Complete, unless the source is a stream with whole samples."""
        index = self._index
        if index is None or (self._owner != os.getpid() and not index.complete):
            index = Index(self.shards, self.feed(payloads=False), self.fault)
            if self.seekable or self.scattered:
                index.advance()
            self._index, self._owner = index, os.getpid()
        return index

    def samples(self, start: int = 0, stop: int | None = None) -> Iterator[TarSample]:
        partial = self.seekable and (start > 0 or stop is not None)
        if self.scattered or (partial and self._skips.permissive) or (self._index and not self.seekable):
            index = self.index()
            index.advance()
            return map(index.at, range(len(index.keys))[start:stop])
        first, last = 0, None
        if partial:
            starts = starts_of(self.shard_sizes())
            share = range(starts[-1])[start:stop]
            if not share:
                return iter(())
            (first, start), last = locate(starts, share.start), locate(starts, share.stop - 1)[0] + 1
            stop = start + len(share)
        return (sample for _, sample in islice(self.feed(first, last), start, stop))

    def check_seekable(self) -> None:
        if not self.seekable:
            raise ValueTypeError(f"{self.name} is a stream, which cannot count or list its keys; read it in order")

    def shard_sizes(self) -> list[int]:
        self.check_seekable()
        if self._index or self.scattered:
            return self.index().sizes
        if self._sizes is None:
            sizes = [0] * len(self.shards)
            for number, _ in self.feed(payloads=False):
                sizes[number] += 1
            self._sizes = sizes
        return self._sizes

    def keys(self) -> Iterator[str]:
        self.check_seekable()
        if self._index or self.scattered:
            return iter(self.index().keys)
        return (sample.key for _, sample in self.feed(payloads=False))

    def at(self, position: int) -> TarSample:
        return self.index().at(position)

    def position(self, key: str) -> int | None:
        return self.index().position(key)

    def find(self, key: str) -> TarSample | None:
        if self._index is None and self._searches < _SEARCHES_BEFORE_INDEX and self.seekable and not self.scattered:
            self._searches += 1
            if len(found := self._search(key)) == 1:
                return found[0]
        position = self.position(key)
        return None if position is None else self.at(position)

    def _search(self, key: str) -> list[TarSample]:
        """Look for a key in the bytes of the footers, which is far quicker than building an index.

        Trust the result only if it has exactly one sample. Otherwise the caller must ask the index.
        """
        stem, found = naming.member_stem(key, "first") + ".", []
        try:
            for shard in self.shards:
                file = shard.open() if shard.identity else None
                pieces = file and footer.read_pieces(file, key_bytes(stem))
                if not file or not pieces:
                    self._searches = _SEARCHES_BEFORE_INDEX
                    return []
                members = [
                    (name, archive.span_of(file, listing, at))
                    for listing in pieces
                    for at, name in enumerate(listing.names)
                    if name.startswith(stem)
                ]
                if members and shard.saved:
                    shard.saved(file)  # Raises if the shard has changed since the join was saved.
                found += [sample for sample in self._runs(shard, members, ours=True) if sample.key == key]
        except KaldiSharError:
            return []
        return found

    def close(self) -> None:
        self._index = self._latest = None
