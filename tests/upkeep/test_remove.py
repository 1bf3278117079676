"""shar-remove."""

import os
from pathlib import Path

import numpy as np
import pytest
from growing import (
    append,
    as_lhotse_reads,
    comparable,
    contents,
    files_with,
    inodes,
    keys_of,
    store,
    update,
    utterances,
)
from tools import call, error_of, lhotse2, peer, snapshot

import kaldi_shar as ks

ITEMS = utterances("annika", "bob", "cy")
REST = ITEMS[3:]
ANNIKA = "--where=speaker == 'annika'"


@pytest.fixture(autouse=True)
def corpus():
    store("set", ITEMS)


def refusal(*arguments):
    before = snapshot("set")
    message = error_of(*arguments, runner=call)
    assert snapshot("set") == before
    return message


def add_folder(name="added"):
    update(f"set,{name}", "emb", {key: np.ones(4, "f4") for key in keys_of("set")})
    update(f"set,{name}", "note", {key: key for key in keys_of("set")})


def test_only_the_shards_that_hold_the_items_are_written():
    add_folder()
    before = {folder: inodes(folder) for folder in ("set", "added")}
    # While these are open, no inode is reused.
    held = [os.open(f"{folder}/{name}", os.O_RDONLY) for folder in before for name in before[folder]]
    said = call("shar-remove", ANNIKA, "shar:set,added").stdout.decode()
    assert said == "- annika-0\n- annika-1\n- annika-2\nRemoved 3 items, 0.000 hours, of 1 speaker(s): annika\n"
    for folder, old in before.items():
        assert {name.split(".")[1] for name, _ in inodes(folder).items() - old.items()} == {"000000", "000001"}
    list(map(os.close, held))
    assert [sample["note"] for sample in contents("set,added")] == keys_of("set") == [one["__key__"] for one in REST]
    assert comparable([ks.SampleReader("shar:set")["cy-1"]]) == comparable(REST[4:5])
    call("shar-verify", "shar:set,added")
    assert as_lhotse_reads(peer("lhotse"), "set") == comparable(REST)
    lhotse2("import lhotse; assert len(list(lhotse.CutSet.from_shar(in_dir='set'))) == 6")


def test_no_byte_is_left_in_history_or_unfinished_work():
    add_folder()
    update("set", "text", {"annika-0": "annika again"})
    update("set,added", "note", {"annika-0": "of annika"})
    Path("f.py").write_text(
        "def copy(sample):\n    assert sample['__key__'] != 'cy-2'\n    return {'clean': sample['recording']}\n"
    )
    for target in "shar:set", "shar:set,added":
        failed = call("shar-map", "--num-jobs=1", "f.py:copy", "set", target, check=False)
        assert "finished shards are kept" in failed.stderr
    for job in "1/2", "2/2":
        call("copy-text", f"shar,job={job}:set", f"shar,field=raw,job={job}:set")
    with pytest.raises(ks.KaldiSharError, match="The work is kept"):
        store("shar:set,added", [{"__key__": "annika-1", "note": "annika"}, {"__key__": "bob-0", "note": "kept"}])
    call("shar-remove", ANNIKA, "shar:set,added")
    assert not files_with("annika", "set", "added")
    call("shar-commit", "set")
    call("shar-commit", "--mode=update", "added")
    samples = contents("set,added")
    assert [sample["raw"] for sample in samples] == [one["text"] for one in REST] and samples[0]["note"] == "kept"


def test_a_copy_in_place_leaves_nothing_of_the_items_that_it_leaves_out():
    update("set", "text", {"annika-0": "annika again"})
    call("copy-text", "shar:set", "shar,field=raw,job=1/2:set")
    call("shar-copy", "--overwrite", "--where=speaker != 'annika'", "set", "shar:set")
    assert not files_with("annika", "set")


def test_a_running_writer_is_waited_for_but_an_append_is_not():
    with ks.SampleWriter("shar:set") as writer:
        writer["annika-0"] = {"note": "x"}
        assert "a writer is running" in error_of("shar-remove", ANNIKA, "set", runner=call)
    with ks.SampleWriter("shar,mode=append:set") as writer:
        writer.write(utterances("di")[0])
        call("shar-remove", ANNIKA, "set")
    assert keys_of("set")[-2:] == ["cy-2", "di-0"]


def test_a_folder_that_was_not_named_says_how_to_bring_it_in_line():
    add_folder()
    append("set", utterances("di"))
    call("shar-remove", "--where=speaker == 'bob'", "set")
    call("shar-remove", "--where=speaker == 'di'", "set")
    for reading in lambda: contents("set,added"), lambda: ks.SampleReader("shar,p:set,added")["annika-0"]:
        with pytest.raises(ks.KaldiSharError, match="shar-remove shar:set,added"):
            reading()
    assert b"shar-remove shar:set,added" in call("shar-verify", "shar:set,added", check=False).stdout
    call("shar-remove", "shar:set,added")
    assert [sample["note"] for sample in contents("set,added")] == keys_of("set") and not files_with("bob", ".")


def test_a_folder_of_another_set_is_not_touched():
    store("other", utterances("x", "y", "z"))
    update("other,added", "note", dict.fromkeys(keys_of("other"), "x"))
    before = snapshot("added")
    assert "another set" in refusal("shar-remove", ANNIKA, "shar:set,added")
    assert snapshot("added") == before


