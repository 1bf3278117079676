"""Float matrices and vectors, and arrays of any shape."""

from __future__ import annotations

import math
import re
import struct
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from kaldi_shar.codecs import compressed, jsontext, numbers, runs
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.kind import BINARY, Kind
from kaldi_shar.codecs.lazy_values import values
from kaldi_shar.codecs.record import ArrayInfo, Encoded, Form, Record, StoredRecord
from kaldi_shar.errors import DataError, KaldiSharError, ValueTypeError
from kaldi_shar.streams.lines import bare_return
from kaldi_shar.streams.reader import Reader, cut_short
from kaldi_shar.streams.spans import Payload, Span, head, load, slice_of
from kaldi_shar.support import digits
from kaldi_shar.support.lazy import lazy_module, np
from kaldi_shar.support.tensors import as_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from kaldi_shar.codecs import llc, npy
else:
    llc, npy = lazy_module("kaldi_shar.codecs.llc"), lazy_module("kaldi_shar.codecs.npy")

_MATRIX_HEADER = struct.Struct("<5sbibi")
_VECTOR_HEADER = struct.Struct("<5sbi")
_HEADER_SIZES = {b"FM ": _MATRIX_HEADER.size, b"FV ": _VECTOR_HEADER.size}
LONGEST_HEADER = 22  # That of CM2 and CM3.
_DTYPES = {b"F": "<f4", b"D": "<f8"}
_BARE_RETURN = re.compile(rb"\r[ \t]*[^\s]")
_COMPRESSED = re.compile(rb"\0B(CM[23]?) ")


def _start_of(payload: Payload) -> bytes:
    """Enough of an object to hold its header."""
    if isinstance(payload, Span) and payload.start:
        return payload.start
    return _header_of(head(payload, LONGEST_HEADER))


def _header_of(data: bytes) -> bytes:
    """The values after a common header are left out, so that the cache of parsed headers finds it again."""
    return data[: _HEADER_SIZES.get(data[2:5], LONGEST_HEADER)]


_S_co = TypeVar("_S_co", bound="np.generic", covariant=True)


class Array(Kind["NDArray[_S_co]"], Generic[_S_co]):
    """An array of any shape and dtype, which only shards can hold."""

    noun = "an array"
    codecs: tuple[str, ...] = ("numpy", "lilcom")
    encodings: tuple[str, ...] = ARRAY_ENCODINGS
    ndim: int | None = None
    dtype: str | None = None

    def check(self, value: object) -> NDArray[_S_co]:
        return as_array(value)

    def from_record(self, record: StoredRecord) -> NDArray[_S_co]:
        if record.encoding not in ARRAY_ENCODINGS:
            raise self.wrong_encoding(record)
        array = (npy if record.encoding == "npy" else llc).decode(record.data)
        return self.adopt(array)

    def adopt(self, array: NDArray[Any]) -> NDArray[_S_co]:
        """A stored array as a value of this kind."""
        return array

    def check_stored(self, shape: tuple[int, ...], integers: bool) -> None:
        if len(shape) != self.ndim:
            if len(shape) == 1:
                remedy = "copy-int-vector or an IntVector reader" if integers else "copy-vector or a Vector reader"
            else:
                remedy = "copy-feats or a Matrix reader" if len(shape) == 2 else "SampleReader"
            raise DataError(f"expected {self.noun} but found an array of shape {shape}; read it with {remedy}")

    def describe(self, record: Record) -> ArrayInfo:
        """Shape and dtype, from the header where there is one."""
        try:
            info = self.header_info(record)
            if info and self.ndim:
                self.check_stored(info.shape, "f" not in info.dtype)
        except KaldiSharError as error:
            raise error.at(record.place) from None
        if info:
            return info
        array = self.decode(record)
        return ArrayInfo(array.shape, array.dtype.str)

    def header_info(self, record: Record) -> ArrayInfo | None:
        if record.encoding == "npy":
            return npy.read_header(record.data).info
        return llc.describe(record.data) if record.encoding == "llc" else None

    def encode(self, key: str, value: Any, form: Form) -> Encoded:
        return llc.encode(key, value, form.tick_power) if form.codec == "lilcom" else npy.encode(key, value)

    def pass_through(self, record: StoredRecord, form: Form) -> Encoded | None:
        if (record.encoding, form.codec) == ("npy", "numpy") or (
            (record.encoding, form.codec) == ("llc", "lilcom") and form.tick_power == -5
        ):
            data = load(record.data)
            info = npy.read_header(data).info if record.encoding == "npy" else llc.describe(data)
            if self.ndim is None or (len(info.shape), info.dtype) == (self.ndim, self.dtype):
                return Encoded(record.key, record.encoding, (data,), info)
        return None


