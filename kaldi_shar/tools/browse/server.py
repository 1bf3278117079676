"""HTTP for the page: on loopback, behind a secret token, and with no path that leads to a file of the user's."""

from __future__ import annotations

import errno
import hmac
import json
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import NamedTuple, cast
from urllib.parse import parse_qs

from kaldi_shar.errors import KaldiSharError, StreamError, UsageError, without_secrets
from kaldi_shar.sets.views.expression import sort_order
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support import log
from kaldi_shar.tools.browse import media
from kaldi_shar.tools.browse.answers import Browsing
from kaldi_shar.tools.browse.catalog import Query

LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(8400, 8500)
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.I)  # A tunnel may have another port.
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")
_AUDIO_BYTES = 1 << 20  # A player that wants more asks again.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_REFUSAL = b"Open the address that shar-browse printed. For a bookmark of an earlier run, keep its part from # on.\n"


class _Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = {}


def _json(value: object, status: HTTPStatus = HTTPStatus.OK) -> _Reply:
    return _Reply(json.dumps(value, separators=(",", ":")).encode(), "application/json", status)


class _Request:
    """The parameters of an address."""

    def __init__(self, query: str, byte_range: str) -> None:
        self._values, self.byte_range = parse_qs(query, errors="surrogateescape"), byte_range

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def text(self, name: str) -> str:
        return "".join(self.all(name)[:1])

    def number(self, name: str) -> int:
        if not re.fullmatch("[0-9]{0,12}", text := self.text(name)):
            raise UsageError(f"{name} is a whole number from 0, and not {text:.40}; mend the address")
        return int(text or 0)

    def query(self) -> Query:
        where = tuple(filter(str.strip, self.all("where")))
        sort, has_minus = sort_order(text, "sort") if (text := self.text("sort").strip()) else ("", False)
        return Query(where, self.text("search"), sort, has_minus != bool(self.text("down")), bool(self.text("damaged")))


def _item(browsing: Browsing, request: _Request) -> _Reply:
    key = request.text("key")
    return _json(browsing.item(browsing.position(key) if key else request.number("at")))


def _diff(browsing: Browsing, request: _Request) -> _Reply:
    names = request.text("reference"), request.text("hypothesis")
    return _json(browsing.diff(request.number("at"), names, bool(request.text("characters"))))


def _tile(browsing: Browsing, request: _Request) -> _Reply:
    track = browsing.track(request.number("at"), request.number("track"))
    return _Reply(media.tile(track, request.number("level"), request.number("number")), "application/octet-stream")


def _audio(browsing: Browsing, request: _Request) -> _Reply:
    channel = request.number("channel") if request.text("channel") else None
    file = browsing.wave_file(request.number("at"), request.number("track"), channel)
    wanted = _RANGE.fullmatch(request.byte_range)
    start, last = (int(wanted[1]), int(wanted[2] or file.size)) if wanted else (0, file.size)
    stop = min(last + 1, start + _AUDIO_BYTES, file.size)
    if start >= stop:
        refusal = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
        return _Reply(b"", status=refusal, headers={"Content-Range": f"bytes */{file.size}"})
    if not wanted and stop == file.size:
        return _Reply(file.read(0, stop), "audio/wav", headers={"Accept-Ranges": "bytes"})
    headers = {"Accept-Ranges": "bytes", "Content-Range": f"bytes {start}-{stop - 1}/{file.size}"}
    return _Reply(file.read(start, stop), "audio/wav", HTTPStatus.PARTIAL_CONTENT, headers)


_ROUTES: dict[str, Callable[[Browsing, _Request], _Reply]] = {
    "status": lambda browsing, _: _json(browsing.status()),
    "rows": lambda browsing, request: _json(browsing.rows(request.query(), request.number("page"))),
    "overview": lambda browsing, request: _json(browsing.overview(request.query())),
    "keys": lambda browsing, request: _Reply(browsing.key_list(request.query())),
    "item": _item,
    "diff": _diff,
    "tile": _tile,
    "audio": _audio,
}


def _page_files() -> dict[str, _Reply]:
    files = {}
    for file in resources.files(__package__).joinpath("page").iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            files[file.name.removeprefix("index.html")] = _Reply(file.read_bytes(), f"{content_type}; charset=utf-8")
    return files


class PageServer(ThreadingHTTPServer):
    """It listens at once, and answers once it has been given `browsing` and is served."""

    request_queue_size = 64
    browsing: Browsing

    def __init__(self, port: int, token: str) -> None:
        super().__init__((LOOPBACK, port), _Handler)
        self.token, self._files = token, _page_files()

    def reply(self, host: str, target: str, byte_range: str) -> _Reply:
        path, _, query = target.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        if not (_OWN_HOST.fullmatch(host) and hmac.compare_digest(key_bytes(token), self.token.encode())):
            return _Reply(_REFUSAL, status=HTTPStatus.FORBIDDEN)
        if not slash:
            return _Reply(b"", status=HTTPStatus.FOUND, headers={"Location": f"/{self.token}/"})
        if name not in _ROUTES:
            return self._files.get(name, _Reply(b"There is no such page.\n", status=HTTPStatus.NOT_FOUND))
        try:
            return _ROUTES[name](self.browsing, _Request(query, byte_range))
        except KaldiSharError as error:
            return _json({"error": without_secrets(str(error))}, HTTPStatus.UNPROCESSABLE_ENTITY)

    def handle_error(self, request: object, client_address: object) -> None:
        """A browser hangs up whenever it no longer needs an answer."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            log.warn(f"a request failed: {traceback.format_exc()}")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60  # Seconds of silence, after which a connection is closed.

    def do_GET(self) -> None:
        server = cast(PageServer, self.server)
        reply = server.reply(self.headers.get("Host", ""), self.path, self.headers.get("Range", ""))
        self.send_response(reply.status)
        sizes = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
        for name, value in {**_HEADERS, **sizes, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: object) -> None:
        """Nothing, since each address holds the token."""


def listen(port: int | None, token: str) -> PageServer:
    """With no port, it takes the first free one of the usual, so that a browser finds its marks again."""
    for one in (*_USUAL_PORTS, 0) if port is None else (port,):
        try:
            return PageServer(one, token)
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                raise StreamError(
                    f"cannot listen on port {one} ({error.strerror}); choose another with --port"
                ) from None
    raise StreamError("no port is free; close another program")
