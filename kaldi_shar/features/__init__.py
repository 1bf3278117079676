"""Kaldi's features and feature arithmetic as plain numpy functions.

`fbank`, `mfcc`, `spectrogram`, `whisper` and `vad` take a Wave and give float32. `speaker_activity` takes supervisions.
The others take a frames-by-dimensions array and leave it as it is. They give float64 for float64, and else float32.
"""

import importlib
from typing import TYPE_CHECKING

from kaldi_shar.features.cmvn import apply_cmvn, apply_cmvn_sliding, compute_cmvn_stats
from kaldi_shar.features.context import add_deltas, splice_feats
from kaldi_shar.features.linear import transform_feats
from kaldi_shar.features.speakers import speaker_activity

__all__ = [
    "add_deltas",
    "apply_cmvn",
    "apply_cmvn_sliding",
    "compute_cmvn_stats",
    "fbank",
    "mfcc",
    "speaker_activity",
    "spectrogram",
    "splice_feats",
    "transform_feats",
    "vad",
    "whisper",
]

if TYPE_CHECKING:
    from kaldi_shar.features.from_audio import fbank, mfcc, spectrogram, vad, whisper
else:

    def __getattr__(name: str) -> object:
        """The audio functions are imported on first use, so that the other commands start fast."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.from_audio"), name)


def __dir__() -> list[str]:
    return __all__
