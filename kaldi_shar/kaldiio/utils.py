"""The helpers for names, where programs that import `kaldiio.utils` look for them."""

from kaldi_shar.kaldiio.names import open_like_kaldi, parse_specifier

__all__ = ["open_like_kaldi", "parse_specifier"]
