"""NeMo's tarred sets. NeMo's own reader judges both what we write and how we read its layout."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from set_formats import AUDIO, FORMATS, KEYS, TEXT
from tools import PEERS, ROOT, call, error_of, missing, peer, python, snapshot
from trainer_sets import audio_file, write_lines, write_tar

import kaldi_shar as ks
from kaldi_shar import formats

LONG = ks.Wave(np.random.default_rng(0).integers(-9000, 9000, (1, 40000)), 8000)
MANIFEST = "tarred/tarred_audio_manifest.json"
# The packages above NeMo's reader, and its expansion of braces, import its whole training stack. So they are bypassed.
NEMO_READER = """
import glob, json, sys, types
import nemo
for name in ("", ".parts", ".parts.preprocessing", ".data", ".data.lhotse"):
    package = sys.modules["nemo.collections.common" + name] = types.ModuleType("nemo.collections.common" + name)
    package.__path__ = [nemo.__path__[0] + "/collections/common" + name.replace(".", "/")]
from nemo.collections.common.data.lhotse import nemo_adapters
nemo_adapters.expand_sharded_filepaths = lambda pattern: sorted(glob.glob(pattern))
found = [
    [[cut.supervisions[0].text, cut.supervisions[0].language, (cut.load_audio() * 32768).tolist()] for cut in cuts]
    for cuts in (nemo_adapters.LazyNeMoTarredIterator(*names) for names in %r)
]
json.dump(found, open("nemo.json", "w"))
"""


def read_by_nemo(*sets):
    peer("lhotse")
    if not (PEERS / "nemo").exists():
        missing("NeMo")
    python(NEMO_READER % (sets,), env={"PYTHONPATH": f"{PEERS / 'nemo'}{os.pathsep}{ROOT}"})
    return [sorted(cuts, key=lambda cut: cut[0]) for cuts in json.loads(Path("nemo.json").read_text())]


def read_by_us(rspecifier):
    samples = sorted(ks.SampleReader(rspecifier), key=lambda sample: sample["text"])
    return [[sample["text"], sample.get("language"), sample["recording"].data.tolist()] for sample in samples]


def line(name, duration, text, shard=0, **more):
    return {"audio_filepath": name, "duration": duration, "text": text, "shard_id": shard, **more}


def make_pieces():
    """One long file in two shards, as NeMo's script leaves it."""
    rows = [
        line("_d_long.flac", 1.0, "first", offset=0.5, lang="en", score=0.5),
        line("_d_short.wav", 0.4, "whole", sampling_rate=8000),
        line("_d_long-sub1.flac", 1.25, "second", offset=3),
        line("_d_long-sub2.flac", 1, "dropped", offset=1, _skipme="noisy"),
        line("_d_long.flac", 0.5, "third", 1, offset=2.0),
        line("_d_long-sub1.flac", 2, "start", 1),
    ]
    long = {"_d_long.flac": audio_file(LONG, "FLAC")}
    write_tar("tarred/audio_0.tar", {"_d_short.wav": audio_file(AUDIO[KEYS[0]]), **long})
    write_tar("tarred/audio_1.tar", long)
    write_lines(MANIFEST, rows)
    write_lines("tarred/sharded_manifests/manifest_0.json", rows[:4])
    write_lines("tarred/sharded_manifests/manifest_1.json", rows[4:])
    return rows


def make_awkward_set():
    keys = ["sp0.9-a", "b/c", "d-sub1", "d", "é%2E"]
    with ks.SampleWriter("shar:awkward/") as writer:
        for key, wave in zip(keys, AUDIO.values(), strict=False):
            writer[key] = {"recording": wave, "text": key, "language": "de", "offset": 0.3, "tags": [1, "a"]}
    return keys


def test_nemos_reader_agrees_with_ours_and_reads_what_we_write():
    make_pieces()
    make_awkward_set()
    call("shar-copy", "shar:awkward/", "nemo,shard-size=2:out/")
    pieces, whole, sharded = read_by_nemo(
        (MANIFEST, "tarred/audio_*.tar"),
        ("out/tarred_audio_manifest.json", "out/audio_*.tar"),
        ("out/sharded_manifests/manifest_*.json", "out/audio_*.tar"),
    )
    assert pieces == read_by_us("nemo:tarred/") and len(pieces) == 5
    assert whole == sharded == read_by_us("shar:awkward/")
    metadata = peer("yaml").safe_load(Path("out/metadata.yaml").read_text())
    assert (metadata["num_samples_per_shard"], metadata["dataset_config"]["num_shards"]) == (2, 3)


def test_pieces_of_a_member_are_cut():
    make_pieces()
    call("shar-copy", "--num-jobs=1", "nemo:tarred/", "shar,codec=wav:set/")
    first, whole, second, third, start = ks.SampleReader("shar:set/")
    assert [first["__key__"], whole["__key__"]] == ["_d_long-000050-000100", "_d_short"]
    assert (first["language"], first["score"], whole["recording"]) == ("en", 0.5, AUDIO[KEYS[0]])
    assert set(whole) == {"__key__", "recording", "text"}
    for sample, begin, end in ((first, 4000, 12000), (second, 24000, 34000), (third, 16000, 20000), (start, 0, 16000)):
        assert np.array_equal(sample["recording"].data, LONG.data[:, begin:end])


