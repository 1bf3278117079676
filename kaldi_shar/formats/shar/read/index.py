"""The keys of one Shar set and their positions, from its saved index or else from its cuts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat

from kaldi_shar.errors import DataError, ReplacedError, replaced
from kaldi_shar.formats.shar import saved_values
from kaldi_shar.formats.shar.layout import Layout, ShardFile, list_shards
from kaldi_shar.formats.shar.read import saved_index
from kaldi_shar.formats.shar.read.entries import NumberedLine, entries, parse_key, readable_count
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import Output
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_MOST_KEYS_HELD = 2_000_000  # A larger set lists its keys from the cuts, which takes longer and no memory.


def stamp(shard: ShardFile) -> tuple[int, int]:
    """The size and the CRC-32 of a cuts file, by which an index notices a change. gzip has the CRC at its end."""
    file = shard.open()
    if file.read(0, 2) == b"\x1f\x8b":
        return file.size, int.from_bytes(file.read(max(0, file.size - 8), 4), "little")
    return file.size, file.crc()


def _saved_index_of(layout: Layout) -> saved_index.SavedIndex | None:
    return layout.index_file and saved_index.read(layout.index_file.open)


def lost_shards(layout: Layout, index: saved_index.SavedIndex | None = None) -> str | None:
    """A message if the index lists shards that are gone. Nothing else shows a shard lost from every field at once."""
    index = index or _saved_index_of(layout)
    present = {shard.name for shard in layout.cuts}
    if gone := [entry[0] for entry in (index.about if index else ()) if entry[0] not in present]:
        return (
            f"{layout.name} has lost {log.examples(gone, len(gone))} since it was written; "
            "restore the shards, or run shar-index if they were removed on purpose"
        )
    return None


class SetIndex:
    """The keys of one set and their positions, from the saved index, or else from one reading of the cuts.

    With `permissive`, a damaged cut is not an error here. It keeps its position, and its key is unknown
    unless the saved index has it.
    """

    def __init__(self, layout: Layout, permissive: bool = False) -> None:
        self.layout = layout
        self.permissive = permissive
        self._index = _saved_index_of(layout)
        self._checked = False
        self._indexed = 0
        self._sizes: list[int] | None = None
        self._positions: KeyIndex | None = None

    def count_lost_items(self, skips: Skips) -> None:
        """Raise, or under `p` count the items, if the saved index lists shards that are gone."""
        if self._index and (lost := lost_shards(self.layout, self._index)):
            present = {shard.name for shard in self.layout.cuts}
            if {shard.name for shard in list_shards(self.layout.folders[0]).get("cuts", ())} != present:
                raise replaced(self.layout.name)
            skips.add(DataError(lost), sum(entry[3] for entry in self._index.about if entry[0] not in present))

    def _valid_index(self) -> saved_index.SavedIndex | None:
        if self._index and not self._checked:
            cuts, about = self.layout.cuts, self._index.about
            # Over a network, sizes stand in for the CRCs, which would cost a request for each shard.
            if [entry[:2] for entry in about] != [(shard.name, shard.size) for shard in cuts] or (
                not is_url(cuts[0].path) and [entry[1:3] for entry in about] != [stamp(shard) for shard in cuts]
            ):
                self._index = None
            self._indexed = sum(entry[3] for entry in about)
            self._checked = True
        return self._index

    def _lines(self, shard: int) -> Iterator[NumberedLine | None]:
        """The lines of a cuts file. Under `permissive`, None stands for each one that is lost in a damaged file."""
        count = 0
        try:
            for line in entries(self.layout.cuts[shard]):
                count += 1
                yield line
        except DataError as fault:
            if not self.permissive or isinstance(fault, ReplacedError):
                raise
            tag = self.layout.cuts[shard].tag
            fields = [file for files in self.layout.fields.values() for file in files if file.tag == tag]
            total = max(map(readable_count, fields), default=count + 1)
            yield from repeat(None, total - count)

    def _shard_keys(self, shard: int) -> Iterator[str | None]:
        cuts = self.layout.cuts[shard]
        for line in self._lines(shard):
            try:
                key = None if line is None else parse_key(cuts, line)
            except DataError:
                if not self.permissive:
                    raise
                key = None
            yield key

    def has_sizes(self) -> bool:
        """Whether `sizes` needs no reading of the cuts."""
        return self._sizes is not None or self._valid_index() is not None

    def sizes(self) -> list[int]:
        """The number of positions in each shard."""
        if self._sizes is None:
            if index := self._valid_index():
                self._sizes = [entry[3] for entry in index.about]
            else:
                self._sizes = [sum(1 for _ in self._lines(shard)) for shard in range(len(self.layout.cuts))]
        return self._sizes

    def keys(self) -> Iterator[str | None]:
        """The key at each position. Under `permissive`, a damaged cut whose key is unknown gives None."""
        index = self._valid_index()
        if index and self._indexed <= _MOST_KEYS_HELD:
            keys: list[str | None] = [None] * self._indexed
            with suppress(DataError, IndexError):  # The cuts can stand in for a damaged index.
                for key, position in index.items():
                    keys[position] = key
                if None not in keys:
                    return iter(keys)
        return chain.from_iterable(map(self._shard_keys, range(len(self.layout.cuts))))

    def scan(self) -> KeyIndex:
        """Each key's position, from the cuts."""
        if self._positions is None:
            cuts = self.layout.cuts
            self._positions, self._sizes = _number_keys((cuts[at], self._shard_keys(at)) for at in range(len(cuts)))
            self._index = None
        return self._positions

    def position(self, key: str) -> int | None:
        if index := self._valid_index():
            try:
                if (position := index.get(key)) is None or position in range(self._indexed):
                    return position
            except DataError:
                pass
        return self.scan().get(key)

    def sorted_items(self) -> Iterator[tuple[str, int]]:
        done = 0
        if index := self._valid_index():
            try:
                for item in index.items():
                    yield item
                    done += 1
                return
            except DataError:
                pass
        yield from islice(self.scan().sorted_items(), done, None)


def _number_keys(shards: Iterable[tuple[ShardFile, Iterable[str | None]]]) -> tuple[KeyIndex, list[int]]:
    positions = KeyIndex()
    sizes = []
    position = 0
    for shard, keys in shards:
        start = position
        for key in keys:
            if key is None:
                positions.add_gap()
            elif positions.add(key) != position:
                number = next(islice(entries(shard), position - start, None))[0]
                raise repeated_key().at(f"{shard.path}, line {number}, key {key}")
            position += 1
        sizes.append(position - start)
    return positions, sizes


def keys_in_cuts(cuts: ShardFile) -> Iterable[str]:
    return saved_values.keys_of(cuts) or (parse_key(cuts, line) for line in entries(cuts))


def scan_keys(cuts: Iterable[ShardFile]) -> tuple[KeyIndex, list[int]]:
    """Each key's position, and each shard's count. A repeated key is an error."""
    return _number_keys((shard, keys_in_cuts(shard)) for shard in cuts)


def write_index(
    output: Output, cuts: Mapping[str, ShardFile], positions: Iterator[tuple[str, int]], sizes: Sequence[int]
) -> None:
    """Index the cuts files, given under the names that they will have. `positions` come in the order of their keys."""
    about = [(name, *stamp(shard), size) for (name, shard), size in zip(cuts.items(), sizes, strict=True)]
    saved_index.write(output, positions, about)
