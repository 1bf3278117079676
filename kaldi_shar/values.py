"""The values that tables hold: matrices, vectors and waves."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kaldi_shar.errors import UsageError, ValueTypeError
from kaldi_shar.support import digits
from kaldi_shar.support.tensors import as_array

_A = TypeVar("_A", bound="_KaldiArray")


class _KaldiArray(np.ndarray[Any, np.dtype[Any]]):
    """A numpy array that prints as Kaldi text. Arithmetic on it gives plain arrays."""

    _DTYPE: ClassVar[type]
    _NDIM: ClassVar[int]
    __array_priority__ = -1.0

    def __new__(cls: type[_A], *shape_or_data: Any) -> _A:
        if len(shape_or_data) == 1 and np.ndim(shape_or_data[0]):
            array: NDArray[np.number] = np.array(shape_or_data[0], cls._DTYPE)
        else:
            array = np.zeros(shape_or_data or (0,) * cls._NDIM, cls._DTYPE)
        if array.ndim != cls._NDIM:
            raise UsageError(f"{cls.__name__} takes {cls._NDIM} size(s), or an array with as many axes")
        return array.view(cls)

    def numpy(self) -> NDArray[np.number]:
        """The same memory as a plain array."""
        return self.view(np.ndarray)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return self
        return array[()] if array.ndim == 0 else array.view(np.ndarray)

    def dot(self, *args: Any, **kwargs: Any) -> Any:
        return self.numpy().dot(*args, **kwargs)

    def __str__(self) -> str:
        if self.dtype.kind != "f" or self.ndim not in (1, 2):
            return str(self.numpy())
        return (digits.matrix_text if self.ndim == 2 else digits.vector_text)(self.numpy()).decode()


class FloatMatrix(_KaldiArray):
    """`FloatMatrix(rows, cols)` is float32 zeros; `FloatMatrix(array)` is a float32 copy."""

    _DTYPE, _NDIM = np.float32, 2


class DoubleMatrix(_KaldiArray):
    """As FloatMatrix, in float64."""

    _DTYPE, _NDIM = np.float64, 2


class FloatVector(_KaldiArray):
    """`FloatVector(size)` is float32 zeros; `FloatVector(array)` is a float32 copy."""

    _DTYPE, _NDIM = np.float32, 1


class DoubleVector(_KaldiArray):
    """As FloatVector, in float64."""

    _DTYPE, _NDIM = np.float64, 1


class IntVector(list[int]):
    """The list that an int vector is read as."""

    def numpy(self) -> NDArray[np.int32]:
        return np.array(self, np.int32)


class Wave:
    """Audio. `data` is float32, channels by samples, on Kaldi's int16 scale: full scale is 32768, not 1.

    A one-dimensional array is taken as one channel.
    """

    __slots__ = ("data", "sample_freq")

    def __init__(self, data: ArrayLike, sample_freq: float) -> None:
        array = as_array(data)
        if array.dtype.kind not in "iuf" or array.ndim not in (1, 2):
            raise ValueTypeError(
                f"a wave is a channels-by-samples array of numbers, not {array.ndim} axes of {array.dtype}"
            )
        if not 0 < sample_freq < 2**31 or sample_freq != int(sample_freq):
            raise UsageError(f"the sampling rate must be a positive whole number of Hz, not {sample_freq}")
        array = array.astype(np.float32, copy=False)
        self.data: NDArray[np.float32] = array if array.ndim == 2 else array[None]
        self.sample_freq = int(sample_freq)

    @property
    def duration(self) -> float:
        """In seconds."""
        return float(self.data.shape[1] / self.sample_freq)

    def normalized(self) -> NDArray[np.float32]:
        """The samples on the scale that soundfile and Lhotse use, where full scale is 1."""
        return self.data * np.float32(1 / 32768)

    def numpy(self) -> NDArray[np.float32]:
        return self.data

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Wave):
            return NotImplemented
        return self.sample_freq == other.sample_freq and np.array_equal(self.data, other.data)

    def __repr__(self) -> str:
        channels, samples = self.data.shape
        return f"Wave({channels} x {samples} samples, {self.sample_freq} Hz)"


class FaintWave(Wave):
    """Audio that was this faint where it was read. Any other Wave within ±1 is taken to be on the wrong scale."""

    __slots__ = ()
