"""A change to the audio leaves no value that it makes false, whatever the value's name and however it was written."""

from pathlib import Path

import numpy as np
import pytest
from corpora import judged_cuts
from sets import cuts_of, write
from speech import speech
from tars import make_tar, members_of
from tools import call, error_of, peer, snapshot

import kaldi_shar as ks

SECONDS = {"a": 2.0, "b": 1.3, "c": 3.1}
FOLLOW_TIMES = {"ali", "thin", "odd", "labels", "words", "voiced", "asr", "stretches"}
STAY = {"xvector", "tokens", "stats", "score", "row", "bert", "pairs"}


def sample(seconds):
    frames = round(100 * seconds) - 2
    return {
        "recording": speech(round(16000 * seconds), channels=2),
        "mel": np.ones((round(86.13 * seconds), 8), "f4"),
        "codes": np.ones((4, round(75 * seconds)), "i4"),
        "ali": np.ones(frames, "i4"),
        "thin": np.ones(frames // 4, "i4"),
        "odd": np.ones(round(86.13 * seconds), "f4"),
        "labels": [1] * frames,
        "words": [{"word": "hi", "start": 0.5, "end": 0.9}],
        "xvector": np.ones(200, "f4"),  # As long as the first item has frames.
        "tokens": np.arange(round(30 / seconds)),
        "stats": np.ones((2, 81)),
        "score": 0.5,
        "voiced": np.ones(round(60 * seconds**1.2), "i4"),
        "padded": np.ones((2, 3000), "f4"),
        "asr": {"segments": [{"start": 0.0, "end": 1.2, "text": "hi"}]},
        "stretches": [["hi", 0.1, 0.5]],
        "row": np.ones((1, 192), "f4"),
        "bert": np.ones((round(10 / seconds), 32), "f4"),
        "pairs": [[0, 1], [1, 1]],
    }


def make(target="shar:set/"):
    with ks.SampleWriter(target) as writer:
        for key, seconds in SECONDS.items():
            writer[key] = sample(seconds) | ({"text": "hi"} if "shar" in target else {})
    if "shar" in target:
        call("compute-mfcc-feats", "--channel=0", target, "shar,field=mfcc:set/")
        call("compute-fbank-feats", "--channel=0", target, target)


def fields(source):
    """Those of each item, without their extensions."""
    return [
        {name.partition(".")[0] for name in one} - {"__key__", "recording", "text"} for one in ks.SampleReader(source)
    ]


@pytest.mark.parametrize("container", ["shar", "tar"])
@pytest.mark.parametrize(
    ("option", "left"),
    [
        ("speed=0.9", STAY),
        ("resample=8000", STAY | FOLLOW_TIMES),
        ("channel=1", STAY | FOLLOW_TIMES),
        ("resample=16000", None),
    ],
)
def test_views(container, option, left):
    make(f"{container}:set/")
    call("shar-copy", f"--{option}", f"{container}:set/", f"{container}:out/")
    assert fields(f"{container}:out/") == ([left] * 3 if left else fields(f"{container}:set/"))


def test_a_stream_and_a_reader_of_one_field():
    make("tar:set.tar")
    with pytest.warns(ks.KaldiSharWarning, match="left out"):
        assert not any(found & {"ali", "mel", "labels"} for found in fields("tar,speed=2:cat set.tar |"))
    with pytest.warns(ks.KaldiSharWarning, match="mel.npy is left out"):
        assert next(iter(ks.SampleReader("tar,resample=8000:set.tar", ["mel"]))) == {"__key__": "a"}
    make()
    assert "makes ali false" in error_of("copy-int-vector", "shar,speed=0.9:set/", "ark:out", runner=call)
    assert "makes mfcc false" in error_of("copy-feats", "shar,field=mfcc,resample=8000:set/", "ark:out", runner=call)


def clips(target, values, count=20, seconds=lambda at: 1 + at / 7):
    with ks.SampleWriter(target) as writer:
        for at in range(count):
            writer[f"u{at:02}"] = {"recording": speech(round(16000 * seconds(at))), **values(at, seconds(at))}


def left_at_another_speed(source):
    call("shar-copy", "--speed=1.1", source, "shar:out/")
    return fields("shar:out/")


def test_one_odd_item_does_not_save_a_field():
    clips("shar:set/", lambda at, seconds: {"ali": np.ones(round(25 * seconds) - 10 * (at == 3), "i4")})
    assert left_at_another_speed("shar:set/") == [set()] * 20


def test_a_stream_and_a_late_field_are_judged_alike_in_every_item():
    def values(at, seconds):
        late = {"ivector": np.ones(200, "f4"), "ali": np.ones(round(86 * seconds), "i4")} if at > 34 else {}
        return {"xvector": np.ones(100, "f4"), **late}

    clips("tar:set.tar", values, 50, lambda at: 1 + at % 7 / 2)
    assert left_at_another_speed("tar:cat set.tar |") == [{"xvector"}] * 35 + [{"xvector", "ivector"}] * 15


def test_clips_of_one_length():
    sizes = {"xvector": 256, "classes": 527, "ali": 198, "codes": 150, "mask": 32000}
    clips("shar:set/", lambda *_: {name: np.ones(size, "f4") for name, size in sizes.items()}, 3, lambda _: 2)
    assert left_at_another_speed("shar:set/") == [{"xvector", "classes"}] * 3


def test_values_in_a_supervision_and_places_in_the_text():
    custom = {"words": [{"start": 0.2, "end": 1.4}], "ali": [1] * 148, "names": [{"start": 0, "end": 3}], "age": 9}
    supervision = {"start": 0, "duration": 1.5, "text": "Ann is here", "custom": custom}
    clips("shar:set/", lambda *_: {"supervisions": [supervision]}, 1, lambda _: 1.5)
    left_at_another_speed("shar:set/")
    shar_map("trim")
    for folder in "out", "set":
        assert cuts_of(folder)[0]["supervisions"][0]["custom"].keys() == {"names", "age"}


def test_a_video_follows_the_times_and_its_sound_is_never_dropped():
    ks.write_wave(speech(16000), "a.wav")
    make_tar("both.tar", {"a.wav": Path("a.wav").read_bytes(), "a.mp4": b"pictures"})
    for option, left in ("--speed=2", ["sp2-a.wav"]), ("--resample=8000", ["a.wav", "a.mp4"]):
        call("shar-copy", "--overwrite", option, "tar:both.tar", "tar:out.tar")
        assert list(members_of("out.tar")) == left
    make_tar("video.tar", {"a.mp4": b"pictures and sound", "a.txt": "hi"})
    assert "the sound in mp4 cannot be changed" in refusal("shar-copy", "--speed=2", "tar:video.tar", "tar:new.tar")


FUNCTIONS = """
import kaldi_shar as ks
def same(s): return {"recording": s["recording"]}
def gain(s): return {"recording": ks.Wave((s["recording"].data / 10).round(), 16000)}
def narrow(s): return {"recording": ks.Wave(s["recording"].data[0, ::2], 8000)}
def trim(s): return {"recording": ks.Wave(s["recording"].data[:, 8000:], 16000)}
def trim_with_times(s): return trim(s) | {"supervisions": [{"start": 0.1, "duration": 0.2, "text": "new"}]}
"""


def shar_map(function, target="shar:set/", *flags, runner=call):
    Path("f.py").write_text(FUNCTIONS)
    return runner("shar-map", "--num-jobs=1", *flags, f"f.py:{function}", "shar:set/", target)


def refusal(*arguments):
    return error_of(*arguments, runner=call)


@pytest.mark.parametrize(
    ("function", "left"),
    [("same", None), ("gain", STAY | FOLLOW_TIMES), ("narrow", STAY | FOLLOW_TIMES), ("trim", STAY)],
)
@pytest.mark.parametrize("mode", ["", ",mode=replace"])
def test_shar_map_replaces_the_recording(function, left, mode):
    make()
    before = fields("shar:set/")
    shar_map(function, f"shar{mode}:set/")
    assert fields("shar:set/") == ([left] * 3 if left else before)
    call("shar-verify", "--deep", "set")
    if left:
        seconds = [pytest.approx(one - 0.5 * (function == "trim")) for one in SECONDS.values()]
        assert [cut["duration"] for cut in cuts_of("set")] == seconds == [cut.duration for cut in judged_cuts("set")]
        assert [(one["duration"], one["text"]) for cut in cuts_of("set") for one in cut["supervisions"]] == [
            (one, "hi") for one in seconds
        ]
        assert not list(Path("set").glob("features.*"))


def test_lhotse_validates_a_trimmed_set():
    lhotse = peer("lhotse")
    make()
    shar_map("trim")
    for cut in lhotse.CutSet.from_shar(in_dir="set"):
        lhotse.validate(cut)
        assert cut.load_audio().shape[1] == round(16000 * SECONDS[cut.id]) - 8000 and not cut.has_features


def test_the_other_items_keep_their_values():
    make()
    before = fields("shar:set/")
    shar_map("trim", "shar,mode=update:set/", "--where=key == 'b'")
    assert fields("shar:set/") == [before[0], STAY, before[2]]
    call("shar-verify", "--deep", "set")


def test_array_jobs_replace_the_recording_too():
    make()
    for job in "1/2", "2/2":
        shar_map("trim", f"shar,job={job}:set/")
    call("shar-commit", "set")
    assert fields("shar:set/") == [STAY] * 3


def test_an_added_folder_hides_what_its_audio_makes_false():
    make()
    before = snapshot("set")
    shar_map("gain", "shar:set/,quiet/")
    assert fields("shar:set/,quiet/") == [STAY | FOLLOW_TIMES] * 3 and snapshot("set") == before
    assert "write into the set itself" in shar_map("trim", "shar:set/,short/", runner=refusal)


def test_supervisions_with_times_of_their_own_must_come_with_shorter_audio():
    with ks.SampleWriter("shar:set/") as writer:
        writer["a"] = {"recording": speech(32000), "supervisions": [{"start": 1.5, "duration": 0.4, "text": "old"}]}
    assert "write the field supervisions together with it" in shar_map("trim", runner=refusal)
    shar_map("trim_with_times")
    ((supervision,),) = (cut["supervisions"] for cut in cuts_of("set"))
    assert (supervision["start"], supervision["text"]) == (0.1, "new")


def test_a_table_of_other_audio_needs_a_mode():
    make()
    before = fields("shar:set/")
    call("wav-copy", "shar:set/", "shar,codec=wav:set/")  # The same samples.
    write("Wave", "ark:other.ark", {key: speech(round(16000 * seconds), seed=1) for key, seconds in SECONDS.items()})
    assert "would make" in refusal("wav-copy", "ark:other.ark", "shar:set/")
    assert fields("shar:set/") == before
    call("shar-commit", "--mode=update", "set")
    assert fields("shar:set/") == [STAY | FOLLOW_TIMES] * 3


def test_features_in_a_folder_that_the_write_did_not_know_are_not_cut_to_fit():
    clips("shar:set/", lambda *_: {})
    call("compute-fbank-feats", "shar:set/", "shar:set/,fbank/")
    shar_map("trim")
    assert "compute features again" in refusal("copy-feats", "shar:set/,fbank/", "ark:out")
    assert b"of other audio" in call("shar-verify", "shar:set/,fbank/", check=False).stdout


def test_a_column_of_tars_cannot_replace_audio_that_other_members_describe():
    Path("f.py").write_text(FUNCTIONS)
    clips("tar:base/", lambda _, seconds: {"ali": np.ones(round(100 * seconds), "i4")})
    clips("tar:plain/", lambda *_: {})
    command = "shar-map", "--num-jobs=1", "--fields=recording", "f.py:trim"
    assert "could make ali false" in refusal(*command, "tar:base/", "tar:base/,short/")
    assert not list(Path("short").glob("*.tar"))
    call(*command, "tar:plain/", "tar:plain/,short/")
