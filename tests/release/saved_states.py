"""Loaders that were stopped under release 0.2.0, and how tests/fixtures/states-0.2.0.json.gz was made of them.

git worktree add ../release 2ab56b5
PYTHONPATH=../release:tests/helpers .venv/bin/python tests/release/saved_states.py
"""

import gzip
import json
import sys
from itertools import islice, product

import frozen

import kaldi_shar as ks

FIXTURE = frozen.HERE.parent / "fixtures/states-0.2.0.json.gz"
SOURCES = {"set": "shar:many", "blend": {"shar:many": 3, "shar:set": 1}}
CASES = list(product(SOURCES, [True, "global"], ["samples", "planned", "buckets"], [0, 2]))


def keys(samples):
    return [sample["__key__"] for sample in samples]


def loader_of(source, shuffle, kind, workers, **place):
    from torchdata.stateful_dataloader import StatefulDataLoader

    from kaldi_shar.torch import DurationBatches, SampleDataset

    dataset = SampleDataset(SOURCES[source], ["features"], shuffle, seed=4, **place)
    if kind != "samples":
        dataset = DurationBatches(dataset, 0.2, **{"count_padding": True} if kind == "planned" else {})
    return StatefulDataLoader(dataset, 3 if kind == "samples" else None, num_workers=workers, collate_fn=keys)


def main():
    from freeze import scratch  # It needs torch.

    if ks.__version__ != "0.2.0":
        sys.exit("put a checkout of release 0.2.0 on PYTHONPATH")
    found = {}
    with scratch():
        frozen.unpack()
        for case in CASES:
            loader = loader_of(*case)
            loader.dataset.set_epoch(3)
            running = iter(loader)
            given = list(islice(running, 5))
            found[str(case)] = {"state": json.loads(json.dumps(loader.state_dict())), "given": given}
            found[str(case)]["rest"] = list(running)
    FIXTURE.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    main()
