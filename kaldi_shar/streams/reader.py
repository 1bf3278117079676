"""A buffered reader that can look ahead, over a file or a pipe."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from kaldi_shar.errors import DataError, UsageError, stream_error
from kaldi_shar.streams.files import File, is_seekable, open_file
from kaldi_shar.streams.names import parse_rxfilename
from kaldi_shar.streams.pipes import ShellCommand, widen_pipe
from kaldi_shar.streams.spans import Buffer, Payload, Span
from kaldi_shar.support import settings
from kaldi_shar.support.closing import Closing

_FIRST_CHUNK = 1 << 11
_LARGEST_CHUNK = 1 << 18
_WORTH_DEFERRING = 1 << 15
_LARGEST_PIECE = 1 << 22


class Reader(Closing):
    """Reads forward. Hot loops may work on `buffer` and `position` themselves.

    With a `file`, it can seek, and `take` leaves large payloads unread.
    """

    def __init__(
        self,
        name: str,
        file: File | None = None,
        receive: Callable[[int], bytes] | None = None,
        release: Callable[[], None] | None = None,
    ) -> None:
        self.name = name
        self.file = file
        self.buffer = b""
        self.position = 0
        self.base = 0  # The offset of the buffer's first byte.
        self.piped = False  # A program wrote this as a stream, so sizes in headers may be guesses.
        self.most = file.longest_record if file else settings.limit("RECORD")
        self._receive = receive
        self._release = release
        self._chunk = _FIRST_CHUNK if file else _LARGEST_CHUNK
        self._owner = os.getpid()

    def close(self) -> None:
        release, self._release, self._receive, self.file = self._release, None, None, None
        if release and self._owner == os.getpid():
            release()

    def await_command(self) -> None:
        """Read a command's output to its end, so that its exit status counts."""
        while self.piped and self._release and self.read(_LARGEST_PIECE):
            pass

    def tell(self) -> int:
        return self.base + self.position

    def seek(self, offset: int) -> None:
        if 0 <= offset - self.base <= len(self.buffer):
            self.position = offset - self.base
        else:
            if not 0 < offset - self.base - len(self.buffer) < _FIRST_CHUNK:
                self._chunk = _FIRST_CHUNK
            self.buffer, self.position, self.base = b"", 0, offset

    def _fetch(self, size: int) -> bytes:
        """What follows the buffer: at most `size` bytes, and none only at the end."""
        if self.file:
            offset = self.base + len(self.buffer)
            return self.file.read(offset, min(size, self.file.size - offset)) if offset < self.file.size else b""
        if self._receive is None:
            return b""
        if self._owner != os.getpid():
            raise UsageError(f"{self.name} is a pipe, which a forked process cannot share; open it after the fork")
        try:
            return self._receive(size)
        except OSError as error:
            raise stream_error(error, f"read {self.name}") from None

    def fill(self) -> bool:
        """Add to the buffer. False at the end of the input."""
        unread = len(self.buffer) - self.position
        local = unread and self.file and self.file.is_local and self.base + len(self.buffer) < self.file.size
        if local and unread < self._chunk // 8:
            # Reading the unread bytes again is cheaper than joining two buffers.
            self.buffer, self.position, self.base = b"", 0, self.tell()
            return self.fill() and len(self.buffer) > unread
        more = self._fetch(max(self._chunk, unread))
        self._chunk = min(self._chunk * 4, _LARGEST_CHUNK)
        if more:
            self.base += self.position
            self.buffer, self.position = self.buffer[self.position :] + more, 0
        return bool(more)

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, left in place; fewer only at the end."""
        while len(self.buffer) - self.position < size and self.fill():
            pass
        return self.buffer[self.position : self.position + size]

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, as `read1` of a binary file gives."""
        if self.position == len(self.buffer):
            self.fill()
        data = self.buffer[self.position : self.position + size]
        self.position += len(data)
        return data

    def take(self, size: int) -> Payload:
        """Exactly `size` bytes. Memory grows with the bytes that arrive, never with the size claimed."""
        start = self.position
        if start + size <= len(self.buffer) and size <= self.most:
            self.position += size
            return self.buffer[start : start + size]
        offset = self.base + start
        if self.file and size > self.file.size - offset:
            raise cut_short(size, self.file.size - offset)
        if size > self.most:
            raise settings.over_limit("RECORD", size)
        if self.file and size >= _WORTH_DEFERRING:
            self.seek(offset + size)
            return Span(self.file, offset, size)
        if size <= _LARGEST_CHUNK // 4:
            data = self.peek(size)
            self.position += len(data)
        else:
            data = self._drain(size)
        if len(data) < size:
            raise cut_short(size, len(data))
        return data

    def _drain(self, size: int) -> bytes:
        pieces: list[Buffer] = [memoryview(self.buffer)[self.position :]]
        held = len(pieces[0])
        self.buffer, self.position, self.base = b"", 0, self.base + len(self.buffer)
        while held < size and (more := self._fetch(min(size - held, _LARGEST_PIECE))):
            pieces.append(more)
            held += len(more)
            self.base += len(more)
        return b"".join(pieces)

    def skip(self, size: int) -> None:
        while size:
            step = size if self.file else min(size, _LARGEST_PIECE)
            self.take(step)
            size -= step

    def rest(self) -> Payload:
        if self.file:
            return self.take(max(0, self.file.size - self.tell()))
        data = self._drain(self.most + 1)
        if len(data) > self.most:
            raise settings.over_limit("RECORD")
        return data

    def through(self, end: bytes, limit: str = "LINE") -> bytes:
        """The bytes up to and including the byte `end`, or all that is left if it never comes."""
        found = self.buffer.find(end, self.position) + 1
        if found and found - self.position < 512:
            data, self.position = self.buffer[self.position : found], found
            return data
        most = settings.limit(limit)
        pieces, held = [], 0
        while True:
            pieces.append(self.buffer[self.position : found or None])
            held += len(pieces[-1])
            self.position += len(pieces[-1])
            if held > most:
                raise settings.over_limit(limit)
            if found or not self.fill():
                return b"".join(pieces)
            found = self.buffer.find(end, self.position) + 1


