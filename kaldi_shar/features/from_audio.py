"""The public functions that take a Wave."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kaldi_shar.errors import UsageError, ValueTypeError
from kaldi_shar.features.checks import as_matrix
from kaldi_shar.features.extractor import extractor_for
from kaldi_shar.features.options import make_options
from kaldi_shar.features.voicing import VadOptions, voiced_frames
from kaldi_shar.features.whisper_mel import log_mel
from kaldi_shar.values import Wave

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


def _check_is_wave(function: str, wave: object) -> None:
    if not isinstance(wave, Wave):
        raise ValueTypeError(
            f"{function} takes a Wave, not a {type(wave).__name__}; use Wave(data, sample_freq), "
            "with the data on the int16 scale"
        )


def _features(feature_type: str, wave: Wave, key: str, given: dict[str, object]) -> NDArray[np.floating]:
    _check_is_wave(feature_type, wave)
    options = make_options(feature_type, {"sample_frequency": wave.sample_freq, **given})
    return extractor_for(options).compute(wave.data, wave.sample_freq, key)


def fbank(wave: Wave, *, key: str = "", **options: object) -> NDArray[np.float32]:
    """Log mel filterbank energies, as float32 frames by bins. Audio that is too short for a frame gives no rows.

    The options are those of compute-fbank-feats, with `_` for `-`: `fbank(wave, num_mel_bins=80, dither=0)`.
    `sample_frequency` is the wave's own unless it is given. `preset="lhotse"` gives Lhotse's default Fbank.
    `key` seeds the dither: pass the utterance's key to get the numbers that the command writes.
    """
    return _features("fbank", wave, key, options)


def mfcc(wave: Wave, *, key: str = "", **options: object) -> NDArray[np.float32]:
    """Mel cepstra, as float32 frames by coefficients. As `fbank`, with the options of compute-mfcc-feats."""
    return _features("mfcc", wave, key, options)


def spectrogram(wave: Wave, *, key: str = "", **options: object) -> NDArray[np.float32]:
    """The log power spectrum, as float32 frames by FFT bins. Column 0 holds the frame's log energy.

    As `fbank`, with the options of compute-spectrogram-feats.
    """
    return _features("spectrogram", wave, key, options)


def whisper(wave: Wave, num_mel_bins: int = 80) -> NDArray[np.float32]:
    """Whisper's input for up to 30 s at 16 kHz, padded to 3,000 frames by bins. The model takes its transpose."""
    _check_is_wave("whisper", wave)
    return log_mel(wave, num_mel_bins)


def vad(wave: Wave | ArrayLike, *, key: str = "", **options: Any) -> NDArray[np.float32]:
    """A float32 vector with 1 for each voiced frame and 0 for the others.

    It takes the four `vad_` options of compute-vad. A Wave also takes those of `mfcc`, which decide its frames and
    their energy. In place of a Wave, give features that have the log energy in column 0.
    """
    vad_options = VadOptions(**{name: options.pop(name) for name in VadOptions._fields if name in options})
    vad_options.check()
    if isinstance(wave, Wave):
        return voiced_frames(mfcc(wave, key=key, **options)[:, 0], vad_options)
    if options:
        raise UsageError(
            f"{', '.join(options)} cannot apply to features; the options are {', '.join(VadOptions._fields)}"
        )
    return voiced_frames(as_matrix(wave)[:, :1].reshape(-1), vad_options)
