"""The type of the values in a table such as utt2score, which is text in the file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

Label = str | int | float | bool

# No leading zero or plus sign, and no more digits than a float prints: anything else is an id, such as 007.
_NUMBER = re.compile(rb"-?(0|[1-9][0-9]{0,15})(\.(?P<decimals>[0-9]{1,20}))?(e[-+][0-9]{2,3})?")


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _truth(text: str) -> bool:
    return text == "True"


def type_of_labels(values: Iterable[bytes | None]) -> Callable[[str], Label]:
    """What to turn a table's values into. They become numbers only if no two of them become one, as 1.1 and 1.10."""
    are_truths = are_numbers = are_shortest = True
    widths = set()
    for value in values:
        if value is not None:
            are_truths = are_truths and value in (b"True", b"False")
            match = are_numbers and _NUMBER.fullmatch(value)
            are_numbers = bool(match)
            if match:
                widths.add(len(match["decimals"] or b""))
                are_shortest = are_shortest and str(_number(value.decode())).encode() == value
            elif not are_truths:
                return str
    if are_truths:
        return _truth
    return _number if are_numbers and (are_shortest or len(widths) == 1) else str
