"""Numbers in the cells of a sheet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from kaldi_shar.formats.numbers import Spellings, number
from kaldi_shar.formats.rows.time_cells import NO_VALUE
from kaldi_shar.support import log

_FEW = 10


class NumberColumns:
    """Learns from all the rows of a sheet which columns hold only numbers. With semicolons, `1,5` is one too."""

    def __init__(self, decimal_comma: bool) -> None:
        self._decimal_comma = decimal_comma
        self._spellings: dict[str, Spellings] = defaultdict(Spellings)
        self._numeric: set[str] = set()
        self._others: dict[str, list[tuple[str, str]]] = {}  # The first cells that are no numbers, with their places.

    def _with_point(self, cell: str) -> str:
        return cell.replace(",", ".") if self._decimal_comma else cell

    def note(self, cells: Mapping[str, object], origin: str) -> None:
        for field, value in cells.items():
            cell, others = str(value), self._others.setdefault(field, [])
            if len(others) > _FEW or cell.lower() in NO_VALUE:
                continue
            if self._spellings[field].note(self._with_point(cell)):
                self._numeric.add(field)
            else:
                others.append((origin, cell))

    def settle(self) -> None:
        """Call this after the last row. It warns where a few cells, which are not ids, keep a column text."""
        for field, others in self._others.items():
            if others and field in self._numeric:
                origin, cell = others[0]
                if len(others) <= _FEW and not (cell.isascii() and cell.isalnum()):
                    log.warn(f"{origin}: '{cell[:40]}' is not a plain number, so all of {field} is kept as text")
            if others or not self._spellings[field].lose_nothing:
                self._numeric.discard(field)

    def typed(self, cells: Mapping[str, object]) -> dict[str, object]:
        values: dict[str, object] = {}
        for field, cell in cells.items():
            if field not in self._numeric:
                values[field] = cell
            elif str(cell).lower() not in NO_VALUE:
                values[field] = number(self._with_point(str(cell)))
        return values
