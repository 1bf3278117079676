"""Features that we compute are the ones that Lhotse would, and it can mix noise into them."""

import numpy as np
import pytest
from sets import write
from speech import speech
from tools import call, peer

import kaldi_shar as ks
from kaldi_shar import features


def type_in(folder):
    return {cut.to_dict()["features"]["type"] for cut in ks.SharReader(in_dir=folder)}


def make(*flags):
    write("Wave", "shar:set/", {f"u{seed}": speech(16000 + 1234 * seed, seed=seed) for seed in range(4)})
    call("compute-fbank-feats", *flags, "shar:set/", "shar:set/")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("copy-feats shar:set/ shar:out/", "kaldi-fbank"),
        ("shar-copy --field=features:lilcom set shar:out/", "kaldi-fbank"),
        ("compute-fbank-feats shar:set/ shar:out/", "kaldi-fbank"),
        ("compute-mfcc-feats shar:set/ shar:out/", "kaldi-mfcc"),
        ("compute-fbank-feats --use-log-fbank=false shar:set/ shar:out/", "kaldi"),
        ("apply-cmvn-sliding shar:set/ shar:out/", "kaldi"),
        ("add-deltas shar:set/ shar:out/", "kaldi"),
    ],
)
def test_only_log_mel_energies_are_called_fbank(line, expected):
    make()
    call(*line.split())
    assert type_in("set") == {"kaldi-fbank"} and type_in("out") == {expected}


@pytest.mark.parametrize("flag", ["--preset=lhotse", "--num-mel-bins=80"])
def test_icefalls_noise_mixing(flag):
    lhotse, dataset = peer("lhotse"), peer("lhotse.dataset")
    make(flag)
    call("copy-text", "ark:printf 'u%d hi\\n' 0 1 2 3 |", "shar:set/")
    cuts = lhotse.CutSet.from_shar(in_dir="set").to_eager()
    mix = dataset.CutMix(cuts=cuts, p=1.0, snr=(10, 20), preserve_id=True)
    plain, noisy = (dataset.K2SpeechRecognitionDataset(cut_transforms=steps)[cuts]["inputs"] for steps in ([], [mix]))
    assert plain.shape == noisy.shape and (noisy >= plain - 1e-3).all() and (noisy > plain + 0.1).any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000])
@pytest.mark.parametrize("bins", [80, 128])
def test_the_preset_at_every_usual_rate(rate, bins):
    lhotse = peer("lhotse")
    wave = ks.Wave(np.round(np.random.default_rng(0).normal(0, 2000, rate + 77)), rate)
    theirs = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, num_mel_bins=bins)).extract(wave.normalized(), rate)
    np.testing.assert_allclose(features.fbank(wave, preset="lhotse", num_mel_bins=bins), theirs, atol=0.005)


def test_only_the_preset_takes_a_bin_that_holds_no_energy():
    assert features.fbank(speech(1600), preset="lhotse", num_mel_bins=128).min() == np.log(np.float32(2**-23))
    with pytest.raises(ValueError, match="too narrow"):
        features.fbank(speech(1600), num_mel_bins=128)
