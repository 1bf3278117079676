"""A set that is being written, in parts that appear together or not at all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Encoded
from kaldi_shar.model.item import Item
from kaldi_shar.sets.source import Fields, Source, sizes_of_runs
from kaldi_shar.streams.transaction import Transaction
from kaldi_shar.support.closing import Publishing


class Writing(NamedTuple):
    """What a caller can tell a format beyond the specifier.

    Attributes:
        keep_outside: Whether a cut goes on pointing at data in outside files that is not copied.
        resumable: Whether finished parts outlive a failure.
        resume: Whether to take up such parts of an earlier run.
        link: Whether to point at payloads where they lie, in a format that can.
        speaker_prefix: Whether keys start with their speaker, in a format that sorts by both.
        compress: Whether to compress features, in a format that has no codecs.
        segments: Whether to put segments back into their recordings. None does so if a side table needs it.
    """

    codecs: Codecs = Codecs()
    keep_outside: bool = True
    resumable: bool = False
    resume: bool = False
    link: bool = False
    speaker_prefix: bool = False
    compress: bool = False
    segments: bool | None = None


class Receipt(NamedTuple):
    """A finished part: the number of its items, and the paths of its files."""

    items: int
    files: Sequence[str] = ()


class PartWriter:
    """Writes one part from the encoder's results.

    It is pickled to a worker before its first `write`, so open no file in `__init__`.
    """

    def write(self, encoded: Any) -> None:
        raise NotImplementedError

    def close(self) -> Receipt:
        raise NotImplementedError

    def abort(self) -> None:
        pass


class Sink:
    """Exactly one of `commit` and `abort` ends it.

    Attributes:
        work: A folder that other processes can write parts into. With None, there is one part, written here.
        part_size: The items in each part, or 0 for all in one.
        encodes_in_parallel: Without `work`, whether to spread encoding over the cores. Its results must then pickle.
        may_be_empty: Whether having no items is no mistake, as for one job of an array.
        finished: The count of items, if resuming found that nothing is left to do.
        keeps_side_tables: Whether it stores the source's side tables.
    """

    work: str | None = None
    part_size = 0
    encodes_in_parallel = False
    may_be_empty = False
    keeps_side_tables = False
    finished: int | None = None

    def fields_to_read(self, source: Source, fields: Fields) -> Fields:
        """What the encoder needs of each item in order to write `fields`. It is asked after `begin`."""
        return fields

    def begin(self, source: Source, fields: Fields) -> Callable[[Item], Any]:
        """A function that encodes one item, and that pickles.

        Do in it all that can fail for one item, so that `p` can skip the item before any of it is written.
        """
        raise NotImplementedError

    def part_sizes(self, source: Source) -> list[int]:
        count = source.count()
        return sizes_of_runs(count, self.part_size or count or 1) or [0]

    def part(self, number: int) -> PartWriter:
        raise NotImplementedError

    def commit(self, receipts: Sequence[Receipt]) -> int | None:
        """Publish the parts. Returns the number of items if that differs from the receipts' total."""
        raise NotImplementedError

    def abort(self, keep_work: bool = False) -> None:
        """`keep_work` says that some parts are finished, and could be resumed."""
        raise NotImplementedError


class StagedSink(Sink):
    """A sink whose parts wait in the work folder of a transaction. Call `stage_in` while opening it."""

    def stage_in(self, transaction: Transaction) -> None:
        self._transaction, self.work = transaction, transaction.path

    def abort(self, keep_work: bool = False) -> None:
        if keep_work:
            self._transaction.abort()
        else:
            self._transaction.close()


class SampleSink(Publishing):
    """What SampleWriter writes through: fields by key, into a set that may already exist."""

    def encode(self, key: str, field: str, value: Any) -> tuple[str, Encoded]:
        """The name that a user's value is stored under, and its payload. Nothing is written yet."""
        raise NotImplementedError

    def write(self, key: str, fields: Mapping[str, Encoded]) -> None:
        raise NotImplementedError
