"""From samples to fbank, MFCC or spectrogram features, one block of frames at a time."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError
from kaldi_shar.features import framing, mel
from kaldi_shar.features.options import Options
from kaldi_shar.features.resampling import Resampled
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_EPSILON = 2.0**-23  # Of float32. No logarithm is taken of less.
_BINS_PER_PRODUCT = 16  # The floats in the widest SIMD register.
_MOST_MULTIPLICATIONS = 1 << 18  # OpenBLAS gives a larger product to its threads.


class Extractor:
    """The window and the matrices of one set of options. Threads may share it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.dim = _dimension(options)
        # numpy's FFT works in float32 only when it also has to scale, and is then several times as fast.
        # The window is scaled up to cancel that.
        self._window = framing.window_function(options) * np.float32(options.fft_size)
        self._has_energy = options.use_energy or (options.feature_type == "spectrogram" and not options.return_raw_fft)
        if options.feature_type != "spectrogram":
            filters = mel.mel_filters(options)
            self._bands = _bands(filters)
            if options.debug_mel:
                _log_filters(filters)
        if options.feature_type == "mfcc":
            transform = mel.cepstral_transform(options)
            self._cepstral_transform = np.roll(transform, -1, axis=1) if options.htk_compat else transform

    def compute(
        self, channels: NDArray[np.number], rate: int, key: str, full_scale: float = 32768
    ) -> NDArray[np.float32]:
        """The features of a channels-by-samples array. `key` seeds the dither."""
        options = self.options
        signal = self._at_our_rate(self._channel_of(channels), rate)
        scale = (1 if options.preset == "lhotse" else 32768) / full_scale
        features = np.empty((framing.count_frames(len(signal), options), self.dim), np.float32)
        dither = framing.Dither(key, options.dither) if options.dither else None
        done = 0
        for frames in framing.frame_blocks(signal, scale, options):
            if dither:
                dither.add_to(frames)
            self._fill(features[done : done + len(frames)], frames)
            done += len(frames)
        if options.subtract_mean and done:
            features -= features.mean(axis=0, dtype=np.float64).astype(np.float32)
        return features

    def _channel_of(self, channels: NDArray[np.number]) -> NDArray[np.number]:
        chosen, count = self.options.channel, len(channels)
        if chosen >= count:
            raise DataError(f"the audio has {count} channel(s) and so no channel {chosen}; count --channel from 0")
        if chosen < 0 and count > 1:
            raise DataError(
                f"the audio has {count} channels, and all but one would be lost; choose one with --channel "
                "(channel= in Python), or add channel=mix to the rspecifier"
            )
        channel: NDArray[np.number] = channels[max(chosen, 0)]
        return channel

    def _at_our_rate(self, samples: NDArray[np.number], rate: int) -> NDArray[np.number] | Resampled:
        wanted = int(self.options.sample_frequency)
        if rate == wanted:
            return samples
        if self.options.allow_downsample if rate > wanted else self.options.allow_upsample:
            return Resampled(samples, rate, wanted)
        raise DataError(
            f"the audio is at {rate} Hz but --sample-frequency is {wanted}; change that, add resample={wanted} to the "
            f"rspecifier, or give --allow-{'down' if rate > wanted else 'up'}sample=true"
        )

    def _fill(self, features: NDArray[np.floating], frames: NDArray[np.floating]) -> None:
        options = self.options
        windowed, log_energy = self._windowed(frames)
        spectrum = np.fft.rfft(windowed, norm="forward").astype(np.complex64, copy=False)
        if options.return_raw_fft:
            features[:] = spectrum[:, :-1].view(np.float32)
            features[:, 1] = spectrum[:, -1].real  # The first and the last bin are real, and share a pair of columns.
        elif options.feature_type == "spectrogram":
            features[:] = _floored_log(_power(spectrum))
        elif options.feature_type == "mfcc":
            multiply(self._mel_energies(spectrum), self._cepstral_transform, features)
        else:
            first = 1 if options.use_energy and not options.htk_compat else 0
            features[:, first : first + options.num_mel_bins] = self._mel_energies(spectrum)
        if log_energy is not None:
            features[:, -1 if options.htk_compat else 0] = log_energy

    def _windowed(self, frames: NDArray[np.floating]) -> tuple[NDArray[np.number], NDArray[np.number] | None]:
        """The input of the FFT, and each frame's log energy if the features have it. This overwrites `frames`."""
        options, size, fft_size = self.options, frames.shape[1], self.options.fft_size
        if options.remove_dc_offset:
            framing.remove_dc_offset(frames)
        energy = _energy(frames) if self._has_energy and options.raw_energy else None
        if options.preemphasis_coefficient:
            framing.preemphasize(frames, options.preemphasis_coefficient)
        windowed = framing.work_matrix("other_frames", len(frames), fft_size)
        windowed[:, size:] = 0
        np.multiply(frames, self._window, out=windowed[:, :size])
        if not self._has_energy:
            return windowed, None
        if energy is None:
            energy = _energy(windowed) / np.float32(fft_size**2)
        return windowed, _floored_log(energy, max(options.energy_floor, _EPSILON))

    def _mel_energies(self, spectrum: NDArray[np.complexfloating]) -> NDArray[np.floating]:
        options = self.options
        power = _power(spectrum) if options.use_power else np.abs(spectrum)
        energies = np.empty((len(spectrum), options.num_mel_bins), np.float32)
        for fft_bins, mel_bins, weights in self._bands:
            multiply(power[:, fft_bins], weights, energies[:, mel_bins])
        if options.debug_mel:
            for frame in energies:
                log.info(f"mel energies: {_listed(frame)}")
        return _floored_log(energies) if options.use_log_fbank else energies


