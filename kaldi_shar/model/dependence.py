"""Which values a change to the audio makes false. A manifest may record that, and otherwise their sizes show it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from kaldi_shar.model import manifests, timing
from kaldi_shar.model.manifests import Manifest

Sizes = Sequence[tuple[tuple[int, ...], float]]  # For some items, the shape of a value and the seconds of the item.
_FEWEST_FRAMES = 8  # A shorter list fits some frame shift by chance.
_FRAME_RATES = (10, 400)  # The frames in a second of any usual features lie between these.


class Change(IntEnum):
    """How far a change to the audio goes. Each includes the one before it."""

    NONE = 0
    SAMPLES = 1  # Other samples at the same times, as from resampling. Features are then false.
    TIMES = 2  # The sounds move, as at another speed. Alignments are then false too.


NEVER = len(Change)  # In place of the least Change that makes a value false, for a value that none does.


def by_manifest(manifest: Manifest) -> int | None:
    """The least Change that makes a field false, if its manifest records that it has frames or is audio."""
    kind = manifests.type_of(manifest)
    if kind == "temporal":
        return Change.SAMPLES if len(manifests.shape_of(manifest)) > 1 else Change.TIMES
    return {"features": Change.SAMPLES, "array": None}.get(kind or "", NEVER)


def by_sizes(sizes: Sizes) -> int:
    """The least Change that makes a field of arrays or lists false. One of a fixed size, as an x-vector, stays true."""
    shapes, durations = {shape for shape, _ in sizes}, [seconds for _, seconds in sizes]
    if len(shapes) == 1 and max(durations) - min(durations) > timing.TIME_SLACK:
        return NEVER
    if min(map(len, shapes)) > 1:
        return Change.SAMPLES if len(shapes) > 1 or _has_time_axis(*sizes[0]) else NEVER
    lengths = [(shape[0], seconds) for shape, seconds in sizes]
    shortest, longest = min(lengths)[0], max(lengths)[0]
    varies_enough = len(lengths) > 2 and longest - shortest >= _FEWEST_FRAMES
    has_frames = timing.usual_shift_of(lengths) or (varies_enough and timing.are_proportional(lengths))
    return Change.TIMES if has_frames and longest >= _FEWEST_FRAMES else NEVER


def _has_time_axis(shape: tuple[int, ...], seconds: float) -> bool:
    fewest, most = (rate * seconds for rate in _FRAME_RATES)
    return any(max(fewest, _FEWEST_FRAMES) <= length <= most for length in (shape[0], shape[-1]))


def has_times(value: object) -> bool:
    """Whether a JSON value lists stretches of the audio, as word timestamps do."""
    first = value[0] if isinstance(value, list) and value else None
    names = set(first) if isinstance(first, dict) else set()
    return "timestamp" in names or any(start in names for start in ("start", "start_time", "begin"))
