"""Two ranks over gloo, under plain DDP, accelerate, Hugging Face's Trainer and Lightning. See under_trainers.py."""

import json
import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import tools

import kaldi_shar as ks

SIZE = 64


def trained(trainer):
    """For each way of training, what the two ranks wrote down."""
    tools.peer("torchdata")
    with ks.MatrixWriter("shar,shard-size=10:set/") as writer:
        for number, frames in enumerate(np.random.default_rng(0).integers(20, 300, SIZE)):
            writer[f"u{number:02d}"] = np.zeros((frames, 2), np.float32)
    command = [sys.executable, Path(__file__).with_name("under_trainers.py"), trainer, "shar:set"]
    world = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    world |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "HF_HUB_DISABLE_TELEMETRY": "1"}
    ranks = [subprocess.Popen(command, env=tools.environment(RANK=rank, LOCAL_RANK=rank, **world)) for rank in "01"]
    try:
        assert [rank.wait(timeout=400) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in "01")
    return {name: (first[name], second[name]) for name in first}


def assert_two_whole_epochs(ranks, name):
    first, second = epochs = list(zip(*ranks, strict=True))
    for steps_of_one, steps_of_other in epochs:
        assert len(steps_of_one) == len(steps_of_other), name
        assert sorted(chain(*steps_of_one, *steps_of_other)) == list(range(SIZE)), name
    assert sum(set(one) == set(other) for one, other in zip(chain(*first), chain(*second), strict=True)) < 2, name


def test_plain_ddp():
    found = trained("ddp")
    import torch

    from kaldi_shar.torch import DurationBatches, SampleDataset

    stopped = list(chain(*found.pop("stopped")))
    assert list(found) == ["samples", "workers", "persistent", "batches", "spawned"]
    for name, ranks in found.items():
        assert_two_whole_epochs(ranks, name)
    alone = DurationBatches(SampleDataset("shar:set", shuffle="global"), 12)
    alone.load_state_dict(torch.load("state1.pt", weights_only=True))
    assert sorted([*chain(*stopped), *(int(sample["__key__"][1:]) for sample in chain(*alone))]) == list(range(SIZE))


@pytest.mark.parametrize(
    ("trainer", "library", "ways"),
    [("accelerate", "accelerate", 14), ("hugging_face", "transformers", 8), ("lightning", "lightning", 8)],
)
def test_a_trainer(trainer, library, ways):
    if not tools.installed(library):
        tools.missing(library)
    found = trained(trainer)
    assert len(found) == ways
    for name, ranks in found.items():
        if name.startswith("refused"):
            assert all("leave" in message and "out of prepare()" in message for message in ranks), name
        elif name == "unclear":
            assert all("may divide these samples among the ranks or not" in message for message in ranks)
        elif name.startswith("resumed"):
            skipped = {"samples": 3, "workers": 3, "batches": 2}.get(way := name.split()[1], 0)
            whole = found[way if skipped else "samples"]
            assert [epochs[-1] for epochs in ranks] == [epochs[1][skipped:] for epochs in whole], name
        else:
            assert_two_whole_epochs(ranks, name)
