"""Kaldi's feature arithmetic as plain numpy functions.

Each takes a frames-by-dimensions array and leaves it as it is. Results are float64 for float64, and otherwise float32.
"""

from kaldi_shar.features.cmvn import apply_cmvn, apply_cmvn_sliding, compute_cmvn_stats
from kaldi_shar.features.context import add_deltas, splice_feats
from kaldi_shar.features.linear import transform_feats

__all__ = ["add_deltas", "apply_cmvn", "apply_cmvn_sliding", "compute_cmvn_stats", "splice_feats", "transform_feats"]
