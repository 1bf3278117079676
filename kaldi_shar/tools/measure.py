"""The function that shar-measure maps over a set."""

from __future__ import annotations

from collections.abc import Mapping

from kaldi_shar.errors import DataError
from kaldi_shar.features.quality import quality_of
from kaldi_shar.values import Wave


def measure(sample: Mapping[str, object]) -> dict[str, float] | None:
    """An item without audio gets no values."""
    if (wave := sample.get("recording")) is None:
        return None
    if not isinstance(wave, Wave):
        raise DataError("its recording is no audio; see the fields with shar-info")
    return quality_of(wave.data, wave.sample_freq)._asdict()
