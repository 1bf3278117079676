"""Parts of stored arrays: some of their rows, or a range after an rxfilename, as in `feats.ark:17[0:9,3:5]`.

Many parts of one long matrix take time in proportion to their own size. Only their rows are read where the encoding
allows it. A checksum over the whole payload is verified once, and an array that can only be decoded whole is kept
until another one is.
"""

from __future__ import annotations

import re
import weakref
from typing import TYPE_CHECKING, Any

from kaldi_shar.codecs import compressed
from kaldi_shar.codecs.arrays import Array, Floats
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.kind import BINARY, Kind
from kaldi_shar.codecs.record import VALUE, ArrayInfo, Record, StoredRecord, ValueRecord
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.spans import SMALL, Payload, Span, head, load, slice_of, verified
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from kaldi_shar.codecs import npy
else:
    npy = lazy_module("kaldi_shar.codecs.npy")

_AXIS = re.compile(r":|([0-9]{1,10}):([0-9]{1,10})")
_ROW_SLACK = 3  # Segment times overshoot the frames by up to this much when edges are snipped.

_last_decoded: tuple[object, object] = (None, None)


def split_range(rxfilename: str) -> tuple[str, str | None]:
    if not rxfilename.endswith("]"):
        return rxfilename, None
    name, bracket, text = rxfilename[:-1].rpartition("[")
    if not bracket or not name:
        raise DataError(f"'{rxfilename}' ends in ] but has no range; write FILE[first:last]")
    return name, text


def apply_range(kind: Kind[object], record: Record, text: str) -> Record:
    """`text` is what stands between the brackets. Both ends of a range are included."""
    if not isinstance(kind, Floats):
        raise DataError(f"a range cannot be taken of {kind.noun}; remove [{text}]")
    axes = [_AXIS.fullmatch(axis) for axis in text.split(",")]
    if not all(axes) or len(axes) > kind.ndim:
        forms = "[first:last]" + (", [first:last,first:last] or [:,first:last]" if kind.ndim == 2 else "")
        raise DataError(f"[{text}] is not a range; write {forms}")
    shape = shape_of(kind, record)
    slices = []
    for axis, size, slack in zip(axes, shape, (_ROW_SLACK, 0), strict=False):
        first, last = (int(axis[1]), int(axis[2])) if axis and axis[1] else (0, size - 1)
        if axis and axis[1] and not first <= min(last, size) <= last < size + slack:
            raise DataError(f"the range [{text}] is outside {kind.noun} of shape {shape}; both ends count from 0")
        if last >= size:
            log.warn(f"{record.place}: the range [{text}] is clipped to the {size} rows that there are")
        slices.append(slice(first, last + 1))
    piece = take_rows(kind, record, slices[0].start, slices[0].stop)
    if len(slices) == 2:
        piece = piece[:, slices[1]].copy()
    if not piece.size:
        piece = piece.reshape((0,) * kind.ndim)
    return ValueRecord(record.key, piece, record.origin, record.line, timing=record.timing)


def shape_of(kind: Array[np.generic], record: Record) -> tuple[int, ...]:
    """The array's shape. If that takes decoding it, `take_rows` does not decode it again."""
    if record.encoding in ARRAY_ENCODINGS or _is_binary_floats(kind, record):
        return kind.describe(record).shape
    return tuple(_decoded(kind, record).shape)


def take_rows(kind: Array[np.generic], record: Record, first: int, end: int | None) -> NDArray[Any]:
    """As `kind.decode(record)[first:end]`, in an array of its own.

    Calls share their work if their records hold the same bytes object, or the same span of one open File.
    """
    try:
        stored = None if record.encoding == VALUE else _stored_rows(kind, record, slice(first, end))
    except KaldiSharError as error:
        raise error.at(record.place) from None
    if stored is None or record.encoding == VALUE:
        return np.array(_decoded(kind, record)[first:end], order="C")
    return np.asarray(kind.decode(StoredRecord(record.key, record.encoding, stored, record.origin, record.line)))


def _is_binary_floats(kind: Array[np.generic], record: Record) -> bool:
    """Whether it is a binary object with the kind's own number of axes."""
    if not isinstance(kind, Floats) or record.encoding != "kaldi":
        return False
    start = head(record.data, 4)
    return start.startswith(BINARY) and start[3:] == kind.token[3:4]


def _stored_rows(kind: Array[np.generic], record: StoredRecord, wanted: slice) -> bytes | None:
    """A payload in the record's encoding that holds only these rows, or None if it cannot be cut."""
    if record.encoding == "npy":
        header, (shape, dtype), fortran, _ = npy.read_header(record.data)
        if fortran or not shape or not isinstance(dtype, str) or not (rows := range(shape[0])[wanted]):
            return None
        shorter = npy.header_for(ArrayInfo((len(rows), *shape[1:]), dtype))
        return shorter + _row_major(record.data, len(header), shape[0], rows)
    if not isinstance(kind, Floats) or not _is_binary_floats(kind, record):
        return None
    header = kind.header_of(record.data)
    shape = kind.parse_header(header)[2].shape
    if not (rows := range(shape[0])[wanted]):
        return None
    if header.startswith(b"\0BCM "):
        body = _column_major(record.data, len(header), shape, rows)
    else:
        body = _row_major(record.data, len(header), shape[0], rows)
    return None if body is None else kind.with_rows(header, len(rows)) + body


def _row_major(payload: Payload, start: int, count: int, rows: range) -> bytes:
    """Some of the `count` rows that fill the payload from `start` on."""
    width = (len(payload) - start) // count
    return bytes(load(slice_of(verified(payload), start + rows.start * width, len(rows) * width)))


def _column_major(payload: Payload, start: int, shape: tuple[int, ...], rows: range) -> bytes | None:
    """The body of a CM matrix: the anchors of all columns, and then a byte for each row of each column."""
    height, cols = shape
    codes = start + compressed.ANCHOR_BYTES * cols
    if isinstance(payload, Span) and not payload.file.is_local:
        return None  # A request for each column would cost more than one for the whole.
    payload = verified(payload)
    if isinstance(payload, Span) and (height - len(rows)) * cols > SMALL:
        read, offset = payload.file.read, payload.offset + codes + rows.start
        columns = b"".join([read(at, len(rows)) for at in range(offset, offset + height * cols, height)])
        if len(columns) == len(rows) * cols:  # If not, the file was cut, and reading it whole gives the error.
            return bytes(load(slice_of(payload, start, codes - start))) + columns
    data = load(payload)
    return bytes(data[start:codes]) + np.ndarray((cols, height), "u1", data, codes)[:, rows.start : rows.stop].tobytes()


def _decoded(kind: Array[np.generic], record: Record) -> Any:
    """The whole array, which must not be changed."""
    global _last_decoded
    if record.encoding == VALUE:
        return record.data
    data = record.data
    source = (weakref.ref(data.file), data.offset, data.size) if isinstance(data, Span) else bytes(data)
    identity, (last_identity, array) = (kind, record.encoding, source), _last_decoded
    if identity != last_identity:
        array = kind.decode(record)
        _last_decoded = identity, array
    return array
