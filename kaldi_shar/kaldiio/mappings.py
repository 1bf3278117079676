"""The lazy dicts that `load_scp` gives. All can be pickled and forked, so they serve in a map-style Dataset."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, TypeVar

from kaldi_shar.api.tables.access import RandomAccessReader
from kaldi_shar.api.tables.records import RecordReader
from kaldi_shar.codecs.arrays import VECTOR
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.ints import INT_ARRAY
from kaldi_shar.codecs.record import place
from kaldi_shar.codecs.script.loader import Loader, ScriptLine, parse_lines
from kaldi_shar.errors import DataError, KaldiSharError, UsageError, missing_key
from kaldi_shar.features.segments import TO_THE_END, Segment, parse_segment
from kaldi_shar.kaldiio.decoding import DETECTED
from kaldi_shar.kaldiio.names import FileOrName, open_reader
from kaldi_shar.specifier import Specifier, parse_rspecifier
from kaldi_shar.streams import lines
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import Reader
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_T = TypeVar("_T")
_OVERSHOOT = 0.5  # Seconds that a segment may pass the end of its recording, as in extract-segments.


def is_plain(spec: Specifier, container: str) -> bool:
    """Whether the specifier asks for every entry of an "ark" or an "scp" as it is, so that a quick path can read it."""
    return spec.container == container and not (spec.permissive or spec.has_views)


def open_table(rspecifier: str, opener: Callable[[str], _T]) -> _T:
    """Without `field=`, shards give their features, or else their audio, vectors or alignments."""
    spec = parse_rspecifier(rspecifier)
    if spec.field or spec.format.is_table:
        return opener(rspecifier)
    try:
        return opener(rspecifier)
    except UsageError:
        for kind in WAVE, VECTOR, INT_ARRAY:
            with suppress(UsageError):
                return opener(f"field={kind.field},{rspecifier}")
        raise


class TableDict(RandomAccessReader[Any], Mapping[str, Any]):  # type: ignore[misc]
    """The table of any rspecifier, as a read-only dict."""

    _kind = DETECTED


class _AudioTable(TableDict):
    """Without `field=`, it reads the field that a Wave reader would."""

    def _open_reader(self) -> RecordReader:
        return RecordReader(self._rspecifier, WAVE)


def open_by_key(rspecifier: str, audio: bool) -> Mapping[str, Any]:
    """With `audio`, shards give their audio even if they also have features."""
    spec = parse_rspecifier(rspecifier)
    if is_plain(spec, "scp"):
        return ScriptDict(spec.name, None)
    if audio and not spec.format.is_table:
        return _AudioTable(rspecifier)
    return open_table(rspecifier, TableDict)


def script_entries(reader: Reader, separator: str | None) -> Iterator[ScriptLine]:
    numbered = lines.numbered_lines(reader)
    if separator is not None:
        mark = os.fsencode(separator)
        numbered = ((number, line.replace(mark, b" ", 1)) for number, line in numbered)
    return parse_lines(numbered, reader.name, Skips(False, reader.name))


def _warn_of_repeats(name: str, repeated: list[str]) -> None:
    if repeated:
        log.warn(f"{name}: {len(repeated)} line(s) repeat a key, such as {repeated[0]}; the last line of each is used")


class ScriptDict(MutableMapping[str, Any]):
    """An scp. Assigning to a key gives it another rxfilename.

    A key may come twice, as after `save_ark(append=True)`, and then its last line counts.
    """

    def __init__(self, file: FileOrName, separator: str | None) -> None:
        self._entries: dict[str, tuple[int, str]] = {}
        repeated = []
        with open_reader(file) as reader:
            self._name = reader.name
            self._loader = Loader(DETECTED, script=ListPin(reader.name))
            for number, key, target in script_entries(reader, separator):
                if key in self._entries:
                    repeated.append(key)
                self._entries[key] = number, target
        _warn_of_repeats(self._name, repeated)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_loader": Loader(DETECTED, script=self._loader.script)}

    def __getitem__(self, key: str) -> Any:
        if key not in self._entries:
            raise missing_key(self._name, key)
        number, target = self._entries[key]
        return DETECTED.value(self._loader.record(key, target, self._name, number))

    def __setitem__(self, key: str, rxfilename: str) -> None:
        self._entries[key] = 0, os.fspath(rxfilename)

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class Segments(Mapping[str, Any]):
    """The pieces of `recordings` that a segments file lists. Neighbours from one recording load it once."""

    def __init__(self, recordings: Mapping[str, object], file: FileOrName, separator: str | None = None) -> None:
        self._recordings = recordings
        self._segments: dict[str, tuple[int, Segment]] = {}
        self._last: tuple[str, object] | None = None
        repeated = []
        with open_reader(file) as reader:
            self._name = reader.name
            for number, line in lines.numbered_lines(reader):
                words = [lines.key_text(word.strip()) for word in line.split(os.fsencode(separator or "") or None)]
                try:
                    segment = parse_segment(words)
                except DataError as error:
                    raise error.at(place(self._name, words[0], number)) from None
                if segment.key in self._segments:
                    repeated.append(segment.key)
                self._segments[segment.key] = number, segment
        _warn_of_repeats(self._name, repeated)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_last": None}

    def __getitem__(self, key: str) -> Any:
        if key not in self._segments:
            raise missing_key(self._name, key)
        number, segment = self._segments[key]
        try:
            return self._cut(segment)
        except KaldiSharError as error:
            raise error.at(place(self._name, key, number)) from None

    def _recording(self, key: str) -> Any:
        last = self._last
        if last is None or last[0] != key:
            value = self._recordings.get(key)
            if not isinstance(value, tuple):
                raise DataError(f"the table has no audio for the recording {key}; add it, or remove this line")
            last = self._last = key, value
        return last[1]

    def _cut(self, segment: Segment) -> tuple[int, Any]:
        rate, samples = self._recording(segment.recording)
        length = len(samples) / rate
        if segment.start >= length or segment.end > length + _OVERSHOOT:
            log.warn(f"{self._name}: {segment.key} is cut short, as {segment.recording} lasts only {length:g} s")
        if segment.channel is not None:
            samples = samples.reshape(len(samples), -1)
            if segment.channel >= samples.shape[1]:
                raise DataError(f"{segment.recording} has no channel {segment.channel}; number them from 0")
            samples = samples[:, segment.channel]
        # kaldiio rounds times down, where Kaldi goes to the nearest sample.
        end = None if segment.end == TO_THE_END else int(segment.end * rate)
        return rate, samples[int(segment.start * rate) : end].copy()

    def in_order(self, skips: Skips) -> Generator[tuple[str, Any], None, None]:
        for key in self._segments:
            try:
                value = self[key]
            except KaldiSharError as error:
                skips.add(error)
            else:
                yield key, value
        skips.report()

    def __contains__(self, key: object) -> bool:
        return key in self._segments

    def __iter__(self) -> Iterator[str]:
        return iter(self._segments)

    def __len__(self) -> int:
        return len(self._segments)
