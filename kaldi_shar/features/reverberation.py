"""The arithmetic of wav-reverberate: a room's impulse response, and noises at given SNRs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Signal = NDArray[np.float32]

_EARLY = (-0.001, 0.05)  # The seconds around a response's peak that count as the speech itself in an SNR.


class Addition(NamedTuple):
    """`snr` is in dB, and `start` in seconds."""

    signal: Signal
    snr: float
    start: float


def power_of(signal: Signal) -> float:
    return float(np.square(signal).sum()) / max(signal.size, 1)


def sample_at(seconds: float, rate: int, origin: int = 0) -> int:
    """Rounded as in Kaldi, which works in float32 and then truncates."""
    return int(np.float32(origin) + np.float32(seconds) * np.float32(rate))


def convolved(signal: Signal, response: Signal) -> Signal:
    """All of the convolution, in Kaldi's blocks.

    Kaldi multiplies the two real bins of each, at 0 Hz and at half the rate, as if they were one complex number. That
    moves the result by some 16-bit steps, so it is done here too.
    """
    size = 1 << (4 * len(response) - 1).bit_length()
    step = size - len(response) + 1
    count = -(-len(signal) // step)
    # numpy's FFT is quick for whole rows in fours, and works in float32 only when it also has to scale.
    rows = np.zeros((count + 4 - count % 4, size), np.float32)
    rows[:count, :step] = np.pad(signal, (0, count * step - len(signal))).reshape(count, step)
    rows[-1, : len(response)] = response
    spectra = np.fft.rfft(rows, norm="forward")
    gains = spectra[-1] * np.float32(size * size)
    ends = (spectra[:, 0] + 1j * spectra[:, -1]) * (gains[0] + 1j * gains[-1])
    spectra *= gains
    spectra[:, 0], spectra[:, -1] = ends.real, ends.imag
    pieces, result = np.fft.irfft(spectra)[:count], np.zeros((count + 1, step), np.float32)
    result[:-1] = pieces[:, :step]
    result[1:, : size - step] += pieces[:, step:]
    return result.ravel()[: len(signal) + len(response) - 1]


def _early_power(signal: Signal, rate: int, response: Signal) -> float:
    first, end = (max(sample_at(seconds, rate, int(response.argmax())), 0) for seconds in _EARLY)
    return power_of(convolved(signal, response[first : max(end, first + 1)]))


def corrupted(
    signal: Signal,
    rate: int,
    response: Signal | None = None,
    additions: Sequence[Addition] = (),
    volume: float | None = None,
    shifts: bool = True,
) -> Signal:
    """One channel, as long as it was. With `shifts`, the delay up to the response's peak is taken out.

    Without a `volume`, the result with all of its reverberant tail has the power that the signal had.
    """
    result = signal.copy() if response is None else convolved(signal, response)
    speech = power_of(signal) if response is None or not additions else _early_power(signal, rate, response)
    for noise, snr, start in additions:
        if power := power_of(noise):
            place = result[sample_at(start, rate) :][: len(noise)]
            place += noise[: len(place)] * np.float32((10 ** (-snr / 10) * speech / power) ** 0.5)
    if volume is None:
        volume = (power_of(signal) / power) ** 0.5 if (power := power_of(result)) else 1
    first = int(response.argmax()) if shifts and response is not None else 0
    return result[first : first + len(signal)] * np.float32(volume)
