"""CRC-32. ISA-L's is about four times as fast as zlib's, but has no wheel for some machines."""

try:
    from isal.isal_zlib import crc32
except ImportError:
    from zlib import crc32  # type: ignore[assignment,unused-ignore]

__all__ = ["crc32"]
