"""kaldiio's calls over our tables: `from kaldi_shar import kaldiio`. docs/kaldiio.md lists the differences.

This is written from kaldiio's README and by comparing results. It holds none of kaldiio's code.
"""

from kaldi_shar.kaldiio import highlevel as highlevel
from kaldi_shar.kaldiio import matio as matio
from kaldi_shar.kaldiio import utils as utils
from kaldi_shar.kaldiio.names import open_like_kaldi, parse_specifier
from kaldi_shar.kaldiio.reading import ReadHelper, load_ark, load_mat, load_scp, load_scp_sequential, load_wav_scp
from kaldi_shar.kaldiio.writing import WriteHelper, save_ark, save_mat

__all__ = [
    "ReadHelper",
    "WriteHelper",
    "load_ark",
    "load_mat",
    "load_scp",
    "load_scp_sequential",
    "load_wav_scp",
    "open_like_kaldi",
    "parse_specifier",
    "save_ark",
    "save_mat",
]
