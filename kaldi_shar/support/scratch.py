"""Work space that a thread uses again for item after item. Fresh memory would cost a page fault for every 4 kB."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING

from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_LARGEST_KEPT = 1 << 23
_of_thread = threading.local()


def scratch(purpose: str, size: int) -> memoryview:
    """`size` bytes of any content, valid until this thread asks again for the same `purpose`."""
    if size > _LARGEST_KEPT:
        return memoryview(bytearray(size))
    kept: memoryview | None = getattr(_of_thread, purpose, None)
    if kept is None or len(kept) < size:
        kept = memoryview(bytearray(size))
        setattr(_of_thread, purpose, kept)
    return kept[:size]


def scratch_array(purpose: str, shape: tuple[int, ...], dtype: DTypeLike = "float64") -> NDArray[np.floating]:
    """As `scratch`, for an array of floats."""
    return np.ndarray(shape, dtype, scratch(purpose, math.prod(shape) * np.dtype(dtype).itemsize))
