"""The cheapest exact way to the pieces of an audio file: its own bytes, an index, or one decoding into the cache."""

from __future__ import annotations

import copy
import hashlib
import os
import struct
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from kaldi_shar.codecs.audio import riff
from kaldi_shar.codecs.audio.decode import decode_audio, decode_blocks, header_info, wave_layout
from kaldi_shar.codecs.audio.samples import LossySamples, Samples, no_samples, uniform
from kaldi_shar.codecs.audio.seeking.flac import FlacIndex, flac_index
from kaldi_shar.codecs.audio.seeking.mp3 import Mp3Index, mp3_index
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError, MissingFileError, ReplacedError
from kaldi_shar.streams import cache
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import Buffer, Payload, Span, head, load, slice_of, verified
from kaldi_shar.support.lazy import np
from kaldi_shar.support.recent import Recent

Write = Callable[[Buffer], None]

# After the samples in the cache: where they start, their rate, channels and number, and their type and lossiness.
_TRAILER = struct.Struct("<4Q1s?")
_GATHERED = 1 << 20  # Small blocks are written this many bytes at a time.

_flac_indexes: Recent[str, FlacIndex | None] = Recent(4096)
_faults: Recent[str, DataError] = Recent(4096)  # So that `p` does not decode a damaged file again for each piece.


class Seeker(NamedTuple):
    """`read(first, end)` gives those samples, or None where the file is damaged."""

    info: AudioInfo
    read: Callable[[int, int], Samples | None]
    is_decoded: bool = False


def _name_of(payload: Payload) -> str:
    if not (isinstance(payload, Span) and payload.file.identity):
        return hashlib.sha256(load(payload)).hexdigest()
    file = payload.file
    return repr((os.path.abspath(file.name), file.identity, payload.offset, payload.size, payload.crc))


class _Cached:
    """A file in the cache, which is made again if it has had to make room."""

    def __init__(self, name: str, make: Callable[[Write], None], file: File | None) -> None:
        self._fetch = partial(cache.fetch, name, make)
        self.file = file or self._fetch()

    def read(self, offset: int, size: int) -> bytes:
        try:
            return self.file.read(offset, size)
        except (MissingFileError, ReplacedError):
            self.file = self._fetch()
            return self.file.read(offset, size)


def _read_wave(payload: Payload, layout: riff.WaveLayout, first: int, end: int) -> Samples:
    size = layout.frame_size
    body = load(slice_of(verified(payload), layout.offset + first * size, (end - first) * size))
    if layout.plain:
        return Samples(np.frombuffer(body, "<i2").reshape(-1, layout.channels), layout.rate)
    return decode_audio(riff.with_samples(head(payload, layout.offset), layout, body))


def _write_index(payload: Payload, write: Write) -> None:
    """A file that can have none gets an empty one."""
    write(mp3_index(verified(payload)) or b"")


class _SampleWriter:
    """Collects a decoding into the cache. If a second decoder starts afresh, its samples follow those of the first."""

    def __init__(self, write: Write) -> None:
        self._write, self._size = write, 0

    def __call__(self, blocks: Iterable[Samples]) -> None:
        start, count, first, held = self._size, 0, None, bytearray()
        for block in uniform(blocks):
            first = first or block._replace(data=block.data[:0].copy())
            if block.data.dtype != first.data.dtype:
                raise cache.NoRoom("the depth of the samples changes")
            held += block.data.tobytes()
            count += len(block.data)
            if len(held) >= _GATHERED:
                self._write(held)
                self._size, held = self._size + len(held), bytearray()
        if not (first and count):
            raise no_samples()
        self._write(held + _TRAILER.pack(start, *first.info[:2], count, first.data.dtype.char.encode(), first.lossy))


def _write_samples(payload: Payload, place: str, known: Samples | None, write: Write) -> None:
    if known:
        _SampleWriter(write)([known])
    else:
        decode_blocks(load(payload), place, _SampleWriter(write))


def _in_samples(cached: _Cached) -> Seeker:
    trailer = cached.read(cached.file.size - _TRAILER.size, _TRAILER.size)
    start, rate, channels, count, code, is_lossy = _TRAILER.unpack(trailer)
    dtype, make = np.dtype(code.decode()), LossySamples if is_lossy else Samples

    def read(first: int, end: int) -> Samples:
        size = channels * dtype.itemsize
        return make(
            np.frombuffer(cached.read(start + first * size, (end - first) * size), dtype).reshape(-1, channels), rate
        )

    return Seeker(AudioInfo(rate, channels, count), read, is_decoded=True)


def by_decoding(payload: Payload, place: str, known: Samples | None = None) -> Seeker:
    """For any format. Damage raises what a whole decoding does. `known` has the samples if they are at hand."""
    name = _name_of(payload)
    if fault := _faults.get(name):
        raise copy.copy(fault)
    try:
        if known:
            cache.fetch(f"samples {name}", partial(_write_samples, payload, place, known))
        return _in_samples(_Cached(f"samples {name}", partial(_write_samples, payload, place, None), None))
    except DataError as error:
        _faults.put(name, copy.copy(error))
        raise


def _in_mp3(payload: Payload, cached: _Cached) -> Seeker | None:
    if not cached.file.size:
        return None
    index = Mp3Index.at_start_of(cached.read)
    return Seeker(index.info, partial(index.read, payload, cached.read))


def prepared(payload: Payload) -> Seeker | None:
    """The way into a file whose header has no length, if some process has already made it."""
    if not isinstance(payload, Span):
        return None
    name = _name_of(payload)
    file = cache.find(f"index {name}")
    if file and (seeker := _in_mp3(payload, _Cached(f"index {name}", partial(_write_index, payload), file))):
        return seeker
    file = cache.find(f"samples {name}")
    if not file:
        return None
    return _in_samples(_Cached(f"samples {name}", partial(_write_samples, payload, "the audio", None), file))


def by_seeking(payload: Payload) -> Seeker | None:
    """The way into a wave, a FLAC or an MP3 that is plainly whole. None for any other file."""
    if isinstance(payload, Span) and not payload.file.has_ranges:
        return None
    info, extension = header_info(payload), format_of(payload)
    if info and (layout := wave_layout(payload)):
        return Seeker(info, partial(_read_wave, payload, layout))
    if info and (index := _flac_indexes.fetch(_name_of(payload), lambda _: flac_index(payload, info))):
        return Seeker(info, partial(index.read, payload))
    if extension == "mp3":
        return _in_mp3(payload, _Cached(f"index {_name_of(payload)}", partial(_write_index, payload), None))
    return None
