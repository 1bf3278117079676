"""Where the members of each sample of a run of tars are."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator, Sequence

from kaldi_shar.codecs.record import Record, StoredRecord
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.tar.naming import Label, TarSample
from kaldi_shar.formats.tar.shards import Shard
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.spool import Spool

_MEMBER = struct.Struct("=IIQQq")  # The numbers of its shard and its label, its offset, its size and its CRC.
_UNCHECKED, _SPOOLED = -1, -2  # In place of a CRC.


def repeated_member(record: Record, field: str) -> DataError:
    return DataError(f"it has the field {field} twice; remove one of the members, or rename its key").at(record.place)


class Index:
    """Takes samples from `feed`, each with its shard's number, as far as look-ups need.

    Parts with the same key become one sample. Payloads that came from a stream wait in a temporary file.
    """

    def __init__(
        self, shards: Sequence[Shard], feed: Iterator[tuple[int, TarSample]], fault: Callable[[KaldiSharError], None]
    ) -> None:
        self.keys = KeyIndex()
        self.sizes = [0] * len(shards)
        self.complete = False
        self._shards, self._feed, self._fault = shards, feed, fault
        self._failure: BaseException | None = None
        self._files: dict[int, File] = {}
        self._spool = Spool()
        self._labels: list[Label] = []
        self._label_numbers: dict[Label, int] = {}
        self._rows = RowStore()  # Each has the _MEMBERs of one sample.
        self._row_of = array("q")  # A sample gets a new row when more of its members turn up.

    def fields(self) -> list[str]:
        return list(dict.fromkeys(label.member for label in self._labels))

    def advance(self, until: str | None = None) -> None:
        if self._failure:  # The end of a broken source must not look like the end of a whole one.
            raise self._failure
        try:
            for shard, sample in self._feed:
                self._add(shard, sample)
                if sample.key == until:
                    return
        except BaseException as error:
            self._failure = error
            raise
        self.complete = True

    def _add(self, shard: int, sample: TarSample) -> None:
        position = self.keys.add(sample.key)
        if position < len(self._row_of):
            held, row = self.at(position).members, self._rows[self._row_of[position]]
        else:
            held, row = {}, b""
            self._row_of.append(-1)
            self.sizes[shard] += 1
        for field, record in sample.members.items():
            if field in held:
                self._fault(repeated_member(record, field))
            else:
                row += self._packed(shard, field, record)
        self._row_of[position] = self._rows.add(row)

    def _packed(self, shard: int, field: str, record: StoredRecord) -> bytes:
        label = Label(field, record.suffix, record.encoding)
        number = self._label_numbers.setdefault(label, len(self._labels))
        if number == len(self._labels):
            self._labels.append(label)
        span = record.data
        if isinstance(span, Span):
            crc = _UNCHECKED if span.crc is None else span.crc
        else:
            span, crc = self._spool.add(span), _SPOOLED
        return _MEMBER.pack(shard, number, span.offset, span.size, crc)

    def _file(self, shard: int) -> File:
        if shard not in self._files:
            self._files[shard] = self._shards[shard].open()
        return self._files[shard]

    def position(self, key: str) -> int | None:
        position = self.keys.get(key)
        if position is None and not self.complete:
            self.advance(key)
            return self.keys.get(key)
        return position

    def at(self, position: int) -> TarSample:
        key, members = self.keys[position], {}
        for shard, number, offset, size, crc in _MEMBER.iter_unpack(self._rows[self._row_of[position]]):
            label, file = self._labels[number], self._spool.file if crc == _SPOOLED else self._file(shard)
            span = Span(file, offset, size, crc if crc >= 0 else None)
            members[label.member] = label.record(key, span, self._shards[shard].name)
        return TarSample(key, members)
