"""Files that can be read at any offset, and pieces of them that are read only when needed."""

from __future__ import annotations

import io
import os
import stat
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from kaldi_shar.errors import DataError, stream_error
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import settings
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.scratch import scratch

Buffer = bytes | bytearray | memoryview
MOST_OPEN = 32
_T = TypeVar("_T")


class OpenFile(io.FileIO):
    """Closes with its last reference, and runs no Python code to do so: Ctrl-C in a finalizer would be swallowed."""

    __del__ = io.FileIO.close


class File:
    """A regular file. It keeps no position, so threads and forked children can share it.

    It closes when the last reference goes, so a Span stays valid after its reader has moved on.
    """

    descriptor = -1  # Stays negative for a file that is not local.
    modified = 0  # In nanoseconds, for a local file.
    has_ranges = True  # False for a URL whose server can only send the whole file.

    def __init__(self, path: str) -> None:
        self.name = path
        try:
            self._open_file = OpenFile(path)
            self.descriptor = self._open_file.fileno()
            status = os.fstat(self.descriptor)
        except OSError as error:
            raise stream_error(error, f"read {path}") from None
        self.size, self.modified = status.st_size, status.st_mtime_ns
        self.identity: object = identity(status)

    @cached_property
    def longest_record(self) -> int:
        return settings.limit("RECORD")

    @cached_property
    def _results(self) -> dict[object, object]:
        return {}

    def cached(self, compute: Callable[[File], _T]) -> _T:
        """`compute(self)`, worked out once for this open file. Pass the same function object each time."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return cast(_T, self._results[compute])

    def __reduce__(self) -> tuple[Any, ...]:
        return open_file, (self.name,)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only at the end of the file."""
        try:
            data = os.pread(self.descriptor, size, offset)
            while len(data) < size and (more := os.pread(self.descriptor, size - len(data), offset + len(data))):
                data += more
        except OSError as error:
            raise stream_error(error, f"read {self.name}") from None
        return data

    def read_into(self, offset: int, target: memoryview) -> int:
        try:
            done = os.preadv(self.descriptor, [target], offset)
            while 0 < done < len(target) and (count := os.preadv(self.descriptor, [target[done:]], offset + done)):
                done += count
        except OSError as error:
            raise stream_error(error, f"read {self.name}") from None
        return done


class _UrlFile(File):
    def __init__(self, url: str, sequential: bool) -> None:
        from kaldi_shar.streams.download import RemoteObject

        self._object = RemoteObject(url, sequential)
        self.name, self.size, self.identity = url, self._object.size, self._object.identity
        self.has_ranges = self._object.has_ranges

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self._object.views(offset, size))

    def read_into(self, offset: int, target: memoryview) -> int:
        done = 0
        for view in self._object.views(offset, len(target)):
            target[done : done + len(view)] = view
            done += len(view)
        return done


def identity(status: os.stat_result) -> object:
    """What changes when a file is replaced or rewritten, and not when it is renamed."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def open_file(path: str, sequential: bool = False) -> File:
    """`sequential` says that reads will mostly move forward, which lets a URL be streamed."""
    return _UrlFile(path, sequential) if is_url(path) else File(path)


def is_seekable(path: str) -> bool:
    """False for a FIFO or a device. A missing path counts as a file, so that opening it gives the error."""
    try:
        return is_url(path) or stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return True


class Recent(OrderedDict[Any, Any]):
    """A cache of the `most` entries last used. It pickles as an empty one."""

    def __init__(self, most: int = MOST_OPEN) -> None:
        super().__init__()
        self._most = most
        self._guard = threading.Lock()
        self._owner = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._most,)

    def fetch(self, key: Any, load: Any) -> Any:
        try:
            self.move_to_end(key)
            return self[key]
        except KeyError:
            value = load(key)
        self.put(key, value)
        return value

    def put(self, key: Any, value: Any) -> None:
        if self._owner != os.getpid():  # The fork may have come while another thread held the lock.
            self._guard, self._owner = threading.Lock(), os.getpid()
        with self._guard:
            self[key] = value
            if len(self) > self._most:
                self.popitem(last=False)


class Span:
    """Bytes of a file that have not been read yet. With a `crc`, reading them all checks it."""

    __slots__ = ("crc", "file", "offset", "size", "start")

    def __init__(self, file: File, offset: int, size: int, crc: int | None = None) -> None:
        self.file = file
        self.offset = offset
        self.size = size
        self.crc = crc
        self.start = b""  # The payload's first bytes, where whoever made the span has already read them.

    def __len__(self) -> int:
        return self.size

    def check_size(self) -> None:
        if self.size > self.file.longest_record:
            raise settings.over_limit("RECORD", self.size)

    def read(self) -> bytes:
        self.check_size()
        data = self.start if len(self.start) == self.size else self.file.read(self.offset, self.size)
        self._check(len(data), crc32(data) if self.crc is not None else 0)
        return data

    def read_for_now(self) -> memoryview:
        """As `read`, into memory that this thread's next call overwrites."""
        self.check_size()
        self.read_into(data := scratch("payload", self.size), b"")
        return data

    def read_into(self, target: memoryview, skipped: bytes) -> None:
        """Fill `target` with all but the first bytes, which the caller has already read as `skipped`."""
        count = self.file.read_into(self.offset + len(skipped), target)
        self._check(len(skipped) + count, crc32(target, crc32(skipped)) if self.crc is not None else 0)

    def _check(self, size: int, crc: int) -> None:
        if size != self.size:
            raise DataError(f"{self.file.name} ends {self.size - size} bytes early; it was cut short, so restore it")
        if self.crc is not None and crc != self.crc:
            raise damaged_payload()


Payload = Buffer | Span


def damaged_payload() -> DataError:
    return DataError("the payload fails its CRC-32 check; restore the shard, or skip the item with the p option")


def load(payload: Payload) -> Buffer:
    return payload.read() if isinstance(payload, Span) else payload


def head(payload: Payload, size: int) -> bytes:
    """The first bytes of a payload, unchecked."""
    if not isinstance(payload, Span):
        return bytes(payload[:size])
    if len(payload.start) >= size:
        return payload.start[:size]
    return payload.file.read(payload.offset, min(size, payload.size))


def part(payload: Payload, start: int, size: int) -> Payload:
    """A piece of a payload, left unread unless there is a checksum to verify."""
    if isinstance(payload, Span) and payload.crc is None:
        return Span(payload.file, payload.offset + start, size)
    return memoryview(load(payload))[start : start + size]
