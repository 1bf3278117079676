"""Gain, Fbank, WhisperLogMel and SpecAugment, beside Lhotse and Hugging Face."""

import random

import numpy as np
import pytest
from noises import hiss
from numpy.random import default_rng
from speech import speech
from tools import peer

import kaldi_shar as ks
from kaldi_shar.features import fbank, whisper
from kaldi_shar.transforms import Fbank, Gain, SpecAugment, WhisperLogMel

VOICE = speech(20000)


def test_gain():
    factors = [
        Gain()({"recording": hiss(0.01)}, default_rng(seed))["recording"].data / hiss(0.01).data for seed in range(300)
    ]
    assert (
        all(np.ptp(one) < 1e-6 for one in factors) and 0.125 <= np.min(factors) < 0.16 and 1.96 < np.max(factors) <= 2
    )
    assert np.array_equal(Gain(4)({"recording": VOICE})["recording"].data, 4 * VOICE.data)
    assert Gain(p=0)({"recording": VOICE})["recording"] is VOICE


def test_fbank_has_the_options_of_the_function_and_new_dither():
    sample = {"__key__": "a", "recording": VOICE}
    for options in {"dither": 0, "num_mel_bins": 40}, {"preset": "lhotse"}:
        assert np.array_equal(Fbank(**options)(sample, default_rng(0))["features"], fbank(VOICE, **options))
    first, again, other = (Fbank()(sample, default_rng(seed))["features"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and 0 < np.abs(first - other).mean() < 0.05
    with pytest.raises(ks.KaldiSharError, match="num_mel_bin"):
        Fbank(num_mel_bin=80)


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("length", [0, 1, 150, 20_001, 479_900, 480_000])
def test_whisper_equals_the_extractor_of_hugging_face(bins, length):
    extractor, wave = peer("transformers").WhisperFeatureExtractor(feature_size=bins), speech(length)
    expected = extractor(wave.data[0] / 32768, sampling_rate=16000).input_features[0].T
    found = whisper(wave, bins)
    assert found.dtype == np.float32 and found.shape == (3000, bins) and np.abs(found - expected).max() <= 1e-4


def test_whisper_hears_a_tone_where_it_is_and_refuses_what_it_would_lose():
    tone = ks.Wave(8000 * np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000), 16000)
    features = WhisperLogMel()({"recording": tone})["features"]
    assert features[50].argmax() == 26 and np.ptp(features) == pytest.approx(2) and not np.ptp(features[102:])
    for wave, remedy in (
        (speech(480_001), "duration<=30"),
        (speech(99, 8000), "resample=16000"),
        (hiss(1, channels=2), "mix"),
    ):
        with pytest.raises(ks.KaldiSharError, match=f"key a.*{remedy}"):
            WhisperLogMel()({"__key__": "a", "recording": wave})
    with pytest.raises(ks.KaldiSharError, match="give 80"):
        WhisperLogMel(0)


def statistics(results, features):
    """The means and deviations of: whether anything changed, masked bins, masked frames, and their stretches."""
    rows = []
    for one in results:
        bins, frames = ~np.ptp(one, axis=0).astype(bool), ~np.ptp(one, axis=1).astype(bool)
        place = np.flatnonzero(frames).mean() / len(frames) if frames.any() else 0.5
        rows.append([(one != features).any(), bins.sum(), frames.sum(), (np.diff(frames) > 0).sum(), place])
    return np.mean(rows, axis=0), np.std(rows, axis=0)


@pytest.mark.parametrize("frames", [40, 300, 1500])
def test_the_masks_have_the_statistics_of_lhotses(frames):
    torch, theirs = peer("torch"), peer("lhotse.dataset").SpecAugment(time_warp_factor=None)
    random.seed(0), torch.manual_seed(0)
    features, count = default_rng(0).normal(3, 1, (frames, 80)).astype(np.float32), 1000
    expected = statistics((theirs(torch.from_numpy(features)[None])[0].numpy() for _ in range(count)), features)
    ours = SpecAugment(time_warp_factor=None)
    found = statistics((ours({"features": features}, default_rng(seed))["features"] for seed in range(count)), features)
    assert (np.abs(found[0] - expected[0]) < 4 * expected[1] * (2 / count) ** 0.5).all(), (found, expected)
    np.testing.assert_allclose(found[1], expected[1], rtol=0.15)


def test_the_warp_is_that_of_lhotse(monkeypatch):
    torch, module = peer("torch"), peer("lhotse.dataset.signal_transforms")
    features = default_rng(0).normal(size=(400, 20)).astype(np.float32)
    for seed in range(5):
        rng = default_rng(seed)
        rng.random()
        centre = int(rng.integers(81, 320))
        draws = iter([centre, centre + int(rng.integers(-80, 81))])
        monkeypatch.setattr(np.random, "randint", lambda *_, draws=draws: next(draws))
        found = SpecAugment(80, 0, 0, 0, p=1)({"features": features}, default_rng(seed))["features"]
        np.testing.assert_allclose(found, module.time_warp(torch.from_numpy(features), 80), atol=2e-4)


@pytest.mark.parametrize("shape", [(0, 80), (1, 80), (7, 3), (162, 80), (900, 80)])
def test_masks_keep_to_their_budget_and_leave_the_input_alone(shape):
    features = default_rng(0).normal(size=shape).astype(np.float32)
    features.flags.writeable = False
    for seed in range(40):
        found = SpecAugment(num_feature_masks=0)({"features": features}, default_rng(seed))["features"]
        assert found.shape == shape and np.isfinite(found).all()
        assert sum(not np.ptp(frame) for frame in found) <= 0.15 * len(found)


def test_a_transform_names_the_field_that_it_lacks():
    for transform, sample, message in (
        (SpecAugment(), {"__key__": "a", "recording": VOICE}, r"SpecAugment, key a: .*but recording; put Fbank\(\)"),
        (Gain(), {"__key__": "a", "text": "hi"}, "Gain, key a: .*name recording among the fields"),
        (Fbank(), [{"recording": VOICE}], "takes one sample"),
    ):
        with pytest.raises(ks.KaldiSharError, match=message):
            transform(sample)
