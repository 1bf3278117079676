"""The base of formats that list their items in a file: a data directory, a manifest, a script."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property

from kaldi_shar.codecs.record import place
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_index import KeyIndex, Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import ITEM_FAULTS, Fields, Source, sizes_of_runs
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.names import is_url
from kaldi_shar.support.skips import Skips

RUN_SIZE = 1000  # Such a format has no shards, so runs of this many items stand in for them.
_MEASURED = 16  # The most MeasuredFiles that are opened before a copy.
_RXFILENAME = re.compile(r"(.*?)(?::([0-9]+))?(?:\[[0-9:, ]*\])?", re.S)


def file_of(rxfilename: bytes) -> tuple[str, int]:
    """The path and the offset in a line of a script."""
    match = _RXFILENAME.fullmatch(os.fsdecode(rxfilename))
    return (match[1], int(match[2] or 0)) if match else ("", 0)


class RequiredFile(str):
    """Marks a path among a source's `input_files` as one that `check_files` looks for before a long copy."""


class MeasuredFile(RequiredFile):
    """A RequiredFile whose row states a length or a channel, which only opening the file can confirm."""


def check_files(source: Source, fields: Fields) -> None:
    """Before long work, raise the fault of the first item whose recording is missing.

    The only sound files that this opens are a few MeasuredFiles, from all over the set.
    """
    wants_audio = fields is None or "recording" in fields
    if not (source.decodes and source.seekable and wants_audio) or source.skips.permissive:
        return
    last, count = None, source.count()
    measured: list[int] = []
    for position in range(count):
        for path in source.input_files(position):
            if isinstance(path, RequiredFile) and path != last and not is_url(path) and not os.path.isfile(path):
                source.at(position, ["recording"])
            if isinstance(path, MeasuredFile) and position * _MEASURED >= len(measured) * count:
                measured.append(position)
            last = path
    for position in measured:
        source.at(position, ["recording"])


class ListedSource(Source):
    """Call `add` for each item while opening, then `end_listing`, and give `item`."""

    decodes = True

    def __init__(self, name: str, skips: Skips) -> None:
        super().__init__(name, skips)
        self._rows = RowStore()
        self._seen: Seen | None = None
        self._recordings, self._recording_of = KeyIndex(), array("i")

    def item(self, key: str, row: bytes, fields: Fields) -> Item:
        """The item that a row stands for. Payloads should stay unread, or DEFERRED."""
        raise NotImplementedError

    def add(self, key: str, row: bytes, recording: str | None = None) -> None:
        """`row` is whatever `item` needs. Give a `recording` where several items may be cut from one.

        A repeated key raises DataError, which the caller puts a place on and gives to `skips.add`.
        """
        self._seen = self._seen or Seen()
        if not self._seen.add(key):
            raise repeated_key()
        self._rows.add(key_bytes(key) + b"\0" + row)
        self._recording_of.append(-1 if recording is None else self._recordings.add(recording))

    def has_listed(self, key: str) -> bool:
        """Whether an item has this key. It can be asked only before `end_listing`."""
        return self._seen is not None and key in self._seen

    def end_listing(self) -> None:
        """Call this after the last `add`."""
        self._seen = None

    def row(self, position: int) -> tuple[str, bytes]:
        key, _, row = self._rows[position].partition(b"\0")
        return key_text(key), row

    def first_position(self, key: str) -> int:
        """For the message about a repeated key. It reads every row, which is too slow to do for each of many."""
        return next(position for position, other in enumerate(self.keys()) if other == key)

    def count(self) -> int:
        return len(self._rows)

    def shard_sizes(self) -> list[int]:
        return sizes_of_runs(self.count(), RUN_SIZE)

    def at(self, position: int, fields: Fields = None) -> Item:
        key, row = self.row(position)
        try:
            return self.item(key, row, fields)
        except ITEM_FAULTS as fault:
            raise fault.at(place(self.name, key)) from None
        finally:  # After a fault too, which `p` would otherwise skip.
            self.check_not_replaced(position)

    def keys(self) -> Iterator[str]:
        batches = self._rows.batches() if self.count() else iter(())
        return (key_text(row[: row.index(0)]) for batch in batches for row in batch)

    def _index(self) -> KeyIndex:
        positions = KeyIndex()
        for position, key in enumerate(self.keys()):
            if positions.add(key) != position:
                raise repeated_key().at(place(self.name, key))
        return positions

    @cached_property
    def _positions(self) -> KeyIndex:
        return self._index()

    def prepare(self) -> None:
        self.position("")

    def position(self, key: str) -> int | None:
        return self._positions.get(key)

    def shared_inputs(self) -> Sequence[int] | None:
        first = array("q", [-1]) * len(self._recordings)  # For each recording, the position of its first item.
        costly: dict[int, bool] = {}  # For each one that has a second item.
        for position, number in enumerate(self._recording_of):
            if number >= 0 and first[number] < 0:
                first[number] = position
            elif number >= 0 and number not in costly:
                costly[number] = not self.is_cheap_to_cut(position)
        if not any(costly.values()):
            return None
        return array("q", (number if costly.get(number) else -1 for number in self._recording_of))

    def state(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        import hashlib

        digest = hashlib.sha256(b"%d" % self.count())
        for batch in self._rows.batches():
            digest.update(b"".join(batch))
        return digest.hexdigest()
