"""A Kaldi data directory as a set, with one item for each utterance, in key order."""

from __future__ import annotations

import math
import os
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from kaldi_shar.codecs import arrays, ints
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import DEFERRED, AudioInfo, DeferredRecord, Field, Record, Timing, ValueRecord, place
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.codecs.typed import audio_info_of, typed
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.features.segments import TO_THE_END, Segment, parse_segment, sample_range
from kaldi_shar.formats.kaldi_dir.read.frames import audio_header, shift_from
from kaldi_shar.formats.kaldi_dir.read.keyed_file import KeyedFile
from kaldi_shar.formats.kaldi_dir.read.labels import Label, type_of_labels
from kaldi_shar.formats.kaldi_dir.read.tables import LENGTHS, DataDir, is_label_file, label_field
from kaldi_shar.formats.kaldi_dir.side_files import read_side_tables
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.edits.with_cut import attach_payload
from kaldi_shar.model.excerpts import CommandOutputs, Excerpts, OpenRecordings, is_cheap_to_cut
from kaldi_shar.model.item import Item
from kaldi_shar.model.side_tables import SEGMENT_END, SEGMENT_START, SideTables
from kaldi_shar.sets.listed import RUN_SIZE, file_of
from kaldi_shar.sets.source import LINES, Fields, Reading, Source, sizes_of_runs
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_IN_SUPERVISION = {"text": "text", "utt2spk": "speaker", "utt2lang": "language", "spk2gender": "gender"}
KNOWN_SCRIPTS: dict[str, Kind[object]] = {"feats.scp": arrays.MATRIX, "vad.scp": arrays.VECTOR}
_SURVEYED = 20  # The utterances from which a frame shift is worked out.
_ESSENTIAL = ("wav.scp", "feats.scp", "vad.scp", "text", "utt2spk")  # Kaldi cannot use an utterance that one lacks.


class Lines(NamedTuple):
    """The value of the field LINES: the utterance's key in its directory, and the rest of its line in each file."""

    key: str
    values: dict[str, bytes]
    frame_shift: float | None


