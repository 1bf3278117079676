"""Locks that also hold on a cluster file system where `flock` is missing, or reaches only one node.

The holder of a lock signs a file with its host and process id. A free `flock` proves that a process has ended only if
that process ran on this host, so one on another host is never taken for dead on that evidence alone.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kaldi_shar.streams import disk

HEARTBEAT = 2.0  # Seconds between two signs of life from the holder of a folder's lock.
PATIENCE = 60.0  # Seconds without one, after which the lock is taken from it.
GRACE = 5.0  # Seconds that the workers of a killed process get to end, before its work counts as running.
_POLL = 0.05


def new_signature() -> str:
    return f"{os.uname().nodename} {os.getpid()} {os.urandom(6).hex()}"


def signature_in(path: str) -> str:
    """The signature in a file, or "" if there is none."""
    try:
        with open(path, errors="replace") as file:
            return file.read(1024)
    except (FileNotFoundError, NotADirectoryError):
        return ""


def _is_running(signature: str, descriptor: int) -> bool | None:
    """Whether a signer runs, given that we got its `flock` on `descriptor`. None if it is on another host."""
    host, pid, *_ = *signature.split(" "), ""
    if host != os.uname().nodename or not pid.isdecimal():
        return None
    if disk.can_lock(descriptor):
        return False
    return process_runs(pid)


def process_runs(pid: str) -> bool:
    """Whether this host has a process with this id."""
    try:
        os.kill(int(pid), 0)
    except PermissionError:
        pass  # It runs as another user.
    except (OSError, ValueError, OverflowError):
        return False
    return True


def is_claimed(path: str) -> bool | None:
    """Whether the process that claimed a file still runs. None if that cannot be told from this host."""
    try:
        descriptor = disk.lock(path, wait=False, create=False)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        return None
    if descriptor is None:
        return True
    try:
        signature = os.read(descriptor, 1024).decode(errors="replace")
        return _is_running(signature, descriptor) if signature else False
    finally:
        os.close(descriptor)


def stays_claimed(path: str) -> bool:
    """Whether a claim is still there after `GRACE`.

    Forked workers share their parent's `flock`. If the parent is killed, they hold it, and may write, until they end.
    """
    deadline = time.monotonic() + GRACE
    while is_claimed(path):
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL)
    return False


def claim(path: str, signature: str) -> int | None:
    """Lock and sign a file until `release`. None if a running process has claimed it."""
    descriptor = None if stays_claimed(path) else disk.lock(path, wait=False)
    if descriptor is not None:
        try:
            os.ftruncate(descriptor, 0)
            os.write(descriptor, signature.encode())
            os.close(os.dup(descriptor))  # NFS shows a write to other hosts only after a close.
        except BaseException:
            os.close(descriptor)
            raise
    return descriptor


def release(descriptor: int, signature: str) -> None:
    """End a claim. The signature is erased, unless another process has taken the file over."""
    with suppress(OSError):
        if os.pread(descriptor, 1024, 0) == signature.encode():
            os.ftruncate(descriptor, 0)
    disk.unlock(descriptor)


@contextmanager
def sole_holder(path: str, descriptor: int) -> Iterator[str]:
    """Keep out the processes that our `flock` on `descriptor` does not reach, and give our signature.

    The file `path` is created exclusively, which is atomic on NFS and Lustre, and touched for as long as it is held.
    """
    signature, done = new_signature(), threading.Event()
    heartbeat = threading.Thread(target=_touch_until, args=(path, done), daemon=True)
    try:
        _create_in_turn(path, signature, descriptor)
        with suppress(RuntimeError):  # No thread can start while the interpreter exits.
            heartbeat.start()
        yield signature
    finally:
        done.set()
        with suppress(OSError):
            if signature_in(path) == signature:
                os.unlink(path)
        if heartbeat.is_alive():
            heartbeat.join()


def _touch_until(path: str, done: threading.Event) -> None:
    while not done.wait(HEARTBEAT):
        with suppress(OSError):
            os.utime(path)


def _create_in_turn(path: str, signature: str, descriptor: int) -> None:
    last_sign, since = None, time.monotonic()
    while True:
        with suppress(FileExistsError), open(path, "x") as file:
            file.write(signature)
            return
        with suppress(FileNotFoundError):
            holder = signature_in(path)  # Opening the file makes NFS fetch its time afresh.
            sign = holder, os.lstat(path).st_mtime_ns
            if sign != last_sign:  # Hosts' clocks may differ, so only a change of the time counts.
                last_sign, since = sign, time.monotonic()
            patience = PATIENCE if holder else 2 * HEARTBEAT  # A holder signs at once.
            if _is_running(holder, descriptor) is False or time.monotonic() - since > patience:
                os.unlink(path)
            else:
                time.sleep(_POLL)
