"""Messages: Kaldi's line shape in a command, `warnings` and `logging` in a Python program."""

from __future__ import annotations

import errno
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from kaldi_shar.errors import KaldiSharError, KaldiSharWarning

_T = TypeVar("_T")
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOSPC, errno.EDQUOT)  # No item's fault.
_CONTROL = {code: f"\\x{code:02x}" for code in (*range(32), 127)}

_program: str | None = None
_verbosity = 0
_collector: Callable[[tuple[str, str]], None] | None = None


def speak_as(program: str | None, verbosity: int = 0) -> None:
    """Print messages on stderr as the command `program`. Below verbosity 0, LOG lines are left out."""
    global _program, _verbosity
    _program, _verbosity = program, verbosity


def emit(level: str, text: str) -> None:
    if _collector is not None:
        _collector((level, text))
    elif _program is not None:
        if level != "LOG" or _verbosity >= 0:
            _print(f"{level} ({_program}[kaldi-shar]) {text.translate(_CONTROL)}")
    elif level == "LOG":
        import logging

        logging.getLogger("kaldi_shar").info("%s", text)
    else:
        warnings.warn(text, KaldiSharWarning, stacklevel=3)


def _print(line: str) -> None:
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(line, file=sys.stderr)
    else:
        sys.stderr.write(line + "\n")


def info(text: str) -> None:
    emit("LOG", text)


def warn(text: str) -> None:
    emit("WARNING", text)


def detail(text: str, level: int = 1) -> None:
    """A line that shows from `--verbose=level` up."""
    if _verbosity >= level:
        emit(f"VLOG[{level}]", text)


@contextmanager
def collecting() -> Iterator[list[tuple[str, str]]]:
    """Hold messages back, so that a worker process can hand them to its parent to `emit`."""
    global _collector
    messages: list[tuple[str, str]] = []
    before, _collector = _collector, messages.append
    try:
        yield messages
    finally:
        _collector = before


def progress(
    items: Iterable[_T],
    total: int | Callable[[int], int | None] | None = None,
    unit: str = "items",
    weight: Callable[[_T], int] = lambda item: 1,
) -> Iterable[_T]:
    """Show a bar once the work has taken a second, in a command whose stderr is a terminal.

    `total` may be a function that estimates it from the count so far. `weight` is how much an item counts.
    """
    if _program is None or _collector is not None or not sys.stderr.isatty():
        return items
    return _with_bar(items, total, unit, weight)


def _with_bar(
    items: Iterable[_T], total: int | Callable[[int], int | None] | None, unit: str, weight: Callable[[_T], int]
) -> Iterator[_T]:
    def estimate() -> int | None:
        with suppress(KaldiSharError):  # Whether a command fails must not depend on its bar.
            return total(done) if callable(total) else total
        return None

    # tqdm's own delay would not do: a message draws the waiting bar, and then nothing clears it.
    items, done, start = iter(items), 0, time.monotonic()
    for item in items:
        yield item
        done += weight(item)
        if time.monotonic() - start > 1:
            break
    else:
        return
    from tqdm import tqdm

    with tqdm(total=estimate(), initial=done, unit=f" {unit}", desc=_program, leave=False) as bar:
        for item in items:
            yield item
            done += weight(item)
            bar.total = bar.total and estimate()
            bar.update(weight(item))


def examples(names: Iterable[str], total: int, most: int = 3) -> str:
    """The first few of `total` names, for a message."""
    shown = [name for name, _ in zip(names, range(most), strict=False)]
    return ", ".join(shown) + (", ..." if total > len(shown) else "")


class Skips:
    """What the `p` option does with a fault: warn and count, where the default is to raise."""

    def __init__(self, permissive: bool, table: str, quiet: bool = False) -> None:
        self._quiet = quiet
        self.permissive = permissive
        self.table = table
        self.count = 0

    def add(self, error: KaldiSharError, count: int = 1) -> None:
        if not self.permissive or getattr(error, "errno", None) in _EXHAUSTED:
            raise error
        self.count += count
        if not self._quiet:
            warn(f"skipped: {error}")

    def report(self) -> None:
        if self.count:
            warn(f"Skipped {self.count} bad item{'s' * (self.count != 1)} of {self.table}.")
        self.count = 0
