"""Kaldi's tables, `ark:` and `scp:`. Each is a set with one field."""
