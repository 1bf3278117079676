"""An item that is being cut, and each segment's share of its audio, its frames and its other values."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial
from typing import cast

from kaldi_shar.codecs import ranges
from kaldi_shar.codecs.arrays import ARRAY, Array
from kaldi_shar.codecs.record import DEFERRED, DeferredRecord, Field, Manifest, Record, ValueRecord
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import DataError, located
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.excerpts import Excerpt, Excerpts
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.lhotse.storage import Outside
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.segments import MOST_OVERSHOOT, Piece, segment_cut
from kaldi_shar.model.supervisions import TOUCH, end_of
from kaldi_shar.sets.views.prefix import with_key
from kaldi_shar.streams.spans import Span
from kaldi_shar.support import advice

_LONGEST_EMBEDDING = 4096  # A longer vector that fits a frame shift runs along time, whatever else it looks like.
_BYTES_OF_A_NUMBER = 32  # In a list.


def _shift_of(frames: int, cut: CutLine) -> float | None:
    """The shift at which the frames of a field that states none last as long as the cut."""
    features, audio = cut.get("features"), cut.get("recording")
    shifts = [features["frame_shift"]] if features else []
    shifts += timing.exact_shifts(audio["sampling_rate"] if audio else None)
    fitting = [one for one in shifts if abs(cut["duration"] / one - frames) <= timing.FRAME_SLACK + 0.03 / one]
    return min(fitting, key=lambda one: abs(cut["duration"] / one - frames), default=None)


class Whole:
    """An item without its supervisions, so that taking a segment costs the same however long the item is.

    Attributes:
        line: Its cut, with the manifests of its data.
        lost: The values that depend on time but cannot be cut.
    """

    def __init__(self, item: Item, along_time: Collection[str]) -> None:
        """`along_time` names the values that depend on time."""
        self._cut = cut_in(item) | {"supervisions": []}
        # An annotation is checked and clipped once the audio is open, which may be after its pieces were found.
        ends = (end_of(one) - self._cut["duration"] for one in cut_in(item)["supervisions"])
        self._slack = math.inf if abs(max(ends, default=1)) < TOUCH else MOST_OVERSHOOT
        self._item = item._replace(cut=self._cut)
        self.line = self._item.line()
        self._line_of_segments = manifests.editable(self.line)
        self._list_shifts: dict[str, float] = {}
        self._loaded: dict[str, Record] = {}
        self._audio: dict[str, Excerpt] = {}
        self.lost: set[str] = set()
        manifests.set_entry(self._line_of_segments, "text", None)
        for field, value in list(self._line_of_segments.get("custom", {}).items()):
            self._time(field, value, field in along_time)

    def _time(self, field: str, value: object, is_along_time: bool) -> None:
        """Give a frame shift to an array or a list that states none, or take it out if it has none."""
        kind = manifests.type_of(value)
        if kind not in (None, "array"):
            return
        shape = manifests.shape_of(cast(Manifest, value)) if kind else (len(value),) if isinstance(value, list) else ()
        is_of_numbers = not (isinstance(value, list) and value and isinstance(value[0], dict))
        if not (is_along_time or max(shape, default=0) > _LONGEST_EMBEDDING):
            return
        for axis in sorted({0, len(shape) - 1}) if shape and is_of_numbers else ():
            if shift := _shift_of(shape[axis], self.line):
                if kind:
                    timed = manifests.array(shape, shift, self._cut["start"]) | {"temporal_dim": axis}
                    manifests.set_entry(self._line_of_segments, field, timed)
                else:
                    self._list_shifts[field] = shift
                return
        if is_along_time:
            self.lost.add(field)
            manifests.set_entry(self._line_of_segments, field, None)

    def held(self) -> int:
        """Roughly the bytes of payload that it keeps in memory."""
        records = [*self._item.fields.values(), *self._loaded.values()]
        audio = {one.whole for one in (*records, *self._audio.values()) if isinstance(one, Excerpt)}
        in_memory = (one.size() for one in records if one.encoding != DEFERRED and not isinstance(one.data, Span))
        lists = (len(value) for value in self.line.get("custom", {}).values() if isinstance(value, list))
        return sum(one.held() for one in audio) + sum(in_memory) + _BYTES_OF_A_NUMBER * sum(lists)

    def is_all(self, piece: Piece) -> bool:
        return not piece.start and abs(piece.duration - self._cut["duration"]) < timing.SAME_TIME

    def segment(self, key: str, piece: Piece) -> Item:
        is_all = self.is_all(piece)
        cut = segment_cut(self.line if is_all else self._line_of_segments, key, piece, self._slack)
        for field, shift in () if is_all else self._list_shifts.items():
            first = timing.samples_in((cut["start"] - self._cut["start"]) / shift, 1)
            frames = cast(list[object], manifests.entry(cut, field))
            manifests.set_entry(cut, field, frames[first : first + timing.samples_in(cut["duration"] / shift, 1)])
        records = {field: self._share(field, cut, is_all) for field in self._item.fields}
        return Item(key, {field: one for field, one in records.items() if one}, cut, origin=self._item.origin)

    def _share(self, field: str, cut: CutLine, is_all: bool) -> Field | None:
        record, manifest, key = self._item.fields[field], manifests.manifest_in(cut, field), cut["id"]
        if manifest is None:
            value = manifests.entry(cut, field)
            return None if value is None else ValueRecord(key, value, record.origin, record.line)
        if isinstance(record, Outside) and not manifests.is_stub(manifest):
            return record.for_cut(cut)
        is_audio = manifests.type_of(manifest) == "recording"
        is_timed = "frame_shift" in manifest or (is_audio and not manifests.entry(cut, f"{field}_unaligned"))
        if not is_timed or (is_all and cut.get("channel") == self._cut.get("channel")):
            return DeferredRecord(key, partial(self._all_of, field, key), record.origin)
        if is_audio:
            return DeferredRecord(key, lambda: self.audio(field, cut).load(), record.origin)
        if not range(_frames_in(manifest))[_as_slice(slicing.frame_span(cut, manifest))]:  # Too short for a frame.
            manifests.set_entry(cut, field, None)
            return None
        return DeferredRecord(key, partial(self._frames, field, cut, manifest), record.origin)

    def _all_of(self, field: str, key: str) -> Record:
        return with_key(key, self._item.payload(field))

    def _record(self, field: str) -> Record:
        """A payload in a shard, which may reach beyond the item, or else just the item's value."""
        if field not in self._loaded:
            record = self._item.fields[field]
            self._loaded[field] = record.load() if record.encoding == DEFERRED else record
        return self._loaded[field]

    def audio(self, field: str, cut: CutLine) -> Excerpt:
        """The samples and channels of a cut within the item."""
        record, manifest = self._item.fields[field], manifests.data_fields(cut)[field]
        is_in_shard = field in self._item.manifests
        if is_in_shard:
            slicing.check_is_as_stored(manifest, record)
        if field not in self._audio:
            whole = None if isinstance(record, Excerpt) else Excerpts(self._record(field))
            self._audio[field] = (
                whole.deferred("", 0, whole.info.samples, record.origin) if whole else cast(Excerpt, record)
            )
        first = 0 if is_in_shard else slicing.sample_span(self._cut, field, manifest).start
        present = manifests.channels_in(manifest) if is_in_shard else slicing.channels_used(self._cut, field, manifest)
        span, used = slicing.sample_span(cut, field, manifest), slicing.channels_used(cut, field, manifest)
        if absent := set(used).difference(present):
            raise DataError(f"the recording has no channel {min(absent)}; mend the supervision")
        part = self._audio[field].part(
            cut["id"], range(span.start - first, span.stop - first), list(map(present.index, used))
        )
        if (
            span.start < first
            or len(span) - len(part.span) > timing.TIME_SLACK * manifest["sampling_rate"]
            or not part.span
        ):
            raise DataError(f"{field} does not have all the samples that its cut lists; restore it, or mend the cut")
        return part

    def _frames(self, field: str, cut: CutLine, manifest: Manifest) -> Record:
        record, span = self._record(field), slicing.frame_span(cut, manifest)
        own = slicing.frame_span(self._cut, manifest)
        first = 0 if field in self._item.manifests else own.start
        kind = found if isinstance(found := kind_of(record), Array) else ARRAY
        shape, shift = ranges.shape_of(kind, record), manifest["frame_shift"]
        axis = 1 if "num_frames" in manifest and len(shape) == 3 else manifest.get("temporal_dim", 0)
        if own.stop - first - shape[axis] > timing.FRAME_SLACK + timing.TIME_SLACK / shift:
            raise DataError(
                f"{field} has {shape[axis]} frames where the item has {len(own)}, as after dropping silence, "
                f"so it cannot be cut by time; {advice.leave_out(field)}"
            )
        rows = range(max(span.start - first, 0), min(span.stop - first, shape[axis]))
        with located(record.place):
            frames = (
                kind.decode(record).take(rows, axis) if axis else ranges.take_rows(kind, record, rows.start, rows.stop)
            )
        return ValueRecord(cut["id"], frames, record.origin, record.line, record.timing)


def _frames_in(manifest: Manifest) -> int:
    return manifests.shape_of(manifest)[manifest.get("temporal_dim", 0)]


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop)
