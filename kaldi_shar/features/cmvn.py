"""Mean and variance normalisation, from stored statistics or over a sliding window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.features.checks import as_matrix
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np
from kaldi_shar.support.scratch import scratch_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


_FLOOR, _SLIDING_FLOOR = 1e-20, 1e-10  # The least variances, as in Kaldi.
_BLOCK_VALUES = 1 << 15  # With their squares, in float64, these stay in the processor's cache.


def compute_cmvn_stats(feats: ArrayLike, weights: ArrayLike | None = None) -> NDArray[np.float64]:
    """A float64 matrix of 2 x (dim + 1): the sums and the frame count, then the sums of squares and 0.

    `weights` has one number per frame. The statistics of several utterances add up with `+`.
    """
    matrix = as_matrix(feats)
    stats = np.zeros((2, matrix.shape[1] + 1))
    if weights is None:
        _add_sums(matrix, stats[:, :-1])
        stats[0, -1] = len(matrix)
        return stats
    factors = np.asarray(weights, matrix.dtype)
    if factors.shape != (len(matrix),):
        raise DataError(f"{len(matrix)} frames have weights of shape {factors.shape}; give one weight per frame")
    used = factors != 0
    stats[:, :-1] = [(term[used] * factors[used, None]).sum(0, np.float64) for term in (matrix, matrix * matrix)]
    stats[0, -1] = factors.sum(dtype=np.float64)
    return stats


def _add_sums(matrix: NDArray[np.number], sums: NDArray[np.number]) -> None:
    """Add the frames to one row of `sums` and their squares to the other, one frame after another as Kaldi does."""
    step = max(1, _BLOCK_VALUES // max(1, matrix.shape[1]))
    terms = scratch_array("terms", (min(step, len(matrix)) + 1, *sums.shape))
    for first in range(0, len(matrix), step):
        block = matrix[first : first + step]
        used = terms[: len(block) + 1]
        used[0], used[1:, 0], used[1:, 1] = sums, block, np.square(block)
        sums[:] = np.add.reduce(used, 0)


def apply_cmvn(
    feats: ArrayLike, stats: ArrayLike, *, norm_vars: bool = False, reverse: bool = False, skip_dims: Sequence[int] = ()
) -> NDArray[np.floating]:
    """Subtract the mean of `stats`, and with `norm_vars` divide by their standard deviation.

    `reverse` undoes that. The columns in `skip_dims` stay as they are.
    """
    matrix, sums = as_matrix(feats), as_matrix(stats, "stats").astype(np.float64, copy=False)
    dim, skipped = matrix.shape[1], list(skip_dims)
    if len(sums) not in (1, 2) or sums.shape[1] != dim + 1:
        raise DataError(
            f"features of dimension {dim} need statistics of 2 x {dim + 1}, not {len(sums)} x {sums.shape[1]}; "
            "compute them from these features"
        )
    if norm_vars and len(sums) == 1:
        raise DataError("the statistics have no row of squares; compute them again, or normalise only the means")
    if not (count := sums[0, dim]) >= 1:
        raise DataError(f"the statistics count {count:g} frames; compute them from one frame or more")
    if outside := [column for column in skipped if not 0 <= column < dim]:
        raise DataError(f"there is no column {outside[0]} to skip in features of dimension {dim}; count from 0")
    mean = sums[0, :dim] / count
    if skipped:
        mean[skipped] = 0
    if not norm_vars:
        return np.asarray(matrix + (mean if reverse else -mean).astype(matrix.dtype))
    deviation = _deviation(sums[1, :dim] / count - mean * mean, skipped)
    scale, offset = (deviation, mean) if reverse else (1 / deviation, -mean / deviation)
    result: NDArray[np.floating] = matrix * scale.astype(matrix.dtype)
    result += offset.astype(matrix.dtype)
    return result


def _deviation(variance: NDArray[np.floating], skipped: list[int]) -> NDArray[np.floating]:
    if skipped:
        variance[skipped] = 1
    if flat := np.count_nonzero(variance < _FLOOR):
        log.warn(f"{flat} of {len(variance)} dimensions have no variance in the statistics, so {_FLOOR:g} is used")
        variance = np.maximum(variance, _FLOOR)
    return np.asarray(np.sqrt(variance))


def apply_cmvn_sliding(
    feats: ArrayLike, window: int = 600, min_window: int = 100, *, center: bool = False, norm_vars: bool = False
) -> NDArray[np.floating]:
    """Normalise each frame by itself and the `window` frames before it, but by at least the first `min_window`.

    With `center`, the window has `window` frames around the frame, and is moved inwards at the ends.
    """
    return sliding_cmvn(as_matrix(feats), window, min_window, center, norm_vars)[0]


def sliding_cmvn(
    matrix: NDArray[np.number], window: int, min_window: int, center: bool, norm_vars: bool
) -> tuple[NDArray[np.floating], list[int]]:
    """The result, and the frames at which a variance had to be floored."""
    if window < 1:
        raise UsageError(f"the window must have 1 frame or more, not {window}")
    starts, ends = _windows(len(matrix), window, min_window, center)
    sizes = (ends - starts)[:, None]

    def means(terms: NDArray[np.floating], purpose: str) -> NDArray[np.floating]:
        totals = scratch_array("totals", (len(terms) + 1, terms.shape[1]))
        totals[0] = 0
        np.cumsum(terms, axis=0, out=totals[1:])
        result = totals.take(ends, 0, scratch_array(purpose, terms.shape), "clip")
        result -= totals.take(starts, 0, scratch_array("terms", terms.shape), "clip")
        result /= sizes
        return result

    # Without their offset, the running totals keep their precision over hours of frames.
    shifted = np.subtract(matrix, matrix[:1], out=scratch_array("shifted", matrix.shape), dtype=np.float64)
    mean = means(shifted, "means")
    variance = means(shifted * shifted, "squares") - mean * mean if norm_vars else None
    result, floored = np.subtract(shifted, mean, out=shifted), []
    if variance is not None:
        alone = sizes[:, 0] == 1
        floored = np.flatnonzero((variance < _SLIDING_FLOOR).any(axis=1) & ~alone).tolist()
        result /= np.sqrt(np.maximum(variance, _SLIDING_FLOOR))
        result[alone] = 0
    return result.astype(matrix.dtype), floored


def _windows(
    frames: int, window: int, min_window: int, center: bool
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    times = np.arange(frames)
    starts = np.maximum(times - (window // 2 if center else window), 0)
    ends = starts + window if center else np.maximum(times + 1, min_window)
    excess = np.maximum(ends - frames, 0)
    return np.maximum(starts - excess, 0), ends - excess
