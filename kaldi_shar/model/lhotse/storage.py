"""Audio and arrays that a Lhotse manifest points at, read without Lhotse."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from kaldi_shar.codecs import arrays, llc, npy, ranges
from kaldi_shar.codecs.audio.samples import side_by_side, soxr
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import (
    AudioSource,
    DeferredRecord,
    Encoding,
    Field,
    Manifest,
    Record,
    StoredRecord,
    ValueRecord,
)
from kaldi_shar.codecs.script.loader import Loader, script_lines
from kaldi_shar.errors import DataError, KaldiSharError, MissingKeyError, UsageError
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.cut import COMPOSITE
from kaldi_shar.model.excerpts import CommandOutputs, Excerpts
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.lhotse import through_lhotse
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.streams.files import File, identity, open_file
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import Reader, open_command, open_path
from kaldi_shar.streams.spans import Span, load
from kaldi_shar.support import log, settings
from kaldi_shar.support.lazy import np
from kaldi_shar.support.recent import Recent
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from lhotse.cut import Cut as LhotseCut

_CHUNK_FRAMES = 500  # Of lilcom_chunky.


class NeedsLhotse(Exception):
    """Only Lhotse can load this. The argument says what it is."""


def check_may_run(what: str, from_set: bool) -> None:
    """`what` could run a command that the manifest names."""
    if not settings.commands_allowed():
        raise UsageError(f"KALDI_SHAR_NO_COMMANDS is set, which rules out {what}; unset it if you trust the data")
    if from_set and not settings.set_commands_allowed():
        raise UsageError(f"the cuts of this set ask for {what}; set KALDI_SHAR_TRUST_CUTS=1 if you trust them")


def _not_stored() -> DataError:
    return DataError(
        "the cut says that this is in a Shar shard, and none that is open holds it; "
        "open that field too, or to repack a set use shar-copy"
    )


def _storage_of(manifest: Manifest) -> list[tuple[str, str | bytes]]:
    """The type and the source or key of each place that holds the data."""
    if "sources" in manifest:
        return [(source["type"], source["source"]) for source in manifest["sources"]]
    array = manifest.get("array", manifest)
    return [(array["storage_type"], array["storage_key"])]


def lies_outside(manifest: Manifest) -> bool:
    """Whether the manifest alone is enough to find the data."""
    return not manifests.is_stub(manifest) and all(isinstance(source, str) for _, source in _storage_of(manifest))


def paths_in(item: object) -> Iterator[str]:
    """The files that a cut's line names, at any depth."""
    if isinstance(item, dict):
        if item.get("type") == "file" and "source" in item:
            yield str(item["source"])
        elif str(item.get("storage_type")).endswith("_files"):
            yield os.path.join(str(item.get("storage_path")), str(item.get("storage_key")))
        elif "storage_path" in item:
            yield re.sub(r":[0-9]+$", "", str(item["storage_path"]))
    for inner in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
        yield from paths_in(inner)


def _identity(kind: str, source: str | bytes) -> object:
    try:
        return identity(os.stat(source)) if kind == "file" else None
    except OSError:
        return None


class Outside(DeferredRecord):
    """A cut's share of data that lies in a file of its own."""

    __slots__ = ("_field", "_storage")

    def __init__(self, storage: Storage, line: CutLine, field: str, origin: str, load: Callable[[], Record]) -> None:
        super().__init__(line["id"], load, origin)
        self._storage, self._field = storage, field

    def for_cut(self, line: CutLine) -> DeferredRecord:
        """The share of another cut with the same manifest."""
        return self._storage.deferred(line, self._field, self.origin)


