"""Finding a sheet's header, and naming the columns of a sheet that has none."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kaldi_shar.formats.rows.columns import is_usual
from kaldi_shar.formats.rows.looks import filled, look_of, names_audio, plain_name, repeats_more
from kaldi_shar.model.usual_names import USUAL_NAMES

DELIMITERS = "\t|;,"
OFTEN_UNQUOTED = "\t|"  # Scripts join cells with these and quote nothing, and often write no header.
TOP_LINES = 30  # The header must be among these.
_COMPARED = 20  # The rows in which two columns are compared word by word.
_SENTENCE_END = re.compile(r'\w \w+[.?!]"?([,;]|$)')
Line = tuple[int, str]


class Start(NamedTuple):
    """The number of the line at which a sheet starts, whether that is a header, and the delimiter."""

    line: int
    has_header: bool
    delimiter: str


def _likeliest_delimiter(line: str) -> str:
    return next((delimiter for delimiter in DELIMITERS if delimiter in line), ",")


def delimiter_by_audio(line: str) -> str | None:
    """The first delimiter that sets off the name of an audio file."""
    present = [delimiter for delimiter in DELIMITERS if delimiter in line] or [","]
    return next((delimiter for delimiter in present if any(map(names_audio, line.split(delimiter)))), None)


def _loose_cells(line: str) -> list[str]:
    return [plain_name(cell.strip(' "')) for cell in line.split(_likeliest_delimiter(line))]


def find_start(top: Sequence[Line], given: Mapping[str, str]) -> Start:
    """`top` has the first lines that are not blank. The columns that the user has `given` help to find the header."""
    asked = {plain_name(given[role]) for role in USUAL_NAMES if role in given and role != "channel"}
    usual = {name for names in USUAL_NAMES.values() for name in names} | asked

    def usual_names(line: Line) -> int:
        return len(usual.intersection(_loose_cells(line[1])))

    if first_row := next((line for line in top if delimiter_by_audio(line[1])), None):
        above = top[: top.index(first_row)]
        best = max(reversed(above), key=usual_names, default=None)  # Of equally good lines, the last.
        if best and usual_names(best):
            return Start(best[0], True, _likeliest_delimiter(best[1]))
        delimiter = delimiter_by_audio(first_row[1]) or ","
        has_header = bool(above) and delimiter in above[-1][1]
        return Start((above[-1] if has_header else first_row)[0], has_header, delimiter)
    best = max(top, key=usual_names)
    if usual_names(best) > 1:
        return Start(best[0], True, _likeliest_delimiter(best[1]))
    # The rows go by ids. One usual name alone may be a word that was spoken, as in 0001|stop.
    number, text = top[0]
    cells, delimiter = _loose_cells(text), _likeliest_delimiter(text)
    if cells[0] not in usual and re.search("[0-9]", cells[0]):
        return Start(number, False, delimiter)
    names_rows = any(cell in asked or is_usual(cell, "key") or is_usual(cell, "audio") for cell in cells)
    has_sentence = bool(_SENTENCE_END.search(text))
    return Start(number, names_rows or not (has_sentence or delimiter in OFTEN_UNQUOTED), delimiter)


def made_up_header(rows: Sequence[Sequence[str]], width: int, delimiter: str, given: Mapping[str, str]) -> list[str]:
    """Names by what the first rows hold. A column goes by its number if the user calls it so, or if it is unclear."""
    header = [f"column{number}" for number in range(1, width + 1)]
    columns = {at: [row[at] if at < len(row) else "" for row in rows] for at in range(width)}
    columns = {at: cells for at, cells in columns.items() if any(cells)}
    if not columns:
        return header
    audio = next((at for at, cells in columns.items() if 2 * sum(map(names_audio, cells)) > len(filled(cells))), None)
    first = next(iter(columns)) if audio is None else audio
    del columns[first]
    guesses = {first: "id" if audio is None else "audio", **_spoken_columns(columns, delimiter)}
    numbered = {plain_name(column) for column in given.values()}.intersection(header)
    for at, name in guesses.items():
        is_overruled = plain_name(given.get(name, name)) != name or (numbered and name not in ("id", "audio", "text"))
        if header[at] not in numbered and not is_overruled:
            header[at] = name
    return header


def _spoken_columns(columns: Mapping[int, Sequence[str]], delimiter: str) -> dict[int, str]:
    """The transcript among the columns that are left, and in a list of three, the speaker or the normalised text."""
    if len(columns) < 2:
        return dict.fromkeys(columns, "text")
    sentences = [at for at in columns if look_of(columns[at]) == "sentences"]
    if len(columns) == 2 and delimiter == "|":
        middle, last = columns
        is_speaker = last in sentences and repeats_more(columns[middle], columns[last])
        if not is_speaker and _are_alike(columns[middle], columns[last]):
            return {middle: "text", last: "normalized_text"}
        if is_speaker or sentences == [last]:
            return {middle: "speaker", last: "text"}
    if len(sentences) == 1:  # Unless it may be a speaker's full name, beside single words that were said.
        words = [cells for cells in columns.values() if look_of(cells) == "single words"]
        return {} if any(repeats_more(columns[sentences[0]], cells) for cells in words) else {sentences[0]: "text"}
    return {sentences[0]: "text"} if sentences and _are_alike(columns[sentences[0]], columns[sentences[1]]) else {}


def _are_alike(texts: Sequence[str], others: Sequence[str]) -> bool:
    """Whether two columns mostly say the same, as a transcript and its normalised form do."""
    pairs = [pair for pair in zip(texts, others, strict=True) if all(pair)][:_COMPARED]
    return 2 * sum(_is_alike(text.casefold(), other.casefold()) for text, other in pairs) > len(pairs)


def _is_alike(text: str, other: str) -> bool:
    from difflib import SequenceMatcher

    words, other_words = re.findall(r"\w+", text), re.findall(r"\w+", other)
    if len(words) > 1 and len(other_words) > 1 and (words[0] == other_words[0] or words[-1] == other_words[-1]):
        return True
    return SequenceMatcher(None, text[:200], other[:200], autojunk=False).ratio() > 0.6
