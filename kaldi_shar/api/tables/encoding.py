"""Writing many records, with the encoding spread over the cores where it takes time."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple, cast

from kaldi_shar.api.tables.records import RecordWriter
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import VALUE, Encoded, Form, Record
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.streams.files import File, Span, load
from kaldi_shar.support.executor import batched_map


def write_all(writer: RecordWriter, records: Iterable[Record]) -> Iterator[Encoded]:
    """Yields each record as it goes out."""
    kind, form = writer.kind, writer.sink.form
    if writer.sink.flushes_each or not (form.method or form.text or form.codec in ("lilcom", "flac", "opus", "mp3")):
        items = (kind.convert(record, form) for record in records)
    elif form.codec == "lilcom":  # It holds the GIL.
        items = _in_processes(kind, form, records)
    else:
        items = batched_map(partial(kind.convert, form=form), records, Record.size)
    with closing(items):
        for item in items:
            writer.put(item)
            yield item


def write_records(writer: RecordWriter, records: Iterable[Record]) -> None:
    """As `write_all`, for a caller that needs nothing back."""
    deque(write_all(writer, records), maxlen=0)


class _Unread(NamedTuple):
    """A Span that a worker reads for itself, which costs far less than sending it the bytes."""

    path: str
    identity: object
    offset: int
    size: int
    crc: int | None


def _in_processes(kind: Kind, form: Form, records: Iterable[Record]) -> Generator[Encoded, None, None]:
    unread: deque[Record | None] = deque()  # For each record on its way, the original if a worker is to read it.

    def send(record: Record) -> Record:
        sent = _to_send(record)
        unread.append(record if isinstance(sent.data, _Unread) else None)
        return sent

    results = batched_map(partial(_convert, kind, form), map(send, records), _size, threads=False)
    with closing(results):
        for item in results:
            original = unread.popleft()
            yield item or kind.convert(cast(Record, original), form)


def _size(record: Record) -> int:
    return max(record.data.size, 1 << 16) if isinstance(record.data, _Unread) else record.size()


def _to_send(record: Record) -> Record:
    data = record.data
    if isinstance(data, Span) and type(data.file) is File:
        data = _Unread(data.file.name, data.file.identity, data.offset, data.size, data.crc)
    elif record.encoding != VALUE:
        try:
            data = bytes(load(data))
        except KaldiSharError as error:
            raise error._at(record.place) from None
    return Record(record.key, record.encoding, data, record.origin, record.line, record.info, record.timing)


def _convert(kind: Kind, form: Form, record: Record) -> Encoded | None:
    """None if the path no longer leads to the file that the parent has open."""
    if isinstance(unread := record.data, _Unread):
        try:
            file = File(unread.path)
        except KaldiSharError:
            return None
        if file.identity != unread.identity:
            return None
        record.data = Span(file, unread.offset, unread.size, unread.crc)
    item = kind.convert(record, form)
    return item._replace(parts=tuple(bytes(load(part)) for part in item.parts))
