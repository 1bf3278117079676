"""The transforms that `kaldi_shar.transforms` gives."""
