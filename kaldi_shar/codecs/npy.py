"""The .npy format. `np.load` and `np.save` cost far more per array than a small array's data does."""

from __future__ import annotations

import io
import math
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from kaldi_shar.codecs.record import ArrayInfo, Encoded
from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams.spans import Payload, Span, head, load
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAGIC = b"\x93NUMPY"
_STARTS = (MAGIC + b"\1\0", MAGIC + b"\2\0", MAGIC + b"\3\0")
_SIZE = rb"(?:0|[1-9][0-9]{0,14})"
_PLAIN = re.compile(
    rb"\{'descr': '([<>|](?:b1|[iu][1248]|f[248]))', 'fortran_order': (True|False), "
    rb"'shape': \((|%s,|%s(?:, %s){1,31})\),? ?\} *\n" % (_SIZE, _SIZE, _SIZE)
)


class NpyHeader(NamedTuple):
    data: bytes
    info: ArrayInfo
    fortran: bool
    body_size: int


def read_header(payload: Payload) -> NpyHeader:
    start = head(payload, 128)
    size = (
        10 + int.from_bytes(start[8:10], "little")
        if start[6:7] == b"\1"
        else 12 + int.from_bytes(start[8:12], "little")
    )
    if start[:8] not in _STARTS or size > min(len(payload), 1 << 16):
        raise _damaged()
    header = _parse(start if size == len(start) else head(payload, size))
    if size + header.body_size != len(payload):
        raise _damaged()
    return header


@lru_cache(4096)
def _parse(data: bytes) -> NpyHeader:
    if match := _PLAIN.fullmatch(data, 10 if data[6] == 1 else 12):
        shape = tuple(int(size) for size in match[3].split(b",") if size.strip())
        info, fortran, width = ArrayInfo(shape, match[1].decode()), match[2] == b"True", int(match[1][2:])
    else:
        shape, fortran, dtype = _parse_with_numpy(data)
        if dtype.hasobject:
            raise DataError("this npy holds a pickle, which could run code when loaded; save plain numbers instead")
        if min(shape, default=0) < 0 or not dtype.itemsize or dtype.subdtype:
            raise _damaged()
        description: Any = dtype.descr if dtype.names else dtype.str
        info, width = ArrayInfo(shape, description), dtype.itemsize
    if math.prod(size or 1 for size in shape) * width >= 2**62 or len(shape) > 32:
        raise _damaged()
    return NpyHeader(data, info, fortran, math.prod(shape) * width)


def _parse_with_numpy(data: bytes) -> tuple[tuple[int, ...], bool, Any]:
    read = np.lib.format.read_array_header_1_0 if data[6] == 1 else np.lib.format.read_array_header_2_0
    header = data[8:]
    try:
        if data[6] == 3:  # Version 3 is version 2 in UTF-8, and numpy has no public reader for its header.
            text = data[12:].decode().encode("ascii", "backslashreplace")
            header = len(text).to_bytes(4, "little") + text
        return read(io.BytesIO(header))
    except Exception:  # numpy's parser lets several kinds of error through.
        raise _damaged() from None


def _damaged() -> DataError:
    return DataError("this is not a whole npy array; it is truncated or damaged, so restore it")


def read_body(payload: Payload, skipped: bytes, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """A new array from what follows a header. An unread payload goes straight into it."""
    if isinstance(payload, Span):
        payload.check_size()
        raw = np.empty(payload.size - len(skipped), np.uint8)
        payload.read_into(raw.data, skipped)
        return np.ndarray(shape, dtype, raw)
    return np.ndarray(shape, dtype, payload, len(skipped)).copy()


def decode(payload: Payload) -> NDArray[np.generic]:
    if len(payload) < 1 << 14:
        payload = load(payload)
    dtype: Any
    data, (shape, dtype), fortran, _ = read_header(payload)
    if not isinstance(dtype, str):  # A list of fields, in which those with no name are padding.
        dtype = np.lib.format.descr_to_dtype(dtype)
    array = read_body(payload, data, shape[::-1], dtype).T if fortran else read_body(payload, data, shape, dtype)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


@lru_cache(4096)
def header_for(info: ArrayInfo) -> bytes:
    """The header that `np.save` writes."""
    text = f"{{'descr': '{info.dtype}', 'fortran_order': False, 'shape': {info.shape}, }}"
    text += " " * (21 - len(str(info.shape[0])) if info.shape else 0)
    text += " " * (64 - (len(text) + 11) % 64) + "\n"
    return MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text.encode()


def raw_bytes(array: NDArray[np.generic]) -> memoryview:
    """An array's bytes in row order, copied only if they do not lie that way."""
    return array.ravel().view(np.uint8).data


def encode(key: str, array: NDArray[np.generic]) -> Encoded:
    if array.dtype.kind not in "biufcSU":
        raise ValueTypeError(f"an array of {array.dtype} cannot be stored without a pickle; convert it to numbers")
    info = ArrayInfo(array.shape, array.dtype.str)
    return Encoded(key, "npy", (header_for(info), raw_bytes(array)), info)
