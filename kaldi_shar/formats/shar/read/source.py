"""The items of a Shar set, in order, by position or by key. Every field is checked against the cuts."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, SupportsIndex

from kaldi_shar.errors import DataError, KaldiSharError, ReplacedError, UsageError
from kaldi_shar.formats.shar import saved_values
from kaldi_shar.formats.shar.layout import VALUES, Layout, ShardFile, advice_on_pending
from kaldi_shar.formats.shar.read import rows
from kaldi_shar.formats.shar.read.entries import readable_count
from kaldi_shar.formats.shar.read.index import SetIndex
from kaldi_shar.formats.shar.read.lookup import Lookup
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS
from kaldi_shar.model.side_tables import SideTables
from kaldi_shar.sets.source import (
    Entries,
    Fields,
    NotSaved,
    Positions,
    SavedColumns,
    Source,
    good_items,
    locate,
    peek_items,
    starts_of,
)
from kaldi_shar.specifier import escape
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    import hashlib
else:
    hashlib = lazy_module("hashlib")

_SPARSEST_STREAM = 4  # A shard is streamed if at least one in this many of the items on the way is wanted.
_SHORTEST_STREAM = 8
_SHARDS_IN_A_PIECE, _LARGEST_IN_A_PIECE = 4, 1 << 22  # What is made of a piece's cuts is held in memory.
_LONGEST_APPROACH = 8  # The items that may be passed over, for each one of a run, to stream it.


class SharSource(Source):
    """One set: the cuts of its first folder, and the fields of all its folders.

    A later folder corrects text, speaker and the like in a JSONL field. With `corrected`, those go into the
    supervision, where they would be in a set of one folder.
    """

    def __init__(self, layout: Layout, skips: Skips | None = None, corrected: bool = False) -> None:
        super().__init__(layout.name, skips or Skips(False, layout.name))
        self.layout, self.is_corrected = layout, corrected
        self.folders, self.shard_count = layout.folders, len(layout.cuts)
        present = {field: files[0] for field, files in layout.fields.items() if files}
        self._corrections = [
            field
            for field in SUPERVISION_FIELDS
            if corrected and field in present and not present[field].path.startswith(layout.folders[0] + "/")
        ]
        self.schema = {
            field: "payload" if file.storage == "tar" else "json"
            for field, file in present.items()
            if field not in self._corrections
        }
        self._index = SetIndex(layout, self.skips.permissive)
        self._index.count_lost_items(self.skips)
        self._lookup = Lookup(self._index)
        self._paired: set[str] = set()
        self.has_saved_values = any(os.path.isdir(f"{folder}/{VALUES}") for folder in layout.folders[:1])

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """The layout pins each file, so a copy in another process reads the same state or fails."""
        return _unpickled, (self.layout, self.skips.permissive, self.is_corrected)

    def shard_sizes(self) -> list[int]:
        return self._index.sizes()

    @cached_property
    def _starts(self) -> list[int]:
        return starts_of(self.shard_sizes())

    def count(self) -> int:
        return self._starts[-1]

    def size_of_shard_from(self, position: int) -> int:
        """The number of items in the shard that starts at a position. 0 if none does."""
        shard, at = locate(self._starts, position)
        return 0 if at else self.shard_sizes()[shard]

    def _files(self, shard: int, fields: Fields) -> dict[str, ShardFile]:
        layout, files = self.layout, {}
        for field in layout.fields if fields is None else (*fields, *self._corrections):
            if field in layout.fields:
                if field not in self._paired:
                    self.check_paired(field)
                if shard < len(layout.fields[field]):
                    files[field] = layout.fields[field][shard]
        return files

    def check_paired(self, field: str) -> None:
        """Refuse a field that lacks shards, or whose added folder has missed a removal."""
        layout = self.layout
        shards = {file.tag: (shard, file) for shard, file in enumerate(layout.files_of(field))}
        # An added folder catches up with all removals at once, so checking the shard of the latest one is enough.
        if latest := next((shards[tag] for tag in reversed(layout.shrunk) if tag in shards), None):
            shard, file = latest
            folder = os.path.dirname(file.path)
            if folder != layout.folders[0] and readable_count(file) > readable_count(layout.cuts[shard]):
                both = shlex.quote(f"shar:{escape(layout.folders[0])},{escape(folder)}")
                raise UsageError(
                    f"{folder} still holds items that were removed from {layout.folders[0]}; "
                    f"erase them there too with: shar-remove {both}"
                )
        self._paired.add(field)

    def _corrected(self, item: Item) -> Item:
        if item.cut and len(item.cut["supervisions"]) < 2:
            for field in filter(item.fields.__contains__, self._corrections):
                CutEditor(item.cut, item.manifests).supervise(field, item.payload(field).data)
                del item.fields[field]
        return item

    def at(self, position: int, fields: Fields = None) -> Item:
        shard, at = locate(self._starts, position)
        cuts, entry = self.layout.cuts[shard], self._lookup.entry
        line = entry(cuts, shard, at)
        stored = [(field, file, entry(file, shard, at)) for field, file in self._files(shard, fields).items()]
        item = rows.build(cuts, line, stored)
        return self._corrected(item) if self._corrections else item

    def read_shard(self, shard: int, fields: Fields = None, wanted: Sequence[int] | None = None) -> Entries:
        """By their number in the shard. `wanted` ascends."""
        files = self._files(shard, fields)
        stop = wanted[-1] + 1 if wanted and wanted[-1] + 1 < self.shard_sizes()[shard] else None
        are_first = wanted is None or (wanted and len(wanted) == wanted[-1] + 1)
        chosen = None if are_first else set(wanted or ())
        last = -1
        try:
            for last, item in rows.read_shard(self.layout.cuts[shard], files, chosen, stop):
                yield last, self._corrected(item) if self._corrections and isinstance(item, Item) else item
        except KaldiSharError as fault:
            if not self.skips.permissive:
                raise
            lost = [at for at in wanted or range(self.shard_sizes()[shard]) if at > last]
            if not lost:  # Only the fields can show items that the cuts lack.
                stored = list(map(readable_count, files.values()))
                self.skips.add(fault, max(0, max(stored, default=0) - self.shard_sizes()[shard]))
            yield from ((at, fault) for at in lost)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        if positions is None:
            start = 0
            for shard in range(len(self.layout.cuts)):
                at = -1
                for at, item in self.read_shard(shard, fields):
                    yield start + at, item
                start += at + 1
            return
        for shard, run in groupby(positions, lambda position: locate(self._starts, position)[0]):
            start = self._starts[shard]
            wanted = [position - start for position in run]
            if _is_worth_streaming(wanted) or (isinstance(positions, range) and self._is_near_start(shard, wanted)):
                yield from ((start + at, item) for at, item in self.read_shard(shard, fields, wanted))
            else:
                yield from super().read([start + at for at in wanted], fields)

    def saved_columns(self, positions: Sequence[int]) -> SavedColumns:
        from kaldi_shar.formats.shar.read.shard_columns import ShardColumns

        is_range = isinstance(positions, range) and positions.step == 1
        first, last = (positions[0], positions[-1]) if is_range else (min(positions), max(positions))
        shard = locate(self._starts, first)[0]
        start, end = self._starts[shard : shard + 2]
        saved = saved_values.read(self.layout.cuts[shard]) if self.has_saved_values and last < end else None
        if saved is None or saved.count != end - start:
            raise NotSaved
        numbers = range(first - start, last + 1 - start) if is_range else [position - start for position in positions]
        return ShardColumns(saved, numbers, self.schema or {}, partial(self._files, shard), self._corrections)

    def pieces(self) -> Sequence[Source]:
        layout, size = self.layout, _SHARDS_IN_A_PIECE
        if self._index.has_sizes() or any(file.size is None or file.size > _LARGEST_IN_A_PIECE for file in layout.cuts):
            return ()
        try:
            for field in layout.fields:
                self.check_paired(field)
        except KaldiSharError:  # It matters only if that field is read.
            return ()
        parts = (layout.part(slice(at, at + size))._replace(shrunk=()) for at in range(0, len(layout.cuts), size))
        return [SharSource(part, Skips(self.skips.permissive, self.name), self.is_corrected) for part in parts]

    def _is_near_start(self, shard: int, wanted: list[int]) -> bool:
        """Streaming up to each run of one huge shard takes quadratic time. In a store, look-ups cost still more."""
        return wanted[0] <= _LONGEST_APPROACH * len(wanted) or is_url(self.layout.cuts[shard].path)

    def items(self, fields: Fields = None) -> Iterator[Item]:
        return good_items(self.read(None, fields), self.skips)

    def first(self, field: str) -> Item | None:
        """The first item that stores a value of the field."""
        return next((item for item in self.items([field]) if field in item.fields), None)

    def position(self, key: str) -> int | None:
        return self._index.position(key)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        item = super().find(key, fields)
        if item and item.key != key:
            raise ReplacedError(
                f"{self.name} has changed since it was indexed or opened; run shar-index, and open it again"
            )
        return item

    def keys(self) -> Iterator[str | None]:
        return self._index.keys()

    def sorted_keys(self) -> Iterator[tuple[str, int]]:
        """The keys in byte order, each with its position."""
        return self._index.sorted_items()

    def sorted_positions(self) -> Iterable[int]:
        return (position for _, position in self.sorted_keys())

    def shards_by_set(self) -> list[int]:
        return [len(self.layout.cuts)]

    def state(self) -> str:
        return self.state_of(None)

    def state_of(self, fields: Fields) -> str:
        read = self.layout.fields if fields is None else (*fields, *self._corrections)
        files = [self.layout.cuts, *(run for field, run in self.layout.fields.items() if field in read)]
        identities = [[(one.name, one.pin and one.pin.identity) for one in run] for run in files]
        return hashlib.sha256(repr(identities).encode()).hexdigest()

    def side_tables(self) -> SideTables:
        from kaldi_shar.formats.shar import side_file

        quiet = SharSource(self.layout, Skips(self.skips.permissive, self.name, quiet=True))
        try:
            return side_file.still_true(self.layout, quiet.items(["speaker"]))
        except DataError as fault:
            if not self.skips.permissive or isinstance(fault, ReplacedError):
                raise
            log.warn(f"The side tables are left out: {fault}")
            return {}

    def advice_on_absent(self, field: str) -> str | None:
        first = next(peek_items(self.read(None, ())), None)
        if manifest := first and first.manifest(field):
            outside = "its cuts point outside; pack them with shar-pack"
            return "its shards are missing" if manifests.is_stub(manifest) else outside
        return advice_on_pending(self.folders[-1]) if self.folders else None


def _unpickled(layout: Layout, permissive: bool, corrected: bool) -> SharSource:
    """The original has told and counted any shards that are lost."""
    with log.collecting():
        source = SharSource(layout, Skips(permissive, layout.name), corrected)
    source.skips.count = 0
    return source


def _is_worth_streaming(wanted: list[int]) -> bool:
    return (
        len(wanted) >= _SHORTEST_STREAM and wanted[-1] < _SPARSEST_STREAM * len(wanted) and wanted == sorted({*wanted})
    )
