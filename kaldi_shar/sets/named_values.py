"""The values of an item that have a name in `where=`, in shar-list and in shar-split."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter, methodcaller

from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.guess import Guess, guess
from kaldi_shar.codecs.record import DEFERRED, AudioInfo, Field, Manifest
from kaldi_shar.codecs.typed import TypedRecord
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import MOST_SECONDS, SUPERVISION_FIELDS, SUPERVISIONS, CutLine
from kaldi_shar.model.members import check_members, stored_name, text_of_file
from kaldi_shar.model.side_tables import SEGMENT_START, recording_of
from kaldi_shar.sets.source import ITEM_FAULTS, Fields, Source
from kaldi_shar.sets.views.base import below_selections
from kaldi_shar.sets.views.operations import number_in
from kaldi_shar.support import log

SPEAKER_NAMES = ("speaker", "speakers")  # Where items are grouped or compared, both stand for all who speak.
MEASURES = ("duration", "sampling_rate", "num_channels", "num_frames")
_SMALL_MEMBERS = ("txt.gz", "json.gz", "cls")  # Beside those whose encoding says so.
_ITEMS_FOR_NAMES = 100  # An error lists the names of this many items.


def _is_small(record: Field) -> bool:
    if isinstance(record, TypedRecord):
        return record.kind.codecs == ("jsonl",)
    return record.is_json or record.encoding in ("json", "text") or record.suffix.endswith(_SMALL_MEMBERS)


def small_value(name: str, record: Field) -> object:
    """The value of a field of text or JSON. None for audio, an array or other bytes."""
    return decode_field(name, record) if record.encoding != DEFERRED and _is_small(record) else None


class Row:
    """An item's values by name. None stands for one that it lacks.

    The item may come without its audio and arrays. They are fetched from `source` only for a measure that the cut
    does not give. If it is `checked`, a tar sample whose members clash or whose cut is damaged is refused.
    """

    __slots__ = ("_audio_info", "_decoded", "_position", "_seconds", "_source", "item")

    def __init__(self, item: Item, source: Source | None = None, position: int = 0, checked: bool = True) -> None:
        self.item = item
        self._source, self._position = source, position
        self._decoded: dict[str, object] = {}
        self._seconds: float | None = None  # The duration, once it has been worked out.
        self._audio_info: AudioInfo | None = None
        if item.fields and checked:
            check_members(item, _is_small)

    def value(self, name: str) -> object:
        """The value of a small field, or one in the cut or its one supervision. A dot reaches into JSON."""
        record, cut = self.item.fields.get(name), self.item.cut
        if record is not None:
            return self._field(name, record)
        value = None if cut is None else manifests.own_value(cut, name)
        if value is None and cut is not None:
            value = manifests.supervision_custom(cut).get(name)
        if value is None and "." in name:
            outer, _, inner = name.rpartition(".")
            holder = self.value(outer)
            return holder.get(inner) if isinstance(holder, dict) else None
        return value

    def _field(self, name: str, record: Field) -> object:
        if name not in self._decoded:
            value = small_value(name, record)
            if isinstance(value, str) and (record.encoding == "text" or record.suffix.endswith("txt.gz")):
                value = text_of_file(value, name, self.item.cut)
            self._decoded[name] = value
        return self._decoded[name]

    def values(self) -> Iterator[tuple[str, object]]:
        """Each small value with its name, and then the members of one that is a JSON object."""
        cut = self.item.cut
        custom = (*cut.get("custom", ()), *manifests.supervision_custom(cut)) if cut else ()
        for name in (names := dict.fromkeys((*SUPERVISION_FIELDS, *self.item.fields, *custom))):
            if (value := self.value(name)) is not None:
                yield name, value
                if isinstance(value, dict):
                    members = ((f"{name}.{inner}", part) for inner, part in value.items() if part is not None)
                    yield from (member for member in members if member[0] not in names)

    def speakers(self) -> list[str]:
        """The item's speaker, or that of each supervision if they differ."""
        if (speaker := self.value("speaker")) is not None:
            return [str(speaker)] if speaker != "" else []
        supervisions = self.item.cut["supervisions"] if self.item.cut else ()
        return [str(one["speaker"]) for one in supervisions if one.get("speaker")]

    def with_payload(self, field: str) -> Item:
        """The item with this payload or, in a set that has no field of the name, with all of them."""
        source = self._source
        if source is None or not source.seekable or source.schema is None or field in self.item.fields:
            return self.item
        if field in source.schema:
            return source.at(self._position, [field])
        return self.item if self.item.cut else source.at(self._position)

    def listed_duration(self) -> float | None:
        """The duration if it is known without opening a payload."""
        if self._seconds is None and self.item.cut:
            self._seconds = float(self.item.cut["duration"]) or None
        return self._seconds

    def duration(self) -> object:
        """The seconds, or whatever a field of that name holds where no cut lists them."""
        if stated := self.listed_duration() or self.value("duration"):
            return stated
        if audio := self._audio():
            self._seconds = audio.seconds or None
        elif self.item.cut and (cut := self.with_payload("features").cut):
            self._seconds = float(cut["duration"]) or None
        return self._seconds

    def seconds(self) -> float:
        """The duration as a number, or 0 if it is not known."""
        seconds = number_in(self.duration()) or 0
        if not 0 <= seconds < MOST_SECONDS:
            raise DataError(f"its duration is {seconds}; correct it")
        return seconds

    def sampling_rate(self) -> object:
        if recording := self.item.manifest("recording"):
            return recording["sampling_rate"]
        if listed := self.value("sampling_rate"):
            return listed
        audio = self._audio()
        return audio.rate if audio else (features := self.item.manifest("features")) and features["sampling_rate"]

    def num_channels(self) -> object:
        if self.item.cut and (recording := self.item.manifest("recording")):
            return len(slicing.channels_used(self.item.cut, "recording", recording))
        if listed := self.value("num_channels"):
            return listed
        audio = self._audio()
        return audio and audio.channels

    def num_frames(self) -> object:
        features = self.item.manifest("features")
        if self.item.cut and features and "num_frames" in features:
            return _frames_in(self.item.cut, features)
        if listed := self.value("num_frames"):
            return listed
        item = self.with_payload("features")
        for found in _headers(item, "features"):
            shape = list(found.shape)
            if len(shape) > 1:
                return shape[-2]
            if shape and len(item.fields) == 1:  # A table of vectors, such as alignments.
                return shape[0]
        return None

    def _audio(self) -> AudioInfo | None:
        """Opened once, since that may run a command."""
        if self._audio_info is None:
            item = self.with_payload("recording")
            record = item.fields.get("recording")
            if record is not None and record.encoding == DEFERRED and record.info:
                self._audio_info = AudioInfo(*record.info)
            elif item.fields:
                self._audio_info = next((found.audio for found in _headers(item, "recording") if found.audio), None)
        return self._audio_info


