"""Values of a type that nobody has named. Kaldi's formats declare few types, so the rest are told by their form."""

from __future__ import annotations

import re
import struct
from collections.abc import Collection
from typing import Any, NamedTuple

from kaldi_shar.codecs.arrays import ARRAY, MATRIX, VECTOR, Floats
from kaldi_shar.codecs.audio import riff
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.ints import INT_ARRAY
from kaldi_shar.codecs.kind import BINARY, INT, Kind
from kaldi_shar.codecs.record import VALUE, AudioInfo, Framed, Record, StoredRecord
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.reader import Reader
from kaldi_shar.streams.spans import Payload, head, load
from kaldi_shar.support.lazy import np

_NUMBER = rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf|nan)"
_OPEN_MATRIX = re.compile(rb"[ \t]*\[[-+.\deinfa \t\r]*\n", re.I)
_TEXT_FORMS = (
    ("int", re.compile(rb"-?\d+")),
    ("float", re.compile(_NUMBER, re.I)),
    ("int vector", re.compile(rb"-?\d+(?:\s+-?\d+)+")),
    ("vector of int vectors", re.compile(rb"[-\d\s;]*;")),
    ("vector", re.compile(rb"\[(?:\s+" + _NUMBER + rb")+\s*\]", re.I)),
    ("posterior", re.compile(rb"(?:\[(?:\s+-?\d+\s+" + _NUMBER + rb")*\s*\]\s*)+", re.I)),
)
# A short value of each of these types can look like one of the types listed with it.
_LOOKALIKES = {
    "text": {"int", "float", "int vector", "vector of int vectors", "vector", "posterior"},
    "float": {"int"},
    "int vector": {"int"},
    "vector of int vectors": {"int vector"},
    "posterior": {"vector", "int vector", "vector of int vectors"},
    "matrix": {"vector"},
}
_ARRAY_TYPES = {(2, "f"): "matrix", (1, "f"): "vector", (1, "i"): "int vector", (1, "u"): "int vector"}
_KINDS: dict[str, Kind[object]] = {"matrix": MATRIX, "vector": VECTOR, "int vector": INT_ARRAY, "audio": WAVE}


class Guess(NamedTuple):
    type: str  # "empty" for a value that could be of several.
    encoding: str
    shape: tuple[int, ...] = ()
    dtype: str = ""  # As in an npy header.
    audio: AudioInfo | None = None


class _Unknown(Floats):
    """Finds the end of any value. It counts as a matrix so that an scp's ranges apply."""

    def __init__(self) -> None:
        super().__init__(2, double=False)
        self.noun = "a matrix, a vector, audio, numbers or text"

    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        start = reader.peek(40)
        if (start.startswith(riff.MAGICS) and start[8:12] == b"WAVE") or (whole and format_of(start)):
            return WAVE.frame(reader, whole)
        return super().frame(reader, whole)

    def frame_binary(self, reader: Reader) -> Payload:
        start = reader.peek(4)
        if start[2:] in (b"FM", b"DM", b"CM", b"FV", b"DV"):
            return (VECTOR if start.endswith(b"V") else MATRIX).frame_binary(reader)
        if start[2] == 8:
            return reader.take(len(BINARY) + 9)
        if start[2] != 4:
            raise self.mismatch(reader.peek(64))
        # No key starts with the size byte that each number does, so the value ends where those bytes do.
        pieces = [load(reader.take(len(BINARY)))]
        while sizes := reader.peek(256 * INT.size)[:: INT.size]:
            count = len(sizes) - len(sizes.lstrip(b"\4"))
            pieces.append(load(reader.take(count * INT.size)))
            if count < len(sizes):
                break
        return b"".join(pieces)

    def frame_text(self, reader: Reader) -> Payload:
        if _OPEN_MATRIX.match(reader.peek(4096)):
            return super().frame_text(reader)
        return Kind.frame_text(self, reader)

    def from_record(self, record: StoredRecord) -> Any:
        value = decode_guessed(record)
        return value if isinstance(value, np.ndarray) else np.empty(0)


UNKNOWN = _Unknown()


