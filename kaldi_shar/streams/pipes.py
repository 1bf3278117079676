"""Shell commands at the other end of a stream. A failing one is an error."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, cast

from kaldi_shar.errors import StreamError, UsageError, stream_error
from kaldi_shar.support import settings
from kaldi_shar.support.lazy import lazy_module

if TYPE_CHECKING:
    import subprocess
else:
    subprocess = lazy_module("subprocess")

_PATIENCE = 2.0  # Seconds that a command gets to end by itself once we have closed its pipe.


def check_allowed(command: str) -> None:
    """Call this for a command that comes from a data file, and not from the user's own arguments."""
    if not settings.commands_allowed():
        raise UsageError(f"KALDI_SHAR_NO_COMMANDS is set, so '{command.strip()}' is not run; unset it if you trust it")


def widen_pipe(stream: Any) -> None:
    """Enlarge a pipe's buffer, for fewer switches between its two processes. Does nothing outside Linux."""
    with suppress(OSError, AttributeError, ValueError):
        fcntl.fcntl(stream.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)


class ShellCommand:
    """A running command, with a `pipe` from its "stdout" or to its "stdin"."""

    def __init__(self, text: str, stream: str) -> None:
        if "\0" in text:
            raise UsageError("a command has a NUL byte in it; if this is an archive, read it with ark:")
        self.text = text.strip()
        piped: dict[str, Any] = {stream: subprocess.PIPE}
        try:
            self._process = subprocess.Popen(["/bin/sh", "-c", text], bufsize=0, **piped)
        except OSError as error:
            raise stream_error(error, f"run '{self.text}'") from None
        self.pipe = cast(IO[bytes], getattr(self._process, stream))
        self._ended = False
        widen_pipe(self.pipe)

    def read(self, size: int) -> bytes:
        """Up to `size` bytes of the command's output. Its exit status is checked when the output ends."""
        if self._ended:
            return b""
        data = os.read(self.pipe.fileno(), size)
        if not data:
            self._ended = True
            self.check_status()
        return data

    def check_status(self) -> None:
        """Wait for the command to end, and raise if it failed."""
        if status := self._process.wait():
            how = f"was killed by signal {-status}" if status < 0 else f"failed with exit status {status}"
            raise StreamError(f"the command '{self.text}' {how}; run it by hand to see why")

    def stop(self) -> None:
        """End the command early. Its status is ignored, since a closed pipe is expected to kill it."""
        self.pipe.close()
        try:
            self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
