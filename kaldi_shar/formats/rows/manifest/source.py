"""A set whose rows each name an audio file, or a piece of one. Manifests and folders of audio are both read so."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import AudioInfo, DeferredRecord, StoredRecord, place
from kaldi_shar.codecs.typed import audio_info_of
from kaldi_shar.errors import DataError, KaldiSharError, MissingFileError
from kaldi_shar.features.segments import TO_THE_END, Segment, sample_range
from kaldi_shar.formats.annotations.files import AnnotationReader
from kaldi_shar.formats.annotations.supervising import supervised
from kaldi_shar.formats.rows import doubts
from kaldi_shar.formats.rows.channels import ChannelColumn
from kaldi_shar.formats.rows.columns import NONE
from kaldi_shar.formats.rows.items import CutNotes, row_item
from kaldi_shar.formats.rows.manifest.cells import NumberColumns
from kaldi_shar.formats.rows.manifest.recording_ids import RecordingIds
from kaldi_shar.formats.rows.manifest.times import RowTimes, Times
from kaldi_shar.model.excerpts import ChannelFiles, Excerpts, OpenRecordings, is_cheap_to_cut
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.listed import ListedSource, MeasuredFile, RequiredFile
from kaldi_shar.sets.source import Fields, FieldType, Reading
from kaldi_shar.streams.files import is_seekable
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support import advice
from kaldi_shar.support.skips import Skips


class AudioRow(NamedTuple):
    """One utterance.

    Attributes:
        paths: Its audio file, or one for each channel.
        origin: The file and the line that list it.
        labels: Its text, speaker, language and gender.
        values: Its other fields.
        sheet: Its number among the `AudioListing.sheets`, if a manifest lists it.
        channel: Its cell in the column of channels.
        notes: In a row that we wrote, its CutNotes as text.
        annotation: The file that gives it its supervisions.
    """

    paths: Sequence[str]
    origin: str
    labels: dict[str, str]
    values: dict[str, object]
    times: RowTimes = RowTimes()
    sheet: int | None = None
    channel: str | None = None
    notes: str | None = None
    annotation: str | None = None


def _present(names: Iterable[str], values: Iterable[object]) -> dict[str, object]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def _packed(row: AudioRow) -> bytes:
    """Paths stay out of the JSON, since they need not be UTF-8. So does None, which is slow to write."""
    rest = _present(row._fields[2:-1], row[2:-1]) | {"times": _present(RowTimes._fields, row.times)}
    return b"\0".join((jsontext.dumps(rest), *map(key_bytes, (row.origin, row.annotation or "", *row.paths))))


def _unpacked(data: bytes) -> AudioRow:
    packed, origin, annotation, *paths = data.split(b"\0")
    rest = jsontext.loads(packed)
    rest["times"] = RowTimes(**rest["times"])
    return AudioRow(
        [key_text(path) for path in paths], key_text(origin), **rest, annotation=key_text(annotation) or None
    )


class SheetFacts(NamedTuple):
    """What is known of one manifest once all its rows are read. `when_missing` is the remedy for a lost file."""

    times: Times
    channels: ChannelColumn
    numbers: NumberColumns | None
    when_missing: str


class AudioListing:
    """What the rows of one manifest or one folder have in common, also across its splits."""

    def __init__(self, annotations: AnnotationReader | None = None) -> None:
        self.annotations = annotations
        self.sheets: list[SheetFacts] = []
        self.recordings = RecordingIds()
        self.shared_files = doubts.SharedFiles()

    def finish(self, sources: Sequence[AudioRows]) -> None:
        del self.shared_files
        self.recordings.settle(lambda name: any(source.has_listed(name) for source in sources))
        for source in sources:
            source.end_listing()


class AudioRows(ListedSource):
    """Call `add_row` for each utterance, then `AudioListing.finish`. No audio is opened before its item is read."""

    def __init__(self, name: str, skips: Skips, reading: Reading, listing: AudioListing) -> None:
        super().__init__(name, skips)
        self._listing = listing
        self._must_measure = "recording" in reading.exclude  # Cuts that are stored without audio get its length.
        self._fields: dict[str, FieldType] = {"recording": "payload"}
        self.schema = self._fields
        self._last_recording = OpenRecordings[str, Excerpts]()

    def add_row(self, key: str, row: AudioRow, key_is_stem: bool) -> None:
        """Raises DataError for a row that cannot be used."""
        check_member_key(key)
        if "\0" in "".join(row.paths):
            raise DataError("the path of the audio has a NUL byte in it; mend the row")
        data = _packed(row)
        try:
            self.add(key, data, row.paths[0] if row.times.span else None)
        except DataError:
            raise self._repeated(key, key_is_stem) from None
        if row.times.span:
            self._listing.recordings.add(row.paths[0])
        if not row.values.keys() <= self._fields.keys():
            self._fields |= dict.fromkeys(row.values, "json")

    def _repeated(self, key: str, key_is_stem: bool) -> DataError:
        first = ""
        if not self.skips.permissive:
            first = f" (the first is {_unpacked(self.row(self.first_position(key))[1]).origin})"
        if key_is_stem:
            remedy = f"give {advice.options(key='path')} to put the folders into the keys, or remove one"
            return DataError(f"the key {key} comes from two files of that name{first}; {remedy}")
        others = f"{advice.options(key='COLUMN')}, or {advice.options(key='path')} for the audio's path"
        return DataError(f"key {key}{first}: {repeated_key()}, or take other keys with {others}")

    def item(self, key: str, data: bytes, fields: Fields) -> Item:
        row = _unpacked(data)
        sheet = None if row.sheet is None else self._listing.sheets[row.sheet]
        notes, span = CutNotes.from_text(row.notes), row.times.span
        if sheet and span:
            start = None if sheet.times.in_samples else span[0]
            notes = CutNotes(self._listing.recordings.of(row.paths[0]), start)
        wants_audio = fields is None or "recording" in fields
        audio, duration = None, row.times.duration
        if wants_audio or self._must_measure:
            try:
                audio, notes = self._audio(key, row, sheet, notes)
            except KaldiSharError as error:
                located = type(error)(str(error)).at(place(row.origin, key) if sheet else f"key {key}")
                if isinstance(error, OSError) and isinstance(located, OSError):
                    located.errno = error.errno
                raise located from None
            duration = audio_info_of(audio).seconds
        values = sheet.numbers.typed(row.values) if sheet and sheet.numbers else row.values
        item = row_item(key, audio if wants_audio else None, row.labels, values, fields, row.origin, duration, notes)
        if row.annotation and (reader := self._listing.annotations):
            return supervised(item, [reader.of_one_recording(row.annotation)], was_named=False)
        return item

    def _audio(
        self, key: str, row: AudioRow, sheet: SheetFacts | None, notes: CutNotes
    ) -> tuple[DeferredRecord, CutNotes]:
        """The row's audio, and its notes with what only the file can tell."""
        when_missing = sheet.when_missing if sheet else "restore it"
        excerpts = self._last_recording.fetch("\0".join(row.paths), _open_recording, when_missing)
        info = excerpts.info
        if sheet is None:
            return excerpts.deferred(key, 0, info.samples, row.origin), notes
        first, end = _samples_of(key, row, info, sheet.times.in_samples)
        sheet.times.check(row.times, (end - first) / info.rate, info.seconds)
        if row.times.span and sheet.times.in_samples:
            notes = notes._replace(segment_start=first / info.rate)
        channel = sheet.channels.index(row.channel, info.channels)
        if channel is None:
            return excerpts.deferred(key, first, end, row.origin), notes
        return excerpts.deferred(key, first, end, row.origin, [channel]), notes._replace(channel=channel)

    def is_cheap_to_cut(self, position: int) -> bool:
        return all(map(is_cheap_to_cut, _unpacked(self.row(position)[1]).paths))

    def input_files(self, position: int) -> Iterable[str]:
        row = _unpacked(self.row(position)[1])
        is_claimed = row.channel is not None or row.times.stated or row.times.implied
        audio = map(MeasuredFile if is_claimed and not row.times.span else RequiredFile, row.paths)
        return [*audio, row.annotation] if row.annotation else audio

    def recording_files(self) -> Iterable[tuple[str, str]]:
        return self._listing.recordings


