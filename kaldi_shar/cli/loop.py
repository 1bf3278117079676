"""The read, apply, write and count loop that the table commands share."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from kaldi_shar.api.tables.records import RecordReader, RecordWriter
from kaldi_shar.cli.command import Unsuccessful
from kaldi_shar.codecs.arrays import MATRIX, Floats
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record, ValueRecord
from kaldi_shar.codecs.tokens import TOKEN
from kaldi_shar.errors import DataError, KaldiSharError, MissingKeyError, UsageError
from kaldi_shar.sets.source import check_splits_apart
from kaldi_shar.sets.table import Wanted
from kaldi_shar.specifier import is_specifier
from kaldi_shar.streams.lines import key_text, numbered_lines
from kaldi_shar.streams.output import Output, open_output
from kaldi_shar.streams.reader import open_input
from kaldi_shar.support import log
from kaldi_shar.support.progress import progress

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


_T = TypeVar("_T")


class Skip(Exception):
    """Raised by a step for an item that Kaldi's program leaves out with a warning. See `Loop.go_without`."""


class Unwanted(Skip):
    """The user has asked to leave such an item out."""


class skipping:
    """Within this, data that does not fit is a reason to skip the item. The errors `unwanted` are the user's choice."""

    def __init__(self, *unwanted: type[DataError]) -> None:
        self._unwanted = unwanted

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DataError):
            raise (Unwanted if isinstance(error, self._unwanted) else Skip)(error) from None


