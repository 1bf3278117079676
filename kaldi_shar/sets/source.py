"""A set that is being read: items in order, by position and by key."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, NamedTuple, SupportsIndex, TypeVar

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import DataError, KaldiSharError, MissingKeyError, StreamError, UsageError, replaced
from kaldi_shar.model.item import Item
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.support import advice
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from kaldi_shar.model.side_tables import SideTables

_T = TypeVar("_T")
Fault = KaldiSharError  # It takes the place of an item that cannot be read.
ITEM_FAULTS = (DataError, StreamError, MissingKeyError)  # What may be one item's fault. Any other error stops the work.
FieldType = Literal["payload", "json"]  # Audio or an array, or a small value.
Fields = Collection[str] | None  # None is all of them.
Positions = Sequence[int] | None  # None is all of them, in order.
LINES = ".lines"  # A field that only `has_lines` sources give, and only when asked: each Kaldi table's line, by file.
SPLIT = "split"  # The field that tells which of a folder's several splits an item is in.
Entries = Iterator[tuple[int, Item | Fault]]
MemberFn = Callable[[str], "tuple[str, str] | None"]


class Reading(NamedTuple):
    """What a caller can tell a format beyond the specifier.

    Attributes:
        member_fn: For tars, a function from a member's name to its key and field.
        kind: For a format with one field, the type of its values, if that is known.
        field_name: What to call that one field, in place of its common name.
        as_table: Whether that field is read as Kaldi reads a table: once in order, or by key, trusting `s` and `cs`.
        wanted: For such a table, a test of keys. A format may pass over the others unread.
        include: Fields that the user asked for, which the format might not offer by itself.
        exclude: Fields that will not be read, so that their files need not be in order.
        shards_by_set: What an earlier reader's `shards_by_set` was. Each set is read as it was then, before appends.
        timed: Whether arrays must carry their `timing` even where the audio that tells it is not among the fields read.
        in_pieces: Whether items will be cut, so that each may be asked for many times.
    """

    member_fn: MemberFn | None = None
    kind: Kind[object] | None = None
    field_name: str | None = None
    as_table: bool = False
    wanted: Callable[[str], bool] | None = None
    include: Collection[str] = ()
    exclude: Collection[str] = ()
    shards_by_set: Sequence[int] = ()
    timed: bool = False
    in_pieces: bool = False


ValueList = Sequence[object]  # A value for each of some items. None stands for one that an item lacks.


def picked(values: Sequence[_T], places: Sequence[int]) -> Sequence[_T]:
    """The values at these places, with no copy if the places are the range of all."""
    return values if places == range(len(values)) else list(map(values.__getitem__, places))


class NotSaved(Exception):
    """These values can only be had from the items."""


class SavedColumns:
    """The small values of `size` items, as a format has saved them. Each method gives what the items' Rows would give.

    Any may raise NotSaved.
    """

    size: int

    def get(self, name: str, is_presence: bool = False) -> ValueList:
        """The values of a name. With `is_presence`, audio and arrays count too, and only None means something."""
        raise NotImplementedError

    def implied(self, name: str, opens_payloads: bool = True) -> ValueList:
        """One of `named_values.IMPLIED`. With `opens_payloads=False`, a value that needs one opened is None."""
        raise NotImplementedError

    def small_values(self) -> dict[str, ValueList]:
        """As `Row.values`."""
        raise NotImplementedError

    def stored(self) -> dict[str, ValueList]:
        """What each field holds, also one in the cut: a StoredRecord for audio or an array, or else the JSON value."""
        raise NotImplementedError

    def payload_names(self) -> Collection[str]:
        """The audio and arrays that the cuts list."""
        raise NotImplementedError


class Source:
    """A format gives `shard_sizes`, `at` and `position`, and overrides the rest where it has a quicker way.

    Positions count from 0 with no gaps, and a damaged item keeps its position. A source that is not `seekable`, such
    as a pipe, has only `read` with no positions, and `find`. Threads and forked children can share a source, and a
    pickled one opens again where it is unpickled.

    Attributes:
        name: The source as messages name it.
        skips: What `p` does with a fault. The source itself adds only those that belong to no position.
        schema: The fields that are stored beside the cuts. None if each item shows its own, as in a tar.
        only_field: The field of a source that was opened `as_table` and has no other. Each item has its value.
        is_sorted: Whether the user has promised that the keys are in order.
        decodes: Whether reading takes enough work to be worth several processes.
        folders: The folders that it lists its items from.
        left_out: What the source holds that is no part of any item.
        withheld: The fields that a view has taken out because they have become false.
        mixed_splits: The splits that it holds, if there are several and no `where=` has spoken of them.
        shard_count: The number of shards, where the format counts them.
        has_lines: Whether the field LINES describes each item whole, so that a copy need not open its payloads.
        has_saved_values: Whether `saved_columns` is likely to give any.
        list_pins: The files that say where the payloads lie, if those are in other files. See `check_not_replaced`.
    """

    seekable = True
    only_field: str | None = None
    is_sorted = False
    decodes = False
    has_lines = False
    has_saved_values = False
    schema: Mapping[str, FieldType] | None = None
    folders: Sequence[str] = ()
    left_out: Sequence[str] = ()
    withheld: Collection[str] = ()
    mixed_splits: Sequence[str] = ()
    shard_count: int | None = None
    list_pins: Sequence[ListPin] = ()
    reopen: Callable[[], Source] | None = None  # `formats.open_source` sets this for pickling.

    def __init__(self, name: str, skips: Skips) -> None:
        self.name = name
        self.skips = skips

    @staticmethod
    def unlisted(name: str) -> Source:
        """Stands for items that a program will hand over, of which nothing is known ahead."""
        source = Source(name, Skips(False, name))
        source.seekable = False
        return source

    def shard_sizes(self) -> list[int]:
        """How many positions each shard has."""
        raise NotImplementedError

    def at(self, position: int, fields: Fields = None) -> Item:
        """The item at a position, with those of the `fields` that it has. A damaged one raises one of ITEM_FAULTS."""
        raise NotImplementedError

    def position(self, key: str) -> int | None:
        """None if the set lacks the key. A key that is there twice raises DataError."""
        raise NotImplementedError

    def count(self) -> int:
        return sum(self.shard_sizes())

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        """Each position once, with its item or its fault."""
        for position in range(self.count()) if positions is None else positions:
            try:
                item: Item | Fault = self.at(position, fields)
            except ITEM_FAULTS as fault:
                item = fault
            yield position, item

    def saved_columns(self, positions: Sequence[int]) -> SavedColumns:
        """The small values of some items of one shard, with no Item made."""
        raise NotSaved

    def pieces(self) -> Sequence[Source]:
        """The set as small ones, if counting its items would take a pass over them. Workers need no count for these."""
        return ()

    def blocks(self) -> Iterator[Record | Run] | None:
        """The values of the `only_field` in order, with small neighbours as runs. None if the format has no runs."""
        return None

    def prepare(self) -> None:
        """Get ready for look-ups, so that faults show at once and forked children inherit the work."""

    def find(self, key: str, fields: Fields = None) -> Item | None:
        position = self.position(key)
        return None if position is None else self.at(position, fields)

    def keys(self) -> Iterator[str | None]:
        """The key at each position, or None where a fault hides it."""
        return (item.key if isinstance(item, Item) else None for _, item in self.read(None, ()))

    def sorted_positions(self) -> Iterable[int]:
        """In the byte order of the keys."""
        keys = [key_bytes(key or "") for key in self.keys()]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def estimate(self, done: int) -> int | None:
        """Roughly the number of items, for a progress bar, now that `done` have been read in order."""
        return self.count() if self.seekable else None

    def shared_inputs(self) -> Sequence[int] | None:
        """A number for each position: equal for items that are cut from one long recording, and -1 for the others.

        `convert` uses them to decode each recording once. None if no recording is shared.
        """
        return None

    def is_cheap_to_cut(self, position: int) -> bool:
        """False if a piece of the item's recording is known to need a decoding of all of it, or a command's run."""
        return True

    def input_files(self, position: int) -> Iterable[str]:
        """The files, other than its own listing, that an item is read from. Resumed work checks them for changes."""
        return ()

    def recording_files(self) -> Iterable[tuple[str, str]]:
        """The id and the path of each recording that the source itself has named after its file."""
        return ()

    def check_not_replaced(self, position: int) -> None:
        """Raise if an item's `input_files` belong to a set that has replaced this one. Call it after opening them."""
        for pin in self.list_pins:
            if pin.has_changed():
                pin.check(self.input_files(position))

    def state(self) -> str:
        """A digest that changes when the listing of the items does."""
        return ""

    def state_of(self, fields: Fields) -> str:
        """As `state`, but it may stay the same when only other fields change."""
        return self.state()

    def shards_by_set(self) -> list[int]:
        """The number of shards in each set that it reads, if they are of a format that can be appended to."""
        return []

    def side_tables(self) -> SideTables:
        """The tables about its speakers and recordings that are still true. A sink cuts them down to what it wrote."""
        return {}

    def advice_on_absent(self, field: str) -> str | None:
        """A likely reason why a field is not there."""
        return None

    def lies_in(self, folder: str | None) -> bool:
        """Whether writing into this folder would replace what is being read."""
        return folder is not None and os.path.realpath(folder) in map(os.path.realpath, self.folders)

    def finish(self) -> None:
        """The last checks of a reader that met no error."""

    def close(self) -> None:
        pass

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        if self.reopen is None:
            return super().__reduce_ex__(protocol)
        return _reopened, (self.reopen, self.state(), self.list_pins)


