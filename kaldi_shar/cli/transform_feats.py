from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import click

from kaldi_shar import features
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, skipping
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.features.linear import log_determinant
from kaldi_shar.support import log

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class _Volume:
    """The average log-determinant per frame, by which users compare likelihoods across transforms."""

    def __init__(self) -> None:
        self._transform: Any = None
        self._dim = self._frames = 0
        self._logdet = self._total = 0.0
        self._name = ""

    def add(self, key: str, transform: NDArray[np.floating], frames: int, dim: int) -> None:
        if len(transform) > dim:
            return
        if transform is not self._transform or dim != self._dim:
            self._transform, self._dim, self._logdet = transform, dim, log_determinant(transform[:, :dim])
            self._name = self._name or ("logdet" if len(transform) == dim else "[pseudo-]logdet")
            if not math.isfinite(self._logdet):
                log.warn(f"key {key}: the transform is singular or not finite")
        if math.isfinite(self._logdet):
            self._total += self._logdet * frames
            self._frames += frames

    def report(self) -> None:
        if self._frames:
            log.info(f"Overall average {self._name} is {self._total / self._frames:g} over {self._frames} frames.")


@kaldi_command("transform-feats", "final.mat ark:- ark:-", "--utt2spk=ark:data/utt2spk ark:trans.1 shar:out/ ark:-")
@option("--utt2spk", "", "Find the transforms by speaker, through this table.", metavar="RSPEC")
@click.argument("transforms")
@click.argument("source")
@click.argument("target")
def command(transforms: str, source: str, target: str, utt2spk: str) -> None:
    """Multiply each frame by a matrix, such as LDA or fMLLR.

    TRANSFORMS is a table, or one file for all. A matrix with one more column than the features is affine.
    An utterance with no transform, or one that does not fit, is skipped with a warning.
    """
    volume = _Volume()

    def apply(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        transform = transform_of(key)
        with skipping():
            result = features.transform_feats(matrix, transform)
        volume.add(key, transform, *matrix.shape)
        return result

    with Loop("Applied transform to {done} utterances; {skipped} had errors.") as loop:
        transform_of = loop.table_or_file(transforms, MATRIX, "transform", utt2spk)
        loop.map_matrices(source, target, apply)
        volume.report()
