"""Locks and syncs on a local or shared file system."""

from __future__ import annotations

import errno
import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from kaldi_shar.errors import stream_error

_EXT4 = (0xEF53).to_bytes(4, "little")
_AMPLE_ROOM = 1 << 32
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def doing(action: str) -> Iterator[None]:
    """Turn system errors into ours. `action` completes "cannot ..."."""
    try:
        yield
    except OSError as error:
        raise stream_error(error, action) from None


def lock(path: str, wait: bool, create: bool = True) -> int | None:
    """Open and lock a file, or return None if a living process holds it. Closing the descriptor unlocks it.

    The kernel drops a dead process's lock. On a file system without locks, every attempt succeeds.
    """
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | (os.O_CREAT if create else 0), 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BaseException as error:
            if not (isinstance(error, OSError) and error.errno in (*_NO_LOCKS, errno.ESTALE)):
                os.close(descriptor)
                if isinstance(error, BlockingIOError):
                    return None
                raise
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
        os.close(descriptor)  # The holder renamed or removed it while we waited.


def unlock(descriptor: int) -> None:
    """End a lock and close its file. Closing alone would leave it with any child that was forked meanwhile."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def can_lock(descriptor: int) -> bool:
    """Whether the lock that `lock` gave is a real one."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def hidden_beside(target: str, ending: str) -> str:
    """The path `.NAME.ENDING` in the folder of the file `target`."""
    folder, base = os.path.split(target)
    return os.path.join(folder, f".{os.fsdecode(os.fsencode(base)[:200])}.{ending}")


def claim_partial(target: str) -> tuple[str, int]:
    """A new, locked file beside `target`, and its descriptor. A dead writer's file is removed on the way.

    Without locks, a dead writer cannot be told from a running one, so its file stays.
    """
    stem = hidden_beside(target, "partial")
    attempt = 0
    while True:
        path = stem + (f"{attempt}" if attempt else "")
        with suppress(FileNotFoundError, PermissionError):
            if (dead := lock(path, wait=False, create=False)) is not None:
                try:
                    if can_lock(dead):
                        os.unlink(path)
                finally:
                    os.close(dead)
        if not os.path.lexists(path) and (descriptor := lock(path, wait=False)) is not None:
            return path, descriptor
        attempt += 1


def sync_folder(path: str) -> None:
    """Make the renames in a folder last through a power cut."""
    descriptor = os.open(path or ".", os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def start_write_back(descriptor: int, offset: int, size: int) -> None:
    """Ask Linux to start writing a range out now, so that the final sync has little left to wait for."""
    if call := _linux_call("sync_file_range", "int int64 int64 uint"):
        call(descriptor, offset, size, 2)  # SYNC_FILE_RANGE_WRITE


def reserve(descriptor: int, offset: int, size: int) -> bool:
    """Take a range's blocks at once, which makes writing to ext4 a third faster. False if it is not done.

    Other file systems gain nothing that we know of, and on a nearly full one the room could be missed. The file's size
    stays, unlike with `os.posix_fallocate`. Truncate it to that size in the end, to give back what was not used.
    """
    describe, call = _linux_call("fstatfs64", "int char_p"), _linux_call("fallocate64", "int int int64 int64")
    if not (describe and call):
        return False
    import ctypes

    facts = ctypes.create_string_buffer(512)  # A struct statfs, which starts with the type.
    if describe(descriptor, facts) or not facts.raw.startswith(_EXT4):
        return False
    room = os.fstatvfs(descriptor)
    return room.f_bavail * room.f_frsize > _AMPLE_ROOM and call(descriptor, 1, offset, size) == 0  # KEEP_SIZE


@cache
def _linux_call(name: str, argument_types: str) -> Any:
    if sys.platform != "linux":
        return None
    try:
        import ctypes

        call = getattr(ctypes.CDLL(None), name)
    except (ImportError, OSError, AttributeError):
        return None
    call.argtypes = [getattr(ctypes, f"c_{kind}") for kind in argument_types.split()]
    return call