def _frames_in(cut: CutLine, features: Manifest) -> int:
    """Features may reach beyond their cut. Those that are only a few frames too long belong to it whole."""
    stored: int = features["num_frames"]
    if not cut.get("duration"):
        return stored
    span = slicing.frame_span(cut, features)
    slack = timing.FRAME_SLACK if manifests.has_kaldi_frames(features) else 0
    if not span.start and stored <= span.stop + slack:
        return stored
    return len(range(stored)[span.start : span.stop])


def _headers(item: Item, main: str) -> Iterator[Guess]:
    """The header of the field `main`. An item with no cut may call it anything, so there each payload is tried."""
    names = [main] if main in item.fields else []
    other = ARRAY_ENCODINGS if main == "recording" else ("audio",)
    for name in names or ([] if item.cut else item.fields):
        if item.fields[name].encoding not in other and not _is_small(item.fields[name]):
            record = item.value(name)
            if record and (record.encoding != "kaldi" or not record.suffix):
                yield guess(record)


def _speakers(row: Row) -> object:
    """All who speak in the item, unless it has a value of its own named speakers."""
    own = row.value("speakers")
    return list(dict.fromkeys(row.speakers())) if own is None else own


def _recording_id(row: Row) -> object:
    """A piece that has neither audio nor labels in its cut does not tell, so its audio is opened."""
    if (own := row.value("recording_id")) is not None:
        return own
    item = row.item
    if (
        item.cut
        and not item.cut["supervisions"]
        and not manifests.data_fields(item.cut)
        and row.value(SEGMENT_START) is not None
    ):
        item = row.with_payload("recording")
        item = item if item.fields else row.with_payload("features")
    return recording_of(item)


def _segment_start(row: Row) -> object:
    own = row.value(SEGMENT_START)
    return own if own is not None else row.item.cut["start"] if row.item.cut else 0


def _supervisions(row: Row) -> object:
    """The label of a whole item lasts as long as that does, which may take opening its audio."""
    if (own := row.value(SUPERVISIONS)) is not None or not (cut := row.item.cut):
        return own
    return [
        one if one["duration"] or cut["duration"] else one | {"duration": row.seconds()} for one in cut["supervisions"]
    ]


_DERIVED: dict[str, Callable[[Row], object]] = {
    "key": attrgetter("item.key"),
    "speakers": _speakers,
    "recording_id": _recording_id,
    SEGMENT_START: _segment_start,
    SUPERVISIONS: _supervisions,
}


BUILT_IN_NAMES = (*MEASURES, *_DERIVED)  # The names that need no field.


