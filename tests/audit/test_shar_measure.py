"""shar-measure finds what is wrong with audio, by the definitions in the manual."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from downloads import save, sound
from speech import speech, write_waves
from tools import ROOT, call, error_of, peer, program, run

import kaldi_shar
from kaldi_shar import Wave

NAMES = ("peak_db", "level_db", "clipping", "silence", "bandwidth")
VOICE = speech(48000).data


def measured(rspecifier):
    lines = call("shar-list", "--format=jsonl", f"--fields={','.join(NAMES)}", rspecifier).stdout.splitlines()
    return {row.pop("key"): row for row in map(json.loads, lines)}


def measures_of(**waves):
    write_waves("shar:set/", waves)
    call("shar-measure", "shar:set/", "shar:set/")
    return measured("set/")


def through(rate, data=VOICE, final=16000):
    return np.round(soxr.resample(soxr.resample(data.T, 16000, rate), rate, final).T)


def test_each_fault_is_found_by_one_filter():
    measures_of(
        good=Wave(VOICE, 16000),
        clipped=Wave((VOICE * 8).clip(-32768, 32767), 16000),
        silent=Wave(np.zeros(16000), 16000),
        offset=Wave(np.full(16000, 3000), 16000),
        hiss=Wave(np.random.default_rng(0).integers(-3, 4, 16000), 16000),
        upsampled=Wave(through(8000), 16000),
        wide=Wave(through(16000, final=48000), 48000),
        one_side=Wave(np.vstack([0 * VOICE, VOICE]), 16000),
    )
    for where, keys in {
        "clipping > 0.001": "clipped",
        "silence > 0.9": "silent offset hiss",
        "silence < 0.9 and bandwidth < 0.3 * sampling_rate": "upsampled wide",
        "3600 < bandwidth < 4200": "upsampled",
    }.items():
        assert call("shar-list", f"--where={where}", "set/").stdout.decode().split() == keys.split(), where


def test_the_values_of_known_signals():
    time = np.arange(32000) / 16000
    tone = np.round(16384 * np.sin(2 * np.pi * 1000 * time))
    found = measures_of(
        tone=Wave(tone, 16000),
        half=Wave(tone * (time < 1), 16000),
        square=Wave(np.where(np.arange(32000) % 160 < 40, 32767, -100), 16000),
        silent=Wave(np.zeros((2, 100)), 16000),
        one_sample=Wave([-32768], 16000),
        short=Wave(tone[:100], 16000),
    )
    assert found["tone"] == {
        "peak_db": -6.02,
        "level_db": -9.03,
        "clipping": 0,
        "silence": 0,
        "bandwidth": pytest.approx(1050, abs=50),
    }
    assert (found["half"]["level_db"], found["half"]["silence"]) == (-12.04, 0.5)
    assert found["square"]["clipping"] == 0.25
    assert found["silent"] == dict(zip(NAMES, (-120, -120, 0, 1, 0), strict=True))
    assert found["one_sample"] == dict(zip(NAMES, (0, 0, 1, 1, 0), strict=True))
    assert 1000 <= found["short"]["bandwidth"] < 1700


def test_levels_are_those_of_sox_and_the_bandwidth_is_that_of_all_frames():
    sox, signal = program("sox"), peer("scipy.signal")
    paths = sorted((ROOT / "egs/demo/data/wav").glob("*.wav"))
    voices = {path.stem: soundfile.read(path, dtype="int16")[0][None].astype(float) for path in paths}
    narrow = {
        f"{key}_{rate}": through(rate, np.tile(data, 9)) for key, data in voices.items() for rate in (8000, 11025)
    }
    found = measures_of(**{key: Wave(data, 16000) for key, data in (voices | narrow).items()})
    for path in paths:
        levels = re.findall(r"(?:Pk|RMS) lev dB +(\S+)", run([sox, path, "-n", "stats"]).stderr)
        assert [found[path.stem][name] for name in NAMES[:2]] == pytest.approx(list(map(float, levels)), abs=0.011)
    for key, data in (voices | narrow).items():
        hertz, power = signal.welch(data[0], 16000, "blackmanharris", 512, 512 - 160)
        assert found[key]["bandwidth"] == pytest.approx(hertz[power > power.max() * 1e-5][-1], rel=0.05), key


def test_an_interrupted_run_resumes_and_new_items_are_measured_alone():
    for number in range(24):
        sound(f"wav/u{number:02}.wav", 0.1, 16000)
    save("wav.scp", "".join(f"u{at:02} echo >> reads && cat wav/u{at:02}.wav |\n" for at in range(24)))
    call("shar-pack", "wav/", "set/")
    Path("wav/u16.wav").rename("away")
    assert "key u16" in error_of("shar-measure", "--num-jobs=1", "scp:wav.scp", "shar:set/", runner=call)
    Path("away").rename("wav/u16.wav")
    save("reads", "")
    assert "Measured 24" in call("shar-measure", "--resume", "scp:wav.scp", "shar:set/").stderr
    assert 8 <= len(Path("reads").read_text()) < 24
    before = measured("set/")
    sound("new/x.wav", rate=16000)
    call("shar-pack", "--append", "new/", "set/")
    assert "Measured 1 " in call("shar-measure", "--where=peak_db is None", "shar:set/", "shar,mode=update:set/").stderr
    after = measured("set/")
    assert after.pop("x")["bandwidth"] == 8000 and after == before


def test_tars_get_a_column_and_a_set_without_audio_is_refused():
    expected = measures_of(a=Wave(VOICE, 16000))
    call("shar-copy", "--fields=recording", "set/", "tar:web/")
    call("shar-measure", "tar:web/", "tar:web/,measures/")
    assert measured("tar:web/,measures/") == expected
    save("text", "a hello\n")
    for spec, target in (("shar:words/", "shar:words/"), ("tar:txt/", "tar:txt/,more/")):
        call("copy-text", "ark:text", spec)
        assert "recording" in error_of("shar-measure", spec, target, runner=call)


def test_audio_that_is_no_number_is_its_items_fault():
    with kaldi_shar.SampleWriter("shar,codec=wav:set/") as writer:
        writer["a"], writer["nan"] = {"recording": Wave(VOICE, 16000)}, {"recording": Wave([5.5, np.nan, 9], 16000)}
    assert re.search("key nan: the audio has NaN", error_of("shar-measure", "shar:set/", "shar:set/", runner=call))
    assert "Measured 1 " in call("shar-measure", "--permissive", "shar:set/", "shar:set/").stderr


@pytest.mark.parametrize("change", ["--resample=8000", "--speed=0.9", "--window=1"])
def test_measures_do_not_outlive_their_audio(change):
    measures_of(a=Wave(VOICE, 16000))
    call("shar-copy", change, "set/", "shar:changed/")
    assert all(set(NAMES).isdisjoint(sample) for sample in kaldi_shar.SampleReader("shar:changed/"))
    call("shar-copy", "--resample=16000", "set/", "shar:same/")
    assert measured("same/") == measured("set/")


def test_new_audio_drops_the_measures_but_a_users_own_column_of_such_a_name_stays():
    measures_of(a=Wave(VOICE, 16000))
    with pytest.warns(kaldi_shar.KaldiSharWarning, match="new audio makes it false"):
        write_waves("shar,mode=update:set/", {"a": Wave(through(8000), 16000)})
    assert set(NAMES).isdisjoint(next(iter(kaldi_shar.SampleReader("shar:set/"))))
    with kaldi_shar.SampleWriter("shar:own/") as writer:
        writer["a"] = {"recording": Wave(VOICE, 16000), "silence": 3}
    assert next(iter(kaldi_shar.SampleReader("shar,resample=8000:own/")))["silence"] == 3


@pytest.mark.parametrize("subtype", ["ULAW", "ALAW", "PCM_U8"])
def test_clipped_telephone_audio(subtype):
    Path("calls").mkdir()
    soundfile.write("calls/a.wav", (VOICE[0] * 8).clip(-32767, 32767).astype(np.int16), 8000, subtype)
    call("shar-measure", "audio:calls/", "shar:set/")
    assert measured("set/")["a"]["clipping"] == pytest.approx(np.mean(np.abs(VOICE) * 8 > 32000), rel=0.1)
