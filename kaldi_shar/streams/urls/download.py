"""Reading an object behind a URL at any offset, with retries, read-ahead and streaming."""

from __future__ import annotations

import gzip
import os
import shutil
import tempfile
import threading
import time
import zlib
from collections import deque
from typing import IO

from kaldi_shar.errors import DataError, KaldiSharError, StreamError, replaced
from kaldi_shar.streams import disk
from kaldi_shar.streams.urls import stores

_RETRIES = 5  # In a row, without a byte between them.
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 600  # Seconds of Retry-After that we wait.
_USING_TMPDIR = "keep a download in a temporary file in TMPDIR"
_READ_AHEAD = 1 << 12
_WORTH_SKIPPING = 1 << 20
_RANGES_BEFORE_STREAM = 2  # A stream that is left at once, as by a shuffled scp, wastes megabytes.
_KEPT_STREAMING = 1 << 23  # Threads that decode in parallel read a little behind one another.
_KEPT_LOOKING_UP = 1 << 20
_KEPT_PIECES = 256


class _Download:
    """The bytes from `position` up to `stop` or the end, over as few connections as the network allows."""

    def __init__(self, url: str, position: int, stop: int | None, identity: stores.Identity | None = None) -> None:
        self.position = position
        self.identity = identity
        self.total: int | None = None
        self.ranged = True
        self.gzipped = False
        self._url = url
        self._stop = stop
        self._response: stores.Response | None = None

    @property
    def ended(self) -> bool:
        return any(end is not None and self.position >= end for end in (self.total, self._stop))

    def read(self, wanted: int) -> bytes:
        """The next bytes, which may be more or fewer than `wanted`, and are none only at the end."""
        failures = 0
        while True:
            try:
                return self._attempt(wanted)
            except BaseException as error:
                self.close()
                if isinstance(error, KaldiSharError) or not isinstance(error, Exception):
                    raise
                time.sleep(self._pause_after(error, failures))
            failures += 1

    def _pause_after(self, error: Exception, failures: int) -> float:
        """The seconds to wait before the next attempt. Raises if there should be none."""
        if stores.is_lasting(error):
            raise stores.failure(error, f"read {self._url}") from None
        if failures == _RETRIES:
            action = f"read {self._url} at byte {self.position}, in {failures + 1} attempts"
            raise stores.failure(error, action) from None
        asked = error.seconds if isinstance(error, stores.BusyError) else 0
        if asked > _LONGEST_PAUSE:
            raise StreamError(f"cannot read {self._url}: {error}, and asks for {asked:.0f} s of rest; run again then")
        return max(asked, _FIRST_PAUSE * ((1 << failures) - 1))

    def _attempt(self, wanted: int) -> bytes:
        if self.ended:
            return b""
        response = self._response or self._connect()
        if self.ended:
            return b""
        if response.position > self.position:
            raise ValueError("the server sends another range than was asked for")
        while data := response.read(wanted):
            if response.position > self.position:  # A server without ranges starts again from the top.
                data = data[self.position - response.position :]
                self.position = response.position
                if self.ended:
                    self.close()
                return data
        if self.total is not None:
            raise ConnectionError("the connection ended early")
        self.total = self.position
        return b""

    def _connect(self) -> stores.Response:
        self._response = response = stores.request(self._url, self.position, self._stop, self.identity)
        if response.total is None and response.ranged and self._stop is not None:
            self._stop = None  # Only reading to the end will tell the size.
            return self._connect()
        identity = response.total, response.version
        if self.identity not in (None, identity):
            raise replaced(self._url)
        self.identity, self.total, self.ranged = identity, response.total, response.ranged
        self.gzipped = response.gzipped
        if not response.ranged:
            self._stop = None
        return response

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None


def _whole_copy(url: str, start: bytes, download: _Download) -> IO[bytes]:
    """A temporary file with `start` and the rest of the object, as the server sends it."""
    if download.ranged and download.position < (download.total or 0):  # The first request asked only for the start.
        download = _Download(url, download.position, None, download.identity)
    with disk.doing(_USING_TMPDIR):
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller keeps it
        copy.write(start)
        while data := download.read(_WORTH_SKIPPING):
            copy.write(data)
        copy.flush()
    return copy


def _unzipped_copy(url: str, zipped: IO[bytes]) -> IO[bytes]:
    with disk.doing(_USING_TMPDIR), zipped:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller keeps it
        zipped.seek(0)
        try:
            shutil.copyfileobj(gzip.GzipFile(fileobj=zipped, mode="rb"), copy)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{url} is sent as gzip, but does not unzip ({error}); upload it again") from None
        copy.flush()
    return copy


