from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


_FEW_SPANS = 4  # Up to this many, copying each as a block is faster than picking column by column.


def _spans(selection: str) -> list[range]:
    spans = []
    for item in selection.removesuffix(",").split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", item)
        if not match:
            raise UsageError(f"'{item}' is neither a column nor a range of columns; write them as in 0,5-8,12-10")
        first, last = int(match[1]), int(match[2] or match[1])
        spans.append(range(first, last + 1) if first <= last else range(first, last - 1, -1))
    return spans


@kaldi_command("select-feats", "0-12 scp:data/feats.scp ark:-", "0,5-8,12-10 shar:out/ shar,field=narrow:out/")
@click.argument("columns")
@click.argument("source")
@click.argument("target")
def command(columns: str, source: str, target: str) -> None:
    """Keep chosen columns of each matrix.

    COLUMNS lists numbers from 0 and ranges, in the order wanted. A range includes both ends, and may run backwards.
    """
    spans = _spans(columns)
    highest = max(max(span[0], span[-1]) for span in spans)
    slices = [slice(span.start, span.stop if span.stop >= 0 else None, span.step) for span in spans]
    chosen = cache(lambda: np.concatenate(spans))

    def select(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        if matrix.shape[1] > highest:
            if len(spans) == 1:
                return matrix[:, slices[0]]
            if len(spans) <= _FEW_SPANS:
                return np.concatenate([matrix[:, columns] for columns in slices], axis=1)
            return matrix.take(chosen(), axis=1)
        if loop.done and not len(matrix):  # Kaldi refuses an empty matrix only in first place.
            return matrix
        raise DataError(f"there is no column {highest} in features of dimension {matrix.shape[1]}; count from 0")

    with Loop(may_be_empty=True) as loop:
        loop.map_matrices(source, target, select)
    if not loop.done:
        log.warn(f"{source} is empty")
