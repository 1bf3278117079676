"""Output that is all or nothing: a file is written under another name and renamed when it is whole."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from kaldi_shar.errors import AccessError, MissingFileError, StreamError, stream_error
from kaldi_shar.streams import disk
from kaldi_shar.streams.names import is_url, parse_wxfilename
from kaldi_shar.streams.pipes import ShellCommand, widen_pipe
from kaldi_shar.streams.spans import Buffer, Payload, Span
from kaldi_shar.support.closing import Closing, Kept

_BUFFER = 1 << 18
_WORTH_OWN_CALL = 1 << 15
_WRITE_BACK_STEP = 1 << 23


class Output(Closing):
    """Writes in place. `finish` gets every byte out, `publish` makes the result visible, `abort` gives up.

    The buffer is our own, so a forked child never writes its copy of it.
    """

    has_offsets = False  # Whether an scp can point into the result.
    atomic = False

    @property
    def can_wait(self) -> bool:
        """Whether the result can be left unpublished on the disk."""
        return self.atomic and not is_url(self.name)

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self.size = 0
        self._descriptor = descriptor
        self._pending = bytearray()
        self._open = True

    def close(self) -> None:
        """Finish and publish, as the end of a `with` block does."""
        commit([self])

    def write(self, data: Payload) -> None:
        if isinstance(data, Span):
            data = data.read()
        size = len(data)
        if size >= _WORTH_OWN_CALL:
            self._send(data)
        else:
            self._pending += data
            if len(self._pending) >= _BUFFER:
                self._send()
        self.size += size

    def flush(self) -> None:
        if self._pending:
            self._send()

    def _send(self, data: Buffer = b"") -> None:
        pending, self._pending = self._pending, bytearray()
        left = len(pending) + len(data)
        pieces = [memoryview(pending), memoryview(data)] if pending and data else [memoryview(pending or data)]
        try:
            while left:
                count = self._write(pieces)
                if not (left := left - count):
                    break
                while count >= len(pieces[0]):
                    count -= len(pieces.pop(0))
                if count:
                    pieces[0] = pieces[0][count:]
        except OSError as error:
            raise self._failure(error) from None

    def _write(self, pieces: list[memoryview]) -> int:
        return os.writev(self._descriptor, pieces)

    def _failure(self, error: OSError) -> StreamError:
        return stream_error(error, f"write {self.name}")

    def _close(self) -> None:
        os.close(self._descriptor)

    def finish(self) -> None:
        self.flush()
        self._open = False
        try:
            self._close()
        except OSError as error:
            raise self._failure(error) from None

    def withdraw(self) -> None:
        """Remove what `publish` is going to replace."""

    def publish(self) -> None:
        pass

    def set_aside(self) -> tuple[str, str] | None:
        """In place of `publish`, leave a finished file under another name. Gives that path and the target's."""
        self.abort()
        return None

    def abort(self, last_words: bytes = b"") -> None:
        """Give up. Output in place cannot be taken back, so the buffer is flushed, followed by `last_words`."""
        if self._open:
            self._open = False
            with suppress(OSError):
                self._send(last_words)
            with suppress(OSError):
                self._close()


class _StandardOutput(Output):
    def __init__(self) -> None:
        self._stream = sys.stdout
        widen_pipe(self._stream)
        try:
            descriptor = self._stream.fileno()
        except (io.UnsupportedOperation, AttributeError):
            descriptor = -1
        super().__init__("standard output", descriptor)

    def _write(self, pieces: list[memoryview]) -> int:
        self._stream.flush()
        if self._descriptor >= 0:
            return super()._write(pieces)
        if hasattr(self._stream, "buffer"):
            self._stream.buffer.write(pieces[0])
        else:
            self._stream.write(str(pieces[0], "utf-8", "surrogateescape"))
        return len(pieces[0])

    def _close(self) -> None:
        self._stream.flush()


class _CommandOutput(Output):
    def __init__(self, command: str) -> None:
        self._command = ShellCommand(command, "stdin")
        super().__init__(f"'| {self._command.text}'", self._command.pipe.fileno())

    def _failure(self, error: OSError) -> StreamError:
        if not isinstance(error, BrokenPipeError):
            return super()._failure(error)
        self._close()
        self._command.check_status()
        return StreamError(f"the command '{self._command.text}' ended before it had read all of the output")

    def _close(self) -> None:
        self._command.pipe.close()

    def finish(self) -> None:
        super().finish()
        self._command.check_status()

    def abort(self, last_words: bytes = b"") -> None:
        super().abort(last_words)
        self._command.stop()


class _UrlOutput(Output):
    has_offsets = True
    atomic = True

    def __init__(self, url: str) -> None:
        from kaldi_shar.streams.urls import remote

        super().__init__(url, -1)
        self._upload = remote.Upload(url)

    def _write(self, pieces: list[memoryview]) -> int:
        return self._upload.write(pieces[0])

    def _close(self) -> None:
        self._upload.finish()

    def withdraw(self) -> None:
        from kaldi_shar.streams.urls import remote

        remote.remove(self.name)

    def publish(self) -> None:
        self._upload.publish()

    def abort(self, last_words: bytes = b"") -> None:
        self._open = False
        self._upload.abort()


