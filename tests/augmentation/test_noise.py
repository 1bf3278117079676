"""MixNoise, into audio and into log-mel features."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from noises import hiss, snr_of, stored
from numpy.random import default_rng
from speech import speech, write_waves
from tools import call, peer

import kaldi_shar as ks
from kaldi_shar.features import fbank
from kaldi_shar.transforms import MixNoise

CLEAN = speech(24000)
SAMPLE = {"__key__": "a", "recording": CLEAN, "text": "hi"}


def added(transform, seed=0, sample=SAMPLE):
    return transform(sample, default_rng(seed))["recording"].data - sample["recording"].data


@pytest.mark.parametrize("snr", [-5, 0, 12.5, 40])
@pytest.mark.parametrize(
    "noise",
    [
        [hiss(5)],
        [hiss(0.01)],
        [hiss(0.4, level=3), hiss(0.7, level=9000)],
        [hiss(3, 44100, channels=2)],
        [hiss(9, 8000)],
    ],
    ids=["long", "short", "unlike levels", "stereo at 44.1 kHz", "8 kHz"],
)
def test_the_snr_is_met(noise, snr):
    transform = MixNoise(stored("noise", *noise), snr, p=1)
    for seed in range(3):
        found = added(transform, seed)
        assert snr_of(CLEAN.data, CLEAN.data + found) == pytest.approx(snr, abs=0.01)
        levels = found.reshape(6, -1).std(axis=1)
        assert levels.max() < 1.3 * levels.min()


@pytest.mark.parametrize("source", ["shar:set", "tar:tars/", "scp:wav.scp", "ark:a.ark", "audio:wavs", "kaldi:data"])
def test_noise_comes_from_any_set_at_the_rate_of_the_sample(source):
    hum = ks.Wave((3000 * np.sin(2 * np.pi * 1000 * np.arange(96000) / 48000)).round(), 48000)
    for target in "shar:set/", "tar:tars/", "ark,scp:a.ark,wav.scp", "audio:wavs/":
        write_waves(target, {"hum": hum})
    Path("data").mkdir()
    Path("data/wav.scp").write_text(
        "hum wavs/hum.wav\n" if Path("wavs/hum.wav").exists() else Path("wav.scp").read_text()
    )
    transform = pickle.loads(pickle.dumps(MixNoise(source, p=1)))
    assert np.abs(np.fft.rfft(added(transform)[0])).argmax() / CLEAN.duration == 1000


def test_the_defaults_are_those_of_icefall():
    transform = MixNoise(stored("noise", hiss(4)))
    found = [added(transform, seed) for seed in range(400)]
    snrs = [snr_of(CLEAN.data, CLEAN.data + one) for one in found if one.any()]
    assert 170 < len(snrs) < 230 and 10 <= min(snrs) < 10.3 and 19.7 < max(snrs) <= 20
    assert np.array_equal(found[7], added(transform, 7)) and np.array_equal(
        SAMPLE["recording"].data, speech(24000).data
    )


def test_silence_gives_no_nan():
    silent = hiss(1, level=0)
    assert not added(MixNoise(stored("silent", silent), p=1)).any()
    mixed = MixNoise(stored("mixed", silent, silent, hiss(0.2)), 10, p=1)
    assert all(snr_of(CLEAN.data, CLEAN.data + added(mixed, seed)) == pytest.approx(10, abs=0.01) for seed in range(9))
    for wave in silent, hiss(0):
        assert not added(mixed, sample={"recording": wave}).any()
    for source in "shar:silent", "shar:mixed":
        for features in fbank(CLEAN, num_mel_bins=80), fbank(silent, dither=0), np.zeros((0, 80)):
            assert np.isfinite(MixNoise(source, p=1)({"features": features}, default_rng(0))["features"]).all()


@pytest.mark.parametrize("source", ["shar:flac", "tar:tars/", "audio:wavs", "shar:features"])
def test_a_long_noise_is_not_loaded_whole(source):
    Path("wavs").mkdir()
    soundfile.write("wavs/long.wav", hiss(600).data[0].astype(np.int16), 16000)
    call("shar-pack", "--audio=flac", "wavs", "flac")
    call("shar-copy", "audio:wavs", "tar:tars/")
    with ks.MatrixWriter("shar:features/") as writer:
        writer["long"] = default_rng(0).normal(size=(60_000, 80)).astype(np.float32)
    transform = MixNoise(source, p=1)
    sample = {"features": fbank(CLEAN, num_mel_bins=80)} if "features" in source else SAMPLE
    tracemalloc.start()
    try:
        found = [transform(sample, default_rng(seed)) for seed in range(3)]
        assert tracemalloc.get_traced_memory()[1] < 1e7  # Each holds 19 MB, and its checksum is taken in blocks.
    finally:
        tracemalloc.stop()
    assert len({pickle.dumps(one) for one in found}) == 3


@pytest.mark.parametrize("snr", [0, 15])
def test_mixing_into_log_mels_agrees_with_lhotse(snr):
    lhotse = peer("lhotse")
    features, noise = (fbank(wave, preset="lhotse") for wave in (CLEAN, hiss(1.5)))
    mixer = lhotse.features.FeatureMixer(lhotse.Fbank(), features, frame_shift=0.01)
    mixer.add_to_mix(noise, sampling_rate=16000, snr=snr)
    with ks.MatrixWriter("shar:noise/") as writer:
        writer["hiss"] = noise
    found = MixNoise("shar:noise", snr, p=1)({"features": features}, default_rng(0))["features"]
    assert found.dtype == np.float32 and np.abs(found - features).mean() > 0.5
    np.testing.assert_allclose(found, mixer.mixed_feats, atol=1e-4)


def test_features_take_noise_that_has_only_audio():
    features = fbank(CLEAN, num_mel_bins=40, dither=0)
    found = MixNoise(stored("noise", hiss(0.6, 8000)), 10, p=1)({"features": features}, default_rng(0))["features"]
    energy = np.exp(features, dtype=float).sum()
    assert 10 * np.log10(energy / (np.exp(found, dtype=float).sum() - energy)) == pytest.approx(10, abs=0.01)


def test_the_features_of_the_clean_audio_do_not_stay():
    sample, source = {**SAMPLE, "features": fbank(CLEAN)}, stored("noise", hiss(2))
    assert [list(MixNoise(source, p=p)(sample, default_rng(0))) for p in (0, 1)] == [list(SAMPLE)] * 2


def test_refusals():
    source = stored("noise", hiss(2))
    with ks.MatrixWriter("shar:features/") as writer:
        writer["a"] = default_rng(0).normal(size=(300, 40)).astype(np.float32)
    with ks.TokenWriter("shar,field=word:words/") as writer:
        writer["a"] = "b"
    for make, message in (
        (lambda: MixNoise(source, snr=(20, 10)), "no range"),
        (lambda: MixNoise(source, snr="10"), "give a number"),
        (lambda: MixNoise(source, p=50), "from 0 to 1"),
        (lambda: MixNoise("shar:words"), "no item with a recording or features"),
        (lambda: MixNoise("shar,where=duration>9:noise"), "no item"),
        (lambda: MixNoise("ark:true |"), "stream"),
        (lambda: MixNoise("shar:features", p=0)(SAMPLE), "has no audio"),
        (lambda: MixNoise(source, p=0)({"__key__": "a", "text": "hi"}), "key a.*no recording or features, but text"),
        (lambda: MixNoise("shar:features", p=1)({"features": np.ones((9, 80))}), "80 bins, and the noise.* 40"),
        (lambda: MixNoise(source, p=1)({"features": np.full((9, 80), 900.0)}), "no log-mel"),
    ):
        with pytest.raises(ks.KaldiSharError, match=message):
            make()
