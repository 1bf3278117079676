"""The readers and writers, where programs that import `kaldiio.matio` look for them."""

from kaldi_shar.kaldiio.reading import load_ark, load_mat, load_scp, load_scp_sequential, load_wav_scp
from kaldi_shar.kaldiio.writing import save_ark, save_mat

__all__ = ["load_ark", "load_mat", "load_scp", "load_scp_sequential", "load_wav_scp", "save_ark", "save_mat"]
