"""The body of the copy commands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, cast

from kaldi_shar.api.tables.records import RecordReader, RecordWriter
from kaldi_shar.cli.loop import Loop, are_tables, read_all, with_value
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.scalars import INT32
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.progress import progress

if TYPE_CHECKING:
    import numpy as np

    from kaldi_shar.codecs import ints
else:
    ints = lazy_module("kaldi_shar.codecs.ints")

Change = Callable[[object], object]


def copy(
    kind: Kind[object],
    source: str,
    target: str,
    summary: str,
    *,
    change: Change | None = None,
    binary: bool = True,
    method: int = 0,
    lengths_target: str = "",
    object_summary: str = "",
) -> None:
    """A copy command, for tables or for one object. `summary` is the log line, with {} for the count.

    `object_summary` is the line for one object. `lengths_target` is a wspecifier for each array's number of rows.
    A table with no items is a failure.
    """
    if not are_tables(source, target):
        if lengths_target:
            raise UsageError("--write-num-frames needs tables; give rspecifiers, or drop it")
        from kaldi_shar.api.tables import objects

        record = _changed(kind, change, objects.read_record(source, kind))
        objects.write_object(target, kind, kind.decode(record), binary, method)
        if object_summary:
            log.info(object_summary)
        return
    with Loop(summary.format("{done}")) as loop:
        reader = loop.open_main(source, kind)
        counter = loop.create(lengths_target, INT32) if lengths_target else None
        writer = loop.create(target, kind, method)
        keeps_form = not writer.spec.text or kind is ints.INT_VECTOR
        if keeps_form and not (change or counter or method) and (write_run := writer.sink.run_writer()):
            loop.done = _copy_blocks(reader, writer, write_run)
            return
        records = loop.each(read_all(reader), partial(_changed, kind, change))
        writer.write_all(_counted(records, cast("Array[np.generic]", kind), counter) if counter else records)


def _counted(records: Iterable[Record], kind: Array[np.generic], counter: RecordWriter) -> Iterator[Record]:
    for record in records:
        counter.write(record.key, kind.describe(record).shape[0])
        yield record


def _copy_blocks(reader: RecordReader, writer: RecordWriter, write_run: Callable[[Run], None]) -> int:
    """Into an archive, records that need no change go many at a time."""
    count = 0
    for block in progress(reader.blocks(), reader.table.estimate, weight=_count_of):
        count += _count_of(block)
        if isinstance(block, Run):
            write_run(ints.run_as_text(block) if writer.spec.text else block)
        else:
            writer.put(writer.prepare(writer.item(block)))
    return count


def _count_of(block: Record | Run) -> int:
    return len(block.keys) if isinstance(block, Run) else 1


def _changed(kind: Kind[object], change: Change | None, record: Record) -> Record:
    if change is None:
        return record
    try:
        return with_value(record, change(kind.decode(record)))
    except KaldiSharError as error:
        raise error.at(record.place) from None
