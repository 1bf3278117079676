"""The script that a writer makes beside an archive or beside shards."""

from __future__ import annotations

import os
from collections.abc import Collection

from kaldi_shar.errors import UsageError
from kaldi_shar.streams.names import parse_wxfilename
from kaldi_shar.streams.output import Output, open_output
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.spool import Spool


class ScriptOutput(Output):
    """The script that a writer makes beside its table. A stream gets its lines once the table is in place."""

    def __init__(self, wxfilename: str, tables: Collection[str] = (), in_place: bool = False) -> None:
        kind, target, _ = parse_wxfilename(wxfilename)
        if kind == "file" and target != os.devnull and os.path.realpath(target) in map(os.path.realpath, tables):
            raise UsageError(f"{target} cannot be both the table and its scp; give two names")
        self._inner = open_output(wxfilename, in_place)
        self._in_place = in_place
        self._spool = None if in_place or self._inner.atomic else Spool()
        super().__init__(self._inner.name, -1)

    def add(self, key: bytes, table: bytes, offset: int) -> None:
        self.write(b"%s %s:%d\n" % (key, table, offset))
        if self._in_place:
            self.flush()
            self._inner.flush()

    def _write(self, pieces: list[memoryview]) -> int:
        if self._spool:
            self._spool.add(pieces[0])
        else:
            self._inner.write(pieces[0])
        return len(pieces[0])

    def _close(self) -> None:
        if not self._spool:
            self._inner.finish()

    def withdraw(self) -> None:
        self._inner.withdraw()

    def publish(self) -> None:
        if self._spool:
            file = self._spool.file
            for at in range(0, file.size, 1 << 20):
                self._inner.write(Span(file, at, min(1 << 20, file.size - at)))
            self._inner.finish()
        self._inner.publish()

    @property
    def can_wait(self) -> bool:
        return self._inner.can_wait

    def set_aside(self) -> tuple[str, str] | None:
        return self._inner.set_aside()

    def abort(self, last_words: bytes = b"") -> None:
        self._inner.abort()
