"""Tars that other tools wrote: metadata in a JSON member, lists of shards, dotted keys and `__meta__`."""

from pathlib import Path

import pytest
from downloads import emilia, labels, save, save_tar, sound, waves
from tools import call, error_of, peer

import kaldi_shar as ks


def test_the_json_member_gives_text_speaker_and_language():
    emilia()
    call("shar-pack", "emilia", "out")
    found = labels("shar:out")["EN_2"]
    assert (found["text"], found["speaker"], found["language"], found["json"]["id"]) == (
        "Said EN_2",
        "S1",
        "en",
        "id-EN_2",
    )
    assert set(next(iter(ks.SampleReader("tar:emilia")))) == {"__key__", "json", "mp3"}


def test_lhotse_trains_from_the_result():
    lhotse, dataset = peer("lhotse"), peer("lhotse.dataset")
    emilia()
    call("shar-pack", "emilia", "out")
    batch = dataset.K2SpeechRecognitionDataset(input_strategy=dataset.AudioSamples())[
        lhotse.CutSet.from_shar(in_dir="out").to_eager()
    ]
    assert batch["supervisions"]["text"] == ["Said EN_1", "Said EN_2"] and batch["inputs"].shape == (2, 24000)


def test_options_name_entries_and_members():
    emilia()
    assert dict(ks.SequentialTokenVectorReader("tar,text=json.text:emilia"))["EN_1"] == ["Said", "EN_1"]
    rspecifier = "tar,key=json.id,text=json.more.caption:emilia"
    assert ks.SampleReader(rspecifier)["id-EN_2"]["txt"] == "a bell"
    call("shar-copy", "--fields=recording,text", rspecifier, "shar:out")
    assert labels("shar:out") == {"id-EN_1": {"text": "a bell"}, "id-EN_2": {"text": "a bell"}}
    assert "json.speaker" in error_of("shar-pack", "--text=json.words", "emilia", "other", runner=call)
    assert "there twice" in error_of("shar-pack", "--key=json.speaker", "emilia", "other", runner=call)


def test_audio_chooses_among_members():
    data = sound("b.wav")
    sound("a.wav")
    save_tar("t.tar", {"k.near.wav": Path("a.wav").read_bytes(), "k.far.wav": Path("b.wav").read_bytes()})
    call("shar-pack", "--audio=far", "t.tar", "out")
    assert (waves("shar:out")["k"] == data).all()


def test_a_list_of_shards():
    for key in "ab":
        save_tar(f"w/{key}*.tar", {f"{key}.txt": b"x"})
    save("w/data.list", "w/b*.tar\r\n\na*.tar\n")
    assert call("shar-info", "--keys", "w/data.list").stdout.split() == [b"b", b"a"]
    save("w/data.list", "a*.tar\ntouch ran |\n")
    assert "data.list, line 2" in error_of("shar-info", "w/data.list", runner=call) and not Path("ran").exists()


@pytest.mark.parametrize("keys", [["sp0.9-u1", "sp1.1-u1"], ["u.1", "v.2"], ["rec.A", "other.B"]])
def test_dotted_keys_are_not_cut_in_silence(keys):
    sound("a.wav")
    members = {"txt": b"hi", "wav": Path("a.wav").read_bytes()}
    save_tar("w.tar", {f"{key}.{extension}": data for key in keys for extension, data in members.items()})
    call("shar-copy", "tar:w.tar", "shar:out")
    assert ks.SampleReader("shar:out").keys() == list(dict(ks.SequentialWaveReader("tar:w.tar"))) == keys
    assert ks.SampleReader("tar,split=last:w.tar").keys() == keys
    assert ks.SampleReader("tar,split=first:w.tar").keys() == [key.partition(".")[0] for key in keys]


def test_ordinary_dotted_fields_get_no_warning():
    save_tar("w.tar", dict.fromkeys(["k.0.jpg", "k.left.wav", "k.mfcc-13.npy", "k.json.gz"], b""))
    with ks.SampleWriter("tar:ours.tar") as writer:
        writer["k"] = {"1best.txt": "x"}
    assert ks.SampleReader("tar:w.tar").keys() == ks.SampleReader("tar:ours.tar").keys() == ["k"]


def test_meta_members_are_no_samples_and_such_a_key_survives():
    save_tar("w.tar", {"__meta__": b"", "./__meta__/a.json": b"{}", "_a.txt": b"x"})
    with ks.SampleWriter("tar:ours.tar") as writer:
        writer["__meta__/a.b"] = {"txt": "x"}
    assert ks.SampleReader("tar:w.tar::ours.tar").keys() == ["_a", "__meta__/a.b"]
