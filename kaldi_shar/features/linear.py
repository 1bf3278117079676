"""Linear and affine transforms, such as LDA and fMLLR."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError
from kaldi_shar.features.checks import as_matrix
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def transform_feats(feats: ArrayLike, transform: ArrayLike) -> NDArray[np.floating]:
    """Each frame x becomes `transform @ x`. A transform with one more column than x has an offset in that column."""
    matrix = as_matrix(feats)
    weights = as_matrix(transform, "transform").astype(matrix.dtype, copy=False)
    dim, (rows, cols) = matrix.shape[1], weights.shape
    if cols not in (dim, dim + 1):
        raise DataError(
            f"features of dimension {dim} do not fit a transform of {rows} x {cols}; "
            "prepare them as those that it was estimated on"
        )
    result: NDArray[np.floating] = matrix @ weights[:, :dim].T
    if cols > dim:
        result += weights[:, dim].copy()  # Adding a contiguous row is faster.
    return result


def log_determinant(linear: NDArray[np.floating]) -> float:
    """The log of the change of volume, within the subspace that a wide matrix keeps."""
    wide = linear.astype(np.float64)
    return float(np.linalg.slogdet(wide @ wide.T)[1] / 2)
