"""Voice activity detection by energy."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.errors import UsageError
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class VadOptions(NamedTuple):
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: float = 0.5
    vad_frames_context: int = 0
    vad_proportion_threshold: float = 0.6

    def check(self) -> None:
        if not (self.vad_energy_mean_scale >= 0 and self.vad_frames_context >= 0):
            raise UsageError("--vad-energy-mean-scale and --vad-frames-context cannot be negative; give 0 or more")
        if not 0 < self.vad_proportion_threshold < 1:
            raise UsageError("--vad-proportion-threshold must lie between 0 and 1; the usual value is 0.6")


def voiced_frames(log_energy: NDArray[np.floating], options: VadOptions) -> NDArray[np.float32]:
    """1 for each frame around which enough frames are louder than the threshold, and 0 for the others."""
    count = len(log_energy)
    # The comparisons are in float32, so that ties fall as they do in Kaldi.
    threshold = np.float32(options.vad_energy_threshold)
    if options.vad_energy_mean_scale and count:
        total = np.float32(log_energy.sum(dtype=np.float64))
        threshold += np.float32(options.vad_energy_mean_scale) * total / np.float32(count)
    loud_before = np.concatenate([[0], np.cumsum(log_energy > threshold)])
    frames, context = np.arange(count), min(options.vad_frames_context, count)
    starts, stops = np.maximum(frames - context, 0), np.minimum(frames + context + 1, count)
    needed = (stops - starts).astype(np.float32) * np.float32(options.vad_proportion_threshold)
    return np.asarray(loud_before[stops] - loud_before[starts] >= needed, np.float32)
