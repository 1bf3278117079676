"""Kaldi tables, Lhotse Shar sets and WebDataset shards behind one specifier.

The names in `__all__`, and the modules `features`, `transforms`, `torch`, `energon` and `kaldiio`, are public.
All other modules are internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaldi_shar.api.cut import Cut
    from kaldi_shar.api.sample_reader import SampleReader
    from kaldi_shar.api.sample_writer import SampleWriter
    from kaldi_shar.api.shar_reader import SharReader
    from kaldi_shar.api.shar_writer import SharWriter
    from kaldi_shar.api.tables.classes import (
        CompressedMatrixWriter,
        DoubleMatrixWriter,
        DoubleVectorWriter,
        FloatWriter,
        IntVectorVectorWriter,
        IntVectorWriter,
        IntWriter,
        MatrixWriter,
        PosteriorWriter,
        RandomAccessDoubleMatrixReader,
        RandomAccessDoubleVectorReader,
        RandomAccessFloatReader,
        RandomAccessIntReader,
        RandomAccessIntVectorReader,
        RandomAccessIntVectorVectorReader,
        RandomAccessMatrixReader,
        RandomAccessPosteriorReader,
        RandomAccessTokenReader,
        RandomAccessTokenVectorReader,
        RandomAccessVectorReader,
        RandomAccessWaveReader,
        SequentialDoubleMatrixReader,
        SequentialDoubleVectorReader,
        SequentialFloatReader,
        SequentialIntReader,
        SequentialIntVectorReader,
        SequentialIntVectorVectorReader,
        SequentialMatrixReader,
        SequentialPosteriorReader,
        SequentialTokenReader,
        SequentialTokenVectorReader,
        SequentialVectorReader,
        SequentialWaveReader,
        TokenVectorWriter,
        TokenWriter,
        VectorWriter,
        WaveWriter,
    )
    from kaldi_shar.api.tables.objects import read_mat, read_vec, read_wave, write_mat, write_vec, write_wave
    from kaldi_shar.api.to_lhotse import to_lhotse
    from kaldi_shar.errors import KaldiSharError, KaldiSharWarning
    from kaldi_shar.tools.map import map_samples
    from kaldi_shar.values import DoubleMatrix, DoubleVector, FloatMatrix, FloatVector, Wave

__version__ = "0.3.0"
__all__ = [
    "CompressedMatrixWriter",
    "Cut",
    "DoubleMatrix",
    "DoubleMatrixWriter",
    "DoubleVector",
    "DoubleVectorWriter",
    "FloatMatrix",
    "FloatVector",
    "FloatWriter",
    "IntVectorVectorWriter",
    "IntVectorWriter",
    "IntWriter",
    "KaldiSharError",
    "KaldiSharWarning",
    "MatrixWriter",
    "PosteriorWriter",
    "RandomAccessDoubleMatrixReader",
    "RandomAccessDoubleVectorReader",
    "RandomAccessFloatReader",
    "RandomAccessIntReader",
    "RandomAccessIntVectorReader",
    "RandomAccessIntVectorVectorReader",
    "RandomAccessMatrixReader",
    "RandomAccessPosteriorReader",
    "RandomAccessTokenReader",
    "RandomAccessTokenVectorReader",
    "RandomAccessVectorReader",
    "RandomAccessWaveReader",
    "SampleReader",
    "SampleWriter",
    "SequentialDoubleMatrixReader",
    "SequentialDoubleVectorReader",
    "SequentialFloatReader",
    "SequentialIntReader",
    "SequentialIntVectorReader",
    "SequentialIntVectorVectorReader",
    "SequentialMatrixReader",
    "SequentialPosteriorReader",
    "SequentialTokenReader",
    "SequentialTokenVectorReader",
    "SequentialVectorReader",
    "SequentialWaveReader",
    "SharReader",
    "SharWriter",
    "TokenVectorWriter",
    "TokenWriter",
    "VectorWriter",
    "Wave",
    "WaveWriter",
    "map_samples",
    "read_mat",
    "read_vec",
    "read_wave",
    "to_lhotse",
    "write_mat",
    "write_vec",
    "write_wave",
]

# Where each name lives, if not among the table classes. Nothing is imported until it is used.
_HOMES = {
    "errors": ("KaldiSharError", "KaldiSharWarning"),
    "api.tables.objects": ("read_mat", "read_vec", "read_wave", "write_mat", "write_vec", "write_wave"),
    "values": ("DoubleMatrix", "DoubleVector", "FloatMatrix", "FloatVector", "Wave"),
    "api.to_lhotse": ("to_lhotse",),
    "api.cut": ("Cut",),
    "api.shar_reader": ("SharReader",),
    "api.shar_writer": ("SharWriter",),
    "api.sample_reader": ("SampleReader",),
    "api.sample_writer": ("SampleWriter",),
    "tools.map": ("map_samples",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("features", "kaldiio", "torch"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), "api.tables.classes")
        globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{home}"), name)
        return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
