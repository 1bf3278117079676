"""Pieces of one recording, which is decoded once at most."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial

from kaldi_shar.codecs.audio.decode import header_info, wave_layout
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.wave import WAVE, DecodedRecord
from kaldi_shar.codecs.record import VALUE, AudioInfo, DeferredRecord, Record, StoredRecord, ValueRecord
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import Span, load, slice_of
from kaldi_shar.support.lazy import np


def is_plain_wave(path: str, offset: int = 0) -> bool:
    """Whether a file holds a 16-bit wave there, of which any piece can be read alone."""
    try:
        layout = wave_layout(File(path).read(offset, 1 << 12)) if os.path.isfile(path) else None
    except KaldiSharError:
        return False
    return bool(layout and layout.plain and not layout.streamed)


class Excerpts:
    """A 16-bit wave is never decoded: only the bytes of the piece are read."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._samples: Samples | None = None
        info = None if record.encoding == VALUE else header_info(record.data)
        self._has_header = info is not None
        self.info: AudioInfo = info if info and info.samples else self.samples().info

    def samples(self) -> Samples:
        if self._samples is None:
            self._samples = WAVE.decode(self._record)
        return self._samples

    def take(self, key: str, first: int, end: int, columns: Sequence[int] | None) -> Record:
        """Samples `first` up to `end`. The whole recording stays a file, which a writer may store as it is."""
        whole = self._record
        every_channel = columns is None or list(columns) == list(range(self.info.channels))
        if first == 0 and end >= self.info.samples and every_channel and whole.encoding != VALUE:
            if self._samples is None:
                return StoredRecord(key, whole.encoding, whole.data, whole.origin, whole.line, whole.info)
            return DecodedRecord(key, whole, self._samples)
        piece = self._piece(first, end)
        data = piece.data if every_channel else piece.data[:, list(columns or ())]
        return ValueRecord(key, piece._replace(data=np.ascontiguousarray(data)), whole.origin, whole.line)

    def deferred(
        self, key: str, first: int, end: int, origin: str, columns: Sequence[int] | None = None
    ) -> DeferredRecord:
        """As `take`, but nothing is read until the record's value is asked for."""
        info = AudioInfo(self.info.rate, len(columns) if columns else self.info.channels, end - first)
        return DeferredRecord(key, partial(self.take, key, first, end, columns), origin, info=info)

    def _piece(self, first: int, end: int) -> Samples:
        whole = self._record
        layout = wave_layout(whole.data) if self._has_header and whole.encoding != VALUE else None
        if not layout or not layout.plain or whole.encoding == VALUE:
            samples = self.samples()
            return samples._replace(data=samples.data[first:end])
        if isinstance(whole.data, Span) and whole.data.crc is not None:
            whole.data = whole.data.read()  # The checksum covers all of it.
        rate, channels, length = self.info
        size = layout.frame_size
        body = slice_of(whole.data, layout.offset + first * size, max(min(end, length) - first, 0) * size)
        return Samples(np.frombuffer(load(body), "<i2").reshape(-1, channels), rate)


class LastRecording:
    """Keeps the last recording, or its fault, so that a run of segments decodes it or runs its command once."""

    def __init__(self) -> None:
        self._last: tuple[str, Excerpts | KaldiSharError] | None = None

    def fetch(self, name: str, open_recording: Callable[..., Excerpts], *arguments: str) -> Excerpts:
        last = self._last  # Another thread may replace it.
        if last is None or last[0] != name:
            try:
                last = name, open_recording(name, *arguments)
            except KaldiSharError as error:
                last = name, error
            self._last = last
        if isinstance(last[1], KaldiSharError):
            raise last[1].with_traceback(None)
        return last[1]
