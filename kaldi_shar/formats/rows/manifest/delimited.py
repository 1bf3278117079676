"""The cells of a CSV or TSV file, as programs and spreadsheets save them."""

from __future__ import annotations

import csv
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.rows.looks import names_audio
from kaldi_shar.formats.rows.manifest.header import DELIMITERS, OFTEN_UNQUOTED, TOP_LINES, Line, Start, find_start
from kaldi_shar.formats.rows.manifest.sheets import Grid, Sheet
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import Reader
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_LINES_IN_ROW = 200  # The most that quoted line breaks may spread one row over.


def delimited_sheet(reader: Reader, name: str, given: Mapping[str, str], skips: Skips) -> Sheet:
    rest = _numbered_lines(reader, name, skips)
    ahead = list(islice(rest, TOP_LINES))
    top = [line for line in ahead if line[1].strip(DELIMITERS + ' "') not in ("", "sep=")]
    if not top:
        raise DataError(f"{name} has no rows; check the file")
    start = find_start(top, given)
    if start.line != top[0][0]:
        log.info(f"The sheet in {name} starts at line {start.line}; what is above is taken for a title.")
    splitter = _Splitter(deque(line for line in ahead if line[0] >= start.line), rest, start)
    return Sheet(name, splitter.rows(name, skips), start, given, skips)


def _numbered_lines(reader: Reader, name: str, skips: Skips) -> Iterator[Line]:
    """Every line without its end, also the blank ones, which may lie inside a quoted cell."""
    number = 0
    while block := reader.through(b"\n"):
        for line in block.splitlines():
            number += 1
            try:
                text = lines.utf8(line.removeprefix(lines.BOM))
            except KaldiSharError as error:
                skips.add(error.at(f"{name}, line {number}"))
            else:
                yield number, text


class _Splitter:
    """Cuts lines into cells. It tells a quote that encloses a cell from one that is part of a sentence."""

    def __init__(self, ahead: deque[Line], rest: Iterator[Line], start: Start) -> None:
        self._ahead, self._rest, self._delimiter = ahead, rest, start.delimiter
        first = ahead[0][1]
        self._width = len(first.split(start.delimiter))
        # Common Voice and LJSpeech are written with no quoting, so a quote there is part of the sentence.
        self._keeps_quotes = first.startswith("client_id\t") or (start.delimiter == "|" and not first.startswith('"'))

    def rows(self, name: str, skips: Skips) -> Grid:
        is_first = True
        while line := self._next_line():
            try:
                cells = self._cells(line[1])
            except DataError as error:
                skips.add(error.at(f"{name}, line {line[0]}"))
                continue
            if is_first:
                self._width, is_first = len(cells), False
            yield f"line {line[0]}", cells

    def _next_line(self) -> Line | None:
        return self._ahead.popleft() if self._ahead else next(self._rest, None)

    def _cells(self, line: str) -> list[str]:
        """The row that starts with this line. A quoted line break takes in the lines that follow."""
        plain = line.split(self._delimiter)
        is_whole = len(plain) == self._width
        if '"' not in line or (self._keeps_quotes and is_whole and '""' not in line):
            return plain
        taken: list[Line] = []

        def row_lines() -> Iterator[str]:
            yield line + "\n"
            while len(taken) < _LINES_IN_ROW and (following := self._next_line()):
                taken.append(following)
                yield following[1] + "\n"

        try:
            cells = next(csv.reader(row_lines(), delimiter=self._delimiter, strict=True, skipinitialspace=True))
            if not (is_whole and any(self._is_whole_row(text) for _, text in taken)):
                return cells
        except csv.Error:
            pass
        self._ahead.extendleft(reversed(taken))
        if self._delimiter in OFTEN_UNQUOTED and is_whole:
            return plain
        raise DataError('a quote is not closed where its cell ends; quote the whole cell, and write "" inside it')

    def _is_whole_row(self, line: str) -> bool:
        """Whether a line that a quote has taken in is really a row of its own, so that the quote was a stray one."""
        cells = line.split(self._delimiter)
        return len(cells) == self._width and (self._delimiter in OFTEN_UNQUOTED or any(map(names_audio, cells)))
