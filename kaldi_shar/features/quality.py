"""What shows that a recording is clipped, silent or upsampled."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FULL_SCALE = 32768
_FLOOR = -120.0  # In dB, as are the next three.
_SILENT, _BELOW_SPEECH, _BELOW_STRONGEST = -60, 40, 50
_CLIPPED = 0.99 * _FULL_SCALE
_COMPANDED_PEAKS = (32124, 32256)  # µ-law and A-law end a little below that.
_FRAME = 0.02  # Seconds.
_FFT = 512
_SPECTRA = 32, 2048  # The fewest and the most frames whose spectra are taken. Between those, it is one in 16.


class Quality(NamedTuple):
    peak_db: float
    level_db: float
    clipping: float
    silence: float
    bandwidth: int


def _decibels(power: float) -> float:
    return max(_FLOOR, round(10 * math.log10(power / _FULL_SCALE**2), 2) + 0.0) if power > 0 else _FLOOR


@cache
def _window(size: int) -> NDArray[np.float32]:
    """Blackman and Harris's, whose leakage lies far below what counts here."""
    turn = np.arange(size) * (2 * np.pi / size)
    window = 0.35875 - 0.48829 * np.cos(turn) + 0.14128 * np.cos(2 * turn) - 0.01168 * np.cos(3 * turn)
    return np.asarray(window, np.float32)


def power_spectra(frames: NDArray[np.floating]) -> NDArray[np.floating]:
    """Along the last axis, and such that a sine of amplitude 1 has the power 1. An offset is no sound."""
    window = _window(frames.shape[-1])
    spectra = np.fft.rfft((frames - frames.mean(axis=-1, keepdims=True)) * (window * (2 / window.sum())))
    powers: NDArray[np.floating] = spectra.real**2 + spectra.imag**2
    return powers


def _bandwidth(data: NDArray[np.float32], starts: NDArray[np.intp], rate: int) -> int:
    """`starts` are those of the frames that have sound. Their mean spectrum is estimated from an even spread."""
    size = min(_FFT, data.shape[1])
    count = min(max(len(starts) // 16, _SPECTRA[0]), _SPECTRA[1], len(starts))
    spread = np.minimum(starts[(2 * np.arange(count) + 1) * len(starts) // (2 * count)], data.shape[1] - size)
    powers = power_spectra(data[:, spread[:, None] + np.arange(size)]).sum(axis=(0, 1))
    strong = np.flatnonzero(powers > powers.max() * 10 ** (-_BELOW_STRONGEST / 10))
    return round(int(strong[-1]) * rate / size) if len(strong) else 0


def quality_of(data: NDArray[np.float32], rate: int) -> Quality:
    """`data` is channels by samples, with full scale at 32768."""
    channels, length = data.shape
    highest, lowest = float(data.max(initial=0)), float(data.min(initial=0))
    if not max(highest, -lowest) < 1e15:
        raise DataError("the audio has NaN, inf or absurd values; mend it, or leave it out")
    if highest == lowest:
        return Quality(_FLOOR, _FLOOR, 0.0, 1.0, 0)
    peak, step = max(highest, -lowest), min(max(round(_FRAME * rate), 1), length)
    limit = peak if peak in _COMPANDED_PEAKS else _CLIPPED
    clipped = np.count_nonzero(data >= limit) + np.count_nonzero(data <= -limit) if peak >= limit else 0
    frames, rest = data[:, : length - length % step].reshape(channels, -1, step), data[:, length - length % step :]
    squares = np.einsum("cfs,cfs->cf", frames, frames)
    level = (squares.sum(dtype=np.float64) + np.square(rest).sum()) / data.size
    powers = (squares / step - (np.einsum("cfs->cf", frames) / step) ** 2).max(axis=0)
    speech = np.partition(powers, at := len(powers) * 19 // 20)[at]  # A few clicks do not set this level.
    threshold = max(speech * 10 ** (-_BELOW_SPEECH / 10), _FULL_SCALE**2 * 10 ** (_SILENT / 10))
    sounding = np.flatnonzero(powers > threshold)
    return Quality(
        _decibels(peak**2),
        _decibels(float(level)),
        float(f"{clipped / data.size:.4g}"),
        round(1 - len(sounding) / len(powers), 4),
        _bandwidth(data, step * (sounding if len(sounding) else np.arange(len(powers))), rate),
    )
