"""The order in which values are sorted: numbers, then other text by its bytes, then those that are missing."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.sets.views.operations import number_in

Ranks = NDArray[np.float64]  # Equal for equal values, and NaN for a missing one, which numpy sorts last.


def as_float(value: object) -> float:
    """NaN unless the value is a number, or a text that spells one."""
    number = number_in(value)
    if type(number) is int:
        return float(max(-sys.float_info.max, min(number, sys.float_info.max)))
    return math.nan if number is None else number


def ranks_of(values: Sequence[object]) -> Ranks:
    ranks = np.fromiter(map(as_float, values), np.float64, len(values))
    others = np.flatnonzero(np.isnan(ranks)).tolist()
    places = [at for at in others if values[at] not in (None, "") and type(values[at]) is not float]
    if places:
        is_number = ~np.isnan(ranks)
        ranks[is_number] = np.unique(ranks[is_number], return_inverse=True)[1]
        places.sort(key=lambda at: str(values[at]))
        steps = (values[before] != values[after] for before, after in pairwise(places))
        ranks[places] = len(values) + np.cumsum(np.fromiter((False, *steps), np.int64, len(places)))
    return ranks
