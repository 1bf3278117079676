from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar import features
from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import MATRIX, VECTOR
from kaldi_shar.codecs.record import Record

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@kaldi_command("transform-vec", "transform.mat scp:xvector.scp ark:-")
@click.argument("transform")
@click.argument("source")
@click.argument("target")
def command(transform: str, source: str, target: str) -> None:
    """Multiply each vector by a matrix, such as LDA.

    TRANSFORM is one file. A matrix with one more column than the vectors is affine.
    """
    matrix = objects.read_object(transform, MATRIX)

    def apply(record: Record) -> NDArray[np.floating]:
        return features.transform_feats(VECTOR.decode(record)[None], matrix).reshape(-1)

    with Loop("Applied transform to {done} vectors.") as loop:
        loop.derive(loop.records(source, VECTOR), apply, target, VECTOR)