def test_every_way_to_name_a_set():
    rows = make_pieces()
    expected = read_by_us("nemo:tarred")
    assert [formats.rspecifier_for(path) for path in ("tarred", MANIFEST)] == ["nemo:tarred", f"nemo:{MANIFEST}"]
    sharded = "tarred/sharded_manifests/manifest__OP_0..1_CL_.json"
    for name in (MANIFEST, sharded, f"{MANIFEST},tarred/audio_{{0..1}}.tar", f"{sharded},tarred/audio_*.tar"):
        assert read_by_us(f"nemo:{name}") == expected, name
    write_lines("tarred/tarred_audio_manifest_version_1.json", rows[:1])
    assert len(ks.SampleReader("nemo:tarred/")) == 1
    for path in Path("tarred").glob("*.json"):
        path.unlink()
    assert read_by_us("nemo:tarred/") == expected
    write_lines("old.json", [{"audio_filepath": "_d_short.mp3", "words": "no shard_id, and recoded"}])
    assert read_by_us("nemo,text=words:old.json,tarred/")[0][2] == AUDIO[KEYS[0]].data.tolist()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line("_d_short.wav", 0.5, "x"), "comes again|repeat|twice"),
        (line("gone.wav", 1, "x"), "audio_0.tar has no member gone.wav"),
        (line("a.wav", 1, "x", 7), "no tar for shard 7"),
        (line("_d_long.flac", 1, "x", offset=9), "starts at 9 s"),
        (line("_d_long.flac", "long", "x"), "duration is 'long'"),
        ({"text": "x"}, "has no audio_filepath"),
        ([1], "JSON object"),
    ],
)
def test_a_bad_line_is_named_or_skipped(bad, message):
    write_lines(MANIFEST, [*make_pieces(), bad])
    with pytest.raises(ks.KaldiSharError, match=f"tarred_audio_manifest.json, line 7.*({message})"):
        list(ks.SampleReader("nemo:tarred/"))
    assert "Skipped 1 bad item" in call("shar-copy", "nemo,p:tarred/", "shar:set/").stderr
    assert len(ks.SampleReader("shar:set/")) == 5


def test_keys_values_and_supervisions_come_back():
    keys = make_awkward_set()
    timed = [{"start": 0.1, "duration": 0.1, "text": "a"}, {"start": 0.3, "duration": 0.1, "text": "b"}]
    with ks.SampleWriter("shar:timed/") as writer:
        writer["t"] = {"recording": LONG, "supervisions": timed}
    call("shar-copy", "shar:awkward/::timed/", "nemo:out/")
    *samples, last = ks.SampleReader("nemo:out/")
    assert [sample["__key__"] for sample in samples] == keys and last["text"] == "a b"
    assert (samples[0]["offset"], samples[0]["tags"], samples[0]["language"]) == (0.3, [1, "a"], "de")
    supervisions = ks.SampleReader("nemo:out/", ["supervisions"])["t"]["supervisions"]
    assert [{name: one[name] for name in timed[0]} for one in supervisions] == timed


def test_overwriting_replaces_only_the_set_and_shards_have_no_gaps():
    FORMATS["nemo"].make()
    call("shar-copy", "nemo:tarred/", "nemo,shard-size=1:out/")
    assert audio_file(AUDIO[KEYS[0]]) in Path("out/audio_0.tar").read_bytes()
    mine = {"notes.json": b"1", "audio.tar": b"2", "sharded_manifests/README": b"3"}
    for name, data in mine.items():
        Path("out", name).write_bytes(data)
    assert "--overwrite" in error_of("shar-copy", "nemo:tarred/", "nemo:out/", runner=call)
    FORMATS["nemo"].damage(KEYS[0])
    Path("list").write_text("\n".join(KEYS[:2]))
    call("shar-copy", "--overwrite", "nemo,p,keys=list:tarred/", "nemo,shard-size=1:out/")
    ours = {"audio_0.tar", "sharded_manifests/manifest_0.json", "tarred_audio_manifest.json", "metadata.yaml"}
    assert {name: data for name, data in snapshot("out").items() if name not in ours} == mine
    assert [sample["text"] for sample in ks.SampleReader("nemo:out/")] == [TEXT[KEYS[1]]]


def test_a_failed_copy_is_resumed():
    FORMATS["shar"].make()
    call("shar-copy", "shar:set/", "nemo,shard-size=2:whole/")
    FORMATS["kaldi"].make()
    last = Path(f"wav/{max(KEYS)}.wav")
    last.rename("away")
    copy = ("--resume", "--num-jobs=1", "kaldi:data", "nemo,shard-size=2:out/")
    error_of("shar-copy", *copy, runner=call)
    Path("away").rename(last)
    assert "Resuming with 3 of 4" in call("shar-copy", *copy).stderr
    assert dict(ks.SequentialWaveReader("nemo:out/")) == AUDIO and snapshot("out").keys() == snapshot("whole").keys()


def test_arrays_are_left_out_with_a_warning():
    with ks.SampleWriter("shar:set/") as writer:
        writer["a"] = {"recording": LONG, "text": "hello", "xvector": np.ones(3)}
    assert "small values: xvector." in call("shar-copy", "shar:set/", "nemo:out/").stderr
    assert ks.SampleReader("nemo:out/")["a"]["text"] == "hello"
