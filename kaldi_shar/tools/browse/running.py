"""A run of shar-browse: the page is served while the set is still being read."""

from __future__ import annotations

import os
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import closing

from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.support import log
from kaldi_shar.tools.browse.answers import Browsing
from kaldi_shar.tools.browse.loading import load
from kaldi_shar.tools.browse.server import listen
from kaldi_shar.tools.looking import chosen_items, specifier_for


def _token() -> str:
    token = os.environ.get("KALDI_SHAR_TOKEN") or secrets.token_urlsafe(18)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
        raise UsageError("KALDI_SHAR_TOKEN needs 16 to 200 letters and digits; make one with: openssl rand -hex 16")
    return token


def browse(name: str, port: int | None, announce: Callable[[int, str], None]) -> None:
    """Serve until interrupted. `announce` gets the port and the token once the first rows can be shown."""
    spec = specifier_for(name, ())
    with listen(port, _token()) as server, chosen_items(spec) as source:
        if not source.seekable:
            raise UsageError(f"{source.name} is a stream, which cannot be browsed; name the files, or copy it first")
        if not source.count():
            raise DataError(f"{source.name} has no items to show; check it, and any key lists and filters")
        with closing(load(source)) as loading:
            browsing = server.browsing = Browsing(name, spec, source, next(loading))
            serving = threading.Thread(target=server.serve_forever, daemon=True)
            serving.start()
            try:
                announce(server.server_port, server.token)
                try:
                    for loaded in loading:
                        if not loaded.work:
                            browsing.overview_of(loaded.catalog)
                        browsing.loaded = loaded
                except KaldiSharError as error:
                    browsing.failure = str(error)
                    log.warn(f"only the first {browsing.loaded.catalog.size} items are shown: {error}")
                serving.join()
            finally:
                server.shutdown()