@lru_cache(64)
def extractor_for(options: Options) -> Extractor:
    return Extractor(options)


def _dimension(options: Options) -> int:
    if options.feature_type == "spectrogram":
        return options.fft_size if options.return_raw_fft else options.fft_size // 2 + 1
    return options.num_ceps if options.feature_type == "mfcc" else options.num_mel_bins + options.use_energy


def _bands(filters: NDArray[np.floating]) -> list[tuple[slice, slice, NDArray[np.floating]]]:
    """The filters in groups of neighbours, each cut down to the FFT bins that it covers. Most weights are zero."""
    bands = []
    for first in range(0, filters.shape[1], _BINS_PER_PRODUCT):
        mel_bins = slice(first, first + _BINS_PER_PRODUCT)
        covered = np.flatnonzero(filters[:, mel_bins].any(axis=1))
        fft_bins = slice(covered[0], covered[-1] + 1) if len(covered) else slice(1)
        bands.append((fft_bins, mel_bins, filters[fft_bins, mel_bins].copy()))
    return bands


def multiply(rows: NDArray[np.floating], weights: NDArray[np.floating], out: NDArray[np.floating]) -> None:
    """A matrix product on one thread. In DataLoader workers, BLAS threads would spin on each other's cores."""
    step = max(1, _MOST_MULTIPLICATIONS // weights.size)
    count, rest = divmod(len(rows), step)
    whole = len(rows) - rest
    if count:  # A stack of small products is one call, and each call hands over the GIL.
        np.matmul(rows[:whole].reshape(count, step, -1), weights, out=out[:whole].reshape(count, step, -1))
    if rest:
        np.matmul(rows[whole:], weights, out=out[whole:])


def _energy(frames: NDArray[np.floating]) -> NDArray[np.floating]:
    """Each row's sum of squares."""
    products: NDArray[np.floating] = np.matmul(frames[:, None, :], frames[:, :, None])
    return products.reshape(-1)


def _power(spectrum: NDArray[np.complexfloating]) -> NDArray[np.floating]:
    """The squared magnitudes. This overwrites `spectrum`, and the frames that it came from."""
    parts = spectrum.reshape(-1).view(np.float32)
    np.square(parts, out=parts)
    power = framing.work_matrix("frames", *spectrum.shape)
    np.add(parts[0::2], parts[1::2], out=power.reshape(-1))
    return power


def _floored_log(values: NDArray[np.floating], floor: float = _EPSILON) -> NDArray[np.floating]:
    np.maximum(values, np.float32(floor), out=values)
    np.log(values, out=values)
    return values


def _log_filters(filters: NDArray[np.floating]) -> None:
    for number, weights in enumerate(filters.T):
        covered = np.flatnonzero(weights)
        if len(covered):
            log.info(f"mel bin {number} starts at FFT bin {covered[0]}, with the weights {_listed(weights[covered])}")


def _listed(values: NDArray[np.floating]) -> str:
    return " ".join(f"{value:g}" for value in values)