class KaldiSource(Source):
    decodes = True
    has_lines = True

    def __init__(self, folder: str, skips: Skips, reading: Reading, frame_shift: float | None) -> None:
        super().__init__(folder, skips)
        self.folders = [folder]
        self._reading = reading
        self._scripts: dict[
            str, tuple[str, Kind[object]]
        ] = {}  # Each payload's file and kind, in the order of attaching.
        self._custom: dict[str, str] = {}  # The file of each small field. Its values are in the cuts' `custom` too.
        self._last_recording, self._outputs = OpenRecordings[str, Excerpts](), CommandOutputs()
        self._warned_of_frames = False
        self._dir = DataDir(folder, skips)
        self.list_pins = list(self._dir.pins.values())
        self._stated_shift = frame_shift or self._dir.frame_shift()
        self._frame_shift = self._stated_shift or timing.DEFAULT_SHIFT
        if "wav.scp" in self._dir.files and "recording" not in reading.exclude:
            self._scripts["recording"] = "wav.scp", WAVE
        self._choose_arrays()
        self._choose_labels()
        if not self._scripts.keys() & manifests.MAIN_FIELDS:
            raise UsageError(f"with neither the audio nor the features of {folder}, no cut has a length; keep one")
        self._loaders = {name: Loader(kind, script=self._dir.pins[name]) for name, kind in self._scripts.values()}
        self.schema = {**dict.fromkeys(self._scripts, "payload"), **dict.fromkeys(self._custom, "json")}
        self.left_out = sorted({*self._dir.left_out(), *({"wav.scp"} & set(self._dir.files) - self._loaders.keys())})
        self._other_files = [name for name in self._dir.columns if not name.endswith(".scp")]
        self._dir.check()

    def _choose_arrays(self) -> None:
        for name in sorted(self._dir.files, key=lambda name: name != "feats.scp"):
            field = "features" if name == "feats.scp" else name.removesuffix(".scp")
            is_array = name.endswith(".scp") and name not in ("wav.scp", "cmvn.scp")
            if is_array and (name == "feats.scp" or manifests.is_free_name(field)):
                if field not in self._reading.exclude and (kind := self._kind_of(name, field)):
                    self._scripts[field] = name, kind
                else:
                    self._dir.columns.pop(name, None)

    def _choose_labels(self) -> None:
        for name in [name for name in self._dir.columns if is_label_file(name) and name not in _IN_SUPERVISION]:
            field = label_field(name)
            field = field if manifests.is_free_name(field) and field not in self._scripts else name
            if field in self._reading.exclude:
                del self._dir.columns[name]
            else:
                self._custom[field] = name

    @cached_property
    def _label_types(self) -> dict[str, Callable[[str], Label]]:
        columns = {name: self._dir.columns[name] for name in self._custom.values()}
        return {name: type_of_labels(map(column.value, range(self.count()))) for name, column in columns.items()}

    def _kind_of(self, name: str, field: str) -> Kind[object] | None:
        """feats.scp and vad.scp are fields, and so is any other script that has an array for just these utterances."""
        expected = name in KNOWN_SCRIPTS or field in self._reading.include
        try:
            column = self._dir.load(name)
            if name in KNOWN_SCRIPTS:
                return KNOWN_SCRIPTS[name]
            return _kind_of_first(column) if expected or not self._dir.disagreements[name] else None
        except KaldiSharError:
            if expected:
                raise
            return None

    def count(self) -> int:
        return self._dir.count

    def shard_sizes(self) -> list[int]:
        return sizes_of_runs(self.count(), RUN_SIZE)

    def keys(self) -> Iterator[str]:
        return map(key_text, map(self._dir.key, range(self.count())))

    def sorted_positions(self) -> Iterable[int]:
        return range(self.count())

    def position(self, key: str) -> int | None:
        wanted = key_bytes(key)
        position = bisect_left(range(self.count()), wanted, key=self._dir.key)
        return position if position < self.count() and self._dir.key(position) == wanted else None

    def _values(self, position: int, wanted: Iterable[str]) -> dict[str, bytes]:
        """The rest of the utterance's line in each file, but of the scripts only in those of the `wanted` fields."""
        columns = self._dir.columns
        names = self._other_files + [self._scripts[field][0] for field in wanted]
        return {name: value for name in names if (value := columns[name].value(position)) is not None}

    def at(self, position: int, fields: Fields = None) -> Item:
        try:
            return self._item(position, fields)
        finally:  # After a fault too, which `p` would otherwise skip.
            self._check_scripts(position, fields)

    def _check_scripts(self, position: int, fields: Fields) -> None:
        """Raise if one of the `fields` was written again since we opened the directory.

        Each script is checked alone, so that a new feats.scp does not stop a reader of the audio.
        """
        read = [name for field, (name, _) in self._scripts.items() if fields is None or field in fields]
        for pin in self.list_pins if read else ():
            name = pin.path.rpartition("/")[2]
            if name in read and pin.has_changed() and (value := self._dir.columns[name].value(position)):
                pin.check([file_of(value)[0]])

    def _item(self, position: int, fields: Fields) -> Item:
        key = key_text(self._dir.key(position))
        wanted = [field for field in self._scripts if fields is None or field in fields]
        values = self._values(position, wanted)
        if fields is not None and LINES in fields:
            return self._as_lines(key, position, values, wanted)
        segment = _segment_in(key, values)
        records: dict[str, Field] = {}
        for field in wanted:
            if rxfilename := values.get(self._scripts[field][0]):
                records[field] = self._record(key, field, os.fsdecode(rxfilename), segment)
        cut = manifests.new_cut(key)
        if not records.keys() & manifests.MAIN_FIELDS:
            if fields is None:
                raise DataError("it has neither audio nor features; add them, or remove it").at(place(self.name, key))
            cut["duration"] = self._listed_duration(position, segment)
        if segment:
            cut["channel"] = segment.channel or 0
        editor = CutEditor(cut, recording_id=segment and segment.recording)
        for field, record in records.items():
            if field == "features" and record.encoding != DEFERRED:
                self._attach_features(editor, record, position, segment)
            else:
                self._attach(editor, field, record)
        self._add_labels(editor, values, segment)
        labels = {field: manifests.entry(cut, field) for field in self._custom if fields is None or field in fields}
        records |= {field: ValueRecord(key, label, self.name) for field, label in labels.items() if label is not None}
        return Item(key, records, cut, origin=self.name)

    def _as_lines(self, key: str, position: int, values: dict[str, bytes], wanted: list[str]) -> Item:
        unwanted = [name for field, (name, _) in self._scripts.items() if field not in wanted]
        for name in _ESSENTIAL:
            if name not in values and name in self._dir.columns and name not in unwanted:
                raise DataError(f"{name} has no line for it; add one").at(place(self.name, key))
        for name in LENGTHS:
            if value := self._dir.length(name, position):
                values[name] = value
        record = ValueRecord(key, Lines(key, values, self._stated_shift), self.name)
        return Item(key, {LINES: record}, origin=self.name)

    def _stated_duration(self, position: int, segment: Segment | None) -> float:
        """As segments, utt2dur or reco2dur give it. 0 if they do not."""
        if segment and segment.end != TO_THE_END:
            return round(segment.end - segment.start, 9)
        if duration := positive_or_zero(self._dir.length("utt2dur", position)):
            return duration
        whole = positive_or_zero(self._dir.length("reco2dur", position))
        return max(round(whole - (segment.start if segment else 0), 9), 0)

    def _listed_duration(self, position: int, segment: Segment | None) -> float:
        """As the small files give it, with no payload opened. 0 if they do not."""
        if duration := self._stated_duration(position, segment):
            return duration
        return round(positive_or_zero(self._dir.length("utt2num_frames", position)) * self._frame_shift, 9)

    def _add_labels(self, editor: CutEditor, values: dict[str, bytes], segment: Segment | None) -> None:
        cut = editor.cut
        for name, field in _IN_SUPERVISION.items():
            if name in values:
                editor.supervise(field, key_text(values[name]))
        if segment:
            manifests.set_entry(cut, SEGMENT_START, segment.start)
            if "recording" not in self._scripts and segment.end != TO_THE_END:
                manifests.set_entry(cut, SEGMENT_END, segment.end)
        for field, name in self._custom.items():
            if name in values:
                manifests.set_entry(cut, field, self._label_types[name](key_text(values[name])))

    def _attach(self, editor: CutEditor, field: str, record: Field) -> None:
        cut = editor.cut
        if field == "recording":
            editor.attach(field, audio_info_of(record))
            return
        if field == "vad":
            shift = cut["features"]["frame_shift"] if "features" in cut else self._frame_shift
            timed = cut.get("recording") or cut.get("features")
            rate = timed["sampling_rate"] if timed else timing.rate_for(shift)
            record.timing = Timing(timing.hop(shift, rate) / rate)
        attach_payload(editor, field, record, Timing())

    def _about_unread_audio(self, position: int, segment: Segment | None) -> tuple[float, int | None]:
        """An utterance's seconds and rate, as far as the directory tells. Only a copy looks at the audio's header."""
        waves = self._dir.columns.get("wav.scp") if self._reading.timed or self._reading.kind else None
        header = audio_header(waves.value(position)) if waves else None
        whole = header.seconds if header and not segment else 0
        return whole or self._stated_duration(position, segment), header and header.rate

    def _frames_and_seconds(self, position: int) -> tuple[int, float]:
        """Those of an utterance. There are 0 frames unless both can be had."""
        key, values = key_text(self._dir.key(position)), self._values(position, self._scripts)
        segment = _segment_in(key, values)
        with suppress(KaldiSharError):
            seconds = self._about_unread_audio(position, segment)[0]
            if not seconds and "wav.scp" in values:
                seconds = audio_info_of(self._audio(key, os.fsdecode(values["wav.scp"]), segment)).seconds
            if seconds and "feats.scp" in values:
                features = self._array(key, "features", os.fsdecode(values["feats.scp"]))
                return arrays.MATRIX.describe(features).shape[0], seconds
        return 0, 0

    @cached_property
    def _first_lengths(self) -> tuple[tuple[int, float], ...]:
        lengths = map(self._frames_and_seconds, range(min(self.count(), _SURVEYED)))
        return tuple((frames, seconds) for frames, seconds in lengths if frames)

    def _attach_features(self, editor: CutEditor, record: Record, position: int, segment: Segment | None) -> None:
        cut, shape, shift = editor.cut, arrays.MATRIX.describe(record).shape, self._frame_shift
        audio = cut.get("recording")
        seconds, rate = (
            (cut["duration"], audio["sampling_rate"]) if audio else self._about_unread_audio(position, segment)
        )
        lengths = ((shape[0], seconds),)
        if seconds and shape[0] and not self._stated_shift and not timing.frames_fit(lengths, shift):
            shift = shift_from(self._first_lengths or lengths, rate, self.name)
        if seconds and not timing.frames_fit(lengths, shift):
            cut["duration"] = seconds  # Features that fit give a cut with no audio its length, and these do not.
        rate = rate or timing.rate_for(shift)
        manifest = manifests.features(shape, timing.hop(shift, rate), rate, editor.recording_id, cut["channel"])
        expected = timing.frames_in(cut["duration"], manifest)
        if expected - shape[0] <= timing.FRAME_SLACK:
            attach_payload(editor, "features", record, Timing(shift, rate))
            return
        if not self._warned_of_frames:
            self._warned_of_frames = True
            log.warn(
                f"{record.place}: there are {shape[0]} frames where the audio has {expected}. Such features are kept "
                "whole, as is right once silence has been removed, but Lhotse cannot batch them. "
                f"If their shift is not {shift:g} s, write it into the file frame_shift."
            )
        manifests.set_entry(cut, "features", manifest)

    def _record(self, key: str, field: str, rxfilename: str, segment: Segment | None) -> Field:
        if field == "recording":
            return self._audio(key, rxfilename, segment)
        return self._array(key, field, rxfilename)

    def _array(self, key: str, field: str, rxfilename: str) -> Record:
        name, kind = self._scripts[field]
        return typed(self._loaders[name].record(key, rxfilename, self._dir.columns[name].path), kind)

    def _open_recording(self, recording: str, rxfilename: str, in_pieces: bool) -> Excerpts:
        script = self._dir.columns["wav.scp"].path
        read = partial(self._loaders["wav.scp"].record, recording, rxfilename, script)
        is_repeated = in_pieces and rxfilename.endswith("|")
        return Excerpts(self._outputs.record(recording, rxfilename, script, read) if is_repeated else read())

    def _audio(self, key: str, rxfilename: str, segment: Segment | None) -> DeferredRecord:
        recording, in_pieces = segment.recording if segment else key, bool(segment) or self._reading.in_pieces
        excerpts = self._last_recording.fetch(recording, self._open_recording, rxfilename, in_pieces)
        first, end, columns = 0, excerpts.info.samples, None
        if segment:
            try:
                first, end = _samples_of(segment, excerpts.info)
            except DataError as error:
                raise error.at(place(self._dir.path("segments"), key)) from None
            columns = None if segment.channel is None else [segment.channel]
        return excerpts.deferred(key, first, end, self.name, columns)

    def side_tables(self) -> SideTables:
        return read_side_tables(self._dir, self.skips.permissive)

    def shared_inputs(self) -> Sequence[int] | None:
        if "recording" not in self._scripts or "segments" not in self._dir.columns:
            return None
        waves = self._dir.columns["wav.scp"]
        uses, examples = Counter(waves.rows), {row: position for position, row in enumerate(waves.rows) if row >= 0}
        costly = {row for row, at in examples.items() if uses[row] > 1 and not self.is_cheap_to_cut(at)}
        return array("q", (examples[row] if row in costly else -1 for row in waves.rows)) if costly else None

    def is_cheap_to_cut(self, position: int) -> bool:
        waves = self._dir.columns.get("wav.scp")
        return not waves or is_cheap_to_cut(*file_of(waves.value(position) or b""))

    def input_files(self, position: int) -> Iterable[str]:
        values = (self._dir.columns[name].value(position) for name in self._loaders)
        return [file_of(value)[0] for value in values if value]

    def state(self) -> str:
        digests = " ".join(f"{name} {column.digest}" for name, column in self._dir.columns.items())
        return f"{digests} {self._frame_shift}"


