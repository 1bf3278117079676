"""How readers and writers end: closed, left by an exception, or just dropped."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.support import log

_C = TypeVar("_C", bound="Closing")
_W = TypeVar("_W", bound="Writer")
_replaced: ContextVar[bool] = ContextVar("replaced", default=False)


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


class Writer:
    """The base of the public writers. One that is dropped unclosed saves its work, unless the program is failing."""

    def __init__(self, name: str, work: Closing) -> None:
        self._name = name
        self._work = work
        self._owner = os.getpid()
        self._failure: BaseException | None = None
        self._finalizer = weakref.finalize(self, _dropped, name, work, self._owner, _last_uncaught())

    def _attempt(self, step: Callable[[], None]) -> None:
        """Run a step that may leave the output half written, in which case the output is given up."""
        try:
            step()
        except BaseException as error:
            if not getattr(error, "_recoverable", False):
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


_E = TypeVar("_E", bound=KaldiSharError)


def recoverable(error: _E) -> _E:
    """Mark an error as raised before any byte of its item was written, so that the writer stays open."""
    error._recoverable = True  # type: ignore[attr-defined]
    return error


def note_replaced() -> None:
    """Say that a publication replaced earlier data. If a writer that was never closed did that, it warns."""
    _replaced.set(True)


def _last_uncaught() -> object:
    """The exception that is ending the program, if any. At a prompt, an uncaught exception ends nothing."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _in_failing_worker() -> bool:
    """Whether the writer is being dropped because its thread or child process ended in an uncaught exception.

    The traceback keeps the worker's locals until the standard library, which started the worker, leaves its `except`
    block. That step is then what calls the finalizer. A worker that returns releases its locals before.
    """
    import dis
    import inspect

    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "weakref"):
        frame = frame.f_back
    if frame is None:
        return False
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    step = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return package in ("threading", "multiprocessing") and step == "POP_EXCEPT"


def _dropped(name: str, work: Closing, owner: int, uncaught: object) -> None:
    if owner != os.getpid():
        return
    if _last_uncaught() not in (uncaught, None):
        work.abort()
        return
    if _in_failing_worker():
        work.abort()
        log.warn(f"{name} was not saved, because the thread or process that wrote it ended in an exception.")
        return
    before = _replaced.set(False)
    try:
        work.close()
        if _replaced.get():
            log.warn(
                f"The writer of {name} was never closed, and what it had written replaced the earlier data. "
                "Use it in a with block, which publishes nothing after an error."
            )
    except KaldiSharError as error:
        sys.stderr.write(f"ERROR (kaldi-shar) {name} was not saved: {error}\n")
    finally:
        _replaced.reset(before)
