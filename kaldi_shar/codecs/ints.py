"""Int vectors, such as alignments, and vectors of them."""

from __future__ import annotations

import re
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from kaldi_shar.codecs import npy, numbers, runs
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.kind import BINARY, INT, Kind, take_count
from kaldi_shar.codecs.lazy_values import values
from kaldi_shar.codecs.record import Encoded, Form, Framed, Record, StoredRecord
from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams.reader import Reader, cut_short, from_bytes
from kaldi_shar.streams.spans import Buffer, Payload, load
from kaldi_shar.support import digits
from kaldi_shar.support.lazy import np
from kaldi_shar.support.tensors import as_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HEADER = len(BINARY) + INT.size
_WORTH_NUMPY = 1 << 13  # Bytes of text.
_BRACKETED = re.compile(rb"\s*\[([-+0-9\s]*)\]\s*")


@cache
def _cell_dtype() -> np.dtype[np.void]:
    return np.dtype([("size", "u1"), ("value", "<i4")])


_TEXT_AT_ONCE = 1 << 15  # Parsing needs many temporary arrays of this length, and large ones cost page faults.


def cells(numbers: NDArray[np.generic]) -> bytes:
    """Each int32 with the size byte before it."""
    packed = np.empty(len(numbers), _cell_dtype())
    packed["size"] = 4
    packed["value"] = numbers
    return packed.tobytes()


def from_cells(data: bytes, offset: int, end: int | None = None) -> NDArray[np.int32]:
    count = ((end or len(data)) - offset) // INT.size
    return np.ndarray(count, "<i4", data, offset + 1, INT.size).copy() if count else np.empty(0, np.int32)


def are_cells(data: bytes, offset: int = 0) -> bool:
    sizes = data[offset :: INT.size]
    return sizes == b"\4" * len(sizes)


def _plain_size(header: bytes) -> int:
    return _HEADER + INT.size * int.from_bytes(header[3:], "little") if header.startswith(b"\0B\4") else 0


def _run_from_text(data: bytes, at: int) -> tuple[runs.Run, int] | None:
    """Whole lines of text as the binary records that they stand for, and where the lines end."""
    keys, rows, stop = [], [], at + _TEXT_AT_ONCE
    while at < stop and (end := data.find(b"\n", at)) >= 0:  # Several times as fast as split(), for long lines.
        key, _, row = data[at:end].partition(b" ")
        keys.append(key)
        rows.append(row)
        at = end + 1
    parsed = numbers.parse_int_rows(rows) if rows else None
    if parsed is None:
        return None
    packed, counts = memoryview(cells(parsed[0])), parsed[1]
    pieces: list[Buffer] = []
    starts, ends = [], []
    taken = end = 0
    for key, count in zip(keys, counts, strict=True):
        pieces += key, b" \0B", INT.pack(4, count), packed[taken : (taken := taken + INT.size * count)]
        starts.append(end + len(key) + 1)
        ends.append(end := starts[-1] + _HEADER + INT.size * count)
    return runs.Run(keys, starts, ends, b"".join(pieces)), at


def run_as_text(run: runs.Run) -> runs.Run:
    """The same int vectors in the text form."""
    texts = [digits.ints_text(array) for array in INT_ARRAY.run_values(run)]
    lines = [b"%s %s\n" % pair for pair in zip(run.keys, texts, strict=True)]
    ends = list(accumulate(map(len, lines)))
    starts = [end - len(text) - 1 for end, text in zip(ends, texts, strict=True)]
    return runs.Run(run.keys, starts, ends, b"".join(lines))


def as_int32(value: object, noun: str = "an int vector") -> NDArray[np.int32]:
    try:
        array = as_array(value)
    except ValueError:
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iuO"):
        raise ValueTypeError(f"{noun} is a flat list or array of integers; convert this {type(value).__name__} to one")
    if array.dtype.kind == "O" and not all(isinstance(item, int) for item in array):
        raise ValueTypeError(f"{noun} holds integers only; convert its items with int()")
    if array.dtype != np.int32 and array.size and not -(2**31) <= int(array.min()) <= int(array.max()) < 2**31:
        raise DataError("a value does not fit an int32; mend it, or store the array with SampleWriter")
    return array.astype(np.int32, copy=False)


