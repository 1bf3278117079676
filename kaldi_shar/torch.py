"""Training with PyTorch: a dataset that splits, shuffles, blends and resumes, and batches of its samples."""

from kaldi_shar.errors import missing_extra

try:
    import torch  # noqa: F401
except ImportError:
    raise missing_extra("torch", "kaldi_shar.torch") from None

from kaldi_shar.training.batches import DurationBatches
from kaldi_shar.training.datasets import SampleDataset
from kaldi_shar.training.tensors import k2_collate, pad_collate

__all__ = ["DurationBatches", "SampleDataset", "k2_collate", "pad_collate"]
