"""lilcom, the lossy codec for float arrays, with guards where the library would be silent."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kaldi_shar.codecs import npy, numbers
from kaldi_shar.codecs.record import ArrayInfo, Encoded
from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams.spans import Payload, head, load
from kaldi_shar.support import settings
from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    from numpy.typing import NDArray

lilcom = lazy_module("lilcom")
MAGIC = b"L\0"


def encode(key: str, array: NDArray[np.number], tick_power: int) -> Encoded:
    if array.dtype.kind != "f":
        raise ValueTypeError(f"lilcom stores floats, not {array.dtype}; use the numpy codec")
    if not array.size or not array.ndim:  # lilcom has no form for these, and readers go by each member's name.
        return npy.encode(key, array)
    array = numbers.narrowed(array, "<f4")
    peak = max(float(array.max()), -float(array.min()))
    if not math.isfinite(peak):
        raise DataError("lilcom cannot store NaN or inf; mend the values, or use codec=numpy")
    # lilcom overwrites the array that it is given.
    data = _compress(np.array(array, order="C"), tick_power)
    if data is None or (
        peak > 2.0 ** (26 + tick_power)
        and not np.abs(lilcom.decompress(data) - array).max() <= max(2.0**tick_power, peak * 2.0**-21)
    ):
        raise DataError(f"{peak:g} is beyond lilcom's range at this precision; raise tick-power=, or use codec=numpy")
    return Encoded(key, "llc", (data,), ArrayInfo(array.shape, "<f4"))


def _compress(array: NDArray[np.floating], tick_power: int) -> bytes | None:
    try:
        with np.errstate(all="ignore"):
            return bytes(lilcom.compress(array, tick_power=tick_power))
    except ValueError:  # Its regression overflowed.
        return None


def describe(payload: Payload) -> ArrayInfo:
    start = head(payload, 256)
    try:
        shape = tuple(lilcom.get_shape(start)) if len(start) > 2 and start.startswith(MAGIC) else ()
    except (ValueError, RuntimeError, TypeError, SystemError):
        shape = ()
    if not shape or min(shape) < 1:
        raise _damaged()
    settings.check_size("RECORD", 4 * math.prod(shape))
    return ArrayInfo(shape, "<f4")


def decode(payload: Payload) -> NDArray[np.floating]:
    data = bytes(load(payload))
    describe(data)
    try:
        return np.asarray(lilcom.decompress(data))
    except (ValueError, RuntimeError):
        raise _damaged() from None


def _damaged() -> DataError:
    return DataError("this is not a whole lilcom array; it is truncated or damaged, so restore it")
