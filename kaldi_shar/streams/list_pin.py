"""Noticing that a set whose list and payloads are separate files has been replaced."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from kaldi_shar.errors import replaced
from kaldi_shar.streams.files import identity, pin_at
from kaldi_shar.streams.names import PRIVATE

_CLOCK_TICK = 10_000_000  # Nanoseconds by which the clock that dates files may lag.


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
        self.pin = pin_at(path)
        self._is_watched = awaited or self.pin is not None
        self._pinned = time.time_ns() - _CLOCK_TICK
        self.written = self.pin.identity.modified if self.pin and self.pin.identity else self._pinned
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
        if self.pin is None:
            return True
        return identity(status) != self.pin.identity and self.pin.is_replaced()

    def check(self, payloads: Iterable[str]) -> None:
        """Raise if one of these paths is of another set. Call it after opening them, if the list `has_changed`."""
        has_moved = _inode(self._folder) != self._folder_inode  # Renaming a folder leaves its files' times alone.
        for path in payloads:
            try:
                status = os.stat(path)
            except (OSError, ValueError):
                continue
            is_newer = status.st_mtime_ns > self.written and status.st_ctime_ns > self._pinned  # A rename sets ctime.
            if is_newer or (has_moved and os.path.abspath(path).startswith(self._folder)):
                raise replaced(path)
