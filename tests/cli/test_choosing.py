"""Filters and options do what they say, and messages give advice that applies."""

from pathlib import Path

import numpy as np
import pytest
from sets import matrices, write
from speech import speech
from tools import call, error_of

import kaldi_shar as ks


def make(target="shar:set/"):
    with ks.SampleWriter(target) as writer:
        writer["a"] = {"recording": speech(800), "speaker": "ann", "emb": np.ones(3, "f4")}
        writer["b"] = {"recording": speech(800), "speaker": "bob", "clean": speech(800)}
        writer["c"] = {"recording": speech(800)}


def listed(*words):
    return "".join(call("shar-list", *words).stdout.decode().split())


@pytest.mark.parametrize("container", ["shar", "tar"])
@pytest.mark.parametrize(
    ("expression", "keys"),
    [
        ("speaker != 'ann'", "bc"),
        ("speaker not in ['ann']", "bc"),
        ("'nn' not in speaker", "bc"),
        ("speaker == 'ann'", "a"),
        ("emb is None", "bc"),
        ("emb is not None", "a"),
        ("clean is None and recording is not None", "ac"),
    ],
)
def test_missing_values(container, expression, keys):
    make()
    call("shar-copy", "shar:set/", f"{container}:copy/")
    assert listed(f"--where={expression}", "copy") == keys
    assert "".join(ks.SampleReader(f"{container},where={expression}:copy").keys()) == keys


def test_filling_in_an_array_column():
    make()
    Path("f.py").write_text("import numpy\ndef f(s): return {'emb': numpy.zeros(3, 'f4')}\n")
    call("shar-map", "--num-jobs=1", "--where=emb is None", "f.py:f", "set", "shar,mode=update:set")
    assert [sample["emb"][0] for sample in ks.SampleReader("shar:set")] == [1, 0, 0]


@pytest.mark.parametrize("source", ["shar:set/", "tar:set/"])
@pytest.mark.parametrize("flag", ["--where=emb > 1", "--fields=emb"])
def test_an_array_is_not_said_to_be_absent(source, flag):
    make()
    if "tar" in source:
        call("shar-copy", "--overwrite", "shar:set/", source := "tar:tars/")
    assert "is audio or an array" in error_of("shar-list", flag, source, runner=call)
    assert "named embb" in error_of("shar-list", "--where=embb is None", source, runner=call)


@pytest.mark.parametrize(
    "line",
    [
        "shar-copy --exclude=x --exclude=y set shar:out",
        "shar-copy --fields=emb --fields=clean set shar:out",
        "shar-copy --field=emb:numpy --field=emb:lilcom set shar:out",
        "shar-copy --fields=emb shar,field=clean:set shar:out",
        "shar-copy --shard-size=1 set shar,shard-size=2:out",
        "shar-copy --bits=16 set shar,bits=24:out",
        "shar-copy --config=twice set shar:out",
        "shar-pack --resample=8000 --resample 16000 set out",
        "shar-pack --audio=wav --field=recording:flac set out",
        "shar-pack --frame-shift=0.02 kaldi,frame-shift=0.01:data out",
        "shar-map --fields=emb f.py:f shar,field=clean:set shar:out",
        "shar-list shar,keys=x,keys=y:set",
        "wav-copy shar:set shar,codec=wav,codec=opus:out",
    ],
)
def test_an_option_that_is_given_twice_is_refused(line):
    make()
    Path("twice").write_text("--seed=1\n--seed=2\n")
    assert "keep one" in error_of(*line.split(), runner=call)
    assert not Path("out").exists()


def test_where_two_values_are_meant():
    write("Matrix", "shar:set/", matrices(3))
    Path("conf").write_text("--format=jsonl\n")
    assert (
        listed("--config=conf", "--format=tsv", "--format=tsv", "--where=key > 'u0'", "--where=key < 'u2'", "set")
        == "u1"
    )
    call("subset-feats", "--n=1", "--n=2", "shar:set", "ark:out")  # As in Kaldi.
    assert listed("ark:out") == "u0u1"


def test_advice_on_one_object():
    ks.write_mat(matrices(1)["u0"], "cmvn.ark")
    for line in "shar-info cmvn.ark", "copy-feats ark:cmvn.ark ark:out":
        assert "one object and not a table; give just the file's name to matrix-dim" in error_of(
            *line.split(), runner=call
        )
    assert call("matrix-dim", "cmvn.ark").stdout.split() == [b"20", b"4"]


def test_advice_on_a_writer_that_runs_or_has_died():
    write("Matrix", "shar,shard-size=1:set/", matrices(3))
    with ks.SampleWriter("shar:set/") as writer:
        writer["u0"] = {"x": 1}
        assert "wait for it" in call("shar-verify", "set").stderr
    Path("f.py").write_text("def f(s): return {'y': 1 / (s['__key__'] != 'u2')}\n")
    call("shar-map", "--num-jobs=1", "f.py:f", "set", "shar:set", check=False)
    said = call("shar-verify", "set").stderr
    assert "--resume" in said and "shar-commit --discard set" in said and "wait" not in said


def test_a_huge_batch_is_the_whole_set():
    write("Matrix", "shar:set/", matrices(3))
    Path("f.py").write_text("def f(batch): return [{'n': len(batch)} for _ in batch]\n")
    call("shar-map", "--num-jobs=1", f"--batch-size={10**20}", "f.py:f", "set", "shar:set")
    assert [sample["n"] for sample in ks.SampleReader("shar:set")] == [3] * 3
