from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import Unsuccessful, binary_option, kaldi_command, option
from kaldi_shar.cli.loop import Loop, Skip, are_tables, nonempty
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _paste(matrices: list[NDArray[np.floating]], tolerance: int) -> NDArray[np.floating]:
    lengths = [len(nonempty(matrix)) for matrix in matrices]
    if max(lengths) - min(lengths) > tolerance:
        raise Skip(f"the inputs have {', '.join(map(str, lengths))} frames, beyond --length-tolerance={tolerance}")
    return np.concatenate([matrix[: min(lengths)] for matrix in matrices], axis=1)


@kaldi_command(
    "paste-feats", "--length-tolerance=2 scp:mfcc.scp shar,field=pitch:out/ ark:both.ark", "a.mat b.mat both.mat"
)
@binary_option
@option("--length-tolerance", 0, "Cut all to the shortest if they differ by no more frames than this, else skip.")
@click.argument("first")
@click.argument("others", nargs=-1, required=True)
@click.argument("target")
def command(first: str, others: tuple[str, ...], target: str, binary: bool, length_tolerance: int) -> None:
    """Join matrices side by side, frame by frame.

    The arguments are all tables, or all single files. FIRST gives the keys and their order.
    """
    if not are_tables(first, *others, target):
        try:
            pasted = _paste([objects.read_object(name, MATRIX) for name in (first, *others)], length_tolerance)
        except Skip as skip:
            raise Unsuccessful(f"cannot paste {first} and {', '.join(others)}: {skip}") from None
        objects.write_object(target, MATRIX, pasted, binary)
        log.info(f"Wrote appended features to {target}")
        return
    with Loop("Done {done} utts, errors on {skipped}") as loop:
        finders = [loop.lookup(name, MATRIX, "features") for name in others]

        def paste(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
            return _paste([matrix, *(find(key) for find in finders)], length_tolerance)

        loop.map_matrices(first, target, paste)
