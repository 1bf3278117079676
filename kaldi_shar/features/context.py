"""Features made from neighbouring frames. Beyond either end, the end frame stands in."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING

from kaldi_shar.errors import UsageError
from kaldi_shar.features.checks import as_matrix
from kaldi_shar.support.lazy import np
from kaldi_shar.support.scratch import scratch_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def add_deltas(feats: ArrayLike, order: int = 2, window: int = 2) -> NDArray[np.floating]:
    """The features, then their time derivatives up to `order`, each fitted over `window` frames on either side."""
    matrix = as_matrix(feats)
    if order < 0 or window < 1:
        raise UsageError(f"deltas need an order of 0 or more and a window of 1 or more, not {order} and {window}")
    frames, dim = matrix.shape
    if not frames:
        return np.zeros((0, dim * (order + 1)), matrix.dtype)
    padded = scratch_array("padded", (frames + 2 * order * window, dim), matrix.dtype)
    _pad(matrix, order * window, padded)
    finite = bool(np.isfinite(padded).all())
    result = np.empty((frames, order + 1, dim), matrix.dtype)
    result[:, 0] = matrix
    for degree, taps in enumerate(_delta_filters(order, window), 1):
        margin = (order - degree) * window
        result[:, degree] = _filtered(padded[margin : len(padded) - margin], taps, finite)
    return result.reshape(frames, dim * (order + 1))


@lru_cache(16)
def _delta_filters(order: int, window: int) -> list[list[float]]:
    """The taps for each derivative, from the first up."""
    slope = np.arange(-window, window + 1.0)
    slope /= slope @ slope
    return [taps.tolist() for taps in accumulate([slope] * order, np.convolve)]


def _filtered(padded: NDArray[np.floating], taps: list[float], finite: bool) -> NDArray[np.floating]:
    """The sum of `tap * frame` over a sliding window, in the order of the taps. The next call overwrites it."""
    frames, dim = len(padded) - len(taps) + 1, padded.shape[1]
    if finite and dim > 1:
        # One call makes the same additions as the loop below, but it would turn inf times a tap of 0 into NaN.
        shifted = np.ndarray((len(taps), frames * dim), padded.dtype, padded, 0, padded.strides)
        total = scratch_array("filtered", (frames * dim,), padded.dtype)
        np.einsum("k,kn->n", np.array(taps, padded.dtype), shifted, out=total)
        return total.reshape(frames, dim)
    total = np.zeros((frames, dim), padded.dtype)
    for start, tap in enumerate(taps):
        if tap:
            total += padded[start : start + frames] * tap
    return total


def _pad(matrix: NDArray[np.floating], before: int, padded: NDArray[np.floating]) -> None:
    """Put the matrix into `padded` from the row `before` on, with its first and last frames repeated around it."""
    padded[:before] = matrix[0]
    padded[before : before + len(matrix)] = matrix
    padded[before + len(matrix) :] = matrix[-1]


def splice_feats(feats: ArrayLike, left: int = 4, right: int = 4) -> NDArray[np.floating]:
    """Row t is the frames from t - left to t + right, side by side."""
    return spliced_view(as_matrix(feats), left, right).copy()


def spliced_view(matrix: NDArray[np.floating], left: int, right: int) -> NDArray[np.floating]:
    """As `splice_feats`, but neighbouring rows share their memory, so the result must not be changed."""
    if left + right < 0:
        raise UsageError(f"a left context of {left} and a right context of {right} leave no frame; raise them")
    frames, dim = matrix.shape
    width = dim * (left + right + 1)
    if not matrix.size:
        return np.zeros((frames, width), matrix.dtype)
    padded = np.empty((max(left, 0) + frames + max(right, 0), dim), matrix.dtype)
    _pad(matrix, max(left, 0), padded)
    padded = padded[max(-left, 0) :]
    return np.ndarray((frames, width), matrix.dtype, padded, 0, (dim * matrix.itemsize, matrix.itemsize))
