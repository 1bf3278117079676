"""Files that can be read at any offset. Any number can be in use, and each stays the file that it first was."""

from __future__ import annotations

import io
import os
import stat
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from kaldi_shar.errors import KaldiSharError, MissingFileError, ReplacedError, replaced, stream_error
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import settings
from kaldi_shar.support.checksum import crc32

if TYPE_CHECKING:
    from kaldi_shar.streams.urls.download import RemoteObject

MOST_OPEN = 128  # In the whole process, give or take _SLACK. The usual limit on macOS is 256.
_SLACK = 16
_HEAD, _CRC_BLOCK = 1 << 12, 1 << 20
_T = TypeVar("_T")


class Identity(NamedTuple):
    """What changes when a local file is replaced or rewritten, and not when it is renamed."""

    inode: int
    size: int
    modified: int  # In nanoseconds.


def identity(status: os.stat_result) -> Identity:
    return Identity(status.st_ino, status.st_size, status.st_mtime_ns)


def kept_name(path: str, version: Identity) -> str:
    """What one version of a file is called once it has been replaced. A reader can work this out from its pin."""
    return "{}.{:x}-{:x}-{:x}".format(os.path.basename(path), *version)


class Pin(NamedTuple):
    """A local file as it was first seen, to be opened later or in another process.

    Attributes:
        identity: None accepts whatever file is there.
        start: The working directory that a relative path starts from.
        staged: Where the file lies until a publication has moved it to `path`.
        head_crc: The checksum of its first bytes. With one, the file may be appended to or touched.
        keep: A folder in which a writer may keep the file when it replaces it, under its `kept_name`.
    """

    path: str
    identity: Identity | None
    start: str
    staged: str | None = None
    head_crc: int | None = None
    keep: str = ""

    def open(self) -> File:
        """Raises ReplacedError if the file is gone and another has its place, so that a reader never mixes states."""
        start = self.start if self.start and self.start != os.getcwd() else ""
        try:
            file = self._at_its_place(start)
        except (MissingFileError, ReplacedError):
            if not (self.keep and self.identity):
                raise
            try:
                file = File(os.path.join(start, self.keep, kept_name(self.path, self.identity)))
            except MissingFileError:
                raise replaced(self.path) from None
        if self.identity:
            file.pin = self
        return file

    def _at_its_place(self, start: str) -> File:
        try:
            file = File(os.path.join(start, self.staged or self.path))
        except MissingFileError:
            if not self.staged:
                raise
            file = File(os.path.join(start, self.path))
        if self.identity and file.identity != self.identity and not self.holds_for(file):
            raise replaced(self.path)
        return file

    def holds_for(self, file: File) -> bool:
        """Whether an open file is still the pinned one. Kaldi's programs write over files in place."""
        handle, pinned = file.handle(), self.identity
        status = os.fstat(handle.fileno())
        if not pinned or (status.st_ino, status.st_size, status.st_mtime_ns) == pinned:
            return True
        is_extended = status.st_ino == pinned.inode and status.st_size >= pinned.size
        return is_extended and crc32(file.read(0, min(pinned.size, _HEAD))) == self.head_crc

    def is_replaced(self) -> bool:
        """As `holds_for`, by the path. A file that was deleted does not count."""
        with suppress(KaldiSharError):
            return not self.holds_for(File(os.path.join(self.start, self.path)))
        return False


def listed_pin(path: str, status: os.stat_result | None, staged: str | None = None, keep: str = "") -> Pin:
    """The pin of a file that a folder's listing shows. It costs no opening, and allows no change at all."""
    return Pin(path, status and identity(status), "" if os.path.isabs(path) else os.getcwd(), staged, keep=keep)


def pin_at(path: str) -> Pin | None:
    """None unless the path is that of a regular file."""
    try:
        return File(path).pin if stat.S_ISREG(os.stat(path).st_mode) else None
    except (OSError, ValueError):
        return None


class Handle(io.FileIO):
    """Closes with its last reference, and runs no Python code to do so: Ctrl-C in a finalizer would be swallowed."""

    __del__ = io.FileIO.close


