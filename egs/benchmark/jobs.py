"""Whole jobs that are written in Python. Usage: jobs.py JOB ARGUMENT..."""

from __future__ import annotations

import os
import sys


def lhotse_pack(data: str, target: str, field: str, codec: str, jobs: str) -> None:
    from lhotse import CutSet
    from lhotse.kaldi import load_kaldi_data_dir
    from lhotse.utils import fastcopy

    recordings, supervisions, features = load_kaldi_data_dir(data, 16000, frame_shift=0.01)
    if field == "features":
        cuts = CutSet.from_manifests(features=features)
    else:
        cuts = CutSet.from_manifests(recordings=recordings, supervisions=supervisions)
    cuts = CutSet.from_cuts(fastcopy(cut, id=cut.id.rpartition("-")[0]) for cut in cuts)
    os.mkdir(target)
    cuts.to_shar(target, {field: codec}, shard_size=250, num_jobs=int(jobs))


def largest_difference(first: str, second: str) -> None:
    """Between two archives of matrices, relative to the size of the numbers."""
    import kaldiio
    import numpy as np

    largest = 0.0
    for (key, one), (other_key, other) in zip(kaldiio.load_ark(first), kaldiio.load_ark(second), strict=True):
        if key != other_key or one.shape != other.shape:
            sys.exit(f"the outputs differ at {key}")
        largest = np.maximum(largest, (np.abs(one - other) / np.maximum(1, np.abs(other))).max())
    print(largest)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
