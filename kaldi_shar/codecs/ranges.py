"""Ranges after an rxfilename, as in `feats.ark:17[0:9,3:5]`. Both ends are included."""

from __future__ import annotations

import re

from kaldi_shar.codecs.arrays import Floats
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import VALUE, Record
from kaldi_shar.errors import DataError
from kaldi_shar.support import log

_AXIS = re.compile(r":|([0-9]{1,10}):([0-9]{1,10})")
_ROW_SLACK = 3  # Segment times overshoot the frames by up to this much when edges are snipped.


def split_range(rxfilename: str) -> tuple[str, str | None]:
    if not rxfilename.endswith("]"):
        return rxfilename, None
    name, bracket, text = rxfilename[:-1].rpartition("[")
    if not bracket or not name:
        raise DataError(f"'{rxfilename}' ends in ] but has no range; write FILE[first:last]")
    return name, text


def apply_range(kind: Kind, record: Record, text: str) -> Record:
    if not isinstance(kind, Floats):
        raise DataError(f"a range cannot be taken of {kind.noun}; remove [{text}]")
    axes = [_AXIS.fullmatch(axis) for axis in text.split(",")]
    if not all(axes) or len(axes) > kind.ndim:
        forms = "[first:last]" + (", [first:last,first:last] or [:,first:last]" if kind.ndim == 2 else "")
        raise DataError(f"[{text}] is not a range; write {forms}")
    array = kind.decode(record)
    slices = []
    for axis, size, slack in zip(axes, array.shape, (_ROW_SLACK, 0), strict=False):
        first, last = (int(axis[1]), int(axis[2])) if axis and axis[1] else (0, size - 1)
        if axis and axis[1] and not first <= min(last, size) <= last < size + slack:
            raise DataError(f"the range [{text}] is outside {kind.noun} of shape {array.shape}; both ends count from 0")
        if last >= size:
            log.warn(f"{record.place}: the range [{text}] is clipped to the {size} rows that there are")
        slices.append(slice(first, last + 1))
    piece = array[tuple(slices)].copy()
    return Record(
        record.key, VALUE, piece if piece.size else piece.reshape((0,) * kind.ndim), record.origin, record.line
    )
