"""Where to cut an item: by supervision, by groups of supervisions, at pauses, or by windows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.features import pauses
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.excerpts import Excerpt
from kaldi_shar.model.manifests import CutLine, Supervision
from kaldi_shar.model.segments import Piece, piece_of
from kaldi_shar.model.supervisions import (
    TOUCH,
    Divisible,
    Stretch,
    clipped,
    in_windows,
    moved,
    overlapping,
    shared_seconds,
    stretch_of,
)
from kaldi_shar.support.lazy import np

_FRAMES_AT_ONCE = 2000
_MOST_WINDOWS = 10_000_000  # Of one item.


class Cutting(NamedTuple):
    """The specifier's options of these names, in seconds, and whether an item with no supervisions is a fault."""

    trim_to_supervisions: bool
    group_supervisions: float | None
    split_at_pauses: float | None
    window: float | None
    hop: float | None
    max_pause: float
    expects_annotations: bool

    @property
    def by_supervisions(self) -> bool:
        return bool(self.trim_to_supervisions or self.group_supervisions)


def are_just_labels(cut: CutLine) -> bool:
    """Whether the supervisions only name a speaker or a language for the whole, and say nothing of where speech is."""
    return not any("text" in one or timing.has_own_times(one, cut) for one in cut["supervisions"])


def _between_words(supervision: Supervision, most: float) -> list[Supervision]:
    """A supervision that is too long, cut in the longest pauses between its words if their times are known."""
    whole = Divisible(supervision) if supervision["duration"] > most + timing.SAME_TIME else None
    if not (whole and (words := whole.words)):
        return [supervision]
    first, last = stretch_of(supervision)
    words = [(min(max(start, first), last), min(max(end, first), last)) for start, end in words]
    gaps = [after[0] - before[1] for before, after in pairwise(words)]
    runs = [(words[run[0]][0], words[run[-1]][1]) for run in pauses.joined(words, gaps, most)]
    runs = [(start, end) for start, end in runs if end > start]
    limits = [-math.inf, *(start for start, _ in runs[1:]), math.inf]
    parts = [whole.part(run, taking) for run, taking in zip(runs, pairwise(limits), strict=False)]
    return [part | {"id": f"{part['id']}-{number}"} for number, part in enumerate(parts)] or [supervision]


def _speakers(cue: Sequence[Supervision]) -> list[object]:
    return [one.get("speaker") for one in cue]


def _groups_on_a_channel(supervisions: Sequence[Supervision], most: float, max_pause: float) -> Iterator[Piece]:
    """Supervisions with the same times are the voices of one cue, and stay together."""
    parts = sorted((part for one in supervisions for part in _between_words(one, most)), key=stretch_of)
    group: list[Supervision] = []
    speakers, end = list[object](), 0.0
    for (start, stop), voices in groupby(parts, stretch_of):
        cue = list(voices)
        is_too_long = bool(group) and max(stop, end) - group[0]["start"] > most + timing.SAME_TIME
        if group and (is_too_long or start - end > max_pause + timing.SAME_TIME or _speakers(cue) != speakers):
            yield piece_of(group)
            group = []
        speakers, end = _speakers(cue), max(stop, end) if group else stop
        group += cue
    if group:
        yield piece_of(group)


def groups(supervisions: Sequence[Supervision], most: float, max_pause: float) -> list[Piece]:
    by_channel: dict[tuple[int, ...], list[Supervision]] = {}
    for one in supervisions:
        by_channel.setdefault(tuple(manifests.channels_of(one.get("channel", []))), []).append(one)
    pieces = (piece for own in by_channel.values() for piece in _groups_on_a_channel(own, most, max_pause))
    return sorted(pieces, key=lambda piece: piece.start)


def windows(cut: CutLine, length: float, hop: float) -> list[Stretch]:
    """The last one reaches the end, and may be shorter. With audio, they start and end on whole samples."""
    rate = cut["recording"]["sampling_rate"] if "recording" in cut else 1_000_000
    total = timing.samples_in(cut["duration"], rate)
    if cut["duration"] / hop > _MOST_WINDOWS:
        raise DataError(f"it would have over {_MOST_WINDOWS} windows; give a longer hop")
    found: list[Stretch] = []
    end = 0
    while end < total and (first := timing.samples_in(len(found) * hop, rate)) < total:
        end = min(timing.samples_in(len(found) * hop + length, rate), total)
        found.append((first / rate, end / rate))
    return found


def between_pauses(audio: Excerpt, most: float, max_pause: float) -> list[Stretch]:
    """The audio is read in blocks, and only the power of each frame is kept."""
    rate, length = audio.whole.info.rate, len(audio.span)
    step = max(timing.samples_in(pauses.FRAME, rate), 1)
    blocks = (range(first, first + step * _FRAMES_AT_ONCE) for first in range(0, length, step * _FRAMES_AT_ONCE))
    powers = np.concatenate([pauses.frame_powers(audio.part("", one).samples().normalized(), step) for one in blocks])
    most_frames, pause_frames = (int(seconds * rate / step + 1e-6) for seconds in (most, max_pause))
    runs = pauses.stretches_of_sound(powers, max(most_frames, 1), pause_frames)
    return [(first * step / rate, min(end * step, length) / rate) for first, end in runs]


def without_silent_ends(supervisions: Sequence[Supervision], sound: Sequence[Stretch]) -> Iterator[Supervision]:
    """Nothing is said in silence, so a supervision that only reaches into it keeps all its words."""
    ordered = sorted(supervisions, key=stretch_of)
    for one, numbers in zip(ordered, overlapping(sound, map(stretch_of, ordered)), strict=True):
        if heard := [sound[number] for number in numbers if shared_seconds(sound[number], stretch_of(one)) > TOUCH]:
            yield clipped(one, (heard[0][0], heard[-1][1]))


def with_supervisions(stretches: Sequence[Stretch], supervisions: Sequence[Supervision]) -> Iterator[Piece]:
    for (start, end), inside in zip(stretches, in_windows(supervisions, stretches), strict=True):
        yield Piece(round(start, 9), round(end - start, 9), [moved(one, -start) for one in inside])
