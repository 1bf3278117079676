"""Kaldi's compressed matrices: CM, CM2 and CM3.

The order and the width of every operation here decide the last bit, so none can be simplified.
"""

from __future__ import annotations

import struct
from functools import cache
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

HEADER = struct.Struct("<ffii")  # Lowest value, range, rows, columns.
ANCHOR_BYTES = 8  # In CM, each column has four 16-bit anchors.
_FIXED_RANGES = {4: (-32768, 65535), 6: (0, 255), 7: (0, 1)}
PIECES = ((0, 64), (64, 128), (192, 63))  # The first code and the steps between each pair of CM's anchors.


def check_method(method: int) -> int:
    if method not in range(1, 8):
        raise UsageError(f"{method} is not a compression method; choose from 1 to 7, where 1 suits features")
    return method


def concrete_method(method: int, rows: int) -> int:
    """Method 1 stands for 2 or 3, by the number of rows."""
    if method != 1:
        return method
    return 2 if rows > 8 else 3


def fixed_range(key: str, method: int, low: float, high: float) -> tuple[int, int] | None:
    """The lowest value and the width of the method's range, if it has a fixed one. It warns of values outside."""
    if method not in _FIXED_RANGES:
        return None
    start, width = _FIXED_RANGES[method]
    if low < start or high > start + width:
        log.warn(f"key {key}: compression method {method} clips values to {start}..{start + width}")
    return start, width


def strictly_rising(anchors: NDArray[np.integer]) -> NDArray[np.integer]:
    """Each of a column's four anchors must exceed the one before, and leave room for the rest in 16 bits."""
    steps = np.arange(4, dtype=np.int32)
    return np.asarray(np.minimum(np.maximum.accumulate(anchors - steps, axis=1), 65532) + steps)


def body_size(token: bytes, rows: int, cols: int) -> int:
    return {b"CM": cols * (ANCHOR_BYTES + rows), b"CM2": 2 * rows * cols, b"CM3": rows * cols}[token]


def compress(key: str, matrix: NDArray[np.floating], method: int) -> tuple[Buffer, ...]:
    """A float32 matrix as a binary object, without the marker."""
    rows, cols = matrix.shape
    if not matrix.size:
        return (b"CM " + bytes(HEADER.size),)
    method = concrete_method(method, rows)
    low, high = matrix.min(), matrix.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        raise DataError("NaN or inf cannot be compressed; mend the values, or write them uncompressed")
    if fixed := fixed_range(key, method, low, high):
        low, span = map(np.float32, fixed)
    else:
        low, span = _range_of(matrix, low, high)
    header = HEADER.pack(low, span, rows, cols)
    with np.errstate(all="ignore"):
        if method == 2:
            return (b"CM " + header, *_by_anchors(matrix, low, span))
        if method <= 4:
            return b"CM2 " + header, _quantize(matrix, low, span, 65535).astype("<u2").tobytes()
        return b"CM3 " + header, _quantize(matrix, low, span, 255).astype(np.uint8).tobytes()


def _range_of(matrix: NDArray[np.floating], low: np.float32, high: np.float32) -> tuple[np.float32, np.float32]:
    if low == 0:  # Of 0 and -0, Kaldi keeps the one that comes first.
        low = matrix.flat[int(np.argmax(matrix == 0))]
    with np.errstate(over="ignore"):
        if high == low:
            high = np.float32(float(low) + (1 + abs(float(low))))
        span = high - low
    if not np.isfinite(span):
        raise DataError("the values are too far apart to be compressed; write them uncompressed")
    return low, span


def _quantize(numbers: NDArray[np.floating], low: np.float32, span: np.float32, steps: int) -> NDArray[np.integer]:
    scaled: NDArray[np.floating] = np.clip((numbers - low) / span, 0, 1) * np.float32(steps)
    return (scaled.astype(np.float64) + 0.499).astype(np.int32)


def _anchor_values(anchors: NDArray[np.integer], low: np.float32, span: np.float32) -> NDArray[np.floating]:
    return np.asarray(low + (span * np.float32(1 / 65535)) * anchors.astype(np.float32))