def _reopened(reopen: Callable[[], Source], state: str, list_pins: Sequence[ListPin]) -> Source:
    source = reopen()
    source.list_pins = list_pins
    if source.state() != state:
        raise replaced(source.name)
    return source


def check_splits_apart(source: Source) -> None:
    """Call this before a source is copied or trained from, so that a test split never joins the training unasked."""
    if splits := source.mixed_splits:
        one = advice.options(where=f"{SPLIT} == {'train' if 'train' in splits else splits[0]!r}")
        raise UsageError(
            f"{source.name} has the splits {', '.join(splits)}, which would be mixed; choose one with {one}, "
            f"or name all that you want in such an expression"
        )


def good_items(entries: Entries, skips: Skips) -> Iterator[Item]:
    """The items that are not damaged. A fault is raised, or under `p` counted and passed over."""
    for _, item in entries:
        if isinstance(item, Item):
            yield item
        else:
            skips.add(item)


def peek_items(entries: Entries) -> Iterator[Item]:
    """The items, for a look ahead. Faults are passed over, and left for the real reading to report."""
    return (item for _, item in entries if isinstance(item, Item))


def sizes_of_runs(count: int, size: int) -> list[int]:
    """`count` items as runs of `size`, of which the last may be shorter."""
    return [min(size, count - start) for start in range(0, count, size)]


def starts_of(sizes: Iterable[int]) -> list[int]:
    """The first position of each part, and then the total."""
    return list(accumulate(sizes, initial=0))


def locate(starts: Sequence[int], position: int) -> tuple[int, int]:
    """Which part a position is in, and where in it."""
    part = bisect_right(starts, position) - 1
    return part, position - starts[part]
