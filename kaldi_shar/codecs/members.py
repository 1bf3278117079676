"""The names of tar members, and users' values as members."""

from __future__ import annotations

import io
import operator
from enum import IntEnum
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS, encoding_of
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Encoded, Form
from kaldi_shar.codecs.typed import kind_of, record_of
from kaldi_shar.errors import ValueTypeError
from kaldi_shar.specifier import AUDIO_CODECS
from kaldi_shar.streams.lines import as_utf8
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support.lazy import lazy_module

gzip, torch = lazy_module("gzip"), lazy_module("torch")
# Extensions that promise a format which we do not write.
_FOREIGN = ("jpg", "jpeg", "png", "ppm", "pgm", "tif", "tiff", "webp", "mp4", "npz", "pkl", "pickle", "pyd", "kaldi")


class Match(IntEnum):
    """How much of a member's name, such as `clean.wav`, another name is. A better match is greater."""

    NONE = 0
    EXTENSION = 1
    START = 2
    WHOLE = 3


def match(name: str, member: str) -> Match:
    if member == name:
        return Match.WHOLE
    if member.startswith(name + "."):
        return Match.START
    return Match.EXTENSION if member.endswith("." + name) else Match.NONE


def family(field: str) -> str:
    """A name that stays the same when a field is stored with another codec."""
    stem, dot, extension = field.rpartition(".")
    return stem + dot + {"audio": "wav", "llc": "npy"}.get(encoding_of(field), extension.lower())


def by_type(key: str, field: str, value: object, codecs: Codecs) -> Encoded:
    """A user's Wave or array in the codec for it, and any other value as JSON."""
    record = record_of(key, value, "")
    kind = kind_of(record)
    if kind is None:
        return Encoded(key, "json", (jsontext.dumps(record.data, allow_nan=False),))
    return kind.encode(key, record.data, codecs.form(field, kind, record))


def _text(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueTypeError(f"text is a str, not a {type(value).__name__}; convert it, or name the field .json")
    return as_utf8(value)


def _small_payload(extension: str, value: object) -> bytes | None:
    """None if the extension is not that of text, JSON, a class or tensors."""
    if extension in ("pt", "pth"):
        torch.save(value, buffer := io.BytesIO())
        return buffer.getvalue()
    if extension == "cls":
        if not hasattr(value, "__index__") or getattr(value, "ndim", 0) != 0:
            raise ValueTypeError(f"a class is an int, not a {type(value).__name__}; convert it with int()")
        return b"%d" % operator.index(value)
    if extension == "json":
        return jsontext.dumps(value, allow_nan=False)
    return _text(value) if encoding_of(extension) == "text" else None


def encode(key: str, field: str, value: Any, codecs: Codecs) -> tuple[str, Encoded]:
    """A tar member's suffix and payload. A field whose name has no known extension gets one from its value."""
    stem, dot, extension = field.rpartition(".")
    extension = extension.lower()
    if extension == "gz" and stem and not isinstance(value, Buffer):
        suffix, inner = encode(key, stem, value, codecs)
        return suffix + ".gz", Encoded(key, "gz", (gzip.compress(inner.joined(), mtime=0),))
    data = bytes(value) if isinstance(value, Buffer) else _small_payload(extension, value)
    if data is not None:
        item = Encoded(key, extension, (data,))
    elif extension in ARRAY_ENCODINGS:
        form = Form("lilcom" if extension == "llc" else "numpy", tick_power=codecs.tick_power)
        item = ARRAY.encode(key, ARRAY.check(value), form)
    elif extension in AUDIO_CODECS:
        item = WAVE.encode(key, WAVE.check(value), Form(extension, bits=codecs.bits))
    elif encoding_of(extension) == "audio" or extension in _FOREIGN:
        raise ValueTypeError(f"we do not encode a {type(value).__name__} as {extension}; give the file's bytes")
    else:
        item = Encoded(key, "txt", (_text(value),)) if isinstance(value, str) else by_type(key, field, value, codecs)
        return f"{field}.{item.extension}", item
    return stem + dot + item.extension, item  # A codec hands over what it cannot hold to another.
