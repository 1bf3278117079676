"""Finding the stretches of sound in a recording, by its own levels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

FRAME = 0.01  # Seconds. All lengths below are in frames.
_PADDING = 20
_SMOOTHING, _SMOOTHING_FOR_DIPS = 5, 21
_BLOCK = 500  # The noise is measured in each block of this length, and taken from the quietest of five neighbours.
_ABOVE_NOISE = 4  # In dB, as are the rest.
_BELOW_SPEECH = (10, 50)  # What is nearer than the first to the level of speech is sound, and beyond the second is not.
_LAST_BIT = -90  # Against full scale.

Run = tuple[int, int]  # A first frame, and the one after the last.


def frame_powers(samples: NDArray[np.floating], step: int) -> NDArray[np.floating]:
    """The power in each `step` samples of the loudest channel. An offset is no sound."""
    frames = np.pad(samples, ((0, -len(samples) % step), (0, 0)), "edge").T.reshape(samples.shape[1], -1, step)
    powers: NDArray[np.floating] = np.nan_to_num(frames.var(axis=2).max(axis=0))
    return powers


def _levels(powers: NDArray[np.floating], width: int) -> NDArray[np.floating]:
    smoothed = np.convolve(np.pad(powers, width // 2, "edge"), np.full(width, 1 / width, np.float32), "valid")
    levels: NDArray[np.floating] = 10 * np.log10(smoothed + np.float32(1e-10))
    return levels


def _sounding_runs(powers: NDArray[np.floating]) -> list[Run]:
    """Where speech cannot be told from the noise, all is sound, so that none of it is lost."""
    levels = _levels(powers, _SMOOTHING)
    quiet, loud = np.array(
        [np.percentile(levels[at : at + _BLOCK], (10, 95)) for at in range(0, len(levels), _BLOCK)]
    ).T
    noise = np.lib.stride_tricks.sliding_window_view(np.pad(quiet, 2, "edge"), 5).min(axis=1)
    speech = loud[loud > noise + _BELOW_SPEECH[0]]
    level = np.median(speech) if len(speech) else levels.max()
    limits = np.maximum(np.clip(noise + _ABOVE_NOISE, level - _BELOW_SPEECH[1], level - _BELOW_SPEECH[0]), _LAST_BIT)
    is_sound = levels > np.repeat(limits.astype(np.float32), _BLOCK)[: len(levels)]
    edges = np.flatnonzero(np.diff(is_sound, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _at_dips(run: Run, powers: NDArray[np.floating], most: int) -> Iterator[Run]:
    """Sound with no pause is cut where it is quietest."""
    first, end = run
    while end - first > most:
        earliest, latest = first + (most + 1) // 2, min(first + most, end - most // 4)
        before = min(earliest, _SMOOTHING_FOR_DIPS)
        levels = _levels(powers[earliest - before : latest + _SMOOTHING_FOR_DIPS], _SMOOTHING_FOR_DIPS)
        cut = earliest + int(levels[before : before + max(latest - earliest, 0) + 1].argmin())
        yield first, cut
        first = cut
    yield first, end


def joined(stretches: Sequence[tuple[float, float]], pauses: Sequence[float], most: float) -> Iterator[range]:
    """The numbers of neighbouring stretches that last up to `most` together. `pauses` lie between them.

    The shortest pauses are closed first, so the longest ones are left as cuts. An infinite one is never closed.
    """
    other_end = list(range(len(stretches)))  # For the first and the last of a group, the other one.
    for at in sorted(range(len(pauses)), key=pauses.__getitem__):
        first, last = other_end[at], other_end[at + 1]
        if pauses[at] < float("inf") and stretches[last][1] - stretches[first][0] <= most:
            other_end[first], other_end[last] = last, first
    first = 0
    while first < len(stretches):
        yield range(first, other_end[first] + 1)
        first = other_end[first] + 1


def stretches_of_sound(powers: NDArray[np.floating], most: int, longest_pause: int) -> list[Run]:
    """Runs of up to `most` frames that have all the sound, a little room around it, and no longer pause."""
    padding = min(_PADDING, most // 4)
    runs = [part for run in _sounding_runs(powers) for part in _at_dips(run, powers, most - 2 * padding)]
    pauses = [after[0] - before[1] for before, after in pairwise(runs)]
    room = [2 * runs[0][0], *pauses, 2 * (len(powers) - runs[-1][1])] if runs else []
    padded = [
        (first - min(padding, (room[at] + 1) // 2), end + min(padding, room[at + 1] // 2))
        for at, (first, end) in enumerate(runs)
    ]
    groups = joined(padded, [pause if pause <= longest_pause else float("inf") for pause in pauses], most)
    return [(padded[group[0]][0], padded[group[-1]][1]) for group in groups]
