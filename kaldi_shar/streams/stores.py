"""Requests to web servers and object stores, through fsspec. One attempt each: `remote` does the retrying."""

from __future__ import annotations

import errno
import os
import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kaldi_shar.errors import AccessError, MissingExtraError, MissingFileError, StreamError, missing_extra

_LARGEST_PIECE = 1 << 20
_BLOCK = 1 << 23
_SILENCE = 60  # Seconds without a byte, after which a connection counts as dropped.
_ALIASES = {"s3a": "s3", "gcs": "gs", "https": "http"}

# A forked child keeps its parent's entries. Closing their connections there would deafen the parent.
_systems: dict[tuple[int, str], Any] = {}
_inherited: list[Any] = []


def scheme_of(url: str) -> str:
    scheme = url.partition(":")[0].lower()
    return _ALIASES.get(scheme, scheme)


def locate(url: str) -> tuple[Any, str]:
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


def _new_system(scheme: str) -> Any:
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    # Each open shard holds a connection, so a cap on connections would stall a join of many.
    if scheme == "s3":
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": 4096, **configured}
    elif scheme == "http":
        import aiohttp

        async def get_client(**given: Any) -> Any:
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE, sock_read=_SILENCE)
            ours = {"connector": aiohttp.TCPConnector(limit=0), "timeout": timeout, "auto_decompress": False}
            return aiohttp.ClientSession(**{**ours, **given})

        options["get_client"] = get_client
    return fsspec.filesystem(scheme, **options)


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

    def read(self, wanted: int) -> bytes:
        """The next bytes, which may be more or fewer than `wanted`, and are none only at the end."""
        return b""

    def close(self) -> None:
        pass


def request(url: str, start: int, stop: int | None) -> Response:
    """Ask for the bytes from `start` up to `stop`, or to the end."""
    system, path = locate(url)
    scheme = scheme_of(url)
    if scheme not in ("http", "s3"):
        return _Blocks(system, path, start, stop)
    from fsspec.asyn import sync

    span = f"bytes={start}-{'' if stop is None else stop - 1}"
    response: Response = sync(system.loop, _get_http if scheme == "http" else _get_s3, system, path, span)
    return response


async def _get_http(system: Any, url: str, span: str) -> Response:
    options = dict(system.kwargs)
    options["headers"] = {**options.get("headers", {}), "Range": span, "Accept-Encoding": "identity"}
    reply = await (await system.set_session()).get(system.encode_url(url), **options)
    if reply.status in (200, 206):

        async def receive(size: int) -> Any:
            try:
                return await reply.content.read(size)
            except Exception:  # aiohttp reports a drop ahead of the bytes that came before it.
                with suppress(Exception):
                    if rest := reply.content._read_nowait(-1):
                        return rest
                raise

        return _Body(system.loop, reply.headers, receive, reply.close)
    reply.close()
    status = f"the server answers {reply.status} {reply.reason}"
    if reply.status == 416:
        return _nothing()
    if reply.status in (404, 410):
        raise FileNotFoundError(status)
    if reply.status in (401, 403):
        raise PermissionError(status)
    raise ConnectionError(status) if reply.status >= 500 or reply.status in (408, 429) else ValueError(status)


async def _get_s3(system: Any, path: str, span: str) -> Response:
    bucket, _, key = path.partition("/")
    try:
        reply = await system._call_s3("get_object", Bucket=bucket, Key=key, Range=span, **system.req_kw)
    except OSError as error:
        if getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode") == 416:
            return _nothing()
        raise
    return _Body(system.loop, reply["ResponseMetadata"]["HTTPHeaders"], reply["Body"].read, reply["Body"].close)


def _nothing() -> Response:
    """The range starts past the end: the object is empty, or has shrunk."""
    response = Response()
    response.total = 0
    return response


class _Body(Response):
    """The body of one HTTP reply, which lives in fsspec's event loop."""

    def __init__(self, loop: Any, headers: Any, receive: Callable[[int], Any], release: Callable[[], None]) -> None:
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


def _release(loop: Any, release: Callable[[], None], owner: int) -> None:
    if owner != os.getpid():
        _inherited.append(release)
    elif not loop.is_closed():
        loop.call_soon_threadsafe(release)


class _Blocks(Response):
    """For drivers that cannot leave a reply open: one request for each large block."""

    def __init__(self, system: Any, path: str, start: int, stop: int | None) -> None:
        facts = system.info(path)
        if facts["type"] != "file":
            raise FileNotFoundError(path)
        self._system = system
        self._path = path
        self._stop = facts["size"] if stop is None else min(stop, facts["size"])
        self.position, self.total = start, facts["size"]
        self.version = facts.get("generation") or facts.get("etag")

    def read(self, wanted: int) -> bytes:
        stop = min(self.position + _BLOCK, self._stop)
        data: bytes = self._system.cat_file(self._path, self.position, stop) if stop > self.position else b""
        self.position += len(data)
        return data