class Loop:
    """One run of a command: its tables, its counts, and how it ends.

    `summary` is the last log line, with {done} and {skipped}. Output is published only once every input has closed
    without a fault, and some item is done or `may_be_empty`.
    """

    def __init__(self, summary: str = "", may_be_empty: bool = False) -> None:
        self.done = self.skipped = 0
        self._summary, self._may_be_empty = summary, may_be_empty
        self._inputs, self._outputs = ExitStack(), ExitStack()
        self._readers: list[RecordReader] = []
        self._writers: list[RecordWriter] = []
        self._why_empty = "the input has no items to use; check it"
        self._is_filtered = False

    def __enter__(self) -> Loop:
        # NaN and inf go through the arithmetic as they do in Kaldi, without numpy's remarks.
        self._outputs.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", RuntimeWarning)
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0]:
            self._outputs.push(self._inputs)
            self._outputs.__exit__(*failure)
            return
        with self._outputs:
            self._inputs.close()
            # With more jobs than keys some parts are empty, and the set waits for those too.
            writes_part = any(writer.spec.job for writer in self._writers)
            # An update of the items that a filter chooses may find nothing left to do.
            updates = self._is_filtered and any(writer.spec.mode == "update" for writer in self._writers)
            if not (self.done or self._may_be_empty or ((writes_part or updates) and not self.skipped)):
                self._report()
                raise Unsuccessful(f"nothing was written: {self._why_empty}")
        dropped = max((writer.sink.dropped for writer in self._writers), default=0)
        self.done, self.skipped = self.done - dropped, self.skipped + dropped
        self._report()

    def _report(self) -> None:
        if self._summary:
            log.info(self._summary.format(done=self.done, skipped=self.skipped))

    def open(self, rspecifier: str, kind: Kind[object], wanted: Wanted = None) -> RecordReader:
        self._readers.append(self._inputs.enter_context(RecordReader(rspecifier, kind, wanted)))
        return self._readers[-1]

    def create(self, wspecifier: str, kind: Kind[object], method: int = 0) -> RecordWriter:
        self._writers.append(self._outputs.enter_context(RecordWriter(wspecifier, kind, method)))
        return self._writers[-1]

    def create_file(self, wxfilename: str) -> Output:
        return self._outputs.enter_context(open_output(wxfilename))

    def open_main(self, rspecifier: str, kind: Kind[object], wanted: Wanted = None) -> RecordReader:
        reader = self.open(rspecifier, kind, wanted)
        check_splits_apart(reader.table.source)
        self._is_filtered = bool(reader.spec.where) and reader.table.source.seekable
        if reader.spec.name in ("", "-") or reader.spec.name.endswith("|"):
            # Only the last command of a pipeline has an exit status that we can see.
            self._why_empty = f"no item came from {rspecifier}; a command that feeds it may have failed, so see above"
        else:
            self._why_empty = f"{rspecifier} has no items to use; check the input"
        return reader

    def records(self, rspecifier: str, kind: Kind[object] = MATRIX, wanted: Wanted = None) -> Iterable[Record]:
        return read_all(self.open_main(rspecifier, kind, wanted))

    def lines(self, rxfilename: str) -> Iterable[Record]:
        """The `words_record` of each line of a text file."""
        self._why_empty = f"{rxfilename} has no lines; check the input"
        reader = self._inputs.enter_context(open_input(rxfilename))
        return progress(words_record(reader.name, line) for line in numbered_lines(reader))

    def lookup(self, rspecifier: str, kind: Kind[_T], noun: str, utt2spk: str = "") -> Callable[[str], _T]:
        """A function from a key to its value, or to its speaker's, that skips the item if there is none.

        The last value is kept, since neighbours tend to share a speaker or a recording. Do not change it.
        """
        find, decode = self.lookup_record(rspecifier, kind, noun, utt2spk), lru_cache(maxsize=1)(kind.decode)
        return lambda key: decode(find(key))

    def lookup_record(
        self, rspecifier: str, kind: Kind[object], noun: str, utt2spk: str = ""
    ) -> Callable[[str], Record]:
        """As `lookup`, with the value left undecoded."""
        get = lru_cache(maxsize=1)(self.open(rspecifier, kind).find)
        speakers = self.open(utt2spk, TOKEN) if utt2spk else None

        def speaker_of(speakers: RecordReader, key: str) -> str:
            if (record := speakers.find(key)) is None:
                raise MissingKeyError(f"{utt2spk} gives no speaker for this utterance; add its line")
            return TOKEN.decode(record)

        @lru_cache(maxsize=1)
        def find(key: str) -> Record:
            key = speaker_of(speakers, key) if speakers else key
            if (record := get(key)) is None:
                raise Skip(f"{rspecifier} has no {noun} for {'the speaker ' if speakers else ''}{key}")
            return record

        return find

    def table_or_file(self, name: str, kind: Kind[_T], noun: str, utt2spk: str) -> Callable[[str], _T]:
        """As `lookup`, but `name` may also be one object that serves for all keys."""
        if is_specifier(name):
            return self.lookup(name, kind, noun, utt2spk)
        from kaldi_shar.api.tables.objects import read_object

        value = read_object(name, kind)
        return lambda key: value

    def go_without(self, fault: str, outcome: str = "skipped") -> None:
        """Go on with less data, as Kaldi does, if the output is Kaldi's or a specifier has `p`. Otherwise raise."""
        specs = [reader.spec for reader in self._readers] + [writer.spec for writer in self._writers]
        writes_set = not all(writer.spec.format.is_table for writer in self._writers)
        if writes_set and not any(spec.permissive for spec in specs):
            error = DataError(f"{fault}. To go on without such items, add p to the rspecifier")
            raise error.at(self._writers[-1].spec.source)
        log.warn(f"{outcome}: {fault}")

    def each(self, records: Iterable[Record], step: Callable[[Record], _T]) -> Iterator[_T]:
        """The results of the step, which are counted. Its errors and skips get the record's place."""
        for record in records:
            try:
                result = step(record)
            except Skip as skip:
                if isinstance(skip, Unwanted):
                    log.warn(f"skipped: {record.place}: {skip}")
                else:
                    self.go_without(f"{record.place}: {skip}")
                if not self.skipped:
                    self._why_empty = f"every item was skipped, first {record.place}: {skip}"
                self.skipped += 1
            except KaldiSharError as error:
                raise error.at(record.place) from None
            else:
                self.done += 1
                yield result

    def write(self, target: str, kind: Kind[object], records: Iterable[Record]) -> None:
        self.create(target, kind).write_all(records)

    def derive(
        self, records: Iterable[Record], step: Callable[[Record], object], target: str, kind: Kind[object]
    ) -> None:
        """Write the value that the step makes of each record, under the same key."""
        self.write(target, kind, self.each(records, lambda record: with_value(record, step(record), timed=False)))

    def map_matrices(
        self,
        source: str,
        target: str,
        step: Callable[[str, NDArray[np.floating]], NDArray[np.floating]],
        kind: Floats = MATRIX,
    ) -> None:
        """Write `step(key, matrix)` for each matrix."""

        def derived(record: Record) -> Record:
            return with_value(record, step(record.key, MATRIX.decode(record)), timed=kind is MATRIX)

        self.write(target, kind, self.each(self.records(source), derived))


def with_value(record: Record, value: object, timed: bool = True) -> ValueRecord:
    """`timed` says that the value's rows are the record's frames, so that their shift and rate still hold."""
    timing = record.timing if timed else None
    if timing and timing.feature_type:
        timing = timing._replace(feature_type=None)
    return ValueRecord(record.key, value, record.origin, record.line, timing)


def nonempty(matrix: NDArray[np.floating]) -> NDArray[np.floating]:
    if not len(matrix):
        raise Skip("the matrix is empty")
    return matrix


def are_tables(*names: str) -> bool:
    """Whether the arguments name tables or single objects. A mix is an error."""
    tables = [is_specifier(name) for name in names]
    if any(tables) and not all(tables):
        raise UsageError(
            f"'{names[tables.index(True)]}' is a table but '{names[tables.index(False)]}' is one file; "
            "give both a prefix (ark:, scp:, shar: or tar:), or neither"
        )
    return all(tables)


def words_record(origin: str, numbered: tuple[int, bytes]) -> Record:
    """A line of text as a record, whose data is all of the line's words."""
    number, line = numbered
    words = key_text(b" ".join(line.split())).split(" ")
    return ValueRecord(words[0], words, origin, number)


def words_in(line: Record) -> list[str]:
    return cast(list[str], line.data)


def read_all(reader: RecordReader) -> Iterable[Record]:
    return progress(reader.records(), reader.table.estimate)
