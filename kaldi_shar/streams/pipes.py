"""Shell commands at the other end of a stream. A failing one is an error."""

from __future__ import annotations

import os
import subprocess
from typing import IO, Any, cast

from kaldi_shar.errors import StreamError, UsageError, stream_error
from kaldi_shar.streams.output import Output, widen_pipe
from kaldi_shar.support import settings

_PATIENCE = 2.0  # Seconds that a command gets to end by itself once we have closed its pipe.


def check_allowed(command: str) -> None:
    """Call this for a command that comes from a data file, and not from the user's own arguments."""
    if not settings.commands_allowed():
        raise UsageError(f"KALDI_SHAR_NO_COMMANDS is set, so '{command.strip()}' is not run; unset it if you trust it")


def _start(command: str, **streams: Any) -> subprocess.Popen[bytes]:
    if "\0" in command:
        raise UsageError("a command has a NUL byte in it; if this is an archive, read it with ark:")
    try:
        return subprocess.Popen(["/bin/sh", "-c", command], bufsize=0, **streams)
    except OSError as error:
        raise stream_error(error, f"run '{command.strip()}'") from None


def _check_status(command: str, status: int) -> None:
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"failed with exit status {status}"
        raise StreamError(f"the command '{command.strip()}' {how}; run it by hand to see why")


def _reap(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(_PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Producer:
    """A command that we read from. Its status is checked when its output ends."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._process = _start(command, stdout=subprocess.PIPE)
        self._pipe = cast(IO[bytes], self._process.stdout)
        self._ended = False
        widen_pipe(self._pipe)

    def read(self, size: int) -> bytes:
        if self._ended:
            return b""
        data = os.read(self._pipe.fileno(), size)
        if not data:
            self._ended = True
            _check_status(self._command, self._process.wait())
        return data

    def stop(self) -> None:
        """A producer that we close early dies of the closed pipe, which is no failure."""
        self._pipe.close()
        _reap(self._process)


class Consumer(Output):
    """A command that we write to."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._process = _start(command, stdin=subprocess.PIPE)
        self._pipe = cast(IO[bytes], self._process.stdin)
        widen_pipe(self._pipe)
        super().__init__(f"'| {command.strip()}'", self._pipe.fileno())

    def _failure(self, error: OSError) -> StreamError:
        if not isinstance(error, BrokenPipeError):
            return super()._failure(error)
        self._pipe.close()
        _check_status(self._command, self._process.wait())
        return StreamError(f"the command '{self._command.strip()}' ended before it had read all of the output")

    def _close(self) -> None:
        self._pipe.close()

    def finish(self) -> None:
        super().finish()
        _check_status(self._command, self._process.wait())

    def abort(self, last_words: bytes = b"") -> None:
        super().abort(last_words)
        _reap(self._process)
