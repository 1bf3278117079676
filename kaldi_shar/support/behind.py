"""Steps that run on a second thread while the caller prepares the next."""

from __future__ import annotations

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread


class Behind:
    """Runs steps in order, with at most two unfinished. After an error, which `add` or `stop` raises, none runs."""

    def __init__(self) -> None:
        self._steps: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._error: Exception | None = None
        self._thread = Thread(target=self._run, name="kaldi-shar", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        self._room.put(None)
        self._room.put(None)
        while step := self._steps.get():
            try:
                if self._error is None:
                    step()
            except Exception as error:
                self._error = error
            self._room.put(None)

    def add(self, step: Callable[[], None]) -> None:
        self._room.get()
        if self._error:
            raise self._error
        self._steps.put(step)

    def stop(self) -> None:
        """Wait for the steps. It may be called again."""
        self._steps.put(None)
        self._thread.join()
        if self._error:
            raise self._error
