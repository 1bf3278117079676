"""What every feature function asks of its input."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.errors import ValueTypeError
from kaldi_shar.support.lazy import np
from kaldi_shar.support.tensors import as_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def as_matrix(value: ArrayLike, name: str = "feats") -> NDArray[np.floating]:
    array = as_array(value)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueTypeError(
            f"{name} must be a matrix of numbers, not {array.dtype} of shape {array.shape}; convert it"
        )
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
