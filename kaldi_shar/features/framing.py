"""Cutting a signal into frames, and what is done to a frame before its FFT."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from kaldi_shar.features.options import Options
from kaldi_shar.support.lazy import np
from kaldi_shar.support.scratch import scratch

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from kaldi_shar.features.resampling import Resampled

_BLOCK_SAMPLES = 1 << 19  # Smaller blocks are no faster, and make threads wait for the GIL more often.


def count_frames(num_samples: int, options: Options) -> int:
    size, shift = options.window_size, options.window_shift
    if options.snip_edges:
        return max(0, 1 + (num_samples - size) // shift)
    return (num_samples + shift // 2) // shift


def work_matrix(purpose: str, rows: int, columns: int) -> NDArray[np.float32]:
    return np.ndarray((rows, columns), np.float32, scratch(purpose, 4 * rows * columns))


def frame_blocks(
    signal: NDArray[np.number] | Resampled, scale: float, options: Options
) -> Iterator[NDArray[np.floating]]:
    """The frames of `signal * scale`, about a thousand at a time, as float32 rows. Each block overwrites the last."""
    size, shift = options.window_size, options.window_shift
    # The two round differently where the shift is odd and the size is even, as at 44.1 kHz.
    overhang = (size - shift) // 2 if options.preset == "lhotse" else size // 2 - shift // 2
    origin = 0 if options.snip_edges else -overhang
    total = count_frames(len(signal), options)
    step = max(1, _BLOCK_SAMPLES // max(options.fft_size, shift))
    for first in range(0, total, step):
        count = min(step, total - first)
        start = origin + first * shift
        samples = np.multiply(_mirrored(signal, start, start + (count - 1) * shift + size), scale, dtype=np.float32)
        frames = work_matrix("frames", count, size)
        frames[:] = np.ndarray((count, size), np.float32, samples, strides=(4 * shift, 4))
        yield frames


def _mirrored(signal: NDArray[np.number] | Resampled, start: int, stop: int) -> NDArray[np.number]:
    """`signal[start:stop]`, where the signal continues past each end as its mirror image."""
    length = len(signal)
    if start >= 0 and stop <= length:
        return signal[start:stop]

    def outside(first: int, last: int) -> NDArray[np.number]:
        positions = np.arange(first, last) % (2 * length)
        positions = np.minimum(positions, 2 * length - 1 - positions)
        lowest = positions.min()
        samples: NDArray[np.floating] = signal[lowest : positions.max() + 1][positions - lowest]
        return samples

    parts = []
    if start < 0:
        parts.append(outside(start, min(stop, 0)))
    if stop > 0 and start < length:
        parts.append(signal[max(start, 0) : stop])
    if stop > length:
        parts.append(outside(max(start, length), stop))
    return np.concatenate(parts)


@cache
def _normal_values() -> NDArray[np.floating]:
    """A fixed sample of 65536 standard normal values, with a mean of exactly 0 and a variance of 1."""
    half = np.random.RandomState(0).standard_normal(1 << 15)  # numpy never changes this generator's stream.
    half /= np.sqrt(np.mean(half**2))
    return np.concatenate([half, -half]).astype(np.float32)


class Dither:
    """Gaussian noise that depends only on the key. Each sample of each frame gets a draw of its own, as in Kaldi.

    A draw is 16 random bits looked up in a table, which takes a fifth of the time of numpy's normal generator.
    """

    def __init__(self, key: str, deviation: float) -> None:
        digest = hashlib.sha256(key.encode(errors="surrogatepass")).digest()
        self._bits = np.random.SFC64(int.from_bytes(digest[:16], "little"))
        self._values = _normal_values() if deviation == 1 else _normal_values() * np.float32(deviation)

    def add_to(self, frames: NDArray[np.floating]) -> None:
        draws = self._bits.random_raw(-(-frames.size // 4)).view(np.uint16)[: frames.size]
        noise = work_matrix("other_frames", *frames.shape)
        frames += self._values.take(draws.reshape(frames.shape), mode="wrap", out=noise)


def remove_dc_offset(frames: NDArray[np.floating]) -> None:
    size = frames.shape[1]
    frames -= (frames @ np.ones(size, np.float32) / np.float32(size))[:, None]


def preemphasize(frames: NDArray[np.floating], coefficient: float) -> None:
    """Take a share of each sample from the next. A frame's first sample stands in for the one before it."""
    previous = work_matrix("other_frames", *frames.shape)
    np.multiply(frames.reshape(-1)[:-1], np.float32(coefficient), out=previous.reshape(-1)[1:])
    np.multiply(frames[:, 0], np.float32(coefficient), out=previous[:, 0])
    frames -= previous


def window_function(options: Options) -> NDArray[np.floating]:
    angles = np.linspace(0, 2 * np.pi, options.window_size)
    hann = 0.5 - 0.5 * np.cos(angles)
    blackman = options.blackman_coeff
    windows = {
        "povey": hann**0.85,
        "hamming": 0.54 - 0.46 * np.cos(angles),
        "hanning": hann,
        "sine": np.sin(angles / 2),
        "blackman": blackman - 0.5 * np.cos(angles) + (0.5 - blackman) * np.cos(2 * angles),
        "rectangular": np.ones_like(angles),
    }
    window: NDArray[np.floating] = windows[options.window_type].astype(np.float32)
    return window
