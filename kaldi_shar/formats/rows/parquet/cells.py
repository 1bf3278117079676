"""Arrow's types and values as ours."""

from __future__ import annotations

import io
from typing import Any, Literal

import pyarrow as pa

from kaldi_shar.codecs.audio.encode import encode_audio
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.errors import DataError
from kaldi_shar.streams.spans import Payload
from kaldi_shar.support import advice
from kaldi_shar.support.lazy import np

Holds = Literal["file", "samples", "bytes", "array", "plain", "other"]
Cell = Payload | str | None  # An audio file or an npy array, or the path of an audio file.
_MOST_CHANNELS = 64


def stored_type(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def _is_plain(kind: pa.DataType) -> bool:
    """Whether JSON can hold the values."""
    kind = stored_type(kind)
    if pa.types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    if _is_binary(kind) or pa.types.is_decimal(kind) or pa.types.is_duration(kind):
        return False
    return all(_is_plain(kind.field(number).type) for number in range(kind.num_fields))


def holds(kind: pa.DataType) -> Holds:
    """A "file" is Hugging Face's struct of `bytes` and `path`, and "samples" is that audio after decoding."""
    kind = inner = stored_type(kind)
    if pa.types.is_struct(kind):
        names = {field.name for field in kind}
        if "bytes" in names:
            return "file"
        if names >= {"array", "sampling_rate"}:
            return "samples"
    if _is_binary(kind):
        return "bytes"
    while is_list(inner):
        inner = inner.value_type
    if inner is not kind and (pa.types.is_integer(inner) or pa.types.is_floating(inner)):
        return "array"
    return "plain" if _is_plain(kind) else "other"


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if is_list(kind) and (inner := _in_microseconds(kind.value_type)) != kind.value_type:
        return pa.list_(inner)
    return pa.time64("us") if pa.types.is_time64(kind) else kind


def plain_rows(table: pa.Table) -> list[dict[str, object]]:
    """Rows of Python's own values, whose times go no finer than microseconds."""
    schema = pa.schema([field.with_type(_in_microseconds(field.type)) for field in table.schema])
    rows: list[dict[str, object]] = (table if schema == table.schema else table.cast(schema, safe=False)).to_pylist()
    return rows


def _array(values: pa.Array) -> Any:
    """The items of a list, which may be lists of one length, as a numpy array."""
    shape = [len(values)]
    while is_list(values.type) and not values.null_count:
        lengths = values.value_lengths().unique().to_pylist() or [0]
        if len(lengths) > 1:
            raise DataError("its lists differ in length, so they are no array")
        shape.append(lengths[0])
        values = values.flatten()
    if values.null_count:
        raise DataError("its list has nulls, so it is no array")
    return values.to_numpy().reshape(shape)


def _wave(value: pa.Scalar) -> bytes | None:
    if not value["array"].is_valid:
        return None
    samples, rate = _array(value["array"].values), value["sampling_rate"].as_py()
    if not isinstance(rate, int) or rate < 1 or samples.ndim > 2 or samples.dtype.kind != "f":
        raise DataError("decoded audio needs an array of floats and a sampling_rate; mend the row")
    samples = np.atleast_2d(samples)
    if min(samples.shape) > _MOST_CHANNELS:
        raise DataError(f"its array has the shape {samples.shape}, of which neither axis can be channels of audio")
    # `datasets` decodes to channels by samples, and soundfile to samples by channels.
    channels_last = np.ascontiguousarray(samples if len(samples) > samples.shape[1] > 0 else samples.T, np.float32)
    return encode_audio("", Samples(channels_last, rate), "wav").joined()


def cell(value: pa.Scalar) -> Cell:
    """An Arrow scalar of a column of audio or of arrays."""
    if not value.is_valid:
        return None
    value = value.value if isinstance(value, pa.ExtensionScalar) else value
    kind = holds(value.type)
    if kind == "array":
        np.save(buffer := io.BytesIO(), _array(value.values))
        return buffer.getvalue()
    if kind == "samples":
        return _wave(value)
    if kind == "file":
        value = value["bytes"] if value["bytes"].is_valid or "path" not in value else value["path"]
    found = value.as_py()
    if not isinstance(found, bytes | str | None):
        raise DataError(
            f"the column holds a {type(found).__name__}, not audio; name another with {advice.options(audio='COLUMN')}"
        )
    return found


def nested(arrays: list[Any], kind: pa.DataType) -> pa.Array:
    """An Arrow array of the list type `kind`, with one numpy array or None in each row."""
    rows = []
    for array in arrays:
        if array is None:
            rows.append(pa.nulls(1, kind))
            continue
        values, shape = pa.array(array.reshape(-1)), (1, *array.shape)
        for axis in range(array.ndim, 0, -1):
            offsets = np.arange(np.prod(shape[:axis]) + 1, dtype=np.int32) * shape[axis]
            values = pa.ListArray.from_arrays(offsets, values)
        rows.append(values.cast(kind))
    return pa.chunked_array(rows, kind)
