"""What the transforms have in common: how they are called, their arguments, and the fields that they need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError, UsageError, ValueTypeError, located
from kaldi_shar.sets.samples import KEY, Sample, generator_for
from kaldi_shar.sets.source import Source
from kaldi_shar.support.lazy import np
from kaldi_shar.values import Wave

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray


class Transform:
    _seconds: float | None = None  # How long each of its results lasts, if that is fixed.

    def __call__(self, sample: Mapping[str, object], rng: Generator | None = None) -> Sample:
        name = type(self).__name__
        if not isinstance(sample, Mapping):
            raise ValueTypeError(f"{name} takes one sample, which is a dict, and not a {type(sample).__name__}")
        changed = dict(sample)
        with located(f"{name}, key {sample.get(KEY)}"):
            self._change(changed, rng or generator_for(sample, name))
        return changed

    def _change(self, sample: Sample, rng: Generator) -> None:
        """Put new values into the sample. Its old ones are left as they are."""
        raise NotImplementedError

    def _for_set(self, source: Source) -> Transform:
        """The transform to use on the samples of this set."""
        return self


TransformFn = Callable[[Sample, "Generator"], Sample]


def for_set(transforms: Sequence[TransformFn], source: Source) -> list[TransformFn]:
    return [one._for_set(source) if isinstance(one, Transform) else one for one in transforms]


def fixed_seconds(transforms: Sequence[TransformFn]) -> float | None:
    """How long every sample lasts after them, if one of them fixes that."""
    return next((one._seconds for one in reversed(transforms) if isinstance(one, Transform) and one._seconds), None)


def number_within(name: str, value: object, least: float, most: float = math.inf) -> float:
    if not (isinstance(value, Real) and least <= float(value) <= most and math.isfinite(value)):
        wanted = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
        raise UsageError(f"{name}={value!r} is out of range; give a number {wanted}")
    return float(value)


def range_within(name: str, value: object, least: float, most: float) -> tuple[float, float]:
    """One number, or the lowest and the highest."""
    ends = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value, value]
    low, *others = [number_within(name, end, least, most) for end in ends] or [0]
    if len(others) != 1 or others[0] < low:
        raise UsageError(f"{name}={value!r} is no range; give one number, or the lowest and the highest")
    return low, others[0]


def lacks(sample: Sample, what: str, remedy: str) -> DataError:
    fields = ", ".join(field for field in sample if field != KEY) or "no field"
    return DataError(f"the sample has no {what}, but {fields}; {remedy}")


def audio_of(sample: Sample) -> Wave:
    if not isinstance(wave := sample.get("recording"), Wave):
        raise lacks(sample, "Wave in recording", "name recording among the fields")
    return wave


def audio_to_change(sample: Sample) -> Wave:
    """The features of the old audio go, also where chance leaves it as it is, so that all samples are alike."""
    wave = audio_of(sample)
    sample.pop("features", None)
    return wave


def features_of(sample: Sample) -> NDArray[np.float32]:
    if np.ndim(sample.get("features", ())) != 2:
        remedy = "put Fbank() after the transforms of its audio, or name features and not recording among the fields"
        raise lacks(sample, "matrix in features", remedy)
    return np.asarray(sample["features"], np.float32)
