"""A short stand-in for a value, which is equal for equal values in any container and lossless codec."""

from __future__ import annotations

import hashlib

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import VALUE, Record
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.model.members import stored_name
from kaldi_shar.sets.named_values import Row, getter
from kaldi_shar.streams.spans import Buffer, load


def _content(record: Record) -> tuple[object, Buffer]:
    """The form and the bytes of a payload. Audio and arrays are decoded, so that their codecs do not matter."""
    kind = kind_of(record)
    if kind is WAVE:
        samples = WAVE.decode(record)
        return samples.info, samples.normalized().tobytes()
    if isinstance(kind, Array):
        values = kind.decode(record)
        return (values.shape, values.dtype.str), values.tobytes()
    return None, jsontext.dumps(record.data) if record.encoding == VALUE else load(record.data)


def digest_of(field: str, row: Row) -> bytes | None:
    """16 bytes. None if the item has no such value. It must have been read with the field."""
    data: Buffer
    if (value := getter(field)(row)) is not None:
        form, data = None, ascii(value).encode()
    elif name := stored_name(row.item, field):
        form, data = _content(row.item.payload(name))
    else:
        return None
    digest = hashlib.sha256(repr(form).encode())
    digest.update(data)
    return digest.digest()[:16]
