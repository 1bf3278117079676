"""Files and folders behind a URL."""

from __future__ import annotations

import html
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urljoin

from kaldi_shar.errors import AccessError, KaldiSharError, MissingFileError, StreamError, UsageError
from kaldi_shar.streams import stores
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.spool import Spool

_RETRIES = 5  # In a row, without a byte between them.
_FIRST_PAUSE = 0.2
_READ_AHEAD = 1 << 12
_WORTH_SKIPPING = 1 << 20
_RANGES_BEFORE_STREAM = 2  # A stream that is left at once, as by a shuffled scp, wastes megabytes.
_KEPT_STREAMING = 1 << 23  # Threads that decode in parallel read a little behind one another.
_KEPT_LOOKING_UP = 1 << 20
_KEPT_PIECES = 256
_PART = 1 << 25  # S3 takes 10,000 parts, so an object may have 335 GB.


@contextmanager
def _doing(action: str) -> Iterator[None]:
    try:
        yield
    except KaldiSharError:
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        raise stores.failure(error, action) from None


class _Download:
    """The bytes from `position` up to `stop` or the end, over as few connections as the network allows."""

    def __init__(self, url: str, position: int, stop: int | None, identity: object = None) -> None:
        self.position = position
        self.identity = identity
        self.total: int | None = None
        self.ranged = True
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
                if stores.is_lasting(error):
                    raise stores.failure(error, f"read {self._url}") from None
                if failures == _RETRIES:
                    action = f"read {self._url} at byte {self.position}, in {failures + 1} attempts"
                    raise stores.failure(error, action) from None
            time.sleep(_FIRST_PAUSE * (2**failures - 1))
            failures += 1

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
        self._response = response = stores.request(self._url, self.position, self._stop)
        if response.total is None and response.ranged and self._stop is not None:
            self._stop = None  # Only reading to the end will tell the size.
            return self._connect()
        identity = response.total, response.version
        if self.identity not in (None, identity):
            raise StreamError(f"{self._url} was replaced while it was being read; run again")
        self.identity, self.total, self.ranged = identity, response.total, response.ranged
        if not response.ranged:
            self._stop = None
        return response

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None


class RemoteFile(File):
    """An object behind a URL. A read asks for its range, but with `sequential` a run of reads shares one connection.

    A server without ranges sets `notes["no ranges"]`. Reading it in order streams, and reading it in any other
    way keeps a copy in a temporary file.
    """

    _stream: _Download | None
    _spool: Spool | None

    def __init__(self, url: str, sequential: bool = False) -> None:
        self.name = url
        self.notes = {}
        self._sequential = sequential
        self._reset()
        first = _Download(url, 0, _READ_AHEAD)
        start = first.read(_READ_AHEAD)
        self.identity = first.identity
        self._keep(0, start)
        self._fetched_to = len(start)
        if not first.ranged:
            self.notes["no ranges"] = True
        self._stream = None if first.ended else first
        if first.total is None or not (first.ranged or sequential):
            self._spool = Spool()
            self._spool.add(start)
            while first.total is None:
                self._spool.add(first.read(_WORTH_SKIPPING))
        self.size = first.total

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._pieces: deque[tuple[int, bytes]] = deque()
        self._held = 0
        self._stream = self._spool = None
        self._fetched_to = 0
        self._streak = 0  # How many requests in a row have gone on from the one before.
        self._owner = os.getpid()

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self._views(offset, size))

    def read_into(self, offset: int, target: memoryview) -> int:
        done = 0
        for view in self._views(offset, len(target)):
            target[done : done + len(view)] = view
            done += len(view)
        return done

    def _views(self, offset: int, size: int) -> list[memoryview]:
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
        if self._spool or "no ranges" in self.notes:
            if gap is not None and 0 <= gap <= _KEPT_STREAMING and not self._spool:
                self._advance(end)
            else:
                self._fetch_by_spool(offset, end)
        elif gap is not None and 0 <= gap <= _WORTH_SKIPPING:
            self._advance(end)
        else:
            near = abs(offset - self._fetched_to) <= (_WORTH_SKIPPING if self._sequential else 0)
            self._streak = self._streak + 1 if near else 0
            if self._sequential and self._streak > _RANGES_BEFORE_STREAM:
                self._stream = _Download(self.name, offset, None, self.identity)
                self._advance(end)
            else:
                self._fetch_range(offset, end)

    def _advance(self, end: int) -> bytes:
        stream = self._stream = self._stream or _Download(self.name, 0, None, self.identity)
        start = stream.position
        data = stream.read(end - start)
        if not data:
            raise StreamError(f"{self.name} was replaced while it was being read; run again")
        self._keep(start, data)
        self._streak = 0
        if stream.ended:
            self._stream = None
        return data

    def _fetch_range(self, offset: int, end: int) -> None:
        stop = min(end + (_READ_AHEAD << min(self._streak, 8)), self.size)
        download = _Download(self.name, offset, stop, self.identity)
        pieces = []
        while download.position < stop and (piece := download.read(stop - download.position)):
            pieces.append(piece)
        download.close()
        self._keep(offset, b"".join(pieces))
        self._fetched_to = download.position

    def _fetch_by_spool(self, offset: int, end: int) -> None:
        if self._spool is None:
            self._spool, self._stream = Spool(), None
        file = self._spool.file
        try:
            while file.size < end:
                self._spool.add(self._advance(end))
        except BaseException:
            self._spool = self._stream = None  # The two may be out of step.
            raise
        self._keep(offset, file.read(offset, min(end + _READ_AHEAD, file.size) - offset))


