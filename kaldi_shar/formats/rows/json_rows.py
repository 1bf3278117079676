"""The objects of a JSON Lines or JSON file, gzipped or not."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError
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
        yield from ((f"{noun} {number}", value) for number, value in enumerate(_document(reader, name), 1))
        return
    for number, line in lines.numbered_lines(reader):
        try:
            value = jsontext.loads(line)
        except KaldiSharError as error:
            skips.add(error.at(f"{name}, line {number}"))
        else:
            yield f"line {number}", value


def _document(reader: Reader, name: str) -> Iterator[object]:
    """A list of rows, or as SpeechBrain writes them, an object of rows by their ids."""
    try:
        document = jsontext.loads(load(reader.rest()))
    except KaldiSharError as error:
        raise error.at(name) from None
    if isinstance(document, list):
        return iter(document)
    if all(isinstance(row, dict) for row in document.values()):
        return ({"id": key, **row} for key, row in document.items())
    return iter([document])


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