def decode_guessed(record: Record) -> object:
    """An array or Samples, or None for a value of another type."""
    if record.encoding in ARRAY_ENCODINGS:
        return ARRAY.decode(record)
    found = guess(record)
    if found.encoding == "text" and record.encoding != VALUE:
        record = StoredRecord(record.key, "kaldi", bytes(load(record.data)).strip(), record.origin, record.line)
    return _KINDS[found.type].decode(record) if found.type in _KINDS else None


def guess(record: Record) -> Guess:
    """From the header, wherever the encoding has one."""
    try:
        if record.encoding == VALUE:
            return of_value(record.data)
        if record.encoding == "audio":
            return Guess("audio", format_of(record.data) or "other", audio=WAVE.describe(record))
        if record.encoding in ARRAY_ENCODINGS:
            return _of_array("numpy" if record.encoding == "npy" else "lilcom", *ARRAY.describe(record))
        if record.encoding == "kaldi":
            return _of_binary(record) if head(record.data, 2) == BINARY else _of_text(bytes(load(record.data)).strip())
        return Guess(record.encoding, record.encoding)
    except KaldiSharError as error:
        raise error.at(record.place) from None


def common_type(types: Collection[str]) -> str:
    """The type of a table whose values were guessed one by one."""
    left = set(types).difference(["empty"], *(_LOOKALIKES.get(name, ()) for name in types))
    return " and ".join(sorted(left)) or "empty"


def _of_array(encoding: str, shape: tuple[int, ...], dtype: object) -> Guess:
    dtype = dtype if isinstance(dtype, str) else ""
    return Guess(_ARRAY_TYPES.get((len(shape), dtype[1:2]), "array"), encoding, shape, dtype)


def of_value(value: Any) -> Guess:
    if isinstance(value, Samples):
        return Guess("audio", "range", audio=value.info)
    if hasattr(value, "dtype"):
        return _of_array("range", value.shape, value.dtype.str)
    if isinstance(value, list) and value and all(type(item) is int for item in value):
        return Guess("int vector", "json", (len(value),))
    names = {str: "text", int: "int", float: "float", bool: "bool"}
    return Guess("empty" if value == [] else names.get(type(value), "json"), "json")


def _of_binary(record: StoredRecord) -> Guess:
    start = head(record.data, 4)
    if start[2:3].isalpha():
        info = (VECTOR if start.endswith(b"V") else MATRIX).describe(record)
        return _of_array("compressed" if start[2:3] == b"C" else "binary", *info)
    if start[2] == 8:
        return Guess("float", "binary")
    data = bytes(load(record.data))
    first, cells = INT.unpack_from(data, len(BINARY))[1], len(data) // INT.size
    if cells == 1:
        plausible = 1e-15 < abs(struct.unpack_from("<f", data, 3)[0]) < 1e15
        return Guess("float" if plausible else "int" if first else "empty", "binary")
    if cells == first + 1:
        return Guess("int vector", "binary", (first,), "<i4")
    for name, width in (("posterior", 2), ("vector of int vectors", 1)):
        at = groups = 0
        while at + 1 < cells and (size := INT.unpack_from(data, len(BINARY) + (at + 1) * INT.size)[1]) >= 0:
            at, groups = at + 1 + size * width, groups + 1
        if (at + 1, groups) == (cells, first):
            return Guess(name, "binary", (first,))
    raise DataError("its numbers fit no type that we know; the archive is damaged, or is not a table of ours")


def _of_text(text: bytes) -> Guess:
    if not text or text.split(None, 2) == [b"[", b"]"]:
        return Guess("empty", "text")
    if text.startswith(b"[") and b"\n" in text:
        rows = text[1:-1].strip().splitlines()
        return Guess("matrix", "text", (len(rows), len(rows[0].split()) if rows else 0))
    name = next((name for name, form in _TEXT_FORMS if form.fullmatch(text)), "text")
    if name in ("posterior", "vector of int vectors"):
        return Guess(name, "text", (text.count(b"]") + text.count(b";"),))
    return Guess(name, "text", (len(text.split()) - 2 * (name == "vector"),))
