"""The module `kaldi_shar.values`, imported on first use because it needs numpy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.support.lazy import lazy_module

__all__ = ["values"]

if TYPE_CHECKING:
    from kaldi_shar import values
else:
    values = lazy_module("kaldi_shar.values")
