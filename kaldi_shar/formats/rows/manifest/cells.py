"""Numbers and times in the cells of a manifest."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from kaldi_shar.errors import DataError
from kaldi_shar.model.manifests import MOST_SECONDS
from kaldi_shar.support import log

# No leading zero or plus sign, and few enough digits for a float: anything else is an id, such as 007.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,14})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})")
_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:\.[0-9]+)?)")
_FEW = 10
_NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none", "-")


class NumberColumns:
    """Learns from all the rows of a sheet which columns hold only numbers. With semicolons, `1,5` is one too."""

    def __init__(self, decimal_comma: bool) -> None:
        self._decimal_comma = decimal_comma
        self._types: dict[str, type] = {}
        self._others: dict[str, list[tuple[str, str]]] = {}  # The first cells that are no numbers, with their places.

    def _with_point(self, cell: str) -> str:
        return cell.replace(",", ".") if self._decimal_comma else cell

    def note(self, cells: Mapping[str, str], origin: str) -> None:
        for field, cell in cells.items():
            others = self._others.setdefault(field, [])
            if len(others) > _FEW or cell.lower() in _NO_VALUE:
                continue
            if _INTEGER.fullmatch(cell):
                self._types.setdefault(field, int)
            elif _DECIMAL.fullmatch(self._with_point(cell)):
                self._types[field] = float
            else:
                others.append((origin, cell))

    def settle(self) -> None:
        """Call this after the last row. It warns where a few cells, which are not ids, keep a column text."""
        for field, others in self._others.items():
            if others and field in self._types:
                del self._types[field]
                origin, cell = others[0]
                if len(others) <= _FEW and not (cell.isascii() and cell.isalnum()):
                    log.warn(f"{origin}: '{cell[:40]}' is not a plain number, so all of {field} is kept as text")

    def typed(self, cells: Mapping[str, str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for field, cell in cells.items():
            number = self._types.get(field, str)
            if number is str:
                values[field] = cell
            elif cell.lower() not in _NO_VALUE:
                values[field] = number(self._with_point(cell))
        return values


def seconds(value: object, column: str, decimal_comma: bool) -> float | None:
    """A time from a number, from text with a decimal point or comma, or from `[H:]MM:SS`. None if there is none."""
    if value is None or (isinstance(value, str) and value.lower() in ("", *_NO_VALUE)):
        return None
    text = str(value)
    if "," in text and not decimal_comma and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        raise DataError(f"the comma in {column} '{text}' may mark decimals or thousands; write it with a point or none")
    text = text.replace(",", ".")
    if clock := ":" in text and _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    try:
        time = float(text)
    except ValueError:
        time = math.nan
    if not (0 <= time < MOST_SECONDS or time == -1):
        raise DataError(f"{column} is '{value}', which is not a time; write it in seconds, or rename the column")
    return None if time == -1 else time
