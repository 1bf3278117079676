"""Values that come in a set's order are written once, and give the same files as in any other order."""

import os
from pathlib import Path

import numpy as np
import pytest
from growing import store, utterances
from tools import call, error_of, without_history

import kaldi_shar as ks

SAMPLES = utterances("ann", "bob", count=5)
KEYS = [sample["__key__"] for sample in SAMPLES]
VALUES = {"score": 0.5, "xvector": np.ones(3), "features": np.ones((5, 2), "f4")}


def add(folder, field, keys, options=""):
    with ks.SampleWriter(f"shar{options}:{folder}") as writer:
        for key in keys:
            writer[key] = {field: VALUES[field]}


@pytest.mark.parametrize("field", VALUES)
def test_the_files_are_the_same_in_any_order(field, monkeypatch):
    for folder in "set", "other":
        store(folder, SAMPLES, "shard-size=4")
    add("other", field, KEYS[::-1])
    published, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (published.append(str(old)), replace(old, new)))
    add("set", field, KEYS)
    assert without_history("set") == without_history("other")
    paths = [path for path in published if Path(path).name.startswith(f"{field}.")]
    assert len(paths) == 3 and not any("/merged/" in path for path in paths)


@pytest.mark.parametrize("field", VALUES)
@pytest.mark.parametrize("keys", [KEYS[:-1], KEYS[1:], [*KEYS[:4], KEYS[5], KEYS[4], *KEYS[6:]]])
def test_keys_that_almost_line_up(field, keys):
    store("set", SAMPLES, "shard-size=4")
    add("set", field, keys)
    assert [one["__key__"] for one in ks.SampleReader("shar:set", [field]) if field in one] == sorted(keys)
    call("shar-verify", "set")


def test_a_value_that_the_cuts_list_is_replaced_there_too():
    store("first", utterances("ann", "bob", count=5, score=1))
    call("shar-copy", "--shard-size=4", "first", "shar:set")
    for path in Path("set").glob("score.*"):
        path.unlink()
    add("set", "score", KEYS)
    for path in Path("set").glob("score.*"):
        path.unlink()
    assert {one["score"] for one in ks.SampleReader("shar:set", ["score"])} == {0.5}


@pytest.mark.parametrize("field", ["score", "xvector"])
def test_a_part_that_was_damaged_while_it_waited_is_not_published(field):
    store("set", SAMPLES, "shard-size=5")
    before = set(os.listdir("set"))
    add("set", field, KEYS[:5], ",job=1/2")
    add("set", field, KEYS[5:], ",job=2/2")
    (path,) = Path("set/cuts/kaldi_shar/parts").glob(f"*2-of-2/{field}.*")
    data = bytearray(path.read_bytes())
    data[-20 if field == "score" else 512 + 130] ^= 1
    path.write_bytes(data)
    assert "restore" in error_of("shar-commit", "set", runner=call)
    assert set(os.listdir("set")) == before


def test_a_function_may_reuse_its_array_and_its_list():
    vector, numbers = np.zeros(3), [0]

    def fill(sample):
        vector[:] = numbers[0] = KEYS.index(sample["__key__"])
        return {"numbers": numbers} | ({"vector": vector} if numbers[0] % 3 else {})

    store("set", SAMPLES)
    ks.map_samples("shar:set", "shar:set", fill, num_jobs=1)
    for at, one in enumerate(ks.SampleReader("shar:set")):
        assert one["numbers"] == [at] and one.get("vector", [at])[0] == at
