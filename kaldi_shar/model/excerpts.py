"""Pieces of a recording, each of which costs what its length does."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from kaldi_shar.codecs.audio.decode import header_info
from kaldi_shar.codecs.audio.samples import Samples, side_by_side
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.audio.wave import WAVE, DecodedRecord
from kaldi_shar.codecs.record import VALUE, AudioInfo, DeferredRecord, Record, StoredRecord, ValueRecord
from kaldi_shar.errors import DataError, KaldiSharError, MissingExtraError, located
from kaldi_shar.streams import cache
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import SMALL, Span, load
from kaldi_shar.support import log, settings
from kaldi_shar.support.lazy import lazy_module, np
from kaldi_shar.support.recent import Recent

if TYPE_CHECKING:
    from kaldi_shar.codecs.audio.seeking import seekers
else:
    seekers = lazy_module("kaldi_shar.codecs.audio.seeking.seekers")

_T = TypeVar("_T")
MANY_RECORDINGS = 4096
_LONG = 1 << 21  # Bytes. A longer file is not decoded into memory just to learn its length.


def is_cheap_to_cut(path: str, offset: int = 0) -> bool:
    """Whether a file holds audio there of which any piece can be read with no decoding of the rest."""
    try:
        file = File(path) if os.path.isfile(path) else None
        payload = Span(file, offset, file.size - offset) if file and offset < file.size else b""
        return bool(header_info(payload)) or format_of(payload) == "mp3"
    except KaldiSharError:
        return False


def _without_room(reason: cache.NoRoom) -> None:
    remedy = "point TMPDIR at a larger disk, or raise KALDI_SHAR_MAX_CACHE"
    log.warn_once(f"Long recordings are decoded in memory, as {reason}; {remedy}.")


class Excerpts:
    """One recording. A small file is decoded into memory, and a larger one is read in pieces."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._samples: Samples | None = None
        self._seeker: seekers.Seeker | None = None
        self._file = record if type(record) is StoredRecord and record.encoding == "audio" else None
        info = header_info(record.data) if record.encoding == "audio" else None
        if not (info and info.samples) and self._file:
            size = len(self._file.data)
            self._seeker = seekers.prepared(self._file.data) if size > SMALL else None
            if size > _LONG and not self._seeker:
                self._seek()
        self.info: AudioInfo = (
            self._seeker.info if self._seeker else info if info and info.samples else self.samples().info
        )

    def held(self) -> int:
        """The bytes that it keeps in memory."""
        record = self._record
        own = 0 if isinstance(record.data, Span) else record.size()
        return own + (self._samples.nbytes if self._samples else 0)

    def samples(self) -> Samples:
        if self._samples is None:
            self._samples = WAVE.decode(self._record)
        return self._samples

    def take(self, key: str, first: int, end: int, columns: Sequence[int] | None) -> Record:
        """Samples `first` up to `end`. The whole recording stays a file, which a writer may store as it is."""
        whole = self._record
        every_channel = columns is None or list(columns) == list(range(self.info.channels))
        if first == 0 and end >= self.info.samples and every_channel and whole.encoding != VALUE:
            if self._samples is None and not (self._seeker and self._seeker.is_decoded):
                return StoredRecord(key, whole.encoding, whole.data, whole.origin, whole.line, whole.info)
            return DecodedRecord(key, whole, self._samples or self.piece(0, end))
        piece = self.piece(first, end)
        data = piece.data if every_channel else piece.data[:, list(columns or ())]
        return ValueRecord(key, piece._replace(data=np.ascontiguousarray(data)), whole.origin, whole.line)

    def deferred(self, key: str, first: int, end: int, origin: str, columns: Sequence[int] | None = None) -> Excerpt:
        """As `take`, but nothing is read until the record's value is asked for."""
        return Excerpt(key, self, range(first, end), columns, origin)

    def piece(self, first: int, end: int) -> Samples:
        """Samples `first` up to `end`, of all channels."""
        end = min(end, self.info.samples)
        if self._file and first < end:
            settings.check_size("RECORD", 2 * (end - first) * self.info.channels)
            seeker = self._seeker or self._seek()
            piece = seeker and self._guarded(lambda: seeker.read(first, end))
            if seeker and not piece and (decoded := self._seek(by_decoding=True)):  # This names the damage.
                piece = self._guarded(lambda: decoded.read(first, end))
            if piece:
                return piece
        samples = self.samples()
        return samples._replace(data=samples.data[first:end])

    def _guarded(self, work: Callable[[], _T]) -> _T | None:
        """None if the file is to be decoded into memory after all."""
        try:
            with located(self._record.place):
                return work()
        except cache.NoRoom as reason:
            _without_room(reason)
        except (DataError, MissingExtraError):
            if not self._record.info:  # A set's faulty file may still give what its manifest lists.
                raise
        self._file = self._seeker = None
        return None

    def _seek(self, by_decoding: bool = False) -> seekers.Seeker | None:
        if not (file := self._file):
            return None
        is_small = len(file.data) <= SMALL and format_of(file.data) != "wav"
        seeker = None if by_decoding or is_small else self._guarded(lambda: seekers.by_seeking(file.data))
        if not seeker and self._file and len(file.data) > SMALL:
            seeker = self._guarded(lambda: seekers.by_decoding(file.data, file.place, self._samples))
        if seeker and file.info in (None, seeker.info):
            self._seeker, self._samples = seeker, None
        else:
            self._file = self._seeker = None
        return self._seeker


