import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.cli.mapping import map_matrices
from kaldi_shar.codecs.arrays import VECTOR
from kaldi_shar.support import log


@kaldi_command("matrix-sum-rows", "scp:data/feats.scp ark:sums.ark")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Add up each matrix's rows into a vector."""
    rows = 0

    def count(key: str, shape: tuple[int, int]) -> None:
        nonlocal rows
        rows += shape[0]

    with Loop() as loop:
        map_matrices(loop, source, target, lambda _, matrix: matrix.sum(axis=0, dtype="f8").astype("f4"), VECTOR, count)
    log.info(f"Summed rows {loop.done} matrices, {rows} rows in total.")
