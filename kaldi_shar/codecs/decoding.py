"""From a field's payload to the value that a user gets. Nothing is ever unpickled."""

from __future__ import annotations

import importlib.util
import io
from collections.abc import Callable, Mapping

from kaldi_shar.codecs import jsontext, llc, npy
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.codecs.record import VALUE, Record, StoredRecord
from kaldi_shar.codecs.typed import TypedRecord
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams import lines
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.zipped import unzip
from kaldi_shar.support.lazy import lazy_module

torch = lazy_module("torch")
Decoders = Mapping[str, Callable[[bytes], object]]
_Step = Callable[[StoredRecord], object]


def _bytes(record: StoredRecord) -> bytes:
    return bytes(load(record.data))


def _class_number(record: StoredRecord) -> int:
    text = _bytes(record).removeprefix(lines.BOM).strip()
    if not text.removeprefix(b"-").isdigit() or len(text) > 100:
        raise DataError(f"a cls member holds a whole number, not {text[:24]!r}; mend it, or pass a decoder for cls")
    return int(text)


def _tensors(record: StoredRecord) -> object:
    data, read = _bytes(record), torch.load
    try:
        return read(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # torch lets many kinds through.
        fault = f"torch cannot load this as plain tensors ({type(error).__name__})"
        raise DataError(f"{fault}; if it is whole and you trust it, pass a decoder of your own") from None


def _kaldi_object(record: StoredRecord) -> object:
    """As JSON or an npy member would give it. A tar's member does not tell its type, and stays bytes."""
    if not isinstance(record, TypedRecord):
        return _bytes(record)
    value = record.kind.decode(record)
    return value if isinstance(record.kind, Array) else record.kind.to_json(value)


_BY_ENCODING: dict[str, _Step] = {
    "npy": lambda record: npy.decode(record.data),
    "llc": lambda record: llc.decode(record.data),
    "json": lambda record: jsontext.loads(load(record.data)),
    "text": lambda record: lines.utf8(_bytes(record).removeprefix(lines.BOM)),
    "audio": WAVE.value,
    "kaldi": _kaldi_object,
}


class Decoder:
    """Call it with a field's name and its record.

    A function in `decoders` is chosen by the field's name, or by how its member's name ends.
    """

    def __init__(self, decode: bool = True, decoders: Decoders | None = None) -> None:
        self._decode = decode
        self._decoders = {name.removeprefix("."): function for name, function in (decoders or {}).items()}
        self._steps: dict[tuple[str, str, str], _Step] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Decoder, (self._decode, self._decoders)

    def _step(self, field: str, suffix: str, encoding: str) -> _Step:
        pieces = suffix.split(".")
        for name in (field, *(".".join(pieces[at:]) for at in range(len(pieces)))):
            if function := self._decoders.get(name):
                return lambda record: function(_bytes(record))
        if not self._decode:
            return _bytes
        if pieces[-1] == "gz":
            inner = ".".join(pieces[:-1])
            encoding = encoding_of(inner)
            step = self._step(field.removesuffix(".gz"), inner, encoding)
            return lambda record: step(StoredRecord(record.key, encoding, unzip(load(record.data)), record.origin))
        if pieces[-1] in ("pt", "pth") and importlib.util.find_spec("torch"):
            return _tensors
        return _class_number if pieces[-1] == "cls" else _BY_ENCODING.get(encoding, _bytes)

    def __call__(self, field: str, record: Record) -> object:
        if record.encoding == VALUE:
            return WAVE.value(record) if isinstance(record.data, Samples) else record.data
        label = field, record.suffix or field, record.encoding
        step = self._steps.get(label) or self._steps.setdefault(label, self._step(*label))
        try:
            return step(record)
        except KaldiSharError as error:
            raise error.at(f"{record.place}, field {field}") from None


decode_field = Decoder()