class Storage:
    """Loads what cuts point at. It keeps each field's last recording, so that a run of cuts decodes that once.

    With `from_set`, the cuts are those of a Shar set, whose commands need the user's consent.
    """

    def __init__(self, from_set: bool = False) -> None:
        self._recordings: dict[str, tuple[object, dict[int, Excerpts]]] = {}
        self._scripts: Recent[str, dict[str, tuple[int, str]]] = Recent(2)
        self._files: Recent[tuple[str, object], File] = Recent(4)
        self._matrices = Loader(arrays.MATRIX)
        self._outputs = CommandOutputs()
        self._from_set = from_set

    def deferred(self, line: CutLine, field: str, origin: str, lhotse_cut: LhotseCut | None = None) -> DeferredRecord:
        """A record that gives what Lhotse would load for the cut. `lhotse_cut` is the real cut, if there is one."""
        if type(lhotse_cut).__name__ in COMPOSITE:
            return DeferredRecord(line["id"], partial(self._load, line, field, lhotse_cut), origin)
        return Outside(self, line, field, origin, partial(self._load, line, field, lhotse_cut))

    def payloads(self, item: Item, fields: Collection[str], lhotse_cut: LhotseCut | None = None) -> dict[str, Field]:
        """The audio and arrays among `fields` that an item's cut lists, both those it holds and those outside."""
        cut = cut_in(item)
        return {
            field: item.fields.get(field) or self.deferred(cut, field, item.origin, lhotse_cut)
            for field in manifests.data_fields(cut)
            if field in fields
        }

    def _load(self, line: CutLine, field: str, lhotse_cut: LhotseCut | None) -> Record:
        manifest = manifests.data_fields(line)[field]
        try:
            if type(lhotse_cut).__name__ in COMPOSITE:
                raise NeedsLhotse("a mixed or padded cut")
            return self._load_alone(line, field, manifest)
        except NeedsLhotse as need:
            check_may_run(f"Lhotse, which may run commands, to load {need}", self._from_set)
            return through_lhotse.load(lhotse_cut or through_lhotse.lhotse_cut(line, str(need)), field, manifest)

    def _load_alone(self, line: CutLine, field: str, manifest: Manifest) -> Record:
        kind = manifests.type_of(manifest)
        if kind == "recording":
            return self._audio(line, field, manifest)
        if kind == "array":
            return self._array(line["id"], manifest, None)
        if kind == "image":
            raise NeedsLhotse("an image")
        if line["start"] - manifest["start"] < -0.001:
            raise DataError(f"the cut starts before its {field}, which start at {manifest['start']} s; correct it")
        span = slicing.frame_span(line, manifest)
        if kind == "temporal":
            return self._array(line["id"], manifest["array"], span)
        return _filled(
            self._array(line["id"], manifest, span), timing.frames_in(timing.framed_duration(line), manifest)
        )

    def _audio(self, line: CutLine, field: str, recording: Manifest) -> Record:
        if recording.get("transforms"):
            raise NeedsLhotse("a recording with transforms")
        key, rate, channels = line["id"], recording["sampling_rate"], slicing.channels_used(line, field, recording)
        if absent := set(channels).difference(manifests.channels_in(recording)):
            raise DataError(f"the recording has no channel {min(absent)}; correct the cut")
        span = slicing.sample_span(line, field, recording)
        name = recording["id"], rate, [(*place, _identity(*place)) for place in _storage_of(recording)]
        last = self._recordings.get(field)
        opened = last[1] if last and last[0] == name else {}
        self._recordings[field] = name, opened
        pieces = []
        for at, source in enumerate(recording["sources"]):
            if columns := [column for column, channel in enumerate(source["channels"]) if channel in channels]:
                if at not in opened:
                    opened[at] = self._open(
                        key, source["type"], source["source"], rate, len(span) < recording["num_samples"]
                    )
                _check_source(key, opened[at], source, rate, span)
                pieces.append(opened[at].take(key, span.start, span.stop, columns))
        if len(pieces) == 1:
            return pieces[0]
        return ValueRecord(key, side_by_side([WAVE.decode(piece) for piece in pieces]), pieces[0].origin)

    def _open(self, key: str, kind: str, source: str | bytes, rate: int, in_pieces: bool) -> Excerpts:
        record: Record
        if kind == "shar":
            raise _not_stored()
        if kind == "memory" and isinstance(source, bytes):
            record = StoredRecord(key, "audio", source, "audio in memory")
        elif isinstance(source, str) and kind == "command":
            check_may_run(f"the command '{source}'", self._from_set)
            run = partial(_audio_from, key, open_command, source)
            record = self._outputs.record(key, source, source, run) if in_pieces else run()
        elif isinstance(source, str) and (kind == "file" or (kind == "url" and is_url(source))):
            record = _audio_from(key, open_path, source)
        else:
            raise NeedsLhotse(f"an audio source of type {kind}")
        excerpts, origin = Excerpts(record), record.origin
        if excerpts.info.rate != rate and record.encoding == "audio" and format_of(record.data) == "opus":
            # Opus has no rate of its own.
            data = soxr.resample(excerpts.samples().normalized(), excerpts.info.rate, rate)
            return Excerpts(ValueRecord(key, excerpts.samples()._replace(data=data, rate=rate), origin))
        return excerpts

    def _file(self, path: str) -> File:
        """Cuts of one long array share its file, and so the work of reading it."""
        return self._files.fetch((path, _identity("file", path)), lambda name: open_file(name[0]))

    def _array(self, key: str, storage: Manifest, span: range | None) -> Record:
        """Some rows, or all, of the array that a Features or Array manifest points at."""
        kind, path, name = storage["storage_type"], storage.get("storage_path") or "", storage["storage_key"]
        if kind == "shar":
            raise _not_stored()
        if isinstance(name, bytes):
            if kind not in ("memory_lilcom", "memory_npy"):
                raise NeedsLhotse(f"the storage type {kind}")
            encoding: Encoding = "npy" if name.startswith(npy.MAGIC) else "llc"
            return slicing.rows_of(StoredRecord(key, encoding, name, "an array in memory"), span)
        if kind == "lilcom_chunky":
            return _chunks(key, self._file(path), name, span)
        if kind == "kaldiio":
            return self._kaldi(key, path, name, span)
        if kind not in ("lilcom_files", "numpy_files"):
            raise NeedsLhotse(f"the storage type {kind}")
        file = self._file(os.path.join(path, name))
        record = StoredRecord(key, "llc" if kind == "lilcom_files" else "npy", Span(file, 0, file.size), file.name)
        return slicing.rows_of(record, span)

    def _kaldi(self, key: str, rxfilename: str, name: str, span: range | None) -> Record:
        origin, line = "kaldiio storage", 0
        if rxfilename.endswith(".scp"):
            origin, script = rxfilename, self._scripts.fetch(rxfilename, _read_script)
            if name not in script:
                raise MissingKeyError(f"{origin} has no line for {name}; correct the manifest")
            line, rxfilename = script[name]
        if "|" in rxfilename:
            check_may_run(f"the command '{rxfilename}'", self._from_set)
        record = self._matrices.record(key, rxfilename, origin, line)
        first, end = (0, None) if span is None else (span.start, span.stop)
        return ValueRecord(key, ranges.take_rows(arrays.MATRIX, record, first, end), origin, line)


