"""How readers and writers end: closed, left by an exception, or dropped unclosed."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from kaldi_shar.errors import KaldiSharError, UsageError, without_secrets

_C = TypeVar("_C", bound="Closing")
_W = TypeVar("_W", bound="Writer")


class Kept(NamedTuple):
    """Unpublished work: the path where it lies, and the shell command that publishes it."""

    path: str
    command: str


class Closing:
    """A `with` block calls `close`, or `abort` if an exception leaves it."""

    def close(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        self.close()

    def __enter__(self: _C) -> _C:
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        if failure:
            self.abort()
        else:
            self.close()


class Publishing(Closing):
    """Work that `close` publishes."""

    def keep(self) -> Kept | None:
        """End without publishing, and set the work aside. None if the target has no place for that, as a pipe."""
        self.abort()
        return None


def keep_unclosed(name: str, work: Publishing) -> None:
    """Nothing tells a program that forgot to close from one that gave up halfway, so the user must decide."""
    outcome = "its output was given up. Run the program again, with the writer in a with block"
    if kept := work.keep():
        outcome = (
            f"nothing was published. What it wrote is kept in {kept.path}. "
            f"If that is all of it, publish it with: {kept.command}"
        )
    _print_error(f"The writer of {name} was never closed, so {outcome}")


def _print_error(text: str) -> None:
    """A finalizer cannot raise, and a warning could be filtered out."""
    sys.stderr.write(f"ERROR (kaldi-shar) {without_secrets(text)}\n")


def _dropped(end: Callable[[str, Publishing], None], name: str, work: Publishing, owner: int) -> None:
    if owner == os.getpid():
        try:
            end(name, work)
        except (KaldiSharError, OSError) as error:
            _print_error(f"The writer of {name} was never closed, and its work could not be saved: {error}")


class Writer:
    """The base of the public writers. `on_drop` ends the work of one that is dropped unclosed."""

    def __init__(self, name: str, work: Publishing, on_drop: Callable[[str, Publishing], None] = keep_unclosed) -> None:
        self._name = name
        self._work = work
        self._owner = os.getpid()
        self._failure: BaseException | None = None
        self._finalizer = weakref.finalize(self, _dropped, on_drop, name, work, self._owner)

    def _attempt(self, step: Callable[[], None]) -> None:
        """Run a step that may leave the output half written, in which case the output is given up."""
        try:
            step()
        except BaseException as error:
            self._failure = error
            self._end(self._work.abort)
            raise

    def _check_open(self) -> None:
        if self._owner != os.getpid():
            raise UsageError(f"{self._name} was opened before a fork; give each process a writer of its own")
        if not self._finalizer.alive:
            why = f"was given up after an error ({self._failure})" if self._failure else "is closed"
            raise UsageError(f"the writer of {self._name} {why}; open a new one")

    def _end(self, how: Callable[[], None]) -> None:
        if self._owner == os.getpid() and self._finalizer.detach():
            how()

    def close(self) -> None:
        """Publish what was written. Until now, whatever was there before stays as it was."""
        if self._failure:
            self._check_open()
        self._end(self._work.close)

    def __enter__(self: _W) -> _W:
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        if failure:
            self._end(self._work.abort)
        else:
            self.close()