class ChannelFiles(Excerpts):
    """A recording that has a file for each channel. They have the same rate and length."""

    def __init__(self, files: Sequence[Excerpts], origin: str) -> None:
        self._files, self._record = files, ValueRecord("", None, origin)
        self.info = files[0].info._replace(channels=sum(file.info.channels for file in files))

    def held(self) -> int:
        return sum(file.held() for file in self._files)

    def piece(self, first: int, end: int) -> Samples:
        return side_by_side([file.piece(first, end) for file in self._files])


class Excerpt(DeferredRecord):
    """Some samples and channels of a recording, which are yet to be read."""

    __slots__ = ("_columns", "span", "whole")

    def __init__(self, key: str, whole: Excerpts, span: range, columns: Sequence[int] | None, origin: str) -> None:
        info = AudioInfo(whole.info.rate, len(columns) if columns else whole.info.channels, span.stop - span.start)
        super().__init__(key, partial(whole.take, key, span.start, span.stop, columns), origin, info)
        self.whole, self.span, self._columns = whole, span, columns or range(whole.info.channels)

    def samples(self) -> Samples:
        piece = self.whole.piece(self.span.start, self.span.stop)
        return piece._replace(data=piece.data[:, list(self._columns)])

    def part(self, key: str, span: range, columns: Sequence[int] | None = None) -> Excerpt:
        """Some of its own samples and channels."""
        chosen = self._columns if columns is None else [self._columns[column] for column in columns]
        return Excerpt(key, self.whole, self.span[span.start : span.stop], chosen, self.origin)


class Held(Protocol):
    def held(self) -> int: ...


_Name = TypeVar("_Name", bound=Hashable)
_Opened = TypeVar("_Opened", bound=Held)


class OpenRecordings(Generic[_Name, _Opened]):
    """Keeps the last recording, or its fault, so that a run of segments opens it once.

    As many `others` stay open too, if they hold little in memory.
    """

    def __init__(self, others: int = 0) -> None:
        self._last: tuple[_Name, _Opened | KaldiSharError] | None = None
        self._others: Recent[_Name, _Opened] = Recent(others)

    def fetch(self, name: _Name, open_recording: Callable[..., _Opened], *arguments: object) -> _Opened:
        last = self._last  # Another thread may replace it.
        if last is None or last[0] != name:
            if last and not isinstance(last[1], KaldiSharError) and last[1].held() <= SMALL:
                self._others.put(last[0], last[1])
            try:
                last = name, self._others.pop(name, None) or open_recording(name, *arguments)
            except KaldiSharError as error:
                last = name, error
            self._last = last
        if isinstance(last[1], KaldiSharError):
            raise last[1].with_traceback(None)
        return last[1]


class CommandOutputs:
    """The audio that the commands of one source print. What is asked for a second time goes into the cache."""

    def __init__(self) -> None:
        self._source = os.urandom(8).hex()  # Another run of a command may print other audio.
        self._ran: set[int] = set()

    def record(self, key: str, command: str, origin: str, run: Callable[[], Record]) -> Record:
        name = f"output {self._source} {command}"
        file = cache.find(name)
        if not file:
            record, is_first = run(), hash(command) not in self._ran
            self._ran.add(hash(command))
            if is_first or record.encoding != "audio" or isinstance(record.data, Span):
                return record
            try:
                file = cache.fetch(name, lambda write: write(load(record.data)))
            except cache.NoRoom as reason:
                _without_room(reason)
                return record
        return StoredRecord(key, "audio", Span(file, 0, file.size), origin)
