"""Writing on a second thread, so that the kernel's copy of one piece overlaps our work on the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from queue import SimpleQueue

_BATCH = 1 << 20
_BATCHES_AHEAD = 4
_ROUND = 1 << 19


class WriteBehind:
    """Calls `write` with lists of pieces, in order. Its error comes out of a later `add` or of `stop`.

    `offset` is where in its file the first piece lands.
    """

    def __init__(self, write: Callable[[list[memoryview]], None], offset: int) -> None:
        self._batch: list[memoryview] = []
        self._held = 0
        self._queue: SimpleQueue[list[memoryview] | None] = SimpleQueue()
        self._room = threading.Semaphore(_BATCHES_AHEAD)
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(write, offset), name="kaldi-shar", daemon=True)
        self._thread.start()

    def _batches(self) -> Iterator[list[memoryview]]:
        while (batch := self._queue.get()) is not None:
            yield batch
            self._room.release()

    def _run(self, write: Callable[[list[memoryview]], None], offset: int) -> None:
        for pieces in _aligned(chain.from_iterable(self._batches()), offset):
            try:
                if self._error is None:
                    write(pieces)
            except Exception as error:
                self._error = error

    def add(self, pieces: list[memoryview]) -> None:
        """Nobody may change the pieces afterwards."""
        if self._error:
            raise self._error
        self._batch += pieces
        self._held += sum(map(len, pieces))
        if self._held >= _BATCH:
            self._room.acquire()
            self._queue.put(self._batch)
            self._batch, self._held = [], 0

    def stop(self) -> None:
        """Wait until all is written."""
        self._queue.put(self._batch)
        self._queue.put(None)
        self._batch = []
        self._thread.join()
        if self._error:
            raise self._error


def _aligned(pieces: Iterable[memoryview], offset: int) -> Iterator[list[memoryview]]:
    """Groups that end on round offsets, which the kernel can take into large pages."""
    group: list[memoryview] = []
    left = _ROUND - offset % _ROUND
    for piece in pieces:
        while len(piece) >= left:
            yield [*group, piece[:left]]
            group, piece, left = [], piece[left:], _ROUND
        if piece:
            group.append(piece)
            left -= len(piece)
    yield group
