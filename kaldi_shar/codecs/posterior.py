"""Posteriors: for each frame, a list of (id, weight) pairs."""

from __future__ import annotations

import re
import struct
from typing import Any

from kaldi_shar.codecs import numbers
from kaldi_shar.codecs.ints import take_groups
from kaldi_shar.codecs.kind import BINARY, INT, Kind
from kaldi_shar.codecs.record import Encoded, Form, StoredRecord
from kaldi_shar.codecs.scalars import FLOAT, INT32, shortest
from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams.reader import Reader, from_bytes
from kaldi_shar.streams.spans import Payload, head
from kaldi_shar.support import digits

Posterior = list[list[tuple[int, float]]]
_ENTRY = struct.Struct("<bibf")
_ENTRY_VALUES = struct.Struct("<xixf")
_FRAME = re.compile(rb"\[([^\[\]]*)\]")


class _Posterior(Kind[Posterior]):
    noun = "a posterior"

    def check(self, value: Any) -> Posterior:
        try:
            if isinstance(value, str | dict):
                raise TypeError
            return [[(INT32.check(number), FLOAT.check(weight)) for number, weight in frame] for frame in value]
        except DataError:
            raise
        except (TypeError, ValueError):
            raise ValueTypeError("a posterior is a list of frames, each a list of (int, float) pairs") from None

    def frame_binary(self, reader: Reader) -> Payload:
        return BINARY + b"".join(take_groups(reader, self, 2))

    def from_kaldi(self, data: bytes) -> Posterior:
        if data.startswith(BINARY):
            frames = take_groups(from_bytes(data), self, 2)[1:]
            return [list(_ENTRY_VALUES.iter_unpack(frame[INT.size :])) for frame in frames]
        if _FRAME.sub(b"", data).strip():
            raise DataError("expected a posterior such as [ 1 0.5 2 0.5 ] [ 3 1 ]; check the table's type")
        return [_parse_frame(frame.split()) for frame in _FRAME.findall(data)]

    def to_kaldi(self, value: Posterior, text: bool) -> bytes:
        if text:
            return _as_text(value)
        pieces = [BINARY, INT.pack(4, len(value))]
        for frame in value:
            pieces += INT.pack(4, len(frame)), *(_ENTRY.pack(4, number, 4, weight) for number, weight in frame)
        return b"".join(pieces)

    def encode(self, key: str, value: Posterior, form: Form) -> Encoded:
        if form.codec == "kaldi" and form.text:
            return Encoded(key, "kaldi", (_as_text(value, form.digits),))
        return super().encode(key, value, form)

    def to_json(self, value: Posterior) -> object:
        return [[(number, shortest(weight)) for number, weight in frame] for frame in value]

    def pass_through(self, record: StoredRecord, form: Form) -> Encoded | None:
        if record.encoding == form.codec == "kaldi" and not form.text and head(record.data, 2) == BINARY:
            return Encoded(record.key, "kaldi", (record.data,))
        return None


def _as_text(posterior: Posterior, precision: int | None = None) -> bytes:
    frames = (
        b"".join(b"%d %s " % (number, digits.float_text(weight, precision)) for number, weight in frame)
        for frame in posterior
    )
    return b"".join(b"[ %s] " % frame for frame in frames) + b"\n"


def _parse_frame(words: list[bytes]) -> list[tuple[int, float]]:
    if len(words) % 2:
        raise DataError("a frame of a posterior has an id without a weight; mend it, or check the table's type")
    pairs = zip(words[::2], words[1::2], strict=True)
    return [(numbers.parse_int(number), numbers.to_float32(numbers.parse_float(weight))) for number, weight in pairs]


POSTERIOR = _Posterior()
