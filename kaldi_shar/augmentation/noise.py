"""Mixing noise into audio, or into log-mel features."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from kaldi_shar.augmentation.sounds import Sounds
from kaldi_shar.augmentation.transform import (
    Transform,
    audio_to_change,
    features_of,
    lacks,
    number_within,
    range_within,
)
from kaldi_shar.errors import DataError
from kaldi_shar.features.from_audio import fbank
from kaldi_shar.features.reverberation import power_of
from kaldi_shar.sets.samples import Sample
from kaldi_shar.support.lazy import np
from kaldi_shar.values import Wave

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

    Values = NDArray[np.float32]

_MOST_PIECES, _MOST_DRAWS = 8, 32  # For one sample. What they leave uncovered is filled by repeating them.
_LEAST_ENERGY = 1e-10  # As in Lhotse.
_RATE, _HOP = 16000, 160  # Of the features that are computed for noise that has none.


def _covering(length: int, draw: Callable[[int], Values | None]) -> Values | None:
    """Pieces end to end. None if only silence was drawn."""
    pieces: list[Values] = []
    for _ in range(_MOST_DRAWS):
        if not (missing := length - sum(map(len, pieces))) or len(pieces) == _MOST_PIECES:
            break
        if (piece := draw(missing)) is not None:
            pieces.append(piece)
    if not pieces:
        return None
    joined = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
    return joined if len(joined) == length else np.resize(joined, (length, *joined.shape[1:]))


class MixNoise(Transform):
    """Mixes noise into `recording`, or into log-mel `features` where the sample has no audio.

    Args:
        rspecifier: Any set. Stretches of random items, at one level, cover the sample. Silent ones are passed over.
        snr: In dB, over the whole sample. It is drawn evenly from this range.
        p: The share of the samples that get noise.
    """

    def __init__(self, rspecifier: str, snr: float | tuple[float, float] = (10, 20), p: float = 0.5) -> None:
        self._snr, self._p = range_within("snr", snr, -100, 200), number_within("p", p, 0, 1)
        self._sounds = Sounds(rspecifier)

    def _change(self, sample: Sample, rng: Generator) -> None:
        is_mixed, ratio = rng.random() < self._p, 10 ** (-rng.uniform(*self._snr) / 10)
        if sample.get("recording") is not None:
            self._sounds.check_has_audio("give a set that has, or mix its features into samples that have only those")
            wave = audio_to_change(sample)
            if is_mixed:
                sample["recording"] = self._noisy_audio(wave, ratio, rng)
        elif sample.get("features") is None:
            raise lacks(sample, "recording or features", "name one of them among the fields")
        elif is_mixed:
            features = features_of(sample)
            if (noise := _covering(len(features), partial(self._energies, rng, features.shape[1]))) is not None:
                sample["features"] = _with_energies(features, noise, ratio)

    def _noisy_audio(self, wave: Wave, ratio: float, rng: Generator) -> Wave:
        """`ratio` is the power of the noise over that of the wave."""
        if (noise := _covering(wave.data.shape[1], partial(self._audio, rng, wave.sample_freq))) is None:
            return wave
        noise *= np.float32((ratio * power_of(wave.data) / power_of(noise)) ** 0.5)
        return type(wave)(wave.data + noise, wave.sample_freq)

    def _audio(self, rng: Generator, rate: int, most: int) -> Values | None:
        """Up to `most` samples of noise with a power of 1, or None for silence."""
        samples = self._sounds.audio(rng, rate, most)
        return samples * np.float32(power**-0.5) if 1e-30 < (power := power_of(samples)) < np.inf else None

    def _energies(self, rng: Generator, bins: int, most: int) -> Values | None:
        """Up to `most` frames of mel energies with a mean of 1, whatever their stored scale, or None for silence."""
        if "features" in self._sounds.fields:
            features = self._sounds.frames(rng, most)
        else:
            samples = self._sounds.audio(rng, _RATE, most * _HOP)
            features = fbank(Wave(32768 * samples, _RATE), num_mel_bins=bins, dither=0, snip_edges=False)
        if not features.size or not features.min() < (highest := features.max()) < np.inf:
            return None
        if features.shape[1:] != (bins,):
            raise DataError(
                f"it has {bins} bins, and the noise of {self._sounds.name} {features.shape[-1]}; compute them alike"
            )
        energies: Values = features - highest
        np.exp(energies, out=energies)
        energies *= 1 / energies.mean()
        return energies


def _with_energies(features: Values, noise: Values, ratio: float) -> Values:
    with np.errstate(over="ignore"):
        energies: Values = np.exp(features)
        level = float(energies.mean())
    if not level < np.inf:
        raise DataError("its features are no log-mel energies; mix the noise into its audio")
    noise *= np.float32(ratio * level / noise.mean())
    energies += noise
    mixed: Values = np.log(np.maximum(energies, _LEAST_ENERGY, out=energies), out=energies)
    return mixed