class RemoteOutput(Output):
    """An upload in parts, which the store shows only when `publish` completes it."""

    has_offsets = True
    atomic = True

    def __init__(self, url: str) -> None:
        super().__init__(url, -1)
        _check_writable(url)
        self._owner = os.getpid()
        with _doing(f"write {url}"):
            system, path = stores.locate(url)
            if not path.partition("/")[2] or path.endswith("/"):
                raise UsageError(f"cannot write {url}: it names a folder; add a file name")
            self._upload = system.open(path, "wb", block_size=_PART, autocommit=False)

    def _write(self, pieces: list[memoryview]) -> int:
        with _doing(f"write {self.name}"):
            return int(self._upload.write(pieces[0][:_PART]))

    def _close(self) -> None:
        with _doing(f"write {self.name}"):
            self._upload.close()

    def withdraw(self) -> None:
        remove(self.name)

    def publish(self) -> None:
        with _doing(f"write {self.name}"):
            self._upload.commit()
        self._upload = None

    def abort(self, last_words: bytes = b"") -> None:
        self._open = False
        upload, self._upload = self._upload, None
        if upload is not None and self._owner == os.getpid():
            with suppress(Exception):  # Parts that stay behind are invisible.
                upload.discard()
            upload.closed = True  # Or fsspec would send the rest when it is collected.


def _check_writable(url: str) -> None:
    if stores.scheme_of(url) == "http":
        raise UsageError(f"cannot write {url}: a web server is only read; write to a folder or to s3://")


def upload(local_path: str, url: str) -> None:
    """Copy a file. The object appears whole or not at all."""
    file = File(local_path)
    with RemoteOutput(url) as output:
        for offset in range(0, file.size, _KEPT_STREAMING):
            output.write(file.read(offset, _KEPT_STREAMING))


def remove(url: str) -> None:
    """Remove one object, if it is there."""
    _check_writable(url)
    with _doing(f"remove {url}"), suppress(FileNotFoundError):
        system, path = stores.locate(url)
        system.rm_file(path)


def list_folder(url: str) -> dict[str, int] | None:
    """The name and size of each file directly in a folder, or None if there is no such folder."""
    url = url.rstrip("/") + "/"
    if stores.scheme_of(url) == "http":
        return _list_page(url)
    with _doing(f"list {url}"):
        system, path = stores.locate(url)
        try:
            entries = system.ls(path, detail=True)
        except FileNotFoundError:
            return None
    below = [(entry["name"].lstrip("/")[len(path) :], entry) for entry in entries]
    if not any(name for name, _ in below):
        return None
    return {name: entry["size"] for name, entry in below if name and entry["type"] == "file"}


def _list_page(url: str) -> dict[str, int] | None:
    from concurrent.futures import ThreadPoolExecutor

    links = _links(url)
    if links is None:
        parent = urljoin(url, "..")
        siblings = _links(parent) if parent != url else None
        if siblings is not None and unquote(url[len(parent) :]) not in map(unquote, siblings):
            return None
        raise MissingFileError(
            f"cannot list {url}: the server gives no listing there; check the URL, turn on the server's folder index "
            "or add an index.html that links to each file, or name tar shards one by one, as in s-{000..127}.tar"
        )
    files = [link for link in links if not link.endswith("/")]
    with ThreadPoolExecutor(16) as pool:
        sizes = pool.map(lambda link: _size_of(url + link), files)
        return {unquote(link): size for link, size in zip(files, sizes, strict=True) if size is not None}


def _size_of(url: str) -> int | None:
    download = _Download(url, 0, 1)
    try:
        while download.read(1) and download.total is None:
            pass
    except MissingFileError:
        return None
    download.close()
    return download.total


def _links(url: str) -> list[str] | None:
    """What the page of a folder links to directly below itself, or None if there is no such page."""
    try:
        page = RemoteFile(url, sequential=True)
    except (MissingFileError, AccessError):
        return None
    text = page.read(0, 1 << 26).decode(errors="replace")
    if "<" not in text:
        return None
    targets = (urljoin(url, html.unescape(link)) for link in re.findall(r"""href=["']([^"'?#]+)["']""", text, re.I))
    names = {target[len(url) :] for target in targets if target.startswith(url)}
    return sorted(name for name in names if name and "/" not in unquote(name).removesuffix("/"))
