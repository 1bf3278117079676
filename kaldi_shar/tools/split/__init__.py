"""Disjoint key lists that cover a set: the work of shar-split."""
