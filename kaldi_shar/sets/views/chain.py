"""Several sources as one, for `::` and for a copy from several sets."""

from __future__ import annotations

import os
from array import array
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby

from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.model.item import Item
from kaldi_shar.model.side_tables import SideTables, merged
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.source import Entries, Fields, NotSaved, Positions, SavedColumns, Source, locate, starts_of

_APART = "keep the sources apart with prefix=, as in: shar-copy shar:A shar,prefix=b-:B shar:BOTH"


class Chain(Source):
    """Sources one after the other. With `unique`, a key that two of them have is an error."""

    def __init__(self, name: str, sources: Sequence[Source], unique: bool) -> None:
        super().__init__(name, min((source.skips for source in sources), key=lambda skips: skips.permissive))
        self.sources = sources
        self._may_repeat = unique  # Until all the keys have been compared.
        self.seekable = all(source.seekable for source in sources)
        self.has_lines = all(source.has_lines for source in sources)
        self.has_saved_values = any(source.has_saved_values for source in sources)
        self.decodes = any(source.decodes for source in sources)
        if all(source.schema is not None for source in sources):
            self.schema = {field: kind for source in sources for field, kind in (source.schema or {}).items()}
        if all(source.shard_count is not None for source in sources):
            self.shard_count = sum(source.shard_count or 0 for source in sources)
        self.folders = [folder for source in sources for folder in source.folders]
        self.left_out = [name for source in sources for name in source.left_out]
        self.mixed_splits = list(dict.fromkeys(split for source in sources for split in source.mixed_splits))

    @cached_property
    def _starts(self) -> list[int]:
        return starts_of(source.count() for source in self.sources)

    def shard_sizes(self) -> list[int]:
        """Whoever reads by position counts first, and may then see only some of the keys. So all are compared here."""
        sizes = [size for source in self.sources for size in source.shard_sizes()]
        if self._may_repeat:
            deque(self.keys(), maxlen=0)
        return sizes

    def at(self, position: int, fields: Fields = None) -> Item:
        number, position = locate(self._starts, position)
        return self.sources[number].at(position, fields)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        items = (item for source, within in self._split(positions) for _, item in source.read(within, fields))
        seen = Seen() if self._may_repeat and positions is None else None
        for position, item in enumerate(items) if positions is None else zip(positions, items, strict=True):
            if seen is not None and isinstance(item, Item) and not seen.add(item.key):
                raise _repeated(self.name, item.key)
            yield position, item

    def saved_columns(self, positions: Sequence[int]) -> SavedColumns:
        (source, within), *others = self._split(positions)
        if others or within is None:
            raise NotSaved
        return source.saved_columns(within)

    def _split(self, positions: Positions) -> Iterator[tuple[Source, Positions]]:
        """Each run of positions that lie in one source, counted from the start of that source."""
        if positions is None:
            yield from ((source, None) for source in self.sources)
        elif isinstance(positions, range) and positions.step == 1:
            for source, first, end in zip(self.sources, self._starts, self._starts[1:], strict=False):
                if within := range(max(positions.start, first) - first, min(positions.stop, end) - first):
                    yield source, within
        else:
            for number, run in groupby(map(partial(locate, self._starts), positions), lambda found: found[0]):
                yield self.sources[number], [position for _, position in run]

    def _only(self, key: str, found: Collection[object]) -> None:
        if len(found) > 1:
            raise _repeated(self.name, key)

    def position(self, key: str) -> int | None:
        within = (source.position(key) for source in self.sources)
        found = [first + at for first, at in zip(self._starts, within, strict=False) if at is not None]
        self._only(key, found)
        return found[0] if found else None

    def find(self, key: str, fields: Fields = None) -> Item | None:
        found = [item for source in self.sources if (item := source.find(key, fields))]
        self._only(key, found)
        return found[0] if found else None

    def keys(self) -> Iterator[str | None]:
        keys = chain.from_iterable([source.keys() for source in self.sources])
        return self._compared(keys) if self._may_repeat else keys

    def _compared(self, keys: Iterable[str | None]) -> Iterator[str | None]:
        yield from _distinct(self.name, keys)
        self._may_repeat = False

    def estimate(self, done: int) -> int | None:
        return None if self.schema is None else self._starts[-1]  # Counting tars would take a pass over them.

    def shared_inputs(self) -> Sequence[int] | None:
        inputs = array("q")
        for source, first in zip(self.sources, self._starts, strict=False):
            numbers = source.shared_inputs() or array("q", [-1]) * source.count()
            inputs.extend(number if number < 0 else first + number for number in numbers)
        return inputs

    def is_cheap_to_cut(self, position: int) -> bool:
        number, position = locate(self._starts, position)
        return self.sources[number].is_cheap_to_cut(position)

    def input_files(self, position: int) -> Iterable[str]:
        number, position = locate(self._starts, position)
        return self.sources[number].input_files(position)

    def recording_files(self) -> Iterable[tuple[str, str]]:
        return chain.from_iterable(source.recording_files() for source in self.sources)

    def state(self) -> str:
        return " ".join(source.state() for source in self.sources)

    def shards_by_set(self) -> list[int]:
        return [count for source in self.sources for count in source.shards_by_set()]

    def side_tables(self) -> SideTables:
        return merged([source.side_tables() for source in self.sources])

    def close(self) -> None:
        for source in self.sources:
            source.close()


def chained(name: str, sources: Sequence[Source], unique: bool = True) -> Source:
    """Sources one after the other. Without `unique`, the caller must see to it that no key comes twice."""
    if len(sources) == 1:
        return sources[0]
    whole = Chain(name, sources, unique)
    files: dict[str, str] = {}
    for recording, path in whole.recording_files():
        if (other := files.setdefault(recording, path)) != path and os.path.realpath(other) != os.path.realpath(path):
            raise DataError(f"{name}: {other} and {path} would both be the recording {recording}; {_APART}")
    return whole


def _repeated(name: str, key: str) -> KaldiSharError:
    return DataError(f"{repeated_key()}, or {_APART}").at(place(name, key))


def _distinct(name: str, keys: Iterable[str | None]) -> Iterator[str | None]:
    seen = Seen()
    for key in keys:
        if key is not None and not seen.add(key):
            raise _repeated(name, key)
        yield key


def check_unique(source: Source) -> None:
    deque(_distinct(source.name, source.keys()), maxlen=0)
