"""Audio as a table's value type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kaldi_shar.codecs.audio import flac, riff, signatures
from kaldi_shar.codecs.audio.decode import (
    decode_audio,
    decode_unchecked,
    header_info,
    opens_in_lhotse,
    wave_info,
    wave_layout,
)
from kaldi_shar.codecs.audio.encode import encode_audio
from kaldi_shar.codecs.audio.remarks import with_remarks
from kaldi_shar.codecs.audio.samples import Samples, rounded
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.lazy_values import values
from kaldi_shar.codecs.record import VALUE, AudioInfo, Encoded, Form, Framed, Record, StoredRecord
from kaldi_shar.errors import DataError, KaldiSharError, MissingExtraError, UsageError, ValueTypeError
from kaldi_shar.specifier import AUDIO_CODECS
from kaldi_shar.streams.reader import Reader, cut_short
from kaldi_shar.streams.spans import Buffer, Payload, Span, head, load, slice_of
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LOSSLESS_CODECS = ("flac", "wav")
_LOSSY_FILES = ("mp3", "mp2", "ogg", "opus", "m4a", "aac", "wma", "webm", "amr")
_MANIFEST_SLACK = 0.001  # In seconds. Rounded durations and resamplers differ by less.
_NEARLY_SILENT = 32  # 60 dB below full scale.


class DecodedRecord(StoredRecord):
    """An audio file together with its samples, so that a writer can store either and need not decode again."""

    __slots__ = ("samples",)

    def __init__(self, key: str, file: StoredRecord, samples: Samples) -> None:
        super().__init__(key, file.encoding, file.data, file.origin, file.line, samples.info)
        self.samples = samples

    def size(self) -> int:
        return super().size() + self.samples.nbytes


class PendingRecord(StoredRecord):
    """Audio that is yet to be computed. It passes for a file, which is made only if someone asks for its bytes."""

    __slots__ = ()

    def result(self) -> Record:
        raise NotImplementedError

    def own_codec(self) -> str:
        """The codec that stands for "original"."""
        raise NotImplementedError


class _Wave(Kind[Samples]):
    """Its values are Samples inside the package, and Waves for users."""

    noun = "audio"
    field = "recording"
    codecs = AUDIO_CODECS
    encodings = ("audio",)

    def check(self, value: object) -> Samples:
        if isinstance(value, Samples):  # Ours, whose scale is not in doubt.
            _check_axes(*value.info[1:])
            return value
        if not isinstance(value, values.Wave):
            raise ValueTypeError(f"audio is a Wave, not a {type(value).__name__}; use Wave(data, sample_freq)")
        _check_axes(*value.data.shape)
        if not isinstance(value, values.FaintWave) and _looks_normalized(value.data):
            raise DataError(
                "the Wave's samples all lie within ±1 or so, which is silence where full scale is 32768; if they came "
                "from soundfile, torchaudio or Lhotse, write Wave(data * 32768, sample_freq), and if they are meant "
                "to be that faint, round them"
            )
        return Samples(value.normalized().T, value.sample_freq)

    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        start = reader.peek(40)
        if riff.starts_wave(start):
            return "audio", riff.take(reader, whole)
        if foreign := self.frame_espnet(reader):
            return foreign
        if whole and (format_of(start) or format_of(reader.peek(signatures.SNIFF_SIZE))):
            return "audio", reader.rest()
        if whole and not start:
            raise DataError("there is no audio in it; check the file or the command")
        raise self.mismatch(reader.peek(256)) if len(start) >= 6 else cut_short()

    def from_record(self, record: StoredRecord) -> Samples:
        if record.encoding != "audio":
            raise self.wrong_encoding(record)
        if isinstance(record, DecodedRecord):
            return record.samples
        if isinstance(record, PendingRecord):
            return self.decode(record.result())
        data = load(record.data)
        if record.info and (intact := flac.decode_intact(data, record.info)):
            return intact
        try:
            samples = decode_audio(data, record.place)
        except (DataError, MissingExtraError) as fault:
            samples = _decode_despite_fault(record, data, fault)
        _check_manifest(samples.info, record.info)
        return samples

    def value(self, record: Record) -> values.Wave:
        if type(record) is StoredRecord and isinstance(record.data, Span):
            try:  # The samples are copied below, so the file's bytes need not last.
                file = record.data.read_for_now()
            except KaldiSharError as error:
                raise error.at(record.place) from None
            record = StoredRecord(record.key, record.encoding, file, record.origin, record.line, record.info)
        data, rate = self.decode(record)
        wide = data.T.astype(np.float32, order="C")
        if data.dtype == np.int16:
            return values.Wave(wide, rate)
        wide *= 32768
        return (values.FaintWave if _looks_normalized(wide) else values.Wave)(wide, rate)

    def describe(self, record: Record) -> AudioInfo:
        """Rate, channels and length, from the manifest or the header where those are exact."""
        if record.info:
            return AudioInfo(*record.info)
        try:
            info = header_info(record.data) if record.encoding == "audio" else None
        except KaldiSharError as error:
            raise error.at(record.place) from None
        return info or self.decode(record).info

    def encode(self, key: str, value: Samples, form: Form) -> Encoded:
        if form.text:
            raise UsageError("audio has no text form; drop the t option")
        codec = "flac" if form.codec == "original" else form.codec
        if codec in _LOSSLESS_CODECS and (form.bits or value.lossy):
            value = rounded(key, value, form.bits or 16)
        elif codec == "kaldi" and form.bits:
            value = rounded(key, value, 16)
        return with_remarks(encode_audio(key, value, codec), form)

    def convert(self, record: Record, form: Form) -> Encoded:
        """The one place that decides how audio is stored: as the file that it is, or encoded anew."""
        if isinstance(record, PendingRecord):
            result = record.result()
            if result.encoding == VALUE and form.codec == "original":
                form = form._replace(codec=record.own_codec(), named=False)
            return self.convert(result, form)._replace(key=record.key)
        try:
            if record.encoding == VALUE or form.text:
                return self.encode(record.key, self.decode(record), form)
            if record.encoding != "audio":
                raise self.wrong_encoding(record)
            return with_remarks(_plain_wave(record, form) or self._convert_file(record, form), form)
        except KaldiSharError as error:
            raise error.at(record.place) from None

    def _convert_file(self, record: StoredRecord, form: Form) -> Encoded:
        extension = format_of(record.data)
        if not form.named and not form.bits and form.codec in _LOSSLESS_CODECS and extension in _LOSSY_FILES:
            form = form._replace(codec="original")
        if not extension or not _may_keep(record.data, extension, form):
            return self.encode(record.key, self.decode(record), form)
        if not isinstance(record, DecodedRecord):
            record = StoredRecord(record.key, "audio", load(record.data), record.origin, record.line, record.info)
        data = load(record.data)
        declared = header_info(data)
        # A wave, or a file that a manifest lists, is trusted. Any other is decoded once, as it may be truncated.
        if declared and declared.samples and (extension == "wav" or record.info):
            _check_manifest(declared, record.info)
            return Encoded(record.key, extension, (data,), declared)
        is_listed = not isinstance(record, DecodedRecord)
        if record.info and is_listed and opens_in_lhotse(data, record.info, _MANIFEST_SLACK):
            return Encoded(record.key, extension, (data,), record.info)
        samples = self.decode(record)
        if samples.info == declared or opens_in_lhotse(data, samples.info):
            return Encoded(record.key, extension, (data,), samples.info)
        return self.encode(record.key, samples, form)


def _check_axes(channels: int, samples: int) -> None:
    if channels > max(samples, 64) and samples:
        raise ValueTypeError(f"a wave is channels by samples, and this has {channels} channels; transpose it")


def _looks_normalized(data: NDArray[np.float32]) -> bool:
    """Whether all samples lie within ±1, or overshoot a little. Whole numbers there are silence or dither."""
    return bool(data.size and data.max() < 2 and data.min() > -2 and (data != data.round()).any())


def marked_if_faint(value: object, inputs: Iterable[object]) -> object:
    """A function's result, marked as a FaintWave if all the audio that it was made from is nearly silent."""
    if not isinstance(value, values.Wave) or not _looks_normalized(value.data):
        return value
    peaks = [np.abs(one.data).max(initial=0) for one in inputs if isinstance(one, values.Wave)]
    return values.FaintWave(value.data, value.sample_freq) if peaks and 0 < max(peaks) < _NEARLY_SILENT else value


