"""SpecAugment (Park et al., 2019), with the rules by which Lhotse sizes its masks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kaldi_shar.augmentation.transform import Transform, features_of, number_within
from kaldi_shar.sets.samples import Sample
from kaldi_shar.support.lazy import np
from kaldi_shar.support.scratch import scratch_array

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

# Cubic convolution with a = -0.75, as in torch: for 1, t, t² and t³, the weights of the four nearest frames.
_CUBIC = ((0, 1, 0, 0), (-0.75, 0, 0.75, 0), (1.5, -2.25, 1.5, -0.75), (-0.75, 1.25, -1.25, 0.75))


def _warped(features: NDArray[np.float32], most: int, rng: Generator) -> NDArray[np.float32]:
    """A copy in which one frame has moved by up to `most`, and those on each side are stretched to follow."""
    if not most or (count := len(features)) <= 2 * most + 1:
        return features.copy()
    centre = int(rng.integers(most + 1, count - most))
    moved = centre + int(rng.integers(-most, most + 1))
    places = np.interp(np.arange(count) + 0.5, (0, moved, count), (0, centre, count)) - 0.5
    before = np.floor(places)
    weights = (np.vander(places - before, 4, increasing=True) @ _CUBIC).astype(np.float32)
    nearest = before.astype(np.intp)[:, None] + np.arange(-1, 3)
    np.minimum(nearest[:moved], centre - 1, out=nearest[:moved])  # Each side is stretched alone.
    np.maximum(nearest[moved:], centre, out=nearest[moved:])
    frames = scratch_array("warp", (count, 4, features.shape[1]), "float32")
    warped: NDArray[np.float32] = np.matmul(weights[:, None], features.take(nearest, 0, frames, "clip"))
    return warped[:, 0]


def _mask(rows: NDArray[np.float32], count: int, narrower_than: int, value: float, rng: Generator) -> None:
    for width, place in rng.random((count, 2)).tolist():
        size = min(int(width * narrower_than), len(rows))
        first = int(place * (len(rows) - size))
        rows[first : first + size] = value


class SpecAugment(Transform):
    """Warps `features` in time, and sets bands and stretches of them to their mean.

    Args:
        time_warp_factor: The most frames by which the warp moves. Give None where other fields run along time.
        num_feature_masks, features_mask_size: The bands, and the number of bins that each is narrower than.
        num_frame_masks, frames_mask_size: The most stretches, and the number of frames that each is shorter than.
        max_frames_mask_fraction: The stretches are so few and so short that they cover at most this share.
        p: The share of the samples that are changed.
    """

    def __init__(
        self,
        time_warp_factor: int | None = 80,
        num_feature_masks: int = 2,
        features_mask_size: int = 27,
        num_frame_masks: int = 10,
        frames_mask_size: int = 100,
        max_frames_mask_fraction: float = 0.15,
        p: float = 0.9,
    ) -> None:
        self._warp = max(int(number_within("time_warp_factor", time_warp_factor or 0, -1)), 0)
        self._bands = int(number_within("num_feature_masks", num_feature_masks, 0, 1000))
        self._band_size = int(number_within("features_mask_size", features_mask_size, 0))
        self._stretches = int(number_within("num_frame_masks", num_frame_masks, 0, 1000))
        self._stretch_size = int(number_within("frames_mask_size", frames_mask_size, 1))
        self._fraction = number_within("max_frames_mask_fraction", max_frames_mask_fraction, 0, 1)
        self._p = number_within("p", p, 0, 1)

    def _change(self, sample: Sample, rng: Generator) -> None:
        features = features_of(sample)
        if rng.random() >= self._p or not features.size:
            return
        sample["features"] = features = _warped(features, self._warp, rng)
        mean, budget = float(features.mean()), self._fraction * len(features)
        _mask(features.T, self._bands, self._band_size, mean, rng)
        if count := min(self._stretches, math.ceil(budget / self._stretch_size)):
            _mask(features, count, min(self._stretch_size, int(budget // count)), mean, rng)