class FileOutput(Output):
    """A file written in place. With `sync`, it is on the disk when `finish` returns."""

    def __init__(self, path: str, sync: bool = False, descriptor: int | None = None) -> None:
        try:
            if descriptor is None:
                append = os.O_APPEND if is_descriptor(path) else os.O_TRUNC
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | append, 0o666)
            regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        except OSError as error:
            raise _creation_error(error, path) from None
        super().__init__(path, descriptor)
        self.has_offsets = (regular and not is_descriptor(path)) or path == os.devnull
        self._sync = sync and regular
        self._written_back = 0

    def _send(self, data: Buffer = b"") -> None:
        """A file that is to be synced goes to the disk as it grows, so that the sync has little left to wait for."""
        super()._send(data)
        if self._sync and self.size - self._written_back >= _WRITE_BACK_STEP and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, self._written_back, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size

    def finish(self) -> None:
        self.flush()
        if self._sync:
            with disk.doing(f"write {self.name}"):
                os.fsync(self._descriptor)
        super().finish()


class _AtomicFile(FileOutput):
    """Written as `.NAME.partial` beside the target. The next writer takes over a dead writer's file."""

    atomic = True

    def __init__(self, path: str, old: os.stat_result | None, sync: bool) -> None:
        self._target = os.path.realpath(path)
        self._unclosed = disk.hidden_beside(self._target, "unclosed")
        if old and not os.access(self._target, os.W_OK):
            raise AccessError(f"cannot write {path}: it is read-only; remove it or change its permissions")
        try:
            self._partial, self._claim = disk.claim_partial(self._target)
            if old:
                os.fchmod(self._claim, stat.S_IMODE(old.st_mode))
            descriptor = os.dup(self._claim)
        except OSError as error:
            raise _creation_error(error, path) from None
        super().__init__(path, sync or old is not None, descriptor)

    def withdraw(self) -> None:
        with disk.doing(f"replace {self.name}"), suppress(FileNotFoundError):
            os.unlink(self._target)

    def publish(self) -> None:
        with disk.doing(f"write {self.name}"):
            os.replace(self._partial, self._target)
            self._release()
            with suppress(OSError):  # What an unclosed writer left is out of date now.
                os.unlink(self._unclosed)
            if self._sync:
                disk.sync_to_disk(os.path.dirname(self._target))

    def set_aside(self) -> tuple[str, str]:
        with disk.doing(f"write {self._unclosed}"):
            os.replace(self._partial, self._unclosed)
            self._release()
        return self._unclosed, self._target

    def abort(self, last_words: bytes = b"") -> None:
        self._pending.clear()
        super().abort()
        if self._claim >= 0:
            with suppress(OSError):
                os.unlink(self._partial)
            self._release()

    def _release(self) -> None:
        claim, self._claim = self._claim, -1
        os.close(claim)


def is_descriptor(path: str) -> bool:
    return path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))


def _creation_error(error: OSError, path: str) -> StreamError:
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"cannot write {path}: its folder does not exist; create the folder first")
    return stream_error(error, f"write {path}")


def open_output(wxfilename: str, in_place: bool = False) -> Output:
    kind, target, _ = parse_wxfilename(wxfilename)
    if kind == "standard":
        return _StandardOutput()
    if kind == "command":
        return _CommandOutput(target)
    return create(target, in_place)


def create(path: str, in_place: bool = False, sync: bool = False) -> Output:
    """Write a file or a URL. Symlinks are written through, and FIFOs and devices in place.

    A file that replaces another is always synced before it does.
    """
    if is_url(path):
        return _UrlOutput(path)
    if in_place or is_descriptor(path) or path.endswith("/"):
        return FileOutput(path)
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    except OSError as error:
        raise _creation_error(error, path) from None
    if old and not stat.S_ISREG(old.st_mode):
        return FileOutput(path)
    return _AtomicFile(path, old, sync)


def write_file(path: str, data: bytes, sync: bool = False) -> None:
    with create(path, sync=sync) as output:
        output.write(data)


def commit(outputs: Iterable[Output]) -> None:
    """Publish a table and the scripts that point into it, in that order, or abort them all.

    Old scripts go first, so that a kill never leaves one pointing into the new table.
    """
    outputs = list(outputs)
    try:
        for output in outputs:
            output.finish()
        for output in outputs[1:]:
            output.withdraw()
        for output in outputs:
            output.publish()
    except BaseException:
        for output in outputs:
            output.abort()
        raise


def keep(outputs: Sequence[Output]) -> Kept:
    """As `commit`, but the files wait under hidden names. The table, which comes first, must be one that `can_wait`."""
    import shlex

    try:
        for output in outputs:
            output.finish()
        moves = [move for output in outputs if (move := output.set_aside())]
    except BaseException:
        for output in outputs:
            output.abort()
        raise
    return Kept(moves[0][0], " && ".join(shlex.join(["mv", *move]) for move in moves))
