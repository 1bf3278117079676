"""The windowed-sinc resampler behind Kaldi's --allow-downsample and --allow-upsample.

It filters less sharply than soxr, which `resample=` uses, so features match Kaldi's only through this one.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ZERO_CROSSINGS = 6  # Of the sinc, on each side of its peak.
_CUTOFF = 0.99  # As a share of the lower Nyquist frequency.


def _rounded(values: Any) -> Any:
    """To float32's precision. Kaldi rounds at the same steps, and that shows in the bands that the filter removes."""
    return np.asarray(values, np.float32).astype(np.float64)


@lru_cache(8)
def _filters(source_rate: int, target_rate: int) -> tuple[NDArray[np.number], NDArray[np.number]]:
    """For each output sample until the two rates are in step again: its first input sample, and its weights."""
    cutoff = float(_rounded(_CUTOFF * 0.5 * min(source_rate, target_rate)))
    half_width = _ZERO_CROSSINGS / (2 * cutoff)
    times = np.arange(target_rate // math.gcd(source_rate, target_rate)) / target_rate
    firsts = np.ceil((times - half_width) * source_rate).astype(np.int64)
    taps = np.arange(int(2 * half_width * source_rate) + 1)
    distances = _rounded((firsts[:, None] + taps) / source_rate - times[:, None])
    window = np.where(np.abs(distances) < half_width, 0.5 + 0.5 * np.cos(np.pi * distances / half_width), 0)
    sinc = 2 * cutoff * np.sinc(2 * cutoff * distances)
    return firsts, window.astype(np.float32) * sinc.astype(np.float32) / np.float32(source_rate)


class Resampled:
    """One channel at another rate. A slice is computed when it is asked for, so the whole is never in memory."""

    def __init__(self, samples: NDArray[np.number], source_rate: int, target_rate: int) -> None:
        self._samples = samples
        self._length = -(-len(samples) * target_rate // source_rate)
        self._input_period = source_rate // math.gcd(source_rate, target_rate)
        self._firsts, self._weights = _filters(source_rate, target_rate)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> NDArray[np.floating]:
        periods, phases = np.divmod(np.arange(*span.indices(self._length)), len(self._firsts))
        firsts = periods * self._input_period + self._firsts[phases]
        taps = self._weights.shape[1]
        inputs = self._zero_padded(int(firsts[0]), int(firsts[-1]) + taps)
        windows = np.lib.stride_tricks.sliding_window_view(inputs, taps)[firsts - firsts[0]]
        outputs: NDArray[np.floating] = np.einsum("ij,ij->i", windows, self._weights.take(phases, axis=0))
        return outputs

    def _zero_padded(self, start: int, stop: int) -> NDArray[np.number]:
        padded = np.zeros(stop - start, np.float32)
        present = self._samples[max(start, 0) : stop]
        offset = max(-start, 0)
        padded[offset : offset + len(present)] = present
        return padded
