"""HTK and Sphinx feature files, read as matrices. HTK files are also written."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from kaldi_shar.codecs.arrays import Floats
from kaldi_shar.codecs.record import Encoded, Form, Framed, StoredRecord
from kaldi_shar.errors import DataError
from kaldi_shar.streams.reader import Reader, cut_short
from kaldi_shar.streams.spans import Payload, head, load
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HTK_HEADER = struct.Struct(">iihH")  # Frames, period, bytes per frame, parameter kind.
_COMPRESSED, _HAS_CHECKSUM, _HAS_VQ = 0o2000, 0o10000, 0o40000
_INTEGER_KINDS = (0, 5, 10)  # WAVEFORM, IREFC, DISCRETE
_CEPSTRA = 13
MFCC, FBANK, HAS_ENERGY, HAS_C0 = 6, 7, 0o100, 0o20000  # Parts of a parameter kind.


class _Foreign(Floats):
    def take_run(self, data: bytes, at: int) -> None:
        return None


class _Htk(_Foreign):
    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        start = reader.peek(_HTK_HEADER.size)
        if len(start) < _HTK_HEADER.size:
            raise cut_short()
        frames, _, width, kind = _HTK_HEADER.unpack(start)
        if frames < 0 or width < 0 or width % 4 or start.startswith(b"\0B"):
            raise DataError("this is not an HTK feature file; drop --htk-in, or check the file")
        if kind & (_COMPRESSED | _HAS_VQ) or kind & 0o77 in _INTEGER_KINDS:
            raise DataError("this HTK file is compressed or holds integers; save it as plain floats with HCopy")
        payload = reader.take(_HTK_HEADER.size + frames * width)
        if kind & _HAS_CHECKSUM and whole:
            reader.read(2)
        return "bytes", payload

    def from_record(self, record: StoredRecord) -> NDArray[np.floating]:
        if record.encoding != "bytes":
            return super().from_record(record)
        frames, _, width, _ = _HTK_HEADER.unpack(head(record.data, _HTK_HEADER.size))
        return _matrix(record.data, _HTK_HEADER.size, ">f4", frames, width // 4)


class HtkOutput(_Htk):
    """Writes matrices as HTK files. `period` is the frame shift in units of 100 ns."""

    def __init__(self, period: int, parameter_kind: int) -> None:
        super().__init__(2, double=False)
        self._period, self._parameter_kind = period, parameter_kind

    def encode(self, key: str, value: NDArray[np.floating], form: Form) -> Encoded:
        frames, columns = value.shape if value.size else (0, 0)
        if 4 * columns >= 2**15 or self._period >= 2**31:
            raise DataError("an HTK header cannot state so wide a frame or so long a shift; use --output-format=kaldi")
        header = _HTK_HEADER.pack(frames, self._period, 4 * columns, self._parameter_kind)
        return Encoded(key, "htk", (header, value.astype(">f4").tobytes()))


class _Sphinx(_Foreign):
    """Big-endian, as Kaldi reads it, or little-endian, as Kaldi writes it: the count tells which."""

    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        start = reader.peek(4)
        if len(start) < 4:
            raise cut_short()
        return "bytes", reader.take(4 + 4 * _sphinx_count(start)[0])

    def from_record(self, record: StoredRecord) -> NDArray[np.floating]:
        if record.encoding != "bytes":
            return super().from_record(record)
        count, order = _sphinx_count(head(record.data, 4))
        return _matrix(record.data, 4, f"{order}f4", count // _CEPSTRA, _CEPSTRA)


def _sphinx_count(start: bytes) -> tuple[int, str]:
    counts = [(struct.unpack(f"{order}I", start)[0], order) for order in "><"]
    fitting = [pair for pair in counts if pair[0] % _CEPSTRA == 0]
    if not fitting:
        raise DataError(f"this is not a Sphinx file of {_CEPSTRA} columns; drop --sphinx-in, or check the file")
    return min(fitting)


def _matrix(payload: Payload, offset: int, dtype: str, rows: int, cols: int) -> NDArray[np.floating]:
    shape = (rows, cols) if rows * cols else (0, 0)
    return np.frombuffer(load(payload), dtype, rows * cols, offset).astype(np.float32).reshape(shape)


HTK = _Htk(2, double=False)
SPHINX = _Sphinx(2, double=False)
