"""An item's fields on one time axis, for shar-plot and shar-browse. Audio and frames are read as they are drawn."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from kaldi_shar.codecs import jsontext, ranges
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.guess import decode_guessed, guess
from kaldi_shar.codecs.record import VALUE, AudioInfo, Manifest, Record, ValueRecord
from kaldi_shar.errors import KaldiSharError, located
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.excerpts import Excerpt, Excerpts
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.members import stored_name
from kaldi_shar.sets.source import Fields
from kaldi_shar.streams.spans import load
from kaldi_shar.support.lazy import np
from kaldi_shar.tools.looking import ONLY_FIELD, records_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

TimedLabel = tuple[float, float, str]  # Start, end, label.


class Sound(NamedTuple):
    name: str
    audio: Excerpt

    @property
    def info(self) -> AudioInfo:
        return cast(AudioInfo, self.audio.info)

    @property
    def end(self) -> float:
        return self.info.seconds

    def samples(self, first: int, end: int) -> Samples:
        return self.audio.part(self.audio.key, range(first, end)).samples()


class Frames(NamedTuple):
    """A matrix or a curve with a row for each `step` seconds. `rows(first, end)` reads some."""

    name: str
    shape: tuple[int, ...]
    step: float
    rows: Callable[[int, int], NDArray[np.generic]]

    @property
    def end(self) -> float:
        return self.shape[0] * self.step


class Spans(NamedTuple):
    name: str
    labels: list[TimedLabel]

    @property
    def end(self) -> float:
        return max(label[1] for label in self.labels)


Track = Sound | Frames | Spans


class Tracks(NamedTuple):
    """`seconds` is 0 if it is not known. `left_out` has the shape of each array that does not run along time."""

    tracks: list[Track]
    seconds: float
    left_out: dict[str, tuple[int, ...]]


def tracks_of(item: Item, fields: Fields, frame_shift: float) -> Tracks:
    """Audio, matrices, curves and then labels. `frame_shift` is for arrays whose manifest does not tell theirs."""
    with located(item.place):
        pieces = {field: record for field, record in item.fields.items() if isinstance(record, Excerpt)}
        others = item._replace(fields={field: one for field, one in item.fields.items() if field not in pieces})
        values = pieces | {field: _value(record) for field, record in records_of(others, fields, whole=False).items()}
        tracks: list[Track] = [Sound(field, value) for field, value in values.items() if isinstance(value, Excerpt)]
        duration = cut_in(item)["duration"] or max((track.end for track in tracks), default=0)
        arrays = {field: value for field, value in values.items() if isinstance(value, Record)}
        shapes = {field: ranges.shape_of(ARRAY, record) for field, record in arrays.items()}
        left_out = {}
        for field in sorted(arrays, key=lambda field: -len(shapes[field])):
            manifest: Manifest = item.manifest(stored_name(item, field) or field) or {}
            if track := _along_time(field, arrays[field], manifest, frame_shift, duration):
                tracks.append(track)
                duration = duration or track.end
            else:
                left_out[field] = shapes[field]
        tracks.sort(key=lambda track: isinstance(track, Spans))
        return Tracks(tracks + _words(item, values, duration or 1), duration, left_out)


def _value(record: Record) -> object:
    """An Excerpt of all of some audio, the Record of an array, a str, or something that cannot be drawn."""
    if record.encoding == "audio" or isinstance(record.data, Samples):
        whole = Excerpts(record)
        return whole.deferred(record.key, 0, whole.info.samples, record.origin)
    if record.encoding in ARRAY_ENCODINGS:
        return record
    if record.encoding in (VALUE, "json"):
        try:
            value = record.data if record.encoding == VALUE else jsontext.loads(load(record.data))
        except KaldiSharError as error:
            raise error.at(record.place) from None
        value = np.array(value) if isinstance(value, list) and all(type(n) is int for n in value) else value
    elif guess(record).type == "text":
        return bytes(load(record.data)).decode(errors="replace").strip()
    else:
        value = decode_guessed(record)
    return ValueRecord(record.key, value, record.origin) if isinstance(value, np.ndarray) else value


def _along_time(field: str, record: Record, manifest: Manifest, frame_shift: float, duration: float) -> Track | None:
    shape, axis = ranges.shape_of(ARRAY, record), manifest.get("temporal_dim", 0)
    if len(shape) not in (1, 2) or not all(shape):
        return None
    if axis:
        record = ValueRecord(record.key, np.moveaxis(ARRAY.decode(record), axis, 0), record.origin)
        shape = ranges.shape_of(ARRAY, record)
    rows = partial(ranges.take_rows, ARRAY, record)
    step = manifest.get("frame_shift") or _fitting_step(shape[0], frame_shift, duration)
    if not (step and step > 0) or (kind := rows(0, 1).dtype.kind) not in "biuf":
        return None
    if len(shape) == 1 and kind != "f":
        return Spans(field, _runs(rows(0, shape[0]), step))
    return Frames(field, shape, step, rows)


def _fitting_step(frames: int, frame_shift: float, duration: float) -> float | None:
    """The frame shift, or a multiple as after subsampling, at which the frames last as long as the item."""
    steps = (frame_shift * factor for factor in (1, 2, 3, 4))
    slack = max(timing.TIME_SLACK, duration / 100)
    return next((step for step in steps if not duration or abs(frames * step - duration) <= slack), None)


def _runs(ids: NDArray[np.generic], step: float) -> list[TimedLabel]:
    starts = [0, *(np.flatnonzero(ids[1:] != ids[:-1]) + 1).tolist()]
    return [(a * step, b * step, str(int(ids[a]))) for a, b in zip(starts, [*starts[1:], len(ids)], strict=True)]


def _supervised(cut: CutLine, with_text: bool, duration: float) -> Iterator[tuple[str, TimedLabel]]:
    """A speaker who has the whole item needs no track."""
    for supervision in cut["supervisions"]:
        for level, units in (supervision.get("alignment") or {}).items():
            for unit in units:
                symbol, start, length = manifests.parts_of(unit)
                start -= cut["start"]  # Unlike a supervision's, it counts from the recording's start.
                yield level, (start, start + length, str(symbol))
        times = supervision["start"], supervision["start"] + (supervision["duration"] or duration)
        if supervision.get("speaker") and (len(cut["supervisions"]) > 1 or timing.has_own_times(supervision, cut)):
            yield "speaker", (*times, str(supervision["speaker"]))
        if with_text and supervision.get("text"):
            yield "text", (*times, str(supervision["text"]))


def _words(item: Item, values: dict[str, object], duration: float) -> list[Track]:
    """The supervisions' own alignments, then the transcripts."""
    spans: dict[str, list[TimedLabel]] = {}
    for name, span in _supervised(cut_in(item), "text" in values and "text" not in item.fields, duration):
        spans.setdefault(name, []).append(span)
    for field, value in values.items():
        if isinstance(value, str) and value and {"text", "txt", ONLY_FIELD} & set(field.split(".")):
            spans.setdefault(field, [(0, duration, value)])
    return [Spans(name, spans[name]) for name in sorted(spans, key=lambda name: name == "text")]
