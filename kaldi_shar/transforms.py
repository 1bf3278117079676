"""Augmentation and features for training samples, in numpy.

Each is a `fn(sample, rng)` for `SampleDataset(transforms=[...])`, and returns a new sample. Without `rng`, as in
shar-map, its choices follow from the sample's key.
"""

from kaldi_shar.augmentation.cropping import Crop
from kaldi_shar.augmentation.noise import MixNoise
from kaldi_shar.augmentation.of_audio import Fbank, Gain, Reverberate, WhisperLogMel
from kaldi_shar.augmentation.spec_augment import SpecAugment

__all__ = ["Crop", "Fbank", "Gain", "MixNoise", "Reverberate", "SpecAugment", "WhisperLogMel"]
