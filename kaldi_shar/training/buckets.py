"""Batches that are filled as the samples come, with one bucket for each range of durations."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.sets.samples import KEY
from kaldi_shar.training import states
from kaldi_shar.training.states import State
from kaldi_shar.training.walks import Walk
from kaldi_shar.values import Wave

_BUCKET_RATIO = 1.25


class Limits(NamedTuple):
    """The arguments of DurationBatches."""

    max_duration: float
    max_samples: int | None = None
    boundaries: Sequence[float] | None = None
    duration: str | Callable[[Any], float] | None = None
    frame_shift: float = 0.01


@dataclass
class _Bucket:
    samples: list[object] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    seconds: float = 0


class Buckets:
    """The batches of a walk. `saved` is the state that the walk began with, which lists the samples that waited."""

    def __init__(self, walk: Walk, limits: Limits, saved: State | None = None) -> None:
        self.walk, self._limits = walk, limits
        self._buckets: dict[int, _Bucket] = {}
        if saved and "waiting" in saved:  # No other rank or worker knows what waited here.
            states.check(saved, walk.state())
            for position, item in walk.corpus.read(saved["waiting"]):
                sample = walk.corpus.sample(position, item)
                if sample is not None and self._add(position, sample):
                    raise UsageError("the state was saved with other batching options; resume with the same ones")

    def state(self) -> State:
        waiting = [position for bucket in self._buckets.values() for position in bucket.positions]
        return {**self.walk.state(), "waiting": waiting}

    def __iter__(self) -> Iterator[list[object]]:
        for position, sample in self.walk:
            if batch := self._add(position, sample):
                yield batch
        for number in list(self._buckets):
            yield self._buckets.pop(number).samples

    def _add(self, position: int, sample: object) -> list[object] | None:
        """Returns the batch that had no room for this sample."""
        limits, full = self._limits, None
        seconds = _seconds(sample, limits)
        if limits.boundaries is None:
            number = math.floor(math.log(max(seconds, 0.1), _BUCKET_RATIO))
        else:
            number = bisect_left(limits.boundaries, seconds)
        bucket = self._buckets.get(number)
        if bucket and (bucket.seconds + seconds > limits.max_duration or len(bucket.samples) == limits.max_samples):
            full = self._buckets.pop(number).samples
        bucket = self._buckets.setdefault(number, _Bucket())
        bucket.samples.append(sample)
        bucket.positions.append(position)
        bucket.seconds += seconds
        return full


def _seconds(sample: Any, limits: Limits) -> float:
    duration = limits.duration
    if callable(duration):
        return float(duration(sample))
    fields = sample if isinstance(sample, Mapping) else {}
    candidates: list[Any] = [fields.get(duration)] if duration else list(fields.values())
    for value in candidates:
        if isinstance(value, Wave):
            return value.duration
    for value in candidates:
        if getattr(value, "ndim", 0) >= (1 if duration else 2):
            return len(value) * limits.frame_shift
    raise nothing_to_measure(fields.get(KEY, "a sample"), duration)


def nothing_to_measure(key: str, field: str | None) -> DataError:
    lacked = f"no audio or array in the field {field}" if field else "no audio or matrix"
    return DataError(f"{key} has {lacked}; say what to measure with duration=")
