"""The fast form of `Loop.derive`, for a step that has no effect but its result.

From a long list into an archive, two processes share the work. The step may look things up, warn, skip and fail,
but must not count or remember. That is for `tally(key, note)`, which is called in order for each item that is done.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from kaldi_shar.api.tables.encoding import archive_parts, plain_key_check, write_records
from kaldi_shar.api.tables.records import RecordReader, RecordWriter
from kaldi_shar.cli import second_process
from kaldi_shar.cli.loop import Loop, read_all, with_value, words_record
from kaldi_shar.cli.second_process import Done
from kaldi_shar.codecs.arrays import MATRIX, Floats
from kaldi_shar.codecs.loader import Loader, ScriptLine
from kaldi_shar.codecs.record import Record
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.ark import ArchiveSink
from kaldi_shar.formats.scp import Script
from kaldi_shar.streams.lines import numbered_lines
from kaldi_shar.streams.reader import Reader
from kaldi_shar.support.progress import progress

Step = Callable[[Record], tuple[Record, Any]]  # It gives the record to write, and a note of plain values for the tally.
TakeNote = Callable[[str, Any], None]

_TRIAL_SECONDS = 0.005  # A job that ends sooner does not repay a fork.
_BATCH_SECONDS = 0.002
_BATCH_BYTES = 1 << 21  # With more, the second process's results fall out of the processor's cache.


class _Listing(NamedTuple):
    """The lines of a local file, which both processes can go through, and how some lines become records.

    With its second argument true, `load` stops at a line that must not be read twice, such as a command.
    """

    lines: Iterator[Any]
    load: Callable[[list[Any], bool], Iterator[Record]]
    estimate: Callable[[int], int | None] | None = None


def _load_script(loader: Loader, origin: str, lines: list[ScriptLine], only_local: bool) -> Iterator[Record]:
    at = 0
    while at < len(lines):
        records = loader.quick_records(lines[at:], origin)
        yield from records
        at += len(records)
        for number, key, name in lines[at : at + 1]:
            if only_local and not loader.is_local(name):
                return
            yield loader.record(key, name, origin, number)
            at += 1


def map_matrices(
    loop: Loop,
    source: str,
    target: str,
    step: Callable[[str, Any], Any],
    kind: Floats = MATRIX,
    tally: TakeNote | None = None,
) -> None:
    """Write `step(key, matrix)` for each matrix. The result may be a view of it. The tally gets the matrix's shape."""

    def derived(record: Record) -> tuple[Record, Any]:
        matrix = MATRIX.decode(record)
        return with_value(record, step(record.key, matrix), kind is MATRIX), matrix.shape

    reader = loop.open_main(source, MATRIX)
    Job(loop, loop.create(target, kind), derived, tally).write_table(reader)


def unchanged(record: Record) -> tuple[Record, None]:
    """The step of a copy."""
    return record, None


class Job:
    """One step over all of an input, into a table that is open."""

    def __init__(self, loop: Loop, writer: RecordWriter, step: Step, tally: TakeNote | None = None) -> None:
        self._loop, self._writer, self._step, self._tally = loop, writer, step, tally
        self._archive: ArchiveSink | None = None  # Set if a second process could write for it.
        if isinstance(writer.sink, ArchiveSink) and not writer.sink.flushes_each and second_process.is_possible():
            self._archive = writer.sink

    def write_table(self, reader: RecordReader, most: int | None = None) -> None:
        """Do the table's records, or the first `most`."""
        script = reader.table
        if not (self._archive and isinstance(script, Script) and script.is_local) or reader.spec.permissive:
            self._write_records(islice(read_all(reader), most))
            return
        load = partial(_load_script, script.sequential_loader(), script.name)
        self._write_listing(_Listing(islice(script.entries(), most), load, script.estimate), self._archive)

    def write_lines(self, reader: Reader) -> None:
        """Do the `words_record` of each line of a text file."""
        lines, load = numbered_lines(reader), partial(words_record, reader.name)
        if self._archive and reader.is_local:
            self._write_listing(_Listing(lines, lambda batch, _: map(load, batch)), self._archive)
        else:
            self._write_records(map(load, progress(lines)))

    def _write_records(self, records: Iterable[Record]) -> None:
        write_records(self._writer, self._results(records))

    def _write_listing(self, listing: _Listing, archive: ArchiveSink) -> None:
        errors: list[KaldiSharError] = []
        with closing(self._batches(listing._replace(lines=_until_error(listing.lines, errors)), archive)) as batches:
            records = chain.from_iterable(self._left_to_do(batches, listing, archive))
            write_records(self._writer, self._results(records), one_core=True)
        if errors:
            raise errors[0]

    def _results(self, records: Iterable[Record]) -> Iterator[Record]:
        return self._loop.each(records, self._tallied)

    def _tallied(self, record: Record) -> Record:
        result, note = self._step(record)
        if self._tally:
            self._tally(result.key, note)
        return result

    def _batches(self, listing: _Listing, archive: ArchiveSink) -> Generator[tuple[list[Any], Done | None], None, None]:
        """The first lines come singly, and what they cost sets the size of the batches that are shared."""
        lines = listing.lines
        yield list(islice(lines, 1)), None  # It also pays for imports and for the indexes of other tables.
        count, start, size = 0, time.perf_counter(), archive.output.size
        for line in lines:
            yield [line], None
            count += 1
            if (seconds := time.perf_counter() - start) > _TRIAL_SECONDS:
                break
        else:
            return
        share = min(_BATCH_SECONDS / seconds, _BATCH_BYTES / max(archive.output.size - size, 1))
        batches = iter(lambda: list(islice(lines, max(1, round(count * share)))), [])
        if second_process.is_possible() and self._loop.can_fork():
            yield from second_process.share(batches, self._work_on(listing))
        else:
            yield from ((batch, None) for batch in batches)

    def _left_to_do(
        self, batches: Iterable[tuple[list[Any], Done | None]], listing: _Listing, archive: ArchiveSink
    ) -> Iterator[Iterator[Record]]:
        """The records that are left to this process. What the other one has made is written in its turn."""
        for batch, done in progress(batches, listing.estimate, weight=lambda pair: len(pair[0])):
            if done:
                archive.put_run(done.run)
                self._loop.done += len(done.notes)
                if self._tally:
                    for key, note in zip(done.run.names(), done.notes, strict=True):
                        self._tally(key, note)
            yield listing.load(batch[len(done.notes) :] if done else batch, False)

    def _work_on(self, listing: _Listing) -> Callable[[list[Any]], Iterator[second_process.Result]]:
        """What the second process does with a batch."""
        is_plain_key, parts_of = plain_key_check(), archive_parts(self._writer)

        def work(batch: list[Any]) -> Iterator[second_process.Result]:
            for record in listing.load(batch, True):
                result, note = self._step(record)
                if not is_plain_key(result.key):
                    return
                yield result.key.encode(), parts_of(result), note

        return work


def _until_error(lines: Iterator[Any], errors: list[KaldiSharError]) -> Iterator[Any]:
    """An error in the list goes into `errors`, to be raised after the lines before it are done."""
    try:
        yield from lines
    except KaldiSharError as error:
        errors.append(error)
