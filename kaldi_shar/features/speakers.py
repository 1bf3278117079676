"""Who speaks in each frame."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError, UsageError, ValueTypeError
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def speaker_activity(
    supervisions: Iterable[Mapping[str, object]], num_frames: int, frame_shift: float
) -> tuple[list[str], NDArray[np.float32]]:
    """The sorted speakers, and a matrix of frames by speakers that is 1 where one speaks and 0 elsewhere.

    Args:
        supervisions: A sample's field of that name: dicts with a `speaker`, and a `start` and a `duration` in seconds.
        frame_shift: The seconds between frames. A frame counts if its middle lies in a supervision.
    """
    if num_frames < 0 or not 0 < frame_shift < float("inf"):
        raise UsageError("num_frames is a count, and frame_shift a time in seconds such as 0.01; correct them")
    turns = list(map(_turn, supervisions))
    speakers = sorted({speaker for speaker, _, _ in turns})
    activity = np.zeros((num_frames, len(speakers)), np.float32)
    for speaker, start, end in turns:
        first, stop = (int(min(max(time / frame_shift + 0.5 - 1e-6, 0), num_frames)) for time in (start, end))
        activity[first:stop, speakers.index(speaker)] = 1
    return speakers, activity


def _turn(supervision: Mapping[str, object]) -> tuple[str, float, float]:
    start, duration = (
        supervision.get(name) if isinstance(supervision, Mapping) else None for name in ("start", "duration")
    )
    if not (isinstance(start, Real) and isinstance(duration, Real) and math.isfinite(float(start) + float(duration))):
        raise ValueTypeError("supervisions are a list of dicts, each with a start and a duration in seconds")
    if supervision.get("speaker") is None:
        raise DataError(
            f"the supervision at {start} s has no speaker, so its speech would pass for silence; give it one"
        )
    return str(supervision["speaker"]), float(start), float(start) + float(duration)
