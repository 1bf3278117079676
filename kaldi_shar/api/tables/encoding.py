"""Writing many records, with the encoding spread over the cores where it takes time."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial

from kaldi_shar.api.tables.records import RecordWriter
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import VALUE, Encoded, Form, Record
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.streams.files import load
from kaldi_shar.support.executor import batched_map


def write_all(writer: RecordWriter, records: Iterable[Record]) -> Iterator[Encoded]:
    """Yields each record as it goes out."""
    kind, form = writer.kind, writer.sink.form
    if writer.sink.flushes_each or not (form.method or form.text or form.codec in ("lilcom", "flac", "opus", "mp3")):
        items = (kind.convert(record, form) for record in records)
    elif form.codec == "lilcom":  # It holds the GIL.
        items = _in_processes(kind, form, records)
    else:
        items = batched_map(partial(kind.convert, form=form), records, lambda record: record.size())
    with closing(items):
        for item in items:
            writer.put(item)
            yield item


def write_records(writer: RecordWriter, records: Iterable[Record]) -> None:
    """As `write_all`, for a caller that needs nothing back."""
    deque(write_all(writer, records), maxlen=0)


def _in_processes(kind: Kind[object], form: Form, records: Iterable[Record]) -> Generator[Encoded, None, None]:
    return batched_map(
        partial(_convert, kind, form), map(_to_send, records), lambda record: record.size(), threads=False
    )


def _to_send(record: Record) -> Record:
    if record.encoding != VALUE:
        try:
            record.data = bytes(load(record.data))
        except KaldiSharError as error:
            raise error.at(record.place) from None
    return record


def _convert(kind: Kind[object], form: Form, record: Record) -> Encoded:
    item = kind.convert(record, form)
    return item._replace(parts=(item.joined(),))
