"""No writer or view turns sound into silence or noise."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from sets import read, write
from tools import call, error_of, peer, program, run

import kaldi_shar as ks
from kaldi_shar import kaldiio

TONE = np.sin(np.arange(16000) * 2 * np.pi / 16)


def write_sample(target, wave):
    with ks.SampleWriter(target) as writer:
        writer["a"] = {"recording": wave}


WRITERS = {
    "ark": lambda wave: write("Wave", "ark:out", {"a": wave}),
    "shar": lambda wave: write("Wave", "shar,codec=opus:out", {"a": wave}),
    "samples": lambda wave: write_sample("shar:out", wave),
    "tar": lambda wave: write_sample("tar:out/", wave),
    "file": lambda wave: ks.write_wave(wave, "out"),
    "cut": lambda wave: ks.Cut.from_arrays("a", wave),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("peak", [0.01, 1, 1.1])
def test_samples_within_one_are_refused(writer, peak):
    with pytest.raises(ValueError, match=r"Wave\(data \* 32768, sample_freq\)"):
        WRITERS[writer](ks.Wave(peak * TONE, 16000))
    assert not Path("out").exists()


def test_audio_that_was_read_as_faint_can_be_written_again():
    soundfile.write("a.wav", TONE / 40000, 16000, "PCM_24")
    faint = ks.read_wave("a.wav")
    write("Wave", "shar:set", {"faint": faint, "dither": ks.Wave(TONE.round(), 16000)})
    assert 0 < faint.data.max() < 1 and read("Wave", "shar:set")["faint"] == faint
    Path("f.py").write_text(
        "import kaldi_shar as ks\ndef f(s): return {'half': ks.Wave(s['recording'].data / 2, 16000)}"
    )
    call("shar-map", "--num-jobs=1", "f.py:f", "shar:set", "shar:set")
    assert read("Wave", "shar,field=half:set")["dither"].data.max() == 0.5
    write("Wave", "shar:quiet", {"a": ks.Wave(100 * TONE, 16000)})
    Path("g.py").write_text("import kaldi_shar as ks\ndef g(s): return {'x': ks.Wave(s['recording'].normalized(), 1)}")
    assert "32768" in error_of("shar-map", "--num-jobs=1", "g.py:g", "shar:quiet", "shar:quiet", runner=call)


def test_silence_and_dither_are_stored():
    waves = {"silent": ks.Wave(0 * TONE, 8000), "dither": ks.Wave(TONE.round(), 8000)}
    write("Wave", "ark:a.ark", waves)
    assert read("Wave", "ark:a.ark") == waves


@pytest.mark.parametrize(
    ("scale", "target", "fault"),
    [
        (1 / 40000, "ark:out", "only silence"),
        *((9000, one, "ruin") for one in ("ark:out", "shar,codec=mp3:out", "shar,bits=16:out")),
    ],
)
def test_a_float_file_on_another_scale_is_not_ruined(scale, target, fault):
    soundfile.write("a.wav", scale * TONE, 16000, "FLOAT")
    found = error_of("wav-copy", "scp:echo utt a.wav |", target, runner=call)
    assert "key utt" in found and fault in found


@pytest.mark.parametrize("count", [2, 4, 5, 6, 7, 8, 9])
def test_opus_keeps_each_microphone_in_its_place(count):
    pitches = 500 + 300 * np.arange(count)
    wave = ks.Wave(np.round(9000 * np.sin(2 * np.pi * pitches[:, None] * np.arange(16000) / 16000)), 16000)
    write("Wave", "shar,codec=opus:set", {"a": wave})
    found = read("Wave", "shar:set")["a"].data
    assert np.abs(np.fft.rfft(found)).argmax(axis=1).tolist() == pitches.tolist()
    assert np.allclose(found.std(axis=1), wave.data.std(axis=1), rtol=0.2)


def test_others_read_all_the_microphones_of_our_opus():
    lhotse, ffmpeg = peer("lhotse"), program("ffmpeg")
    write("Wave", "shar,codec=opus:set", {"a": ks.Wave(np.tile(np.round(9000 * TONE), (6, 1)), 16000)})
    (cut,) = lhotse.CutSet.from_shar(in_dir="set")
    run(["tar", "xf", "set/recording.000000.tar"])
    run([ffmpeg, "-v", "error", "-i", "a.opus", "a.wav"])
    for audio in cut.load_audio(), soundfile.read("a.wav")[0].T:
        assert len(audio) == 6 and audio.std(axis=1).min() > 0.15


@pytest.mark.parametrize(
    ("gains", "cancels"), [((1, -1), True), ((1, -0.9), True), ((1, 0), False), ((1, *[0] * 15), False)]
)
@pytest.mark.parametrize("offset", [0, 9000])
def test_a_mix_that_cancels_the_sound_is_an_error(gains, cancels, offset):
    write("Wave", "ark:a.ark", {"flipped": ks.Wave(np.outer(gains, np.round(9000 * TONE)) + offset, 16000)})
    result = call("wav-copy", "ark,channel=mix:a.ark", "shar:out", check=False)
    assert (result.returncode != 0) == ("key flipped" in result.stderr and "channel=0" in result.stderr) == cancels


@pytest.mark.parametrize("target", ["ark:a.ark", "shar:set/", "shar,codec=wav:set/", "tar:set/", "tar:a.tar"])
def test_kaldiio_gives_floats_back_as_floats(target):
    on_grid = np.round(9000 * TONE) / 32768
    waves = {
        "plain": on_grid,
        "quieter": on_grid * 0.777,
        "silent": 0 * on_grid,
        "ints": np.round(9000 * TONE).astype("i2"),
    }
    kaldiio.save_ark(target, {key: (16000, samples) for key, samples in waves.items()}, write_function="soundfile")
    for key, (_, samples) in kaldiio.load_ark(target.replace(",codec=wav", "")):
        assert samples.dtype == np.float64 and np.allclose(samples, on_grid if key == "ints" else waves[key], atol=1e-4)


@pytest.mark.parametrize(
    ("start", "speech", "pause"),
    [(b"#!AMR\n", b"\x04" + bytes(12), b"\x44" + bytes(5)), (b"#!AMR-WB\n", b"\x04" + bytes(17), b"\x4c" + bytes(5))],
)
def test_the_pauses_of_an_amr_file_keep_their_time(start, speech, pause):
    peer("av")
    Path("a.amr").write_bytes(start + speech * 50 + (pause + b"\x7c" * 7) * 5 + speech * 10)
    assert ks.read_wave("a.amr").duration == 2
