from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import binary_option, kaldi_command
from kaldi_shar.cli.loop import Loop, are_tables
from kaldi_shar.codecs.arrays import MATRIX, VECTOR
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _append(matrix: NDArray[np.floating], vector: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.concatenate([matrix, np.broadcast_to(vector, (len(matrix), len(vector)))], axis=1)


@kaldi_command("append-vector-to-feats", "scp:data/feats.scp scp:ivector.scp ark:-", "a.mat a.vec both.mat")
@binary_option
@click.argument("source")
@click.argument("vectors")
@click.argument("target")
def command(source: str, vectors: str, target: str, binary: bool) -> None:
    """Append an utterance's vector to each of its frames.

    The arguments are all tables, or all single files. An utterance with no vector is skipped with a warning.
    """
    if not are_tables(source, vectors, target):
        joined = _append(objects.read_object(source, MATRIX), objects.read_object(vectors, VECTOR))
        objects.write_object(target, MATRIX, joined, binary)
        log.info(f"Wrote appended features to {target}")
        return
    with Loop("Done {done} utts, errors on {skipped}") as loop:
        vector_of = loop.lookup(vectors, VECTOR, "vector")
        loop.map_matrices(source, target, lambda key, matrix: _append(matrix, vector_of(key)))
