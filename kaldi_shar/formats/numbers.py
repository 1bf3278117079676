"""When a column of text, in a sheet or in a table such as utt2score, may be read as numbers."""

from __future__ import annotations

import re

# No leading zero or plus sign, and no bare exponent: anything else is an id, such as 007 or 1e5.
_NUMBER = re.compile(
    r"-?(?:0|[1-9][0-9]{0,15})(?:\.(?P<decimals>[0-9]{1,20}))?(?P<exponent>[eE](?(decimals)[-+]?|[-+])[0-9]{1,2})?"
)
_FLOAT_DIGITS = 15  # A float keeps this many digits of any number.


def number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


class Spellings:
    """Learns whether numbers would lose anything of how a column is written, as they would of 1.1 beside 1.10."""

    def __init__(self) -> None:
        self._widths: set[int] = set()
        self._are_shortest = self._fit_floats = True

    def note(self, text: str) -> bool:
        """False if the text is no plain number."""
        match = _NUMBER.fullmatch(text)
        if match and match["decimals"] and not match["exponent"]:
            self._widths.add(len(match["decimals"]))
            if repr(float(text)) != text:
                self._are_shortest = False
                self._fit_floats &= len(text.replace(".", "").strip("-0")) <= _FLOAT_DIGITS
        return bool(match)

    @property
    def lose_nothing(self) -> bool:
        """Whether the fractions so far all have their shortest form, or all the same number of decimals."""
        return self._are_shortest or (len(self._widths) == 1 and self._fit_floats)
