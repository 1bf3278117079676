"""The table classes: access pattern + value type + role, as Kaldi names them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeVar, overload

from kaldi_shar.api.tables.access import RandomAccessReader, SequentialReader, TableWriter
from kaldi_shar.codecs import arrays, compressed, ints, posterior, scalars, tokens
from kaldi_shar.codecs.audio import wave

if TYPE_CHECKING:
    from typing import Any  # noqa: F401 - named in quoted base classes

    import numpy as np
    from numpy.typing import NDArray

    from kaldi_shar.values import DoubleMatrix, DoubleVector, FloatMatrix, FloatVector, IntVector, Wave  # noqa: F401

_V = TypeVar("_V")


class SequentialMatrixReader(SequentialReader["FloatMatrix"]):
    _kind = arrays.MATRIX


class RandomAccessMatrixReader(RandomAccessReader["FloatMatrix"]):
    _kind = arrays.MATRIX


class MatrixWriter(TableWriter["NDArray[np.float32]"]):
    _kind = arrays.MATRIX


class SequentialDoubleMatrixReader(SequentialReader["DoubleMatrix"]):
    _kind = arrays.DOUBLE_MATRIX


class RandomAccessDoubleMatrixReader(RandomAccessReader["DoubleMatrix"]):
    _kind = arrays.DOUBLE_MATRIX


class DoubleMatrixWriter(TableWriter["NDArray[np.float64]"]):
    _kind = arrays.DOUBLE_MATRIX


class SequentialVectorReader(SequentialReader["FloatVector"]):
    _kind = arrays.VECTOR


class RandomAccessVectorReader(RandomAccessReader["FloatVector"]):
    _kind = arrays.VECTOR


class VectorWriter(TableWriter["NDArray[np.float32]"]):
    _kind = arrays.VECTOR


class SequentialDoubleVectorReader(SequentialReader["DoubleVector"]):
    _kind = arrays.DOUBLE_VECTOR


class RandomAccessDoubleVectorReader(RandomAccessReader["DoubleVector"]):
    _kind = arrays.DOUBLE_VECTOR


class DoubleVectorWriter(TableWriter["NDArray[np.float64]"]):
    _kind = arrays.DOUBLE_VECTOR


class SequentialIntVectorReader(SequentialReader[_V]):
    """Values are lists, or int32 arrays with `as_numpy=True`, which is much faster."""

    @overload
    def __init__(
        self: SequentialIntVectorReader[IntVector], rspecifier: str, as_numpy: Literal[False] = False
    ) -> None: ...
    @overload
    def __init__(
        self: SequentialIntVectorReader[NDArray[np.int32]], rspecifier: str, as_numpy: Literal[True]
    ) -> None: ...
    def __init__(self, rspecifier: str, as_numpy: bool = False) -> None:
        self._kind = ints.INT_ARRAY if as_numpy else ints.INT_VECTOR
        super().__init__(rspecifier)


class RandomAccessIntVectorReader(RandomAccessReader[_V]):
    """Values are lists, or int32 arrays with `as_numpy=True`, which is much faster."""

    @overload
    def __init__(
        self: RandomAccessIntVectorReader[IntVector], rspecifier: str, as_numpy: Literal[False] = False
    ) -> None: ...
    @overload
    def __init__(
        self: RandomAccessIntVectorReader[NDArray[np.int32]], rspecifier: str, as_numpy: Literal[True]
    ) -> None: ...
    def __init__(self, rspecifier: str, as_numpy: bool = False) -> None:
        self._kind = ints.INT_ARRAY if as_numpy else ints.INT_VECTOR
        super().__init__(rspecifier)


class IntVectorWriter(TableWriter["Sequence[int] | NDArray[np.integer]"]):
    _kind = ints.INT_VECTOR


class SequentialIntVectorVectorReader(SequentialReader[list[list[int]]]):
    _kind = ints.INT_VECTOR_VECTOR


class RandomAccessIntVectorVectorReader(RandomAccessReader[list[list[int]]]):
    _kind = ints.INT_VECTOR_VECTOR


class IntVectorVectorWriter(TableWriter["Sequence[Sequence[int]] | NDArray[np.integer]"]):
    _kind = ints.INT_VECTOR_VECTOR


class SequentialIntReader(SequentialReader[int]):
    _kind = scalars.INT32


class RandomAccessIntReader(RandomAccessReader[int]):
    _kind = scalars.INT32


class IntWriter(TableWriter[int]):
    _kind = scalars.INT32


class SequentialFloatReader(SequentialReader[float]):
    _kind = scalars.FLOAT


class RandomAccessFloatReader(RandomAccessReader[float]):
    _kind = scalars.FLOAT


class FloatWriter(TableWriter[float]):
    _kind = scalars.FLOAT


class SequentialTokenReader(SequentialReader[str]):
    _kind = tokens.TOKEN


class RandomAccessTokenReader(RandomAccessReader[str]):
    _kind = tokens.TOKEN


class TokenWriter(TableWriter[str]):
    _kind = tokens.TOKEN


class SequentialTokenVectorReader(SequentialReader[list[str]]):
    _kind = tokens.TOKEN_VECTOR


class RandomAccessTokenVectorReader(RandomAccessReader[list[str]]):
    _kind = tokens.TOKEN_VECTOR


class TokenVectorWriter(TableWriter[Sequence[str]]):
    _kind = tokens.TOKEN_VECTOR


class SequentialPosteriorReader(SequentialReader[posterior.Posterior]):
    _kind = posterior.POSTERIOR


class RandomAccessPosteriorReader(RandomAccessReader[posterior.Posterior]):
    _kind = posterior.POSTERIOR


class PosteriorWriter(TableWriter[Sequence[Sequence[tuple[int, float]]]]):
    _kind = posterior.POSTERIOR


class SequentialWaveReader(SequentialReader["Wave"]):
    _kind = wave.WAVE


class RandomAccessWaveReader(RandomAccessReader["Wave"]):
    _kind = wave.WAVE


class WaveWriter(TableWriter["Wave"]):
    _kind = wave.WAVE


class CompressedMatrixWriter(MatrixWriter):
    """Lossy: Kaldi's compression `method`, from 1 to 7, in an archive, and lilcom in shards."""

    def __init__(self, wspecifier: str, method: int = 1) -> None:
        self._method = compressed.check_method(method)
        super().__init__(wspecifier)
