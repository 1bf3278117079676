"""Putting a recording's annotations together as supervisions: transcripts, speakers' turns, and aligned units."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import cast

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.annotations.annotation import WORD, Annotation, Cue
from kaldi_shar.formats.annotations.fitting import for_piece, for_whole, speaker_in
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import Aligned, CutLine, Supervision
from kaldi_shar.model.segments import key_of_piece
from kaldi_shar.model.side_tables import recording_of
from kaldi_shar.model.supervisions import (
    Stretch,
    clipped,
    in_windows,
    is_word_unit,
    letters_of,
    overlapping,
    shared_seconds,
    start_in_recording,
    stretch_of,
    with_alignments_in,
)
from kaldi_shar.support import advice, log

_TEXT, _SPEAKERS = "transcript", "speakers"
_PAUSE = 0.5  # Words that no supervision has make one for each run, which a pause of so many seconds ends.
_SILENCES = ("sil", "sp", "spn", "pau", "h#")


def _layers(annotations: Sequence[Annotation], key: str) -> tuple[list[Cue], list[Cue], dict[str, list[Cue]]]:
    """The transcript, the speakers' turns and the aligned units. Each comes from one file."""
    cues: dict[str, list[Cue]] = {_TEXT: [], _SPEAKERS: []}
    aligned: dict[str, list[Cue]] = {}
    given: dict[str, str] = {}
    for annotation in annotations:
        layers = [WORD if is_word_unit(unit) else unit for unit in annotation.aligned]
        if annotation.cues:
            layers.append(layer := _TEXT if annotation.cues[0].text else _SPEAKERS)
            cues[layer] = sorted(annotation.cues, key=_stretch)
        for layer in layers:
            if (other := given.setdefault(layer, annotation.path)) != annotation.path:
                raise UsageError(f"{other} and {annotation.path} both give {key} its {layer}; drop one annotations=")
        aligned |= {unit: sorted(spans, key=_stretch) for unit, spans in annotation.aligned.items()}
    return cues[_TEXT], cues[_SPEAKERS], aligned


def _stretch(cue: Cue) -> Stretch:
    return cue.start, cue.end


def _aligned(cues: Iterable[Cue]) -> list[Aligned]:
    return [cast(Aligned, [cue.text, cue.start, round(cue.end - cue.start, 9), cue.score]) for cue in cues]


def _may_share(supervision: Supervision, cue: Cue) -> bool:
    """Whether a cue is on the supervision's channel. One that has none is on all."""
    return cue.channel is None or cue.channel in manifests.channels_of(supervision.get("channel", cue.channel))


def _reach(supervision: Supervision) -> Stretch:
    """The label of a whole item has no length until the audio is read."""
    return stretch_of(supervision) if supervision["duration"] else (supervision["start"], math.inf)


class _Builder:
    def __init__(self, item: Item) -> None:
        self._cut, self._recording = cut_in(item), recording_of(item)
        self.supervisions: list[Supervision] = []
        self._ids: set[str] = set()

    def add(self, cue: Cue) -> Supervision:
        stem = key_of_piece(self._recording, max(start_in_recording(self._cut) + cue.start, 0), cue.end - cue.start)
        name = next(name for n in count(1) if (name := f"{stem}-{n}" if n > 1 else stem) not in self._ids)
        self._ids.add(name)
        one: Supervision = {"id": name, "recording_id": self._recording, "start": cue.start}
        one["duration"] = round(cue.end - cue.start, 9)
        manifests.set_key(one, "channel", cue.channel)
        manifests.set_key(one, "text", cue.text or None)
        manifests.set_key(one, "speaker", speaker_in(self._recording, cue.speaker))
        manifests.set_key(one, "alignment", {WORD: _aligned(cue.words)} if cue.words else None)
        self.supervisions.append(one)
        return one

    def name_speakers(self, turns: Sequence[Cue]) -> None:
        """Each supervision gets the speaker who talks longest in it."""
        self.supervisions.sort(key=stretch_of)
        found = overlapping(list(map(_stretch, turns)), map(_reach, self.supervisions))
        for supervision, numbers in zip(self.supervisions, found, strict=True):
            talking: Counter[str] = Counter()
            for turn in (turns[number] for number in numbers):
                if turn.speaker and _may_share(supervision, turn):
                    talking[turn.speaker] += round(1000 * shared_seconds(_stretch(turn), _reach(supervision)))
            if talking := +talking:
                supervision["speaker"] = speaker_in(self._recording, talking.most_common(1)[0][0])

    def _fit(self, supervision: Supervision, cue: Cue) -> float:
        """How much of a unit lies in a supervision. Below 0, it does not belong there."""
        speaker, own = speaker_in(self._recording, cue.speaker), supervision.get("speaker")
        if not _may_share(supervision, cue) or (speaker and own and speaker != own):
            return -1
        seconds = round(shared_seconds(_stretch(cue), _reach(supervision)), 6)
        return seconds if seconds > 0 or cue.start == cue.end else -1

    def align(self, unit: str, cues: Sequence[Cue]) -> list[Cue]:
        """Give each unit to the supervision that has most of it, and return those that none has."""
        own, left = sorted(self.supervisions, key=stretch_of), []
        taken: dict[int, list[Cue]] = {}
        for cue, numbers in zip(cues, overlapping(list(map(_reach, own)), map(_stretch, cues)), strict=True):
            # Of two that have all of it, the shorter is an interjection of someone else.
            best = max(numbers, key=lambda at: (self._fit(own[at], cue), own[at]["duration"]), default=None)
            if best is None or self._fit(own[best], cue) < 0:
                left.append(cue)
            else:
                taken.setdefault(best, []).append(cue)
        for at, spans in taken.items():
            is_words = is_word_unit(unit)
            others = {
                name: old for name, old in own[at].get("alignment", {}).items() if not (is_words and is_word_unit(name))
            }
            own[at]["alignment"] = others | {unit: _aligned(spans)}
            if is_words and "text" not in own[at]:
                own[at]["text"] = " ".join(cue.text for cue in spans)
        return left

    def add_runs(self, unit: str, words: Sequence[Cue]) -> None:
        for run in _runs(words):
            whole = run[0]._replace(end=max(word.end for word in run), text=" ".join(word.text for word in run))
            self.add(whole._replace(end=max(whole.end, whole.start + 0.01)))["alignment"] = {unit: _aligned(run)}


