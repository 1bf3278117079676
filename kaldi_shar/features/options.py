"""The options of fbank, MFCC and spectrogram features, under Kaldi's names and with its defaults."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from kaldi_shar.codecs.numbers import to_float32
from kaldi_shar.errors import UsageError

WINDOW_TYPES = ("povey", "hamming", "hanning", "sine", "blackman", "rectangular")
_MOST_FRAME_SAMPLES = 1 << 20


class Options(NamedTuple):
    feature_type: str = "fbank"
    preset: str = "kaldi"
    sample_frequency: float = 16000.0
    allow_downsample: bool = False
    allow_upsample: bool = False
    channel: int = -1
    frame_length: float = 25.0
    frame_shift: float = 10.0
    snip_edges: bool = True
    dither: float = 1.0
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = 0.97
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    raw_energy: bool = True
    energy_floor: float = 0.0
    subtract_mean: bool = False
    max_feature_vectors: int = -1
    num_mel_bins: int = 23
    low_freq: float = 20.0
    high_freq: float = 0.0
    vtln_warp: float = 1.0
    vtln_low: float = 100.0
    vtln_high: float = -500.0
    debug_mel: bool = False
    use_energy: bool = False
    htk_compat: bool = False
    use_log_fbank: bool = True
    use_power: bool = True
    num_ceps: int = 13
    cepstral_lifter: float = 22.0
    return_raw_fft: bool = False

    @property
    def window_size(self) -> int:
        return self._samples_in(self.frame_length)

    @property
    def window_shift(self) -> int:
        return self._samples_in(self.frame_shift)

    @property
    def fft_size(self) -> int:
        return 1 << (self.window_size - 1).bit_length() if self.round_to_power_of_two else self.window_size

    @property
    def lhotse_type(self) -> str | None:
        """Lhotse's name for such features. It mixes those of the type kaldi-fbank as logarithms of energies."""
        if self.feature_type == "fbank" and self.use_log_fbank and not self.subtract_mean:
            return "kaldi-fbank"
        return "kaldi-mfcc" if self.feature_type == "mfcc" else None

    def _samples_in(self, milliseconds: float) -> int:
        # Kaldi holds its options in float32, and that decides which way a size is rounded.
        return int(self.sample_frequency * 0.001 * to_float32(milliseconds))


_FRAME_NAMES = (
    "sample_frequency allow_downsample allow_upsample channel frame_length frame_shift snip_edges dither "
    "remove_dc_offset preemphasis_coefficient window_type blackman_coeff round_to_power_of_two raw_energy "
    "energy_floor subtract_mean max_feature_vectors"
)
_MEL_NAMES = "num_mel_bins low_freq high_freq vtln_warp vtln_low vtln_high debug_mel use_energy htk_compat"
NAMES = {
    "fbank": f"preset {_FRAME_NAMES} {_MEL_NAMES} use_log_fbank use_power".split(),
    "mfcc": f"{_FRAME_NAMES} {_MEL_NAMES} num_ceps cepstral_lifter".split(),
    "spectrogram": f"{_FRAME_NAMES} return_raw_fft".split(),
}
PRESETS: dict[str, dict[str, object]] = {
    "kaldi": {},
    "lhotse": {"num_mel_bins": 80, "dither": 0.0, "snip_edges": False, "high_freq": -400.0},
}


def defaults(feature_type: str) -> Options:
    return Options(feature_type, use_energy=feature_type == "mfcc")


def make_options(feature_type: str, given: Mapping[str, Any]) -> Options:
    """The defaults, then the preset, then the given options, checked."""
    for name, value in given.items():
        _check_given(feature_type, name, value)
    preset = given.get("preset", "kaldi")
    if preset not in PRESETS:
        raise UsageError(f"there is no preset {preset!r}; choose {' or '.join(PRESETS)}")
    options = defaults(feature_type)._replace(**{**PRESETS[preset], **given})
    _check_frames(options)
    if options.channel < -1:
        raise UsageError(f"--channel={options.channel} names no channel; count from 0")
    if feature_type == "mfcc" and not 1 <= options.num_ceps <= options.num_mel_bins:
        raise UsageError(f"--num-ceps must be from 1 to --num-mel-bins, which is {options.num_mel_bins}; change one")
    return options


def _check_given(feature_type: str, name: str, value: Any) -> None:
    if name not in NAMES[feature_type]:
        raise UsageError(f"{name} is not an option of {feature_type}; the options are {', '.join(NAMES[feature_type])}")
    wanted = type(Options._field_defaults[name])
    if wanted is str:
        fits = isinstance(value, str)
    elif wanted is bool:
        fits = value in (True, False)
    elif wanted is int:
        fits = hasattr(value, "__index__")
    else:
        fits = hasattr(value, "__float__") and math.isfinite(value) and abs(value) < 1e38
    if not fits:
        raise UsageError(f"--{name.replace('_', '-')} cannot be {value!r}; give a usual {wanted.__name__} value")


def _check_frames(options: Options) -> None:
    rate = options.sample_frequency
    if not 0 < rate < 2**31 or rate != int(rate):
        raise UsageError(f"--sample-frequency={rate:g} is no sampling rate; give a positive whole number of Hz")
    if not (1 <= options.window_shift <= _MOST_FRAME_SAMPLES and 2 <= options.window_size <= _MOST_FRAME_SAMPLES):
        raise UsageError(
            f"a frame would have {options.window_size} samples and a shift {options.window_shift}, where the least are "
            f"2 and 1 and the most {_MOST_FRAME_SAMPLES}; give --frame-length and --frame-shift in milliseconds"
        )
    if options.fft_size % 2:
        raise UsageError(
            f"the FFT needs an even size, and a frame has {options.window_size} samples; "
            "change --frame-length, or use --round-to-power-of-two=true"
        )
    if options.window_type not in WINDOW_TYPES:
        raise UsageError(f"there is no window {options.window_type!r}; choose from {', '.join(WINDOW_TYPES)}")
    if not 0 <= options.preemphasis_coefficient <= 1:
        raise UsageError("--preemphasis-coefficient must be from 0 to 1; the usual value is 0.97")
