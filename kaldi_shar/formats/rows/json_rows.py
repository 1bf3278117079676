"""The objects of a JSON Lines or JSON file, gzipped or not."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, islice

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError, located
from kaldi_shar.formats.rows.columns import is_usual
from kaldi_shar.streams import lines
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import Reader, open_path
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.zipped import unzipped
from kaldi_shar.support import advice
from kaldi_shar.support.skips import Skips


def as_text(raw: Reader, name: str) -> Reader:
    """The reader unzipped, and past any byte order mark."""
    try:
        reader = unzipped(raw)
        lines.start_text(reader)
    except KaldiSharError as error:
        raise error.at(name) from None
    return reader


@contextmanager
def encoding_as_remedy() -> Iterator[None]:
    """For the formats that have the option `encoding=`."""
    try:
        yield
    except lines.NotUtf8 as error:
        raise DataError(f"{error}, or name the encoding, as in {advice.options(encoding=error.likeliest)}") from None


def json_rows(reader: Reader, name: str, skips: Skips, noun: str = "row") -> Generator[tuple[str, object], None, None]:
    """Each value with its place in the file: "line 3", or in one JSON document the `noun` and a number."""
    start = reader.peek(4096).lstrip()
    if start.startswith(b"[") or start.partition(b"\n")[0].rstrip() == b"{":
        with located(name):
            document = jsontext.loads(load(reader.rest()))
        yield from _numbered(noun, _rows_in(document))
        return
    numbered = lines.numbered_lines(reader)
    top = list(islice(numbered, 2))
    for number, line in chain(top, numbered):
        try:
            value = jsontext.loads(line)
        except KaldiSharError as error:
            skips.add(error.at(f"{name}, line {number}"))
            continue
        if len(top) == 1 and isinstance(value, dict) and _has_rows_by_id(value):
            yield from _numbered(noun, _rows_in(value))
        else:
            yield f"line {number}", value


def _numbered(noun: str, rows: Iterable[object]) -> Iterator[tuple[str, object]]:
    return ((f"{noun} {number}", row) for number, row in enumerate(rows, 1))


def _has_rows_by_id(document: Mapping[str, object]) -> bool:
    """As SpeechBrain writes them. In one row whose values are all objects, one of them would be the audio."""
    return bool(document) and all(isinstance(row, dict) and not is_usual(key, "audio") for key, row in document.items())


def _rows_in(document: list[object] | dict[str, object]) -> Iterable[object]:
    if isinstance(document, list):
        return document
    if _has_rows_by_id(document):
        return ({"id": key, **row} for key, row in document.items() if isinstance(row, dict))
    return [document]


def first_row(path: str) -> dict[str, object]:
    """To tell what a file holds. Empty if that cannot be seen, or if looking would use up a pipe."""
    if not (os.path.isfile(path) or is_url(path)):
        return {}
    try:
        with open_path(path) as raw, closing(json_rows(as_text(raw, path), path, Skips(False, path))) as rows:
            _, row = next(rows, ("", None))
    except KaldiSharError:
        return {}  # Opening it will give the error.
    return row if isinstance(row, dict) else {}
