"""Counting the passes over a dataset, so that each is a new epoch.

Only a loader's workers see a pass begin, and they may end with it. So the count is in shared memory. Ranks that were
forked or spawned from one process share that too, so each has a row of its own, and goes on from what was done before
there were ranks. There is no lock: what belongs together is packed into one integer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch.utils.data import get_worker_info

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MOST_EPOCHS = 1 << 32
_RANKS, _SEATS = 32, 256  # On one machine, and for the workers of one rank.

# A row's cells. The first four hold a Pass, whose number counts from 1.
_LATEST, _SET, _LOADED, _READ_AHEAD, _FIRST_SEAT = range(5)


class Pass(NamedTuple):
    number: int
    epoch: int


class Passes:
    """In each method, `rank` is None in a process that has no other ranks beside it."""

    def __init__(self) -> None:
        self._table = torch.zeros((1 + _RANKS, _FIRST_SEAT + 2 * _SEATS), dtype=torch.int64).share_memory_()
        self._own_seat = 0  # What this worker last wrote there, in case another loader's has taken it since.

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._table.share_memory_()  # A copy has its own, which its workers must see as well.

    def _row(self, rank: int | None) -> NDArray[np.int64]:
        row: NDArray[np.int64] = self._table.numpy()[0 if rank is None else 1 + rank % _RANKS]
        return row

    def _read(self, rank: int | None, cell: int) -> Pass:
        return Pass(*divmod(int(self._row(rank)[cell] or self._row(None)[cell]), MOST_EPOCHS))

    def _write(self, rank: int | None, cell: int, value: Pass) -> None:
        if rank is None and self._table[1:, cell].any():
            self._table[1:] = 0
        self._row(rank)[cell] = value.number * MOST_EPOCHS + value.epoch

    def _epoch_of(self, rank: int | None, number: int) -> int:
        latest, wanted = self._read(rank, _LATEST), self._read(rank, _SET)
        if latest.number == number:
            return latest.epoch
        return wanted.epoch if wanted.number == number else latest.epoch + bool(latest.number)

    def upcoming(self, rank: int | None) -> Pass:
        number = self._read(rank, _LATEST).number + 1
        return Pass(number, self._epoch_of(rank, number))

    def present_epoch(self, rank: int | None) -> int:
        """That of the latest pass, unless one has been set since."""
        latest, wanted = self._read(rank, _LATEST), self._read(rank, _SET)
        return wanted.epoch if wanted.number > latest.number else latest.epoch

    def begin(self, rank: int | None) -> Pass:
        """The first worker of a loader to get here begins a pass, and the others join it.

        Each leaves the number of its pass and its loader's mark in a seat, and the epoch beside that.
        """
        worker, (seats, epochs) = get_worker_info(), self._row(rank)[_FIRST_SEAT:].reshape(2, _SEATS)
        mark = hash((worker.seed - worker.id, worker.num_workers)) % MOST_EPOCHS if worker else 0
        seat, taken = (mark + (worker.id if worker else 0)) % _SEATS, seats.copy()
        of_loader = taken * (taken % MOST_EPOCHS == mark)
        if worker and of_loader.max() > max(of_loader[seat], self._own_seat):
            begun = Pass(int(of_loader.max()) // MOST_EPOCHS, int(epochs[of_loader.argmax()]))
        else:
            before_ranks = 0 if rank is None else self._read(None, _LATEST).number
            number = max(int(taken.max()) // MOST_EPOCHS, before_ranks) + 1
            begun = Pass(number, self._epoch_of(rank, number))
        epochs[seat] = begun.epoch
        seats[seat] = begun.number * MOST_EPOCHS + mark
        self._own_seat = int(seats[seat]) if worker else 0
        return begun

    def note_running(self, rank: int | None, running: Pass, is_read_ahead: bool) -> None:
        """The epoch is that from `begin`, or that of a state from which the pass resumes."""
        if running.number >= self._read(rank, _LATEST).number:
            self._write(rank, _LATEST, running)
        self._write(rank, _READ_AHEAD, Pass(running.number, is_read_ahead))

    def is_read_ahead(self, rank: int | None) -> bool:
        return bool(self._read(rank, _READ_AHEAD).epoch)

    def set_epoch(self, rank: int | None, wanted: Pass) -> None:
        self._write(rank, _SET, wanted)

    def epoch_set_for(self, rank: int | None, number: int) -> int | None:
        wanted = self._read(rank, _SET)
        return wanted.epoch if wanted.number >= number else None

    def note_loaded(self, rank: int | None, number: int, is_loaded: bool = True) -> None:
        self._write(rank, _LOADED, Pass(number, is_loaded))

    def has_state_for(self, rank: int | None, number: int) -> bool:
        return self._read(rank, _LOADED) == (number, True)
