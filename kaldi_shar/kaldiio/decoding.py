"""A Kind that detects the type of each record, and gives the value that kaldiio would give for it."""

from __future__ import annotations

import io
import re
import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs import jsontext, npy, numbers
from kaldi_shar.codecs.arrays import ARRAY, DOUBLE_MATRIX, DOUBLE_VECTOR, MATRIX, VECTOR, Floats
from kaldi_shar.codecs.audio import riff
from kaldi_shar.codecs.audio.decode import decode_audio, wave_layout
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.guess import UNKNOWN
from kaldi_shar.codecs.ints import INT_ARRAY
from kaldi_shar.codecs.kind import BINARY, Kind
from kaldi_shar.codecs.record import VALUE, ArrayInfo, Framed, Record, StoredRecord
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import DataError
from kaldi_shar.kaldiio import compression
from kaldi_shar.streams.reader import Reader
from kaldi_shar.streams.spans import Payload, Span, head, load
from kaldi_shar.support.lazy import lazy_module

soundfile = lazy_module("soundfile")

_FLOATS = {kind.token[:4]: kind for kind in (MATRIX, DOUBLE_MATRIX, VECTOR, DOUBLE_VECTOR)}
_HEADER_SIZES = {token: 15 if kind.ndim == 2 else 10 for token, kind in _FLOATS.items()}
_COMPRESSED = b"\0BCM"
_INTS = b"\0B\4"
_NOT_AN_INTEGER = re.compile(rb"[^-+0-9\s]")
_MATRIX_SHAPE = struct.Struct("<6xixi")


class _Audio(NamedTuple):
    rate: int
    samples: NDArray[np.number]

    @property
    def shape(self) -> tuple[int, ...]:
        """Only an scp's range asks for this."""
        raise DataError("a range cannot be taken of audio; remove it, and cut the audio with segments=")


def _binary_kind(start: bytes) -> Kind[object]:
    return INT_ARRAY if start.startswith(_INTS) else _FLOATS.get(start[:4], MATRIX)