class Floats(Array["np.floating"]):
    """Kaldi's matrices and vectors. Values of the other width are converted as they are read."""

    encodings = (*ARRAY_ENCODINGS, "kaldi", "json")
    ndim: int
    dtype: str

    def __init__(self, ndim: int, double: bool) -> None:
        self.ndim = ndim
        self.dtype = "<f8" if double else "<f4"
        self.noun = "a matrix" if ndim == 2 else "a float vector"
        self.field = "features" if ndim == 2 else "vector"
        self._class_name = ("Double" if double else "Float") + ("Matrix" if ndim == 2 else "Vector")
        self._letter = b"M " if ndim == 2 else b"V "
        self._header = _MATRIX_HEADER if ndim == 2 else _VECTOR_HEADER
        self.parse_header = lru_cache(4096)(self._parse_header)
        self.token = BINARY + (b"D" if double else b"F") + self._letter

    if TYPE_CHECKING:

        def decode(self, record: Record) -> NDArray[np.floating]: ...

    def check(self, value: object) -> NDArray[np.floating]:
        wanted = np.dtype(self.dtype)
        if not hasattr(value, "__array__"):
            raise ValueTypeError(
                f"{self.noun} must be an array, not a {type(value).__name__}; use np.asarray(value, np.{wanted})"
            )
        array = as_array(value)
        if (array.dtype.kind, array.dtype.itemsize) != ("f", wanted.itemsize):
            other = ", or use the Double writer" if array.dtype == np.float64 else ""
            raise ValueTypeError(
                f"{self.noun} must be {wanted} here, not {array.dtype}; convert it with .astype(np.{wanted}){other}"
            )
        if array.ndim != self.ndim:
            raise ValueTypeError(f"an array of shape {array.shape} is not {self.noun}; reshape it, or use its writer")
        return array.astype(wanted, copy=False)

    def _parse_header(self, start: bytes) -> tuple[int, int, ArrayInfo]:
        """The sizes of a binary object's header and body, and what it holds."""
        shape: tuple[int, ...]
        if start[3:5] == self._letter and start[2:3] in _DTYPES:
            if len(start) < self._header.size:
                raise cut_short()
            fields = self._header.unpack_from(start)
            shape, dtype, size = fields[2::2], _DTYPES[start[2:3]], self._header.size
            is_valid = fields[1] == fields[-2] == 4
            body = math.prod(shape) * (4 if dtype == "<f4" else 8)
        elif self.ndim == 2 and (match := _COMPRESSED.match(start)):
            size = match.end() + compressed.HEADER.size
            if len(start) < size:
                raise cut_short()
            shape, dtype, is_valid = compressed.HEADER.unpack_from(start, match.end())[2:], "<f4", True
            body = compressed.body_size(match[1], *shape)
        else:
            raise self.mismatch(start) if len(start) > 5 else cut_short()
        if not is_valid or min(shape) < 0:
            raise DataError(f"the header of {self.noun} is damaged; restore the file, or check the offset")
        return size, body, ArrayInfo(shape if body else (0,) * self.ndim, dtype)

    def header_of(self, payload: Payload) -> bytes:
        """The header of a binary object."""
        start = _start_of(payload)
        return start[: self.parse_header(start)[0]]

    def with_rows(self, header: bytes, rows: int) -> bytes:
        """A binary object's header with another number of rows."""
        at = len(header) - 8 if _COMPRESSED.match(header) else len(self.token) + 1
        return header[:at] + rows.to_bytes(4, "little") + header[at + 4 :]

    def _plain_size(self, header: bytes) -> int:
        fields = self._header.unpack(header)
        is_valid = fields[0] == self.token and fields[1] == fields[-2] == 4 and fields[2] > 0 and fields[-1] > 0
        return self._header.size + math.prod(fields[2::2]) * int(self.dtype[-1]) if is_valid else 0

    def take_run(self, data: bytes, at: int) -> tuple[runs.Run, int] | None:
        run = runs.split(data, at, self._header.size, self._plain_size)
        return (run, run.ends[-1]) if run.keys else None

    def run_values(self, run: runs.Run) -> list[object]:
        new, cls, dtype = np.ndarray.__new__, getattr(values, self._class_name), np.dtype(self.dtype)
        data, size, fields = run.data, self._header.size, self._header.unpack_from
        return [new(cls, fields(data, start)[2::2], dtype, data, start + size).copy() for start in run.starts]

    def frame_binary(self, reader: Reader) -> Payload:
        start = reader.peek(self._header.size)
        if start[2:3] == b"C":
            start = reader.peek(21 if start[4:5] == b" " else 22)
        size, body, _ = self.parse_header(start)
        payload = reader.take(size + body)
        if isinstance(payload, Span):
            payload.start = start[:size]
        # Kaldi writes an empty compressed matrix four bytes longer than it reads one.
        if not body and start[2:3] == b"C" and reader.peek(4) == bytes(4):
            reader.take(4)
        return payload

    def frame_text(self, reader: Reader) -> Payload:
        while reader.peek(1).isspace():
            reader.position += 1
        if reader.peek(1) != b"[":
            raise self.mismatch(reader.peek(256)) if reader.peek(1) else cut_short()
        text = reader.through(b"]", "RECORD")
        if not text.endswith(b"]"):
            raise DataError("the closing ] is missing; the file is truncated, so restore or rewrite it")
        return text

    def header_info(self, record: Record) -> ArrayInfo | None:
        if record.encoding == "kaldi" and (start := _start_of(record.data)).startswith(BINARY):
            return self.parse_header(start)[2]
        return super().header_info(record)

    def value(self, record: Record) -> object:
        return self.decode(record).view(getattr(values, self._class_name))

    def from_record(self, record: StoredRecord) -> NDArray[np.floating]:
        if record.encoding == "json":
            return self._from_lists(jsontext.loads(load(record.data)))
        if record.encoding != "kaldi":
            return super().from_record(record)
        start = _start_of(record.data)
        if not start.startswith(BINARY):
            return self._from_text(bytes(load(record.data)))
        size, _, (shape, dtype) = self.parse_header(start)
        if size > self._header.size and (match := _COMPRESSED.match(start)):
            array = compressed.decompress(match[1], memoryview(load(record.data))[match.end() :])
        else:
            array = npy.read_body(record.data, start[:size], shape, dtype)
        return array if dtype == self.dtype else numbers.narrowed(array, self.dtype)

    def adopt(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.ndim == self.ndim and array.dtype == self.dtype:
            return array
        self.check_stored(array.shape, array.dtype.kind != "f")
        if array.dtype.kind not in "biuf":
            raise DataError(f"expected {self.noun} but found an array of {array.dtype}; read it with SampleReader")
        return numbers.narrowed(array, self.dtype)

    def _from_lists(self, lists: object) -> NDArray[np.floating]:
        try:
            return self.adopt(np.array(lists))
        except ValueError:
            raise DataError(f"the JSON value is not {self.noun}; name another field=") from None

    def _from_text(self, text: bytes) -> NDArray[np.floating]:
        if b"\r" in text and _BARE_RETURN.search(text):
            raise bare_return()
        flat, lengths = numbers.parse_floats(text[1:-1], self.dtype)
        if self.ndim == 1:
            if b"\n" in text or b";" in text:
                raise DataError("expected a float vector but found rows; read it with copy-feats or a Matrix reader")
            return flat
        if len(set(lengths)) > 1:
            row, length = next(pair for pair in enumerate(lengths, 1) if pair[1] != lengths[0])
            raise DataError(f"row {row} has {length} values where row 1 has {lengths[0]}; make the rows equal")
        return flat.reshape(len(lengths), lengths[0] if lengths else 0)

    def binary_header(self, shape: tuple[int, ...]) -> bytes:
        if self.ndim == 1:
            return _VECTOR_HEADER.pack(self.token, 4, *shape)
        rows, cols = shape if all(shape) else (0, 0)
        return _MATRIX_HEADER.pack(self.token, 4, rows, 4, cols)

    def encode(self, key: str, value: Any, form: Form) -> Encoded:
        if form.codec != "kaldi":
            return super().encode(key, value, form)
        parts: tuple[Payload, ...]
        if form.method:
            parts = (BINARY, *compressed.compress(key, numbers.narrowed(value, "<f4"), form.method))
            if form.text:
                rounded = self.from_record(StoredRecord(key, "kaldi", b"".join(map(load, parts)), ""))
                parts = (digits.matrix_text(rounded, form.digits),)
        elif form.text:
            parts = ((digits.matrix_text if self.ndim == 2 else digits.vector_text)(value, form.digits),)
        else:
            parts = self.binary_header(value.shape), npy.raw_bytes(value)
        return Encoded(key, "kaldi", parts, ArrayInfo(value.shape, self.dtype))

    def pass_through(self, record: StoredRecord, form: Form) -> Encoded | None:
        if form.text or form.method:
            return None
        data = record.data
        if record.encoding == "kaldi" and form.codec != "lilcom":
            start = _start_of(data)
            if start.startswith(self.token):
                size, body, info = self.parse_header(start)
                if body and form.codec == "kaldi":
                    return Encoded(record.key, "kaldi", (data,), info)
                if body:
                    return Encoded(record.key, "npy", (npy.header_for(info), slice_of(data, size, body)), info)
        elif record.encoding == "npy" and form.codec == "kaldi":
            header, info, fortran, body = npy.read_header(data)
            if not fortran and (len(info.shape), info.dtype) == (self.ndim, self.dtype):
                parts = (self.binary_header(info.shape), slice_of(data, len(header), body))
                return Encoded(record.key, "kaldi", parts, info)
        return super().pass_through(record, form)


ARRAY: Array[np.generic] = Array()
MATRIX = Floats(2, double=False)
DOUBLE_MATRIX = Floats(2, double=True)
VECTOR = Floats(1, double=False)
DOUBLE_VECTOR = Floats(1, double=True)
