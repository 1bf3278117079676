"""Encoded items that wait in a work folder for the task that writes their part."""

from __future__ import annotations

import os
import pickle
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, cast

from kaldi_shar.model.item import EncodedItem
from kaldi_shar.sets.source import Source
from kaldi_shar.streams import disk, files, spans
from kaldi_shar.streams.output import FileOutput
from kaldi_shar.support.checksum import crc32

_ITEMS_PER_TASK = 100


class Ticket(NamedTuple):
    """Where a pickled item lies. Tickets stay in memory and have a CRC, so only this run's own bytes are unpickled."""

    file: int
    offset: int
    size: int
    crc: int


class Tickets:
    """The tickets by position, in flat arrays."""

    def __init__(self) -> None:
        self._starts = array("q")  # For each position, where its ticket is in `_numbers`, or -1.
        self._numbers = array("q")

    def add(self, tickets: Iterable[tuple[int, Ticket | None]]) -> None:
        for position, ticket in tickets:
            self._starts.extend([-1] * (position + 1 - len(self._starts)))
            self._starts[position] = len(self._numbers)
            self._numbers.extend(ticket or Ticket(-1, 0, 0, 0))

    def of(self, positions: Iterable[int]) -> dict[int, Ticket | None]:
        found = {}
        for position in positions if self._starts else ():
            if position < len(self._starts) and (start := self._starts[position]) >= 0:
                ticket = Ticket(*self._numbers[start : start + 4])
                found[position] = ticket if ticket.file >= 0 else None
        return found


def scattered(source: Source, parts: Collection[Sequence[int]]) -> Iterator[Sequence[int]]:
    """In batches, the positions of each shared recording that is not one unbroken run inside one of these parts."""
    inputs = source.shared_inputs()
    if inputs is None:
        return
    runs = bytearray(len(inputs))  # For each recording, the runs that it has, up to 2.
    for positions in parts:
        for number, _ in groupby(map(inputs.__getitem__, positions)):
            if number >= 0:
                runs[number] = min(runs[number] + 1, 2)
    apart = (position for part in parts for position in part if inputs[position] >= 0 and runs[inputs[position]] > 1)
    batch = array("q")
    for _, positions_of_one in groupby(sorted(apart, key=inputs.__getitem__), inputs.__getitem__):
        batch.extend(positions_of_one)
        if len(batch) >= _ITEMS_PER_TASK:
            yield batch
            batch = array("q")
    if batch:
        yield batch


def folder(work: str) -> str:
    return os.path.join(work, "spilled")


def save(work: str, number: int, items: Iterable[EncodedItem | None]) -> list[Ticket | None]:
    with disk.doing(f"write into {work}"):
        os.makedirs(folder(work), exist_ok=True)
    tickets: list[Ticket | None] = []
    with FileOutput(os.path.join(folder(work), str(number))) as output:
        for item in items:
            data = b"" if item is None else pickle.dumps(item.portable())
            tickets.append(Ticket(number, output.size, len(data), crc32(data)) if data else None)
            output.write(data)
    return tickets


def load(work: str, ticket: Ticket | None) -> EncodedItem | None:
    if ticket is None:
        return None
    file = files.File(os.path.join(folder(work), str(ticket.file)))
    return cast(EncodedItem, pickle.loads(spans.Span(file, *ticket[1:]).read()))
