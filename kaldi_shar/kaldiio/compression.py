"""Compressed matrices with kaldiio's rounding.

The format is Kaldi's, but kaldiio computes in the matrix's own precision and in another order, so its last bits
differ from those of codecs/compressed.py. The order of the operations here decides them.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs import compressed
from kaldi_shar.codecs.compressed import HEADER
from kaldi_shar.errors import DataError
from kaldi_shar.streams.spans import Buffer

_CODES = np.arange(256)
_PIECE_OF = (_CODES > 64).astype(np.intp) + (_CODES > 192)
_STEPS_OF = (_CODES - np.array([0, 64, 192])[_PIECE_OF]).astype(np.float32)
_STEP_SIZE_OF = np.array([1 / 64, 1 / 128, 1 / 63], np.float32)[_PIECE_OF]


def compress(key: str, matrix: NDArray[np.floating], method: int) -> tuple[Buffer, ...]:
    """A matrix as a binary object, without the marker."""
    if not matrix.size:
        return compressed.compress(key, matrix, method)
    if matrix.dtype != np.float32:
        matrix = matrix.astype(np.float64, copy=False)
    method = compressed.concrete_method(method, len(matrix))
    low, high = matrix.min(), matrix.max()
    if not -1e38 < low <= high < 1e38:
        raise DataError("NaN, inf and values beyond 1e38 cannot be compressed; write them uncompressed")
    if fixed := compressed.fixed_range(key, method, low, high):
        start, span = fixed
        if low < start or high > start + span:
            matrix = matrix.clip(start, start + span)
        low = start
    else:
        span = (high if high > low else low + (1 + abs(low))) - low
    header = HEADER.pack(low, span, *matrix.shape)
    if method == 2:
        return b"CM " + header, *_by_anchors(matrix, low, span)
    if method <= 4:
        return b"CM2 " + header, _quantize(matrix, low, span, "<u2").tobytes()
    return b"CM3 " + header, _quantize(matrix, low, span, "u1").tobytes()


def _quantize(
    numbers: NDArray[np.floating], low: float | np.floating, span: float | np.floating, dtype: str
) -> NDArray[np.integer]:
    scaled: NDArray[np.floating] = numbers - low
    scaled /= span
    scaled *= np.iinfo(dtype).max
    scaled += 0.499
    return scaled.astype(dtype)


def _dequantize(
    codes: NDArray[np.integer], low: float | np.floating, span: float | np.floating
) -> NDArray[np.floating]:
    numbers: NDArray[np.floating] = codes.astype(np.float32) * span
    numbers /= np.iinfo(codes.dtype).max
    numbers += low
    return numbers


def _anchors(columns: NDArray[np.floating], low: float | np.floating, span: float | np.floating) -> NDArray[np.integer]:
    """Each column's lowest value, quartiles and highest value, in 16 bits."""
    rows = columns.shape[1]
    chosen = np.sort(columns)[:, [0, rows // 4, 3 * (rows // 4), rows - 1] if rows >= 5 else slice(None)]
    if rows < 4:  # The anchors that fill the gap serve no value, so it does no harm that they may wrap around.
        chosen = np.hstack([chosen, chosen[:, -1:] + np.arange(1, 5 - rows, dtype=chosen.dtype)])
    with np.errstate(all="ignore"):
        found = _quantize(chosen, low, span, "<u2")
    return compressed.strictly_rising(found).astype("<u2")


def _by_anchors(
    matrix: NDArray[np.floating], low: float | np.floating, span: float | np.floating
) -> tuple[bytes, bytes]:
    columns = np.ascontiguousarray(matrix.T)
    anchors = _anchors(columns, low, span)
    points = _dequantize(anchors, low, span)
    pieces = []
    with np.errstate(all="ignore"):  # Anchors that differ may still round to one float.
        for at, (first, count) in enumerate(compressed.PIECES):
            start, end = points[:, at, None], points[:, at + 1, None]
            codes = columns - start
            codes /= end - start
            codes *= count
            codes += first + 0.5
            pieces.append(codes.clip(first, first + count, out=codes).astype(np.uint8))
    upper = np.where(columns < points[:, 2, None], pieces[1], pieces[2])
    return anchors.tobytes(), np.where(columns < points[:, 1, None], pieces[0], upper).tobytes()


def decompress(data: Buffer) -> NDArray[np.floating]:
    """`data` is a whole binary object."""
    token = bytes(data[2:6]).partition(b" ")[0]
    at = len(token) + 3
    low, span, rows, cols = HEADER.unpack_from(data, at)
    at += HEADER.size
    with np.errstate(all="ignore"):
        if token != b"CM":
            return _dequantize(np.ndarray((rows, cols), "<u2" if token == b"CM2" else "u1", data, at), low, span)
        points = _dequantize(np.ndarray((cols, 4), "<u2", data, at), low, span)
        table = np.diff(points).take(_PIECE_OF, axis=1)  # What each of the 256 codes stands for in each column.
        table *= _STEPS_OF
        table *= _STEP_SIZE_OF
        table += points.take(_PIECE_OF, axis=1)
    codes = np.ndarray((cols, rows), np.uint8, data, at + 8 * cols)
    places = np.add(codes.T, np.arange(0, 256 * cols, 256), order="C")
    return np.asarray(table.take(places, mode="wrap"))