def _open_recording(joined: str, when_missing: str) -> Excerpts:
    """The audio of one file, or of one for each channel, with NULs between their paths."""
    paths = joined.split("\0")
    files = [_open_audio(path, when_missing) for path in paths]
    if len(files) == 1:
        return files[0]
    for path, file in zip(paths, files, strict=True):
        if (file.info.rate, file.info.samples) != (files[0].info.rate, files[0].info.samples):
            raise DataError(f"{path} has another rate or length than {paths[0]}, so they are no channels of one file")
    return ChannelFiles(files, paths[0])


def _open_audio(path: str, when_missing: str) -> Excerpts:
    """A row's path is only ever a file or a URL, and never one of Kaldi's extended filenames."""
    if not is_url(path) and not os.path.lexists(path):
        raise MissingFileError(f"cannot read {path}: there is no such file; {when_missing}")
    if not is_seekable(path):
        raise DataError(f"{path} is not a regular file; name an audio file")
    with open_path(path) as reader:
        try:
            return Excerpts(StoredRecord("", *WAVE.frame(reader, whole=True), path))
        except KaldiSharError as error:
            raise error.at(path) from None


def _samples_of(key: str, row: AudioRow, info: AudioInfo, in_samples: bool) -> tuple[int, int]:
    if not row.times.span:
        return 0, info.samples
    start, end = (time / info.rate if in_samples and time != TO_THE_END else time for time in row.times.span)
    try:
        first, last = sample_range(Segment(key, row.paths[0], start, end), info.rate, info.samples)
    except DataError as error:
        remedy = f"or give {advice.options(start=NONE, end=NONE)} if the files are cut already"
        raise DataError(f"{error}, which are seconds into the file, {remedy}") from None
    if first >= last:
        until = "the end" if end == TO_THE_END else f"{end:g} s"
        raise DataError(f"{row.paths[0]} has no samples from {start:g} s to {until}; mend the times")
    return first, last
