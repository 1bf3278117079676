"""Writing supervisions as NIST's RTTM, STM and CTM, with the times that they have in their recordings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.formats.annotations.nist import IGNORED, NONE
from kaldi_shar.formats.kaldi_dir.write.utterances import token
from kaldi_shar.model import manifests
from kaldi_shar.model.manifests import CutLine, Supervision
from kaldi_shar.model.supervisions import end_of, start_in_recording, with_alignments_in, words_of
from kaldi_shar.streams.database import scratch_database
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support import advice

_UNKNOWN = "unknown"


class ReferenceLine(NamedTuple):
    """The first three are what NIST's tools want the lines sorted by."""

    recording: bytes
    channel: int
    start: float
    text: bytes


def _escaped(word: object) -> str:
    return token(" ".join(str(word).split())).replace(";", "\\;")


def _rttm(head: str, supervision: Supervision, offset: float, describes_speakers: bool) -> Iterator[tuple[float, str]]:
    speaker, (start, end) = token(supervision.get("speaker", _UNKNOWN)), _rounded(supervision, offset)
    if describes_speakers:
        yield -1, f"SPKR-INFO {head} {NONE} {NONE} {NONE} unknown {speaker} {NONE} {NONE}"
    yield start, f"SPEAKER {head} {start:.3f} {end - start:.3f} {NONE} {NONE} {speaker} {NONE} {NONE}"


def _stm(head: str, supervision: Supervision, offset: float) -> Iterator[tuple[float, str]]:
    """Speech with no transcript must not count as silence. The label keeps a first word such as <unk> a word."""
    words = " ".join(map(_escaped, str(supervision.get("text", IGNORED)).split()))
    speaker, (start, end) = token(supervision.get("speaker", _UNKNOWN)), _rounded(supervision, offset)
    label = "<> " if words.startswith("<") else ""
    yield start, f"{head} {speaker} {start:.3f} {end:.3f} {label}{words}".rstrip()


def _ctm(head: str, supervision: Supervision, offset: float) -> Iterator[tuple[float, str]]:
    words = words_of(supervision)
    if not words and supervision.get("text") != "":
        remedy = f"add them from a CTM with {advice.options(annotations='FILE')}, or list it as stm"
        raise DataError(f"it has no word times; {remedy}")
    for word in words:
        symbol, start, duration = manifests.parts_of(word)
        score = word.get("score") if isinstance(word, dict) else next(iter(word[3:]), None)
        confidence = f" {score:.6f}".rstrip("0").rstrip(".") if isinstance(score, int | float) else ""
        yield offset + start, f"{head} {max(offset + start, 0):.3f} {duration:.3f} {_escaped(symbol)}{confidence}"


def _rounded(supervision: Supervision, offset: float) -> tuple[float, float]:
    return round(max(offset + supervision["start"], 0), 3), round(offset + end_of(supervision), 3)


def lines_of(cut: CutLine, recording: str, form: str, header: bool) -> list[ReferenceLine]:
    """A supervision on several channels is listed on the first. Channels count from 1."""
    found, offset = [], start_in_recording(cut)
    for supervision in cut["supervisions"]:
        channel = min(manifests.channels_of(supervision.get("channel", cut.get("channel", 0)))) + 1
        head = f"{token(recording)} {channel}"
        if form == "rttm":
            lines = _rttm(head, supervision, offset, header)
        else:
            lines = (
                _stm(head, supervision, offset)
                if form == "stm"
                else _ctm(head, with_alignments_in(cut, supervision), offset)
            )
        found += [ReferenceLine(key_bytes(token(recording)), channel, at, key_bytes(f"{line}\n")) for at, line in lines]
    return found


def in_order(lines: Iterable[ReferenceLine]) -> Iterator[bytes]:
    """A line that several overlapping windows have comes once."""
    with scratch_database() as database:
        database.execute("CREATE TABLE lines (recording BLOB, channel INT, start REAL, text BLOB)")
        database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", lines)
        query = "SELECT text FROM lines GROUP BY text ORDER BY recording, channel, start, min(rowid)"
        yield from (text for (text,) in database.execute(query))
