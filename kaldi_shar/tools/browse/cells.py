"""Some values of one name, packed so that they take little memory."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]  # NaN stands for a missing value.

_EXACT = 2**53  # A float holds whole numbers up to this.


class JoinedTexts(NamedTuple):
    """UTF-8 with a NUL between the texts. Those at the places `missing` stand for None."""

    data: bytes
    missing: list[int]


Cells = Numbers | JoinedTexts | list[object]


def packed(values: list[object]) -> Cells:
    """Numbers go into an array, and texts that differ into one string. Otherwise equal values become one object."""
    types = set(map(type, values))
    if types <= {int, float, type(None)} and all(one is None or abs(cast(float, one)) < _EXACT for one in values):
        return np.array(values, np.float64)
    first: dict[object, object] = {}
    if not types <= {str, type(None)}:
        return [first.setdefault(repr(value), value) if type(value) is list else value for value in values]
    shared = [first.setdefault(value, value) for value in values]
    text = "\0".join(cast("str | None", value) or "" for value in values)
    if 8 * len(first) < len(values) or text.count("\0") >= len(values):
        return shared
    return JoinedTexts(text.encode(errors="surrogatepass"), [at for at, value in enumerate(values) if value is None])


def unpacked(cells: Cells) -> list[object]:
    """With None for a missing value."""
    if isinstance(cells, list):
        return cells
    values: list[object]
    if isinstance(cells, JoinedTexts):
        values, missing = list(cells.data.decode(errors="surrogatepass").split("\0")), cells.missing
    else:
        is_missing = np.isnan(cells)
        present, missing = np.where(is_missing, 0, cells), np.flatnonzero(is_missing).tolist()
        values = (present.astype(np.int64) if (present == np.floor(present)).all() else present).tolist()
    for at in missing:
        values[at] = None
    return values
