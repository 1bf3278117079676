"""The times of supervisions: moving them, finding those that overlap, and taking a part of one with its words."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from kaldi_shar.model import manifests
from kaldi_shar.model.manifests import Aligned, CutLine, Supervision
from kaldi_shar.model.side_tables import SEGMENT_START

Stretch = tuple[float, float]  # A start and an end, in seconds.
TOUCH = 1e-4  # Stretches that share less than this do not overlap.
_WORD_UNITS = ("word", "words")


def end_of(supervision: Supervision) -> float:
    return supervision["start"] + supervision["duration"]


def stretch_of(supervision: Supervision) -> Stretch:
    return supervision["start"], end_of(supervision)


def start_in_recording(cut: CutLine) -> float:
    """Where a cut began in the recording that it was first cut from."""
    return manifests.seconds_in(cut, SEGMENT_START) or cut["start"]


def is_word_unit(unit: str) -> bool:
    return unit.lower() in _WORD_UNITS


def words_of(supervision: Supervision) -> list[Aligned]:
    """Its aligned words in the order of time. Aligners also list the pauses, with no symbol."""
    spans = next((spans for unit, spans in supervision.get("alignment", {}).items() if is_word_unit(unit)), ())
    return sorted((span for span in spans if str(manifests.parts_of(span)[0] or "").strip()), key=_middle)


def letters_of(text: object) -> str:
    """What two spellings of the same words have in common."""
    return "".join(filter(str.isalnum, str(text).casefold()))


def _middle(span: Aligned) -> float:
    _, start, duration = manifests.parts_of(span)
    return start + duration / 2


def with_times(span: Aligned, start: float, duration: float) -> Aligned:
    start, duration = round(start, 9), round(duration, 9)
    if isinstance(span, dict):
        return span | {"start": start, "duration": duration}
    return cast(Aligned, [span[0], start, duration, *span[3:]])


def _with_alignments_moved(supervision: Supervision, seconds: float) -> Supervision:
    def moved_span(span: Aligned) -> Aligned:
        _, start, duration = manifests.parts_of(span)
        return with_times(span, start + seconds, duration)

    if not (seconds and (alignments := supervision.get("alignment"))):
        return supervision
    return supervision | {"alignment": {unit: list(map(moved_span, spans)) for unit, spans in alignments.items()}}


def moved(supervision: Supervision, seconds: float) -> Supervision:
    """A copy that is later by some seconds, with its alignments."""
    return _with_alignments_moved(supervision, seconds) | {"start": round(supervision["start"] + seconds, 9) + 0.0}


def with_alignments_in(cut: CutLine, supervision: Supervision) -> Supervision:
    """The supervision with alignments that count from the start of the cut, as it does itself.

    Lhotse counts them from the start of the recording, and does not move them when it stores a piece. So they count
    from whichever start brings them nearest to the supervision.
    """
    spans = max(supervision.get("alignment", {}).values(), key=len, default=())
    if not spans:
        return supervision
    middle = (min(map(_middle, spans)) + max(map(_middle, spans))) / 2
    own = supervision["start"] + supervision["duration"] / 2
    origin = min((0, cut["start"], start_in_recording(cut)), key=lambda origin: abs(middle - origin - own))
    return _with_alignments_moved(supervision, -origin)


def overlapping(stretches: Sequence[Stretch], queries: Iterable[Stretch]) -> Iterator[list[int]]:
    """For each query, the numbers of the stretches that it touches. Both come in the order of their starts."""
    active: list[int] = []
    following = 0
    for start, end in queries:
        while following < len(stretches) and stretches[following][0] <= end:
            active.append(following)
            following += 1
        active = [number for number in active if stretches[number][1] >= start]
        yield [number for number in active if stretches[number][0] <= end]


def shared_seconds(one: Stretch, other: Stretch) -> float:
    return min(one[1], other[1]) - max(one[0], other[0])


class Divisible:
    """A supervision of which parts can be taken. A word, or any aligned unit, goes to the part that has its middle.

    Attributes:
        words: The times of the words of its text, or None unless all of them are known.
    """

    def __init__(self, supervision: Supervision) -> None:
        self.whole = supervision
        self._aligned = {unit: sorted(spans, key=_middle) for unit, spans in supervision.get("alignment", {}).items()}
        self._words = words_of(supervision)
        symbols = [str(manifests.parts_of(word)[0]) for word in self._words]
        self._tokens = str(supervision.get("text") or "").split()
        if len(self._tokens) != len(symbols) and letters_of("".join(self._tokens)) == letters_of("".join(symbols)):
            self._tokens = symbols or self._tokens
        self.words: list[Stretch] | None = None
        if len(self._tokens) == len(symbols) or not self._tokens:
            times = (manifests.parts_of(word)[1:] for word in self._words)
            self.words = [(start, start + duration) for start, duration in times]

    def part(self, stretch: Stretch, taking: Stretch | None = None) -> Supervision:
        """What lies in a stretch. It has no text if that cuts through words with no times.

        `taking` is where the middles of its words lie, if not in the stretch itself.
        """
        first, last = stretch_of(self.whole)
        start, end = max(stretch[0], first), min(stretch[1], last)
        part = self.whole | {"start": round(start, 9), "duration": round(end - start, 9)}
        low, high = taking or stretch
        low, high = -math.inf if low < first + TOUCH else low, math.inf if high > last - TOUCH else high
        if (low, high) == (-math.inf, math.inf):
            return part

        def within(spans: Sequence[Aligned]) -> slice:
            return slice(bisect_left(spans, low, key=_middle), bisect_left(spans, high, key=_middle))

        if self._aligned:
            taken = {unit: spans[within(spans)] for unit, spans in self._aligned.items()}
            part["alignment"] = {
                unit: [_span_within(one, start, end) for one in spans] for unit, spans in taken.items()
            }
        if self._tokens:
            manifests.set_key(part, "text", None if self.words is None else " ".join(self._tokens[within(self._words)]))
        # A list or an array describes all of the supervision.
        labels = {name: value for name, value in part.get("custom", {}).items() if not isinstance(value, list | dict)}
        manifests.set_key(part, "custom", labels or None)
        return part


def clipped(supervision: Supervision, stretch: Stretch) -> Supervision:
    """With all its words, for where nothing is said outside the stretch."""
    return Divisible(supervision).part(stretch, (-math.inf, math.inf))


def _span_within(span: Aligned, start: float, end: float) -> Aligned:
    _, first, duration = manifests.parts_of(span)
    last = min(max(first + duration, start), end)
    first = min(max(first, start), end)
    return with_times(span, first, last - first)


def in_windows(supervisions: Sequence[Supervision], windows: Sequence[Stretch]) -> Iterator[list[Supervision]]:
    """For each window, the supervisions that overlap it, clipped to it. If one loses its text, they all do.

    What is left of the others would pass for all that is said in the window.
    """
    ordered = [Divisible(one) for one in sorted(supervisions, key=stretch_of)]
    stretches = [stretch_of(one.whole) for one in ordered]
    for window, numbers in zip(windows, overlapping(stretches, windows), strict=True):
        inside = [ordered[number] for number in numbers if shared_seconds(stretches[number], window) > TOUCH]
        parts = [one.part(window) for one in inside]
        if any("text" in one.whole and "text" not in part for one, part in zip(inside, parts, strict=True)):
            for part in parts:
                part.pop("text", None)
        yield parts
