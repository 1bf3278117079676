"""The items of one shard file in order, unparsed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import orjson

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError, KaldiSharError, ReplacedError
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.model.cut import checked_cut
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.streams import lines
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.zipped import unzipped

NumberedLine = tuple[int, bytes]  # With its number in the file.


def entries(file: ShardFile, strict: bool = True, reads_all: bool = False) -> Iterator[Any]:
    """A file's items, unparsed: numbered lines, or pairs of members."""
    with file.read(strict) as reader:
        try:
            if file.storage == "jsonl":
                yield from lines.numbered_lines(unzipped(reader))
                return
            members = archive.members(reader, need_end=False, reads_all=reads_all)
            for payload in members:
                if (manifest := next(members, None)) is None:
                    raise DataError(f"the tar ends before the manifest of {payload[0]}; restore the shard")
                yield payload, manifest
        except KaldiSharError as error:
            raise error.at(file.path) from None


def readable_count(file: ShardFile) -> int:
    """The number of items before the end of the file, or before the first fault in it."""
    count = 0
    try:
        for _ in entries(file):
            count += 1
    except ReplacedError:
        raise
    except KaldiSharError:
        pass
    return count


def wrong_count(file: ShardFile, found: int, expected: int, key: str = "") -> DataError:
    return DataError(
        f"it has {found} items for {expected} cuts; a shard is truncated or from another set, so restore it"
    ).at(place(file.path, key))


def _json_of(line: bytes) -> object:
    """Looking for integers beyond 64 bits takes a third of the time of `jsontext.loads`, and only `custom` has any."""
    if line.find(b'"custom"') < 0:
        try:
            return orjson.loads(line)
        except ValueError:
            pass
    return jsontext.loads(line)


def _parsed(file: ShardFile, entry: NumberedLine) -> tuple[str, object]:
    try:
        line = _json_of(entry[1])
        if not isinstance(line, dict) or not isinstance(key := line.get("id"), str):
            raise DataError("this is not a cut, as it has no id; restore the file")
    except KaldiSharError as error:
        raise error.at(place(file.path, "", entry[0])) from None
    return key, line


def parse_key(file: ShardFile, entry: NumberedLine) -> str:
    return _parsed(file, entry)[0]


def parse_cut(file: ShardFile, entry: NumberedLine) -> CutLine:
    key, line = _parsed(file, entry)
    try:
        return checked_cut(line)
    except KaldiSharError as error:
        raise error.at(place(file.path, key, entry[0])) from None
