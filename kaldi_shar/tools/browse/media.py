"""An item's audio and frames in the pieces that a page asks for. Each costs what its own stretch of time does."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.codecs.audio import riff
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import UsageError
from kaldi_shar.features.quality import power_spectra
from kaldi_shar.tools.tracks import Frames, Sound, Spans, Track

TILE = 256  # The columns of a tile. At level L, each stands for 2**L samples or frames.
MOST_LEVEL = 22
_BINS = 256
_QUIETEST, _LOUDEST = -110, -15  # In dB against a full sine: the two ends of a spectrogram's colours.
_READ_AT_ONCE = 1 << 20  # Numbers.

Floats = NDArray[np.floating]


def described(track: Track) -> dict[str, object]:
    """`rate` is the samples or frames in a second. A tile has `height` cells in each column of each channel."""
    if isinstance(track, Spans):
        return {"name": track.name, "style": "spans", "labels": sorted(track.labels)}
    if isinstance(track, Sound):
        rate, channels, length = track.info
        return {
            "name": track.name,
            "style": "sound",
            "rate": rate,
            "channels": channels,
            "length": length,
            "height": _BINS,
        }
    return {
        "name": track.name,
        "style": "curve" if len(track.shape) == 1 else "matrix",
        "rate": 1 / track.step,
        "channels": 1,
        "length": track.shape[0],
        "height": _height(track),
        "shape": track.shape,
    }


def _bins_of(matrix: Frames) -> slice:
    """The bins that are drawn: all, or an even spread if there are too many."""
    return slice(None, None, -(-matrix.shape[1] // _BINS))


def _height(frames: Frames) -> int:
    """The cells in a column of a tile. A curve has none."""
    return len(range(frames.shape[1])[_bins_of(frames)]) if frames.shape[1:] else 0


def _stretches(length: int, level: int, number: int, width: int) -> Iterator[tuple[slice, int, int]]:
    """Some columns of a tile at a time, with their first sample or frame and the one after their last."""
    hop = 1 << level
    step = max(1, _READ_AT_ONCE // (hop * width))
    for column in range(0, TILE, step):
        first = (number * TILE + column) * hop
        end = min((number * TILE + min(column + step, TILE)) * hop, length)
        if first < end:
            yield slice(column, column - (first - end) // hop), first, end


def _extremes(data: Floats, hop: int) -> Floats:
    """Channels by columns by the least and the greatest, of channels by samples."""
    starts = np.arange(0, data.shape[1], hop)
    return np.stack([np.minimum.reduceat(data, starts, axis=1), np.maximum.reduceat(data, starts, axis=1)], axis=2)


def _shades(values: NDArray[np.floating], low: float, high: float) -> NDArray[np.uint8]:
    return np.asarray(np.nan_to_num((values - low) * (255 / (high - low or 1))).clip(0, 255), np.uint8)


def _sound_tile(sound: Sound, level: int, number: int) -> bytes:
    rate, channels, length = sound.info
    hop, size = 1 << level, 2 * _BINS * (1 if rate < 32000 else 2)
    peaks, cells = np.zeros((channels, TILE, 2), "<f4"), np.zeros((channels, TILE, _BINS), np.uint8)
    for columns, first, end in _stretches(length, level, number, channels):
        start, stop = max(first - size, 0), min(end + size, length)
        data = np.zeros((channels, end - first + 2 * size), np.float32)  # From `size` before `first`.
        read = np.nan_to_num(sound.samples(start, stop).normalized().T)
        data[:, start - first + size :][:, : read.shape[1]] = read
        peaks[:, columns] = _extremes(data[:, size:-size], hop)
        starts = np.minimum(np.arange(0, end - first, hop) + hop // 2, end - first) + size // 2
        powers = power_spectra(data[:, starts[:, None] + np.arange(size)])[..., 1:]
        powers = powers.reshape(channels, len(starts), _BINS, -1).sum(axis=3)
        cells[:, columns] = _shades(10 * np.log10(powers + 1e-20), _QUIETEST, _LOUDEST)
    return peaks.tobytes() + cells.tobytes()


def _range_of(frames: Frames) -> tuple[float, float]:
    """From a few stretches, so that all tiles agree. The extremes of a matrix do not count."""
    length = frames.shape[0]
    starts = range(0, length, max(length // 8, 256))
    values = np.concatenate([frames.rows(start, start + 256).astype(np.float32).ravel() for start in starts])
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, (1, 99.9) if frames.shape[1:] else (0, 100)) if len(values) else (0, 1)
    return float(low), float(high)


def _frames_tile(frames: Frames, level: int, number: int) -> bytes:
    """A curve is scaled to lie within ±1."""
    (low, high), hop, is_curve = _range_of(frames), 1 << level, len(frames.shape) == 1
    peaks = np.zeros((1, TILE, 2), "<f4")
    cells = np.zeros((TILE, _height(frames)), np.uint8)
    for columns, first, end in _stretches(frames.shape[0], level, number, frames.shape[-1] if not is_curve else 1):
        rows = frames.rows(first, end).astype(np.float32)
        if is_curve:
            peaks[:, columns] = _extremes(_shades(rows[None], low, high) / np.float32(127.5) - 1, hop)
        else:
            cells[columns] = _shades(rows[::hop, _bins_of(frames)], low, high)
    return peaks.tobytes() + cells.tobytes()


def tile(track: Track, level: int, number: int) -> bytes:
    """For each channel and column the least and the greatest value as float32, and then a byte for each cell."""
    if isinstance(track, Spans) or level > MOST_LEVEL:
        raise UsageError("there is no such tile; load the page again")
    with np.errstate(all="ignore"):
        return _sound_tile(track, level, number) if isinstance(track, Sound) else _frames_tile(track, level, number)


class WaveFile:
    """A sound as a 16-bit wave file, of which any bytes can be had. With over two channels, it has their mean."""

    def __init__(self, sound: Sound, channel: int | None) -> None:
        rate, channels, length = sound.info
        if channel is not None and channel >= channels:
            raise UsageError(f"the audio has no channel {channel}; load the page again")
        self._sound, self._channel = sound, channel
        self._frame_size = 4 if channels == 2 and channel is None else 2
        self._header = riff.header_for(AudioInfo(rate, self._frame_size // 2, length))
        self.size = len(self._header) + length * self._frame_size

    def read(self, start: int, stop: int) -> bytes:
        begin, end = (max(at - len(self._header), 0) for at in (start, stop))
        if begin == end:
            return self._header[start:stop]
        first = begin // self._frame_size
        data = self._sound.samples(first, -(-end // self._frame_size)).normalized()
        if self._channel is not None:
            data = data[:, self._channel]
        elif data.shape[1] > 2:
            data = data.mean(axis=1)
        body: bytes = np.rint(np.nan_to_num(data).clip(-1, 32767 / 32768) * 32768).astype("<i2").tobytes()
        return self._header[start:stop] + body[begin - first * self._frame_size :][: end - begin]
