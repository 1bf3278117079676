"""Settings that come from the environment: size limits, the thread count, and whether commands run."""

from __future__ import annotations

import os

from kaldi_shar.errors import DataError, UsageError

_LIMITS = {"RECORD": 1 << 32, "KEY": 1 << 12, "LINE": 1 << 28, "UNZIPPED": 1 << 30}
_NOUNS = {"RECORD": "a record", "KEY": "a key", "LINE": "a line", "UNZIPPED": "unzipped data"}


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable)
    if not text:
        return default
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise UsageError(f"{variable}={text} is not a positive whole number; correct it or unset it")
    return int(text)


def limit(name: str) -> int:
    """The largest RECORD, KEY, LINE or UNZIPPED member that we accept, in bytes."""
    return _number(f"KALDI_SHAR_MAX_{name}", _LIMITS[name])


def over_limit(name: str, size: int | None = None) -> DataError:
    claimed = f" of {size} bytes" if size else ""
    return DataError(
        f"{_NOUNS[name]}{claimed} is over the limit of {limit(name)} bytes; "
        f"the data is probably damaged, and if it is not, raise KALDI_SHAR_MAX_{name}"
    )


def check_size(name: str, size: int) -> None:
    if size > limit(name):
        raise over_limit(name, size)


def cache_size() -> int:
    """The most bytes that the cache of decoded audio may take."""
    return _number("KALDI_SHAR_MAX_CACHE", 1 << 35)


def cores() -> int:
    """How many threads or processes we may keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _number("KALDI_SHAR_THREADS", allowed)


def _switch(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def commands_allowed() -> bool:
    """Whether commands in scripts and manifests may run. An unclear value forbids them."""
    return _switch("KALDI_SHAR_NO_COMMANDS") in ("", "0", "false", "no")


def set_commands_allowed() -> bool:
    """Whether the user has opted in to command sources in the cuts of a Shar set. An unclear value is no opt-in."""
    return _switch("KALDI_SHAR_TRUST_CUTS") in ("1", "true", "yes")
