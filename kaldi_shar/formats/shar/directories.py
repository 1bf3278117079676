"""Our own files in a set are runs of blocks, and end with a directory of those. docs/format.md defines the bytes."""

from __future__ import annotations

import struct

from kaldi_shar.streams.files import File
from kaldi_shar.support.checksum import crc32

_TRAILER = struct.Struct("<QI8s")  # The directory's size, its CRC-32, and the mark of the kind of file.


def ending(directory: bytes, mark: bytes) -> bytes:
    """What follows the last block."""
    return directory + _TRAILER.pack(len(directory), crc32(directory), mark)


def read(file: File, mark: bytes) -> bytes:
    """The directory. It is empty if the file is damaged, or of another kind."""
    end = file.size - _TRAILER.size
    if len(trailer := file.read(max(end, 0), _TRAILER.size)) < _TRAILER.size:
        return b""
    size, crc, found = _TRAILER.unpack(trailer)
    directory = file.read(end - size, size) if found == mark and size <= end else b""
    return directory if crc32(directory) == crc else b""
