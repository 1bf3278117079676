"""Many values of one field as one array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kaldi_shar.codecs.lazy_values import values
from kaldi_shar.errors import DataError
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _numbers(value: object, normalize: bool) -> NDArray[np.generic] | None:
    """Time comes first in the result. None for a value that is not numbers."""
    if isinstance(value, values.Wave):
        return value.normalized().clip(-1, 1).T if normalize else value.data.T
    if isinstance(value, list) and not all(isinstance(item, int | float) for item in value):
        return None
    if not isinstance(value, list | int | float) and not hasattr(value, "__array__"):
        return None
    array = np.asarray(value, np.int64 if isinstance(value, list) and not value else None)
    return array if array.dtype.kind in "biufc" else None


def stack(
    field: str, keys: Sequence[object], items: Sequence[object], padding: float, normalize: bool = False
) -> tuple[NDArray[np.generic], NDArray[np.generic] | None] | None:
    """The padded array and the lengths, which single numbers lack. None if the items do not make an array."""
    arrays = {}
    for at, item in enumerate(items):
        if item is not None:
            if (array := _numbers(item, normalize)) is None:
                return None
            arrays[at] = array
    if not arrays:
        return None
    # The first array that is not empty sets the shape, since Kaldi's empty matrix has no width.
    first = max(arrays, key=lambda at: arrays[at].size > 0)
    form = _form(items[first], arrays[first])
    for at, array in arrays.items():
        if array.size and _form(items[at], array) != form:
            raise _unlike(field, keys[first], items[first], keys[at], items[at])
    if not arrays[first].shape:
        return (np.array(list(arrays.values())), None) if len(arrays) == len(items) else None
    lengths = np.array([len(arrays.get(at, ())) for at in range(len(items))], np.int64)
    return _padded(arrays, lengths, arrays[first].shape[1:], padding, isinstance(items[first], values.Wave)), lengths


def _padded(
    arrays: dict[int, NDArray[np.generic]],
    lengths: NDArray[np.integer],
    row_shape: tuple[int, ...],
    padding: float,
    is_audio: bool,
) -> NDArray[np.generic]:
    with_values = [array for array in arrays.values() if array.size]  # An empty list must not widen the batch's dtype.
    dtype = np.result_type(*{array.dtype for array in with_values or arrays.values()})
    if is_audio:
        batch = np.empty((len(lengths), *row_shape, lengths.max()), dtype)
        rows = batch.transpose(0, 2, 1)
    else:
        batch = rows = np.empty((len(lengths), lengths.max(), *row_shape), dtype)
    filler = np.full((), padding, dtype)
    for at, length in enumerate(lengths.tolist()):
        filled = length if length and arrays[at].size else 0
        if filled:
            rows[at, :filled] = arrays[at]
        rows[at, filled:] = filler
    return batch


def _form(item: object, array: NDArray[np.generic]) -> tuple[object, ...]:
    """What the values of one batch must have in common."""
    return array.ndim, array.shape[1:], getattr(item, "sample_freq", 0)


def _unlike(field: str, first_key: object, first: object, second_key: object, second: object) -> DataError:
    remedy = "make them alike in map_fn"
    if isinstance(first, values.Wave) and isinstance(second, values.Wave):
        option = "channel=mix" if first.sample_freq == second.sample_freq else f"resample={first.sample_freq}"
        remedy = f"add {option} to the options of the rspecifier"
    return DataError(
        f"cannot batch the field {field}: {first_key} has {_describe(first)} "
        f"but {second_key} has {_describe(second)}; {remedy}"
    )


def _describe(item: Any) -> str:
    return repr(item) if isinstance(item, values.Wave) else f"the shape {np.shape(item)}"