def cut_short(needed: int | None = None, held: int = 0) -> DataError:
    sizes = f" ({needed} bytes needed, {max(held, 0)} left)" if needed else ""
    return DataError(f"the input ends inside an object{sizes}; it is truncated or damaged, so restore or rewrite it")


def from_bytes(data: Buffer, name: str = "") -> Reader:
    reader = Reader(name)
    reader.buffer = bytes(data)
    return reader


def from_file(file: File, offset: int = 0) -> Reader:
    if offset > file.size:
        raise DataError(
            f"offset {offset} is beyond the {file.size} bytes of {file.name}; the file was cut or rewritten"
        )
    reader = Reader(file.name, file)
    reader.base = offset
    return reader


def open_input(rxfilename: str) -> Reader:
    kind, target, offset = parse_rxfilename(rxfilename)
    if kind == "standard":
        return _standard_input(sys.stdin)
    if kind == "command":
        return open_command(target)
    return open_path(target, offset or 0)


def open_command(command: str) -> Reader:
    producer = ShellCommand(command, "stdout")
    reader = Reader(f"'{command.strip()} |'", receive=producer.read, release=producer.stop)
    reader.piped = True
    return reader


def open_path(path: str, offset: int = 0) -> Reader:
    """Read a file, a FIFO or a URL. Unlike in `open_input`, "-", "|" and ":OFFSET" are parts of the name."""
    if is_seekable(path):
        return from_file(open_file(path, sequential=True), offset)
    try:
        stream = open(path, "rb", buffering=0)  # noqa: SIM115 - the Reader closes it
    except OSError as error:
        raise stream_error(error, f"read {path}") from None
    reader = Reader(path, receive=stream.read, release=stream.close)
    reader.piped = True
    reader.skip(offset)
    return reader


class _StandardInput(Reader):
    def close(self) -> None:
        """Stays open with its buffer, since a second object may follow the first."""


@cache
def _standard_input(stream: Any) -> Reader:
    widen_pipe(stream)
    reader = _StandardInput("standard input", receive=stream.buffer.read1)
    reader.piped = True
    return reader
