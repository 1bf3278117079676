"""A column that names one channel of each row's audio, as the sides A and B of a telephone call."""

from __future__ import annotations

import re

from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.columns import Cells, Columns, is_usual
from kaldi_shar.formats.rows.looks import plain_name, words_of
from kaldi_shar.support import advice

_NAMED = {"left": 0, "l": 0, "right": 1, "r": 1, **{letter: index for index, letter in enumerate("abcdefgh")}}
_CHANNEL_WORDS = {"channel", "chan", "side"}
_NUMBERED = re.compile(r"(?:ch(?:annel)?[-_ ]?)?([0-9]{1,2})(?:\.0)?")
_SEVERAL = re.compile(r"\[.*\]|average")  # What NeMo's channel_selector may also hold.


class ChannelColumn:
    """Call `note` for every row before `index`, since only all of them show whether numbers count from 0 or 1."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._column: str | None = None
        self._searched = 0  # How many columns there were when we last looked for it.
        self._numbers: set[int] = set()

    def note(self, row: Cells) -> str | None:
        """The row's cell, unless it names no channel of audio, as the name of a broadcaster does not."""
        fields = self._columns.fields
        if self._column is None and self._searched != len(fields) and not self._columns.is_ours:
            self._searched = len(fields)
            alike = [name for name in fields if is_usual(name, "channel") or words_of(name) & _CHANNEL_WORDS]
            self._column = max(alike, key=lambda name: is_usual(name, "channel"), default=None)
        if self._column is None:
            return None
        cell = str(row.get(self._column)).strip().lower()
        if numbered := _NUMBERED.fullmatch(cell):
            self._numbers.add(int(numbered[1]))
            return numbered[1]
        return cell if cell in _NAMED or _SEVERAL.fullmatch(cell) else None

    def index(self, cell: str | None, count: int) -> int | None:
        """Which of `count` channels the row means. None for all, as where the file holds only that one."""
        if cell is None or count == 1:
            return None
        column, chosen = self._column or "", "channel" in self._columns.given
        take_one = f"take one from every row with {advice.options(channel=0)}"
        if not is_usual(column, "channel"):
            if chosen or self._numbers == {count}:  # It may count the channels.
                return None
            raise DataError(
                f"its audio has {count} channels, and its {column}, {cell!r}, may name one of them; call that column "
                f"channel if it does, give it a name of other words if not, or {take_one}"
            )
        index = _NAMED.get(cell)
        if cell.isdigit() and (0 in self._numbers or plain_name(column) == "channel_selector"):
            index = int(cell)
        elif cell.isdigit() and count in self._numbers:
            index = int(cell) - 1
        if index is not None and index < count:
            return index
        if chosen:
            return None
        doubt = "it has no such channel" if index is not None else "it is not clear which that is"
        raise DataError(
            f"its {column} is {cell!r} and its audio has {count} channels, but {doubt}; write A, B and so on in "
            f"that column, rename it to keep all channels, or {take_one}"
        )
