"""Label every sample afresh, from its features. The images are never read."""

import sys

import kaldi_shar as kaldi

source, target = sys.argv[1:]
with kaldi.SampleWriter(target) as writer:
    for sample in kaldi.SampleReader(source, fields=["features"]):
        writer[sample["__key__"]] = {"json": {"label": "bright" if sample["features.npy"].mean() > 0.35 else "dark"}}
