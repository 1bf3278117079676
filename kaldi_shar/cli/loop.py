"""The read, apply, write and count loop that the table commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from kaldi_shar.cli.command import Unsuccessful
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import VALUE, Encoded, Form, Record
from kaldi_shar.codecs.scalars import INT32
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.specifier import is_specifier
from kaldi_shar.streams.files import load
from kaldi_shar.support import log, parallel
from kaldi_shar.tables import objects
from kaldi_shar.tables.records import RecordReader, RecordWriter

Change = Callable[[Any], Any]


def are_tables(*names: str) -> bool:
    """Whether the arguments name tables or single objects. A mix is an error."""
    tables = [is_specifier(name) for name in names]
    if any(tables) and not all(tables):
        raise UsageError(
            f"'{names[tables.index(True)]}' is a table but '{names[tables.index(False)]}' is one file; "
            "give both a prefix (ark:, scp:, shar: or tar:), or neither"
        )
    return all(tables)


def copy(
    kind: Kind,
    source: str,
    target: str,
    summary: str,
    *,
    change: Change | None = None,
    binary: bool = True,
    method: int = 0,
    lengths: str = "",
) -> None:
    """A copy command, for tables or for one object. `summary` is the log line, with {} for the count.

    `lengths` is a wspecifier for each array's number of rows. A table with no items is a failure.
    """
    if not are_tables(source, target):
        if lengths:
            raise UsageError("--write-num-frames needs tables; give rspecifiers, or drop it")
        record = _changed(kind, change, objects.read_record(source, kind))
        objects.write_object(target, kind, kind.decode(record), binary, method)
        log.info(f"Copied {kind.noun} from {source} to {target}")
        return
    with ExitStack() as stack:
        reader = stack.enter_context(RecordReader(source, kind))
        counter = stack.enter_context(RecordWriter(lengths, INT32)) if lengths else None
        writer = stack.enter_context(RecordWriter(target, kind, method))
        count = 0
        for item in write_all(writer, map(partial(_changed, kind, change), read_all(reader))):
            count += 1
            if counter:
                counter.write(item.key, item.info.shape[0])
        if not count:
            log.info(summary.format(0))
            raise Unsuccessful(f"nothing was copied from {source}, so {target} was not written; check the input")
    log.info(summary.format(count))


def _changed(kind: Kind, change: Change | None, record: Record) -> Record:
    if change is None:
        return record
    try:
        return Record(record.key, VALUE, change(kind.decode(record)), record.origin, record.line)
    except KaldiSharError as error:
        raise error._at(record.place) from None


def read_all(reader: RecordReader) -> Iterable[Record]:
    return log.progress(reader.records(), reader.table.estimate() if log.shows_progress() else None)


def write_all(writer: RecordWriter, records: Iterable[Record]) -> Iterator[Encoded]:
    """Write the records, encoding on several cores where that takes time, and yield each as it goes out."""
    kind, form = writer.kind, writer.sink.form
    if writer.sink.prompt or not (form.method or form.text or form.codec in ("lilcom", "flac", "opus", "mp3")):
        for record in records:
            item = kind.convert(record, form)
            writer.put(item)
            yield item
        return
    apart = form.codec == "lilcom"  # It holds the GIL.
    encode = partial(_convert_apart, kind, form) if apart else partial(kind.convert, form=form)
    with closing(
        parallel.map_batches(encode, map(_loaded, records) if apart else records, Record.size, apart)
    ) as items:
        for item in items:
            writer.put(item)
            yield item


def _loaded(record: Record) -> Record:
    if record.encoding != VALUE:
        try:
            record.data = bytes(load(record.data))
        except KaldiSharError as error:
            raise error._at(record.place) from None
    return record


def _convert_apart(kind: Kind, form: Form, record: Record) -> Encoded:
    item = kind.convert(record, form)
    return item._replace(parts=tuple(bytes(load(part)) for part in item.parts))
