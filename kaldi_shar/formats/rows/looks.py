"""What the name and the values of a column look like. Guesses about columns are made and checked with these."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal

from kaldi_shar.codecs.extensions import encoding_of, is_video

Look = Literal["nothing", "numbers", "file names", "ids", "single words", "sentences", "lists or objects"]

_FILE = re.compile(r"(\S+|.*[/\\].*)\.[A-Za-z][A-Za-z0-9]{1,7}")
_NUMBER = re.compile(r"[-+]?[0-9][-0-9.,:eE+ ]*")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=[a-z]{3})(?=(time|secs?|seconds|samples?|pos)$))")
_LETTER = re.compile(r"[^\W\d_]")
_TWO_LETTERS = re.compile(r"[^\W\d_][^\s\d_]")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between their words. Names there are short.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff]{12}|[\u3001-\u9fff\uff01-\uff1f]{5}")


def plain_name(column: str) -> str:
    """A heading as it is compared: `Speaker ID` is `speaker_id`."""
    return re.sub(r"[\s-]+", "_", column.strip()).lower()


def words_of(column: str) -> set[str]:
    """The words of a heading such as `begin_time`, `startMs`, `endtime` or `End (s)`."""
    return set(re.findall(r"[a-z0-9]+", _WORD_BREAK.sub(" ", column).lower()))


def names_audio(value: object) -> bool:
    """Whether a cell is the name of an audio file, or a list of them."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(one, str) and names_audio(one) for one in value)
    if not isinstance(value, str) or "." not in value:
        return False
    path = value.strip(' "').partition("?")[0]
    return encoding_of(path) == "audio" or is_video(path)


def filled(values: Iterable[object]) -> list[object]:
    return [value for value in values if value is not None and value != ""]


def _look_of_one(value: object) -> Look:
    if isinstance(value, list | dict):
        return "lists or objects"
    text = str(value).strip()
    if not isinstance(value, str) or _NUMBER.fullmatch(text):
        return "numbers"
    if names_audio(text) or _FILE.fullmatch(text):
        return "file names"
    words = [word for word in text.split() if _LETTER.search(word)]
    if (len(words) > 1 and _TWO_LETTERS.search(text)) or _UNSPACED.search(text):
        return "sentences"
    return "ids" if re.search(r"[0-9_]", text) and " " not in text else "single words"


def look_of(values: Iterable[object]) -> Look:
    """What most of a column's values are. A third is enough for sentences, since people also say just "yes"."""
    counts = Counter(map(_look_of_one, filled(values)))
    if not counts:
        return "nothing"
    return "sentences" if 3 * counts["sentences"] >= counts.total() else counts.most_common(1)[0][0]


def repeats_more(values: Collection[object], others: Collection[object]) -> bool:
    """Whether a column's values come back more often than another's, as speakers do beside what they say."""
    return _variety(values) < 0.75 * _variety(others)


def _variety(values: Collection[object]) -> float:
    present = filled(values)
    return len(set(map(str, present))) / len(present) if present else 0
