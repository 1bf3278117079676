"""Arrays of numbers as the text that C's `%g` and `%d` print, without a Python call per number.

At Kaldi's seven digits, each float32 is assembled from four-byte table entries in a fixed-width cell, with NUL
wherever nothing is printed. Deleting the NULs gives the text.
"""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any

from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    import orjson
    from numpy.typing import NDArray
else:
    orjson = lazy_module("orjson")

_AS_SPACES = bytes.maketrans(b",]", b"  ")
_KALDI_DIGITS = 7
_FEW = 256  # Below this many numbers, Python's own formatting is faster.


def float_text(value: float, digits: int | None = None) -> bytes:
    """`digits` is the number of significant digits, here and below. None means Kaldi's seven."""
    if value != value and math.copysign(1, value) < 0:
        return b"-nan"
    return b"%.*g" % (digits or _KALDI_DIGITS, value)


def vector_text(vector: NDArray[np.number], digits: int | None = None) -> bytes:
    return b" [ " + _rows_text(vector.reshape(1, -1), b"", digits or _KALDI_DIGITS) + b"]\n"


def matrix_text(matrix: NDArray[np.number], digits: int | None = None) -> bytes:
    return b" [" + _rows_text(matrix, b"\n  ", digits or _KALDI_DIGITS) + b"]\n" if matrix.size else b" [ ]\n"


def _rows_text(matrix: NDArray[np.number], row_start: bytes, digits: int) -> bytes:
    rows, cols = matrix.shape
    if matrix.size >= _FEW and matrix.dtype == np.float32 and digits == _KALDI_DIGITS:
        step = max(1, 32768 // cols)  # Pieces that stay in the processor's cache.
        return b"".join(_float32_rows(matrix[at : at + step], row_start) for at in range(0, rows, step))
    if np.isnan(matrix).any():  # Python's own formatting drops the sign of a NaN.
        return b"".join(row_start + b"".join(float_text(x, digits) + b" " for x in row) for row in matrix.tolist())
    pattern: bytes = (row_start + b"%%.%dg " % digits * cols) * rows
    return pattern % tuple(matrix.ravel().tolist())


@cache
def _tables() -> dict[str, NDArray[np.number]]:
    def table(words: list[bytes]) -> NDArray[Any]:
        return np.array(words, "S4").view(np.uint32)

    four = [b"%04d" % n for n in range(10000)]
    three = [word[1:] for word in four[:1000]]
    # Where a table has two halves, the first serves when all digits beyond it are zero.
    return {
        "high": table([sign + word.lstrip(b"0") for sign in (b"", b"-") for word in three]),
        "low": table([b"%d" % n for n in range(10000)] + four),
        "tenths": table([(b"." + word).rstrip(b"0").rstrip(b".") for word in three] + [b"." + w for w in three]),
        "further": table([word.rstrip(b"0") for word in four] + four),
        "last": table([word.rstrip(b"0") + b" " for word in three]),
        "tens": 10.0 ** np.arange(11),
    }


def _float32_rows(matrix: NDArray[np.number], row_start: bytes) -> bytes:
    tables = _tables()
    rows, cols = matrix.shape
    with np.errstate(all="ignore"):
        size = np.abs(matrix, dtype=np.float64)
        odd = ~(((size >= 1e-4) & (size < 9999999)) | (size == 0))  # Printed with an exponent, or by name.
        size[odd] = 1
        decimals = 6 - np.floor(np.log10(np.maximum(size, 2e-4))).astype(np.intp)
    # A float32 times a power of ten up to 10**10 is exact in float64, so rint rounds as printf does.
    scale = tables["tens"].take(decimals)
    digits = np.rint(size * scale)
    whole = np.floor(digits / scale)
    fraction = (digits - whole * scale) * (1e10 / scale)
    tenths = np.floor(fraction / 1e7)
    rest = (fraction - tenths * 1e7).astype(np.int32)
    further = rest // 1000
    last = rest - further * 1000
    units = whole.astype(np.int32)
    high = units // 10000

    line = np.empty((rows, 1 + 5 * cols), np.uint32)
    line[:, 0] = int.from_bytes(row_start, "little")
    line[:, 1::5] = tables["high"].take(high + np.signbit(matrix) * np.int32(1000))
    line[:, 2::5] = tables["low"].take(units - high * 10000 + (high > 0) * np.int32(10000))
    line[:, 3::5] = tables["tenths"].take(tenths.astype(np.int32) + (rest > 0) * np.int32(1000))
    line[:, 4::5] = tables["further"].take(further + (last > 0) * np.int32(10000))
    line[:, 5::5] = tables["last"].take(last)
    if odd.any():
        row, col = np.nonzero(odd)
        words = np.array([float_text(x) + b" " for x in matrix[row, col].tolist()], "S20")
        line[row[:, None], 1 + 5 * col[:, None] + np.arange(5)] = words.view(np.uint32).reshape(-1, 5)
    return line.tobytes().translate(None, b"\0")


def ints_text(numbers: NDArray[np.integer]) -> bytes:
    """Each int32 followed by a space. orjson prints an array's numbers faster than numpy can."""
    listed = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
    return listed[1:].translate(_AS_SPACES) if len(numbers) else b""
