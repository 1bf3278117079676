"""An ordinary gzip file of lines, whose header lists flush points so that one line can be read alone.

docs/format.md defines the bytes.
"""

from __future__ import annotations

import struct
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable

from kaldi_shar.errors import DataError
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.spans import Payload, load
from kaldi_shar.streams.zipped import Zipped
from kaldi_shar.support import settings
from kaldi_shar.support.checksum import crc32

_MAGIC = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff"  # Deflate, an extra field, no time, any system.
_HEADER = struct.Struct("<10sH2sH")  # Magic, the extra field's size, and the id and size of its one subfield.
_SUBFIELD = b"KL"
_BLOCK = struct.Struct("<III")  # Compressed size, lines, CRC-32 of the text.
_TRAILER = struct.Struct("<2sII")  # An empty last block of deflate, then gzip's CRC-32 and size.
_BLOCK_BYTES, _BLOCK_LINES = 4096, 32
_MEMBER_BLOCKS = 5000  # An extra field holds 65,535 bytes.
_MEMBER_BYTES = 1 << 23

Read = Callable[[int, int], bytes]


class ZippedLines(Zipped):
    """Each `write` is one whole line that is not blank. A member waits in memory until its header is known."""

    def __init__(self, inner: Output) -> None:
        super().__init__(inner)
        self._state = zlib.compressobj(6, zlib.DEFLATED, -zlib.MAX_WBITS)
        self._lines = 0
        self._start_member()

    def _start_member(self) -> None:
        self._table, self._deflated = bytearray(), bytearray()
        self._crc = self._text_size = 0

    def write(self, data: Payload) -> None:
        if self._lines >= _BLOCK_LINES or len(self._pending) >= _BLOCK_BYTES:
            self._end_block()
            if len(self._table) >= _MEMBER_BLOCKS * _BLOCK.size or len(self._deflated) >= _MEMBER_BYTES:
                self._end_member()
        self._pending += load(data)
        self._lines += 1
        self.size += len(data)

    def flush(self) -> None:
        """Nothing can be sent before the member ends."""

    def _end_block(self) -> None:
        text, self._pending, self._lines = self._pending, bytearray(), 0
        deflated = self._state.compress(text) + self._state.flush(zlib.Z_FULL_FLUSH)
        self._table += _BLOCK.pack(len(deflated), text.count(b"\n"), crc32(text))
        self._deflated += deflated
        self._crc = crc32(text, self._crc)
        self._text_size += len(text)

    def _end_member(self) -> None:
        table = self._table + crc32(self._table).to_bytes(4, "little")
        self._inner.write(_HEADER.pack(_MAGIC, len(table) + 4, _SUBFIELD, len(table)) + table)
        self._inner.write(self._deflated + _TRAILER.pack(b"\x03\0", self._crc, self._text_size % 2**32))
        self._start_member()

    def finish(self) -> None:
        if self._pending:
            self._end_block()
        self._end_member()
        self._inner.finish()


class LineBlocks:
    """The numbered lines of such a file by position. Each fetch inflates one block, and checks its CRC."""

    def __init__(self, name: str, read: Read, blocks: array[int], firsts: array[int]) -> None:
        self.read = read
        self._name = name
        self._blocks = blocks  # The offset, size and CRC of each block in turn.
        self._firsts = firsts  # The position of each block's first line, and at the end the number of lines.
        self._most = settings.limit("LINE") + _BLOCK_BYTES

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, at: int) -> tuple[int, bytes]:
        block = bisect_right(self._firsts, at) - 1
        offset, size, crc = self._blocks[3 * block : 3 * block + 3]
        try:
            text = zlib.decompressobj(-zlib.MAX_WBITS).decompress(self.read(offset, size), self._most + 1)
        except zlib.error:
            text = b""
        place = at - self._firsts[block]
        lines = text.split(b"\n", place + 1)
        if len(text) > self._most:
            raise settings.over_limit("LINE").at(f"{self._name}, line {at + 1}")
        if crc32(text) != crc or len(lines) != place + 2:
            raise DataError("the gzip data is damaged; restore the file").at(f"{self._name}, line {at + 1}")
        return at + 1, lines[place]


def _table_at(read: Read, offset: int) -> bytes | None:
    """The list of blocks in the header of the member at `offset`, if it has a valid one."""
    magic, extra, subfield, size = _HEADER.unpack(read(offset, _HEADER.size).ljust(_HEADER.size))
    if (magic, extra, subfield) != (_MAGIC, size + 4, _SUBFIELD):
        return None
    data = read(offset + _HEADER.size, size)
    table = data[:-4]
    is_valid = len(table) % _BLOCK.size == 0 and data[-4:] == crc32(table).to_bytes(4, "little")
    return table if is_valid else None


def line_blocks(name: str, read: Read, size: int) -> LineBlocks | None:
    """None unless the flush points describe all `size` bytes of the file. It must then be read in order."""
    blocks, firsts, offset = array("Q"), array("Q", [0]), 0
    while offset < size:
        if (table := _table_at(read, offset)) is None:
            return None
        offset += _HEADER.size + len(table) + 4
        for length, lines, crc in _BLOCK.iter_unpack(table):
            blocks.extend((offset, length, crc))
            firsts.append(firsts[-1] + lines)
            offset += length
        offset += _TRAILER.size
    return LineBlocks(name, read, blocks, firsts) if offset == size else None
