"""What an annotation file says of one recording, in any format."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import webencodings

from kaldi_shar.errors import DataError
from kaldi_shar.model.segments import MOST_OVERSHOOT
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.spans import load
from kaldi_shar.support import advice, settings

WORD = "word"  # Lhotse's name for an alignment of words.
_LONGEST = 1e7  # Seconds.
_BINARY = re.compile("[\x00-\x08]")


class Cue(NamedTuple):
    """A stretch of a recording: a subtitle, a speaker's turn, a word or a phone.

    Attributes:
        line: Where it stands in its file.
        channel: It counts from 0. None is all of them.
        words: The times of its own words.
    """

    start: float
    end: float
    line: int
    text: str = ""
    speaker: str | None = None
    channel: int | None = None
    score: float | None = None
    words: Sequence[Cue] = ()


class Annotation(NamedTuple):
    """`cues` become supervisions, and what is `aligned` their alignments, by the name of the unit.

    `slack` is by how many seconds they may outlast the audio.
    """

    path: str
    cues: list[Cue]
    aligned: dict[str, list[Cue]]
    slack: float = MOST_OVERSHOOT


def at_line(path: str, line: int, fault: str) -> DataError:
    return DataError(fault).at(f"{path}, line {line}")


def check_times(path: str, line: int, start: float, end: float) -> None:
    if not (math.isfinite(start) and -MOST_OVERSHOOT <= start <= end < _LONGEST):
        raise at_line(path, line, f"{start:g} s to {end:g} s is no stretch of a recording; mend the times")


def text_in(path: str, encoding: str | None) -> str:
    """A whole file with \\n between its lines. A byte order mark wins over `encoding`, as Praat writes both kinds."""
    with open_path(path) as reader:
        if len(data := reader.rest()) > settings.limit("LINE"):
            raise settings.over_limit("LINE", len(data)).at(path)
    fallback = webencodings.Encoding(encoding or "utf-8", codecs.lookup(encoding or "utf-8"))
    try:
        text: str = webencodings.decode(bytes(load(data)), fallback, errors="strict")[0]
    except UnicodeError as error:
        remedy = f"name its encoding, as in {advice.options(encoding='cp1252')}"
        raise DataError(f"the text is not {getattr(error, 'encoding', encoding)}; {remedy}").at(path) from None
    if _BINARY.search(text):
        remedy = f"save it as text, or name its encoding, as in {advice.options(encoding='utf-16-le')}"
        raise DataError(f"this is binary data; {remedy}").at(path)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
