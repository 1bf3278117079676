"""Whether a new tar still has the payloads of an old one, and making the old one again from it.

An outline is all of a tar but its payloads: a line for each item, with the names of its two members and its manifest.
"""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator
from itertools import zip_longest

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.formats.shar.read.entries import entries
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.output import FileOutput, Output
from kaldi_shar.streams.spans import Payload, Span, load
from kaldi_shar.streams.tar.archive import Member, TarWriter
from kaldi_shar.streams.zipped_lines import ZippedLines
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.shapes import fits

_SMALL = 4096  # Bytes of payload for each item, as embeddings and alignments have at most.


def _values(tar: ShardFile) -> Iterator[Member | None]:
    return (None if data[0].endswith(".nodata") else data for data, _ in entries(tar))


def has_any(tar: ShardFile) -> bool:
    """False for a tar of placeholders. A damaged one counts as having some."""
    try:
        return any(_values(tar))
    except KaldiSharError:
        return True


def _checksum(payload: Payload) -> int:
    return payload.crc if isinstance(payload, Span) and payload.crc is not None else crc32(load(payload))


def _is_same(old: Member, new: Member | None) -> bool:
    return new is not None and (old[0], len(old[1])) == (new[0], len(new[1])) and _checksum(old[1]) == _checksum(new[1])


def are_all_in(old: ShardFile, new: ShardFile) -> bool:
    """Whether each payload of a tar has the same place in another."""
    try:
        return all(not one or _is_same(one, other) for one, other in zip_longest(_values(old), _values(new)))
    except KaldiSharError:
        return False


def are_small(tar: ShardFile) -> bool:
    return sum((len(value[1]) if value else 0) - _SMALL for value in _values(tar)) <= 0


def is_unchanged(path: str, new: str) -> bool:
    """Whether a new tar has the very bytes of the one that it would replace."""
    return os.path.isfile(path) and filecmp.cmp(path, new, shallow=False)


def write_outline(tar: ShardFile, path: str) -> str:
    """Returns the name of the file."""
    with ZippedLines(FileOutput(path, sync=True)) as output:
        for (name, _), (about, manifest) in entries(tar):
            output.write(jsontext.dumps([name, about, key_text(bytes(load(manifest)))]) + b"\n")
    return os.path.basename(path)


def restore(outline: str, successor: ShardFile, output: Output) -> None:
    """Write the tar that an outline was made of."""
    tar, values = TarWriter(output), _values(successor)
    for _, line in entries(ShardFile(outline, storage="jsonl")):
        row, value = jsontext.loads(line), next(values, None)
        if not (fits(row, (str, str, str)) and (row[0].endswith(".nodata") or (value and value[0] == row[0]))):
            raise DataError(f"{outline} does not fit {successor.path}, so this change cannot be undone")
        tar.add(row[0], (value[1],) if value and value[0] == row[0] else ())
        tar.add(row[1], (key_bytes(row[2]),))
    tar.end()
