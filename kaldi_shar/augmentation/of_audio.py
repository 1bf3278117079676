"""The transforms that change a sample's audio, and those that compute its features."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.augmentation.sounds import Sounds
from kaldi_shar.augmentation.transform import Transform, audio_of, audio_to_change, number_within, range_within
from kaldi_shar.features import whisper_mel
from kaldi_shar.features.from_audio import fbank, whisper
from kaldi_shar.features.options import make_options
from kaldi_shar.features.reverberation import corrupted, power_of
from kaldi_shar.sets.samples import Sample
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.random import Generator


class Reverberate(Transform):
    """Convolves a share `p` of the recordings with an impulse response from any set, as wav-reverberate does.

    The length, the timing and the power stay. Of a response with several channels, the first is used.
    """

    def __init__(self, rspecifier: str, p: float = 0.5) -> None:
        self._p, self._sounds = number_within("p", p, 0, 1), Sounds(rspecifier)
        self._sounds.check_has_audio("give a set of impulse responses")

    def _change(self, sample: Sample, rng: Generator) -> None:
        wave = audio_to_change(sample)
        if rng.random() < self._p and wave.data.size:
            response = self._sounds.audio(rng, wave.sample_freq)
            if 0 < power_of(response) < np.inf:
                channels = [corrupted(channel, wave.sample_freq, response) for channel in wave.data]
                sample["recording"] = type(wave)(np.stack(channels), wave.sample_freq)


class Gain(Transform):
    """Multiplies a share `p` of the recordings by a factor that is drawn evenly from `scale`. Nothing is clipped."""

    def __init__(self, scale: float | tuple[float, float] = (0.125, 2.0), p: float = 1.0) -> None:
        self._scale, self._p = range_within("scale", scale, 0, 1e6), number_within("p", p, 0, 1)

    def _change(self, sample: Sample, rng: Generator) -> None:
        wave = audio_to_change(sample)
        if rng.random() < self._p:
            sample["recording"] = type(wave)(wave.data * np.float32(rng.uniform(*self._scale)), wave.sample_freq)


class Fbank(Transform):
    """Sets `features` from `recording`, with the options of `features.fbank`. The dither is drawn anew each time."""

    def __init__(self, **options: object) -> None:
        make_options("fbank", options)
        self._options = options

    def _change(self, sample: Sample, rng: Generator) -> None:
        sample["features"] = fbank(audio_of(sample), key=str(rng.integers(2**63)), **self._options)


class WhisperLogMel(Transform):
    """Sets `features` from `recording` with `features.whisper`: 3,000 frames by `num_mel_bins`."""

    _seconds = whisper_mel.SECONDS

    def __init__(self, num_mel_bins: int = 80) -> None:
        whisper_mel.mel_filters(num_mel_bins)
        self._num_mel_bins = num_mel_bins

    def _change(self, sample: Sample, rng: Generator) -> None:
        sample["features"] = whisper(audio_of(sample), self._num_mel_bins)
