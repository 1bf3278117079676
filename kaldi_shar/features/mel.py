"""The mel filters, with vocal tract length normalisation (VTLN), and the cosine transform that gives cepstra."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.errors import UsageError
from kaldi_shar.features.options import Options
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def _to_mel(hertz: ArrayLike) -> NDArray[np.floating]:
    """Rounded to float32 at each step, as Kaldi's is: that decides the small weights at a filter's edges."""
    ratio = np.float32(1) + np.asarray(hertz, np.float32) / np.float32(700)
    return np.float32(1127) * np.log(ratio, dtype=np.float64).astype(np.float32)


def _to_hertz(mels: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.float32(700) * (np.exp(mels / np.float32(1127), dtype=np.float64).astype(np.float32) - np.float32(1))


def _band(options: Options) -> tuple[float, float]:
    nyquist = options.sample_frequency / 2
    low, high = options.low_freq, options.high_freq if options.high_freq > 0 else nyquist + options.high_freq
    if not 0 <= low < high <= nyquist:
        raise UsageError(
            f"the mel bins would run from {low:g} to {high:g} Hz, and the audio has 0 to {nyquist:g} Hz; "
            "change --low-freq, --high-freq or --sample-frequency"
        )
    return low, high


def _warped(hertz: NDArray[np.floating], options: Options) -> NDArray[np.floating]:
    """Frequencies are divided by the warp factor between two knees. Straight lines join those to the band's ends."""
    low, high = _band(options)
    warp, lower, upper = options.vtln_warp, options.vtln_low, options.vtln_high
    if upper < 0:
        upper += options.sample_frequency / 2
    if not low < lower < upper < high:
        raise UsageError(
            f"the VTLN knees, {lower:g} and {upper:g} Hz, must lie in that order within the mel bins' "
            f"{low:g} to {high:g} Hz; change --vtln-low or --vtln-high"
        )
    lower_knee, upper_knee = np.float32(lower) * np.float32(max(1, warp)), np.float32(upper) * np.float32(min(1, warp))
    if not lower_knee < upper_knee:
        raise UsageError(f"{warp:g} cannot be a VTLN warp factor; give one near 1")
    scale = np.float32(1) / np.float32(warp)

    def line(end: np.float32, knee: np.float32) -> NDArray[np.floating]:
        return end + (scale * knee - end) / (knee - end) * (hertz - end)

    below, above = line(np.float32(low), lower_knee), line(np.float32(high), upper_knee)
    warped = np.select([hertz < lower_knee, hertz < upper_knee], [below, scale * hertz], above)
    return np.where((hertz < low) | (hertz > high), hertz, warped)


def mel_filters(options: Options) -> NDArray[np.floating]:
    """Triangular filters, as a matrix of FFT bins by mel bins. The bin at the Nyquist frequency has no row."""
    count, fft_bins = options.num_mel_bins, options.fft_size // 2
    if not 3 <= count <= options.fft_size:
        raise UsageError(
            f"--num-mel-bins={count} does not fit {fft_bins} FFT bins; give at least 3, and fewer than those"
        )
    lowest, highest = _to_mel(_band(options))
    edges = lowest + np.arange(count + 2, dtype=np.float32) * ((highest - lowest) / np.float32(count + 1))
    if options.vtln_warp != 1:
        edges = _to_mel(_warped(_to_hertz(edges), options))
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bin_width = np.float32(options.sample_frequency / options.fft_size)
    mels = _to_mel(bin_width * np.arange(fft_bins, dtype=np.float32))[:, None]
    filters: NDArray[np.floating] = np.minimum((mels - left) / (centre - left), (right - mels) / (right - centre)).clip(
        0
    )
    if options.preset != "lhotse" and not filters.any(axis=0).all():  # Lhotse gives such a bin the least energy.
        raise UsageError(
            f"some of the {count} mel bins are too narrow to hold an FFT bin; "
            "lower --num-mel-bins, or raise --frame-length or --low-freq"
        )
    return filters


def cepstral_transform(options: Options) -> NDArray[np.floating]:
    """The orthonormal DCT-II with the lifter applied, as a matrix of mel bins by cepstra."""
    count, lifter = options.num_mel_bins, options.cepstral_lifter
    orders = np.arange(options.num_ceps)
    transform = np.sqrt(2 / count) * np.cos(np.pi / count * np.outer(np.arange(count) + 0.5, orders))
    transform[:, 0] = np.sqrt((2 if options.htk_compat else 1) / count)
    if lifter:
        transform *= 1 + 0.5 * lifter * np.sin(np.pi * orders / lifter)
    return np.asarray(transform, np.float32)
