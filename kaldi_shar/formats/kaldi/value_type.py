"""The type of a table's values where no one names it, as when a table is read as a set."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from kaldi_shar.codecs import arrays, ints, posterior, scalars, tokens
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.guess import common_type, guess
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record
from kaldi_shar.sets.source import FieldType

_KINDS: dict[str, Kind[object]] = {
    "matrix": arrays.MATRIX,
    "vector": arrays.VECTOR,
    "int vector": ints.INT_ARRAY,
    "vector of int vectors": ints.INT_VECTOR_VECTOR,
    "posterior": posterior.POSTERIOR,
    "int": scalars.INT32,
    "float": scalars.FLOAT,
    "audio": WAVE,
    "array": arrays.ARRAY,
}
SURVEYED = 16  # Values of text that the type is told from. A binary value tells it alone.


def surveyed_kind(records: Iterable[Record]) -> Kind[object]:
    types = set()
    for record in islice(records, SURVEYED):
        found = guess(record)
        types.add(found.type)
        if found.encoding != "text" and found.type != "empty":
            break
    return _KINDS.get(common_type(types), tokens.TOKEN_VECTOR)


def field_type(kind: Kind[object]) -> FieldType:
    return "payload" if kind is WAVE or isinstance(kind, arrays.Array) else "json"