def _audio_from(key: str, open_source: Callable[[str], Reader], source: str) -> StoredRecord:
    with open_source(source) as reader:
        if reader.file and reader.file.size and not format_of(reader.peek(40)):
            raise NeedsLhotse(f"the format of {source}")
        try:
            return StoredRecord(key, *WAVE.frame(reader, whole=True), reader.name)
        except KaldiSharError as error:
            raise type(error)(f"{reader.name}: {error}") from None


def _read_script(path: str) -> dict[str, tuple[int, str]]:
    with open_path(path) as reader:
        return {key: (line, target) for line, key, target in script_lines(reader, Skips(False, path))}


def _filled(features: Record, count: int) -> Record:
    """Lhotse repeats the last frame if just one is missing."""
    found, *rest = arrays.ARRAY.describe(features).shape
    if len(rest) != 1:
        return features
    if found < count - timing.FRAME_SLACK:
        log.warn(f"{features.place}: the features have {found} of the {count} frames that the cut spans")
    if found != count - 1 or not found:
        return features
    array = arrays.ARRAY.decode(features)
    return ValueRecord(features.key, np.concatenate((array, array[-1:])), features.origin)


def _chunks(key: str, file: File, sizes: str, span: range | None) -> Record:
    """The storage key is the first chunk's offset, then each chunk's size."""
    if not re.fullmatch(r"[0-9]{1,18}(,[0-9]{1,18})*", sizes):
        raise DataError(f"{sizes!r:.40} is no list of the chunks in {file.name}; mend the manifest")
    edges = list(accumulate(map(int, sizes.split(","))))
    if edges[0] < 0 or edges != sorted(edges) or edges[-1] > file.size:
        raise DataError(f"{file.name} does not hold the bytes that the manifest lists; it is truncated or rewritten")
    if span is not None:
        skipped = span.start // _CHUNK_FRAMES
        edges = edges[skipped : math.ceil(span.stop / _CHUNK_FRAMES) + 1]
        span = range(span.start - skipped * _CHUNK_FRAMES, span.stop - skipped * _CHUNK_FRAMES)
    chunks = [load(Span(file, start, stop - start)) for start, stop in pairwise(edges)]
    if not chunks:
        raise DataError(f"the array in {file.name} ends before the cut starts; correct the cut")
    if len(chunks) == 1:
        return slicing.rows_of(StoredRecord(key, "llc", chunks[0], file.name), span)
    return slicing.rows_of(ValueRecord(key, np.concatenate([llc.decode(chunk) for chunk in chunks]), file.name), span)


def _check_source(key: str, excerpts: Excerpts, source: AudioSource, rate: int, span: range) -> None:
    found = excerpts.info
    name = source["source"] if isinstance(source["source"], str) else "the audio"
    if (found.rate, found.channels) != (rate, len(source["channels"])):
        raise DataError(
            f"{name} has {found.channels} channel(s) at {found.rate} Hz but its manifest says "
            f"{len(source['channels'])} at {rate} Hz; correct the manifest"
        )
    short = f"{name} has {found.samples} samples, and the cut spans {span.start} to {span.stop}"
    if span.stop - found.samples > timing.TIME_SLACK * rate or span.start >= found.samples:
        raise DataError(f"{short}; restore the file, or correct the manifest")
    if span.stop - found.samples > rate // 1000:
        log.warn(f"key {key}: {short}; those that exist are used")
