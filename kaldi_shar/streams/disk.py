"""Locks and syncs on a local or shared file system."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kaldi_shar.errors import stream_error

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


def sync_to_disk(path: str) -> None:
    """Make a file's bytes, or the renames in a folder, last through a power cut."""
    descriptor = os.open(path or ".", os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
