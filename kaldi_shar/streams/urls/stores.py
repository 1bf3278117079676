"""Requests to web servers and object stores, through fsspec. One attempt each: `download` does the retrying."""

from __future__ import annotations

import errno
import os
import re
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from kaldi_shar.errors import (
    AccessError,
    MissingExtraError,
    MissingFileError,
    StreamError,
    missing_extra,
    replaced,
)

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from aiohttp import ClientResponse, ClientSession
    from fsspec import AbstractFileSystem


_LARGEST_PIECE = 1 << 20
_QUEUED_PIECE, _QUEUED_PIECES = 1 << 18, 12
_BLOCK = 1 << 23
_SILENCE = 60  # Seconds without a byte, after which a connection counts as dropped.
_ALIASES = {"s3a": "s3", "gcs": "gs", "https": "http"}

Identity = tuple[int | None, object]  # An object's size, and its ETag or generation.

# A forked child keeps references to its parent's connections, because closing them would also take them out of
# the parent's event loop.
_systems: dict[tuple[int, str], AbstractFileSystem] = {}
_inherited: list[AbstractFileSystem] = []


def scheme_of(url: str) -> str:
    scheme = url.partition(":")[0].lower()
    return _ALIASES.get(scheme, scheme)


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """This process's fsspec file system for a URL, and the path in it."""
    scheme = scheme_of(url)
    key = os.getpid(), scheme
    if key not in _systems:
        try:
            _systems[key] = _new_system(scheme)
        except ImportError:
            if scheme not in ("http", "s3", "gs"):
                raise MissingExtraError(f"{url} needs fsspec's Azure driver; run: pip install adlfs") from None
            raise missing_extra("remote", url) from None
    return _systems[key], url if scheme == "http" else url.partition("://")[2]


def _new_system(scheme: str) -> AbstractFileSystem:
    import fsspec

    options: dict[str, object] = {"use_listings_cache": False, "skip_instance_cache": True}
    # Each open shard holds a connection, so a cap on connections would stall a join of many.
    if scheme == "s3":
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": 4096, **configured}
        options["fixed_upload_size"] = True  # Cloudflare R2 refuses parts of different sizes.
    elif scheme == "http":
        options["get_client"] = _http_session
    return fsspec.filesystem(scheme, **options)


async def _http_session(**configured: object) -> ClientSession:
    from urllib.request import getproxies

    import aiohttp

    def request_class(method: str, url: Any, **options: Any) -> Any:
        return aiohttp.ClientRequest(method, _exact_url(str(url)), **options)  # A redirect may hold spaces too.

    defaults = {
        "connector": aiohttp.TCPConnector(limit=0),
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE, sock_read=_SILENCE),
        "auto_decompress": False,  # Ranges count the bytes as they are sent.
        # This makes aiohttp use the proxy variables. It slows each request, so it is off where none is set.
        "trust_env": not getproxies().keys().isdisjoint(("http", "https")),
        "requote_redirect_url": False,
        "request_class": request_class,
    }
    return aiohttp.ClientSession(**{**defaults, **configured})


def _exact_url(url: str) -> Any:
    """Escape only what a URL cannot hold. aiohttp would also rewrite existing escapes, which breaks a signature."""
    from yarl import URL

    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    rest = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", url[len(origin) :])
    rest = quote(rest, safe="%/?#[]@:!$&'()*+,;=", errors="surrogateescape")
    return URL(str(URL(origin)).rstrip("/") + rest, encoded=True)


class BusyError(ConnectionError):
    """A status that is worth another attempt. `seconds` is the wait that its Retry-After header asks for."""

    def __init__(self, status: str, retry_after: str = "") -> None:
        from email.utils import mktime_tz, parsedate_tz

        super().__init__(status)
        self.seconds = float(retry_after) if retry_after.isdecimal() else 0.0
        if date := parsedate_tz(retry_after):
            self.seconds = mktime_tz(date) - time.time()


