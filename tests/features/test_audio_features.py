"""Features from audio, with no peer. The demo's feats.ark is Kaldi's own output."""

import gzip
import json
import shlex
import shutil
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from speech import matrices, speech, vectors, write_waves
from tools import ROOT, call, error_of, examples, ours, python

from kaldi_shar import Wave, features


def tone(hertz, rate=16000, seconds=0.5):
    return Wave(8000 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate), rate)


def test_fbank_gives_what_kaldi_gave_for_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "egs/demo")
    call("compute-fbank-feats", "--dither=0", "--num-mel-bins=40", "scp:data/wav.scp", f"ark:{tmp_path}/ours")
    ours, theirs = (
        np.concatenate(list(matrices(f"ark:{name}").values())) for name in (tmp_path / "ours", "data/feats.ark")
    )
    assert np.abs(ours - theirs).mean() < 1e-4 and np.abs(ours - theirs).max() < 0.05


@pytest.mark.parametrize("name", ["fbank", "mfcc", "spectrogram"])
def test_a_function_gives_the_commands_numbers_and_the_key_seeds_the_dither(name):
    wave = speech(5000)
    write_waves("ark:wav.ark", {"a": wave, "b": wave})
    call(f"compute-{name}-feats", "ark:wav.ark", "ark:feats.ark")
    written = matrices("ark:feats.ark")
    np.testing.assert_array_equal(getattr(features, name)(wave, key="b"), written["b"])
    assert not np.array_equal(written["a"], written["b"])


def test_bytes_and_warnings_do_not_depend_on_the_threads():
    write_waves("ark:wav.ark", {f"u{n:02d}": speech(90_000, 8000 if n % 9 == 8 else 16000, n) for n in range(45)})
    one, two = (ours("compute-mfcc-feats", "ark:wav.ark", "ark:-", env={"KALDI_SHAR_THREADS": n}) for n in "12")
    assert (one.stdout, one.stderr) == (two.stdout, two.stderr)
    assert "Done 40 out of 45" in one.stderr and "resample=16000" in one.stderr


def test_dither_has_the_deviation_asked_for_and_frames_do_not_share_it():
    energy = features.mfcc(Wave(np.zeros(320_000), 16000), dither=3, remove_dc_offset=False)[:, 0]
    assert np.exp(energy).mean() == pytest.approx(400 * 9, rel=0.01)
    assert energy.std() == pytest.approx(np.sqrt(2 / 400), rel=0.1)  # That of Gaussian samples.
    assert abs(np.corrcoef(energy[1:], energy[:-1])[0, 1]) < 0.1


