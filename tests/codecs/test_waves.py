"""Waves against Kaldi, and against sox and ffmpeg for what Kaldi refuses."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from tools import call, error_of, kaldi, program, run, shared

import kaldi_shar as ks

FIXTURES = "lhotse/test/fixtures/"


def sox(*arguments):
    return run([program("sox"), "-D", *arguments]).stdout


def ffmpeg(*arguments):
    return run([program("ffmpeg"), "-v", "error", *arguments]).stdout


def read(rxfilename):
    Path("one.scp").write_text(f"k {rxfilename}\n")
    return dict(ks.SequentialWaveReader("scp:one.scp"))["k"]


@pytest.fixture
def stereo():
    return shared(FIXTURES + "stereo.wav")


def test_all_that_kaldi_reads_gives_its_bytes(stereo):
    sox(stereo, "-B", "rifx.wav")
    sox(stereo, "-c", "3", "extensible.wav")
    ffmpeg("-i", stereo, "with-list.wav")
    Path("trailing.wav").write_bytes(with_trailing_chunk(stereo.read_bytes()))
    unknown_length = f"{program('sox')} {stereo} -t raw - | {program('sox')} -V1 -t raw -r 8000 -e signed -b 16"
    targets = [
        stereo,
        shared("kaldi/src/feat/test_data/test.wav"),
        shared(FIXTURES + "ljspeech/storage/LJ002-0020.wav"),
        shared(FIXTURES + "rir/real_8ch.wav"),
        *("rifx.wav", "extensible.wav", "with-list.wav", "trailing.wav"),
        *(f"{unknown_length} -c {channels} - -t wav - |" for channels in (1, 2)),
        f"{unknown_length} -c 2 - -c 3 -t wav - |",
        f"{program('ffmpeg')} -nostdin -v error -i {stereo} -f wav - |",
    ]
    Path("wav.scp").write_text("".join(f"k{number:02} {target}\n" for number, target in enumerate(targets)))
    kaldi("wav-copy", "scp:wav.scp", "ark,scp:real.ark,real.scp")
    expected = Path("real.ark").read_bytes()
    for source in ("scp:wav.scp", "ark:real.ark", "scp:real.scp", "ark:cat real.ark |"):
        assert call("wav-copy", source, "ark:-").stdout == expected
    with ks.WaveWriter("ark:ours.ark") as writer:
        for key, wave in ks.SequentialWaveReader("scp:wav.scp"):
            writer[key] = wave
    assert Path("ours.ark").read_bytes() == expected
    assert call("wav-copy", "real.ark:4", "-").stdout == kaldi("wav-copy", "real.ark:4", "-").stdout


@pytest.mark.parametrize(
    "options",
    [
        "a.flac",
        "-b 24 a.flac",
        "-b 24 a.wav",
        "-b 32 a.wav",
        "-b 8 a.wav",
        "-e float a.wav",
        "-e u-law a.wav",
        "a.sph",
        "-e u-law a.sph",
    ],
)
def test_lossless_formats_that_kaldi_refuses(stereo, options):
    name = options.split()[-1]
    sox(stereo, *options.split(), "vol", "0.77")
    expected = np.frombuffer(sox(name, "-t", "f64", "-"), "<f8").reshape(-1, 2).T
    for rxfilename in (name, f"cat {name} |"):
        wave = read(rxfilename)
        assert wave.sample_freq == 8000 and wave.data.dtype == np.float32
        np.testing.assert_array_equal(wave.data, (expected * 32768).astype(np.float32))
        np.testing.assert_array_equal(wave.normalized(), expected.astype(np.float32))


@pytest.mark.parametrize("options", ["-c:a pcm_s24le -f wav", "-c:a pcm_f32le -f wav", "-f flac"])
def test_other_formats_streamed_by_ffmpeg(stereo, options):
    assert read(f"{program('ffmpeg')} -nostdin -v error -i {stereo} {options} - |") == read(stereo)


@pytest.mark.parametrize("name", ["stereo.mp3", "common_voice_en_651325.mp3", "stereo.opus", "mono_c0.opus"])
def test_lossy_formats_have_the_scale_that_ffmpeg_gives(name):
    path = shared(FIXTURES + name)
    wave = read(path)
    decoded = np.frombuffer(ffmpeg("-i", path, "-ar", wave.sample_freq, "-f", "f32le", "-"), "<f4")
    assert wave.data.size == pytest.approx(decoded.size, rel=0.02)
    assert np.linalg.norm(wave.normalized()) == pytest.approx(np.linalg.norm(decoded), rel=0.03)


def with_trailing_chunk(wave):
    return wave[:4] + struct.pack("<I", len(wave) + 4) + wave[8:] + b"LIST\4\0\0\0INFO"


def test_extra_chunks_do_not_derail_an_archive(stereo):
    plain = stereo.read_bytes()
    odd = plain[:4] + struct.pack("<I", len(plain) + 4) + plain[8:36] + b"note\3\0\0\0abc\0" + plain[36:]
    Path("a.ark").write_bytes(b"a " + with_trailing_chunk(plain) + b"b " + odd + b"c " + plain)
    assert dict(ks.SequentialWaveReader("ark:a.ark")) == dict.fromkeys("abc", read(stereo))


def test_streamed_header_does_not_swallow_later_records(stereo):
    Path("a.ark").write_bytes(b"a " + ffmpeg("-i", stereo, "-f", "wav", "-") + b"b " + stereo.read_bytes())
    assert "key a: this wave's header gives no length" in error_of("wav-copy", "ark:a.ark", "ark:-", runner=call)


@pytest.mark.parametrize("extension", ["wav", "flac", "sph"])
def test_truncated_file_is_an_error(extension):
    sox(shared("kaldi/src/feat/test_data/test.wav"), f"whole.{extension}")
    Path(f"cut.{extension}").write_bytes(Path(f"whole.{extension}").read_bytes()[:-3000])
    with pytest.raises(ks.KaldiSharError, match=r"one.scp, line 1, key k.*restore"):
        read(f"cut.{extension}")


def test_half_a_wave_from_a_failing_command_is_an_error(stereo):
    with pytest.raises(OSError, match="exit status 3"):
        read(f"head -c 9000 {stereo}; exit 3 |")


def test_written_samples_are_cut_toward_zero_and_clipping_warns():
    with ks.WaveWriter("ark:a.ark") as writer:
        with pytest.warns(ks.KaldiSharWarning, match="key k: 2 samples are clipped"):
            writer["k"] = ks.Wave([1.9, -1.9, 40000, -40000], 8000)
        with pytest.raises(ValueError, match=r"key bad: .*NaN"):
            writer["bad"] = ks.Wave([np.nan], 8000)
        with pytest.raises(ValueError, match="full scale is 32768"):
            writer["quiet"] = ks.Wave([0.5, -0.5], 8000)
    assert np.frombuffer(kaldi("wav-copy", "a.ark:2", "-").stdout[44:], "<i2").tolist() == [1, -1, 32767, -32768]


def test_p_skips_a_damaged_wave_without_the_ffmpeg_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with ks.SampleWriter("tar:sound.tar") as writer:
        writer["a"] = {"wav": ks.Wave(np.arange(800), 8000)}
    good = ks.SampleReader("tar:sound.tar", decode=False)["a"]["wav"]
    with ks.SampleWriter("tar:mixed.tar") as writer:
        writer["a"], writer["b"] = {"wav": good[:20] + b"\x77\x77" + good[22:]}, {"wav": good}
    result = call("shar-copy", "tar,p:mixed.tar", "shar:out/")
    assert ks.SampleReader("shar:out/").keys() == ["b"] and "ffmpeg extra" in result.stderr
