"""Whisper's log-mel spectrogram, which no setting of Kaldi's options gives."""

from __future__ import annotations

from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.features.extractor import multiply
from kaldi_shar.support.lazy import np
from kaldi_shar.values import Wave

if TYPE_CHECKING:
    from numpy.typing import NDArray

SECONDS = 30
_RATE, _WINDOW, _HOP = 16000, 400, 160
_LEAST, _RANGE = -10, 8  # In log10: the floor, and how far below the greatest value another may be.


@lru_cache(4)
def mel_filters(count: int) -> NDArray[np.floating]:
    """FFT bins by mel bins: triangles of equal area on Slaney's scale, which is linear up to 15 mels at 1 kHz."""
    if not (isinstance(count, Integral) and 0 < count <= _WINDOW // 2):
        raise UsageError(f"num_mel_bins={count!r} does not fit Whisper; give 80, or 128 for large-v3")
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_RATE / 2 / 1000) / growth, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(growth * (mels - 15)))
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(_WINDOW, 1 / _RATE)[:, None]
    triangles = np.minimum((hertz - left) / (centre - left), (right - hertz) / (right - centre)).clip(0)
    return np.asarray(triangles * 2 / (right - left))


def log_mel(wave: Wave, num_mel_bins: int) -> NDArray[np.float32]:
    filters, (channels, length) = mel_filters(num_mel_bins), wave.data.shape
    if (wave.sample_freq, channels) != (_RATE, 1):
        option = "channel=mix" if wave.sample_freq == _RATE else f"resample={_RATE}"
        raise DataError(f"Whisper takes one channel at {_RATE} Hz, and not a {wave!r}; add {option} to the rspecifier")
    if length > SECONDS * _RATE:
        raise DataError(
            f"the audio lasts {wave.duration:g} s, and Whisper would hear only {SECONDS}; "
            f"add where=duration<={SECONDS} to the rspecifier, or cut it"
        )
    padded = np.pad(np.pad(wave.normalized()[0], (0, SECONDS * _RATE - length)), _WINDOW // 2, "reflect")
    features = np.full((SECONDS * _RATE // _HOP, num_mel_bins), 10.0**_LEAST)
    heard = min(len(features), (length + _WINDOW) // _HOP + 1)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP][:heard]
    spectrum = np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1])
    multiply(spectrum.real**2 + spectrum.imag**2, filters, features[:heard])
    logs = np.log10(features.clip(10.0**_LEAST))
    return np.asarray((logs.clip(logs.max() - _RANGE) + 4) / 4, np.float32)
