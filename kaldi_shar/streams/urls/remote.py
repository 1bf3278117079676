"""Uploading, removing and listing the objects behind URLs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

from kaldi_shar.errors import AccessError, KaldiSharError, MissingFileError, UsageError
from kaldi_shar.streams import disk
from kaldi_shar.streams.urls import download, stores
from kaldi_shar.support.executor import Workers, ordered_map

_PART = 1 << 25  # S3 takes 10,000 parts, so an object may have 335 GB.
_LONGEST_PAGE = 1 << 26


@contextmanager
def _doing(action: str) -> Iterator[None]:
    try:
        yield
    except KaldiSharError:
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        raise stores.failure(error, action) from None


class Upload:
    """An upload in parts. The store shows the object only when `publish` completes it."""

    def __init__(self, url: str) -> None:
        _check_writable(url)
        self.url = url
        self._owner = os.getpid()
        with _doing(f"write {url}"):
            system, path = stores.locate(url)
            if not path.partition("/")[2] or path.endswith("/"):
                raise UsageError(f"cannot write {url}: it names a folder; add a file name")
            self._file = system.open(path, "wb", block_size=_PART, autocommit=False)

    def write(self, data: bytes | memoryview) -> int:
        """Take at most one part's worth of `data`, and return how many bytes that is."""
        with _doing(f"write {self.url}"):
            return int(self._file.write(data[:_PART]))

    def finish(self) -> None:
        with _doing(f"write {self.url}"):
            self._file.close()

    def publish(self) -> None:
        with _doing(f"write {self.url}"):
            self._file.commit()
        self._file = None

    def abort(self) -> None:
        file, self._file = self._file, None
        if file is not None and self._owner == os.getpid():
            with suppress(Exception):  # An unfinished upload leaves no object, even if the store keeps its parts.
                file.discard()
            file.closed = True  # Or fsspec would send the rest when the file is collected.


def _check_writable(url: str) -> None:
    if stores.scheme_of(url) == "http":
        raise UsageError(f"cannot write {url}: a web server is only read; write to a folder or to s3://")


def upload(local_path: str, url: str) -> None:
    """Copy a file. The object appears whole or not at all."""
    target = Upload(url)
    try:
        with disk.doing(f"read {local_path}"), open(local_path, "rb") as source:
            while data := source.read(_PART // 4):
                target.write(data)
        target.finish()
        target.publish()
    finally:
        target.abort()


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
    sizes = ordered_map(_size_of, [url + link for link in files], Workers(16, threads=True))
    return {unquote(link): size for link, size in zip(files, sizes, strict=True) if size is not None}


def _size_of(url: str) -> int | None:
    try:
        return download.size_of(url)
    except MissingFileError:
        return None


class _LinkParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if name == "href" and value]


def _links(url: str) -> list[str] | None:
    """What the page of a folder links to directly below itself, or None if there is no such page."""
    try:
        page = download.RemoteObject(url, sequential=True)
    except (MissingFileError, AccessError):
        return None
    text = b"".join(page.views(0, _LONGEST_PAGE)).decode(errors="replace")
    if "<" not in text:
        return None
    parser = _LinkParser()
    parser.feed(text)
    targets = (urljoin(url, link) for link in parser.links if "?" not in link and "#" not in link)
    names = {target.removeprefix(url) for target in targets if target.startswith(url)}
    return sorted(name for name in names if name and "/" not in unquote(name).removesuffix("/"))
