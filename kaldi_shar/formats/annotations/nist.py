"""Reading NIST's RTTM, STM and CTM, each of whose lines names its recording."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from kaldi_shar.errors import DataError
from kaldi_shar.formats.annotations.annotation import WORD, Annotation, Cue, check_times
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import open_path

NONE = "<NA>"
IGNORED = "IGNORE_TIME_SEGMENT_IN_SCORING"
FORMS = {
    "rttm": "SPEAKER FILE CHANNEL START DURATION <NA> <NA> SPEAKER <NA> <NA>",
    "stm": "FILE CHANNEL SPEAKER START END WORDS",
    "ctm": "FILE CHANNEL START DURATION WORD",
}
_OTHER_TYPES = "SPKR-INFO SEGMENT NOSCORE NO_RT_METADATA NON-LEX NON-SPEECH FILLER EDIT IP SU CB A/P"  # Of RTTM.
_GAPS = ("inter_segment_gap", "intersegment_gap", "excluded_region")  # Speakers who stand for no speech.
_SOUND = re.compile(
    r"<(unk|oov|sil|\w*noise|laugh\w*|music|breath\w*|cough\w*|inaudible|unintelligible)>", re.IGNORECASE
)
_ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")
_TAGS = re.compile(r"(?<=[^\\;]);+[^;].*")  # As in THEY;tag. A semicolon in a word has a backslash before it.
_NO_WORDS = ("@", "<eps>", "<sil>", "!SIL")

Line = tuple[str, bool, Cue]  # A recording, whether this is a word, and the cue. Its channel is the number as written.


def _time(word: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?", word):
        raise DataError(f"'{word:.40}' is no time")
    return float(word.replace(",", "."))


def _channel(word: str) -> int | None:
    """A letter gives a number below 0, since digits may count from 0 or from 1."""
    if word.upper() in (NONE, "NA"):
        return None
    if not re.fullmatch(r"[0-9]{1,4}|[A-Za-z]", word):
        raise DataError(f"'{word:.40}' is no channel such as 1, A or B")
    return int(word) if word.isdigit() else ord("A") - ord(word.upper()) - 1


def _said(words: Iterable[str]) -> str:
    """The first of each set of alternatives."""
    text, count = " ".join(words), 1
    for _ in range(8):  # They may be nested.
        if count:
            text, count = _ALTERNATIVES.subn(lambda found: f" {found[1].strip(' _').removeprefix('@')} ", text)
    return " ".join(_TAGS.sub("", word).replace("\\;", ";") for word in text.split())


def _check_count(words: Sequence[str], least: int, most: float) -> None:
    if not least <= len(words) <= most:
        raise DataError(f"the line has {len(words)} field(s)")


def _of_rttm(words: Sequence[str], line: int) -> Line | None:
    kind = words[0].upper()
    if kind in _OTHER_TYPES.split():
        return None
    _check_count(words, 8, 10)
    if kind not in ("SPEAKER", "LEXEME"):
        raise DataError(f"'{words[0]:.40}' is no type of line")
    if len(words) > 8 and words[8].upper() != NONE:
        _time(words[8])  # A confidence, and not the rest of a name with a space in it.
    start, speaker = _time(words[3]), None if words[7].upper() == NONE else words[7]
    text = _said(words[5:6]).replace("_", " ").strip() if kind == "LEXEME" else ""
    cue = Cue(start, start + _time(words[4]), line, text, speaker, _channel(words[2]))
    return (words[1], kind == "LEXEME", cue) if text or (kind == "SPEAKER" and cue.end != start) else None


def _of_stm(words: Sequence[str], line: int) -> Line:
    """A stretch with no words still names its recording."""
    _check_count(words, 5, float("inf"))
    said = words[5:]
    if said and said[0].startswith("<") and said[0].endswith(">") and not _SOUND.fullmatch(said[0]):
        said = said[1:]
    is_ignored = words[2].lower() in _GAPS or any(word.upper() == IGNORED for word in said)
    speaker = None if words[2].upper() == NONE else words[2]
    cue = Cue(_time(words[3]), _time(words[4]), line, "" if is_ignored else _said(said), speaker, _channel(words[1]))
    if cue.text and cue.start == cue.end:
        raise DataError("it has words but no length")
    return words[0], False, cue


def _of_ctm(words: Sequence[str], line: int) -> Line:
    _check_count(words, 5, 8)
    start, text = _time(words[2]), "" if words[4] in _NO_WORDS else _said(words[4:5])
    score = _time(words[5]) if len(words) > 5 and words[5].upper() not in (NONE, "NA") else None
    return words[0], True, Cue(start, start + _time(words[3]), line, text, None, _channel(words[1]), score)


_READERS: dict[str, Callable[[Sequence[str], int], Line | None]] = {"rttm": _of_rttm, "stm": _of_stm, "ctm": _of_ctm}


def _split_lines(path: str, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    with open_path(path) as reader:
        for number, line in lines.numbered_lines(lines.recoded(reader, encoding) if encoding else reader):
            if not line.startswith((b";;", b"#")):
                try:
                    yield number, [lines.utf8(word) for word in line.split()]
                except DataError as error:
                    raise error.at(f"{path}, line {number}") from None


def read_lines(path: str, ending: str, encoding: str | None) -> Iterator[Line]:
    """Of a CTM's alternatives, only the first is taken."""
    is_alternative = False
    for number, words in _split_lines(path, encoding):
        if ending == "ctm" and len(words) > 4 and words[4] in ("<ALT_BEGIN>", "<ALT>", "<ALT_END>"):
            is_alternative = words[4] == "<ALT>"
        elif not is_alternative:
            try:
                line = _READERS[ending](words, number)
            except DataError as error:
                remedy = f"write it as {FORMS[ending]}, with spaces between the fields and none inside them"
                raise DataError(f"{error}; {remedy}").at(f"{path}, line {number}") from None
            if line:
                check_times(path, number, line[2].start, line[2].end)
                yield line


def annotation_of(path: str, ending: str, found: Iterable[tuple[bool, Cue]], counts_from_0: bool) -> Annotation:
    """From the lines of one recording. Channels count from 1, unless any line of the file has a 0, as Lhotse's do."""
    annotation, words = Annotation(path, [], {}), []
    for is_word, cue in found:
        if cue.channel is not None:
            cue = cue._replace(channel=-cue.channel - 1 if cue.channel < 0 else cue.channel - (not counts_from_0))
        if is_word and cue.text:
            words.append(cue)
        elif not is_word and (cue.text or ending == "rttm"):
            annotation.cues.append(cue)
    return annotation._replace(aligned={WORD: words} if words else {})
