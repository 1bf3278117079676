"""Whole corpora: Kaldi data directories, Lhotse cuts and Shar sets."""
