"""A set whose rows each name an audio file, or a piece of one. Manifests and folders of audio are both read so."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import AudioInfo, DeferredRecord, StoredRecord, place
from kaldi_shar.codecs.typed import audio_info_of
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.features.segments import TO_THE_END, Segment, sample_range
from kaldi_shar.formats.paths import stem_of
from kaldi_shar.formats.rows.columns import row_item
from kaldi_shar.formats.rows.manifest.cells import NumberColumns
from kaldi_shar.model.excerpts import Excerpts, LastRecording, is_plain_wave
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.listed import ListedSource, RequiredFile
from kaldi_shar.sets.source import Fields, FieldType, Reading
from kaldi_shar.streams.files import is_seekable
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support.skips import Skips


class AudioRow(NamedTuple):
    """One utterance.

    Attributes:
        origin: The file and the line that list it.
        labels: Its text, speaker, language and gender.
        values: Its other fields.
        duration: What the row says, which serves only where the audio is not read.
        span: Its start and end in the file, unless it is the whole file.
        in_samples: Whether the span counts samples and not seconds.
        sheet: Which of the source's `sheets` knows the types of `values`, if they are cells of text.
    """

    path: str
    origin: str
    labels: dict[str, str]
    values: dict[str, Any]
    duration: float | None = None
    span: tuple[float, float] | None = None
    in_samples: bool = False
    sheet: int | None = None


def _packed(row: AudioRow) -> bytes:
    """Paths stay out of the JSON, since they need not be UTF-8. So does None, which is slow to write."""
    rest = {name: value for name, value in zip(row._fields[2:], row[2:], strict=True) if value is not None}
    return b"\0".join((key_bytes(row.path), key_bytes(row.origin), jsontext.dumps(rest)))


def _unpacked(data: bytes) -> AudioRow:
    path, origin, rest = data.split(b"\0")
    return AudioRow(key_text(path), key_text(origin), **jsontext.loads(rest))


class AudioRows(ListedSource):
    """Call `add_row` for each utterance, and then `finish`. No audio file is opened before its item is read."""

    def __init__(self, name: str, skips: Skips, reading: Reading) -> None:
        super().__init__(name, skips)
        self.sheets: list[NumberColumns] = []
        self._must_measure = "recording" in reading.exclude  # Cuts that are stored without audio get its length.
        self._fields: dict[str, FieldType] = {"recording": "payload"}
        self._last_recording = LastRecording()

    def add_row(self, key: str, row: AudioRow, key_is_stem: bool) -> None:
        """Raises DataError for a row that cannot be used."""
        check_member_key(key)
        if "\0" in row.path:
            raise DataError("the path of the audio has a NUL byte in it; mend the row")
        data = _packed(row)
        try:
            self.add(key, data, row.path if row.span else None)
        except DataError:
            raise self._repeated(key, key_is_stem) from None
        if not row.values.keys() <= self._fields.keys():
            self._fields |= dict.fromkeys(row.values, "json")

    def _repeated(self, key: str, key_is_stem: bool) -> DataError:
        first = ""
        if not self.skips.permissive:
            first = f" (the first is {_unpacked(self.row(self.first_position(key))[1]).origin})"
        if key_is_stem:
            remedy = "give key=path (--key=path) to put the folders into the keys, or remove one"
            return DataError(f"the key {key} comes from two files of that name{first}; {remedy}")
        return DataError(f"key {key}{first}: {repeated_key()}, or name another column with key=")

    def end_listing(self) -> None:
        super().end_listing()
        self.schema = self._fields

    def item(self, key: str, data: bytes, fields: Fields) -> Item:
        row = _unpacked(data)
        wants_audio = fields is None or "recording" in fields
        audio = self._audio(key, row) if wants_audio or self._must_measure else None
        duration = audio_info_of(audio).seconds if audio else row.duration
        values = row.values if row.sheet is None else self.sheets[row.sheet].typed(row.values)
        recording_id = stem_of(row.path) if row.span else None
        return row_item(
            key, audio if wants_audio else None, row.labels, values, fields, row.origin, duration, recording_id
        )

    def _audio(self, key: str, row: AudioRow) -> DeferredRecord:
        try:
            excerpts = self._last_recording.fetch(row.path, _open_audio)
            first, end = _samples_of(key, row, excerpts.info)
        except KaldiSharError as error:
            located = type(error)(str(error)).at(place(row.origin, key) if row.origin != row.path else f"key {key}")
            if isinstance(error, OSError) and isinstance(located, OSError):
                located.errno = error.errno
            raise located from None
        return excerpts.deferred(key, first, end, row.origin)

    def is_cheap_to_cut(self, row: bytes) -> bool:
        return is_plain_wave(_unpacked(row).path)

    def input_files(self, position: int) -> Iterable[str]:
        return [RequiredFile(key_text(self.row(position)[1].partition(b"\0")[0]))]


def _open_audio(path: str) -> Excerpts:
    """A row's path is only ever a file or a URL, and never one of Kaldi's extended filenames."""
    if not is_seekable(path):
        raise DataError(f"{path} is not a regular file; name an audio file")
    with open_path(path) as reader:
        try:
            return Excerpts(StoredRecord("", *WAVE.frame(reader, whole=True), path))
        except KaldiSharError as error:
            raise error.at(path) from None


def _samples_of(key: str, row: AudioRow, info: AudioInfo) -> tuple[int, int]:
    if not row.span:
        return 0, info.samples
    start, end = row.span
    if row.in_samples:
        start, end = start / info.rate, end / info.rate
    try:
        first, last = sample_range(Segment(key, row.path, start, end), info.rate, info.samples)
    except DataError as error:
        raise DataError(f"{error}, which are seconds into the file, or rename their columns if it is cut") from None
    if first >= last:
        until = "the end" if end == TO_THE_END else f"{end:g} s"
        raise DataError(f"{row.path} has no samples from {start:g} s to {until}; mend the times")
    return first, last
