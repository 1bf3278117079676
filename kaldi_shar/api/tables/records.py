"""Tables of undecoded records, over any container. The public classes and the commands build on these."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import Any

from kaldi_shar import formats
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Encoded, Record, ValueRecord, place
from kaldi_shar.codecs.remarks import Tally
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.sets.table import Table, TableSink, Wanted
from kaldi_shar.specifier import parse_rspecifier, parse_wspecifier
from kaldi_shar.support.closing import Closing, Kept, Publishing
from kaldi_shar.support.skips import Skips


class RecordReader(Closing):
    """A table that is read either in order, with `records`, or by key. Under `p`, only intact records come out."""

    def __init__(self, rspecifier: str, kind: Kind[object], table: Table | None = None) -> None:
        """`table` is that of an earlier reader, to go on with."""
        self.spec = parse_rspecifier(rspecifier)
        self.kind = kind
        self.skips = Skips(self.spec.permissive, rspecifier)
        self._bad: set[str] = set()
        self._open(table)

    def _open(self, table: Table | None = None) -> None:
        self._table: Table = table or formats.open_table(self.spec, self.kind, self.skips)
        self._owner = os.getpid()

    @property
    def table(self) -> Table:
        if not self._table.forkable and self._owner != os.getpid() and self.spec.name.endswith("|"):
            self._open()
        return self._table

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        records = self.table.records(wanted)
        return self._decodable(records) if self.spec.permissive else records

    def blocks(self) -> Iterator[Record | Run]:
        return self.records() if self.spec.permissive else self.table.blocks()

    def _decodable(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            try:
                self.kind.decode(record)
            except KaldiSharError as error:
                self.skips.add(error)
            else:
                yield record
        self.skips.report()

    def find(self, key: str) -> Record | None:
        if not self.spec.permissive:
            return self.table.find(key)
        # Faults of the table as a whole, such as disorder, come out of `has`, and p does not excuse them.
        if key in self._bad or not self.table.has(key):
            return None
        try:
            record = self.table.find(key)
            if record:
                self.kind.decode(record)
            return record
        except KaldiSharError as error:
            self._bad.add(key)
            self.skips.add(error)
            return None

    def get(self, key: str) -> Any:
        """The decoded value, or None if the table lacks the key."""
        record = self.find(key)
        return None if record is None else self.kind.decode(record)

    def has(self, key: str) -> bool:
        return self.find(key) is not None if self.spec.permissive else self.table.has(key)

    def keys(self) -> Collection[str]:
        keys = self.table.keys()
        return [key for key in keys if self.has(key)] if self.spec.permissive else keys

    def close(self) -> None:
        try:
            if self._owner == os.getpid():
                self._table.finish()
                self.skips.report()
        finally:
            self._table.close()

    def abort(self) -> None:
        self._table.close()


class RecordWriter(Publishing):
    """A table being written. `method` is a compression method, or 0 for none."""

    def __init__(self, wspecifier: str, kind: Kind[object], method: int = 0) -> None:
        self.spec = parse_wspecifier(wspecifier)
        self.kind = kind
        self.sink: TableSink = formats.open_table_sink(self.spec, kind, method)
        self._tally = Tally()
        self._ended = False

    def encode(self, key: str, value: Any) -> Encoded:
        """Check and encode a user's value. An error here leaves the table as it was."""
        try:
            self.sink.check_key(key)
            return self.kind.convert(ValueRecord(key, self.kind.check(value), self.spec.source), self.sink.form)
        except KaldiSharError as error:
            raise error.at(place(self.spec.source, str(key))) from None

    def write(self, key: str, value: Any) -> None:
        self.put_checked(self.encode(key, value))

    def put(self, item: Encoded) -> None:
        try:
            self.sink.check_key(item.key)
        except KaldiSharError as error:
            raise error.at(self.spec.source) from None
        self.put_checked(item)

    def put_checked(self, item: Encoded) -> None:
        """Write an item whose key the sink has already accepted."""
        self.sink.put(item)
        if item.remarks:
            self._tally.add([item])

    def close(self) -> None:
        if not self._ended:
            self._ended = True
            self.sink.commit()
            self._tally.report()

    def keep(self) -> Kept | None:
        self._ended = True
        return self.sink.keep()

    def abort(self) -> None:
        if not self._ended:
            self._ended = True
            self.sink.abort()
