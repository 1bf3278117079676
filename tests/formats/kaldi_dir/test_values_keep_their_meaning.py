"""Frame shifts, rates, numbers and names on their way into and out of a data directory."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from sets import cuts_of, write
from speech import speech
from tools import call, error_of

import kaldi_shar as ks

SECONDS = {"a": 2.0, "b": 3.0, "c": 1.5}
COPIES = ["shar-pack --audio=none data out", "shar-pack data out", "copy-feats kaldi:data shar:out"]


def make(frames, told_by="utt2dur", rate=16000):
    os.mkdir("data")
    write(
        "Matrix",
        "ark,scp:f.ark,data/feats.scp",
        {key: np.ones((count, 3), "f4") for key, count in zip(SECONDS, frames, strict=True)},
    )
    for key, seconds in SECONDS.items():
        soundfile.write(f"{key}.wav", np.zeros(round(rate * seconds)), rate)
    line = {"utt2dur": "{0} {1}", "segments": "{0} rec 0 {1}", "wav.scp": "{0} {0}.wav"}[told_by]
    Path("data", told_by).write_text("".join(line.format(*pair) + "\n" for pair in SECONDS.items()))


def features(name):
    return {ks.SharReader(in_dir="out")[key].to_dict()["features"][name] for key in SECONDS}


@pytest.mark.parametrize("line", COPIES)
@pytest.mark.parametrize("told_by", ["utt2dur", "segments", "wav.scp"])
@pytest.mark.parametrize("shift", [0.01, 0.02, 0.0125])
def test_the_frame_shift_follows_from_the_lengths(line, told_by, shift):
    make([round(seconds / shift) - 1 for seconds in SECONDS.values()], told_by)
    assert "WARNING" not in call(*line.split()).stderr.replace("WARNING (shar-pack[kaldi-shar]) Left out: wav.scp", "")
    assert features("frame_shift") == {shift}
    assert [cut["duration"] for cut in cuts_of("out")] == pytest.approx(list(SECONDS.values()), abs=0.021)


@pytest.mark.parametrize("line", COPIES)
def test_an_unusual_shift_must_be_stated(line):
    make([round(seconds / 0.0116) for seconds in SECONDS.values()])
    assert "frame_shift: about 0.0115" in error_of(*line.split(), runner=call)
    Path("data/frame_shift").write_text("0.0116\n")
    call(*line.split())
    assert features("frame_shift") == {185 / 16000}


@pytest.mark.parametrize(("frames", "shift"), [([173, 259, 130], 256 / 22050), ([47, 72, 35], 0.04)])
def test_the_shifts_of_synthesis_and_of_a_subsampling_encoder(frames, shift):
    make(frames, "wav.scp", rate=22050)
    call("shar-pack", "data", "out")
    assert list(features("frame_shift")) == [pytest.approx(shift)]


def test_an_utterance_with_no_speaker_does_not_join_the_speaker_of_its_name():
    set_of("speaker", "b", None)
    assert "b (an utterance with no speaker)" in error_of("shar-unpack", "set", "data", runner=call)


def test_features_without_their_silence_keep_the_true_duration():
    make([100, 280, 40])
    call("shar-pack", "data", "out")
    assert features("frame_shift") == {0.01} and [cut["duration"] for cut in cuts_of("out")] == list(SECONDS.values())


def test_a_stated_shift_that_makes_the_features_too_long_is_refused():
    make([200, 300, 150])
    assert "200 frames" in error_of("shar-pack", "--frame-shift=0.02", "data", "out", runner=call)


@pytest.mark.parametrize("line", COPIES)
def test_features_declare_the_rate_of_audio_that_is_not_copied(line):
    make([198, 298, 148], "wav.scp", rate=8000)
    call(*line.split())
    assert features("sampling_rate") == {8000}


@pytest.mark.parametrize(
    "values",
    [
        [0.5, 1e-05, -3.25],
        [7, 0, -12],
        [1, 0.5, None],
        [True, False, True],
        ["007", "8", "9"],
        ["1.1", "1.10", "2"],
        ["a", "1", "True"],
    ],
)
def test_values_come_back_with_their_types(values):
    with ks.SampleWriter("shar:set") as writer:
        for key, value in zip(SECONDS, values, strict=True):
            writer[key] = {"recording": speech(800), "score": value}
    call("shar-copy", "shar:set", "kaldi:data")
    call("shar-pack", "data", "again")
    for source in "kaldi:data", "shar:again":
        assert repr([sample.get("score") for sample in ks.SampleReader(source)]) == repr(values)


def test_numbers_of_one_width_are_numbers():
    make([200, 300, 150])
    Path("data/utt2warp").write_text("a 0.90\nb 1.00\nc 1.15\n")
    assert [sample["warp"] for sample in ks.SampleReader("kaldi:data")] == [0.9, 1.0, 1.15]
    assert call("copy-text", "kaldi,field=warp:data", "ark:-").stdout == b"a 0.9 \nb 1.0 \nc 1.15 \n"


def set_of(field, *values):
    with ks.SampleWriter("shar:set") as writer:
        for key, value in zip(SECONDS, values, strict=False):
            writer[key] = {"recording": speech(800), "speaker": "ann", field: value}


@pytest.mark.parametrize("field", ["speaker", "language"])
def test_two_names_do_not_become_one(field):
    set_of(field, "Ann Lee", "Ann_Lee")
    assert "'Ann Lee' and 'Ann_Lee' would both become" in error_of("shar-unpack", "set", "data", runner=call)
    assert not os.path.exists("data")


def test_two_folders_do_not_become_one_speaker():
    for path in "Ann Lee/a.wav", "Ann_Lee/b.wav":
        os.makedirs(f"in/{os.path.dirname(path)}")
        ks.write_wave(speech(800), f"in/{path}")
    Path("in/list.csv").write_text("path\nAnn Lee/a.wav\nAnn_Lee/b.wav\n")
    for source in "in", "in/list.csv":
        assert "would both become Ann_Lee" in error_of("shar-pack", "--speaker=folder", source, "out", runner=call)


@pytest.mark.parametrize(("container", "name"), [("nemo", "offset"), ("audio", "audio")])
def test_two_fields_do_not_share_a_column(container, name):
    with ks.SampleWriter("shar:set") as writer:
        writer["a"] = {"recording": speech(800), name: "one", f"{name}_column": "two"}
    call("shar-copy", "shar:set", f"{container}:out")
    assert {"one", "two"} <= {
        value for value in ks.SampleReader(f"{container}:out")["a"].values() if isinstance(value, str)
    }


def test_a_speaker_does_not_get_one_of_two_genders():
    set_of("gender", "f", "m")
    assert "since ann has two" in call("shar-unpack", "set", "data").stderr
    assert not os.path.exists("data/spk2gender")


def test_what_kaldi_will_refuse_is_named():
    set_of("text", "ok", "Bonjour\xa0!")
    assert "text of b: U+00A0" in call("shar-unpack", "set", "data").stderr
    call("copy-text", "ark:printf 'a zed\\nb amy\\n' |", "shar,field=speaker:set")
    assert "a of zed comes before b of amy" in call("shar-unpack", "--overwrite", "set", "data").stderr


def test_a_damaged_side_table_is_an_error():
    make([200, 300, 150])
    Path("data/spk2age").write_text("a 3\na 4\n")
    assert "To go on without spk2age" in error_of("shar-pack", "data", "out", runner=call)
    assert "Left out spk2age" in call("shar-pack", "--permissive", "data", "out").stderr
