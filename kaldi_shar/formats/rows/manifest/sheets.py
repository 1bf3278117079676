"""The rows of a CSV or TSV file, as programs and spreadsheets save them."""

from __future__ import annotations

import csv
from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from kaldi_shar.codecs.extensions import encoding_of, is_video
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.rows.columns import plain_name
from kaldi_shar.model.usual_names import USUAL_NAMES
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import Reader
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_DELIMITERS = "\t|;,"
_OFTEN_UNQUOTED = "\t|"  # Scripts join cells with these and quote nothing, and often write no header.
_TOP_LINES = 30  # The header must be among these.
_LINES_IN_ROW = 200  # The most that quoted line breaks may spread one row over.
_Line = tuple[int, str]


def names_audio(value: object) -> bool:
    if not isinstance(value, str) or "." not in value:
        return False
    path = value.strip(' "').partition("?")[0]
    return encoding_of(path) == "audio" or is_video(path)


def _numbered_lines(reader: Reader, name: str, skips: Skips) -> Iterator[_Line]:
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


def _loose_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip(' "') for cell in line.split(delimiter)]


class Sheet:
    """Finds the delimiter and the header, which may stand below a title or be absent. Iterate for the rows.

    `asked` has the names of columns that the user gave, which help to find the header.
    """

    def __init__(self, reader: Reader, name: str, asked: Collection[str], skips: Skips) -> None:
        self._name, self._skips = name, skips
        self._rest = _numbered_lines(reader, name, skips)
        self._ahead = deque(islice(self._rest, _TOP_LINES))
        self._keeps_quotes = False
        self.header: list[str] = []
        top = [line for line in self._ahead if line[1].strip(_DELIMITERS + ' "') not in ("", "sep=")]
        if not top:
            raise DataError(f"{name} has no rows; check the file")
        usual = {name for names in USUAL_NAMES.values() for name in names} | set(map(plain_name, asked))
        heading, self.delimiter = _find_header(top, lambda cell: plain_name(cell) in usual)
        while self._ahead[0] != (heading or _first_with_audio(top) or top[0]):
            self._ahead.popleft()
        if self._ahead[0] != top[0]:
            log.info(f"The sheet in {name} starts at line {self._ahead[0][0]}; what is above is taken for a title.")
        if heading:
            self.header = self._checked_header(self._cells(self._ahead.popleft()[1]))
        else:
            self.header = _made_up_header(self._ahead[0][1], self.delimiter)
        # Common Voice and LJSpeech are written with no quoting, so a quote there is part of the sentence.
        is_unquoted_corpus = self.header[0] == "client_id" or self.delimiter == "|"
        self._keeps_quotes = is_unquoted_corpus and self.delimiter in _OFTEN_UNQUOTED and not top[0][1].startswith('"')

    def _checked_header(self, cells: list[str]) -> list[str]:
        header = [cell.strip() or f"column{number}" for number, cell in enumerate(cells, 1)]
        spellings = [plain_name(name) for name in header]
        if len(set(spellings)) < len(header):
            twice = next(name for name in spellings if spellings.count(name) > 1)
            raise DataError(f"{self._name} has two columns named {twice}; rename or remove one")
        return header

    def _next_line(self) -> _Line | None:
        return self._ahead.popleft() if self._ahead else next(self._rest, None)

    def _cells(self, line: str) -> list[str]:
        """The row that starts with this line. A quoted line break takes in the lines that follow."""
        plain, width = line.split(self.delimiter), len(self.header)
        if '"' not in line or (self._keeps_quotes and len(plain) == width and '""' not in line):
            return plain
        taken: list[_Line] = []

        def row_lines() -> Iterator[str]:
            yield line + "\n"
            while len(taken) < _LINES_IN_ROW and (following := self._next_line()):
                taken.append(following)
                yield following[1] + "\n"

        try:
            cells = next(csv.reader(row_lines(), delimiter=self.delimiter, strict=True, skipinitialspace=True))
            if not any(self._is_whole_row(text, after_whole_row=len(plain) == width) for _, text in taken):
                return cells
        except csv.Error:
            pass
        self._ahead.extendleft(reversed(taken))
        if self.delimiter in _OFTEN_UNQUOTED and len(plain) == width:
            return plain
        raise DataError('a quote is not closed where its cell ends; quote the whole cell, and write "" inside it')

    def _is_whole_row(self, line: str, after_whole_row: bool) -> bool:
        """Whether a line that a quote has taken in is really a row of its own, so that the quote was a stray one."""
        cells = line.split(self.delimiter)
        if not after_whole_row or len(cells) != len(self.header):
            return False
        return self.delimiter in _OFTEN_UNQUOTED or any(map(names_audio, cells))

    def _row(self, line: str) -> dict[str, str] | None:
        """None for a blank row, and for the header again, as in files that were joined with cat."""
        cells = [cell.strip() for cell in self._cells(line)]
        if not any(cells) or cells == self.header:
            return None
        if any(cells[len(self.header) :]):
            raise DataError(
                f"the row has {len(cells)} cells for {len(self.header)} columns; "
                f"put double quotes around a cell that has {self.delimiter!r} in it"
            )
        return dict(zip(self.header, cells, strict=False))

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        while line := self._next_line():
            try:
                row = self._row(line[1])
            except DataError as error:
                self._skips.add(error.at(f"{self._name}, line {line[0]}"))
            else:
                if row:
                    yield f"line {line[0]}", row


def _likeliest_delimiter(line: str) -> str:
    return next((delimiter for delimiter in _DELIMITERS if delimiter in line), ",")


def _delimiter_by_audio(line: str) -> str | None:
    """The first delimiter that sets off the name of an audio file."""
    present = [delimiter for delimiter in _DELIMITERS if delimiter in line] or [","]
    return next((delimiter for delimiter in present if any(map(names_audio, line.split(delimiter)))), None)


def _first_with_audio(top: list[_Line]) -> _Line | None:
    return next((line for line in top if _delimiter_by_audio(line[1])), None)


def _find_header(top: list[_Line], is_usual: Callable[[str], bool]) -> tuple[_Line | None, str]:
    """The header's line, or None if the sheet has none, and the delimiter."""
    first_row = _first_with_audio(top)
    above = top[: top.index(first_row)] if first_row else top

    def usual_names(line: _Line) -> int:
        return sum(map(is_usual, set(_loose_cells(line[1].lower(), _likeliest_delimiter(line[1])))))

    # Of equally good lines, the one next to the first row wins, or else the first.
    best = max(reversed(above) if first_row else above, key=usual_names, default=None)
    if best and usual_names(best) >= (1 if first_row or best == top[0] else 2):
        return best, _likeliest_delimiter(best[1])
    if not first_row:
        delimiter = _likeliest_delimiter(top[0][1])
        return None if delimiter in _OFTEN_UNQUOTED else top[0], delimiter
    delimiter = _delimiter_by_audio(first_row[1]) or ","
    return above[-1] if above and delimiter in above[-1][1] else None, delimiter


def _made_up_header(line: str, delimiter: str) -> list[str]:
    """For `PATH,TEXT` in either order, and for LJSpeech's `ID|TEXT|NORMALIZED`. Other columns go by their numbers."""
    cells = _loose_cells(line.rstrip(delimiter), delimiter)
    if not any(map(names_audio, cells)) and len(cells) <= (3 if delimiter == "|" else 2):
        return ["id", "text", "normalized_text"][: max(len(cells), 2)]
    if len(cells) <= 2:
        return ["audio", "text"] if names_audio(cells[0]) else ["text", "audio"]
    return [f"column{number}" for number in range(1, len(cells) + 1)]