def _without_brackets(text: bytes) -> bytes:
    """kaldiio writes a table's int vector as `[ 1 2 ]`, where Kaldi writes `1 2`."""
    match = _BRACKETED.fullmatch(text)
    return match[1] if match else text


def _other_type(kind: Kind[object]) -> DataError:
    return DataError(f"the bytes do not form {kind.noun}; the table is damaged or holds another type")


class _IntVector(Array["np.int32"]):
    noun = "an int vector"
    field = "ali"
    codecs = ("numpy", "jsonl")
    encodings = ("npy", "kaldi", "text", "json")
    ndim = 1
    dtype = "<i4"

    def __init__(self, as_numpy: bool) -> None:
        self._as_numpy = as_numpy

    def check(self, value: object) -> NDArray[np.int32]:
        return as_int32(value)

    def _count(self, reader: Reader) -> int:
        start = reader.peek(_HEADER)
        if start[2] != 4:
            raise self.mismatch(reader.peek(64))
        if len(start) < _HEADER:
            raise cut_short()
        count: int = INT.unpack_from(start, len(BINARY))[1]
        if count < 0:
            raise _other_type(self)
        return count

    def take_run(self, data: bytes, at: int) -> tuple[runs.Run, int] | None:
        run = runs.split(data, at, _HEADER, _plain_size)
        if run.keys:
            spans = zip(run.starts, run.ends, strict=True)
            sizes = b"".join([data[start + len(BINARY) : end : INT.size] for start, end in spans])
            return (run, run.ends[-1]) if sizes == b"\4" * len(sizes) else None
        text = len(data) - at >= _WORTH_NUMPY and b"\0" not in data[at : at + _WORTH_NUMPY]
        return _run_from_text(data, at) if text else None

    def run_values(self, run: runs.Run) -> list[Any]:
        data, spans = run.data, zip(run.starts, run.ends, strict=True)
        arrays = [from_cells(data, start + _HEADER, end) for start, end in spans]
        return arrays if self._as_numpy else [values.IntVector(array.tolist()) for array in arrays]

    def frame_binary(self, reader: Reader) -> Payload:
        data = bytes(load(reader.take(_HEADER + INT.size * self._count(reader))))
        if not are_cells(data, _HEADER):
            raise _other_type(self)
        return data

    def frame_file(self, reader: Reader, whole: bool) -> Framed:
        """On its own, a vector has brackets or no size bytes. An offset may still point at a table's form."""
        if reader.peek(2) == BINARY and len(reader.peek(3)) == 3:
            count = self._count(reader)
            data = reader.peek(min(_HEADER + INT.size * count, reader.most))
            if len(data) < _HEADER + INT.size * count or not are_cells(data, _HEADER):
                raw = np.frombuffer(load(reader.take(_HEADER + 4 * count)), "<i4", count, _HEADER)
                return "kaldi", self.to_kaldi(raw, text=False)
        elif reader.peek(64).lstrip().startswith(b"["):
            text = reader.through(b"]").strip()
            if not text.endswith(b"]"):
                raise cut_short()
            return "kaldi", text[1:-1]
        return self.frame(reader)

    def value(self, record: Record) -> object:
        array = self.decode(record)
        return array if self._as_numpy else values.IntVector(array.tolist())

    def from_record(self, record: StoredRecord) -> NDArray[np.int32]:
        return super().from_record(record) if record.encoding == "npy" else Kind.from_record(self, record)

    def adopt(self, array: NDArray[np.generic]) -> NDArray[np.int32]:
        self.check_stored(array.shape, integers=True)
        if array.size and array.dtype.kind not in "iu":
            raise DataError(f"expected an int vector but found {array.dtype}; read it with copy-vector")
        return as_int32(array)

    def from_kaldi(self, data: bytes) -> NDArray[np.int32]:
        return from_cells(data, _HEADER) if data.startswith(BINARY) else numbers.parse_ints(_without_brackets(data))

    def to_kaldi(self, value: NDArray[np.int32], text: bool) -> bytes:
        return digits.ints_text(value) + b"\n" if text else BINARY + INT.pack(4, len(value)) + cells(value)

    def encode(self, key: str, value: NDArray[np.int32], form: Form) -> Encoded:
        return npy.encode(key, value) if form.codec == "numpy" else Kind.encode(self, key, value, form)

    def encode_file(self, value: NDArray[np.int32], form: Form) -> Encoded:
        if form.text:
            return Encoded("", "kaldi", (b"[ ", digits.ints_text(value), b"]\n"))
        return Encoded("", "kaldi", (BINARY + INT.pack(4, len(value)), npy.raw_bytes(value)))

    def pass_through(self, record: StoredRecord, form: Form) -> Encoded | None:
        if record.encoding != "kaldi" or form.codec != "kaldi":
            return super().pass_through(record, form)
        data = bytes(load(record.data))
        if data.startswith(BINARY):
            if not form.text:
                return Encoded(record.key, "kaldi", (data,))
        elif len(data) <= 64:  # Too short to be worth loading numpy for.
            items = [numbers.parse_int(word) for word in _without_brackets(data).split()]
            if form.text:
                return Encoded(record.key, "kaldi", (b"%d " * len(items) % tuple(items), b"\n"))
            return Encoded(record.key, "kaldi", (BINARY, *(INT.pack(4, item) for item in (len(items), *items))))
        return None