def _runs(words: Sequence[Cue]) -> Iterator[list[Cue]]:
    runs: dict[tuple[int | None, str | None], list[Cue]] = {}
    for word in words:
        run = runs.setdefault((word.channel, word.speaker), [])
        if run and word.start - run[-1].end >= _PAUSE - timing.SAME_TIME:
            yield run[:]
            run.clear()
        run.append(word)
    yield from runs.values()


def _finished(supervisions: list[Supervision], old: CutLine, is_piece: bool) -> list[Supervision]:
    """They end with the item, and have the labels that it had as a whole."""
    labels = {name: manifests.own_value(old, name) for name in ("speaker", "language", "gender")}
    has_other_speakers = any(one.get("speaker") not in (None, labels["speaker"]) for one in supervisions)
    for one in supervisions:
        one.setdefault("channel", old.get("channel", 0))
        for name, value in labels.items():
            if name not in one and (name == "language" or not has_other_speakers):
                manifests.set_key(one, name, value)
    whole = 0, old["duration"] or math.inf
    if is_piece:
        return next(in_windows(supervisions, [whole]))
    return [
        one if one["start"] >= 0 and stretch_of(one)[1] <= whole[1] else clipped(one, whole)
        for one in sorted(supervisions, key=stretch_of)
    ]


def _check_same_words(text: object, cues: Sequence[Cue], path: str) -> None:
    if text and letters_of(text) != letters_of("".join(cue.text for cue in cues)):
        raise DataError(
            f"its transcript has other words than {path}; take the latter with {advice.options(annotations=path)} "
            f"or a pattern for all such files, or keep the transcript with {advice.options(annotations='none')}"
        )


def supervised(item: Item, annotations: Sequence[Annotation], is_piece: bool = False, was_named: bool = True) -> Item:
    """The item with the supervisions that its annotations give.

    `is_piece` says that their times are those of a recording that the item was cut from. Unless a file `was_named` by
    the user, it may not contradict the item's own transcript.
    """
    old = item.line() | {"custom": cut_in(item).get("custom", {})}
    fitted = [(for_piece if is_piece else for_whole)(annotation, old) for annotation in annotations]
    (texts, turns, aligned), builder = _layers(fitted, item.key), _Builder(item)
    cut, own_text = manifests.editable(cut_in(item)), manifests.own_value(old, "text")
    is_timed = any(timing.has_own_times(one, old) for one in old["supervisions"])
    if texts and not was_named:
        _check_same_words(own_text, texts, annotations[0].path)
    keeps_own = not texts and (is_timed and bool(own_text) if turns else is_timed or bool(own_text))
    if keeps_own:
        builder.supervisions = [with_alignments_in(old, one).copy() for one in old["supervisions"]]
    elif own_text and not texts:
        manifests.set_entry(cut, "text", own_text)  # No time tells who says which part of it.
    for cue in () if keeps_own else texts or turns:
        builder.add(cue)
    if turns and (texts or keeps_own):
        builder.name_speakers(turns)
    has_transcript = any("text" in one for one in builder.supervisions)
    for unit in sorted(aligned, key=lambda unit: not is_word_unit(unit)):
        left = [
            cue for cue in builder.align(unit, aligned[unit]) if cue.text.lower() not in _SILENCES or is_word_unit(unit)
        ]
        if is_word_unit(unit) and not has_transcript:
            builder.add_runs(unit, left)
        elif left:
            log.warn_once(f"{item.key}: {len(left)} of its {unit} times lie in no supervision, and are left out")
    if builder.supervisions or (annotations and not old["supervisions"]):
        cut["supervisions"] = (
            builder.supervisions if keeps_own and has_transcript else _finished(builder.supervisions, old, is_piece)
        )
    return item._replace(cut=cut)
