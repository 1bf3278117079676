"""shar-copy and shar-index, between sets and tars."""

import io
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import judged_cuts
from sets import cuts_of, matrices, read, same, shard_bytes, waves, write
from tars import make_tar, members_of
from tools import ROOT, call, error_of, installed, ours, peer, run, shared, shell, snapshot

import kaldi_shar as ks

AUDIO = waves(7)
KEYS = list(AUDIO)
FEATURES = {
    key: np.full((round(wave.duration * 100) - 2, 3), at, np.float32) for at, (key, wave) in enumerate(AUDIO.items())
}


@pytest.fixture
def corpus():
    write("Wave", "shar,shard-size=3:out/", AUDIO)
    write("Matrix", "shar,codec=lilcom:out/", FEATURES)
    write("IntVector", "shar:out/", {key: [1, 2] for key in KEYS[4:]})
    write("TokenVector", "shar:out/", {key: ["say", key] for key in KEYS})
    write("Token", "shar,field=speaker:out/", dict.fromkeys(KEYS, "s1"))
    write("Token", "shar,field=lang:out/", {KEYS[1]: "en"})


def payloads(folder):
    found = {}
    for path in Path(folder).glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                found[path.name.partition(".")[0], member.name] = tar.extractfile(member).read()
    return {name: data for name, data in found.items() if not name[1].endswith(".json")}


def as_judged(folder):
    return {
        cut.id: (cut.load_audio().tobytes(), cut.load_features().tobytes(), cut.supervisions, cut.custom.get("lang"))
        for cut in judged_cuts(folder)
    }


def test_resharding_passes_payloads_through(corpus):
    ours("shar-copy", "--num-jobs=2", "shar:out/", "shar,shard-size=2:a/")
    call("shar-copy", "--num-jobs=1", "--shard-size=2", "shar:out/", "shar:b/")
    assert snapshot("a") == snapshot("b") and len(list(Path("a").glob("cuts.*"))) == 4
    assert payloads("a") == payloads("out") and as_judged("a") == as_judged("out")
    assert read("Wave", "shar:a/") == AUDIO
    assert "--overwrite" in error_of("shar-copy", "shar:out/", "shar:a/", runner=call)
    call("shar-copy", "--overwrite", "--num-jobs=1", "--shard-size=0", "shar:a/", "shar:a/")
    assert len(shard_bytes("a")) == 5 and payloads("a") == payloads("out")


def test_subsets_shuffling_and_merging(corpus):
    Path("list").write_bytes(f"\ufeff{KEYS[5]} extra\r\n\r\n{KEYS[0]}\r\nnobody".encode())
    assert "1 keys of list are not" in call("shar-copy", "--include=list", "shar:out/", "shar:dev/").stderr
    call("shar-copy", "--exclude=list", "--fields=recording", "shar:out/", "shar:train/")
    assert list(read("Wave", "shar:dev/")) == [KEYS[0], KEYS[5]]
    assert sorted(shard_bytes("train")) == ["cuts.000000.jsonl.gz", "recording.000000.tar"]
    assert not any("features" in cut for cut in cuts_of("train"))
    orders = []
    for seed in (1, 1, 2):
        call("shar-copy", "--overwrite", "--shuffle", f"--seed={seed}", "shar:dev/::train/", "shar:both/")
        assert read("Wave", "shar:both/") == AUDIO and sorted(read("Matrix", "shar:both/")) == [KEYS[0], KEYS[5]]
        orders.append([cut.id for cut in judged_cuts("both")])
    assert orders[0] == orders[1] != orders[2]
    assert f"key {KEYS[0]}: this key is there twice" in error_of("shar-copy", "shar:out/::dev/", "shar:x/", runner=call)
    assert "no field mfcc" in error_of("shar-copy", "--fields=mfcc", "shar:out/", "shar:x/", runner=call)


def test_new_codecs(corpus):
    call("shar-copy", "--field=features:numpy", "shar:out/", "shar,codec=wav:a/")
    endings = {(field, name.rpartition(".")[2]) for field, name in payloads("a") if field != "ali"}
    assert endings == {("recording", "wav"), ("features", "npy")} and as_judged("a") == as_judged("out")
    call("shar-copy", "shar:a/", "shar,codec=lilcom:b/")
    assert read("IntVector", "shar:b/") == read("IntVector", "shar:out/")


@pytest.mark.parametrize("source", ["shar:set/", "tar:tars/"])
@pytest.mark.parametrize("target", ["shar:new/", "tar:new/"])
def test_a_codec_for_a_mistyped_field_is_refused(source, target):
    write("Wave", source, waves(3))
    said = error_of("shar-copy", "--field=recoding:flac", "--field=recording:flac", source, target, runner=call)
    assert "a field recoding" in said and not Path("new").exists()


