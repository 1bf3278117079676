"""where=, shar-list, shar-split, --dedupe and the speaker tables, as a user meets them."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from set_formats import AUDIO, FORMATS, KEYS, with_options, write_samples, write_waves
from tars import make_tar
from tools import ROOT, call, error_of, peer

import kaldi_shar as ks
from kaldi_shar.streams.files import File


def listed(*words):
    return [line.split("\t") for line in call("shar-list", *words).stdout.decode().splitlines()]


def keys_where(text, source):
    return [key for (key,) in listed(f"--where={text}", source)]


def refusal(*words):
    return error_of(*words, runner=call)


def write_cuts(cuts, folder="set", shard_size=100):
    os.mkdir(folder)
    for shard, first in enumerate(range(0, len(cuts), shard_size)):
        lines = "".join(json.dumps(one) + "\n" for one in cuts[first : first + shard_size])
        Path(folder, f"cuts.{shard:06d}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))


def cut(key, duration=1.0, speakers=(), text=None, **custom):
    span = {"start": 0, "duration": duration, "channel": 0}
    supervisions = [{"id": key, "recording_id": key, **span, "speaker": name, "text": text} for name in speakers]
    return {"id": key, **span, "supervisions": supervisions, "custom": custom, "type": "MonoCut"}


@pytest.mark.parametrize("name", FORMATS)
def test_the_measures_of_every_format(name):
    about = FORMATS[name]
    about.make()
    rows = listed("--fields=duration,sampling_rate,num_channels", "--where=duration > 0.65", about.rspecifier)
    assert rows == [[key, str(AUDIO[key].duration), "8000", "1"] for key in about.order if AUDIO[key].duration > 0.65]
    error = refusal("shar-list", with_options(about.rspecifier, "where=durration is None"))
    assert "named durration" in error and "duration, sampling_rate" in error and ("text" in error) == about.has_text


def test_a_filter_leaves_payloads_unopened(monkeypatch):
    shutil.copytree(ROOT / "egs/demo/data", "data")
    call("shar-pack", "data", "set")
    seconds = call("wav-to-duration", "scp:data/wav.scp", "ark,t:-").stdout.split()[1::2]
    frames = call("feat-to-len", "scp:data/feats.scp", "ark,t:-").stdout.decode().split()[1::2]
    for source in ("kaldi:data", "scp:data/feats.scp", "ark:data/feats.ark", "ark:cat data/feats.ark |"):
        assert [count for _, count in listed("--fields=num_frames", source)] == frames
    names, read = set(), File.read
    monkeypatch.setattr(File, "read", lambda self, *span: names.add(self.name) or read(self, *span))
    rows = listed("--fields=duration,num_frames", "shar,where=sampling_rate * num_channels == 16000 and text:set")
    assert [float(row[1]) for row in rows] == pytest.approx(list(map(float, seconds)), abs=1e-5)  # Not clipped.
    assert [row[2] for row in rows] == frames
    assert keys_where("speaker == 'bob'", "kaldi:data") == ["bob-01", "bob-02"]
    assert names and not [name for name in names if name.endswith((".tar", ".wav", ".ark"))]


def test_the_names_of_a_cut_and_the_log():
    one = cut("one", 1800, ["ann"], "hi", score=0.5)
    one["supervisions"][0]["custom"] = {"about": {"snr": {"db": 9}}}
    write_cuts([cut("none", 5), one, cut("two", 5, ["ann", "bob"], "hi", score=0.9)])
    assert keys_where("score != 0.9", "set") == ["none", "one"] and keys_where("about.snr.db == 9", "set") == ["one"]
    assert keys_where("speaker is None", "set") == ["none", "two"]
    assert keys_where("text == 'hi hi'", "set") == ["two"]
    assert "Kept 1 of 3 items (0.500 hours)" in call("shar-info", "shar,where=duration>9:set").stderr
    assert "about.snr" in refusal("shar-list", "--fields=about.srn", "set")
    Path("keys").write_text("none\n")
    assert keys_where("score > 0", "shar,keys=keys:set") == []


@pytest.mark.parametrize("source", ["tar:a.tar", "tar:cat a.tar |"])
def test_tars_and_streams(source):
    write_waves()
    members = {}
    for at, key in enumerate(KEYS[:3]):
        members |= {f"{key}.wav": Path(f"wav/{key}.wav").read_bytes(), f"{key}.txt": f"w{at}\n", f"{key}.jpg": "?"}
        members |= {f"{key}.json": json.dumps({"mos": at}), f"{key}.score.txt": f"0.{at}", f"{key}.cls": "4"}
        members[f"{key}.note.txt.gz"] = gzip.compress(b"n%d\n" % at)
    make_tar("a.tar", members)
    for text in ("json.mos == 1", "text == 'w1'", "note == 'n1'", "0 < score < 0.2 and cls == 4", "duration == 0.6"):
        assert keys_where(text, source) == [KEYS[1]]
    view = with_options(source, "where=json.mos > 0")
    texts = [{"__key__": KEYS[at], "txt": f"w{at}\n", "score.txt": f"0.{at}"} for at in (1, 2)]
    assert list(ks.SampleReader(view, fields=["txt"])) == list(ks.SampleReader(source, fields=["txt"]))[1:] == texts
    assert [key for key, _ in ks.SequentialWaveReader(view)] == KEYS[1:3]
    assert "json.mos" in refusal("wav-copy", with_options(source, "where=json.moss > 0"), "ark:out.ark")
    assert not os.path.exists("out.ark")


def test_look_ups_in_a_filtered_stream():
    Path("text").write_text("a one\nb two words\nc x\n")
    with ks.RandomAccessTokenVectorReader("ark,where=len(text) > 2:cat text |") as table:
        assert (table["b"], "c" in table, "d" in table) == (["two", "words"], False, False)
    with (
        pytest.warns(UserWarning, match="named txet"),
        ks.RandomAccessTokenVectorReader("ark,where=txet:cat text |") as table,
    ):
        assert "a" not in table


def test_an_item_that_cannot_be_judged():
    write_cuts([cut("a", score=1), cut("b", score="high"), cut("c", "long", score=3), cut("d", score=4)])
    assert "key b" in refusal("shar-list", "--where=score > 0", "set")
    for words in (["shar-list"], ["shar-info", "--keys"]):
        result = call(*words, "shar,p,where=score > 0 and duration > 0:set")
        assert result.stdout == b"a\nd\n" and "Skipped 2 bad items" in result.stderr
    result = call("shar-copy", "--where=score > 0", "shar,p:set", "shar:copy")
    assert listed("copy") == [["a"], ["d"]] and "Skipped 2 bad items" in result.stderr


def test_a_value_never_breaks_a_row():
    text = 'a\tb\nc\r\\n\u2028"é'
    write_cuts([cut("a", 1, ["s"], text, more=[1, "\x85"]), cut("b")])
    assert listed("--header", "--fields=key,text,more", "set") == [
        ["key", "text", "more"],
        ["a", r'a\tb\nc\r\\n\u2028"é', r'[1,"\u0085"]'],
        ["b", "", ""],
    ]
    lines = call("shar-list", "--format=jsonl", "--fields=text", "set").stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"key": "a", "text": text}, {"key": "b", "text": None}]
    assert "drop --header" in refusal("shar-list", "--header", "--format=jsonl", "set")


def test_numbers_are_listed_as_they_are_stored():
    write_cuts([cut("a", hash=2**70 + 1, score=0.1)])
    assert listed("--fields=hash,score", f"--where=hash == {2**70 + 1}", "set") == [["a", str(2**70 + 1), "0.1"]]


def test_the_frames_of_a_cut_within_longer_features():
    np.save("long.npy", np.zeros((300, 2), np.float32))
    features = {"type": "fbank", "num_frames": 300, "num_features": 2, "frame_shift": 0.01, "sampling_rate": 8000}
    features |= {
        "start": 0,
        "duration": 3,
        "storage_type": "numpy_files",
        "storage_path": ".",
        "storage_key": "long.npy",
    }
    cuts = [cut("all", 3), cut("head", 0.5), cut("tail", 1.25) | {"start": 1.75}]
    Path("cuts.jsonl").write_text("".join(json.dumps(one | {"features": features}) + "\n" for one in cuts))
    lengths = call("feat-to-len", "cuts:cuts.jsonl", "ark,t:-").stdout.decode().splitlines()
    assert listed("--fields=num_frames", "cuts:cuts.jsonl") == [line.split() for line in lengths]
    assert keys_where("num_frames == 125 and sampling_rate == 8000", "cuts:cuts.jsonl") == ["tail"]


def test_a_list_of_the_items_that_have_a_field():
    write_samples("shar:set/")
    with ks.VectorWriter("shar,field=xvector:set/") as writer:
        writer[KEYS[2]] = np.ones(3, np.float32)
    assert listed("--fields=speaker", "shar,field=xvector:set/") == [[KEYS[2], "cat"]]


def test_processes_list_what_one_does(monkeypatch):
    write_cuts([cut(f"k{at}", 360, score=at if at % 7 else "bad") for at in range(1, 30)], shard_size=4)
    words = ["shar-list", "--fields=score", "shar,p,where=score % 2 == 1:set"]
    alone = call(*words)
    monkeypatch.setenv("KALDI_SHAR_THREADS", "2")
    shared = call(*words)
    assert (shared.stdout, shared.stderr) == (alone.stdout, alone.stderr)
    assert "Kept 13 of 25 items (1.300 hours)" in alone.stderr and "Skipped 4 bad" in alone.stderr
    assert "key k7" in refusal("shar-list", "--where=score > 0", "set")


def test_the_same_cuts_as_lhotses_filter():
    lhotse = peer("lhotse")
    write_cuts([cut(f"k{at}", at / 4, [f"s{at % 3}"], "w " * at) for at in range(1, 40)])
    cuts = lhotse.CutSet.from_shar(in_dir="set")
    theirs = cuts.filter(lambda one: 2 < one.duration < 8 and one.supervisions[0].speaker != "s1")
    assert keys_where("2 < duration < 8 and speaker != 's1'", "set") == [one.id for one in theirs]


def split(*words, source="set", folder="lists"):
    table = call("shar-split", "--overwrite", source, folder, *words).stdout.decode()
    lists = {path.name: path.read_text().split() for path in Path(folder).iterdir()}
    return lists, {name: rest for name, *rest in map(str.split, table.splitlines()[1:])}


def test_splits_cover_the_set_and_follow_from_the_seed():
    cuts = [cut(f"s{at % 20}-{at}", 36, [f"s{at % 20}"]) for at in range(200)]
    write_cuts(cuts)
    write_cuts(cuts[::-1], "reversed")
    lists, _ = split("train=0.9", "dev=0.07", "test=0.03")
    assert {name: len(keys) for name, keys in lists.items()} == {"train": 180, "dev": 14, "test": 6}
    assert sorted(key for keys in lists.values() for key in keys) == sorted(one["id"] for one in cuts)
    assert split("test=0.03", "dev=0.07", "train=rest", source="reversed")[0]["dev"] == lists["dev"][::-1]
    assert split("train=0.9", "dev=0.07", "test=0.03", "--seed=1")[0]["dev"] != lists["dev"]

    lists, table = split("--by=speaker", "train=rest", "dev=0.32h", "test=0.001")
    assert table == {"train": ["160", "1.600", "16"], "dev": ["30", "0.300", "3"], "test": ["10", "0.100", "1"]}
    assert sum(len({key.split("-")[0] for key in keys}) for keys in lists.values()) == 20
    assert len(ks.SampleReader("shar,keys=lists/dev:set")) == 30


def test_speakers_who_share_a_cut_stay_together():
    write_cuts([cut(key, 1, key) for key in ("a", "b", "c", "d", "e", "cd", "ab", "bc")])
    for seed in range(4):
        lists, _ = split("--by=speaker", f"--seed={seed}", "x=0.5", "y=0.5")
        assert ["e"] in lists.values()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a=0.5 b=0.4", "add up to 0.9"),
        ("a=0.7 b=0.7 c=rest", "add up to 1.4"),
        ("a=1h b=0.5", "train=rest"),
        ("a=9h b=rest", "only 1.000 hours"),
        ("a=rest b=rest", "only one"),
        ("a=0.5 a=0.5", "one name"),
        ("../a=1", "file name"),
        ("a=90 b=10", "a fraction such as"),
        ("--by=speaker a=0.5 b=0.5", "nothing is left"),
        ("--by=speeker a=0.5 b=0.5", "named speeker"),
        ("--where=duration<0 a=1", "no items"),
    ],
)
def test_a_split_that_cannot_be_made_writes_nothing(words, expected):
    write_cuts([cut("a", 1800, ["s"]), cut("b", 1800, ["s"])])
    assert expected in refusal("shar-split", "set", "lists", *words.split())
    assert not os.path.exists("lists")


@pytest.mark.parametrize("source", ["tar:a.tar", "tar:cat a.tar |", "shar:set"])
def test_repeats_are_dropped_and_named(source):
    samples = AUDIO[KEYS[0]].data.T.astype(np.int16)
    for name, data in {"a.wav": samples, "b.flac": samples, "c.wav": samples // 2, "d.wav": samples // 3}.items():
        soundfile.write(name, data, 8000)
    members = {name: Path(name).read_bytes() for name in ("a.wav", "b.flac", "c.wav", "d.wav")}
    make_tar("a.tar", dict(sorted((members | {"b.txt": "same", "d.txt": "same\n"}).items())))
    call("shar-copy", "tar:a.tar", "shar:set")
    for field, kept, dropped in (("recording", "acd", "b (as a)"), ("text", "abc", "d (as b)")):
        assert dropped in call("shar-copy", f"--dedupe={field}", source, f"shar:{field}").stderr
        assert listed(field) == [[key] for key in kept]
    assert "named txet" in refusal("shar-copy", "--dedupe=txet", source, "shar:none")


def test_equal_arrays_are_repeats():
    Path("a.ark").write_text("a [ 1 2 ]\nb [ 1 3 ]\nc [ 1 2 ]\n")
    call("copy-vector", "ark:a.ark", "shar,field=xvector:set")
    call("shar-copy", "--dedupe=xvector", "set", "shar:once")
    assert listed("once") == [["a"], ["b"]]


@pytest.mark.parametrize("name", ["shar", "tar", "kaldi", "cuts", "manifest"])
def test_a_sets_speakers_serve_as_kaldis_tables(name):
    FORMATS[name].make()
    speakers = with_options(FORMATS[name].rspecifier, "field=speaker")
    Path("utt2spk").write_text("".join(f"{key} {key[:3]}\n" for key in KEYS))
    Path("spk2utt").write_text("ann ann-0 ann-1 ann-2\nbob bob-3 bob-4\ncat cat-5 cat-6\n")
    Path("feats").write_text("".join(f"{key} [\n {at} 1\n 2 {at * at} ]\n" for at, key in enumerate(KEYS)))
    Path("vectors").write_text("".join(f"{key} [ {6 * at} 6 ]\n" for at, key in enumerate(KEYS)))
    call("compute-cmvn-stats", "--spk2utt=ark:spk2utt", "ark:feats", "ark:cmvn")
    for line, table in (
        ("compute-cmvn-stats --spk2utt={} ark:feats ark:-", "ark:spk2utt"),
        ("ivector-mean {} ark:vectors ark:-", "ark:spk2utt"),
        ("apply-cmvn --utt2spk={} ark:cmvn ark:feats ark:-", "ark:utt2spk"),
    ):
        assert call(*line.format(speakers).split()).stdout == call(*line.format(table).split()).stdout
    second = call("ivector-mean", with_options(speakers, "job=2/3"), "ark:vectors", "ark,t:-")
    assert second.stdout.split() == b"bob [ 15 6 ]".split()
    assert b"bob-3 bob" in call("copy-text", speakers, "ark,t:-").stdout


def test_a_set_that_holds_a_spk2utt_is_read_as_it_is():
    Path("spk2utt").write_text("s a b\n")
    Path("vectors").write_text("a [ 1 ]\nb [ 3 ]\n")
    call("copy-text", "ark:spk2utt", "shar,field=utterances:set")
    assert call("ivector-mean", "shar,field=utterances:set", "ark:vectors", "ark,t:-").stdout.split()[2] == b"2"


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_audio_is_counted_once_under_p(name):
    about = FORMATS[name]
    about.make()
    about.damage(KEYS[3])
    view = with_options(about.rspecifier, "p,where=duration > 0.55")
    result = call("shar-copy", view, "shar:copy")
    assert [key for (key,) in listed("copy")] == [key for key in about.order if key not in (KEYS[0], KEYS[3])]
    assert result.stderr.count("skipped:") == 1 and "Skipped 1 bad item " in result.stderr
