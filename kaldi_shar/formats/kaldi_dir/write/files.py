"""Writing a Kaldi data directory: lines come in any order, and are published sorted and together."""

from __future__ import annotations

import os
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise

from kaldi_shar.errors import AccessError, UsageError
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.streams import disk, transaction
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.spans import Payload
from kaldi_shar.support import log
from kaldi_shar.support.closing import Closing

_DATA_FILE = re.compile(r"text|segments|frame_shift|(utt|spk|reco)2[^.]+(\.some)?|.*\.scp(\.some)?")


class KaldiFiles(Closing):
    """The files of a data directory. Lines wait in `database`, and `close` publishes all files at once."""

    def __init__(
        self, folder: str, database: sqlite3.Connection, check_may_replace: Callable[[str, list[str]], None]
    ) -> None:
        self._folder = os.path.abspath(folder)
        self._database = database
        self._outputs: dict[str, Output] = {}
        if re.search(r"[\n\r|]", self._folder):
            raise UsageError(f"an scp line cannot point into {self._folder!r}; choose a path without | or line breaks")
        database.execute("CREATE TABLE lines (file TEXT, key BLOB, value BLOB, PRIMARY KEY (file, key)) WITHOUT ROWID")
        self._transaction = transaction.Transaction(self._folder)
        try:
            self._before = sorted(transaction.entries(self._folder) or ())
            if any(name.startswith("cuts.") for name in self._before):
                raise UsageError(f"{folder} holds cuts, and other files would break a Shar set; choose another folder")
            check_may_replace(folder, self._before)
        except BaseException:
            self.abort()
            raise

    def _create(self, name: str) -> Output:
        """A file that replaces another keeps its permissions, and a read-only one is not replaced."""
        output = self._outputs[name] = transaction.create_staged(self._transaction.path, name)
        old = os.path.join(self._folder, name)
        if os.path.isfile(old):
            if not os.access(old, os.W_OK):
                raise AccessError(f"cannot write {old}: it is read-only; remove it or change its permissions")
            with disk.doing(f"write {old}"):
                shutil.copymode(old, output.name)
        return output

    @property
    def work(self) -> str:
        return self._transaction.path

    def add(self, name: str, key: str, value: str | bytes) -> None:
        row = name, key_bytes(key), key_bytes(value) if isinstance(value, str) else value
        try:
            self._database.execute("INSERT INTO lines VALUES (?, ?, ?)", row)
        except sqlite3.IntegrityError:
            raise repeated_key().at(f"{os.path.join(self._folder, name)}, key {key}") from None

    def get(self, name: str, key: str) -> bytes | None:
        query = "SELECT value FROM lines WHERE file = ? AND key = ?"
        row = self._database.execute(query, (name, key_bytes(key))).fetchone()
        return row[0] if row else None

    def extend(self, name: str, key: str, more: bytes) -> None:
        line = (self.get(name, key) or b"") + more
        self._database.execute("REPLACE INTO lines VALUES (?, ?, ?)", (name, key_bytes(key), line))

    def append(self, stem: str, key: str, parts: Iterable[Payload]) -> str:
        """Append an object to STEM.ark, and return its rxfilename."""
        name = f"{stem}.ark"
        ark = self._outputs.get(name) or self._create(name)
        ark.write(key_bytes(key) + b" ")
        offset = ark.size
        for part in parts:
            ark.write(part)
        return f"{os.path.join(self._folder, name)}:{offset}"

    def counts(self) -> dict[str, int]:
        return dict(self._database.execute("SELECT file, count(*) FROM lines GROUP BY file"))

    def speakers(self) -> set[str]:
        return {key_text(speaker) for _, speaker in self.lines("utt2spk")}

    def unsegmented(self) -> list[str]:
        """The utterances that have no line in segments."""
        keys = "SELECT key FROM lines WHERE file = ?"
        return [key_text(key) for (key,) in self._database.execute(f"{keys} EXCEPT {keys}", ("utt2spk", "segments"))]

    def drop(self, name: str) -> None:
        self._database.execute("DELETE FROM lines WHERE file = ?", (name,))

    def rename(self, name: str, new: str) -> None:
        self._database.execute("UPDATE lines SET file = ? WHERE file = ?", (new, name))

    def fill(self, name: str) -> None:
        """Give an empty line to each utterance that the file lacks."""
        self._database.execute(
            "INSERT OR IGNORE INTO lines SELECT ?, key, x'' FROM lines WHERE file = 'utt2spk'", (name,)
        )

    def speakers_out_of_order(self) -> str | None:
        """In words, the first two utterances whose speakers sort the other way round than they do."""
        for (key, speaker), (later, other) in pairwise(self.lines("utt2spk")):
            if other < speaker:
                return key_text(b"%s of %s comes before %s of %s" % (key, speaker, later, other))
        return None

    def lines(self, name: str) -> Iterator[tuple[bytes, bytes]]:
        return self._database.execute("SELECT key, value FROM lines WHERE file = ? ORDER BY key", (name,))

    def write(self, name: str, pieces: Iterable[bytes]) -> None:
        output = self._create(name)
        for piece in pieces:
            output.write(piece)

    def _spk2utt(self) -> Iterator[bytes]:
        rows = self._database.execute("SELECT value, key FROM lines WHERE file = 'utt2spk' ORDER BY value, key")
        for speaker, group in groupby(rows, lambda row: row[0]):
            yield speaker
            yield from (b" " + key for _, key in group)
            yield b"\n"

    def close(self) -> None:
        try:
            for name in self.counts():
                self.write(name, ((key + b" " + value).rstrip() + b"\n" for key, value in self.lines(name)))
            self.write("spk2utt", self._spk2utt())
            for output in self._outputs.values():
                output.finish()
            # Kaldi does not read our journal. The old tables go first and the archives come before the new tables,
            # so that not even a kill leaves a script that points into the wrong archive.
            tables = [name for name in self._before if _DATA_FILE.fullmatch(name)]
            self._transaction.publish(sorted(self._outputs, key=lambda name: not name.endswith(".ark")), tables)
        finally:
            self.abort()
        if gone := [name for name in tables if name not in self._outputs]:
            log.warn(f"Deleted {', '.join(gone)} from {self._folder}, as they describe the earlier data.")

    def abort(self) -> None:
        for output in self._outputs.values():
            output.abort()
        self._transaction.close()
