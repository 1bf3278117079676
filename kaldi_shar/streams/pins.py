"""Noticing that a local file is no longer the one that a reader began with."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from kaldi_shar.errors import KaldiSharError, ReplacedError
from kaldi_shar.streams.files import File, identity
from kaldi_shar.streams.names import PRIVATE
from kaldi_shar.support.checksum import crc32

_HEAD = 1 << 12
_CLOCK_TICK = 10_000_000  # Nanoseconds by which the clock that dates files may lag.


class Pin(NamedTuple):
    """A file as it was first seen. Appending to it or touching it changes nothing that a reader relies on."""

    inode: int
    size: int
    modified: int
    head_crc: int

    def holds_for(self, file: File) -> bool:
        """Whether the file is still the pinned one, perhaps with more at its end."""
        status = os.fstat(file.descriptor)
        if (status.st_ino, status.st_size, status.st_mtime_ns) == self[:3]:
            return True
        is_extended = status.st_ino == self.inode and status.st_size >= self.size
        return is_extended and crc32(file.read(0, min(self.size, _HEAD))) == self.head_crc

    def holds_at(self, path: str) -> bool:
        """As `holds_for`, by the file's path. A file that was deleted counts as unchanged."""
        try:
            return self.holds_for(File(path))
        except KaldiSharError:
            return True


def pin_of(file: File) -> Pin:
    status = os.fstat(file.descriptor)
    return Pin(status.st_ino, status.st_size, status.st_mtime_ns, crc32(file.read(0, min(status.st_size, _HEAD))))


def pin_at(path: str) -> Pin | None:
    """None unless the path is that of a regular file."""
    try:
        return pin_of(File(path)) if stat.S_ISREG(os.stat(path).st_mode) else None
    except (OSError, ValueError):
        return None


def replaced(name: str) -> ReplacedError:
    return ReplacedError(f"{name} was replaced while it was being read; open it again")


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


class ListPin:
    """A file that lists a set's payloads, such as a script or a manifest. Make it before reading the file.

    Rewriting the list alone, as by sorting it, is no error. The set counts as replaced when the list has changed and a
    payload is new too: written later than the pinned list, and put in place after the pin was made.

    Only local files are watched. With `awaited`, a list that is absent now counts as changed once it appears.
    """

    def __init__(self, path: str, awaited: bool = False) -> None:
        self._pin = pin_at(path)
        self._is_watched = awaited or self._pin is not None
        self._pinned = time.time_ns() - _CLOCK_TICK
        self.written = self._pin.modified if self._pin else self._pinned
        self.path = os.path.abspath(path) if self._is_watched else path
        self._folder = os.path.join(os.path.dirname(self.path), "")
        self._folder_inode = _inode(self._folder)

    def has_changed(self) -> bool:
        """A deleted list counts only while its folder is being published, since it may have been a temporary one."""
        if not self._is_watched:
            return False
        try:
            status = os.stat(self.path)
        except OSError:
            return os.path.exists(os.path.join(self._folder, PRIVATE, "journal"))
        if self._pin is None:
            return True
        return identity(status) != self._pin[:3] and not self._pin.holds_at(self.path)

    def check(self, payloads: Iterable[str]) -> None:
        """Raise if one of these paths is of another set. Call it only if the list `has_changed`."""
        has_moved = _inode(self._folder) != self._folder_inode  # Renaming a folder leaves its files' times alone.
        for path in payloads:
            try:
                status = os.stat(path)
            except (OSError, ValueError):
                continue
            is_newer = status.st_mtime_ns > self.written and status.st_ctime_ns > self._pinned  # A rename sets ctime.
            if is_newer or (has_moved and os.path.abspath(path).startswith(self._folder)):
                raise replaced(path)


class ArchivePins:
    """The files that the lines of one script point at."""

    def __init__(self, script: ListPin | None) -> None:
        self._archives: dict[str, Pin] = {}
        self._script = script

    def check_listed(self, file: File) -> None:
        """Whether a file that was just opened is still the one that the script meant."""
        if self._script and self._script.has_changed():
            self._script.check([file.name])

    def check(self, file: File) -> None:
        """Call it for each use of an archive, since Kaldi's programs write over a file that is open."""
        if file.descriptor < 0:
            return
        pin = self._archives.get(file.name)
        if pin is None:
            self.check_listed(file)
            self._archives[file.name] = pin_of(file)
        elif not pin.holds_for(file):
            raise replaced(file.name)
