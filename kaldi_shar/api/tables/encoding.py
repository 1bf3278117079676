"""Writing many records, with the encoding spread over the cores where it takes time."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, cast

from kaldi_shar.api.tables.records import RecordWriter
from kaldi_shar.codecs.arrays import Floats
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import KALDI_BINARY, VALUE, Encoded, Form, Record
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.ark import ArchiveSink
from kaldi_shar.streams.files import File, Span, load
from kaldi_shar.support import parallel, settings
from kaldi_shar.support.lazy import lazy_module

npy = lazy_module("kaldi_shar.codecs.npy")


def write_all(writer: RecordWriter, records: Iterable[Record]) -> Iterator[Encoded]:
    """Yields each record as it goes out."""
    kind, form = writer.kind, writer.sink.form
    if writer.sink.flushes_each or not (form.method or form.text or form.codec in ("lilcom", "flac", "opus", "mp3")):
        items = (kind.convert(record, form) for record in records)
    elif form.codec == "lilcom":  # It holds the GIL.
        items = _in_processes(kind, form, records)
    else:
        items = parallel.map_batches(partial(kind.convert, form=form), records, Record.size)
    with closing(items):
        for item in items:
            writer.put(item)
            yield item


def write_records(writer: RecordWriter, records: Iterable[Record], one_core: bool = False) -> None:
    """As `write_all`, for a caller that needs nothing back. With `one_core`, it never reads ahead of its writing."""
    is_quick = isinstance(writer.sink, ArchiveSink) and writer.sink.form == KALDI_BINARY
    deque(map(record_putter(writer), records) if one_core or is_quick else write_all(writer, records), maxlen=0)


def record_putter(writer: RecordWriter) -> Callable[[Record], None]:
    """A function that encodes and writes one record. Into an archive, that takes fewer steps."""
    kind, sink = writer.kind, writer.sink
    if not isinstance(sink, ArchiveSink):
        return lambda record: writer.put(kind.convert(record, sink.form))
    is_plain_key, parts_of = plain_key_check(), archive_parts(writer, lambda array: npy.raw_bytes(array))
    has_remarks = "audio" in kind.encodings

    def put(record: Record) -> None:
        if not is_plain_key(record.key):
            writer.put(kind.convert(record, sink.form))
        elif has_remarks:
            writer.put_checked(kind.convert(record, sink.form))
        else:
            sink.put_parts(record.key, parts_of(record))

    return put


def archive_parts(
    writer: RecordWriter, from_array: Callable[[Any], Any] = lambda array: array
) -> Callable[[Record], tuple[Any, ...]]:
    """A function that gives a record's object in parts. The values of a matrix or vector are `from_array(array)`."""
    kind, form = writer.kind, writer.sink.form
    if not (type(kind) is Floats and form == KALDI_BINARY):
        return lambda record: kind.convert(record, form).parts

    def parts_of(record: Record) -> tuple[Any, ...]:
        data = record.data
        if record.encoding == VALUE:
            return kind.binary_header(data.shape), from_array(data)
        return (data,) if kind.is_plain_span(record) else kind.convert(record, form).parts

    return parts_of


def plain_key_check() -> Callable[[str], object]:
    """A quick test that most keys pass, and only ones that an archive accepts. `RecordWriter.put` judges the others."""
    return re.compile(f"[!-~]{{1,{min(settings.limit('KEY'), 1000)}}}").fullmatch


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

    results = parallel.map_batches(partial(_convert, kind, form), map(send, records), _size, processes=True)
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
