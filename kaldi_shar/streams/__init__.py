"""Bytes in and out: files, offsets, pipes, URLs and atomic output."""
