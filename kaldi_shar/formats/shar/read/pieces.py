"""A Shar set as several small ones, so that processes can read its cuts side by side with no index and no count."""

from __future__ import annotations

from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.sets.source import Source
from kaldi_shar.support.skips import Skips

_PIECE_BYTES = 1 << 19  # Of cuts as they are stored: several thousand, once unzipped.
_MOST_SHARD_BYTES = 1 << 24  # What is made of one piece is held in memory.


def split(source: Source) -> list[Source] | None:
    """Runs of whole shards. None if a shard is too large, or if the fields do not pair up with the cuts."""
    if not isinstance(source, SharSource):
        return None
    cuts = source.layout.cuts
    try:
        for field in source.layout.fields:
            source.check_paired(field)
    except KaldiSharError:  # It matters only if that field is read.
        return None
    if any(file.size is None or file.size > _MOST_SHARD_BYTES for file in cuts):
        return None
    pieces: list[Source] = []
    start = size = 0
    for end, file in enumerate(cuts, 1):
        size += file.size or 0
        if size >= _PIECE_BYTES or end == len(cuts):
            layout = source.layout.part(slice(start, end))._replace(shrunk=())
            pieces.append(SharSource(layout, Skips(source.skips.permissive, source.name), source.is_corrected))
            start, size = end, 0
    return pieces
