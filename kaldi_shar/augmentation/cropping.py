"""A random stretch of a sample's audio and of all that runs along it."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.augmentation.transform import Transform, features_of, lacks, number_within
from kaldi_shar.model import timing
from kaldi_shar.model.edits.dependence import Change, by_sizes, has_times
from kaldi_shar.model.manifests import SUPERVISIONS, Supervision
from kaldi_shar.model.supervisions import in_windows, moved
from kaldi_shar.sets.samples import Sample
from kaldi_shar.sets.source import Source, peek_items
from kaldi_shar.sets.views.dependents import Dependents
from kaldi_shar.support.lazy import np
from kaldi_shar.values import Wave

if TYPE_CHECKING:
    from numpy.random import Generator


class _Track(NamedTuple):
    """How a value runs along time."""

    axis: int
    frames: int
    shift: float


def _shape_of(value: object) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else tuple(getattr(value, "shape", ()))


def _track(shape: tuple[int, ...], seconds: float, rate: int | None) -> _Track:
    for axis in 0, len(shape) - 1:
        lengths = [(shape[axis], seconds)]
        fits_codec = timing.frames_fit(lengths, timing.CODEC_SHIFT)
        if shift := timing.usual_shift_of(lengths, rate) or (fits_codec and timing.CODEC_SHIFT):
            return _Track(axis, shape[axis], shift)
    frames = max(shape)
    return _Track(shape.index(frames), frames, seconds / frames)


def _supervisions_in(whole: Sequence[Supervision], seconds: float, start: float, length: float) -> list[Supervision]:
    repeated = [moved(one, turn * seconds) for turn in range(math.ceil(length / seconds)) for one in whole]
    return [moved(one, -start) for one in next(in_windows(repeated, [(start, start + length)]))]


class Crop(Transform):
    """Takes a random stretch of `seconds` from the audio and from all frame-wise fields. A shorter item is repeated.

    `supervisions` are clipped to the stretch, and other JSON with times is dropped. `text` stays that of the whole.
    """

    _seconds: float

    def __init__(self, seconds: float) -> None:
        self._seconds = number_within("seconds", seconds, 0.01, 1e5)
        self._frame_shift = timing.DEFAULT_SHIFT  # Of features with no audio beside them.
        self._runs_along_time: dict[str, bool] = {}  # One sample cannot always tell frames from tokens or an x-vector.

    def _for_set(self, source: Source) -> Crop:
        informed, dependents = copy.copy(self), Dependents(source)
        timed = dependents.surveyed(Change.TIMES)
        informed._runs_along_time = {field: field in timed for field in dependents.names()}
        for item in peek_items(islice(source.read(None, ["features"]), 1)) if "features" in timed else ():
            known = item.timing("features")
            informed._frame_shift = (known and known.frame_shift) or self._frame_shift
        return informed

    def _duration_of(self, sample: Sample) -> tuple[float, int | None]:
        """The seconds, and the sampling rate if there is audio."""
        for wave in sample.get("recording"), *sample.values():
            if isinstance(wave, Wave) and wave.duration:
                return wave.duration, wave.sample_freq
        if sample.get("features") is None or not len(features_of(sample)):
            raise lacks(sample, "audio or features", "name one of them among the fields")
        return len(sample["features"]) * self._frame_shift, None

    def _tracks(self, sample: Sample, seconds: float, rate: int | None) -> dict[str, _Track]:
        tracks, frames = {}, _shape_of(sample.get("features"))[:1]
        for field, value in sample.items():
            if isinstance(value, Wave):
                if abs(value.duration - seconds) <= timing.TIME_SLACK:  # Other audio, such as a prompt, stays.
                    tracks[field] = _Track(1, value.data.shape[1], 1 / value.sample_freq)
            elif field != SUPERVISIONS and (shape := _shape_of(value)) and all(shape):
                seems_timed = shape[:1] == frames or by_sizes([(shape, seconds)]) <= Change.TIMES
                if field == "features" or self._runs_along_time.get(field, seems_timed):
                    has_own_shift = rate is None and shape[:1] == frames
                    tracks[field] = (
                        _Track(0, shape[0], self._frame_shift) if has_own_shift else _track(shape, seconds, rate)
                    )
        return tracks

    def _change(self, sample: Sample, rng: Generator) -> None:
        seconds, rate = self._duration_of(sample)
        for field, value in list(sample.items()):
            if field != SUPERVISIONS and has_times(value, str(sample.get("text", "")), seconds):
                del sample[field]
        tracks = self._tracks(sample, seconds, rate)
        step = max(track.shift for track in tracks.values())
        room = min(track.frames * track.shift for track in tracks.values()) - self._seconds
        start = step * int(rng.integers(max(int(room / step + timing.SAME_TIME), 0) + 1))
        for field, (axis, frames, shift) in tracks.items():
            first, value = round(start / shift), sample[field]
            places = np.arange(first, first + round(self._seconds / shift))
            places = np.minimum(
                places % max(round(seconds / shift), 1) if seconds < self._seconds else places, frames - 1
            )
            if isinstance(value, Wave):
                sample[field] = type(value)(value.data.take(places, axis), value.sample_freq)
            else:
                sample[field] = (
                    [value[at] for at in places] if isinstance(value, list) else np.take(value, places, axis)
                )
        if sample.get(SUPERVISIONS):
            sample[SUPERVISIONS] = _supervisions_in(sample[SUPERVISIONS], seconds, start, self._seconds)
