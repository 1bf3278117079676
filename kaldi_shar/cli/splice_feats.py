from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop
from kaldi_shar.errors import DataError
from kaldi_shar.features.context import spliced_view

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@kaldi_command("splice-feats", "--left-context=3 --right-context=3 shar:out/ ark:-")
@option("--left-context", 4, "Earlier frames to include.", type=click.IntRange(-(2**20), 2**20), metavar="INTEGER")
@option("--right-context", 4, "Later frames to include.", type=click.IntRange(-(2**20), 2**20), metavar="INTEGER")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, left_context: int, right_context: int) -> None:
    """Put each frame's neighbours beside it.

    Beyond either end of an utterance, the end frame is repeated.
    """

    def splice(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        if not len(matrix):
            raise DataError("an empty matrix cannot be spliced; leave it out with subset-feats --exclude")
        return spliced_view(matrix, left_context, right_context)

    with Loop(may_be_empty=True) as loop:
        loop.map_matrices(source, target, splice)
