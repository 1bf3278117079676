"""shar-split moves nothing that a folder's lists already have, and honours each --by."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from faults import sigkill, status_with_fault
from tools import call, error_of, snapshot

import kaldi_shar as ks

SHARES = "train=0.6", "dev=0.2", "test=0.2"


def make(speakers, each, text=lambda speaker, number: f"{speaker} {number}", name="set"):
    shutil.rmtree(name, ignore_errors=True)
    with ks.SampleWriter(f"shar:{name}") as writer:
        for speaker in speakers:
            for number in range(each):
                fields = {"speaker": f"s{speaker}", "text": text(speaker, number)}
                writer[f"s{speaker}-{number}"] = {"features": np.ones((100, 1), "f4"), **fields}


def split(*words, source="set"):
    call("shar-split", source, "lists", *words)
    return {path.name: set(path.read_text().split()) for path in Path("lists").iterdir()}


def refusal(*words, source="set"):
    before = snapshot("lists")
    found = error_of("shar-split", source, "lists", *words, runner=call)
    assert snapshot("lists") == before
    return found


def are_apart(lists, field):
    values = [
        {ks.SampleReader("shar:set")[key][field] for key in keys} for name, keys in lists.items() if name != "unused"
    ]
    return sum(map(len, values)) == len(set().union(*values))


@pytest.mark.parametrize("by", [[], ["--by=speaker"], ["--by=speaker", "--by=text"]])
@pytest.mark.parametrize("again", [SHARES, ("--seed=5", *SHARES), ("train=rest", "dev=0.005h", "test=0.1")])
def test_a_grown_corpus_keeps_its_lists(by, again):
    make(range(20), 2)
    old = split(*by, *SHARES)
    make(range(30), 3)
    new = split(*by, *again)
    assert all(old[name] <= new[name] for name in old) and sum(map(len, new.values())) == 90
    assert not by or are_apart(new, "speaker")
    if again == SHARES:
        assert {name: len(keys) for name, keys in new.items()} == {"train": 54, "dev": 18, "test": 18}


def test_a_list_that_is_not_named_keeps_its_speakers_until_overwrite():
    make(range(10), 2)
    old = split("--by=speaker", *SHARES)
    Path("lists/notes").write_text("made for s1-0\n")
    Path("lists/sample").write_text(min(old["train"]))
    make(range(10), 3)
    new = split("--by=speaker", "train=0.8", "dev=0.2")
    assert len(new["test"]) == 6 and old["test"] < new["test"] and len(new["sample"]) == 1
    assert split("--overwrite", "train=0.5", "dev=0.5").keys() == {"train", "dev", "notes", "sample"}


def test_other_files_of_keys_are_not_taken_for_lists():
    make(range(10), 2)
    os.mkdir("lists")
    Path("lists/long").write_text("s1-0\n")
    old = split(*SHARES)
    assert sum(len(old[name]) for name in ("train", "dev", "test")) == 20
    Path("lists/small").write_text(min(old["test"]))
    Path("lists/new.txt").write_text("s10-0\n")
    make(range(11), 2)
    new = split("train=0.8", "dev=0.2")
    assert new["test"] == old["test"] and len(new["train"] | new["dev"] | new["test"]) == 22
    assert not new["test"] & (new["train"] | new["dev"])
    assert split("--overwrite", "train=0.8", "dev=0.2").keys() == {"train", "dev", "long", "small", "new.txt"}


def test_speakers_stay_apart_when_by_is_forgotten():
    make(range(10), 2)
    split("--by=speaker", *SHARES)
    make(range(12), 9)
    assert are_apart(split(*SHARES), "speaker")


def test_the_speakers_of_a_list_that_the_set_lacks_cannot_be_kept_out():
    make(range(10), 2)
    split("--by=speaker", *SHARES)
    call("shar-copy", "--exclude=lists/test", "set", "shar:rest")
    assert "most keys of the list test" in refusal("--by=speaker", *SHARES, source="rest")


def test_keys_that_have_gone_stay_listed_and_take_their_copies_at_other_speeds():
    make(range(10), 1)
    old = split(*SHARES)
    make(range(2, 12), 1)
    assert all(old[name] <= keys for name, keys in split(*SHARES).items())
    new = split(*SHARES, source="shar,prefix=sp0.9-:set")
    assert all(f"sp0.9-{key}" in new[name] for name in old for key in old[name] - {"s0-0", "s1-0"})


def test_what_cannot_hold_without_moving_a_key_is_refused():
    make(range(4), 10)
    split(*SHARES)
    assert "--overwrite" in refusal("--by=speaker", *SHARES)
    assert "which the filter now leaves out" in refusal("--where=speaker != 's1'", *SHARES)
    assert "nothing is left for more" in refusal("train=0.9", "more=0.1")
    make(range(4, 8), 10, name="batch")
    assert "cannot tell their speaker" in refusal("--by=speaker", *SHARES, source="batch")


@pytest.mark.parametrize("order", [("speaker", "text"), ("text", "speaker")])
def test_speakers_who_all_read_the_same_texts(order):
    make(range(10), 30, lambda speaker, number: f"line {number}")
    result = call("shar-split", *(f"--by={name}" for name in order), "set", "lists", *SHARES)
    lists = split(*(f"--by={name}" for name in order), *SHARES)
    assert are_apart(lists, "speaker") and are_apart(lists, "text") and sum(map(len, lists.values())) == 300
    assert [len(lists[name]) for name in ("train", "dev", "test")] == [60, 20, 20]
    assert "200 items would join two lists" in result.stderr and b"unused" in result.stdout


def test_nothing_is_unused_where_small_groups_meet_the_shares():
    make(range(40), 2, lambda speaker, number: f"pair {(speaker // 2, number) if number else speaker}")
    lists = split("--by=speaker", "--by=text", *SHARES)
    assert are_apart(lists, "speaker") and are_apart(lists, "text")
    assert {name: len(keys) for name, keys in lists.items()} == {"train": 48, "dev": 16, "test": 16}


def test_a_new_cut_of_two_speakers_does_not_join_their_lists():
    make(range(2), 1)
    split("--by=speaker", "a=0.5", "b=0.5")
    with ks.SampleWriter("shar:talk") as writer:
        turns = [{"start": 0, "duration": 1, "speaker": name} for name in ("s0", "s1")]
        writer["talk"] = {"features": np.ones((100, 1), "f4"), "supervisions": turns}
    assert split("--by=speaker", "a=0.5", "b=0.5", source="shar:set::talk")["unused"] == {"talk"}


def test_a_kill_leaves_the_old_lists_or_the_new():
    def read():
        return {name: ks.SampleReader(f"shar,keys=lists/{name}:set").keys() for name in ("train", "dev", "test")}

    def again():
        return call("shar-split", "--overwrite", "--seed=1", "set", "lists", *SHARES).returncode

    make(range(10), 1)
    again()
    new, seen = read(), []
    for step in count():
        shutil.rmtree("lists")
        split(*SHARES)
        old = read()
        if status_with_fault(step, sigkill, again) is None:
            break
        on_disk = {name: Path("lists", name).read_text().split() for name in os.listdir("lists") if name[0] != "."}
        assert on_disk.items() <= old.items() or on_disk.items() <= new.items()
        seen.append(read())
    assert old in seen and new in seen and all(found in (old, new) for found in seen)
