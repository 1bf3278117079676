"""Where every member of a source is, in a few flat arrays."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence

from kaldi_shar.codecs.record import Record
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.tar.naming import Label, TarSample
from kaldi_shar.formats.tar.shards import Shard
from kaldi_shar.sets.keys import Numbering
from kaldi_shar.streams.files import Recent, Span
from kaldi_shar.streams.pool import PooledFile
from kaldi_shar.streams.spool import Spool

_UNCHECKED, _SPOOLED = -1, -2


def repeated_member(record: Record, field: str) -> DataError:
    return DataError(f"it has the field {field} twice; remove one of the members, or rename its key").at(record.place)


def _pooled(shard: Shard) -> PooledFile:
    return PooledFile(shard.open)


class Index:
    """Takes samples from `feed`, each with its shard's number, as far as look-ups need.

    Parts with the same key become one sample. Payloads that came from a stream wait in a temporary file.
    """

    def __init__(
        self, shards: Sequence[Shard], feed: Iterator[tuple[int, TarSample]], fault: Callable[[KaldiSharError], None]
    ) -> None:
        self.keys = Numbering()
        self.sizes = [0] * len(shards)
        self.complete = False
        self._shards, self._feed, self._fault = shards, feed, fault
        self._failure: BaseException | None = None
        self._files = Recent(len(shards))
        self._spool = Spool()
        self._labels: list[Label] = []
        self._label_numbers: dict[Label, int] = {}
        self._last = array("q")  # For each sample, where its last member starts in `_members`.
        self._members = array("q")  # The member before it, then shard and label, offset, size and CRC.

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
        held = self.at(position).members if position < len(self._last) else None
        if held is None:
            self._last.append(-1)
            self.sizes[shard] += 1
        for field, record in sample.members.items():
            if held and field in held:
                self._fault(repeated_member(record, field))
                continue
            label = Label(field, record.suffix, record.encoding)
            number = self._label_numbers.setdefault(label, len(self._labels))
            if number == len(self._labels):
                self._labels.append(label)
            span = record.data
            if isinstance(span, Span):
                crc = _UNCHECKED if span.crc is None else span.crc
            else:
                span, crc = self._spool.add(span), _SPOOLED
            before, self._last[position] = self._last[position], len(self._members)
            self._members.extend((before, shard << 32 | number, span.offset, span.size, crc))

    def position(self, key: str) -> int | None:
        position = self.keys.get(key)
        if position is None and not self.complete:
            self.advance(key)
            return self.keys.get(key)
        return position

    def at(self, position: int) -> TarSample:
        key, at = self.keys[position], self._last[position]
        fields = []
        while at >= 0:
            at, numbers, offset, size, crc = self._members[at : at + 5]
            shard, label = self._shards[numbers >> 32], self._labels[numbers & 0xFFFFFFFF]
            file = self._spool.file if crc == _SPOOLED else self._files.fetch(shard, _pooled)
            span = Span(file, offset, size, crc if crc >= 0 else None)
            fields.append((label.member, label.record(key, span, shard.name)))
        return TarSample(key, dict(reversed(fields)))
