"""A set that is being written, in parts that appear together or not at all.

Every write goes through a Sink: `begin` gives its encoder, `part` takes the encoded items, and `commit` publishes them.
`convert` does that for a whole Source, and `ItemWriter` for items that a program hands over one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Form, Record
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import ExistsError, UsageError
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.source import Fields, Source, sizes_of_runs
from kaldi_shar.specifier import Specifier
from kaldi_shar.support import log
from kaldi_shar.support.closing import Kept

if TYPE_CHECKING:
    from kaldi_shar.streams.transaction import Transaction

Encoder = Callable[[Item], EncodedItem]


class Purpose(Enum):
    """What a write does to the set that is there. Where there is none, each makes a new one.

    With mode=append, the items of the first two go after those that are there.
    """

    CREATE = "a whole set"  # The items are all of the new set.
    ADD_FIELDS = "fields"  # The items have values by key: a table, users' samples, or a function's results.
    ADD_SHARDS = "shards"  # The items fill numbered shards, among those of other writers.


class TableValues(NamedTuple):
    """The type of a table's values, and Kaldi's compression method for them, or 0 for none."""

    kind: Kind[object]
    method: int = 0


class Writing(NamedTuple):
    """What a caller can tell a format beyond the specifier.

    Attributes:
        table: For one table, its values. Each item then has one field, which may be in any encoding of that type.
        function: For the results of a function, a label that names it and its work.
        keep_outside: Whether a cut goes on pointing at data in outside files that is not copied.
        resumable: Whether finished parts outlive a failure.
        resume: Whether to take up such parts of an earlier run.
        origin: A label that stands for the sources, by which such parts are found among those of other appends.
        skip_existing: Whether an append passes over the keys that are not new.
        link: Whether to point at payloads where they lie, in a format that can.
        speaker_prefix: Whether keys start with their speaker, in a format that sorts by both.
        compress: Whether to compress features, in a format that has no codecs.
        segments: Whether to put segments back into their recordings. None does so if a side table needs it.
    """

    codecs: Codecs = Codecs()
    purpose: Purpose = Purpose.CREATE
    table: TableValues | None = None
    function: str = ""
    keep_outside: bool = True
    resumable: bool = False
    resume: bool = False
    origin: str = ""
    skip_existing: bool = False
    link: bool = False
    speaker_prefix: bool = False
    compress: bool = False
    segments: bool | None = None


class Receipt(NamedTuple):
    """A finished part: the number of its items, the paths of its files, and how it stores each field."""

    items: int
    files: Sequence[str] = ()
    fields: Mapping[str, str] = {}


class PartWriter:
    """Writes one part from the encoder's results.

    It is pickled to a worker before its first `write`, so open no file in `__init__`.

    Attributes:
        takes_bursts: Whether items may be encoded ahead, since their cuts and notes hold none of a user's objects.
    """

    takes_bursts = False

    def write(self, encoded: EncodedItem) -> None:
        raise NotImplementedError

    def close(self) -> Receipt:
        raise NotImplementedError

    def abort(self) -> None:
        pass


class Sink:
    """A format gives `begin`, `part`, `commit` and `abort`. Exactly one of `commit`, `keep` and `abort` ends it.

    Attributes:
        adds_fields: Whether the format has a purpose ADD_FIELDS of its own. If not, values by key make a new set.
        form: How a table's values are stored, in a format that `adds_fields`.
        work_path: A folder that other processes can write parts into. With None, there is one part, written here.
        part_size: The items in each part, or 0 for all in one.
        encodes_in_parallel: Without `work_path`, whether to spread encoding over the cores. Its results must pickle.
        may_be_empty: Whether having no items is no mistake, as for one job of an array.
        finished: The count of items, if resuming found that nothing is left to do.
        keeps_side_tables: Whether it stores the source's side tables.
        dropped: How many items `p` has left out because the target has no place for their keys.
    """

    adds_fields = False
    form: Form | None = None
    work_path: str | None = None
    part_size = 0
    encodes_in_parallel = False
    may_be_empty = False
    keeps_side_tables = False
    finished: int | None = None
    dropped = 0

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        self.spec, self.writing = spec, writing

    def check_may_replace(self, folder: str, owned: Collection[str], is_rerun: bool = False, noun: str = "") -> None:
        """The one rule for replacing the files that the format owns in the target: only if the user said so.

        Writing the same fields again, with nothing else lost, needs no permission. `is_rerun` says that this is so.
        `noun` describes the files, where their names would not.
        """
        is_by_key = self.writing.purpose is Purpose.ADD_FIELDS
        if not owned or (is_by_key and is_rerun):
            return
        held = f"{folder} already holds {noun or log.examples(sorted(owned), len(owned))}"
        if is_by_key and not self.adds_fields:  # Here mode=replace would cost the set all its other fields.
            raise ExistsError(f"{held}, and {self.spec.container}: cannot gain fields; write elsewhere, or use shar:")
        if self.spec.mode != "replace":
            remedy = "mode=replace" if is_by_key else "--overwrite"
            more = f"add to it with {'mode=append' if is_by_key else '--append'}, " if self.spec.format.appends else ""
            raise ExistsError(f"{held}; {more}replace that with {remedy}, or write elsewhere")

    def has_key(self, key: str) -> bool:
        """Whether the set that is to gain fields has this key."""
        return False

    def is_new(self, key: str) -> bool:
        """Whether the set that is appended to has never had this key."""
        return True

    def begin(self, source: Source, fields: Fields) -> Encoder:
        """A function that encodes one item, and that pickles.

        Do in it all that can fail for one item, so that `p` can skip the item before any of it is written.
        """
        raise NotImplementedError

    def encoder(self, source: Source, fields: Fields) -> Encoder:
        """What `begin` gives. For a format that only makes whole sets, it first checks the values that come by key."""
        encode, table = self.begin(source, fields), self.writing.table
        if self.writing.purpose is not Purpose.ADD_FIELDS or self.adds_fields:
            return encode
        if table and table.method:
            raise UsageError(f"{self.spec.source} has no compression for a table; write it to ark:, shar: or tar:")
        return partial(_encode_values, encode, table and table.kind)

    def fields_to_read(self, source: Source, fields: Fields) -> Fields:
        """What the encoder needs of each item in order to write `fields`. It is asked after `begin`."""
        return fields

    def admit(self, encoded: EncodedItem) -> bool:
        """Check an item that is written in this process against those before it. False if `p` drops it.

        Nothing has been written of an item that is refused, so a program may go on with the next.
        """
        return True

    def size_of_next_part(self) -> int:
        """How many items the next part takes when they come one by one. Ask once its first item is admitted."""
        return self.part_size

    def part_sizes(self, source: Source) -> list[int]:
        count = source.count()
        return sizes_of_runs(count, self.part_size or count or 1) or [0]

    def part(self, number: int) -> PartWriter:
        raise NotImplementedError

    def run_writer(self) -> Callable[[Run], None] | None:
        """A function that writes many small records of an archive as they are, if the format is an archive."""
        return None

    def commit(self, receipts: Sequence[Receipt]) -> int | None:
        """Publish the parts, of which there may be none. Returns the number of items if the receipts do not tell."""
        raise NotImplementedError

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        """End without publishing, and set the parts aside. None if the target has no place for that, as a pipe."""
        self.abort()
        return None

    def abort(self, keep_work: bool = False) -> None:
        """`keep_work` says that some parts are finished, and could be resumed."""
        raise NotImplementedError


def table_record(item: Item) -> Record:
    """The value of an item of a table."""
    (field,) = item.fields
    return item.payload(field)


def _encode_values(encode: Encoder, kind: Kind[object] | None, item: Item) -> EncodedItem:
    from kaldi_shar.codecs.typed import as_field

    return encode(item._replace(fields={field: as_field(item.payload(field), kind) for field in item.fields}))


class StagedSink(Sink):
    """A sink whose parts wait in the work folder of a transaction. Call `stage_in` while opening it."""

    def stage_in(self, transaction: Transaction) -> None:
        self._transaction, self.work_path = transaction, transaction.path

    def abort(self, keep_work: bool = False) -> None:
        if keep_work:
            self._transaction.abort()
        else:
            self._transaction.close()
