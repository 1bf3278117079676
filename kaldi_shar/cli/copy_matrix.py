from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from kaldi_shar.cli import copying
from kaldi_shar.cli.command import binary_option, kaldi_command, option
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LOG_FLOOR = 1e-20


def _in_double(
    function: Callable[..., NDArray[np.floating]], matrix: NDArray[np.floating], *more: float
) -> NDArray[np.floating]:
    """numpy's float32 functions are less exact than the C library's, which Kaldi calls."""
    return np.asarray(function(matrix.astype(np.float64), *more), np.float32)


def _softmax(matrix: NDArray[np.floating]) -> NDArray[np.floating]:
    powers = _in_double(np.exp, matrix - matrix.max(axis=1, keepdims=True))
    return np.asarray(powers * (1 / powers.cumsum(axis=1)[:, -1:]))  # Summed in order, as Kaldi does.


def _change(
    scale: float, log: bool, exp: bool, softmax: bool, power: float, matrix: NDArray[np.floating]
) -> NDArray[np.floating]:
    with np.errstate(all="ignore"):
        matrix = matrix * np.float32(scale)
        if log:
            matrix = _in_double(np.log, np.maximum(matrix, np.float32(_LOG_FLOOR)))
        elif exp:
            matrix = _in_double(np.exp, matrix)
        elif softmax and matrix.size:
            matrix = _softmax(matrix)
        if power % 1 and (matrix < 0).any():
            raise DataError(f"a negative value has no power of {power:g}; use a whole --apply-power")
        return matrix if power == 1 else _in_double(np.power, matrix, float(np.float32(power)))


@kaldi_command("copy-matrix", "--binary=false lda.mat -", "--scale=0.5 ark:trans.ark ark,t:-")
@binary_option
@option("--scale", 1.0, "Multiply each value by this, before anything else.")
@option("--apply-log", False, "Take each value's logarithm, raising it to 1e-20 first if it is lower.")
@option("--apply-exp", False, "Raise e to each value.")
@option("--apply-softmax-per-row", False, "Turn each row into its softmax.")
@option("--apply-power", 1.0, "Raise each value to this power, after all else.")
@click.argument("source")
@click.argument("target")
def command(
    source: str,
    target: str,
    binary: bool,
    scale: float,
    apply_log: bool,
    apply_exp: bool,
    apply_softmax_per_row: bool,
    apply_power: float,
) -> None:
    """Copy matrices, and scale them or apply a function.

    SOURCE and TARGET are both tables, or both single files.
    """
    functions = apply_log, apply_exp, apply_softmax_per_row
    if sum(functions) > 1:
        raise UsageError("--apply-log, --apply-exp and --apply-softmax-per-row exclude each other; keep one")
    changes = any(functions) or scale != 1 or apply_power != 1
    change = partial(_change, scale, *functions, apply_power) if changes else None
    copying.copy(
        MATRIX,
        source,
        target,
        "Copied {} matrices.",
        change=change,
        binary=binary,
        object_summary=f"Copied matrix to {target}",
    )
