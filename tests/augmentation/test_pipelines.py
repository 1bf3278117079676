"""Transforms in a dataset and in shar-map, and the batch that icefall takes."""

import pickle
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest
import tools
from downloads import waves
from noises import hiss, room, snr_of, stored, utterances
from tools import call, peer

import kaldi_shar as ks
from kaldi_shar.transforms import Fbank, Gain, MixNoise, Reverberate, SpecAugment

if tools.installed("torch"):
    import torch
    from torch.utils.data import DataLoader

    from kaldi_shar.torch import DurationBatches, SampleDataset, k2_collate

needs_torch = pytest.mark.skipif(not tools.installed("torch"), reason="torch is missing; run: make peers")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")


@pytest.fixture
def transforms():
    utterances(24)
    noise, rooms = stored("noise", hiss(2), hiss(0.3, seed=1)), stored("rooms", room(), room(seed=1))
    return [Reverberate(rooms), MixNoise(noise), Gain(), Fbank(num_mel_bins=40), SpecAugment()]


def as_bytes(samples):
    return [(sample["__key__"], sample["features"].tobytes()) for sample in samples]


def opened(transforms, planned, source="shar:speech", shuffle="global", **options):
    dataset = SampleDataset(source, ["recording"], shuffle, transforms=transforms, **options)
    return DurationBatches(dataset, 3) if planned else dataset


def read(dataset, loader_class=None, **options):
    batch_size = None if isinstance(dataset, DurationBatches) else 2
    return (loader_class or DataLoader)(dataset, batch_size, collate_fn=as_bytes, **options)


@needs_torch
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("source", ["shar:speech", {"shar:speech": 3, "shar:noise": 1}], ids=["set", "blend"])
def test_a_resumed_run_gives_the_same_bytes_on_other_ranks_and_workers(transforms, source, planned):
    stateful = peer("torchdata.stateful_dataloader").StatefulDataLoader
    whole = sorted(chain(*read(opened(transforms, planned, source))))
    assert len(set(whole)) == len(whole) >= 24
    found = []
    for rank in range(2):
        loader = read(opened(transforms, planned, source, rank=rank, world_size=2), stateful, num_workers=2)
        found += chain(*islice(loader, 2))
    for rank in range(3):
        dataset = opened(transforms, planned, source, rank=rank, world_size=3)
        dataset.load_state_dict(loader.state_dict())
        found += chain(*read(dataset, num_workers=rank))
    assert sorted(set(found)) == whole


@needs_torch
def test_augmentation_follows_from_the_seed_the_epoch_and_the_place(transforms):
    def epoch(number, chosen=transforms, **options):
        dataset = opened(chosen, False, **options)
        dataset.set_epoch(number)
        return set(as_bytes(dataset))

    first = epoch(0)
    assert first == epoch(0, shuffle=False) == epoch(0, pickle.loads(pickle.dumps(transforms)))
    assert first == set(chain(*read(opened(transforms, True), num_workers=1, multiprocessing_context="spawn")))
    assert not first & epoch(1) and not first & epoch(0, seed=1)
    assert not epoch(0, [Fbank()]) & epoch(1, [Fbank()])


@needs_torch
def test_a_function_takes_the_same_place_and_map_fn_comes_last():
    def drawn(sample, rng):
        return {**sample, "draws": [*sample.get("draws", ()), int(rng.integers(10**9))]}

    def listed(sample):
        return (*sample["draws"], sample["features"].shape[1])

    call("shar-copy", utterances(), "tar:tars/")
    found = list(SampleDataset("tar:tars/", transforms=[drawn, Fbank(), drawn], map_fn=listed))
    assert len(set(chain(*found))) == 25 and {row[2] for row in found} == {23}
    for wrong, message in (Fbank(), "is a list"), ([Fbank], r"as in Fbank\(\)"), ([lambda *_: None], "returned None"):
        with pytest.raises(ks.KaldiSharError, match=message):
            list(SampleDataset("shar:speech", transforms=wrong))


@needs_torch
def test_k2_collate_gives_the_batch_of_lhotse():
    lhotse = peer("lhotse")
    call("compute-fbank-feats", "--preset=lhotse", utterances(), "shar:speech")
    cuts = lhotse.CutSet.from_shar(in_dir="speech").to_eager()
    expected = peer("lhotse.dataset").K2SpeechRecognitionDataset()[cuts]
    samples = list(SampleDataset("shar:speech", ["features", "text"]))
    for found in k2_collate(samples), *DataLoader(samples, 12, num_workers=1, collate_fn=k2_collate):
        assert type(found) is dict and list(found) == [*expected, "__key__"]
        assert list(found["supervisions"]) == list(expected["supervisions"])
        assert found["supervisions"]["text"] == expected["supervisions"]["text"]
        torch.testing.assert_close(found["inputs"], expected["inputs"], rtol=0, atol=0)
        for name in "sequence_idx", "start_frame", "num_frames":
            torch.testing.assert_close(found["supervisions"][name], expected["supervisions"][name])


@needs_torch
def test_k2_collate_has_a_row_for_each_supervision():
    turns = [{"text": "one", "start": 0.1, "duration": 0.25}, {"text": "two", "start": 0.5, "duration": 0.5}]
    samples = [{"features": np.ones((30, 2)), "text": "short"}, {"features": np.ones((98, 2)), "supervisions": turns}]
    found = {name: list(map(str, np.array(column))) for name, column in k2_collate(samples)["supervisions"].items()}
    assert list(map(" ".join, zip(*found.values(), strict=True))) == ["one 0 10 25", "two 0 50 48", "short 1 0 30"]
    for sample, message in ({"text": "hi"}, "a has no features"), ({"features": np.ones((3, 2))}, "a has no text"):
        with pytest.raises(ks.KaldiSharError, match=message):
            k2_collate([{"__key__": "a", **sample}])


AUGMENT = """
from kaldi_shar.transforms import Fbank, MixNoise

noisy = MixNoise("shar:noise", snr=10, p=1)


def features(sample, rng):
    return {"features": Fbank(num_mel_bins=40)(noisy(sample, rng), rng)["features"]}
"""


def test_copies_made_ahead(transforms):
    Path("augment.py").write_text(AUGMENT)
    for jobs in 1, 2:
        tools.ours("shar-map", f"--num-jobs={jobs}", "augment.py:noisy", "shar:speech", f"shar:noisy{jobs}")
    clean, first, second = map(waves, ("shar:speech", "shar:noisy1", "shar:noisy2"))
    assert list(first) == list(clean) and all(np.array_equal(first[key], second[key]) for key in clean)
    assert all(snr_of(clean[key], first[key]) == pytest.approx(10, abs=0.1) for key in clean)
    assert abs(np.corrcoef(*((first[key] - clean[key])[:6000, 0] for key in ("u00", "u01")))[0, 1]) < 0.1
    assert [sample["text"] for sample in ks.SampleReader("shar:noisy1")] == [f"say {number}" for number in range(24)]
    tools.ours("shar-map", "--num-jobs=1", "augment.py:features", "shar:speech", "shar:speech")
    assert {sample["features"].shape[1] for sample in ks.SampleReader("shar:speech")} == {40}
