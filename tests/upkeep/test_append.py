"""Appending to a Shar set."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from growing import append, as_lhotse_reads, comparable, contents, inodes, keys_of, sound_of, store, update, utterances
from tools import ROOT, call, environment, error_of, lhotse2, peer, snapshot

import kaldi_shar as ks

OLD, NEW = utterances("ann", "bob"), utterances("cy")


def refusal(*arguments):
    before = snapshot("set")
    message = error_of(*arguments, runner=call)
    assert snapshot("set") == before
    return message


def save_waves(folder, *keys, rate=16000):
    Path(folder).mkdir(exist_ok=True)
    for key in keys:
        soundfile.write(f"{folder}/{key}.wav", sound_of(key).data[0].astype(np.int16), rate)


@pytest.mark.parametrize(
    "how", ["shar-pack --append new set", "shar-copy --append new shar:set", "shar-copy new shar,mode=append:set"]
)
@pytest.mark.parametrize("shard_size", [0, 4])
def test_only_new_shards_are_written(how, shard_size):
    store("set", OLD, f"shard-size={shard_size}")
    store("new", NEW)
    before = inodes("set")
    call(*how.split())
    append("set", later := utterances("al"))
    assert inodes("set").items() >= before.items()
    assert contents("set") == comparable(OLD + NEW + later)
    assert ks.SampleReader("shar:set")["cy-1"]["text"] == "said by cy-1"
    assert keys_of("shar,s:set") == sorted(keys_of("set"))
    index = Path("set/cuts/kaldi_shar/index").read_bytes()
    call("shar-index", "set")
    assert Path("set/cuts/kaldi_shar/index").read_bytes() == index
    assert as_lhotse_reads(peer("lhotse"), "set") == comparable(OLD + NEW + later)
    call("shar-copy", "--overwrite", "new", "shar:set")
    assert contents("set") == comparable(NEW)


def test_the_first_append_makes_the_set():
    save_waves("in", "a", "b")
    call("shar-pack", "--append", "--skip-existing", "in", "set")
    assert keys_of("set") == ["a", "b"]


def test_a_table_is_appended():
    for at, key in enumerate("ab"):
        with ks.MatrixWriter(f"ark:{key}.ark") as writer:
            writer[key] = np.full((5, 2), at, "f4")
        call("copy-feats", f"ark:{key}.ark", "shar,scp,mode=append:set,feats.scp")
    assert [(key, value[0, 0]) for key, value in ks.SequentialMatrixReader("scp:feats.scp")] == [("a", 0), ("b", 1)]
    assert "already has the key a" in refusal("copy-feats", "ark:a.ark", "shar,mode=append:set")


def test_fields_that_one_side_lacks_have_no_value_and_can_be_filled_in():
    store("set", old := utterances("ann", emb=np.ones(4, "f4"), score=1))
    append("set", new := utterances("bob", ali=np.arange(5, dtype="i4"), note="x"))
    assert contents("set") == comparable(old + new)
    cuts = list(peer("lhotse").CutSet.from_shar(in_dir="set"))
    assert [cut.has_custom("emb") for cut in cuts] == [True] * 3 + [False] * 3
    assert cuts[-1].load_ali().tolist() == [0, 1, 2, 3, 4]
    lhotse2("import lhotse; assert len(list(lhotse.CutSet.from_shar(in_dir='set'))) == 6")
    Path("f.py").write_text("import numpy\ndef emb(sample): return {'emb': numpy.zeros(4, 'f4')}")
    call("shar-map", "--num-jobs=1", "--where=emb is None", "f.py:emb", "set", "shar:set")
    assert [sample["emb"][0] for sample in ks.SampleReader("shar:set")] == [1, 1, 1, 0, 0, 0]


def test_an_added_folder_stays_valid_and_can_be_filled_in():
    store("set", OLD)
    update("set,added", "emb", {one["__key__"]: np.ones(4, "f4") for one in OLD})
    update("set,added", "text", {"ann-0": "corrected"})
    append("set", NEW)
    samples = list(ks.SampleReader("shar:set,added"))
    assert ["emb" in sample for sample in samples] == [True] * 6 + [False] * 3
    assert [samples[0]["text"], samples[-1]["text"]] == ["corrected", "said by cy-2"]
    assert "emb" not in ks.SampleReader("shar:set,added")["cy-0"]
    assert call("shar-list", "--where=emb is None", "shar:set,added").stdout.split() == [b"cy-0", b"cy-1", b"cy-2"]
    for command in "shar-verify", "shar-info":
        call(command, "shar:set,added")
    call("shar-field", "rename", "shar:set,added", "emb", "xvector")
    update("set,added", "xvector", {"cy-0": np.zeros(4, "f4")})
    assert sum("xvector" in sample for sample in ks.SampleReader("shar:set,added")) == 7


@pytest.mark.parametrize("lost", [["000002"], ["000003", "000004"], ["000004"]])
def test_an_added_folder_that_lost_its_last_shards_is_not_taken_for_an_older_one(lost):
    store("set", OLD)
    update("set,added", "emb", {"ann-0": np.ones(4, "f4")})
    append("set", NEW)
    if lost != ["000002"]:
        update("set,added", "emb", {"cy-0": np.ones(4, "f4")})
    for number in lost:
        os.unlink(f"added/emb.{number}.tar")
    with pytest.raises(ks.KaldiSharError, match="do not pair up"):
        contents("set,added")


def test_a_key_that_the_set_has_is_refused_or_passed_over_unread():
    save_waves("in", "a", "b")
    call("shar-pack", "in", "set")
    Path("in/a.wav").write_bytes(b"RIFF, and then nothing")
    save_waves("in", "c")
    assert "--skip-existing" in refusal("shar-pack", "--append", "--permissive", "in", "set")
    assert "--append" in refusal("shar-pack", "in", "set")
    assert "Passed over 2 keys" in call("shar-pack", "--append", "--skip-existing", "in", "set").stderr
    assert keys_of("set") == ["a", "b", "c"]
    before = snapshot("set")
    call("shar-pack", "--append", "--skip-existing", "in", "set")
    assert snapshot("set") == before


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (np.ones(4, "f4"), np.ones((4, 2), "f4"), "2-dimensional"),
        (np.ones(40, "f4"), np.ones(80, "f4"), "size 80"),
        (np.ones(40, "f4"), np.ones(40, "i4"), "integers"),
        (np.ones((3, 4), "f4"), np.ones((3, 5), "f4"), "5 columns"),
        (np.ones(4, "f4"), [1, 2], "JSON lists"),
        (1.5, "high", "text"),
        (1.5, {"a": 1}, "JSON objects"),
        ("x", sound_of("x"), "audio"),
    ],
)
def test_values_of_another_kind_are_refused(old, new, words):
    store("set", utterances("ann", value=old))
    store("new", utterances("bob", value=new))
    assert words in refusal("shar-copy", "--append", "--num-jobs=1", "--permissive", "new", "shar:set")
    with pytest.raises(ks.KaldiSharError, match=words):
        append("set", utterances("bob", value=new))


def test_what_varies_in_the_set_may_vary_in_the_new_items():
    store("set", utterances("a", value=np.ones(40, "f4"), n=1) + utterances("b", value=np.ones(50, "f4"), n="x"))
    append("set", utterances("c", value=np.ones(60, "f8"), n=0.5))
    assert len(keys_of("set")) == 9


def test_audio_at_another_rate_than_all_of_the_set_is_refused():
    store("set", OLD)
    save_waves("in", "c", rate=8000)
    assert "--resample=16000" in refusal("shar-pack", "--append", "in", "set")
    call("shar-pack", "--append", "--resample=16000", "in", "set")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("shar-pack --append --overwrite new set", "exclude each other"),
        ("shar-pack --skip-existing new set", "give --append too"),
        ("shar-copy --append new tar:tars/", "only shar:"),
        ("shar-copy --append new shar:set,added", "one folder"),
        ("copy-text shar:new shar,mode=append:set,added", "append to the set alone"),
        ("shar-copy --append new shar:s3://bucket/set", "a store"),
    ],
)
def test_wrong_calls(line, words):
    store("set", OLD)
    store("new", NEW)
    assert words in refusal(*line.split())


def test_two_appends_at_once_both_succeed():
    store("set", OLD)
    with ks.SampleWriter("shar,mode=append:set") as writer:
        writer.write(NEW[0])
        append("set", NEW[1:])
    assert keys_of("set")[6:] == ["cy-1", "cy-2", "cy-0"]
    for name in "abcd":
        store(name, utterances(name, count=20, **{name: 1}))
    runs = [subprocess.Popen([ROOT / "bin/shar-pack", "--append", name, "set"], env=environment()) for name in "abcd"]
    assert [run.wait() for run in runs] == [0] * 4
    assert len(set(keys_of("set"))) == 89
    call("shar-verify", "set")


def test_of_two_appends_of_one_key_or_of_two_kinds_the_later_is_refused():
    store("set", OLD)
    for mine, theirs, words in (
        (NEW[0], NEW[0], "already has"),
        (NEW[1] | {"n": "x"}, NEW[2] | {"n": 1}, "holds numbers"),
    ):
        with pytest.raises(ks.KaldiSharError, match=words), ks.SampleWriter("shar,mode=append:set") as writer:
            writer.write(mine)
            append("set", [theirs])
    assert keys_of("set")[6:] == ["cy-0", "cy-2"]


def test_parts_of_array_jobs_are_appended_without_what_came_meanwhile():
    store("set", OLD)
    store("new", OLD + NEW + utterances("di"))
    for job in "1/2", "2/2":
        call("shar-pack", "--append", "--skip-existing", f"--job={job}", "new", "set")
    append("set", NEW[1:2])
    call("shar-commit", "set")
    assert keys_of("set")[6:] == ["cy-1", "cy-0", "cy-2", "di-0", "di-1", "di-2"]


def test_parts_of_a_field_survive_an_append_unless_it_came_between_the_jobs():
    store("set", OLD)
    for job in "1/2", "2/2":
        call("copy-text", f"shar,job={job}:set", f"shar,field=before,job={job}:set")
    call("copy-text", "shar,job=1/2:set", "shar,field=across,job=1/2:set")
    append("set", NEW)
    call("copy-text", "shar,job=2/2:set", "shar,field=across,job=2/2:set")
    call("shar-commit", "--only=before", "set")
    assert sum("before" in sample for sample in contents("set")) == 6
    assert "between the jobs" in refusal("shar-commit", "set")


def test_an_append_resumes():
    store("set", OLD)
    save_waves("in", *"abcdef")
    whole = Path("in/e.wav").read_bytes()
    Path("in/e.wav").write_bytes(whole[:30])
    line = ["shar-pack", "--append", "--shard-size=2", "--num-jobs=1", "in", "set"]
    error_of(*line, runner=call)
    assert contents("set") == comparable(OLD)
    append("set", NEW)
    Path("in/e.wav").write_bytes(whole)
    assert "Resuming with 2 of 3" in call(*line, "--resume").stderr
    assert keys_of("set")[9:] == list("abcdef")


def test_a_writer_that_replaces_the_set_does_not_lose_an_append():
    store("set", [{"__key__": "a", "n": 1}])
    with pytest.raises(ks.KaldiSharError, match="another program"), ks.SampleWriter("shar,mode=replace:set") as writer:
        writer["b"] = {"n": 2}
        append("set", [{"__key__": "c", "n": 3}])
    assert keys_of("set") == ["a", "c"]


def test_a_set_that_lhotse_wrote():
    lhotse = peer("lhotse")
    store("ours", OLD)
    os.mkdir("set")
    with peer("lhotse.shar").SharWriter("set", {"recording": "wav"}, shard_size=4) as writer:
        for cut in lhotse.CutSet.from_shar(in_dir="ours"):
            cut.custom = None  # Lhotse cannot write the path of the shard that it notes here.
            writer.write(cut)
    append("set", NEW)
    assert as_lhotse_reads(lhotse, "set") == contents("set") == comparable(OLD + NEW)
    call("shar-remove", "--where=speaker == 'bob'", "set")
    assert as_lhotse_reads(lhotse, "set") == contents("set") == comparable(OLD[:3] + NEW)


@pytest.mark.parametrize("fixture", ["shar-v1", "shar-v2", "shar-v2-tables"])
def test_sets_of_earlier_versions(fixture):
    shutil.copytree(ROOT / "tests/fixtures" / fixture, "set")
    old = contents("set")
    call("shar-copy", "--append", "--prefix=more-", "set", "shar:set")
    assert contents("set") == old + [sample | {"__key__": "more-" + sample["__key__"]} for sample in old]
    assert json.loads(call("shar-info", "--json", "set").stdout)["count"] == 2 * len(old)
    call("shar-undo", "set")
    assert contents("set") == old
