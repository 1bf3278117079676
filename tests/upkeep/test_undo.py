"""shar-undo, and the history behind it."""

import errno
import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from growing import append, comparable, contents, files_with, store, update, utterances
from sets import shard_bytes
from tools import call, error_of, snapshot

import kaldi_shar as ks

ITEMS = utterances("ann", "bob", features=np.ones((5, 400), "f4"), score=1)
ITEMS[0]["emb"], ITEMS[0]["wide"] = np.ones(4, "f4"), np.ones(9000, "f4")
HISTORY = Path("set/cuts/kaldi_shar/history")

CHANGES = {
    "append": lambda: append("set", utterances("cy", fresh=np.ones(2, "f4"))),
    "text": lambda: update("set", "text", {"ann-1": "other"}),
    "json": lambda: update("set", "score", {"ann-1": 2}),
    "new field": lambda: update("set", "vad", {"ann-1": np.ones(5, "f4")}),
    "fill in": lambda: update("set", "emb", {"ann-1": np.zeros(4, "f4"), "bob-2": np.zeros(4, "f4")}),
    "fill in large": lambda: update("set", "wide", {"ann-1": np.zeros(9000, "f4")}),
    "same values": lambda: call("copy-feats", "shar:set", "shar:set"),
    "rename": lambda: call("shar-field", "rename", "set", "wide", "broad"),
    "rename features": lambda: call("shar-field", "rename", "set", "features", "fbank"),
    "rename text": lambda: call("shar-field", "rename", "set", "text", "raw"),
    "drop json": lambda: call("shar-field", "drop", "set", "score"),
}


@pytest.fixture(autouse=True)
def corpus():
    store("set", ITEMS)


def refusal():
    before = snapshot("set")
    message = error_of("shar-undo", "set", runner=call)
    assert snapshot("set") == before
    return message


def no_links(*arguments, **options):
    raise OSError(errno.EPERM, "no hard links here")


@pytest.mark.parametrize("has_links", [True, False])
def test_each_change_is_taken_back_to_the_byte(has_links, monkeypatch):
    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
    reader, states = ks.SampleReader("shar:set", ["recording", "text", "score", "emb"]), []
    expected = contents("set", ["recording", "text", "score", "emb"])
    for change in CHANGES.values():
        states.append((shard_bytes("set"), contents("set")))
        change()
    assert comparable(reader) == expected
    assert len(call("shar-undo", "--list", "set").stdout.splitlines()) == len(CHANGES)
    shutil.move(shutil.copytree("set", "copy"), "moved")
    while states:
        state = states.pop()
        for folder in "set", "moved":
            call("shar-undo", folder)
            assert (shard_bytes(folder), contents(folder)) == state
            assert "ann-2" in ks.SampleReader(f"shar:{folder}")
            call("shar-verify", "--num-jobs=1", folder)
    assert "no change to undo" in refusal()
    assert not has_links or comparable(reader) == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: update("set", "emb", {"ann-0": np.zeros(4, "f4")}), "payloads of emb"),
        (lambda: call("shar-field", "drop", "set", "features"), "payloads of features"),
        (lambda: call("shar-remove", "--where=speaker == 'bob'", "set"), "erased items"),
        (lambda: call("shar-copy", "--overwrite", "set", "shar,codec=wav:set"), "the whole set"),
    ],
)
def test_a_change_that_destroyed_payloads_says_so_and_later_ones_can_be_undone(change, words):
    CHANGES["text"]()
    change()
    state = contents("set")
    CHANGES["json"]()
    call("shar-undo", "set")
    assert words in refusal() and contents("set") == state
    assert words in call("shar-undo", "--list", "set").stdout.decode().splitlines()[0]


def test_payloads_that_are_replaced_leave_the_history_too():
    mark = np.frombuffer(b"a secret payload", "f4")
    update("set", "vad", {"ann-0": mark})
    update("set", "vad", {"ann-1": np.ones(4, "f4")})
    call("shar-field", "rename", "set", "vad", "other")
    assert len(files_with("a secret payload", "set")) > 1
    update("set", "other", {"ann-0": np.ones(4, "f4")})
    assert not files_with("a secret payload", "set")


def test_what_another_program_changed_is_not_overwritten():
    CHANGES["text"]()
    shutil.copy("set/cuts.000001.jsonl.gz", "set/cuts.000000.jsonl.gz")
    assert "another program has since changed cuts.000000" in refusal()


def test_an_append_is_not_undone_under_a_field_that_another_program_added():
    append("set", utterances("cy", score=1))
    for path in list(Path("set").glob("score.*")):
        shutil.copy(path, str(path).replace("score", "theirs"))
    assert "has since added theirs" in refusal()


def test_kept_files_that_were_deleted():
    CHANGES["text"]()
    shutil.rmtree("set/cuts/kaldi_shar/old")
    assert "is gone" in refusal()


@pytest.mark.parametrize("kept", [{"../outside.000000.tar": "x"}, {"score.000000.jsonl.gz": "../../../../outside"}])
def test_a_history_that_came_with_the_data_cannot_reach_outside(kept):
    CHANGES["json"]()
    state = json.loads(HISTORY.read_text())
    state["changes"][0]["kept"] = kept
    HISTORY.write_text(json.dumps(state))
    assert "is damaged; delete it" in refusal()


def test_the_list_has_times_and_commands_but_no_passwords():
    call("copy-text", "ark:TOKEN=x env A=hush echo ann-0 hello |", "shar:set")
    call("shar-field", "drop", "set", "score")
    lines = call("shar-undo", "--list", "set").stdout.decode().splitlines()
    assert abs(time.mktime(time.strptime(lines[0][:19], "%Y-%m-%d %H:%M:%S")) - time.time()) < 600
    assert lines[0].endswith("shar-field drop set score") and "copy-text" in lines[1]
    assert not files_with("hush", "set") and not files_with("TOKEN=x", "set")


def test_history_is_cleared_as_it_ages(monkeypatch):
    update("set", "text", {"ann-0": "first"})
    now = time.time
    for days, changes in (13, 2), (15, 2), (30, 1):
        monkeypatch.setattr(time, "time", lambda days=days: now() + days * 24 * 3600)
        update("set", "text", {"ann-0": f"day {days}"})
        assert len(call("shar-undo", "--list", "set").stdout.splitlines()) == changes
        assert bool(files_with("said by ann-0", "set")) == (days == 13)
    monkeypatch.setattr(time, "time", lambda: now() + 50 * 24 * 3600)
    call("shar-index", "set")
    assert set(os.listdir("set/cuts/kaldi_shar")) - {"lock"} == {"index", "values"}


def test_many_corrections_keep_few_copies_of_the_index():
    reader = ks.SampleReader("shar:set", ["text"])
    for number in range(12):
        update("set", "text", {"ann-0": str(number)})
    assert len(list(Path("set/cuts/kaldi_shar/old").glob("index.*"))) == 4
    assert reader["ann-0"]["text"] == "said by ann-0"
    for _ in range(12):
        call("shar-undo", "set")
    index = Path("set/cuts/kaldi_shar/index").read_bytes()
    call("shar-index", "set")
    assert contents("set") == comparable(ITEMS) and Path("set/cuts/kaldi_shar/index").read_bytes() == index


def test_an_added_folder_has_its_own_history():
    for value in 1, 2:
        update("set,added", "level", {"ann-0": value})
    call("shar-undo", "shar:set,added")
    assert contents("set,added")[0]["level"] == 1
    call("shar-undo", "added")
    assert not shard_bytes("added")
