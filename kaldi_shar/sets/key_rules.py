"""What keys must be: usable by Kaldi, unique, and in order where that was promised."""

from __future__ import annotations

from kaldi_shar.codecs.tokens import check_token
from kaldi_shar.errors import DataError
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support import settings


def check_key(key: str, longest: int) -> None:
    """`longest` is the KEY limit, which is too slow to read from the environment for each key."""
    check_token(key, "key")
    size = len(key) if key.isascii() else len(key_bytes(key))
    if size > longest:
        raise settings.over_limit("KEY", size)


def repeated_key() -> DataError:
    return DataError("this key is there twice, so it is unclear which value is meant; remove or rename one")


def check_order(previous: str | None, key: str, place: str) -> None:
    """The promise of the `s` option."""
    if previous == key:
        raise repeated_key().at(place)
    if previous is not None and key_bytes(previous) > key_bytes(key):
        raise DataError(f"it comes after {previous}, against the s option; drop s, or sort with LC_ALL=C").at(place)


def key_line(key: str) -> bytes:
    """A line of a list of keys. Its reader takes the first word, which for a key with a space may be another key."""
    if len(key.encode(errors="replace").split()) != 1 or key != key.strip():
        raise DataError(f"the key {key[:200]!r} has a space, so a list cannot name it; choose such items with where=")
    return key_bytes(key) + b"\n"
