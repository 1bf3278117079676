"""Which values a change to the audio makes false. A manifest may record that, and otherwise their sizes show it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from kaldi_shar.codecs.record import Manifest
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.timing import Lengths

Sizes = Sequence[tuple[tuple[int, ...], float]]  # For some items, the shape of a value and the seconds of the item.
_FEWEST_FRAMES = 8  # A shorter list fits some frame shift by chance.
_FRAME_RATES = (10, 400)  # The frames in a second of any usual features lie between these.
_DENSEST_TEXT = 40  # Tokens in a second. Even bytes, or phones with blanks between them, are fewer.
_PADDED_LENGTHS = (1500, 3000)  # Whisper pads all its frames to 30 s.
_EMBEDDING_STEP = 64  # The usual sizes of embeddings are multiples of this.
_LOWEST_SAMPLING_RATE = 4000
_STARTS = ("start", "start_time", "begin", "timestamp")


class Change(IntEnum):
    """How far a change to the audio goes. Each includes the one before it."""

    NONE = 0
    SAMPLES = 1  # Other samples at the same times, as from resampling. Features are then false.
    TIMES = 2  # The sounds move, as at another speed. Alignments are then false too.


NEVER = len(Change)  # Above every Change. It stands for a value that no change to the audio makes false.


def by_manifest(manifest: Manifest) -> int | None:
    """The least Change that makes a field false. None for a plain array, whose manifest does not tell."""
    kind = manifests.type_of(manifest)
    if kind == "temporal":
        return Change.SAMPLES if len(manifests.shape_of(manifest)) > 1 else Change.TIMES
    return {"features": Change.SAMPLES, "array": None}.get(kind or "", NEVER)


def by_sizes(sizes: Sizes) -> int:
    """The least Change that makes a field of arrays or lists false. X-vectors and the tokens of a text stay true."""
    shapes = [tuple(length for length in shape if length != 1) or (1,) for shape, _ in sizes]
    durations = [seconds for _, seconds in sizes]
    is_matrix = max(map(len, shapes)) > 1
    axes = [[shape[axis] for shape in shapes] for axis in (0, -1)]
    if varying := [axis for axis in axes if len(set(axis)) > 1]:
        has_frames = any(_follows_duration(list(zip(axis, durations, strict=True))) for axis in varying)
    elif is_matrix and any(axis[0] in _PADDED_LENGTHS for axis in axes):
        has_frames = True
    else:  # One size can only be frames if the items are equally long.
        are_alike = max(durations) - min(durations) <= timing.TIME_SLACK
        has_frames = are_alike and any(_may_be_frames(axis[0], durations[0], is_matrix) for axis in axes)
    return (Change.SAMPLES if is_matrix else Change.TIMES) if has_frames else NEVER


def _follows_duration(lengths: Lengths) -> bool:
    counts = [count for count, _ in lengths]
    rate = timing.frame_rate_of(lengths)
    if max(counts) < _FEWEST_FRAMES or rate < _FRAME_RATES[0]:
        return False
    varies_enough = len(counts) > 2 and max(counts) - min(counts) >= _FEWEST_FRAMES
    is_regular = timing.usual_shift_of(lengths) or (varies_enough and timing.are_proportional(lengths))
    return rate > _DENSEST_TEXT or bool(is_regular)


def _may_be_frames(count: int, seconds: float, is_matrix: bool) -> bool:
    if count < _FEWEST_FRAMES:
        return False
    if is_matrix:
        return _FRAME_RATES[0] <= count / seconds <= _FRAME_RATES[1]
    lengths = [(count, seconds)]
    fits = timing.usual_shift_of(lengths) or timing.frames_fit(lengths, timing.CODEC_SHIFT)
    return count / seconds >= _LOWEST_SAMPLING_RATE or bool(fits and count % _EMBEDDING_STEP)


def has_times(value: object, text: str, seconds: float) -> bool:
    """Whether a JSON value lists stretches of the audio at any depth, as word timestamps do."""
    if isinstance(value, dict):
        return any(has_times(part, text, seconds) for part in value.values())
    if not (isinstance(value, list) and value):
        return False
    if all(isinstance(row, list) and _is_stretch(row, seconds) for row in value):
        return True
    first, last = value[0], value[-1]
    if isinstance(last, dict) and any(name in last for name in _STARTS):
        return not (isinstance(end := last.get("end"), int) and end <= len(text))  # Those count characters.
    return has_times(first, text, seconds)


def _is_stretch(row: list[object], seconds: float) -> bool:
    """Whether it is like [0.1, 0.5] or ["hi", 0.1, 0.5]."""
    times = [part for part in row if isinstance(part, int | float)]
    is_short = 2 <= len(times) <= 3 and len(row) <= 4 and any(isinstance(part, float) for part in times)
    return is_short and all(0 <= part <= seconds + timing.TIME_SLACK for part in times[:2])
