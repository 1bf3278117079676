"""Kills, I/O errors and damage give a Shar set's old data, its new data or an error."""

import itertools
import json
import os
import random
import shutil
import warnings
from pathlib import Path

import pytest
from faults import fail_at
from sets import flip_last_byte, matrices, read, same, shard_bytes, waves, write
from tools import call, error_of, snapshot, without_history

import kaldi_shar as ks
from kaldi_shar.formats.shar.jobs import commit


def state():
    """All that our readers see."""
    try:
        return [{field: str(value) for field, value in sample.items()} for sample in ks.SampleReader("shar:out/")]
    except ks.KaldiSharError as error:
        assert not shard_bytes("out") if Path("out").exists() else "does not exist" in str(error)
        return None


def parts():
    for part in (1, 2):
        write("Matrix", f"shar,job={part}/2:out/", {f"u{part}": matrices()["u0"]})


def audio():
    write("Wave", "shar,shard-size=2:out/", waves(3, 8000))


def snipped():
    items = {key: ks.FloatMatrix(round(wave.duration * 100) - 2, 1) for key, wave in waves(3, 8000).items()}
    write("Matrix", "shar:out/", items)


def features(seed=0, options="", count=3):
    return lambda: write("Matrix", f"shar,shard-size=2{options}:out/", matrices(count, seed))


SCENARIOS = {
    "a new set": (lambda: None, features()),
    "a field replaced": (features(), features(1)),
    "a set replaced by a smaller one": (features(), features(1, ",mode=replace", 1)),
    "a field that changes the cuts": (audio, snipped),
    "parts committed": (parts, lambda: commit.commit("out")),
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kill", [True, False], ids=["kill", "error"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_fault_at_every_step(scenario, kill, monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)  # It is still a step that can fail, but takes no time.
    prepare, action = SCENARIOS[scenario]
    Path("start").mkdir()
    os.chdir("start")
    prepare()
    old = state()
    os.chdir(shutil.copytree(".", "../clean"))
    action()
    new, clean = state(), without_history("out")
    assert old != new
    seen = []
    for step in itertools.count():
        os.chdir(shutil.copytree("../start", f"../{step}"))
        outcome = fail_at(step, kill, action)
        assert outcome != "crashed"
        seen.append(state())
        assert seen[-1] in ((old, new) if outcome == "failed" else (new,)), step
        if seen[-1] == old or scenario != "parts committed":
            action()
        else:
            commit.discard("out")
        assert without_history("out") == clean, step
        if outcome == "untouched":
            break
    assert step > 10 and old in seen and seen.count(new) > 2


def test_shards_are_synced_before_they_are_published(monkeypatch):
    synced, real_sync, real_replace = set(), os.fsync, os.replace

    def replace(source, target):
        assert os.stat(source).st_ino in synced, source
        real_replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), real_sync(file)))
    monkeypatch.setattr(os, "replace", replace)
    audio()
    snipped()
    assert len(read("Matrix", "shar:out/")) == 3


def test_an_exception_discards_the_work():
    features()()
    before = snapshot("out")
    with pytest.raises(RuntimeError), ks.MatrixWriter("shar,mode=replace:out/") as writer:
        writer["x"] = matrices()["u0"]
        raise RuntimeError
    assert snapshot("out") == before


def right_or_refused(expected):
    """True if the set was refused."""
    refused = 0
    for how in ("in order", "by key"):
        try:
            if how == "in order":
                found = read("Matrix", "shar:out/")
            else:
                with ks.RandomAccessMatrixReader("shar:out/") as reader:
                    found = {key: reader[key] for key in expected}
            assert same(found, expected)
        except ks.KaldiSharError:
            refused += 1
    return refused > 0


@pytest.mark.parametrize("name", ["cuts.000000.jsonl.gz", "features.000000.tar"])
def test_cut_at_every_byte(name):
    items = {key: matrix[:2] for key, matrix in matrices(2).items()}
    write("Matrix", "shar:out/", items)
    size = os.path.getsize(f"out/{name}")
    refusals = 0
    for length in reversed(range(size)):
        os.truncate(f"out/{name}", length)
        refusals += right_or_refused(items)
    assert refusals > size // 2


@pytest.mark.parametrize("codec", ["numpy", "lilcom"])
def test_flipped_bits(codec):
    write("Matrix", f"shar,codec={codec}:out/", matrices(3))
    expected, rng, refusals = read("Matrix", "shar:out/"), random.Random(0), 0
    for path in [Path("out/features.000000.tar")] * 400 + [Path("out/cuts.000000.jsonl.gz")] * 100:
        whole = path.read_bytes()
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        refusals += right_or_refused(expected)
        path.write_bytes(whole)
    assert refusals > 100


def test_p_skips_and_counts():
    features(count=6)()
    flip_last_byte("out/features.000000.tar", "u1")
    os.truncate("out/features.000001.tar", 700)
    assert "features.000000.tar, key u1" in error_of("copy-feats", "shar:out/", "ark:x.ark", runner=call)
    assert "Skipped 3 bad items" in call("copy-feats", "shar,p:out/", "ark:x.ark").stderr
    assert list(read("Matrix", "ark:x.ark")) == ["u0", "u4", "u5"]
    with warnings.catch_warnings(), ks.RandomAccessMatrixReader("shar,p:out/") as reader:
        warnings.simplefilter("ignore")
        assert [key for key in matrices(6) if key in reader] == ["u0", "u4", "u5"]


def test_shards_that_do_not_pair_up():
    features(count=6)()
    os.rename("out/features.000001.tar", "spare")
    assert "missing: features.000001" in error_of("copy-feats", "shar:out/", "ark:-", runner=call)
    shutil.copy("out/features.000002.tar", "out/features.000001.tar")
    assert "key u2: the item in this cut's place is u4" in error_of("copy-feats", "shar:out/", "ark:-", runner=call)
    features(1, ",mode=replace", 6)()
    assert same(read("Matrix", "shar:out/"), matrices(6, 1))
    for name in ("features.000002.tar", "cuts.000002.jsonl.gz"):
        os.unlink(f"out/{name}")
    with pytest.raises(ValueError, match=r"has lost cuts\.000002"):
        read("Matrix", "shar:out/")


def test_stray_files_change_nothing():
    features()()
    Path("out/log").mkdir()
    for name in (".DS_Store", "._features.000000.tar", "README.md", "features.000000.tar.tmp"):
        Path("out", name).write_text("x")
    assert same(read("Matrix", "shar:out/"), matrices(3))


@pytest.mark.parametrize(
    "change", [{"deletes": ["../victim"]}, {"spent": ["../"]}, {"moves": {"../victim": "cuts/kaldi_shar/index"}}]
)
def test_a_journal_cannot_reach_outside_the_set(change):
    features()()
    Path("victim").write_text("safe")
    journal = {"version": 1, "moves": {}, "deletes": [], "spent": [], **change}
    Path("out/cuts/kaldi_shar/journal").write_text(json.dumps(journal))
    with pytest.raises(ValueError, match="journal is damaged"):
        features(1)()
    assert Path("victim").read_text() == "safe"