def _by_anchors(matrix: NDArray[np.floating], low: np.float32, span: np.float32) -> tuple[bytes, bytes]:
    rows, cols = matrix.shape
    columns = np.ascontiguousarray(matrix.T)
    quarter = rows // 4
    ranks = [0, quarter, 3 * quarter, rows - 1] if rows >= 5 else list(range(rows))
    anchors = np.zeros((cols, 4), np.int32)
    anchors[:, : len(ranks)] = _quantize(np.sort(columns)[:, ranks], low, span, 65535)
    anchors[:] = strictly_rising(anchors)
    points = _anchor_values(anchors, low, span)
    widths = np.diff(points)
    distinct = bool((widths > 0).all())

    pieces = []
    work = np.empty_like(columns)
    for at, (_, count) in enumerate(PIECES):
        np.subtract(columns, points[:, at, None], out=work)
        work /= widths[:, at, None]
        work *= np.float32(count)
        work += np.float32(0.49999997)  # Truncates as adding 0.5 in float64 does.
        if not distinct:
            work[~(work < 2**31)] = 0  # C's conversion of NaN or inf ends up as the lowest code.
        pieces.append(work.clip(0, count, out=work).astype(np.uint8))
    if distinct:  # The pieces below a value's own are full and those above are empty, so they add up.
        codes = pieces[0] + pieces[1] + pieces[2]
    else:
        upper = np.where(columns < points[:, 2, None], pieces[1] + 64, pieces[2] + 192)
        codes = np.where(columns < points[:, 1, None], pieces[0], upper)
    return anchors.astype("<u2").tobytes(), codes.tobytes()


def decompress(token: bytes, data: Buffer) -> NDArray[np.floating]:
    """`data` is what follows the token and its space."""
    low, span, rows, cols = HEADER.unpack_from(data)
    if not rows * cols:
        return np.zeros((0, 0), np.float32)
    with np.errstate(all="ignore"):
        if token == b"CM":
            return _from_anchors(data, np.float32(low), np.float32(span), rows, cols)
        dtype, steps = ("<u2", 65535) if token == b"CM2" else ("u1", 255)
        matrix = np.frombuffer(data, dtype, rows * cols, HEADER.size).reshape(rows, cols).astype(np.float32)
        matrix *= np.float32(span * (1.0 / steps))
        matrix += np.float32(low)
        return matrix


def _from_anchors(data: Buffer, low: np.float32, span: np.float32, rows: int, cols: int) -> NDArray[np.floating]:
    points = _anchor_values(np.ndarray((cols, 4), "<u2", data, HEADER.size), low, span)
    codes = np.ndarray((cols, rows), np.uint8, data, HEADER.size + ANCHOR_BYTES * cols)
    if rows < 64:  # Too few values to repay a table.
        return np.ascontiguousarray(_decoded(points, codes).T)
    places = codes + np.arange(0, 256 * cols, 256, dtype=np.uint16 if cols <= 256 else np.intp)[:, None]
    return np.asarray(_table(points).take(places.T, mode="wrap"))


def _decoded(points: NDArray[np.floating], codes: NDArray[np.integer]) -> NDArray[np.floating]:
    """The value of each code. Both arrays have a row for each column of the matrix."""
    piece = (codes > 64).astype(np.intp) + (codes > 192)  # A code on a border belongs to the lower piece.
    first, count = np.array(PIECES).T[:, piece]
    rise = np.take_along_axis(np.diff(points), piece, 1) * (codes - first).astype(np.float32)
    return np.asarray(np.take_along_axis(points, piece, 1) + rise.astype(np.float64) * (1.0 / count), np.float32)


def _table(points: NDArray[np.floating]) -> NDArray[np.floating]:
    """As `_decoded` for all 256 codes, in fewer steps."""
    widths = points[:, 1:] - points[:, :3]
    if not 1e-30 < widths.min() <= widths.max() < 1e30:
        return _decoded(points, np.arange(256, dtype=np.uint8)[None])
    # In this range, dividing by 64 or 128 is exact, and the float32 sum rounds as the wider one does.
    counts, factors = _table_steps()
    table: NDArray[np.floating] = widths.repeat(counts, 1)
    table *= factors
    top = np.multiply(table[:, 193:], 1.0 / 63, dtype=np.float64)
    top += points[:, 2:3]
    table += points[:, :3].repeat(counts, 1)
    table[:, 193:] = top
    return table


@cache
def _table_steps() -> tuple[NDArray[np.integer], NDArray[np.floating]]:
    """The number of codes in each piece, and what each code multiplies its piece's width by."""
    factors = np.arange(65) / 64, np.arange(1, 129) / 128, np.arange(1, 64)
    return np.array([len(piece) for piece in factors]), np.concatenate(factors).astype(np.float32)
