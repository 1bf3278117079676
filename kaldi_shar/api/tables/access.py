"""The three ways to use a table. `classes` names one of each for every value type."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any, Generic, TypeVar, cast, overload

from kaldi_shar.api.tables.records import RecordReader, RecordWriter
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import UsageError, missing_key
from kaldi_shar.sets.table import Table
from kaldi_shar.support.closing import Writer
from kaldi_shar.support.executor import batched_map

_V = TypeVar("_V")
_D = TypeVar("_D")
_R = TypeVar("_R", bound="_Reader")
_UNREAD: Any = object()


def _items(reader: RecordReader) -> Iterator[tuple[str, object]]:
    """Each key with its value, or with its Record, which is decoded only if the value is asked for."""
    kind = reader.kind

    def pairs(block: Record | Run) -> Iterable[tuple[str, object]]:
        if isinstance(block, Run):
            return zip(block.names(), kind.run_values(block), strict=True)
        return ((block.key, kind.value(block) if reader.spec.background else block),)

    blocks = reader.blocks()
    return chain.from_iterable(
        batched_map(pairs, blocks, methodcaller("size")) if reader.spec.background else map(pairs, blocks)
    )


class _Reader:
    _kind: Kind[object]

    def __init__(self, rspecifier: str) -> None:
        self._rspecifier = rspecifier
        self._reader: RecordReader | None = self._open_reader()

    def _open_reader(self) -> RecordReader:
        return RecordReader(self._rspecifier, self._kind)

    @property
    def _open(self) -> RecordReader:
        if self._reader is None:
            raise UsageError(f"the reader of {self._rspecifier} is closed; open a new one")
        return self._reader

    def IsOpen(self) -> bool:
        return self._reader is not None

    def close(self) -> None:
        """Values that were read stay valid."""
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def Close(self) -> bool:
        """As `close`. A failure is an exception, so the result is always True."""
        self.close()
        return True

    def __enter__(self: _R) -> _R:
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        if failure and self._reader:
            self._reader.abort()
            self._reader = None
        self.close()


class SequentialReader(_Reader, Generic[_V]):
    """Iterate for `(key, value)`, or step with `Done`, `Key`, `Value` and `Next`. It goes through once."""

    def __init__(self, rspecifier: str) -> None:
        super().__init__(rspecifier)
        reader = self._open
        self._current: Any = _UNREAD
        self._failure: BaseException | None = None
        self._items = _items(reader)

    def _peek(self) -> tuple[str, object] | None:
        if self._reader is None:
            self._open  # noqa: B018 - raises
        if self._current is _UNREAD:
            if self._failure:  # The end of a broken table must not look like the end of a whole one.
                raise self._failure
            try:
                self._current = next(self._items, None)
            except BaseException as error:
                self._failure = error
                raise
        return self._current  # type: ignore[no-any-return]

    def _item(self) -> tuple[str, object]:
        if (item := self._peek()) is None:
            raise UsageError(f"{self._rspecifier} has no more items; check Done() first")
        return item

    def Done(self) -> bool:
        return self._peek() is None

    def Key(self) -> str:
        return self._item()[0]

    def Value(self) -> _V:
        key, value = self._item()
        if isinstance(value, Record):
            value = self._kind.value(value)
            self._current = key, value
        return cast(_V, value)

    def Next(self) -> None:
        self._item()
        self._current = _UNREAD

    def __iter__(self) -> Iterator[tuple[str, _V]]:
        return self

    def __next__(self) -> tuple[str, _V]:
        if (item := self._peek()) is None:
            raise StopIteration
        self._current = _UNREAD
        key, value = item
        return key, cast(_V, self._kind.value(value) if isinstance(value, Record) else value)

    def close(self) -> None:
        self._items = iter(())
        self._current = None
        super().close()


class RandomAccessReader(_Reader, Generic[_V]):
    """Look values up by key. It can be pickled and forked, so it serves in a map-style Dataset."""

    def __init__(self, rspecifier: str) -> None:
        super().__init__(rspecifier)
        self._open.table.prepare()

    def __getstate__(self) -> tuple[str, Kind[object], Table]:
        """A copy reads the same state, or fails. The source sees to that."""
        if self._open.spec.name in ("", "-"):
            raise UsageError("a reader of standard input cannot be pickled; read from a file")
        return self._rspecifier, self._kind, self._open.table

    def __setstate__(self, state: tuple[str, Kind[object], Table]) -> None:
        self._rspecifier, self._kind, table = state
        self._reader = RecordReader(self._rspecifier, self._kind, table=table)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._open.has(key)

    def __getitem__(self, key: str) -> _V:
        record = self._open.find(key) if isinstance(key, str) else None
        if record is None:
            raise missing_key(self._rspecifier, key)
        return cast(_V, self._kind.value(record))

    @overload
    def get(self, key: str) -> _V | None: ...
    @overload
    def get(self, key: str, default: _D) -> _V | _D: ...
    def get(self, key: str, default: object = None) -> object:
        """The value, or `default` if the table lacks the key. A damaged value still raises."""
        record = self._open.find(key) if isinstance(key, str) else None
        return default if record is None else self._kind.value(record)

    def items(self) -> ItemsView[str, _V]:
        """Each key with its value, in the order of `keys`. Values are loaded one at a time."""
        return ItemsView(cast(Mapping[str, _V], self))

    def values(self) -> ValuesView[_V]:
        """As `items`, without the keys."""
        return ValuesView(cast(Mapping[str, _V], self))

    def HasKey(self, key: str) -> bool:
        return key in self

    def Value(self, key: str) -> _V:
        return self[key]

    def keys(self) -> list[str]:
        """In stored order. A pipe cannot tell, and raises TypeError."""
        return list(self._open.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self._open.keys())

    def __len__(self) -> int:
        return len(self._open.keys())

    def __bool__(self) -> bool:
        return True


class TableWriter(Writer, Generic[_V]):
    """Nothing replaces earlier data until `Close`. A `with` block that an exception leaves discards its work."""

    _kind: Kind[object]
    _method = 0

    def __init__(self, wspecifier: str) -> None:
        self._writer = RecordWriter(wspecifier, self._kind, self._method)
        super().__init__(wspecifier, self._writer)

    def write(self, key: str, value: _V) -> None:
        self._check_open()
        self._attempt(partial(self._writer.put, self._writer.prepare_value(key, value)))

    def Write(self, key: str, value: _V) -> None:
        self.write(key, value)

    def __setitem__(self, key: str, value: _V) -> None:
        self.write(key, value)

    def IsOpen(self) -> bool:
        return self._finalizer.alive

    def Close(self) -> bool:
        """As `close`. A failure is an exception, so the result is always True."""
        self.close()
        return True
