"""Fitting annotations to one item: its length, its channels, and its place in its recording."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from kaldi_shar.formats.annotations.annotation import Annotation, Cue, at_line
from kaldi_shar.model import manifests
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.supervisions import TOUCH, start_in_recording

_NUMBERED = re.compile(
    r"((speaker|spkr?|spk_id|talker|voice|person|sprecher|locuteur|sp?)[-_ ]?)?([0-9]{1,2}|[A-Z])", re.I
)
_WITHIN_A_NAME = re.compile(r"sp?[a-z]", re.I)  # Such as Su, which is no speaker U.


def speaker_in(recording: str, speaker: str | None) -> str | None:
    """SPEAKER_00, spk1 and A are other people in each recording, so they get its id before them."""
    if speaker and _NUMBERED.fullmatch(speaker) and not _WITHIN_A_NAME.fullmatch(speaker):
        return f"{recording}-{'_'.join(speaker.split())}"
    return speaker


def _check(annotation: Annotation, cue: Cue, cut: CutLine) -> None:
    """Only what the item is known to have is checked. It may have been read without its audio."""
    seconds, channels = cut["duration"], manifests.channels_of(cut.get("channel", 0))
    if seconds and (cue.end > seconds + annotation.slack or (cue.start >= seconds and cue.end > cue.start)):
        fault = f"it runs from {cue.start:g} s to {cue.end:g} s, but {cut['id']} lasts {seconds:g} s"
        raise at_line(
            annotation.path, cue.line, f"{fault}; mend the times, or check that the audio is whole and its own"
        )
    if "recording" in cut and cue.channel is not None and cue.channel not in channels:
        fault = f"it is on channel {cue.channel + 1}, counting from 1, but {cut['id']} has {len(channels)}"
        raise at_line(annotation.path, cue.line, f"{fault}; mend it, or annotate the audio before it is mixed")


def _moved(cue: Cue, seconds: float) -> Cue:
    words = [_moved(word, seconds) for word in cue.words]
    return cue._replace(start=round(cue.start + seconds, 9), end=round(cue.end + seconds, 9), words=words)


def for_whole(annotation: Annotation, cut: CutLine) -> Annotation:
    """For an item whose times it has."""
    for cues in annotation.cues, *annotation.aligned.values():
        for cue in cues:
            _check(annotation, cue, cut)
    return annotation


def for_piece(annotation: Annotation, cut: CutLine) -> Annotation:
    """For an item that was cut from its recording: what lies in it, and counted from its start."""
    start, channels = start_in_recording(cut), manifests.channels_of(cut.get("channel", 0))
    end = start + cut["duration"] if cut["duration"] else math.inf

    def taken(cues: Sequence[Cue], by_middle: bool) -> list[Cue]:
        heard = (cue for cue in cues if cue.channel in (None, *channels))
        if by_middle:
            return [_moved(cue, -start) for cue in heard if start <= (cue.start + cue.end) / 2 < end]
        return [_moved(cue, -start) for cue in heard if min(cue.end, end) - max(cue.start, start) > TOUCH]

    aligned = {unit: taken(cues, by_middle=True) for unit, cues in annotation.aligned.items()}
    return annotation._replace(cues=taken(annotation.cues, by_middle=False), aligned=aligned)
