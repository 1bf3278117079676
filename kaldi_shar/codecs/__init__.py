"""Bytes to values and back. Each value type is one Kind; the other modules are file formats."""
