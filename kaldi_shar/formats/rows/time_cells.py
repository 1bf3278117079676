"""Times in the cells of a table, and the headings that they come under."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.looks import words_of
from kaldi_shar.model.manifests import MOST_SECONDS

NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none", "-")
_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:\.[0-9]+)?)")
NO_MARK = "none"  # As a `doubtful_mark`: commas and points both mark decimals.
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MILLISECONDS = {"ms", "msec", "msecs", "millis", "milliseconds"}


def units_per_second(column: str) -> int:
    return 1 if _MILLISECONDS.isdisjoint(words_of(column)) else 1000


def may_be_thousands(text: str, mark: str) -> bool:
    """Whether the comma or the point in a number could also stand between its thousands, as in 1,200."""
    return text[-4:-3] == mark and bool(_GROUPED.fullmatch(text))


def time_in(value: object, column: str, doubtful_mark: str = ",") -> float | None:
    """A time from a number, from text with a decimal point or comma, or from `[H:]MM:SS`. None if there is none.

    `doubtful_mark` is the one that the table does not use for decimals.
    """
    if value is None or (isinstance(value, str) and value.lower() in ("", *NO_VALUE)):
        return None
    text = str(value)
    if isinstance(value, str) and may_be_thousands(text, doubtful_mark):
        raise DataError(f"'{text}' in {column} may have decimals or thousands; write it as the other numbers are")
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


def times_in(values: Iterable[object]) -> list[float | None] | None:
    """A column's values as times, if they all can be and there is one."""
    try:
        times = [time_in(value, "", NO_MARK) for value in values]
    except DataError:
        return None
    return times if any(time is not None for time in times) else None
