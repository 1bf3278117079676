"""Every error derives from KaldiSharError and from the built-in that a caller would expect."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

_E = TypeVar("_E", bound="KaldiSharError")


def without_secrets(text: str) -> str:
    """A message with the password and the query values of each web URL in it masked."""
    if "://" not in text:
        return text
    text = re.sub(r"(?i)(https?://)[^\s/?]*@", r"\1***@", text)
    return re.sub(r"(?i)(https?://[^\s?]*\?)(\S*[^\s'\",.:;)])", _mask_query, text)


def _mask_query(url: re.Match[str]) -> str:
    return url[1] + re.sub(r"=[^&]+", "=***", url[2])


class KaldiSharError(Exception):
    """The base of all our errors. The message names the file, the key or line, and the remedy."""

    _located = False

    def __str__(self) -> str:
        return without_secrets(str(self.args[0])) if self.args else ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def at(self: _E, place: str) -> _E:
        """Put the place in front of the message, unless an inner layer has already named one."""
        if not self._located:
            self.args = (f"{place}: {self}",)
            self._located = True
        return self


class KaldiSharWarning(UserWarning):
    """Something was skipped, clipped or left out."""


class UsageError(KaldiSharError, ValueError):
    """A specifier, an option or a call is wrong, or asks for something that would lose data."""


class DataError(KaldiSharError, ValueError):
    """Stored data is damaged or of another type, or a value cannot be stored as it is."""


class ValueTypeError(KaldiSharError, TypeError):
    """A writer was given a value of the wrong type."""


class MissingKeyError(KaldiSharError, KeyError):
    """A key is not in the table."""


class MissingExtraError(KaldiSharError, ImportError):
    """An optional dependency is not installed."""


class StreamError(KaldiSharError, OSError):
    """A file, pipe or URL failed."""


class ReplacedError(StreamError, DataError):
    """What was being read has been replaced. `p` does not skip this, since the rest would be of another state."""


class MissingFileError(StreamError, FileNotFoundError):
    """A file or folder does not exist."""


class ExistsError(StreamError, FileExistsError):
    """The target holds data that we were not told to replace."""


class AccessError(StreamError, PermissionError):
    """The system refused access."""


class ClosedPipeError(StreamError, BrokenPipeError):
    """The consumer of our output has gone."""


_BY_ERRNO: dict[int | None, tuple[type[StreamError], str]] = {
    errno.ENOENT: (MissingFileError, "check the path; relative paths start from the working directory"),
    errno.EACCES: (AccessError, "check its permissions"),
    errno.EPERM: (AccessError, "check its permissions"),
    errno.EROFS: (AccessError, "choose a writable place"),
    errno.EPIPE: (ClosedPipeError, "the consumer stopped reading"),
    errno.ENOSPC: (StreamError, "free some space and run again"),
    errno.EDQUOT: (StreamError, "free some space and run again"),
    errno.EMFILE: (StreamError, "raise ulimit -n, or lower KALDI_SHAR_THREADS"),
    errno.EISDIR: (StreamError, "name a file, or use shar: or tar: for a folder of shards"),
}


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place in front of our errors."""
    try:
        yield
    except KaldiSharError as error:
        raise error.at(place) from None


def stream_error(error: OSError, action: str) -> StreamError:
    """Our form of a system error. `action` completes "cannot ...", as in "read feats.ark"."""
    if isinstance(error, StreamError):
        return error
    kind, remedy = _BY_ERRNO.get(error.errno, (StreamError, "mend the cause and run again"))
    result = kind(f"cannot {action}: {error.strerror or error}; {remedy}")
    result.errno = error.errno
    return result


def missing_extra(extra: str, purpose: str) -> MissingExtraError:
    return MissingExtraError(
        f"{purpose} needs the {extra} extra; in a clone of kaldi-shar, run: pip install '.[{extra}]'"
    )


def missing_key(table: str, key: object) -> MissingKeyError:
    return MissingKeyError(f"{table} has no key {key!r}; test with `key in reader` first")


def replaced(name: str) -> ReplacedError:
    return ReplacedError(f"{name} was replaced while it was being read; open it again")
