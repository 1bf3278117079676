"""Every item of a source into a sink: in parallel, resumably, and all or nothing."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from kaldi_shar.codecs.audio.remarks import Tally
from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.item_writer import PartFiller
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, Sink
from kaldi_shar.sets.source import ITEM_FAULTS, Fields, Positions, Source, starts_of
from kaldi_shar.sets.views.base import unwrapped
from kaldi_shar.sets.work import resuming, spill
from kaldi_shar.support.executor import Workers, in_bursts, ordered_map
from kaldi_shar.support.progress import progress

_T = TypeVar("_T")
_R = TypeVar("_R")
_SMALLEST_ITEM = 1 << 14  # Bytes. It is more than a cut takes, so that a burst fits the processor's cache.
_BATCH = 32  # Items that a task hands back in memory, for a sink that is written in one process.


class _Job(NamedTuple):
    """What every task of one conversion needs. Workers inherit it or unpickle it once."""

    source: Source
    fields: Fields
    encode: Encoder
    work: str
    tally: Tally
    expected_fields: Collection[str]

    def encoded(self, positions: Positions) -> Iterator[EncodedItem | None]:
        """The encoder's result for each position, or None where `p` skips it."""
        for _, item in self.source.read(positions, self.fields):
            result = None
            if not isinstance(item, Item):
                self.source.skips.add(item)
            else:
                try:
                    result = self.encode(item)
                except ITEM_FAULTS as fault:
                    self.source.skips.add(fault.at(place(self.source.name, item.key)))
            if result:
                self.tally.add(result.fields.values())
            if self.expected_fields and isinstance(item, Item):
                unseen = {*self.expected_fields} - self.tally.fields_seen
                self.tally.fields_seen.update(name for name in unseen if _has_field(name, item, result))
            yield result


def _has_field(name: str, item: Item, result: EncodedItem | None) -> bool:
    """Whether `name` is a field of the item, a tar member that holds one, or the member that it is written as."""
    members = [record.member for record in item.fields.values()]
    members += result.fields if any(members) and result else ()
    return item.has(name) or any(name in (member, member.partition(".")[0]) for member in members)


def _run_task(job: _Job, function: Callable[[_Job, _T], _R], task: _T) -> tuple[_R, int, Tally]:
    """The result, the count of faults that the source met on the way, and the remarks on what was encoded."""
    skips, tally = job.source.skips, Tally()
    before = skips.count
    result = function(job._replace(tally=tally), task)
    skipped, skips.count = skips.count - before, before
    return result, skipped, tally


def _run(
    job: _Job, workers: Workers, function: Callable[[_Job, _T], _R], tasks: Iterable[_T]
) -> Generator[_R, None, None]:
    """Map the function over the tasks, and add what the workers count to the job's own counts."""
    with closing(ordered_map(partial(_run_task, job, function), tasks, workers)) as results:
        for result, skipped, tally in results:
            job.source.skips.count += skipped
            job.tally.merge(tally)
            yield result


def convert(
    source: Source,
    sink: Sink,
    fields: Fields = None,
    workers: Workers | None = None,
    plan: object = None,
    expected_fields: Collection[str] = (),
) -> int:
    """Write the items and publish them, or abort the sink. Returns their number.

    `plan` is a JSON value of all else that decides the output. With one, finished parts are noted in the sink's work
    folder, and those that an earlier run of the same plan noted there are kept. Each of `expected_fields` that no
    item turns out to have is an error.
    """
    workers = workers or Workers()
    try:
        encode = sink.encoder(source, fields)
        job = _Job(source, sink.fields_to_read(source, fields), encode, sink.work_path or "", Tally(), expected_fields)
        if not source.seekable:
            if workers.scheduler:
                raise UsageError(f"{source.name} is a stream, which cannot be shared out; name the files")
            receipts = _write_here(sink, progress(job.encoded(None), source.estimate))
        elif sink.work_path:
            receipts = _write_parts(job, sink, workers, plan)
        else:
            receipts = _write_here(sink, _encoded_in_order(job, sink, workers))
        count = sum(receipt.items for receipt in receipts)
        if not (count or sink.dropped) and not (sink.may_be_empty and not source.skips.count):
            resuming.forget(job.work)
            why = "see the warnings above" if source.skips.count else "check it, and any key lists and filters"
            raise DataError(f"{source.name} has no item to write; {why}")
        source.skips.report()
        job.tally.report()
        if unseen := sorted({*expected_fields} - job.tally.fields_seen):
            raise UsageError(f"no item of {source.name} has a field {unseen[0]}; check the name")
        committed = sink.commit(receipts)
        return count if committed is None else committed
    except BaseException:
        sink.abort(keep_work=resuming.has_receipts(sink.work_path))
        raise


