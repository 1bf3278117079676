"""Features made from neighbouring frames. Beyond either end, the end frame stands in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kaldi_shar.errors import UsageError
from kaldi_shar.features.checks import as_matrix
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def add_deltas(feats: ArrayLike, order: int = 2, window: int = 2) -> NDArray[Any]:
    """The features, then their time derivatives up to `order`, each fitted over `window` frames on either side."""
    matrix = as_matrix(feats)
    if order < 0 or window < 1:
        raise UsageError(f"deltas need an order of 0 or more and a window of 1 or more, not {order} and {window}")
    frames, dim = matrix.shape
    if not frames:
        return np.zeros((0, dim * (order + 1)), matrix.dtype)
    reach = order * window
    padded = matrix.take(np.arange(-reach, frames + reach), axis=0, mode="clip")
    slope = np.arange(-window, window + 1.0)
    slope /= slope @ slope
    blocks, taps, term = [matrix], np.ones(1), np.empty(matrix.shape, matrix.dtype)
    for _ in range(order):
        taps = np.convolve(taps, slope)
        block = np.zeros_like(term)
        for start, tap in enumerate(taps.tolist(), reach - len(taps) // 2):
            if tap:
                block += np.multiply(padded[start : start + frames], tap, out=term)
        blocks.append(block)
    return np.concatenate(blocks, axis=1)


def splice_feats(feats: ArrayLike, left: int = 4, right: int = 4) -> NDArray[Any]:
    """Row t is the frames from t - left to t + right, side by side."""
    matrix = as_matrix(feats)
    if left + right < 0:
        raise UsageError(f"a left context of {left} and a right context of {right} leave no frame; raise them")
    frames, dim = matrix.shape
    rows = np.arange(frames)[:, None] + np.arange(-left, right + 1)
    return matrix.take(rows, axis=0, mode="clip").reshape(frames, dim * (left + right + 1))
