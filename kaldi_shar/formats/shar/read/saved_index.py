"""A file that maps keys to positions, in sorted blocks, so that one look-up reads little of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.shar import directories
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.spans import Span
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.recent import Recent
from kaldi_shar.support.shapes import fits

VERSION = 1
_MAGIC = b"KSHARKEY"
_BLOCK_KEYS = 1024
_MOST_PARSED = 256  # An index with more blocks is searched as text, since few look-ups would meet a parsed one.
_PLAIN_KEY = re.compile(r'(?!:)[^"\\\x00-\x1f\ud800-\udfff]*')  # JSON has one spelling for it, found only as a key.
_POSITION = re.compile(rb"[0-9]{1,19}")
Entry = tuple[str, int, int, int]


def write(output: Output, positions: Iterator[tuple[str, int]], about: Sequence[Entry]) -> None:
    """`positions` come in the order of their keys. `about` lists each cuts file as its name, size, CRC-32 and count."""
    blocks = []
    while block := dict(islice(positions, _BLOCK_KEYS)):
        data = jsontext.dumps(block)
        blocks.append((next(iter(block)), output.size, len(data), crc32(data)))
        output.write(data)
    output.write(directories.ending(jsontext.dumps({"version": VERSION, "about": about, "blocks": blocks}), _MAGIC))


def _search(block: bytes, key: str) -> int | None:
    """The position of a _PLAIN_KEY in a block, without parsing the block."""
    label = b'"%s":' % key.encode()
    start = 0 if block.startswith(label, 1) else block.find(b"," + label)
    digits = _POSITION.match(block, start + 1 + len(label)) if start >= 0 else None
    return int(digits[0]) if digits else None


class SavedIndex:
    """A damaged block raises DataError when it is first needed."""

    def __init__(self, file: File, about: list[Entry], blocks: list[Entry]) -> None:
        self.about = about
        self._file = file
        self._blocks = [Span(file, *place) for _, *place in blocks]
        self._firsts = [block[0] for block in blocks]
        self._recent: Recent[int, dict[str, int]] = Recent(_MOST_PARSED)

    def _load(self, at: int) -> dict[str, int]:
        block = jsontext.loads(self._blocks[at].read())
        if not isinstance(block, dict) or set(map(type, block.values())) != {int}:
            raise DataError("a block of the index holds no positions; run shar-index")
        return block

    def get(self, key: str) -> int | None:
        at = bisect_right(self._firsts, key) - 1
        if at < 0:
            return None
        if len(self._blocks) > _MOST_PARSED and _PLAIN_KEY.fullmatch(key):
            return _search(self._blocks[at].read(), key)
        return self._recent.fetch(at, self._load).get(key)

    def items(self) -> Iterator[tuple[str, int]]:
        """In sorted key order."""
        for at in range(len(self._blocks)):
            yield from self._load(at).items()


def _are_entries(entries: object) -> bool:
    return fits(entries, [(str, int, int, int)]) and all(
        0 <= min(entry[1:]) <= max(entry[1:]) < 2**62 for entry in cast(list[Entry], entries)
    )


def read(opener: Callable[[], File]) -> SavedIndex | None:
    """None if the index is absent, damaged or of another version. It can always be made again."""
    try:
        file = opener()
        directory = jsontext.loads(directories.read(file, _MAGIC))
    except KaldiSharError:
        return None
    if not isinstance(directory, dict) or directory.get("version") != VERSION:
        return None
    if not (_are_entries(directory.get("about")) and _are_entries(directory.get("blocks"))):
        return None
    return SavedIndex(file, list(map(tuple, directory["about"])), list(map(tuple, directory["blocks"])))
