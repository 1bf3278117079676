"""Numbers from Kaldi's text forms."""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError
from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    import orjson
    from numpy.typing import NDArray
else:
    orjson = lazy_module("orjson")

_FLOAT = re.compile(rb"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)", re.I)
_INT = re.compile(rb"[-+]?[0-9]{1,30}")
_FLOAT32 = struct.Struct("<f")
INT32_RANGE = range(-(2**31), 2**31)


def _not_a(noun: str, word: bytes) -> DataError:
    shown = word[:30].decode(errors="replace")
    if re.fullmatch(rb"[-+]?[0-9]+,[0-9]+", word):
        return DataError(f"'{shown}' has a comma; write decimals with a point, and separate numbers with spaces")
    if word.startswith(b"["):
        return DataError(f"expected {noun} but found '['; read this with copy-feats, copy-vector or copy-post")
    return DataError(f"'{shown}' is not {noun}; mend it, remove the line if it is a header, or check the table's type")


def parse_int(word: bytes) -> int:
    if not _INT.fullmatch(word):
        raise _not_a("an integer", word)
    if int(word) not in INT32_RANGE:
        raise DataError(f"{word.decode()} does not fit an int32; mend the value")
    return int(word)


def parse_float(word: bytes) -> float:
    if not _FLOAT.fullmatch(word):
        raise _not_a("a number", word)
    value = float(word)
    if abs(value) == float("inf") and b"n" not in word.lower():
        raise DataError(f"{word[:30].decode()} is too large for a float; mend the value")
    return value


def to_float32(value: float) -> float:
    try:
        return float(_FLOAT32.unpack(_FLOAT32.pack(value))[0])
    except (OverflowError, struct.error):
        raise too_large() from None


def too_large() -> DataError:
    return DataError("a value is too large for float32; mend it, or use the Double classes")


def narrowed(array: NDArray[np.number], dtype: str) -> NDArray[np.floating]:
    try:
        with np.errstate(over="raise", invalid="ignore"):
            return array.astype(dtype, copy=False)
    except FloatingPointError:
        raise too_large() from None


def parse_floats(text: bytes, dtype: str) -> tuple[NDArray[np.floating], list[int]]:
    """All the numbers in `text`, and how many stand in each row that has any."""
    rows = [row for row in map(bytes.strip, text.replace(b";", b"\n").split(b"\n")) if row]
    doubles = _parse_tidy(b" ".join(rows)) if len(text) > 256 else None
    if doubles is not None:
        lengths = [row.count(b" ") + 1 for row in rows]
    else:
        words = [row.split() for row in rows]
        lengths = [len(row) for row in words]
        doubles = np.array([parse_float(word) for row in words for word in row], np.float64)
    if dtype == "<f8":
        return doubles, lengths
    # A double that lies halfway between two float32 values may have been rounded there from either side.
    ties = np.flatnonzero(doubles.view(np.int64) & 0x1FFFFFFF == 0x10000000)
    if len(ties):
        from decimal import Decimal

        flat = b" ".join(rows).split()
        for at in ties.tolist():
            side = Decimal(flat[at].decode()).compare(Decimal(doubles[at]))
            doubles[at] = np.nextafter(doubles[at], int(side) * np.inf) if side else doubles[at]
    return narrowed(doubles, dtype), lengths


def _parse_tidy(text: bytes) -> NDArray[np.floating] | None:
    """Numbers as Kaldi prints them are JSON numbers too, and orjson parses those fastest."""
    if text.translate(None, b"0123456789.-+e ") or b"-0 " in text or text.endswith(b"-0"):
        return None
    try:
        numbers = orjson.loads(b"[%s]" % text.replace(b" ", b","))
    except ValueError:
        return None
    return np.frombuffer(bytearray(struct.pack(f"{len(numbers)}d", *numbers)), np.float64)


def parse_ints(text: bytes) -> NDArray[np.int32]:
    if len(text) > 64 and not text.translate(None, b"0123456789 \r\n") and not text.isspace():
        wide = np.fromstring(text, np.int64, sep=" ")
        if wide.max() < 2**31:
            return wide.astype(np.int32)
    return np.array([parse_int(word) for word in text.split()], np.int32)


def parse_int_rows(rows: list[bytes]) -> tuple[NDArray[np.int32], list[int]] | None:
    """The numbers of all rows and each row's count, if they are unsigned, of up to 8 digits, and parted by spaces."""
    text = b" ".join([b" " * 7, *rows, b""])
    codes = np.frombuffer(text, np.uint8)
    digit = codes >= ord("0")
    if codes.max() > ord("9") or np.count_nonzero(digit) + np.count_nonzero(codes == ord(" ")) != len(codes):
        return None
    # For every byte at once: the value of the one, two and four digits that end there. A space counts as 0.
    ones = codes & np.uint8(15)
    twos = (ones[:-1] * np.uint8(10) + ones[1:]) * digit[1:].view(np.uint8)
    two_long = digit[:-1] & digit[1:]
    fours = (twos[:-2] * two_long[2:].view(np.uint8)).astype(np.uint16)
    fours *= np.uint16(100)
    fours += twos[2:]
    four_long = two_long[:-2] & two_long[2:]
    lasts = np.flatnonzero(digit[7:-1] > digit[8:])  # Each number's last digit, counted from byte 7.
    found = fours[4:].take(lasts).astype(np.int32)
    if (four_long[1:] & four_long[:-1]).any():
        if (four_long[5:] & four_long[1:-4] & four_long[:-5]).any():
            return None
        found += (fours.take(lasts) * four_long[4:].take(lasts)).astype(np.int32) * np.int32(10000)
    row_ends = np.cumsum([0, *(len(row) + 1 for row in rows)]) + 1
    return found, np.diff(np.searchsorted(lasts, row_ends)).tolist()
