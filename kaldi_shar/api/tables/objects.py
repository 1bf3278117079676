"""Single objects: a file that holds one value and no key."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, TypeVar, overload

from kaldi_shar.codecs import arrays, ranges
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Form, Record, StoredRecord
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.streams import lines
from kaldi_shar.streams.names import PathLike, parse_rxfilename
from kaldi_shar.streams.output import open_output
from kaldi_shar.streams.reader import open_input, open_path
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from kaldi_shar.values import DoubleMatrix, DoubleVector, FloatMatrix, FloatVector, Wave


_V = TypeVar("_V")


def read_record(rxfilename: str, kind: Kind[object]) -> Record:
    name, selection = ranges.split_range(rxfilename)
    name_type, path, offset = parse_rxfilename(name)
    if offset and ".tar:" in name.lower():
        return Loader(kind).record("", rxfilename, rxfilename)
    with open_path(path, offset or 0) if name_type == "file" else open_input(name) as reader:
        try:
            if offset is None and reader.peek(1) in (b"\xef", b"\xff", b"\xfe") and kind.field != "recording":
                lines.start_text(reader)
            record = StoredRecord("", *kind.frame_file(reader, whole=offset is None), rxfilename)
            reader.await_command()
            return record if selection is None else ranges.apply_range(kind, record, selection)
        except KaldiSharError as error:
            raise error.at(reader.name if offset is None else rxfilename) from None


def read_object(rxfilename: str, kind: Kind[_V]) -> _V:
    return kind.decode(read_record(rxfilename, kind))


def write_object(wxfilename: str, kind: Kind[object], value: object, binary: bool = True, method: int = 0) -> None:
    item = kind.encode_file(value, Form("kaldi", not binary, method))
    with open_output(wxfilename) as output:
        for part in item.parts:
            output.write(part)


@overload
def read_mat(rxfilename: PathLike) -> FloatMatrix: ...
@overload
def read_mat(rxfilename: PathLike, dtype: DTypeLike) -> FloatMatrix | DoubleMatrix: ...
def read_mat(rxfilename: PathLike, dtype: DTypeLike = "float32") -> Any:
    """One matrix: binary, text or compressed, from a file, `FILE:offset`, a range or a pipe.

    `dtype` is float32 or float64. CMVN statistics are stored as float64, and lose digits in float32.
    """
    return _read_value(rxfilename, _of_width(dtype, arrays.MATRIX, arrays.DOUBLE_MATRIX))


@overload
def read_vec(rxfilename: PathLike) -> FloatVector: ...
@overload
def read_vec(rxfilename: PathLike, dtype: DTypeLike) -> FloatVector | DoubleVector: ...
def read_vec(rxfilename: PathLike, dtype: DTypeLike = "float32") -> Any:
    """One vector, binary or text, as float32 or float64."""
    return _read_value(rxfilename, _of_width(dtype, arrays.VECTOR, arrays.DOUBLE_VECTOR))


def read_wave(rxfilename: PathLike) -> Wave:
    """One recording, in any format that a Wave reader takes, from a file, `FILE:offset` or a pipe."""
    wave: Wave = _read_value(rxfilename, WAVE)
    return wave


def _read_value(rxfilename: PathLike, kind: Kind[object]) -> Any:
    return kind.value(read_record(os.fspath(rxfilename), kind))


def _of_width(dtype: DTypeLike, single: Kind[object], double: Kind[object]) -> Kind[object]:
    wanted = np.dtype(dtype)
    if wanted not in (np.float32, np.float64):
        raise UsageError(f"dtype is float32 or float64, not {wanted}; convert the result with .astype()")
    return single if wanted == np.float32 else double


def write_wave(wave: Wave, wxfilename: PathLike) -> None:
    """Write a 16-bit RIFF wave, as Kaldi does, whatever the file's extension. Clipping is reported as a warning."""
    write_object(os.fspath(wxfilename), WAVE, WAVE.check(wave))


def write_mat(m: NDArray[np.floating], wxfilename: PathLike, binary: bool = True) -> None:
    """Write a float32 or float64 matrix, keeping its precision."""
    _write_floats(m, wxfilename, binary, arrays.MATRIX, arrays.DOUBLE_MATRIX)


def write_vec(v: NDArray[np.floating], wxfilename: PathLike, binary: bool = True) -> None:
    """Write a float32 or float64 vector, keeping its precision."""
    _write_floats(v, wxfilename, binary, arrays.VECTOR, arrays.DOUBLE_VECTOR)


def _write_floats(
    array: object, wxfilename: PathLike, binary: bool, single: Kind[object], double: Kind[object]
) -> None:
    kind = double if getattr(array, "dtype", None) == "float64" else single
    write_object(os.fspath(wxfilename), kind, kind.check(array), binary)
