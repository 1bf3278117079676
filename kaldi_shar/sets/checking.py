"""What the formats' checks share. A fault is reported, and the check goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kaldi_shar.errors import KaldiSharError
from kaldi_shar.support.skips import Skips


class Report(NamedTuple):
    items: int
    faults: list[str]
    keys: Iterable[tuple[str, str]] = ()  # Each key with its place, so that the caller can find repeats.


RunTasks = Callable[[Callable[[object], Report], Iterable[object], int | None], Iterator[Report]]
"""Runs a function over tasks in parallel. The last argument is their number, if that is known."""


class Faults(Skips):
    """Collects what `p` would skip."""

    def __init__(self) -> None:
        super().__init__(True, "")
        self.found: list[str] = []

    def add(self, error: KaldiSharError, count: int = 1) -> None:
        if str(error) not in self.found[-3:]:
            self.found.append(str(error))

    @contextmanager
    def noting(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except KaldiSharError as error:
            self.add(error.at(where) if where else error)