class File:
    """A regular file. It keeps no position, so threads and forked children can share it.

    It closes when the last reference goes, so a Span stays valid after its reader has moved on. It also closes when
    MOST_OPEN younger files are in use, and the next read then opens it again through its `pin`.
    """

    is_local = True
    identity: object = None  # What tells it from another version of the file, if anything does.
    modified = 0  # In nanoseconds, for a local file.
    has_ranges = True  # False for a URL whose server can only send the whole file.
    _handle: Handle | None

    def __init__(self, path: str) -> None:
        self.name = path
        try:
            self._handle = Handle(path)
            status = os.fstat(self._handle.fileno())
        except OSError as error:
            raise stream_error(error, f"read {path}") from None
        self.size, self.modified = status.st_size, status.st_mtime_ns
        self.identity = status.st_ino, self.size, self.modified
        self.longest_record = settings.limit("RECORD")
        _join_pool(self)

    @cached_property
    def pin(self) -> Pin:
        start = "" if os.path.isabs(self.name) else os.getcwd()
        pinned = Identity(*cast(Identity, self.identity))
        return Pin(self.name, pinned, start, head_crc=crc32(self.read(0, min(self.size, _HEAD))))

    def handle(self) -> Handle:
        """Keep the result while its descriptor is in use, since another thread may close the file."""
        handle = self._handle
        if handle is None:
            handle = self._handle = self.pin.open().handle()
            _join_pool(self)
        return handle

    def release(self) -> None:
        """Close it until the next read, unless it could not be opened again."""
        with suppress(OSError):
            if os.stat(self.name).st_ino == cast(Identity, self.pin.identity).inode:
                self._handle = None

    @cached_property
    def _results(self) -> dict[object, object]:
        return {}

    def cached(self, compute: Callable[[File], _T]) -> _T:
        """`compute(self)`, worked out once for this file. Pass the same function object each time."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return cast(_T, self._results[compute])

    def __reduce__(self) -> tuple[object, ...]:
        return open_file, (self.name,)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only at the end of the file."""
        handle = self._handle or self.handle()
        try:
            data = os.pread(handle.fileno(), size, offset)
            while len(data) < size and (more := os.pread(handle.fileno(), size - len(data), offset + len(data))):
                data += more
        except OSError as error:
            raise stream_error(error, f"read {self.name}") from None
        return data

    def crc(self) -> int:
        """The CRC-32 of all its bytes."""
        crc = 0
        for at in range(0, self.size, _CRC_BLOCK):
            crc = crc32(self.read(at, min(_CRC_BLOCK, self.size - at)), crc)
        return crc

    def read_into(self, offset: int, target: memoryview) -> int:
        handle = self._handle or self.handle()
        try:
            done = os.preadv(handle.fileno(), [target], offset)
            while 0 < done < len(target) and (count := os.preadv(handle.fileno(), [target[done:]], offset + done)):
                done += count
        except OSError as error:
            raise stream_error(error, f"read {self.name}") from None
        return done


class _UrlFile(File):
    is_local = False
    _object: RemoteObject | None = None

    def __init__(self, url: str, sequential: bool) -> None:
        self.name, self.identity, self._sequential = url, None, sequential
        self.longest_record = settings.limit("RECORD")
        first = self._connect()
        self.size, self.has_ranges = first.size, first.has_ranges

    def _connect(self) -> RemoteObject:
        from kaldi_shar.streams.urls.download import RemoteObject

        found = RemoteObject(self.name, self._sequential)
        if self.identity not in (None, found.identity):
            raise replaced(self.name)
        self._object, self.identity = found, found.identity
        _join_pool(self)
        return found

    def release(self) -> None:
        if self.has_ranges:
            self._object = None

    def read(self, offset: int, size: int) -> bytes:
        return b"".join((self._object or self._connect()).views(offset, size))

    def read_into(self, offset: int, target: memoryview) -> int:
        done = 0
        for view in (self._object or self._connect()).views(offset, len(target)):
            target[done : done + len(view)] = view
            done += len(view)
        return done


_pool: list[weakref.ref[File]] = []  # The files that may be open, oldest first.


def _join_pool(file: File) -> None:
    _pool.append(weakref.ref(file))
    if len(_pool) > MOST_OPEN + _SLACK:
        members = _pool[:]
        in_use = [member for member in members if member() is not None]
        _pool[: len(members)] = in_use[-MOST_OPEN:]
        for member in in_use[:-MOST_OPEN]:
            if oldest := member():
                oldest.release()


def open_file(path: str, sequential: bool = False) -> File:
    """`sequential` says that reads will mostly move forward, which lets a URL be streamed."""
    return _UrlFile(path, sequential) if is_url(path) else File(path)


def is_seekable(path: str) -> bool:
    """False for a FIFO or a device. A missing path counts as a file, so that opening it gives the error."""
    try:
        return is_url(path) or stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return True