def getter(name: str) -> Callable[[Row], object]:
    if name in _DERIVED:
        return _DERIVED[name]
    return getattr(Row, name) if name in MEASURES else methodcaller("value", name)


# What a cut tells beside its own values, and a format may save. The last three have no name in an expression.
IMPLIED: dict[str, Callable[[Row], object]] = {
    **{name: getter(name) for name in BUILT_IN_NAMES if name != SUPERVISIONS},
    "listed_duration": Row.listed_duration,
    "seconds": Row.seconds,
    "all_speakers": Row.speakers,
}


def has(row: Row, name: str) -> bool:
    """Whether the item has anything of this name: a small value, audio or an array."""
    if getter(name)(row) is not None or stored_name(row.item, name):
        return True
    manifest = row.item.manifest(name)
    return manifest is not None and not manifests.is_stub(manifest)


def _has_value(row: Row, name: str) -> bool:
    return getter(name)(row) is not None


def fields_for(source: Source, names: Iterable[str], tested: Collection[str] = ()) -> Fields:
    """The fields to read for the values of `names`, and to tell whether an item `has` those `tested`.

    A stream cannot go back for a payload, so a measure needs them all.
    """
    roots = {part for name in (*names, *tested) for part in (name, name.partition(".")[0])}
    roots |= {"speaker"} if "speakers" in roots else set()
    if source.schema is None or (not source.seekable and roots.intersection(MEASURES)):
        return None
    return [field for field, kind in source.schema.items() if field in (roots if kind == "json" else tested)]


def unknown_name(source: Source, name: str, known: Collection[str]) -> UsageError:
    names = log.examples(known, len(known), most=60)
    return UsageError(f"no item of {source.name} has a value named {name}; the names are {names}")


def payload_as_value(source: Source, name: str) -> UsageError:
    return UsageError(
        f"{name} of {source.name} is audio or an array, which has no value to list or compare; "
        f"ask whether {name} is None, or compute a value from it with shar-map"
    )


class NameCheck:
    """Raises UsageError for a name that no item has. Call `see` on rows while any name is `unmet`, then `finish`.

    `names` must be those of small values, and those that are only `tested` may also be audio or arrays. `fields` are
    what must be read for them.
    """

    def __init__(
        self,
        source: Source,
        names: Collection[str],
        tested: Collection[str] = (),
        has_value: Callable[[Row, str], bool] = _has_value,
    ) -> None:
        schema = source.schema or {}
        self._source, self.fields = source, fields_for(source, names, tested)
        self._tests = {
            **dict.fromkeys((name for name in tested if name not in schema), has),
            **dict.fromkeys(names, has_value),
        }
        self._known = dict.fromkeys(["key", *(name for name, kind in schema.items() if kind == "json")])
        self._payloads = {name for name, kind in schema.items() if kind == "payload"}
        self.unmet = [name for name in self._tests if name not in self._known]
        self._rows = 0

    def see(self, row: Row) -> None:
        self.unmet = [name for name in self.unmet if not self._tests[name](row, name)]
        if self.unmet and self._rows < _ITEMS_FOR_NAMES:
            if not self._rows:
                with suppress(KaldiSharError):
                    self._known |= dict.fromkeys(name for name in MEASURES if getter(name)(row) is not None)
            self._known |= dict.fromkeys(name for name, _ in row.values())
            self._payloads.update(name for name in self.unmet if has(row, name) and not _has_value(row, name))
        self._rows += 1

    def finish(self) -> None:
        if self.unmet and self.unmet[0] in self._payloads:
            raise payload_as_value(self._source, self.unmet[0])
        if self.unmet and self._rows:
            raise unknown_name(self._source, self.unmet[0], self._known)

    def look_ahead(self) -> None:
        """Find the names before any work is done, unless the source is a stream. That usually takes one item."""
        source = below_selections(self._source)  # A name is no mistake just because the chosen items lack it.
        fault = None
        if not (self.unmet and source.seekable):
            return
        skipped = source.skips.count
        with log.collecting():  # Faults are told when the real work meets them.
            for position, item in source.read(None, self.fields):
                fault = self._see_entry(item, source, position) or fault
                if not self.unmet:
                    break
        source.skips.count = skipped
        if fault and self.unmet and not source.skips.permissive:
            raise fault
        self.finish()

    def _see_entry(self, item: Item | KaldiSharError, source: Source, position: int) -> KaldiSharError | None:
        if not isinstance(item, Item):
            return item
        try:
            self.see(Row(item, source, position))
        except KaldiSharError as error:
            return fault_of(error, item)
        return None


def fault_of(error: KaldiSharError, item: Item) -> KaldiSharError:
    """What a Row raised, as the item's fault. An error that is no item's fault is raised."""
    if not isinstance(error, ITEM_FAULTS):
        raise error.at(item.place) from None
    return error.at(item.place)
