"""What two sets share: the work of shar-overlap. It holds a 64-bit hash of each value, and the keys on the disk."""

from __future__ import annotations

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs.audio.decode import header_info
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import StoredRecord, ValueRecord
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.model.edits.changed_cut import original_name
from kaldi_shar.model.item import Item
from kaldi_shar.sets.digests import digest_of
from kaldi_shar.sets.named_values import SPEAKER_NAMES, Row, fields_for, getter
from kaldi_shar.sets.row_runs import RunReader
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import Fault, Source
from kaldi_shar.sets.views.base import Selection
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.progress import progress
from kaldi_shar.text.error_rates import normalized
from kaldi_shar.tools.looking import aligned, chosen_items, specifier_for

USUAL = ("key", "speaker", "recording_id", "text", "recording")
_AUDIO = "recording"
_EXAMPLES, _SHOWN_LETTERS = 3, 60
_MARKED_BY_SPEED = (
    "key",
    "recording_id",
    *SPEAKER_NAMES,
)  # A copy at another speed has sp0.9- or the like before these.
# Under these names are the hashes of each recording's rate, channels and length. No field starts with a space.
_DECODED, _UNREAD = " decoded", " unread"

_Positions = NDArray[np.uint32]
_Found = tuple[str, list[tuple[str, int]]]  # An item's key, and each hash with its name.


def _hash(text: str, name: str = "") -> int:
    """Corpora differ in where they put spaces into a transcript, as in Chinese or for a hyphen."""
    text = text.replace(" ", "") if name == "text" else text
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def _values(name: str, row: Row) -> list[str]:
    """What is compared. An item may have several speakers, and a text in each supervision beside its whole one."""
    if name in SPEAKER_NAMES:
        values: Sequence[object] = row.speakers()
    elif name == _AUDIO or (value := getter(name)(row)) is None:
        return [digest.hex()] if name != "text" and (digest := digest_of(name, row)) else []
    elif name == "text":
        supervisions = row.item.cut["supervisions"] if row.item.cut else []
        parts = [one.get("text") or "" for one in supervisions] if len(supervisions) > 1 else []
        return [text for text in dict.fromkeys(normalized(str(part)) for part in (value, *parts)) if text]
    else:
        values = [value]
    return [original_name(str(one)) if name in _MARKED_BY_SPEED else str(one) for one in values if one != ""]


def _audio_hashes(row: Row, can_wait: bool) -> list[tuple[str, int]]:
    """A file whose header tells its length is decoded later, and only if the other set has audio of that length."""
    record = row.item.value(_AUDIO) if _AUDIO in row.item.fields else None
    if record is None:
        return []
    is_file = type(record) is StoredRecord and record.encoding == "audio"
    if can_wait and is_file and (info := header_info(cast(StoredRecord, record).data)) and info.samples:
        return [(_UNREAD, _hash(str(info)))]
    samples = WAVE.decode(record)
    decoded = Row(Item(record.key, {_AUDIO: ValueRecord(record.key, samples, record.origin)}))
    return [(_DECODED, _hash(str(samples.info))), *((_AUDIO, _hash(one)) for one in _values(_AUDIO, decoded))]


def _found_in(names: Sequence[str], can_wait: bool, row: Row) -> _Found:
    hashes = [(name, _hash(value, name)) for name in names if name != _AUDIO for value in _values(name, row)]
    return row.item.key, hashes + (_audio_hashes(row, can_wait) if _AUDIO in names else [])


class _Hashes(NamedTuple):
    """The hashes of one name, each with the position of its item."""

    positions: array[int]
    hashes: array[int]

    def arrays(self) -> tuple[_Positions, NDArray[np.uint64]]:
        return np.frombuffer(self.positions, np.uint32), np.frombuffer(self.hashes, np.uint64)


def _among(values: NDArray[np.unsignedinteger], others: NDArray[np.unsignedinteger]) -> NDArray[np.bool_]:
    """As `np.isin`, in a third of its memory."""
    ordered = np.sort(others)
    return (
        ordered.take(ordered.searchsorted(values), mode="clip") == values
        if len(others)
        else np.zeros(len(values), bool)
    )


def _no_hashes() -> _Hashes:
    return _Hashes(array("I"), array("Q"))


