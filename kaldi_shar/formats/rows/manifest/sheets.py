"""The rows of a sheet under its header, from a text file or a workbook."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice

from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.columns import SURVEYED
from kaldi_shar.formats.rows.looks import plain_name
from kaldi_shar.formats.rows.manifest.header import Start, made_up_header
from kaldi_shar.support.skips import Skips

Grid = Iterator[tuple[str, list[str]]]  # The cells of each row from a sheet's start on, with its place, as "line 3".


class Sheet:
    """Iterate for the rows. Blank ones are passed over, and so is the header again, as in files joined with cat."""

    def __init__(self, name: str, grid: Grid, start: Start, given: Mapping[str, str], skips: Skips) -> None:
        self._name, self._skips = name, skips
        self.has_header, self.delimiter = start.has_header, start.delimiter
        stripped = ((where, [cell.strip() for cell in cells]) for where, cells in grid)
        rows = (row for row in stripped if any(row[1]))
        self._heading = next(rows, ("", []))[1] if start.has_header else None
        top = list(islice(rows, SURVEYED))
        self._rows = chain(top, rows)
        widths = Counter(len(cells) for _, cells in top)
        if self._heading is None:
            width = min(widths, key=lambda width: (-widths[width], width), default=0)
            self.header = made_up_header([cells for _, cells in top], width, start.delimiter, given)
        else:
            self.header = self._checked_header(self._heading)
        # Empty cells beyond the header are harmless if every row has them. In one row, they show a stray delimiter.
        self._most_cells = min((width for width in widths if width >= len(self.header)), default=len(self.header))

    def _checked_header(self, cells: list[str]) -> list[str]:
        header = [cell or f"column{number}" for number, cell in enumerate(cells, 1)]
        spellings = [plain_name(name) for name in header]
        if len(set(spellings)) < len(header):
            twice = next(name for name in spellings if spellings.count(name) > 1)
            raise DataError(f"{self._name} has two columns named {twice}; rename or remove one")
        return header

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        width = len(self.header)
        for where, cells in self._rows:
            if cells == self._heading:
                continue
            if len(cells) > self._most_cells or any(cells[width:]):
                remedy = f"put double quotes around a cell that has {self.delimiter!r} in it, or remove the surplus"
                fault = DataError(f"the row has {len(cells)} cells for {width} columns; {remedy}")
                self._skips.add(fault.at(f"{self._name}, {where}"))
            else:
                yield where, dict(zip(self.header, cells, strict=False))
