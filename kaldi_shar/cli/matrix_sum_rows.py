from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import VECTOR
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


@kaldi_command("matrix-sum-rows", "scp:data/feats.scp ark:sums.ark")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Add up each matrix's rows into a vector."""
    rows = 0

    def sum_rows(key: str, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        nonlocal rows
        rows += len(matrix)
        return np.asarray(matrix.sum(axis=0, dtype="f8"), "f4")

    with Loop() as loop:
        loop.map_matrices(source, target, sum_rows, VECTOR)
    log.info(f"Summed rows {loop.done} matrices, {rows} rows in total.")
