"""Writing on a second thread, so that the kernel's copy of one piece overlaps our work on the next."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue

_BATCH = 1 << 20
_BATCHES_AHEAD = 4


class WriteBehind:
    """Calls `write` with lists of pieces, in order. Its error comes out of a later `add` or of `stop`."""

    def __init__(self, write: Callable[[list[memoryview]], None]) -> None:
        self._write = write
        self._batch: list[memoryview] = []
        self._held = 0
        self._queue: SimpleQueue[list[memoryview] | None] = SimpleQueue()
        self._room = threading.Semaphore(_BATCHES_AHEAD)
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="kaldi-shar", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while (batch := self._queue.get()) is not None:
            try:
                if self._error is None:
                    self._write(batch)
            except Exception as error:
                self._error = error
            self._room.release()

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
