"""What a write that replaces a set's recordings does to the rest of its items."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import Manifest, Record, StoredRecord
from kaldi_shar.errors import DataError, KaldiSharError, located
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.edits.dependence import Change
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.side_tables import SEGMENT_END, SEGMENT_START
from kaldi_shar.model.timing import has_own_times
from kaldi_shar.sets.source import good_items
from kaldi_shar.sets.views.dependents import Dependents, remove_value
from kaldi_shar.streams.spans import Span
from kaldi_shar.support.lazy import np
from kaldi_shar.support.skips import Skips

_WORD_TIMES = "the alignments of supervisions"


def _change_between(old: Record, new: StoredRecord) -> Change:
    before, after = WAVE.describe(old), WAVE.describe(new)
    if abs(after.seconds - before.seconds) > timing.DEFAULT_SHIFT:
        return Change.TIMES
    if before != after:
        return Change.SAMPLES
    first, second = old.data, new.data
    is_same_file = (
        isinstance(first, Span)
        and isinstance(second, Span)
        and first.crc is not None
        and (first.crc, first.size) == (second.crc, second.size)
    )
    if is_same_file or np.array_equal(WAVE.decode(old).normalized(), WAVE.decode(new).normalized()):
        return Change.NONE
    return Change.SAMPLES


def _changes(target: SharSource, new_audio: Callable[[int], StoredRecord | None]) -> Iterator[tuple[int, Change]]:
    """Old audio that is damaged counts as unchanged, since writing it again is how it is mended."""
    with suppress(DataError):
        lenient = SharSource(target.layout, Skips(True, target.name, quiet=True))
        for position, item in lenient.read(None, ["recording"]):
            with suppress(KaldiSharError):
                if isinstance(item, Item) and (new := new_audio(position)) and (old := item.value("recording")):
                    yield position, _change_between(old, new)


class NewAudio:
    """Compares each new recording with the old one, and finds the values that it makes false.

    Args:
        new_audio: Gives the new recording of the item at a position, if it has one.
        unread: Fields that are replaced whole, and so need not be looked at.

    Attributes:
        dropped: For each field, the number of items whose value is false now.
        retimed: The number of items whose length changes.
    """

    def __init__(
        self, target: SharSource, new_audio: Callable[[int], StoredRecord | None], unread: Collection[str]
    ) -> None:
        self._new_audio = new_audio
        self._changes = bytearray(target.count())
        for position, change in _changes(target, new_audio):
            self._changes[position] = change
        self.retimed = self._changes.count(Change.TIMES)
        self.dropped: Counter[str] = Counter()
        self._left: set[str] = set()  # The fields of which some item keeps its value.
        if any(self._changes):
            fields = {field: files for field, files in target.layout.fields.items() if field not in unread}
            self._count_dependents(SharSource(target.layout._replace(fields=fields)))

    def _count_dependents(self, source: SharSource) -> None:
        self._dependents = Dependents(source)
        for position, item in enumerate(good_items(self._dependents.judging(source.read()), source.skips)):
            false = self._made_false(position, item)
            self.dropped.update(false)
            self._left.update(item.fields.keys() - false)
            if self._changes[position] == Change.TIMES and any(
                one.get("alignment") for one in cut_in(item)["supervisions"]
            ):
                self.dropped[_WORD_TIMES] += 1

    def _made_false(self, position: int, item: Item) -> set[str]:
        if not self._changes[position]:
            return set()
        with located(item.place):
            return self._dependents.made_false(item, Change(self._changes[position]))

    def is_emptied(self, field: str) -> bool:
        return field not in self._left

    def is_changed(self, position: int) -> bool:
        return bool(self._changes[position])

    def without_false_values(self, position: int, item: Item, gets_supervisions: bool) -> Item:
        """The old item without what its new recording makes false, and with the new duration."""
        if not self._changes[position]:
            return item
        false, cut = self._made_false(position, item), manifests.editable(cut_in(item))
        cut.pop("frames_end", None)
        for field in false:
            remove_value(cut, field)
        stored = {field: manifest for field, manifest in item.manifests.items() if field not in false}
        if self._changes[position] == Change.TIMES and (new := self._new_audio(position)):
            _retime(cut, WAVE.describe(new).seconds, {**manifests.data_fields(cut), **stored}, gets_supervisions)
        fields = {field: record for field, record in item.fields.items() if field not in false}
        return item._replace(fields=fields, cut=cut, manifests=stored)


def _retime(cut: CutLine, seconds: float, described: dict[str, Manifest], gets_supervisions: bool) -> None:
    """Nothing says which part of the old audio the new one is, so only what covered all of it still holds."""
    for supervision in cut["supervisions"]:
        if has_own_times(supervision, cut) and not gets_supervisions:
            raise DataError(
                f"the new audio lasts {seconds:g} s and not {cut['duration']:g} s, so the times of its supervisions "
                "no longer hold; write the field supervisions together with it"
            )
        supervision.pop("alignment", None)
        supervision.update({"start": 0, "duration": seconds})
    cut["duration"] = seconds
    for name in (SEGMENT_START, SEGMENT_END):
        manifests.set_entry(cut, name, None)
    for field, manifest in described.items():
        if field != "recording" and manifests.type_of(manifest) == "recording":
            manifests.set_entry(cut, f"{field}_unaligned", True)
