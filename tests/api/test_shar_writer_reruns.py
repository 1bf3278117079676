"""A SharWriter that is run again replaces all that it wrote before, and nothing that others wrote."""

import os
import re

import numpy as np
import pytest
from corpora import judged_cuts
from tools import call, error_of, shell, snapshot

import kaldi_shar as ks


def run(prefix, count, fields=None, shard_size=2, **options):
    with ks.SharWriter("set", fields or {"recording": "wav"}, shard_size, False, **options) as writer:
        for number in range(count):
            writer.write(ks.Cut.from_arrays(f"{prefix}{number}", np.ones(800, np.int16), 16000, custom={"n": count}))


def ids():
    call("shar-verify", "set")
    return " ".join(cut.id for cut in judged_cuts("set"))


@pytest.mark.parametrize(("prefix", "count"), [("new", 1), ("new", 2), ("old", 2), ("new", 7)])
def test_no_old_shard_stays(prefix, count):
    run("old", 6)
    run(prefix, count)
    assert ids() == " ".join(f"{prefix}{number}" for number in range(count))


def test_each_of_several_writers_can_be_run_again():
    run("b", 4, shard_offset=2)
    run("a", 4)
    run("c", 2, shard_offset=4)
    run("A", 2)
    assert ids() == "A0 A1 b0 b1 b2 b3 c0 c1"
    run("B", 1, shard_offset=2)
    assert ids() == "A0 A1 B0 c0 c1"


@pytest.mark.parametrize(("prefix", "count", "offset"), [("A", 3, 0), ("A", 6, 0), ("c", 2, 2)])
def test_a_run_does_not_write_over_another(prefix, count, offset):
    run("a", 2)
    run("b", 4, shard_offset=1)
    with pytest.raises(FileExistsError, match="another writer wrote"):
        run(prefix, count, shard_offset=offset)
    assert " ".join(ks.SharReader(in_dir="set").keys()) == "a0 a1 b0 b1 b2 b3"


def test_a_run_of_no_cuts_does_not_pass_the_earlier_one_off_as_its_own():
    run("a", 2)
    run("b", 0, shard_offset=1)
    with pytest.raises(FileExistsError, match="no cut was written"):
        run("A", 0)


def test_the_record_of_a_run_that_was_removed_deletes_nothing():
    run("old", 6)
    shell("rm set/*.*")
    for number, prefix in enumerate("abc"):
        run(prefix, 1, shard_size=None, shard_suffix=f".00000{number}")
    with pytest.raises(FileExistsError, match="may be of an earlier run"):
        run("A", 1)
    assert list(ks.SharReader(in_dir="set").keys()) == ["a0", "b0", "c0"]


def test_a_set_still_knows_its_shards_after_one_was_repaired():
    run("u", 6)
    run("u", 2, shard_size=None, shard_suffix=".000000")
    shell("rm set/*.000001.*")
    assert "has lost" in error_of("shar-list", "set", runner=call)


def test_where_the_earlier_run_is_not_on_record_the_new_one_waits():
    run("old", 6)
    os.unlink("set/cuts/kaldi_shar/runs")  # As in a set that another tool wrote.
    with pytest.raises(FileExistsError, match=r"has (cuts|recording)\.000001") as refusal:
        run("new", 2)
    assert len(ks.SharReader(in_dir="set")) == 6
    shell("rm set/*.00000[12].*; " + re.search("shar-commit .*", str(refusal.value))[0])
    assert ids() == "new0 new1"


@pytest.mark.parametrize(("before", "after"), [(2, None), (None, 2)])
def test_numbered_and_unnumbered_runs_do_not_mix(before, after):
    run("old", 3, shard_size=before)
    with pytest.raises(FileExistsError, match="may be of an earlier run"):
        run("new", 3, shard_size=after)
    assert list(ks.SharReader(in_dir="set").keys()) == ["old0", "old1", "old2"]


def test_a_field_is_not_left_with_fewer_shards_than_its_cuts():
    run("u", 4)
    run("u", 4, {"n": "jsonl"}, include_cuts=False)
    before = snapshot("set")
    with pytest.raises(FileExistsError, match="more cuts than these"):
        run("u", 2, {"n": "jsonl"}, include_cuts=False)
    with pytest.raises(FileExistsError, match="the field n for other cuts"):
        run("u", 2)
    assert snapshot("set") == before