@pytest.mark.parametrize("target", ["shar:new/", "tar:new/"])
def test_a_mistyped_field_of_tars_is_refused(target):
    write("Wave", "tar:tars/", waves(3))
    assert "field typo" in error_of("shar-copy", "--fields=wav,typo", "tar:tars/", target, runner=call)
    assert not Path("new").exists()


@pytest.mark.parametrize("target", ["shar:new/", "tar:new/", "nemo:new/", "audio:new/", "parquet:new/"])
@pytest.mark.parametrize("name", ["wav", "recording"])
def test_a_codec_holds_under_a_members_name_and_its_common_name(name, target):
    if target.startswith("parquet"):
        peer("pyarrow")
    write("Wave", "tar:tars/", waves(3))
    assert "WARNING" not in call("shar-copy", f"--field={name}:flac", "tar:tars/", target).stderr
    stored = b"".join(snapshot("new").values())
    assert b"fLaC" in stored and b"RIFF" not in stored


@pytest.mark.parametrize(("name", "shape"), [("features", (4, 3)), ("vector", (4,))])
def test_an_array_of_a_tar_is_recoded_under_its_common_name(name, shape):
    with tarfile.open("old.tar", "w") as tar:
        for key in ("u0", "u1"):
            np.save(f"{key}.npy", np.ones(shape, np.float32))
            tar.add(f"{key}.npy")
    assert "WARNING" not in call("shar-copy", f"--field={name}:lilcom", "tar:old.tar", "tar:a.tar").stderr
    assert list(members_of("a.tar")) == ["u0.llc", "u1.llc"]


def test_a_codec_for_a_name_that_only_the_target_has_is_refused():
    write("Wave", "shar,codec=wav:set/", waves(3))
    assert "a field wav" in error_of("shar-copy", "--field=wav:flac", "shar:set/", "tar:new/", runner=call)


@pytest.mark.parametrize(
    ("name", "mode"), [("a.tar.xz", "r:xz"), ("a.txz", "r:xz"), ("a.TAR.BZ2", "r:bz2"), ("a.tbz", "r:bz2")]
)
def test_a_tar_is_compressed_as_its_name_says(name, mode):
    write("Wave", "shar:set/", waves(3))
    assert "WARNING" not in call("shar-copy", "shar:set/", f"tar:{name}").stderr
    call("shar-copy", "shar:set/", "tar:plain.tar")
    with tarfile.open(name, mode) as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == members_of("plain.tar")
    assert same(read("Wave", f"tar:{name}"), read("Wave", "shar:set/"))


@pytest.mark.parametrize("name", ["a.tar.zst", "s-%d.tar.zst", "A.TZST", "a.tar.lz4"])
def test_a_name_that_promises_another_compression_is_refused(name):
    write("Wave", "shar:set/", waves(3))
    assert "write to a pipe" in error_of("shar-copy", "shar:set/", f"tar:{name}", runner=call)
    assert [path.name for path in Path().iterdir()] == ["set"]


def test_merging_an_extra_folder_cures_the_cuts():
    write("Wave", "shar:out/", AUDIO)
    with pytest.warns(ks.KaldiSharWarning, match="shar-copy"):
        write("Matrix", "shar:out/,extra/", FEATURES)
    write("TokenVector", "shar:out/,extra/", {key: ["hi"] for key in KEYS})
    call("shar-copy", "shar:out/,extra/", "shar:new/")
    cuts = judged_cuts("new")
    assert [(round(cut.duration * 100), cut.supervisions[0].text) for cut in cuts] == [
        (len(FEATURES[key]), "hi") for key in KEYS
    ]
    if installed("lhotse"):
        batch = peer("lhotse.dataset").K2SpeechRecognitionDataset()[peer("lhotse").CutSet.from_cuts(cuts)]
        assert batch["supervisions"]["text"] == ["hi"] * 7


def test_webdataset_reads_a_copy(corpus):
    call("shar-copy", "shar:out/", "tar,shard-size=4:web/")
    samples = list(peer("webdataset").WebDataset(sorted(map(str, Path("web").glob("*.tar"))), shardshuffle=False))
    assert [sample["txt"].decode() for sample in samples] == [f"say {key}" for key in KEYS]
    assert {"flac", "features.llc", "speaker.txt", "lang.json", "cut.json"} <= samples[1].keys()


