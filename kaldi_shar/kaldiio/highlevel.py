"""The two helper classes, where programs that import `kaldiio.highlevel` look for them."""

from kaldi_shar.kaldiio.reading import ReadHelper
from kaldi_shar.kaldiio.writing import WriteHelper

__all__ = ["ReadHelper", "WriteHelper"]
