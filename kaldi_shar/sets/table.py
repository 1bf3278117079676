"""A table: one value for each key, being read or written."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.tokens import check_token
from kaldi_shar.errors import DataError
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support import settings

Wanted = Callable[[str], bool] | None


class Table:
    """A table opened for reading, either in order or by key."""

    forkable = True  # False where it reads a stream, which a forked child must open for itself.

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        """The records in order. Those whose key is not `wanted` are loaded as little as possible."""
        raise NotImplementedError

    def blocks(self) -> Iterator[Record | Run]:
        """As `records`, but small neighbours may come together."""
        return self.records()

    def prepare(self) -> None:
        """Get ready for look-ups, so that faults show at once and forked children inherit the work."""

    def find(self, key: str) -> Record | None:
        raise NotImplementedError

    def has(self, key: str) -> bool:
        return self.find(key) is not None

    def keys(self) -> Collection[str]:
        raise NotImplementedError

    def estimate(self, done: int) -> int | None:
        """Roughly the number of records, for a progress bar, now that `done` have been read in order."""
        return None

    def finish(self) -> None:
        """The last checks of a reader that met no error."""

    def close(self) -> None:
        pass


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