def failure(error: Exception, action: str) -> StreamError:
    """Our form of whatever a driver raised. `action` completes "cannot ..."."""
    if isinstance(error, StreamError):
        return error
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"cannot {action}: there is no such object or bucket; check the URL")
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return AccessError(f"cannot {action}: {reason}; check the credentials and what they allow")
    return StreamError(f"cannot {action}: {reason}; check the URL and the connection, and run again")


def is_lasting(error: Exception) -> bool:
    """Whether another attempt would fail in the same way."""
    return (
        isinstance(error, StreamError | FileNotFoundError | PermissionError | ImportError | ValueError)
        or getattr(error, "errno", None) == errno.EINVAL
        or type(error).__name__.endswith(("CredentialsError", "ValidationError"))
    )


class Response:
    """Bytes of an object that are on their way."""

    position = 0  # The offset of the next byte.
    total: int | None = None  # The size of the whole object.
    version: object = None
    ranged = True  # False if the server sends the whole object, whatever was asked for.
    gzipped = False  # Whether the object is these bytes once they are unzipped.

    def read(self, wanted: int) -> bytes:
        """The next bytes, which may be more or fewer than `wanted`, and are none only at the end."""
        return b""

    def close(self) -> None:
        pass


def request(url: str, start: int, stop: int | None, known: Identity | None = None) -> Response:
    """Ask for the bytes from `start` up to `stop`, or to the end. `known` is what an earlier request found."""
    system, path = locate(url)
    span = f"bytes={start}-{'' if stop is None else stop - 1}"
    if scheme_of(url) == "s3":
        return _get_s3(system, path, span)
    if scheme_of(url) != "http":
        return _Blocks(url, start, stop, known)
    from fsspec.asyn import sync

    response: Response = sync(system.loop, _get_http, system, url, span)
    return response


async def _get_http(system: AbstractFileSystem, url: str, span: str) -> Response:
    options = dict(system.kwargs)
    options["headers"] = {**options.get("headers", {}), "Range": span, "Accept-Encoding": "identity"}
    session = await system.set_session()
    reply = await session.get(_exact_url(url), **options)
    if reply.status in (200, 206):
        body = _Body(system.loop, reply.headers, *_read_eagerly(reply))
        body.gzipped = _needs_unzipping(url, reply.headers.get("content-encoding", "").lower())
        return body
    reply.close()
    status = f"the server answers {reply.status} {reply.reason}"
    if reply.status == 416:
        return _nothing()
    if reply.status in (404, 410):
        raise FileNotFoundError(status)
    if reply.status in (401, 403, 407):
        raise PermissionError(status)
    if reply.status >= 500 or reply.status in (408, 429):
        raise BusyError(status, reply.headers.get("retry-after", ""))
    raise ValueError(status)


def _read_eagerly(reply: ClientResponse) -> tuple[Callable[[int], Any], Callable[[], None]]:
    """Functions to receive from an aiohttp reply and to release it.

    When a connection drops, aiohttp discards what it has buffered. A task moves the bytes into a queue of ours as
    they arrive, so that they need not be fetched again.
    """
    import asyncio

    pieces: asyncio.Queue[bytes] = asyncio.Queue(_QUEUED_PIECES)

    async def fill() -> None:
        try:
            while piece := await reply.content.read(_QUEUED_PIECE):
                await pieces.put(piece)
        except Exception as error:
            faults.append(error)
        await pieces.put(b"")

    async def receive(size: int) -> bytes:
        arrived = [await pieces.get()]
        arrived += [pieces.get_nowait() for _ in range(pieces.qsize())]
        if not arrived[-1]:
            pieces.put_nowait(b"")  # Later calls find the end too.
        if faults and not arrived[0]:
            raise faults[0]
        return b"".join(arrived)

    def release() -> None:
        task.cancel()
        reply.close()

    faults: list[Exception] = []
    task = asyncio.create_task(fill())
    return receive, release