@pytest.mark.parametrize("size", [50, 80, 399, 400, 100_001])
def test_unsnipped_frames_mirror_the_audio(size):
    wave = speech(size)
    mirrored = Wave(np.pad(wave.data[0], (120, 600), mode="symmetric"), 16000)
    found = features.fbank(wave, dither=0, snip_edges=False)
    assert found.shape == ((size + 80) // 160, 23)
    np.testing.assert_allclose(found, features.fbank(mirrored, dither=0)[: len(found)], atol=1e-4)
    assert len(features.fbank(wave)) == max(0, (size - 240) // 160)


def test_the_spectrum_is_the_fourier_transform():
    wave = speech(400)
    plain = {"dither": 0, "window_type": "rectangular", "preemphasis_coefficient": 0, "remove_dc_offset": False}
    exact = np.fft.rfft(wave.data[0].astype(float), 512)
    (logs,) = features.spectrogram(wave, raw_energy=False, **plain)
    np.testing.assert_allclose(logs[1:], np.log(np.abs(exact[1:]) ** 2), atol=1e-2)
    assert logs[0] == pytest.approx(np.log(np.sum(wave.data**2)))
    (raw,) = features.spectrogram(wave, return_raw_fft=True, **plain)
    np.testing.assert_allclose(raw, [exact[0].real, exact[-1].real, *exact[1:-1].view(float)], atol=0.1)


def test_energy_and_c0_take_their_places():
    wave = speech(3000)
    mels, cepstra = features.fbank(wave, use_energy=True), features.mfcc(wave, use_energy=False)
    np.testing.assert_array_equal(mels[:, 0], features.mfcc(wave)[:, 0])
    np.testing.assert_array_equal(np.roll(mels, -1, axis=1), features.fbank(wave, use_energy=True, htk_compat=True))
    np.testing.assert_allclose(cepstra[:, 0], mels[:, 1:].sum(axis=1) / np.sqrt(23), rtol=1e-5)
    htk = features.mfcc(wave, use_energy=False, htk_compat=True)
    np.testing.assert_allclose(htk, np.c_[cepstra[:, 1:], cepstra[:, 0] * np.sqrt(2)], atol=1e-3)
    assert np.abs(features.fbank(wave, subtract_mean=True).mean(axis=0)).max() < 1e-5


@pytest.mark.parametrize("rate", [8000, 44100])
def test_a_resampled_tone_has_the_features_of_that_tone(rate):
    allowed = {"sample_frequency": 16000, "allow_upsample": True, "allow_downsample": True, "dither": 0}
    found, wanted = features.fbank(tone(1000, rate), **allowed), features.fbank(tone(1000), dither=0)
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found[:, 6:9], wanted[:, 6:9], atol=0.05)
    with pytest.raises(ValueError, match=f"{rate} Hz .* resample=16000"):
        features.fbank(tone(1000, rate), sample_frequency=16000)


def test_a_warp_factor_moves_the_peak_and_comes_from_a_map():
    def peak(hertz, **options):
        return features.fbank(tone(hertz), num_mel_bins=80, **options).mean(axis=0).argmax()

    assert peak(2000, vtln_warp=1.2) == peak(2400) != peak(2000)
    write_waves("ark:wav.ark", {"a": speech(900), "b": speech(900)})
    Path("utt2spk").write_text("a ada\nb bob\n")
    Path("warps").write_text("ada 1.25\n")
    result = call("compute-fbank-feats", "--vtln-map=ark:warps", "--utt2spk=ark:utt2spk", "ark:wav.ark", "ark:out")
    assert "no warp factor for the speaker bob" in result.stderr
    np.testing.assert_array_equal(matrices("ark:out")["a"], features.fbank(speech(900), key="a", vtln_warp=1.25))
    Path("warps").write_text("a 0\n")
    assert "key a: 0 cannot be" in error_of(
        "compute-fbank-feats", "--vtln-map=ark:warps", "ark:wav.ark", "ark:out", runner=call
    )


def test_the_preset_yields_to_options_even_at_kaldis_default():
    wave = speech(4000)
    write_waves("ark:wav.ark", {"a": wave})
    Path("conf").write_text("--num-mel-bins=23\n")
    call("compute-fbank-feats", "--config=conf", "--preset=lhotse", "ark:wav.ark", "ark:out")
    spelled_out = features.fbank(wave, dither=0, snip_edges=False, high_freq=-400) - 2 * np.log(32768)
    np.testing.assert_allclose(matrices("ark:out")["a"], spelled_out, atol=1e-4)


def test_channels_durations_and_wide_audio():
    stereo = speech(1600, channels=2)
    soundfile.write("wide.flac", stereo.normalized().T, 16000, "PCM_24")
    write_waves("ark,scp:wav.ark,wav.scp", {"mono": speech(1600), "short": speech(500, channels=2)})
    Path("wav.scp").write_text(Path("wav.scp").read_text() + "wide wide.flac\n")
    flags = "--channel=1", "--min-duration=0.1", "--write-utt2dur=ark,t:utt2dur"
    log = call("compute-fbank-feats", *flags, "scp:wav.scp", "ark:out").stderr
    assert "no channel 1" in log and "under --min-duration" in log and Path("utt2dur").read_text() == "wide 0.1 \n"
    np.testing.assert_array_equal(matrices("ark:out")["wide"], features.fbank(Wave(stereo.data[1], 16000), key="wide"))
    with pytest.raises(ValueError, match="2 channels, and all but one would be lost"):
        features.fbank(stereo)


def test_htk_output_and_the_mel_log():
    write_waves("ark:wav.ark", {"a": speech(560)})
    Path("out.scp").write_text("a a.htk\n")
    log = call("compute-mfcc-feats", "--output-format=htk", "--debug-mel", "ark:wav.ark", "scp:out.scp").stderr
    body = features.mfcc(speech(560), key="a").astype(">f4").tobytes()
    assert Path("a.htk").read_bytes() == struct.pack(">iihh", 2, 100_000, 52, 0o106) + body
    assert (log.count("mel bin "), log.count("mel energies")) == (23, 2)


def test_a_set_records_the_true_shift_and_rate():
    write_waves("ark:wav.ark", {"a": speech(9000, 22050), "too-short": speech(100, 22050)})
    call("compute-mfcc-feats", "--sample-frequency=22050", "ark:wav.ark", "shar:set/")
    cut = json.loads(gzip.decompress(Path("set/cuts.000000.jsonl.gz").read_bytes()).splitlines()[0])
    assert (cut["features"]["frame_shift"], cut["features"]["sampling_rate"]) == (220 / 22050, 22050)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fbank --num-mel-bins=2", "at least 3"),
        ("fbank --num-mel-bins=200", "too narrow"),
        ("fbank --high-freq=9000", "20 to 9000 Hz"),
        ("fbank --vtln-warp=0.9 --vtln-low=10", "knees"),
        ("fbank --window-type=hann", "hanning"),
        ("fbank --preset=torch", "kaldi or lhotse"),
        ("fbank --frame-length=0.025", "milliseconds"),
        ("fbank --frame-length=1e9", "milliseconds"),
        ("fbank --dither=nan", "cannot be nan"),
        ("fbank --channel=-2", "count from 0"),
        ("fbank --sample-frequency=0", "whole number"),
        ("fbank --sample-frequency=8000", "resample=8000"),
        ("fbank --utt2spk=ark:utt2spk", "--vtln-map"),
        ("fbank --output-format=htk", "binary ark:"),
        ("mfcc --num-ceps=24", "--num-mel-bins"),
        ("mfcc --preemphasis-coefficient=2", "from 0 to 1"),
        ("spectrogram --round-to-power-of-two=false --sample-frequency=22050", "even size"),
    ],
)
def test_a_bad_option_gets_one_error_and_no_output(line, message):
    write_waves("ark:wav.ark", {"a": speech(900)})
    name, *flags = line.split()
    assert message in error_of(f"compute-{name}-feats", *flags, "ark:wav.ark", "shar:out/", runner=call)
    assert not Path("out").exists()


