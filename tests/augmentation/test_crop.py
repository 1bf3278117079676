"""Crop takes the same stretch of everything that runs along time."""

import numpy as np
import pytest
from numpy.random import default_rng
from tools import peer

import kaldi_shar as ks
from kaldi_shar.transforms import Crop


def clock(seconds):
    """Every value tells its time in hundredths of a second."""
    frames = round(100 * seconds)
    return {
        "recording": ks.Wave(np.arange(160 * frames) // 160, 16000),
        "features": np.arange(frames - 2, dtype=np.float32)[:, None].repeat(3, 1),
        "ali": np.arange(frames - 2),
        "slow": np.arange(0, frames, 4),
        "xvector": np.ones(192, np.float32),
        "text": "all of it",
    }


def test_all_fields_have_the_same_stretch():
    starts = set()
    for seed in range(60):
        found = Crop(2)(clock(7), default_rng(seed))
        times = found["ali"][0] + np.arange(200)
        assert found["recording"].data.tolist() == [times.repeat(160).tolist()]
        assert found["features"][:, 2].tolist() == found["ali"].tolist() == times.tolist()
        assert found["slow"].tolist() == times[::4].tolist()
        assert found["xvector"].shape == (192,) and found["text"] == "all of it"
        starts.add(times[0])
    assert len(starts) > 35 and min(starts) < 30 and max(starts) > 470


def test_a_shorter_item_is_repeated():
    found = Crop(2.5)(clock(1), default_rng(0))
    assert found["recording"].data[0, ::160].tolist() == [*range(100), *range(100), *range(50)]
    assert np.abs(found["features"][:, 0] - found["recording"].data[0, ::160]).max() <= 2


def test_features_alone_and_supervisions():
    turns = [{"id": str(second), "start": second, "duration": 0.5} for second in range(6)]
    found = Crop(1.5)({"features": clock(6)["features"], "supervisions": turns}, default_rng(1))
    start = found["features"][0, 0] / 100
    assert len(found["features"]) == 150 and found["supervisions"]
    for turn in found["supervisions"]:
        first, end = max(int(turn["id"]), start), min(int(turn["id"]) + 0.5, start + 1.5)
        assert (turn["start"], turn["duration"]) == pytest.approx((first - start, end - first), abs=1e-4)


def test_the_set_tells_the_frame_shift_and_what_is_no_track():
    peer("torch")
    from kaldi_shar.torch import DurationBatches, SampleDataset

    with ks.MatrixWriter("shar,frame-shift=0.02:set/") as writer:
        for frames in range(185, 200):
            writer[f"u{frames}"] = np.zeros((frames, 2), np.float32)
    with ks.VectorWriter("shar,field=xvector:set/") as writer:
        for frames in range(185, 200):
            writer[f"u{frames}"] = np.zeros(192, np.float32)
    batches = list(DurationBatches(SampleDataset("shar:set", transforms=[Crop(1)]), 5))
    assert list(map(len, batches)) == [5] * 3
    assert {(len(one["features"]), len(one["xvector"])) for batch in batches for one in batch} == {(50, 192)}


def test_refusals():
    with pytest.raises(ks.KaldiSharError, match="seconds=0 "):
        Crop(0)
    with pytest.raises(ks.KaldiSharError, match="no audio or features, but text"):
        Crop(1)({"text": "hi"})