def _needs_unzipping(url: str, encoding: str) -> bool:
    if encoding in ("gzip", "x-gzip"):
        return not urlsplit(url).path.lower().endswith((".gz", ".tgz"))  # Servers label those files so as they are.
    if encoding in ("", "identity", "aws-chunked") or encoding.startswith("utf"):  # Labels that upload tools leave.
        return False
    raise _encoded(url, encoding)


def _encoded(url: str, encoding: str) -> StreamError:
    return StreamError(
        f"cannot read {url}: it has Content-Encoding: {encoding}; store it with no encoding, or download it first"
    )


def _get_s3(system: AbstractFileSystem, path: str, span: str) -> Response:
    bucket, _, key = path.partition("/")
    try:
        reply = system.call_s3("get_object", Bucket=bucket, Key=key, Range=span, **system.req_kw)
    except OSError as error:
        answer = (getattr(error.__cause__, "response", None) or {}).get("ResponseMetadata", {})
        if answer.get("HTTPStatusCode") == 416:
            return _nothing()
        if retry_after := answer.get("HTTPHeaders", {}).get("retry-after"):
            raise BusyError(f"the server answers {answer['HTTPStatusCode']}", retry_after) from None
        raise
    return _Body(system.loop, reply["ResponseMetadata"]["HTTPHeaders"], reply["Body"].read, reply["Body"].close)


def _nothing() -> Response:
    """The range starts past the end: the object is empty, or has shrunk."""
    response = Response()
    response.total = 0
    return response


class _Body(Response):
    """The body of one HTTP reply, which lives in fsspec's event loop."""

    def __init__(
        self, loop: AbstractEventLoop, headers: Any, receive: Callable[[int], Any], release: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._receive = receive
        self._release = weakref.finalize(self, _release, loop, release, os.getpid())
        self.version = headers.get("etag") or headers.get("last-modified")
        if span := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("content-range", "")):
            self.position = int(span[1])
            self.total = None if span[2] == "*" else int(span[2])
        else:
            self.ranged = False
            self.total = int(headers["content-length"]) if "content-length" in headers else None

    def read(self, wanted: int) -> bytes:
        from fsspec.asyn import sync

        data: bytes = sync(self._loop, self._gather, min(wanted, _LARGEST_PIECE))
        self.position += len(data)
        return data

    async def _gather(self, least: int) -> bytes:
        pieces, held = [], 0
        try:
            while held < least and (piece := await self._receive(_LARGEST_PIECE)):
                pieces.append(piece)
                held += len(piece)
        except Exception:
            if not pieces:  # Otherwise the next read meets the fault again.
                raise
        return b"".join(pieces)

    def close(self) -> None:
        self._release()


def _release(loop: AbstractEventLoop, release: Callable[[], None], owner: int) -> None:
    if owner != os.getpid():
        _inherited.append(release)
    elif not loop.is_closed():
        loop.call_soon_threadsafe(release)


class _Blocks(Response):
    """For drivers that cannot leave a reply open: one request for each large block, all of one version."""

    def __init__(self, url: str, start: int, stop: int | None, known: Identity | None) -> None:
        self._url = url
        self._system, self._path = locate(url)
        self.position = start
        self.total, self.version = known or self._identity()
        self._stop = min(end for end in (stop, self.total) if end is not None)

    def _identity(self) -> Identity:
        info = self._system.info(self._path)
        if info["type"] != "file":
            raise FileNotFoundError(self._path)
        if info.get("contentEncoding") == "gzip":  # Google's store then has no ranges, and gives the zipped size.
            raise _encoded(self._url, "gzip")
        return info["size"], info.get("generation") or info.get("etag")

    def read(self, wanted: int) -> bytes:
        stop = min(self.position + _BLOCK, self._stop)
        if stop <= self.position:
            return b""
        pin = {"generation": self.version} if scheme_of(self._url) == "gs" and self.version else {}
        try:
            data: bytes = self._system.cat_file(self._path, self.position, stop, **pin)
        except FileNotFoundError:
            raise replaced(self._url) from None
        if self._identity() != (self.total, self.version):  # Azure has no pin, and older gcsfs ignores it.
            raise replaced(self._url)
        self.position += len(data)
        return data
