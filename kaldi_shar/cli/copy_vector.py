from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import click

from kaldi_shar.cli import copying
from kaldi_shar.cli.command import binary_option, kaldi_command, option
from kaldi_shar.codecs.arrays import VECTOR
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _change(size: int, scale: float, vector: NDArray[np.floating]) -> NDArray[np.floating]:
    if size >= 0:
        vector = np.pad(vector[:size], (0, max(0, size - len(vector))))
    with np.errstate(all="ignore"):
        return np.asarray(vector * np.float32(scale))


@kaldi_command("copy-vector", "scp:xvector.scp shar,field=xvector:out/", "--binary=false mean.vec -")
@binary_option
@option("--change-dim", -1, "Cut each vector to this length, or pad it with zeros. Below 0, lengths are kept.")
@option("--scale", 1.0, "Multiply each value by this.")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, binary: bool, change_dim: int, scale: float) -> None:
    """Copy vectors of floats, such as x-vectors.

    SOURCE and TARGET are both tables, or both single files.
    """
    change = partial(_change, change_dim, scale) if change_dim >= 0 or scale != 1 else None
    resized = f", setting dim to {change_dim} scaled by {scale:g}" if change_dim >= 0 else "."
    copying.copy(
        VECTOR,
        source,
        target,
        "Copied {} vectors" + resized,
        change=change,
        binary=binary,
        object_summary=f"Copied vector to {target}",
    )
