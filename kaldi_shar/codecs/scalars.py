"""Single ints and floats."""

from __future__ import annotations

import operator
import struct
from typing import Any

from kaldi_shar.codecs import numbers
from kaldi_shar.codecs.kind import BINARY, INT, Kind
from kaldi_shar.codecs.record import Encoded, Form
from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams.reader import Reader
from kaldi_shar.streams.spans import Payload
from kaldi_shar.support import digits

FLOAT_CELL = struct.Struct("<bf")


def only_word(data: bytes, noun: str) -> bytes:
    words = data.split()
    if len(words) != 1:
        raise DataError(f"expected {noun} but found {len(words)} words; mend the line, or read it as a vector")
    return words[0]


class _Int(Kind[int]):
    noun = "an int"

    def check(self, value: object) -> int:
        if not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
            raise ValueTypeError(f"expected an int, not a {type(value).__name__}; convert it with int()")
        number = int(operator.index(value))
        if number not in numbers.INT32_RANGE:
            raise DataError(f"{number} does not fit an int32; mend the value")
        return number

    def frame_binary(self, reader: Reader) -> Payload:
        if reader.peek(3)[2] != 4:
            raise self.mismatch(reader.peek(64))
        return reader.take(len(BINARY) + INT.size)

    def from_kaldi(self, data: bytes) -> int:
        if data.startswith(BINARY):
            return int(INT.unpack_from(data, len(BINARY))[1])
        return numbers.parse_int(only_word(data, self.noun))

    def to_kaldi(self, value: int, text: bool) -> bytes:
        return b"%d \n" % value if text else BINARY + INT.pack(4, value)


class _Float(Kind[float]):
    noun = "a float"

    def check(self, value: Any) -> float:
        if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
            raise ValueTypeError(f"expected a float, not a {type(value).__name__}; convert it with float()")
        return numbers.to_float32(value)

    def frame_binary(self, reader: Reader) -> Payload:
        size = reader.peek(3)[2]
        if size not in (4, 8):
            raise self.mismatch(reader.peek(64))
        return reader.take(len(BINARY) + 1 + size)

    def from_kaldi(self, data: bytes) -> float:
        if data.startswith(BINARY):
            return numbers.to_float32(struct.unpack_from("<f" if data[2] == 4 else "<d", data, 3)[0])
        return numbers.to_float32(numbers.parse_float(only_word(data, self.noun)))

    def to_kaldi(self, value: float, text: bool, precision: int | None = None) -> bytes:
        return digits.float_text(value, precision) + b" \n" if text else BINARY + FLOAT_CELL.pack(4, value)

    def encode(self, key: str, value: float, form: Form) -> Encoded:
        if form.codec == "kaldi":
            return Encoded(key, "kaldi", (self.to_kaldi(value, form.text, form.digits),))
        return super().encode(key, value, form)

    def to_json(self, value: float) -> float:
        return shortest(value)


def shortest(value: float) -> float:
    """A float with few digits that is the same float32: 0.1 for 0.10000000149."""
    for places in (7, 8):
        short = float(f"{value:.{places}g}")
        if abs(short) < 3.4e38 and numbers.to_float32(short) == value:
            return short
    return value


INT32 = _Int()
FLOAT = _Float()