def positive_or_zero(value: bytes | None) -> float:
    """0 unless it is a positive number."""
    try:
        number = float(value or 0)
    except ValueError:
        return 0
    return number if 0 < number < math.inf else 0


def _samples_of(segment: Segment, recording: AudioInfo) -> tuple[int, int]:
    first, end = sample_range(segment, recording.rate, recording.samples)
    if first >= end:
        raise DataError("it holds no samples; mend the times")
    if (segment.channel or 0) >= recording.channels:
        raise DataError(f"{segment.recording} has no channel {segment.channel}; they are numbered from 0")
    return first, end


def _segment_in(key: str, values: dict[str, bytes]) -> Segment | None:
    return parse_segment([key, *key_text(values["segments"]).split(" ")]) if "segments" in values else None


def _kind_of_first(column: KeyedFile) -> Kind[object]:
    position = next((at for at, row in enumerate(column.rows) if row >= 0), None)
    if position is None or not (entry := column.entry(position)):
        raise DataError(f"{column.path} lists none of the utterances; remove it")
    faults = []
    for kind in (arrays.VECTOR, arrays.MATRIX, ints.INT_ARRAY):
        try:
            number = column.line_number(position)
            kind.decode(Loader(kind).record(key_text(entry[0]), os.fsdecode(entry[1]), column.path, number))
            return kind
        except DataError as error:
            faults.append(error)
    raise faults[0]
