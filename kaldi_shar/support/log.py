"""Messages: Kaldi's line shape in a command, `warnings` and `logging` in a Python program."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from kaldi_shar.errors import KaldiSharWarning, without_secrets

_CONTROL = {code: f"\\x{code:02x}" for code in (*range(32), 127)}
_PIPED = re.compile(r"^(?!--where)([^\s=]*)[\s=].*", re.S)  # Of a word with a shell command: all after a space or an =.
_LONGEST_COMMAND = 2000

_program: str | None = None
_arguments: Sequence[str] = ()
_verbosity = 0
_said_once: set[str] = set()
_collector: Callable[[tuple[str, str]], None] | None = None


def speak_as(program: str | None, verbosity: int = 0) -> None:
    """Print messages on stderr as the command `program`. Below verbosity 0, LOG lines are left out."""
    global _program, _verbosity
    _program, _verbosity = program, verbosity
    _said_once.clear()


def note_arguments(arguments: Sequence[str]) -> None:
    global _arguments
    _arguments = arguments


def command_line(arguments: bool = True) -> str:
    """What is running, for a record that others may read. Whatever may hold a password is left out of it."""
    import shlex

    if _program is None:
        return f"python {os.path.basename(sys.argv[0]) if sys.argv else ''}".rstrip()
    words = (
        _PIPED.sub(r"\1 ...", word) if "|" in word or "pipe:" in word else word for word in _arguments if arguments
    )
    return shlex.join([_program, *map(without_secrets, words)]).translate(_CONTROL)[:_LONGEST_COMMAND]


def program() -> str | None:
    """The command whose messages go to stderr now. None in a Python program, and in a worker."""
    return _program if _collector is None else None


def emit(level: str, text: str) -> None:
    text = without_secrets(text)
    if _collector is not None:
        _collector((level, text))
    elif _program is not None and level == "ONCE":
        if text not in _said_once:
            _said_once.add(text)
            emit("WARNING", text)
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


def warn_once(text: str) -> None:
    """A warning that a command prints once, however many of its workers give it."""
    emit("ONCE", text)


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


def examples(names: Iterable[str], total: int, most: int = 3) -> str:
    """The first few of `total` names, for a message."""
    shown = [name for name, _ in zip(names, range(most), strict=False)]
    return ", ".join(shown) + (", ..." if total > len(shown) else "")