def _write(writer: PartWriter, encoded: Iterable[EncodedItem | None]) -> Receipt:
    try:
        for item in encoded:
            if item is not None:
                writer.write(item)
        return writer.close()
    except BaseException:
        writer.abort()
        raise


def _write_here(sink: Sink, encoded: Iterable[EncodedItem | None]) -> list[Receipt]:
    parts = PartFiller(sink)
    try:
        for item in filter(None, encoded):
            if parts.admit(item):
                parts.write(item)
        return parts.close()
    except BaseException:
        parts.abort()
        raise


def _encode_batch(job: _Job, positions: Sequence[int]) -> list[EncodedItem | None]:
    return [item and item.portable() for item in job.encoded(positions)]


def _encoded_in_order(job: _Job, sink: Sink, workers: Workers) -> Iterator[EncodedItem | None]:
    if not (sink.encodes_in_parallel or workers.scheduler):
        yield from progress(job.encoded(None), job.source.estimate)
        return
    source, order = unwrapped(job.source)
    batches = (order[start : start + _BATCH] for start in range(0, len(order), _BATCH))
    with closing(_run(job._replace(source=source), workers, _encode_batch, batches)) as results:
        yield from progress(chain.from_iterable(results), len(order))


class _Part(NamedTuple):
    number: int
    writer: PartWriter
    positions: Sequence[int]
    spilled: dict[int, spill.Ticket | None]  # By position. None stands for an item that was skipped.
    noted: bool  # Whether to leave a receipt for resuming.


def _spill(job: _Job, task: tuple[int, Sequence[int]]) -> list[tuple[int, spill.Ticket | None]]:
    number, positions = task
    return list(zip(positions, spill.save(job.work, number, job.encoded(positions)), strict=True))


def _size(item: EncodedItem | None) -> int:
    """What an item counts for in a burst. One with a view of an array ends it, as a user's function may reuse that."""
    size = _SMALLEST_ITEM
    for value in item.fields.values() if item else ():
        for part in value.parts:
            size += len(part) if type(part) is bytes else sys.maxsize
    return size


def _write_part(job: _Job, part: _Part) -> Receipt:
    stamp = resuming.stamp(job.source, part.positions) if part.noted else ""
    if part.spilled:
        fresh = job.encoded([position for position in part.positions if position not in part.spilled])
        encoded: Iterable[EncodedItem | None] = (
            spill.load(job.work, part.spilled[position]) if position in part.spilled else next(fresh)
            for position in part.positions
        )
    else:
        encoded = job.encoded(part.positions)
    receipt = _write(part.writer, in_bursts(encoded, _size) if part.writer.takes_bursts else encoded)
    if part.noted:
        resuming.note(job.work, part.number, receipt, stamp)
    return receipt


def _write_parts(job: _Job, sink: Sink, workers: Workers, plan: object) -> list[Receipt]:
    starts = starts_of(sink.part_sizes(job.source))
    source, order = unwrapped(job.source)
    job = job._replace(source=source)
    parts = {number: order[start : starts[number + 1]] for number, start in enumerate(starts[:-1])}
    receipts = {} if plan is None else resuming.finished_parts(job.work, source, parts, plan)
    todo = {number: positions for number, positions in parts.items() if number not in receipts}

    # A recording whose items lie apart is decoded once, ahead of the parts, and its items wait on the disk.
    tickets = spill.Tickets()
    with closing(_run(job, workers, _spill, enumerate(spill.scattered(source, todo.values())))) as batches:
        for batch in progress(batches, unit="batches of recordings"):
            tickets.add(batch)
    tasks = (
        _Part(number, sink.part(number), positions, tickets.of(positions), plan is not None)
        for number, positions in todo.items()
    )
    with closing(_run(job, workers, _write_part, tasks)) as results:
        receipts |= dict(zip(todo, progress(results, len(todo), "shards"), strict=True))
    shutil.rmtree(spill.folder(job.work), ignore_errors=True)
    return [receipts[number] for number in parts]
