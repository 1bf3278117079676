"""The cuts of a source in a temporary database, so that memory does not grow with their number."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from typing import NamedTuple

from kaldi_shar.errors import StreamError


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A nameless database in TMPDIR. Its text sorts by bytes, as Kaldi's keys do."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-32000")
            yield database
    except sqlite3.OperationalError as error:
        raise StreamError(f"the temporary database failed ({error}); point TMPDIR at a folder with room") from None


class Entry(NamedTuple):
    """One cut to pack. Entries with the same `recording` share audio; `data` is JSON that only the source reads."""

    key: str
    recording: str | None
    data: bytes


class Catalog:
    """Entries by their position in the output."""

    def __init__(self, database: sqlite3.Connection, entries: Iterable[Entry], seed: int | None) -> None:
        """A `seed` shuffles them."""
        self._database = database
        self._digest = hashlib.sha256()
        columns = "(position INTEGER PRIMARY KEY, key TEXT, recording TEXT, data BLOB)"
        database.execute(f"CREATE TABLE entries {columns}")
        database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", self._numbered(entries))
        if seed is not None:
            database.create_function("lot", 1, lambda key: _lot(seed, key))
            database.executescript(
                f"""
                ALTER TABLE entries RENAME TO unshuffled;
                CREATE TABLE entries {columns};
                INSERT INTO entries
                    SELECT ROW_NUMBER() OVER (ORDER BY lot(key), key) - 1, key, recording, data FROM unshuffled;
                DROP TABLE unshuffled;
                """
            )
        self.count: int = database.execute("SELECT count(*) FROM entries").fetchone()[0]

    def _numbered(self, entries: Iterable[Entry]) -> Iterator[tuple[int, str, str | None, bytes]]:
        for position, entry in enumerate(entries):
            self._digest.update(b"%s\0%s\0" % (entry.key.encode(), entry.data))
            yield (position, *entry)

    @property
    def digest(self) -> str:
        """Changes with any entry."""
        return self._digest.hexdigest()

    def entries(self, positions: range) -> list[Entry]:
        query = "SELECT key, recording, data FROM entries WHERE position >= ? AND position < ? ORDER BY position"
        return list(map(Entry._make, self._database.execute(query, (positions.start, positions.stop))))

    def scattered(self, shards: Iterable[range]) -> Iterator[list[tuple[int, Entry]]]:
        """The entries of each recording that is not one unbroken run inside one of these shards."""
        database = self._database
        database.execute("CREATE TABLE wanted (position INTEGER PRIMARY KEY, recording TEXT, shard INTEGER)")
        database.executemany(
            "INSERT INTO wanted SELECT position, recording, ?1 FROM entries "
            "WHERE position >= ?1 AND position < ?2 AND recording IS NOT NULL",
            ((shard.start, shard.stop) for shard in shards),
        )
        rows = database.execute(
            """
            SELECT position, key, wanted.recording, data FROM wanted JOIN entries USING (position)
            WHERE wanted.recording IN (
                SELECT recording FROM wanted GROUP BY recording
                HAVING min(shard) != max(shard) OR max(position) - min(position) >= count(*))
            ORDER BY wanted.recording, position
            """
        )
        for _, group in groupby(rows, lambda row: row[2]):
            yield [(row[0], Entry._make(row[1:])) for row in group]


def _lot(seed: int, key: str) -> bytes:
    return hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest()
