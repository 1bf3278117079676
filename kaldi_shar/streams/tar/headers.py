"""Tar headers. We write ustar, with PAX only for a long name, and read GNU's extensions as well."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from kaldi_shar.errors import DataError

BLOCK = 512
ZERO_BLOCK = bytes(BLOCK)
END_MARKER = 2 * ZERO_BLOCK
_OWNER = b"0000644\0" + 2 * b"0000000\0"
_TIME = b"00000000000\0"
_TAIL = (bytes(100) + b"ustar\x0000").ljust(BLOCK - 157, b"\0")
_FIXED_SUM = sum(_OWNER + _TIME + b" " * 8 + _TAIL)


class Header(NamedTuple):
    name: bytes
    size: int
    type: bytes
    link: bytes


def build(name: bytes, size: int, kind: bytes = b"0") -> bytes:
    if len(name) > 100:
        body = b" path=" + name + b"\n"
        length = len(body) + len(str(len(body) + len(str(len(body)))))
        record = b"%d%s" % (length, body)
        short = name[-100:].decode(errors="ignore").lstrip("/.").encode()
        return build(b"PaxHeader", len(record), b"x") + record + padding(len(record)) + build(short, size)
    length_field = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11, "big")
    # The low half of an Adler-32 that starts at 0 is the sum of the bytes, and is faster to get than sum().
    total = _FIXED_SUM + (zlib.adler32(name + length_field + kind, 0) & 0xFFFF)
    return b"%s%s%s%s%06o\0 %s%s" % (name.ljust(100, b"\0"), _OWNER, length_field, _TIME, total, kind, _TAIL)


def padding(size: int) -> bytes:
    return ZERO_BLOCK[: -size % BLOCK]


def parse(block: bytes) -> Header | None:
    """None if the block is not a header."""
    try:
        stored = int(block[148:156].strip(b" \0"), 8)
        size = (
            int.from_bytes(block[125:136], "big")
            if block[124] == 0x80
            else int(block[124:136].strip(b" \0") or b"0", 8)
        )
    except (ValueError, IndexError):
        return None
    # The low half of an Adler-32 is the sum of the bytes plus one, and much faster to get than sum().
    total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[148:156]) + 8 * 32
    if (total - stored) % 65521 or size < 0 or len(block) < BLOCK:
        return None
    name = block[:100].partition(b"\0")[0]
    if block[345] and block[257:263] == b"ustar\0":
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    return Header(name, size, block[156:157], block[157:257].partition(b"\0")[0] if block[157] else b"")


def parse_pax(data: bytes) -> dict[bytes, bytes]:
    records = {}
    at = 0
    while at < len(data) and data[at]:
        digits = data[at : at + 12].partition(b" ")[0]
        if not digits.isdigit() or not len(digits) + 2 < int(digits) <= len(data) - at:
            raise DataError("a PAX header is damaged; restore the tar")
        key, _, value = data[at + len(digits) + 1 : at + int(digits) - 1].partition(b"=")
        records[key] = value
        at += int(digits)
    if not records.get(b"size", b"0")[:19].isdigit() or len(records.get(b"size", b"")) > 19:
        raise DataError("a PAX header is damaged; restore the tar")
    return records