class _IntVectorVector(Kind[list["NDArray[np.int32]"]]):
    noun = "a vector of int vectors"

    def check(self, value: object) -> list[NDArray[np.int32]]:
        if isinstance(value, str | bytes | dict) or not hasattr(value, "__iter__"):
            raise ValueTypeError(f"{self.noun} is a list of lists of integers, not a {type(value).__name__}")
        return [as_int32(row, "each inner vector") for row in value]

    def frame_binary(self, reader: Reader) -> Payload:
        return BINARY + b"".join(take_groups(reader, self, 1))

    def value(self, record: Record) -> object:
        return [values.IntVector(row.tolist()) for row in self.decode(record)]

    def from_kaldi(self, data: bytes) -> list[NDArray[np.int32]]:
        if data.startswith(BINARY):
            return [from_cells(group, INT.size) for group in take_groups(from_bytes(data), self, 1)[1:]]
        *rows, rest = data.split(b";")
        if rest.strip():
            raise DataError("each inner vector must end with ';'; add it, or read the table with copy-int-vector")
        return [numbers.parse_ints(row) for row in rows]

    def to_kaldi(self, value: list[NDArray[np.int32]], text: bool) -> bytes:
        if text:
            return b"".join(digits.ints_text(row) + b"; " for row in value) + b"\n"
        return BINARY + INT.pack(4, len(value)) + b"".join(INT.pack(4, len(row)) + cells(row) for row in value)


def take_groups(reader: Reader, kind: Kind[object], width: int) -> list[bytes]:
    """A binary list of lists whose items are `width` cells: first its count, then each inner list."""
    if reader.peek(3)[2:] != b"\4":
        raise kind.mismatch(reader.peek(64))
    reader.take(len(BINARY))
    data, count = take_count(reader, kind)
    groups = [data]
    for _ in range(count):
        data, items = take_count(reader, kind)
        groups.append(data + load(reader.take(items * width * INT.size)))
        if not are_cells(groups[-1]):
            raise _other_type(kind)
    return groups


INT_VECTOR = _IntVector(as_numpy=False)
INT_ARRAY = _IntVector(as_numpy=True)
INT_VECTOR_VECTOR = _IntVectorVector()
