"""The kind of a record in a set, where no table class names it."""

from __future__ import annotations

from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY, DOUBLE_MATRIX, DOUBLE_VECTOR, MATRIX, VECTOR, Array
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.lazy_values import values
from kaldi_shar.codecs.record import DEFERRED, VALUE, AudioInfo, Encoded, Field, Record, StoredRecord, ValueRecord
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.streams.spans import head
from kaldi_shar.support.lazy import np

_DOUBLES: dict[Kind[object], Kind[object]] = {VECTOR: DOUBLE_VECTOR, MATRIX: DOUBLE_MATRIX}


class TypedRecord(StoredRecord):
    """An object in Kaldi's encoding, which does not always tell its own kind."""

    __slots__ = ("kind",)

    def __init__(self, record: StoredRecord, kind: Kind[object]) -> None:
        super().__init__(record.key, record.encoding, record.data, record.origin, record.line)
        self.kind = _DOUBLES.get(kind, kind) if head(record.data, 3) == b"\0BD" else kind


def typed(record: Record, kind: Kind[object]) -> Record:
    return TypedRecord(record, kind) if record.encoding == "kaldi" else record


def kind_of(record: Field) -> Kind[object] | None:
    """None for JSON, text and other bytes."""
    if record.encoding == VALUE:
        return None if record.is_json else WAVE if isinstance(record.data, Samples) else ARRAY
    if record.encoding in ARRAY_ENCODINGS:
        return ARRAY
    return record.kind if isinstance(record, TypedRecord) else WAVE if record.encoding == "audio" else None


def record_of(key: str, value: Any, origin: str) -> ValueRecord:
    """A user's Wave, array or JSON value."""
    if hasattr(value, "sample_freq") and isinstance(value, values.Wave):
        value = WAVE.check(value)
    elif hasattr(value, "__array__"):
        value = ARRAY.check(value) if getattr(value, "ndim", 1) else value.tolist()
    return ValueRecord(key, value, origin)


def as_json(record: Record) -> Encoded:
    return Encoded(record.key, "json", (jsontext.dumps(record.data),))


def for_kind(record: Record, kind: Kind[object]) -> Record:
    """The record as a table of `kind` reads it. A value that is already decoded gets the checks that decoding makes."""
    if record.encoding != VALUE:
        return record
    if record.is_json:
        return StoredRecord(record.key, "json", jsontext.dumps(record.data), record.origin, record.line)
    like = StoredRecord(record.key, "audio" if isinstance(record.data, Samples) else "npy", b"", record.origin)
    try:
        if like.encoding not in kind.encodings:
            raise kind.wrong_encoding(like)
        data = kind.adopt(np.asarray(record.data)) if isinstance(kind, Array) else record.data
    except KaldiSharError as error:
        raise error.at(record.place) from None
    return ValueRecord(record.key, data, record.origin, record.line)


def audio_info_of(record: Field) -> AudioInfo:
    """The rate, channels and length of audio. Deferred audio is loaded only if it comes without them."""
    return record.info or WAVE.describe(record.load() if record.encoding == DEFERRED else record)


def as_field(record: Record, kind: Kind[object] | None) -> Record:
    """A value of a table of `kind`, or with None a user's value, as the field of a set: audio, an array or JSON."""
    if kind is None:
        return record_of(record.key, record.data, record.origin)
    if kind is WAVE:
        return record
    value = kind.decode(record)
    value = value if isinstance(kind, Array) else kind.to_json(value)
    return ValueRecord(record.key, value, record.origin, record.line, record.timing)