def test_misuse_in_python_is_named():
    with pytest.raises(TypeError, match="takes a Wave"):
        features.fbank(np.zeros(900))
    for options in ({"num_ceps": 13}, {"snip_edges": "false"}, {"num_mel_bins": 40.5}):
        with pytest.raises(ValueError, match=next(iter(options)).replace("_", ".")):
            features.fbank(speech(900), **options)
    for options in ({"dither": 0}, {"vad_frames_context": -1}, {"vad_proportion_threshold": 1}):
        with pytest.raises(ValueError, match=next(iter(options)).replace("_", ".")):
            features.vad(np.ones((3, 2)), **options)


def test_voicing():
    energy = np.array([[0, 9, 9, 0, 9, 0, 0, 0]], np.float32).T
    assert features.vad(energy).tolist() == [0, 1, 1, 0, 1, 0, 0, 0]
    assert features.vad(energy, vad_frames_context=1).tolist() == [0, 1, 1, 1, 0, 0, 0, 0]
    assert not features.vad(energy, vad_energy_mean_scale=1.2).any()
    decisions = features.vad(Wave(np.r_[np.zeros(8000), tone(300).data[0]], 16000), frame_shift=20)
    assert decisions.tolist() == [0] * 24 + [1] * 25

    Path("feats").write_text("empty [ ]\nquiet [ 1\n2 ]\nloud [ 1\n20 ]\n")
    result = call("compute-vad", "--omit-unvoiced-utts", "ark:feats", "ark,t:-")
    assert result.stdout == b"loud  [ 0 1 ]\n" and "1 had empty features, and 1 were completely" in result.stderr
    assert "no frame is voiced" in error_of(
        "compute-vad", "--vad-energy-threshold=99", "ark:feats", "ark:vad", runner=call
    )
    assert list(vectors("ark:vad")) == ["quiet", "loud"]


@pytest.mark.parametrize("rate", [16000, 32000])
def test_a_long_recording_needs_little_more_memory_than_its_features(rate):
    wave = Wave(np.ones(400 * rate, np.float32), rate)
    tracemalloc.start()
    result = features.fbank(wave, sample_frequency=16000, allow_downsample=True, snip_edges=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - result.nbytes < wave.data.nbytes * 0.9


def test_the_other_commands_do_not_load_the_extractors():
    python(
        "import sys, kaldi_shar.cli.add_deltas; sys.exit(bool({'numpy', 'kaldi_shar.features.mel'} & set(sys.modules)))"
    )


def test_the_examples_of_the_manual_run(capsys):
    shutil.copytree(ROOT / "egs/demo/data", "data")
    for line in examples("docs/features.md", "sh")[0].splitlines():
        call(*shlex.split(line, comments=True))
    assert 0 < vectors("shar,field=vad:set/")["ada-01"].sum() < len(matrices("shar:set/")["ada-01"])
    exec(*examples("docs/features.md", "python"), {})
    assert capsys.readouterr().out.count(", 80)") == 4