class _Side:
    """One of the sets, once it has been read."""

    def __init__(self, source: Source, names: Sequence[str], workers: Workers) -> None:
        self.source, self._workers = source, workers
        self.keys = RowStore()
        self.by_name: defaultdict[str, _Hashes] = defaultdict(_no_hashes)
        for position, found in enumerate(self._read(source, list(dict.fromkeys(["key", *names])), source.seekable)):
            self.keys.add(key_bytes(found[0]) if found else b"")
            self._note(position, found[1] if found else [])

    def _read(self, source: Source, names: Sequence[str], can_wait: bool) -> Iterator[_Found | None]:
        of_row, fields = partial(_found_in, names, can_wait), fields_for(source, names, names)
        with closing(RunReader(of_row, list).read_by_position(source, fields, self._workers)) as runs:
            for found in progress((found for run in runs for found in run), source.estimate):
                if isinstance(found, Fault):
                    source.skips.add(found)
                yield None if isinstance(found, Fault) else found

    def _note(self, position: int, hashes: Sequence[tuple[str, int]]) -> None:
        for name, value in hashes:
            found = self.by_name[name]
            found.positions.append(position)
            found.hashes.append(value)

    def has(self, name: str) -> bool:
        return any(self.by_name[one].hashes for one in ((_DECODED, _UNREAD) if name == _AUDIO else (name,)))

    def read_audio_as_long_as_in(self, other: _Side) -> None:
        positions, lengths = self.by_name[_UNREAD].arrays()
        theirs = np.concatenate([other.by_name[name].arrays()[1] for name in (_DECODED, _UNREAD)])
        if chosen := array("I", positions[_among(lengths, theirs)].tobytes()):
            view = Selection(self.source, lambda _: chosen)
            for position, found in zip(chosen, self._read(view, [_AUDIO], can_wait=False), strict=True):
                self._note(position, [pair for pair in (found[1] if found else []) if pair[0] == _AUDIO])

    def having(self, name: str, hashes: NDArray[np.uint64]) -> _Positions:
        """The positions of the items that have any of these, and of those items at all their speeds."""
        positions, own = self.by_name[name].arrays()
        every, originals = self.by_name["key"].arrays()
        return every[_among(originals, originals[_among(every, positions[_among(own, hashes)])])]

    def first_with(self, name: str, value: np.uint64) -> int:
        positions, own = self.by_name[name].arrays()
        return int(positions[np.argmax(own == value)])

    def shown(self, name: str, value: np.uint64) -> str:
        """The small value that has this hash, if the set can be read again."""
        source, position = self.source, self.first_with(name, value)
        if not source.seekable or name in ("key", _AUDIO):
            return ""
        row = Row(source.at(position, fields_for(source, [name])), source, position)
        is_small = name == "speaker" or getter(name)(row) is not None
        text = next((one for one in _values(name, row) if _hash(one, name) == int(value)), "") if is_small else ""
        return text if len(text) <= _SHOWN_LETTERS else text[:_SHOWN_LETTERS] + "..."


class Shared(NamedTuple):
    """What the sets share of one name: how many values, the positions of the items in each, and some examples.

    `lacking` names a set that has no such values.
    """

    name: str
    values: int
    in_first: _Positions
    in_second: _Positions
    examples: list[list[str]]
    lacking: str


def _shared(name: str, first: _Side, second: _Side) -> Shared:
    own, others = first.by_name[name].arrays()[1], second.by_name[name].arrays()[1]
    in_order = own[_among(own, others)]
    common, places = np.unique(in_order, return_index=True)
    examples = [
        [
            name,
            *(key_text(side.keys[side.first_with(name, value)]) for side in (first, second)),
            first.shown(name, value) or second.shown(name, value),
        ]
        for value in in_order[np.sort(places)[:_EXAMPLES]]
    ]
    lacking = " and ".join(letter for letter, side in (("A", first), ("B", second)) if not side.has(name))
    return Shared(name, len(common), first.having(name, common), second.having(name, common), examples, lacking)


class Overlap(NamedTuple):
    shared: list[Shared]
    counts: tuple[int, int]  # Of the items in each set.
    first_keys: RowStore

    def positions(self) -> _Positions:
        """Those of the first set's items that share anything."""
        return np.unique(np.concatenate([one.in_first for one in self.shared]))

    def lines(self) -> Iterator[str]:
        rows = [["by", "shared", "items of A", "items of B", ""]]
        for one in self.shared:
            sizes = zip((len(one.in_first), len(one.in_second)), self.counts, strict=True)
            cells = [f"{one.values:,}", *(f"{size:,} of {count:,}" for size, count in sizes), ""]
            rows.append([one.name, *(["-", "-", "-", f"none in {one.lacking}"] if one.lacking else cells)])
        yield from aligned(rows, "<>>><")
        if examples := [row for one in self.shared for row in one.examples]:
            yield ""
            yield from aligned([["example", "in A", "in B", "value"], *examples], "<<<<")


def overlap(first_name: str, second_name: str, by: Sequence[str], workers: Workers) -> Overlap:
    """The names are rspecifiers, folders or files. With no `by`, the usual names are compared where both have them."""
    names = list(dict.fromkeys(by or USUAL))
    with chosen_items(specifier_for(first_name, ())) as one, chosen_items(specifier_for(second_name, ())) as other:
        first, second = sides = _Side(one, names, workers), _Side(other, names, workers)
        for side in sides:
            if not side.has("key"):
                raise DataError(f"{side.source.name} has no items to compare; check it, and any key lists and filters")
            if absent := next((name for name in by if not side.has(name)), None):
                raise UsageError(
                    f"no item of {side.source.name} has a value named {absent}; see the names with shar-info"
                )
        first.read_audio_as_long_as_in(second)
        second.read_audio_as_long_as_in(first)
        counts = len(first.by_name["key"].hashes), len(second.by_name["key"].hashes)
        return Overlap([_shared(name, first, second) for name in names], counts, first.keys)
