from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop, Skip, Unwanted, nonempty
from kaldi_shar.codecs.arrays import VECTOR

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@kaldi_command(
    "select-voiced-frames", "scp:data/feats.scp scp:data/vad.scp ark:-", "shar:out/ shar,field=vad:out/ ark:-"
)
@click.argument("source")
@click.argument("vad")
@click.argument("target")
def command(source: str, vad: str, target: str) -> None:
    """Keep the frames that have speech.

    VAD is a table of float vectors, with 1 for each frame to keep and 0 for each to drop.
    """

    def select(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        frames, voiced = len(nonempty(matrix)), decisions(key)
        if len(voiced) != frames:
            raise Skip(f"it has {frames} frames, but {vad} has {len(voiced)} decisions")
        kept = matrix.compress(voiced != 0, axis=0)
        if not len(kept):
            raise Unwanted("no frame is voiced")
        return kept

    with Loop("Done selecting voiced frames; processed {done} utterances, {skipped} had errors.") as loop:
        decisions = loop.lookup(vad, VECTOR, "decisions")
        loop.map_matrices(source, target, select)
