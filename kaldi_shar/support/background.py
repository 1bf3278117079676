"""Steps that run on a second thread while the caller prepares the next.

This does not use `concurrent.futures`, since importing that adds 4% to the copy of a 450 MB archive.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Background:
    """Runs steps in order. `add` or `wait` raises the error of an earlier step. Always call `close`."""

    def __init__(self) -> None:
        self._steps: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._errors: SimpleQueue[Exception | None] = SimpleQueue()  # One entry for each finished step.
        self._unfinished = 0
        self._thread = threading.Thread(target=self._run, name="kaldi-shar", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while step := self._steps.get():
            try:
                step()
            except Exception as error:
                self._errors.put(error)
            else:
                self._errors.put(None)

    def add(self, step: Callable[[], None]) -> None:
        """At most two steps are unfinished, which bounds the memory that they hold."""
        self.wait(leaving=1)
        self._steps.put(step)
        self._unfinished += 1

    def wait(self, leaving: int = 0) -> None:
        while self._unfinished > leaving:
            self._unfinished -= 1
            if error := self._errors.get():
                raise error

    def close(self) -> None:
        self._steps.put(None)
        self._thread.join()
