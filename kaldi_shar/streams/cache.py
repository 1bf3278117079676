"""A bounded folder in TMPDIR for files that are costly to make, such as a decoded recording.

A user's processes on one host share it. The files that were used longest ago make room for new ones, and the last
program to end deletes them all, so no audio stays behind.
"""

from __future__ import annotations

import atexit
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kaldi_shar.errors import MissingFileError, StreamError
from kaldi_shar.streams import disk, locks
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support import settings
from kaldi_shar.support.lazy import lazy_module

hashlib = lazy_module("hashlib")

_PROGRAM = os.getpid()  # Forked workers inherit this, so what they make lasts until their parent ends.
_USER, _PARTIAL = "user-", ".partial"
_SMALLEST = 4096  # The bytes that any file takes on a disk.
_SURVEYS = 64  # The folder is measured each time that this share of the bound has been written.

_granted = 0  # The bytes that this process may write before it measures again.


class NoRoom(StreamError):
    """The cache cannot take a file."""


def _folder() -> str:
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"kaldi-shar-cache-{os.getuid()}-{os.uname().nodename}")


def _is_ours(folder: str) -> bool:
    """Another user could have put a folder or a link of that name into /tmp."""
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _path(name: str) -> str:
    return os.path.join(_folder(), hashlib.sha256(ascii(name).encode()).hexdigest()[:32])


def _sign() -> None:
    os.close(os.open(os.path.join(_folder(), f"{_USER}{_PROGRAM}"), os.O_CREAT | os.O_WRONLY, 0o600))


def find(name: str) -> File | None:
    """The file of this name, if it is there. Reading it raises MissingFileError if it has had to make room since."""
    if not _is_ours(_folder()):
        return None
    try:
        file = File(_path(name))
    except MissingFileError:
        return None
    with suppress(OSError):
        os.utime(file.name, ns=(time.time_ns(), file.modified))
        _sign()
    return file


def fetch(name: str, make: Callable[[Callable[[Buffer], None]], None]) -> File:
    """The file of this name. If no process has made it or is making it, `make` does, with the function it is given."""
    while not (file := find(name)):
        path = _path(name)
        with _as_no_room():
            os.makedirs(_folder(), 0o700, exist_ok=True)
            if not _is_ours(_folder()):
                raise NoRoom(f"{_folder()} is not this user's alone")
            _sign()
            descriptor = disk.lock(path + _PARTIAL, wait=True)
        try:
            if descriptor is not None and not os.path.exists(path):
                return _made(path, descriptor, make)
        finally:
            if descriptor is not None:
                with suppress(OSError):
                    if os.path.samestat(os.stat(path + _PARTIAL), os.fstat(descriptor)):
                        os.unlink(path + _PARTIAL)
                disk.unlock(descriptor)
    return file


@contextmanager
def _as_no_room() -> Iterator[None]:
    try:
        yield
    except NoRoom:
        raise
    except OSError as error:
        raise NoRoom(f"{_folder()} cannot be written ({error.strerror})") from None


def _made(path: str, descriptor: int, make: Callable[[Callable[[Buffer], None]], None]) -> File:
    def write(data: Buffer) -> None:
        with _as_no_room():
            view = memoryview(data).cast("B")
            _reserve(len(view))
            while view:
                view = view[os.write(descriptor, view) :]

    with _as_no_room():
        os.ftruncate(descriptor, 0)
        _reserve(_SMALLEST)
    make(write)
    with _as_no_room():
        os.rename(path + _PARTIAL, path)
        os.utime(path, ns=(time.time_ns(), os.fstat(descriptor).st_mtime_ns))
        return File(path)


def _reserve(size: int) -> None:
    global _granted
    if size > _granted:
        _granted = _make_room(size)
    _granted -= size


def _make_room(size: int) -> int:
    """Delete files until at least `size` bytes fit, and return how many this process may write."""
    files, used = [], 0
    for entry in list(os.scandir(_folder())):
        with suppress(FileNotFoundError):
            status = entry.stat()
            used += (taken := status.st_size and max(status.st_size, _SMALLEST))
            if not entry.name.startswith(_USER):
                files.append((status.st_atime_ns, taken, entry.path))
    room = os.statvfs(_folder())
    bound = min(settings.cache_size(), (used + room.f_bavail * room.f_frsize) // 2)
    wanted = max(size, bound // _SURVEYS)
    for _, taken, path in sorted(files):
        if used + wanted > bound and _delete_unless_in_the_making(path):
            used -= taken
    if used + size > bound:
        raise NoRoom(f"{_folder()} may hold only {bound} bytes")
    return min(wanted, bound - used)


def _delete_unless_in_the_making(path: str) -> bool:
    with suppress(FileNotFoundError):
        if (descriptor := disk.lock(path, wait=False, create=False)) is None:
            return False
        os.unlink(path)
        disk.unlock(descriptor)
    return True


@atexit.register
def _leave() -> None:
    """The last program to end also clears what killed ones have left."""
    if os.getpid() != _PROGRAM or not _is_ours(folder := _folder()):
        return
    with suppress(OSError):
        names = os.listdir(folder)
        users = [name.removeprefix(_USER) for name in names if name.startswith(_USER)]
        is_last = not any(locks.process_runs(user) for user in users if user != str(_PROGRAM))
        for name in names if is_last else [f"{_USER}{_PROGRAM}"]:
            _delete_unless_in_the_making(os.path.join(folder, name))
        os.rmdir(folder)
