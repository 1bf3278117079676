"""The store in which every format keeps what it must know of each item, so that memory does not grow with it."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import accumulate

from kaldi_shar.streams.spool import Spool

_IN_MEMORY = 1 << 20


class RowStore:
    """Rows of bytes by number. The latest megabyte is in memory, and all before it in a temporary file in `folder`.

    One thread of one process adds rows. Any other, and forked children, may read those that are there.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._spool = Spool(folder)
        self._starts = array("Q", [0])
        self._latest = 0, bytearray()  # The bytes that are not in the file, and where they start. It changes as one.

    def __len__(self) -> int:
        return len(self._starts) - 1

    def add(self, row: bytes) -> int:
        """Returns the row's number."""
        start, latest = self._latest
        latest += row
        self._starts.append(start + len(latest))
        if len(latest) > _IN_MEMORY:
            self._spill()
        return len(self._starts) - 2

    def extend(self, rows: Sequence[bytes]) -> None:
        latest = self._latest[1]
        latest += b"".join(rows)
        self._starts.extend(list(accumulate(map(len, rows), initial=self._starts[-1]))[1:])
        if len(latest) > _IN_MEMORY:
            self._spill()

    def _spill(self) -> None:
        start, latest = self._latest
        self._spool.add(latest)
        self._latest = start + len(latest), bytearray()

    def __getitem__(self, number: int) -> bytes:
        return self.joined(number, number + 1)

    def joined(self, first: int, stop: int) -> bytes:
        """Neighbouring rows, back to back."""
        start, end = self._starts[first], self._starts[stop]
        spilled, latest = self._latest
        if start >= spilled:
            return bytes(latest[start - spilled : end - spilled])
        data = self._spool.file.read(start, min(end, spilled) - start)
        return data + latest[: end - spilled] if end > spilled else data
