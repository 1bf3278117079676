"""Print each sample's key, label and field names."""

import sys

import kaldi_shar as kaldi

for sample in kaldi.SampleReader(sys.argv[1]):
    key = sample.pop("__key__")
    print(key, sample["json"]["label"] if sample["json"] else "(no label)", *sample)