class _Detected(Floats):
    """It counts as a matrix so that an scp's ranges apply, and so that shards give their features by default."""

    encodings = (*ARRAY_ENCODINGS, "kaldi", "json", "audio")  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(2, double=False)
        self.noun = "an array or audio"

    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        start = reader.peek(4)
        if start in _FLOATS or start.startswith(_INTS):
            return "kaldi", _binary_kind(start).frame_binary(reader)
        if start.startswith(BINARY):
            return MATRIX.frame(reader)
        encoding, payload = UNKNOWN.frame(reader, whole)
        # kaldiio reads all audio but a bare wave with soundfile, and so gives it as float64.
        return "bytes" if encoding == "audio" and start not in riff.MAGICS else encoding, payload

    def take_run(self, data: bytes, at: int) -> tuple[Run, int] | None:
        at_object = data.find(b" ", at) + 1
        start = data[at_object : at_object + 4]
        return (INT_ARRAY if start[:1].isdigit() else _binary_kind(start)).take_run(data, at)

    def run_values(self, run: Run) -> list[object]:
        kind = _binary_kind(run.data[run.starts[0] : run.starts[0] + 4])
        return list(map(np.asarray, kind.run_values(run)))

    def adopt(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def value(self, record: Record) -> Any:
        value = self.decode(record)
        if record.encoding == VALUE and isinstance(value, Samples):  # A piece of a Shar recording.
            value = _from_samples(value)
        return tuple(value) if isinstance(value, _Audio) else value

    def from_record(self, record: StoredRecord) -> Any:
        if record.encoding == "kaldi":
            return _from_kaldi(record.data)
        if record.encoding == "audio":
            return _from_audio(record)
        if record.encoding == "bytes" and format_of(record.data):
            return _as_soundfile_reads(record)
        if record.encoding == "json":
            return _from_json(jsontext.loads(load(record.data)))
        if record.encoding == "text":
            return _from_text(bytes(load(record.data)))
        return ARRAY.from_record(record)


DETECTED = _Detected()


@lru_cache(4096)
def _floats_in(header: bytes) -> ArrayInfo:
    """Kaldi's empty matrix is 0 by 0, but kaldiio's keeps its shape."""
    info = _FLOATS[header[:4]].parse_header(header)[2]
    return info._replace(shape=_MATRIX_SHAPE.unpack(header)) if info.shape == (0, 0) else info


def _from_kaldi(payload: Payload) -> NDArray[np.generic]:
    start = (payload.start or head(payload, 15)) if isinstance(payload, Span) else bytes(payload[:15])
    if size := _HEADER_SIZES.get(start[:4]):
        header = start[:size]
        return npy.read_body(payload, header, *_floats_in(header))
    if start.startswith(_COMPRESSED):
        return compression.decompress(load(payload))
    if start.startswith(_INTS):
        return INT_ARRAY.from_kaldi(bytes(load(payload)))
    return _from_text(bytes(load(payload)))


def _from_text(text: bytes) -> NDArray[np.number]:
    """Rows make a float32 matrix. One line, with or without brackets, is int32 if it holds only integers."""
    text = text.strip()
    bracketed = text.startswith(b"[") and text.endswith(b"]")
    if bracketed and (b"\n" in text or text == b"[]"):
        return MATRIX.from_record(StoredRecord("", "kaldi", text, ""))
    words = text[1:-1] if bracketed else text
    if _NOT_AN_INTEGER.search(words) or (bracketed and not words.strip()):
        return numbers.parse_floats(words, "<f4")[0]
    return numbers.parse_ints(words)


def _from_json(value: object) -> NDArray[np.number]:
    items = value if isinstance(value, list) else [value]
    if all(type(item) is int for item in items):
        return INT_ARRAY.check(items)
    if all(type(item) in (int, float) for item in items):
        return numbers.narrowed(np.array(items, np.float64), "<f4")
    raise DataError(f"the value {str(value)[:40]!r} is not a list of numbers; name another field=, or use SampleReader")


def _one_axis_if_mono(samples: NDArray[np.number]) -> NDArray[np.number]:
    return samples.reshape(-1) if samples.shape[1] == 1 else samples


def _from_samples(samples: Samples) -> _Audio:
    dtype = np.int16 if samples.data.dtype == np.int16 else np.float64
    return _Audio(samples.rate, _one_axis_if_mono(np.require(samples.data, dtype, ("C", "W"))))


def _from_audio(record: StoredRecord) -> _Audio:
    """A bare wave, or audio in shards, which gives what the wave that it was packed from would."""
    data = record.data
    layout = wave_layout(data)
    exact = layout and layout.size and layout.offset + layout.size == len(data) and record.info in (None, layout.info)
    if layout and layout.plain and exact:  # The samples go straight into their array.
        shape = layout.info.samples, layout.channels
        return _Audio(layout.rate, _one_axis_if_mono(npy.read_body(data, head(data, layout.offset), shape, "<i2")))
    if layout and layout.bits >= 32:
        return _as_soundfile_reads(record)
    rate, samples = _from_samples(WAVE.from_record(record))
    if layout and (layout.format, layout.bits) == (riff.PCM, 8):
        return _Audio(rate, (samples // 256 + 128).astype(np.uint8))
    return _Audio(rate, samples)


def _as_soundfile_reads(record: StoredRecord) -> _Audio:
    data = load(record.data)
    decoded = decode_audio(data, record.place)
    samples, rate = decoded.data, decoded.rate
    layout = wave_layout(data)
    if layout and layout.bits >= 32 and not layout.streamed:  # `decode` has checked it, but rounds to float32.
        return _Audio(rate, soundfile.read(io.BytesIO(data))[0])
    scale = 1 / 32768 if samples.dtype == np.int16 else 1
    return _Audio(rate, _one_axis_if_mono(np.multiply(samples, scale, dtype=np.float64)))