class RemoteObject:
    """An object behind a URL. A read asks for its range, but with `sequential` a run of reads shares one connection.

    From a server without ranges, reading in order streams, and reading in any other way fills a temporary file.
    An object of unknown size, or with a Content-Encoding, is copied to a temporary file when it is opened.
    """

    _stream: _Download | None
    _copy: IO[bytes] | None  # The first `_copy.tell()` bytes of the object.

    def __init__(self, url: str, sequential: bool = False) -> None:
        self._url = url
        self._sequential = sequential
        self._whole: IO[bytes] | None = None
        self._reset()
        first = _Download(url, 0, _READ_AHEAD)
        start = first.read(_READ_AHEAD)
        self.identity, self.has_ranges = first.identity, first.ranged
        if first.total is None or first.gzipped:
            copy = _whole_copy(url, start, first)
            self._whole = _unzipped_copy(url, copy) if first.gzipped else copy
            self.size = self._whole.tell()
            return
        self.size = first.total
        self._keep(0, start)
        self._fetched_to = len(start)
        self._stream = None if first.ended else first
        if not (first.ranged or sequential):
            self._add_to_copy(start)

    def _reset(self) -> None:
        """Forget what a forked child cannot share with its parent."""
        self._lock = threading.Lock()
        self._pieces: deque[tuple[int, bytes]] = deque()
        self._held = 0
        self._stream = self._copy = None
        self._fetched_to = 0
        self._streak = 0  # How many requests in a row have gone on from the one before.
        self._owner = os.getpid()

    def views(self, offset: int, size: int) -> list[memoryview]:
        """Up to `size` bytes from `offset`, in pieces; fewer only at the end of the object."""
        if self._owner != os.getpid():
            self._reset()
        end = min(offset + size, self.size)
        views = []
        with self._lock:
            while offset < end:
                for start, data in reversed(self._pieces):
                    if start <= offset < start + len(data):
                        views.append(memoryview(data)[offset - start : end - start])
                        offset += len(views[-1])
                        break
                else:
                    self._fetch(offset, end)
        return views

    def _keep(self, start: int, data: bytes) -> None:
        most = _KEPT_STREAMING if self._sequential else _KEPT_LOOKING_UP
        while self._pieces and (self._held > most or len(self._pieces) >= _KEPT_PIECES):
            self._held -= len(self._pieces.popleft()[1])
        self._pieces.append((start, data))
        self._held += len(data)

    def _fetch(self, offset: int, end: int) -> None:
        """Keep a piece that holds `offset`, or that comes nearer to it."""
        gap = offset - self._stream.position if self._stream else None
        if self._whole:
            self._keep(offset, _read_ahead(self._whole, offset, end))
        elif not self.has_ranges:
            if gap is not None and 0 <= gap <= _KEPT_STREAMING and not self._copy:
                self._advance(end)
            else:
                self._fetch_through_copy(offset, end)
        elif gap is not None and 0 <= gap <= _WORTH_SKIPPING:
            self._advance(end)
        else:
            near = abs(offset - self._fetched_to) <= (_WORTH_SKIPPING if self._sequential else 0)
            self._streak = self._streak + 1 if near else 0
            if self._sequential and self._streak > _RANGES_BEFORE_STREAM:
                self._stream = _Download(self._url, offset, None, self.identity)
                self._advance(end)
            else:
                self._fetch_range(offset, end)

    def _advance(self, end: int) -> bytes:
        stream = self._stream = self._stream or _Download(self._url, 0, None, self.identity)
        start = stream.position
        data = stream.read(end - start)
        if not data:
            raise replaced(self._url)
        self._keep(start, data)
        self._streak = 0
        if stream.ended:
            self._stream = None
        return data

    def _fetch_range(self, offset: int, end: int) -> None:
        stop = min(end + (_READ_AHEAD << min(self._streak, 8)), self.size)
        download = _Download(self._url, offset, stop, self.identity)
        pieces = []
        while download.position < stop and (piece := download.read(stop - download.position)):
            pieces.append(piece)
        download.close()
        self._keep(offset, b"".join(pieces))
        self._fetched_to = download.position

    def _fetch_through_copy(self, offset: int, end: int) -> None:
        if self._copy is None:
            self._stream = None  # The copy has to start at the first byte.
        try:
            while self._copy is None or self._copy.tell() < end:
                self._add_to_copy(self._advance(end))
        except BaseException:
            self._copy = self._stream = None  # The two may be out of step.
            raise
        self._keep(offset, _read_ahead(self._copy, offset, end))

    def _add_to_copy(self, data: bytes) -> None:
        with disk.doing(_USING_TMPDIR):
            self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115 - closed with this object
            self._copy.write(data)
            self._copy.flush()


def _read_ahead(copy: IO[bytes], offset: int, end: int) -> bytes:
    with disk.doing(_USING_TMPDIR):
        return os.pread(copy.fileno(), end + _READ_AHEAD - offset, offset)


def size_of(url: str) -> int:
    """The size of an object, from a request for one byte if the server allows."""
    download = _Download(url, 0, 1)
    download.read(1)
    download.close()
    return RemoteObject(url).size if download.total is None or download.gzipped else download.total
