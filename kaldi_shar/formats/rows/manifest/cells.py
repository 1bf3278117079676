"""Numbers in the cells of a sheet."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from kaldi_shar.formats.numbers import Spellings, number
from kaldi_shar.formats.rows.time_cells import NO_MARK, NO_VALUE, may_be_thousands
from kaldi_shar.support import log

_FEW = 10
_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+")


def doubtful_mark(cells: Iterable[object], delimiter: str) -> str:
    """The mark that may stand between thousands, going by the cells of a sheet's first rows.

    That is the comma, unless one plainly marks decimals. With semicolons between the cells, every comma does.
    """
    with_comma = [cell for cell in cells if isinstance(cell, str) and _WITH_COMMA.fullmatch(cell)]
    if any(delimiter == ";" or not may_be_thousands(cell, ",") for cell in with_comma):
        return "."
    return NO_MARK if delimiter == ";" else ","


class NumberColumns:
    """Learns from all the rows of a sheet which columns hold only numbers. `mark` is its `doubtful_mark`."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._spellings: dict[str, Spellings] = defaultdict(Spellings)
        self._numeric: set[str] = set()
        self._others: dict[str, list[tuple[str, str]]] = {}  # The first cells that are no numbers, with their places.

    def _with_point(self, cell: str) -> str:
        return cell.replace(",", ".") if self._mark != "," else cell

    def note(self, cells: Mapping[str, object], origin: str) -> None:
        for field, value in cells.items():
            cell, others = str(value), self._others.setdefault(field, [])
            if len(others) > _FEW or cell.lower() in NO_VALUE:
                continue
            if not may_be_thousands(cell, self._mark) and self._spellings[field].note(self._with_point(cell)):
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
