"""One table of a data directory, whose lines are read by position."""

from __future__ import annotations

import hashlib
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from operator import lt

from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.features.segments import parse_segment
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import open_path
from kaldi_shar.support import settings
from kaldi_shar.support.skips import Skips

_BATCH = 4096
_PAGE = 64
_ONE_WORD = ("utt2spk", "spk2gender")
_PLAIN_LINES = {  # Batches that match need no check line by line.
    "segments": re.compile(rb"(?:\S+ \S+ [0-9]{1,9}(?:\.[0-9]+)? [0-9]{1,9}(?:\.[0-9]+)?\n)*"),
    **dict.fromkeys(_ONE_WORD, re.compile(rb"(?:\S+ \S+\n)*")),
}


def ascend(keys: Sequence[bytes]) -> bool:
    return all(map(lt, keys, islice(keys, 1, None)))


def is_sorted_script(path: str) -> bool:
    """Whether each key comes after the one before it."""
    with open_path(path) as reader:
        numbered, keys = lines.numbered_lines(reader), [b""]
        while batch := [line.split(None, 1)[0] for _, line in islice(numbered, _BATCH)]:
            keys = [keys[-1], *batch]
            if not ascend(keys):
                return False
    return True


def check_line(name: str, line: bytes) -> None:
    """Raise if a line of the file `name` cannot be used. Ids and paths are bytes, and all other text is UTF-8."""
    key, *words = line.split()
    if len(key) > settings.limit("KEY"):
        raise settings.over_limit("KEY")
    if b"\0" in line:
        raise DataError("this is binary data, where a line of text belongs; restore the file")
    if name.endswith(".scp"):
        if not words:
            raise DataError("the line needs a key and then a filename; complete or remove it")
    elif name == "segments":
        parse_segment(["", *map(lines.key_text, words)])
    elif name in _ONE_WORD and len(words) != 1:
        raise DataError(f"one word must follow the key, not {len(words)}; correct the line")
    elif name not in ("utt2spk", "spk2utt", "utt2uniq"):
        lines.utf8(b" ".join(words))


def _is_plain(name: str, block: bytes, keys: list[bytes], batch: Sequence[bytes]) -> bool:
    """Whether all the lines of a batch would pass `check_line`. False may also mean that this is not obvious."""
    if b"\0" in block or max(map(len, keys)) > settings.limit("KEY"):
        return False
    if name.endswith(".scp"):
        return all(map(lt, keys, batch))
    if name in _PLAIN_LINES and not _PLAIN_LINES[name].fullmatch(block):
        return False
    if name == "segments":
        words = block.split()
        return all(map(lt, map(float, words[2::4]), map(float, words[3::4])))
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return True


class KeyedFile:
    """`keys` is for joining the files, and is emptied afterwards. So is `refers`, the second word of each line."""

    def __init__(self, path: str, skips: Skips) -> None:
        self.path, self.name = path, os.path.basename(path)
        self.keys: list[bytes] = []
        self.refers: list[bytes] = []
        self.numbers = array("I")  # The number of each line in the file.
        self.rows: Sequence[int] = ()  # For each utterance, the index of its line, or -1.
        self._lines = RowStore()
        self._page: tuple[int, list[tuple[bytes, ...]]] = 0, []  # The last lines read, after the index of the first.
        self._is_script = path.endswith(".scp")
        digest = hashlib.sha256()
        with open_path(path) as reader:
            for block in self._blocks(lines.numbered_lines(reader), skips):
                digest.update(block)
        self.digest = digest.hexdigest()
        self._index = None if ascend(self.keys) else self._first_lines(skips)

    def _blocks(self, numbered: Iterator[tuple[int, bytes]], skips: Skips) -> Iterator[bytes]:
        while entries := list(islice(numbered, _BATCH)):
            batch = [line for _, line in entries]
            block, keys = b"\n".join(batch) + b"\n", [line.split(None, 1)[0] for line in batch]
            if not _is_plain(self.name, block, keys, batch):
                entries = [entry for entry in entries if self._is_usable(*entry, skips)]
                batch = [line for _, line in entries]
                block, keys = b"".join(line + b"\n" for line in batch), [line.split(None, 1)[0] for line in batch]
            self.keys += keys
            if self.name in ("segments", "utt2spk"):
                shared: dict[bytes, bytes] = {}
                self.refers += [shared.setdefault(word := line.split(None, 2)[1], word) for line in batch]
            self.numbers.extend([number for number, _ in entries])
            self._lines.extend(batch)
            yield block

    def _is_usable(self, number: int, line: bytes, skips: Skips) -> bool:
        try:
            check_line(self.name, line)
        except KaldiSharError as error:
            skips.add(error.at(place(self.path, lines.key_text(line.split(None, 1)[0]), number)))
            return False
        return True

    def _first_lines(self, skips: Skips) -> dict[bytes, int]:
        index: dict[bytes, int] = {}
        for row, key in enumerate(self.keys):
            if (first := index.setdefault(key, row)) != row:
                where = place(self.path, lines.key_text(key), self.numbers[row])
                skips.add(repeated_key().at(f"{where} (and line {self.numbers[first]})"))
        return index

    def sorted_keys(self) -> list[bytes]:
        return self.keys if self._index is None else sorted(self._index)

    def join(self, keys: Sequence[bytes | None]) -> None:
        """Note the line that each utterance has, given the key that it has in this file."""
        if self._index is None and keys == self.keys:
            self.rows = range(len(keys))
        else:
            index = self._index or dict(zip(self.keys, range(len(self.keys)), strict=True))
            self.rows = array("q", map(index.get, keys, repeat(-1)))  # type: ignore[arg-type]

    def lacking(self) -> list[int]:
        """The positions of the utterances that have no line."""
        return [] if isinstance(self.rows, range) else [at for at, row in enumerate(self.rows) if row < 0]

    def unused(self) -> list[tuple[bytes, int]]:
        """The key and number of each line that no utterance has."""
        if isinstance(self.rows, range):
            return []
        used, rows = set(self.rows), self._index.values() if self._index else range(len(self.keys))
        return [(self.keys[row], self.numbers[row]) for row in rows if row not in used]

    def forget_keys(self) -> None:
        self.keys, self.refers, self._index = [], [], None

    def entry(self, position: int) -> tuple[bytes, ...] | None:
        """The key of an utterance's line, and the rest of it."""
        row = self.rows[position]
        if row < 0:
            return None
        first, page = self._page
        if not first <= row < first + len(page):
            # Lines are read ahead only while they are asked for in order.
            read = next(self._lines.batches(row, _PAGE if row == first + len(page) else 1))
            first, page = self._page = row, [(*line.split(None, 1), b"")[:2] for line in read]
        return page[row - first]

    def value(self, position: int) -> bytes | None:
        """Words get one space between them, except in a script."""
        entry = self.entry(position)
        if entry is None:
            return None
        return entry[1] if self._is_script else b" ".join(entry[1].split())

    def line_number(self, position: int) -> int:
        return self.numbers[self.rows[position]]