def _plain_wave(record: StoredRecord, form: Form) -> Encoded | None:
    """A 16-bit wave under a 44-byte header, with its samples left unread. None if that is not what is wanted."""
    layout = wave_layout(record.data) if form.codec in ("kaldi", "wav") else None
    if not layout or not layout.plain:
        return None
    declared = wave_info(record.data, layout)
    if not declared or not declared.samples:
        return None
    _check_manifest(declared, record.info)
    body = slice_of(record.data, layout.offset, declared.samples * layout.frame_size)
    return Encoded(record.key, "wav", (riff.header_for(declared), body), declared)


def _may_keep(file: Payload, extension: str, form: Form) -> bool:
    """Whether the file as it is would be what `form` asks for."""
    if form.readable and extension not in form.readable:
        return False
    if form.bits and form.codec not in ("opus", "mp3"):
        depth = _depth(file)
        if depth is None or depth > form.bits:
            return False
    if form.codec == "original":
        return True
    if extension != "wav":
        return form.codec == extension
    # Samples are decoded to float32, so deeper ones stay exact only in their own file. FLAC may hold float32 ones.
    layout = wave_layout(file)
    if not layout or layout.bits < 32 or not header_info(file):
        return False
    return form.codec == "wav" or (form.codec == "flac" and (layout.format, layout.bits) != (riff.IEEE_FLOAT, 32))


def _depth(file: Payload) -> int | None:
    """The bits of a sample in a PCM wave or a FLAC file."""
    if layout := wave_layout(file):
        return layout.bits if layout.format == riff.PCM else None
    start = head(file, 22)
    return (int.from_bytes(start[20:], "big") >> 4 & 31) + 1 if start.startswith(b"fLaC") else None


def _decode_despite_fault(record: StoredRecord, data: Buffer, fault: KaldiSharError) -> Samples:
    """A faulty file that a set holds is still read if libsndfile gives just what its manifest lists.

    Such a file was faulty before it was packed, and the set has lost nothing since.
    """
    samples = decode_unchecked(data) if record.info else None
    if samples is None or samples.info != record.info:
        raise fault
    log.warn(f"{record.place}: the samples that its manifest lists are read, but {fault}")
    return samples


def _check_manifest(found: AudioInfo, listed: AudioInfo | None) -> None:
    if listed is None or found == listed:
        return
    if found[:2] != listed[:2]:
        raise DataError(
            f"the audio has {found.channels} channel(s) at {found.rate} Hz but its manifest says "
            f"{listed.channels} at {listed.rate} Hz; write the field again"
        )
    if listed.samples - found.samples > found.rate * _MANIFEST_SLACK:
        raise DataError(
            f"the audio has {found.samples} samples but its manifest says {listed.samples}; "
            "it is truncated, so restore the shard or write the field again"
        )


WAVE = _Wave()
