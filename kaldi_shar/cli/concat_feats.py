from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import binary_option, kaldi_command
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.specifier import is_specifier
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


@kaldi_command("concat-feats", "a.mat b.mat both.mat", "feats.ark:17 feats.ark:5230 -")
@binary_option
@click.argument("first")
@click.argument("others", nargs=-1, required=True)
@click.argument("target")
def command(first: str, others: tuple[str, ...], target: str, binary: bool) -> None:
    """Join matrices end to end, in time.

    Each argument is a single matrix: a file, FILE:offset or a pipe.
    """
    for name in filter(is_specifier, (first, *others, target)):
        raise UsageError(f"'{name}' is a table, and concat-feats joins single matrices; name files, or FILE:offset")
    matrices: list[NDArray[np.floating]] = []
    for name in (first, *others):
        matrix = objects.read_object(name, MATRIX)
        if not matrix.size:
            continue
        if matrices and matrix.shape[1] != matrices[0].shape[1]:
            raise DataError(
                f"it has {matrix.shape[1]} columns, but those before have {matrices[0].shape[1]}; "
                "compute all of the features in one way"
            ).at(name)
        matrices.append(matrix)
    objects.write_object(target, MATRIX, np.concatenate(matrices) if matrices else matrix, binary)
