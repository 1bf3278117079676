"""The store in which every format keeps what it must know of each item, so that memory does not grow with it."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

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
        """A row lies wholly in the file or wholly in memory."""
        start, end = self._starts[number], self._starts[number + 1]
        spilled, latest = self._latest
        if start >= spilled:
            return bytes(latest[start - spilled : end - spilled])
        return self._spool.file.read(start, end - start)

    def batches(self, first: int = 0, size: int = 1000) -> Iterator[list[bytes]]:
        """The rows in order from `first` on, with one read for each `size` of them."""
        for at in range(first, len(self), size):
            starts = self._starts[at : at + size + 1]
            base, end = starts[0], starts[-1]
            spilled, latest = self._latest
            data = self._spool.file.read(base, min(end, spilled) - base) if base < spilled else b""
            data += latest[max(base - spilled, 0) : max(end - spilled, 0)]
            yield [data[start - base : stop - base] for start, stop in pairwise(starts)]