def test_to_tars_and_back(corpus):
    call("shar-copy", "shar:out/", "tar,shard-size=4:web/")
    members = members_of("web/shard-000000.tar")
    assert members["sp0%2E9-u1.txt"] == b"say sp0.9-u1"
    assert {
        f"sp0%2E9-u1.{name}" for name in ("flac", "features.llc", "speaker.txt", "lang.json", "cut.json")
    } <= members.keys()
    call("shar-copy", "--num-jobs=1", "tar:web/", "shar,shard-size=3:back/")
    assert payloads("back") == payloads("out") and as_judged("back") == as_judged("out")
    shell("shar-copy shar:out/ tar:- | shar-copy tar:- shar,shard-size=3:piped/")
    assert shard_bytes("piped") == shard_bytes("back")
    ours("shar-copy", "--num-jobs=2", "tar:web/", "tar,codec=wav:wav.tar")
    assert read("Wave", "tar:wav.tar") == AUDIO and b".wav\n" in run(["tar", "tf", "wav.tar"]).stdout


def test_speech_tars_become_cuts():
    members = {}
    for at, wave in enumerate(AUDIO.values()):
        soundfile.write(audio := io.BytesIO(), wave.normalized().T, 16000, format="FLAC")
        np.save(array := io.BytesIO(), FEATURES[KEYS[at]])
        sample = {"flac": audio.getvalue(), "txt": f"line {at}\n", "json": json.dumps({"snr": at})}
        sample |= {"npy": array.getvalue(), "cls": str(at), "jpg": b"picture"}
        members |= {f"u{at}.{name}": data for name, data in sorted(sample.items())}
    make_tar("speech.tar", members)
    assert "not jpg; leave it out with --fields" in error_of("shar-copy", "tar:speech.tar", "shar:out/", runner=call)
    call("shar-copy", "--fields=flac,txt,json,npy,cls", "tar:speech.tar", "shar:out/")
    cuts = judged_cuts("out")
    assert same({key: cut.load_features() for key, cut in zip(KEYS, cuts, strict=True)}, FEATURES)
    assert [(cut.supervisions[0].text, cut.json, cut.cls) for cut in cuts][3] == ("line 3", {"snr": 3}, 3)
    assert list(read("Wave", "shar:out/").values()) == list(AUDIO.values())


def test_a_join_becomes_shards_that_energon_prepares():
    for folder, field, keys in (("base", "jpg", "abcd"), ("truth", "json", "dba")):
        with ks.SampleWriter(f"tar,shard-size=2:{folder}/") as writer:
            for key in keys:
                writer[key] = {field: json.dumps(key).encode()}
    call("shar-copy", "tar:base/,truth/", "tar,shard-size=3:merged/")
    assert [sample.get("json") for sample in ks.SampleReader("tar:merged/")] == ["a", "b", None, "d"]
    if not installed("megatron"):
        return
    energon = shutil.which("energon", path=f"{Path(sys.executable).parent}:{ROOT / '.venv/bin'}")
    options = "--non-interactive --split-ratio 1,0,0 --sample-type CrudeWebdataset --num-workers 1"
    run([energon, "prepare", "merged", *options.split()])
    assert sum(json.loads(Path("merged/.nv-meta/.info.json").read_text())["shard_counts"].values()) == 4


def test_p_skips_what_is_damaged():
    write("Matrix", "shar,shard-size=2:out/", matrices())
    os.truncate("out/features.000001.tar", 700)
    assert "features.000001.tar" in error_of("shar-copy", "shar:out/", "shar:new/")
    assert not Path("new").exists()
    assert "Skipped 2 bad items" in ours("shar-copy", "--shard-size=2", "shar,p:out/", "shar:new/").stderr
    assert list(read("Matrix", "shar:new/")) == ["u0", "u1", "u4"]


def test_indexing_a_set_that_lhotse_wrote():
    shutil.copytree(shared("lhotse/test/fixtures/lsmix"), "set", copy_function=shutil.copyfile)
    os.chmod("set", 0o755)
    before, expected = snapshot("set"), read("Matrix", "shar:set/")
    with ks.RandomAccessMatrixReader("shar:set/") as reader:
        assert next(iter(expected)) in reader
    assert snapshot("set") == before
    assert f"Indexed {len(expected)} keys" in call("shar-index", "set").stderr
    assert {name.split("/")[2] for name in snapshot("set").keys() - before.keys()} == {"index", "lock", "values"}
    assert same({cut.id: cut.load_features() for cut in peer("lhotse").CutSet.from_shar(in_dir="set")}, expected)
    assert same(read("Matrix", "shar,s:set/"), dict(sorted(expected.items())))
