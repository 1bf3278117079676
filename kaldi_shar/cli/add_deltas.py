from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar import features
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, nonempty
from kaldi_shar.errors import DataError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@kaldi_command("add-deltas", "shar:out/ ark:-", "--delta-order=1 --truncate=13 ark:- ark:-")
@option("--delta-order", 2, "The highest derivative.", type=click.IntRange(0, 999))
@option("--delta-window", 2, "Frames on each side that a derivative is fitted over.", type=click.IntRange(1, 999))
@option("--truncate", 0, "First keep only this many columns; 0 keeps all.", type=click.IntRange(0))
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, delta_order: int, delta_window: int, truncate: int) -> None:
    """Append time derivatives to each frame."""

    def extend(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        if nonempty(matrix).shape[1] < truncate:
            raise DataError(f"features of dimension {matrix.shape[1]} have no {truncate} columns; lower --truncate")
        return features.add_deltas(matrix[:, : truncate or None], delta_order, delta_window)

    with Loop(may_be_empty=True) as loop:
        loop.map_matrices(source, target, extend)