def test_values_of_an_append_that_was_undone_go_too():
    append("set", utterances("dido"))
    add_folder()
    call("shar-undo", "set")
    append("set", utterances("dido"))
    assert "note" not in contents("set,added")[-1]
    call("shar-remove", "--where=speaker == 'dido'", "shar:set,added")
    assert not files_with("dido", "set", "added") and len(contents("set,added")) == 9


@pytest.mark.parametrize("choice", [ANNIKA, "--keys=originals", "--keys=copies"])
@pytest.mark.parametrize("speeds", ["0.9,1,2", "0.9,1.1"])
def test_copies_at_other_speeds_go_too(choice, speeds):
    call("shar-copy", f"--speed={speeds}", "set", "shar:speeds")
    Path("originals").write_text("".join(f"annika-{at}\n" for at in range(3)))
    Path("copies").write_text("".join(f"sp0.9-annika-{at}\n" for at in range(3)))
    said = call("shar-remove", choice, "speeds").stdout.decode()
    assert not files_with("annika", "speeds") and len(keys_of("speeds")) == 6 * len(speeds.split(","))
    assert "same speech at other speeds" in said or (choice, speeds) == (ANNIKA, "0.9,1.1")
    call("shar-copy", "--append", "--skip-existing", "--speed=0.8", "set", "shar:speeds")
    assert not files_with("annika", "speeds")


def test_a_speaker_who_is_named_like_a_speed_stays():
    append("set", [ITEMS[0] | {"__key__": "sp2-annika-0", "speaker": "sp2"}])
    call("shar-remove", ANNIKA, "set")
    assert keys_of("set")[-1] == "sp2-annika-0"


def test_a_filter_that_matches_only_a_copy_is_refused():
    call("shar-copy", "--append", "--speed=0.9", "set", "shar:set")
    assert "all its speeds" in refusal("shar-remove", "--where=speaker != 'bob' and key != 'cy-0'", "set")


def test_a_speaker_among_others_is_not_overlooked():
    two = [{"start": at / 40, "duration": 0.02, "speaker": name} for at, name in enumerate(["annika", "bob"])]
    append("set", [{"__key__": "talk", "recording": ITEMS[0]["recording"], "supervisions": two}])
    assert "'annika' in speakers" in refusal("shar-remove", ANNIKA, "set")
    assert b"talk" not in call("shar-remove", "--dry-run", ANNIKA + " and len(speakers) == 1", "set").stdout
    call("shar-remove", "--where='annika' in speakers", "set")
    assert not files_with("annika", "set")


def test_removed_items_do_not_come_back():
    call("shar-copy", "set", "shar:source")
    call("shar-remove", ANNIKA, "set")
    call("shar-copy", "--overwrite", "set", "shar:set")
    call("shar-copy", "--shard-size=5", "set", "shar:resharded")
    for folder in "set", "resharded":
        assert "cannot come back" in error_of("shar-pack", "--append", "source", folder, runner=call)
        call("shar-pack", "--append", "--skip-existing", "source", folder)
        assert contents(folder) == comparable(REST)
    with (
        pytest.raises(ks.KaldiSharError, match="cannot come back"),
        ks.SharWriter("set", {"recording": "flac"}, shard_offset=9) as writer,
    ):
        writer.write(ks.SharReader(in_dir="source")["annika-0"])
    assert "cannot come back" in error_of("shar-pack", "--overwrite", "source", "set", runner=call)
    assert contents("set") == comparable(REST)
    call("shar-copy", ANNIKA, "source", "shar:hers")
    assert "cannot come back" in error_of("shar-copy", "set", "hers", "shar:merged", runner=call)
    call("shar-pack", "--overwrite", "--where=speaker != 'annika'", "source", "set")
    assert contents("set") == comparable(REST)


def test_a_copy_in_place_keeps_the_shards_that_a_removal_emptied():
    add_folder()
    call("shar-remove", ANNIKA, "shar:set,added")
    call("shar-copy", "--overwrite", "set", "shar,codec=wav:set")
    assert len(contents("set,added")) == 6


def test_a_dry_run_changes_nothing():
    before = snapshot("set")
    assert b"Would remove 3 items" in call("shar-remove", "--dry-run", ANNIKA, "set").stdout
    assert snapshot("set") == before


def test_keys_and_a_filter_must_both_hold_and_a_list_may_be_given_again():
    Path("list").write_text("annika-0\nbob-0\n")
    call("shar-remove", "--keys=list", ANNIKA, "set")
    assert len(keys_of("set")) == 8
    for _ in range(2):
        call("shar-remove", "--keys=list", "set")
        assert len(keys_of("set")) == 7


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["set"], "--keys or --where"),
        (["--where=duration > 0", "set"], "all 9 items"),
        (["--where=speaker == 'Annika'", "set"], "no item of set matches"),
        (["--where=speakr == 'annika'", "set"], "speakr"),
        (["--keys=list", "set"], "no item of set matches"),
        ([ANNIKA, "nothing"], "does not exist"),
        ([ANNIKA, "shar:set::set"], "one set at a time"),
        ([ANNIKA, "shar,where=duration > 1:set"], "takes no options"),
        ([ANNIKA, "tar:set"], "only a Shar set"),
        ([ANNIKA, "s3://bucket/set"], "needs a file system"),
    ],
)
def test_wrong_calls(arguments, words):
    Path("list").write_text("nobody\n")
    assert words in refusal("shar-remove", *arguments)
