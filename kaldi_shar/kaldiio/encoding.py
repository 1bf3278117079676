"""From a value to the bytes that kaldiio would write for it."""

from __future__ import annotations

import io
import struct
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs import compressed, npy
from kaldi_shar.codecs.arrays import ARRAY, DOUBLE_MATRIX, DOUBLE_VECTOR, MATRIX, VECTOR
from kaldi_shar.codecs.audio import riff
from kaldi_shar.codecs.audio.samples import FloatSamples
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.ints import INT_ARRAY
from kaldi_shar.codecs.kind import BINARY, Kind
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError, UsageError, ValueTypeError
from kaldi_shar.kaldiio import compression
from kaldi_shar.streams.spans import Buffer, load
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.values import Wave

soundfile = lazy_module("soundfile")

Parts = tuple[Buffer, ...]
_FLOATS = {(kind.ndim, np.dtype(kind.dtype)): kind for kind in (MATRIX, DOUBLE_MATRIX, VECTOR, DOUBLE_VECTOR)}
_HEADERS = {1: struct.Struct("<5sbi"), 2: struct.Struct("<5sbibi")}
_WRITE_FUNCTIONS = (None, "numpy", "soundfile", "soundfile_flac")


class Style(NamedTuple):
    """How values are to be written. `function` wins over `text`, and `text` over `method`."""

    text: bool = False
    method: int | None = None
    function: str | None = None
    soundfile_options: dict[str, object] | None = None
    digits: int | None = None

    def checked(self) -> Style:
        if self.method is not None:
            compressed.check_method(self.method)
        if self.function == "pickle":
            raise UsageError("pickles are not written, since loading one could run code; use write_function='numpy'")
        if self.function not in _WRITE_FUNCTIONS:
            raise UsageError(f"write_function={self.function!r} is unknown; use numpy, soundfile or soundfile_flac")
        return self


def encode(key: str, value: Any, style: Style) -> Parts:
    if style.function == "numpy":
        return _tagged(b"NPY", _npy_file(key, np.asarray(value)))
    if style.function:
        return _tagged(b"AUDIO", (_sound_file(*_as_audio(value), style),))
    if isinstance(value, (tuple, list)):
        return _wave(*_as_audio(value))
    array = _as_array(value)
    if style.text:
        return (_text(array, style.digits),)
    if style.method:
        if array.ndim != 2:
            raise ValueTypeError("only a matrix can be compressed; leave out compression_method for vectors")
        return BINARY, *compression.compress(key, cast("NDArray[np.floating]", array), style.method)
    if kind := _FLOATS.get((array.ndim, array.dtype)):
        sizes = (4, len(array)) if array.ndim == 1 else (4, len(array), 4, array.shape[1])
        return _HEADERS[array.ndim].pack(kind.token, *sizes), npy.raw_bytes(array)
    if array.ndim == 1 and array.dtype.kind in "iu":
        return (INT_ARRAY.to_kaldi(INT_ARRAY.check(array), text=False),)
    raise ValueTypeError(
        f"Kaldi has no type for {array.ndim} axes of {array.dtype}; use .astype(np.float32), or write_function='numpy'"
    )


def for_shards(value: object, style: Style) -> tuple[Kind[object], object]:
    """The kind of table that holds this value, and the value as that kind takes it."""
    if isinstance(value, (tuple, list)):
        rate, samples = _as_audio(value)
        wave = Wave(_on_kaldis_scale(samples).T, rate)
        if samples.dtype in (np.int16, np.uint8) and not (style.function or "").startswith("soundfile"):
            return WAVE, wave
        return WAVE, FloatSamples(wave.normalized().T, rate)  # An archive would give these back as floats.
    array = np.asarray(value)
    if array.ndim == 1 and array.dtype.kind in "iu":
        return INT_ARRAY, array
    return _FLOATS.get((array.ndim, array.dtype), ARRAY), array


def _as_array(value: object) -> NDArray[np.generic]:
    array = np.asarray(value)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueTypeError(
            f"Kaldi holds numbers on 1 or 2 axes, not {array.dtype} on {array.ndim}; "
            "reshape the value, or use write_function='numpy'"
        )
    return array


def _as_audio(value: object) -> tuple[int, NDArray[np.number]]:
    """The rate and the samples, from a pair in either order."""
    first, second = value if isinstance(value, tuple | list) and len(value) == 2 else (0, 0)
    given_rate, samples = (first, second) if isinstance(second, np.ndarray) else (second, first)
    rate = int(given_rate) if isinstance(given_rate, int | np.integer) else 0
    if not isinstance(samples, np.ndarray) or samples.ndim not in (1, 2) or not 0 < rate < 2**31:
        raise ValueTypeError("audio is a pair (rate, samples) of an int and an array; give other values as arrays")
    if not samples.size:
        raise DataError("the audio has no samples; leave this entry out")
    return rate, samples


def _on_kaldis_scale(samples: NDArray[np.number]) -> NDArray[np.number]:
    if samples.dtype == np.uint8:
        return np.asarray((samples.astype(np.int16) - 128) * 256)
    if samples.dtype in (np.int16, np.int32):
        return samples if samples.dtype == np.int16 else samples / 65536
    if samples.dtype.kind != "f":
        raise ValueTypeError(f"samples cannot be {samples.dtype}; give int16, or floats with full scale at 1")
    return np.asarray(samples * np.float32(32768))


def _text(array: NDArray[np.generic], digits: int | None) -> bytes:
    """Each number as Python prints it, which keeps every bit, unless `digits` limits the floats."""
    show = f"{{:#.{digits}g}}".format if digits and array.dtype.kind == "f" else str
    numbers = (array.astype(np.uint8) if array.dtype == bool else array).tolist()
    if array.ndim == 1:
        return " ".join([" [", *map(show, numbers), "]\n"]).encode()
    rows = [" ".join(["\n ", *map(show, row), ""]) for row in numbers]
    return "".join([" [", *rows, "]\n"]).encode()


def _wave(rate: int, samples: NDArray[np.number]) -> Parts:
    if samples.dtype not in (np.int16, np.uint8):
        raise ValueTypeError(f"a wave holds int16, not {samples.dtype}; convert it, or use write_function='soundfile'")
    info = AudioInfo(rate, samples.size // len(samples), len(samples))
    header = bytearray(riff.header_for(info, 8 * samples.itemsize))
    struct.pack_into("<I", header, 4, len(header) - 8 + samples.nbytes)  # kaldiio does not pad to an even size.
    return header, npy.raw_bytes(samples)


def _npy_file(key: str, array: NDArray[np.generic]) -> Parts:
    if array.flags.c_contiguous or array.dtype.hasobject:
        return tuple(map(load, npy.encode(key, array).parts))
    np.save(file := io.BytesIO(), array)  # It keeps column order.
    return (file.getvalue(),)


def _sound_file(rate: int, samples: NDArray[np.number], style: Style) -> bytes:
    options = {"format": "flac" if style.function == "soundfile_flac" else "wav", **(style.soundfile_options or {})}
    file = io.BytesIO()
    try:
        soundfile.write(file, samples, rate, **options)
    except (ValueError, soundfile.SoundFileError) as error:
        raise DataError(f"soundfile cannot write this audio ({error}); check its dtype and shape") from None
    return file.getvalue()


def _tagged(tag: bytes, parts: Parts) -> Parts:
    """A whole file as an entry: the tag, the length of the length, the length, and the file."""
    size = sum(map(len, parts))
    width = (size.bit_length() + 7) // 8
    return tag + bytes([width]) + size.to_bytes(width, "little"), *parts
