"""The arithmetic of `resample=`, `channel=` and `speed=`."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.codecs.audio.decode import header_info
from kaldi_shar.codecs.audio.samples import Samples, rounded, soxr
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.audio.wave import WAVE, DecodedRecord, PendingRecord
from kaldi_shar.codecs.record import VALUE, AudioInfo, Form, Record, ValueRecord
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.spans import Payload
from kaldi_shar.support import settings
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


_AUDIBLE = 10 ** (-70 / 20)  # A level below this, against full scale, is the noise of the last bits.
_CANCELLED = 0.1  # The share of the power that a mix must keep.


class AudioChange(NamedTuple):
    """None leaves that property as it is."""

    resample: int | None = None  # The new rate in Hz.
    channel: int | str | None = None  # A channel's number from 0, or "mix" for the mean of all.
    speed: float | None = None  # As in `sox speed`: above 1, the audio gets shorter and higher.


def changed_info(info: AudioInfo, change: AudioChange) -> AudioInfo:
    """Exactly the rate, channels and length of what `changed` gives. A channel that does not exist is an error."""
    if change.channel not in (None, "mix") and change.channel not in range(info.channels):
        raise DataError(
            f"the audio has {info.channels} channel(s) and so no channel {change.channel}; "
            "they count from 0, and channel=mix takes the mean of all"
        )
    rate = change.resample or info.rate
    length = info.samples * Fraction(rate, info.rate) / Fraction(str(change.speed or 1))
    samples = math.floor(length + Fraction(1, 2))  # A half goes up, as in sox and Lhotse.
    return AudioInfo(rate, info.channels if change.channel is None else 1, max(samples, min(info.samples, 1)))


def changed(record: Record, change: AudioChange) -> Record:
    """The record itself if its audio needs no change, and else a VALUE record of Samples.

    Those are int16 if the source was 16-bit or lossy. Clipping warns.
    """
    if change._replace(speed=None) == AudioChange() and change.speed in (None, 1):
        return record
    try:
        declared = record.info or (header_info(record.data) if record.encoding == "audio" else None)
        if declared and _changes_nothing(AudioInfo(*declared), change):
            return record
        source: Samples = WAVE.decode(record)
        if _changes_nothing(source.info, change):
            return record
        result = _apply(source, change)
        if source.lossy or source.data.dtype == np.int16:
            result = rounded(record.key, result, 16)
    except KaldiSharError as error:
        raise error.at(record.place) from None
    return ValueRecord(record.key, result, record.origin, record.line)


class ChangedAudio(PendingRecord):
    """Audio with a change that is made on first use, and so on the thread or in the process that needs it."""

    __slots__ = ("_change", "_file", "_result", "_source")

    def __init__(self, source: Record, change: AudioChange) -> None:
        self.key, self.origin, self.line, self.suffix = source.key, source.origin, source.line, source.suffix
        self.encoding, self.timing, self.member = "audio", None, source.member
        self._source, self._change = source, change
        self._result: Record | None = None
        self._file: Payload | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return ChangedAudio, (self._source, self._change), (None, {"key": self.key})

    def _source_info(self) -> AudioInfo:
        """A file whose header has no length is decoded, and its samples are kept for the change."""
        source = self._source
        if source.encoding == "audio" and not source.info and not header_info(source.data):
            self._source = DecodedRecord(source.key, source, WAVE.decode(source))
        return WAVE.describe(self._source)

    @property
    def info(self) -> AudioInfo:  # type: ignore[override]
        try:
            return changed_info(self._source_info(), self._change)
        except KaldiSharError as error:
            raise error.at(self.place) from None

    def result(self) -> Record:
        if self._result is None:
            is_same = self.info == self._source_info() and self._change.speed in (None, 1)
            self._result = self._source if is_same else changed(self._source, self._change)
        return self._result

    def own_codec(self) -> str:
        return "wav" if self._source.encoding == "audio" and format_of(self._source.data) == "wav" else "flac"

    @property
    def data(self) -> Payload:
        if self._file is None and (result := self.result()).encoding != VALUE:
            self._file = result.data
        if self._file is None:
            self._file = WAVE.convert(self, Form("original")).joined()
        return self._file

    @data.setter
    def data(self, file: Payload) -> None:
        self._file = file

    def size(self) -> int:
        return self._source.size()


def _changes_nothing(info: AudioInfo, change: AudioChange) -> bool:
    return changed_info(info, change) == info and change.speed in (None, 1)


def _apply(samples: Samples, change: AudioChange) -> Samples:
    target = changed_info(samples.info, change)
    if change.channel == "mix" and samples.info.channels > 1:
        samples = samples._replace(data=_mean_of_channels(samples))
    elif isinstance(change.channel, int):
        samples = samples._replace(data=np.ascontiguousarray(samples.data[:, change.channel : change.channel + 1]))
    # To play faster is to call the rate higher, so one pass of the resampler makes both changes.
    played_at = samples.rate * (change.speed or 1)
    if played_at == target.rate:
        return samples._replace(rate=target.rate)
    settings.check_size("RECORD", 4 * target.samples * target.channels)
    # In floats, since soxr would dither int16 at random and clip it in silence.
    data = soxr.resample(samples.normalized(), played_at, target.rate)
    if len(data) < target.samples:  # soxr rounds the length in floating point.
        data = np.pad(data, ((0, target.samples - len(data)), (0, 0)))
    return samples._replace(data=data[: target.samples], rate=target.rate)


def _mean_of_channels(samples: Samples) -> NDArray[np.floating]:
    """Column by column, which is many times faster than numpy's mean along the short axis."""
    data = samples.normalized()
    total = data[:, :1].copy()
    for column in range(1, data.shape[1]):
        total += data[:, column : column + 1]
    _check_sound_is_left(data, total)
    total /= data.shape[1]
    return total


def _check_sound_is_left(channels: NDArray[np.floating], total: NDArray[np.floating]) -> None:
    """The sum of unrelated channels has the power of them all. Far less means that they are in opposite phase."""
    power = sum(float(channel.var()) for channel in channels.T) if len(total) else 0  # An offset is no sound.
    if power > _AUDIBLE**2 and float(total.var()) < _CANCELLED * power:
        raise DataError(
            "its channels are in opposite phase, so mixing them cancels the sound; take one, as with channel=0"
        )
