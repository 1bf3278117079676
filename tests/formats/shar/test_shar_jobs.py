"""Array jobs and shar-commit."""

import os
from pathlib import Path

import pytest
from sets import matrices, read, same, shard_bytes, waves, write
from tools import call, error_of, kaldi, peer, program, shell, snapshot

import kaldi_shar as ks
from kaldi_shar.formats.shar.write import publish


@pytest.fixture(autouse=True)
def _source(_in_scratch_folder):
    write("Matrix", "ark,scp:feats.ark,feats.scp", dict(reversed(matrices(10).items())))


def job(part, parts, source=None):
    call("copy-feats", f"scp,job={source or part}/{parts}:feats.scp", f"shar,shard-size=2,job={part}/{parts}:out/")


def test_a_new_set_keeps_the_order_and_moves_its_shards():
    for part in (3, 1):
        job(part, 3)
    assert "shar-commit out" in error_of("copy-feats", "shar:out/", "ark:-", runner=call)
    before = snapshot("out")
    assert "missing: 2/3" in error_of("shar-commit", "out/", runner=call)
    assert snapshot("out") == before
    job(2, 3)
    job(2, 3)
    staged = {os.stat(path).st_ino for path in Path("out").rglob("*.tar.new")}
    call("shar-commit", "out/")
    assert {os.stat(path).st_ino for path in Path("out").glob("*.tar")} == staged
    assert call("copy-feats", "shar:out/", "ark:-").stdout == Path("feats.ark").read_bytes()
    assert len(list(peer("lhotse").CutSet.from_shar(in_dir="out"))) == 10
    assert [len(read("Matrix", f"shar,job={part}/3:out/")) for part in (1, 2, 3)] == [3, 3, 4]
    assert "no parts" in error_of("shar-commit", "out/", runner=call)


def test_more_jobs_than_keys():
    for part in range(1, 13):
        job(part, 12)
    call("shar-commit", "out/")
    assert same(read("Matrix", "shar:out/"), read("Matrix", "scp:feats.scp")) and len(shard_bytes("out")) == 20


def test_parts_that_do_not_fit_change_nothing():
    job(1, 2)
    job(2, 2, source=1)
    assert "the key u9 is in parts 1/2 and 2/2" in error_of("shar-commit", "out/", runner=call)
    job(2, 3)
    assert "different N" in error_of("shar-commit", "out/", runner=call)
    assert shard_bytes("out") == {}
    call("shar-commit", "--discard", "out/")
    assert snapshot("out") == {}


def test_adding_features_as_concurrent_jobs():
    write("Wave", "ark:wav.ark", waves(7))
    call("wav-copy", "ark:wav.ark", "shar,shard-size=2:out/")
    compute = program("compute-fbank-feats")
    shell(
        f"for job in 1 2 3; do wav-copy shar,job=$job/3:out/ ark:- | {compute} --dither=0 ark:- ark:- |"
        " copy-feats ark:- shar,job=$job/3:out/ & done; wait"
    )
    assert "shar-commit" in error_of("copy-feats", "shar:out/", "ark:-", runner=call)
    call("shar-commit", "out/")
    expected = kaldi("compute-fbank-feats", "--dither=0", "ark:wav.ark", "ark:-").stdout
    assert call("copy-feats", "shar:out/", "ark:-").stdout == expected


def part(number, seed=0, field="features", keys=None):
    """Job `number` of 2 writes its half of four matrices."""
    items = list(matrices(4, seed).items())[2 * number - 2 : 2 * number][:keys]
    write("Matrix", f"shar,field={field},job={number}/2:out/", items)


@pytest.fixture
def out():
    write("Matrix", "shar,shard-size=2:out/", matrices(4, seed=9))


def test_parts_do_not_undo_a_later_write(out):
    for number in (1, 2):
        part(number)
        part(number, field="other")
    write("Matrix", "shar:out/", matrices(4, seed=5))
    before = snapshot("out")
    error = error_of("shar-commit", "out", runner=call)
    assert "out of date (1/2, 2/2), as the set's features changed" in error and snapshot("out") == before
    call("shar-commit", "--only=other", "out")
    assert same(read("Matrix", "shar:out/"), matrices(4, seed=5))
    assert same(read("Matrix", "shar,field=other:out/"), matrices(4))
    part(1)
    assert "out of date (2/2)" in error_of("shar-commit", "out", runner=call)
    call("shar-commit", "--force", "out")
    assert same(read("Matrix", "shar:out/"), matrices(4))


def test_a_job_that_was_running_during_a_write_is_out_of_date(out):
    with ks.TokenWriter("shar,field=text,job=1/1:out/") as writer:
        writer["u0"] = "early"
        write("Token", "shar,field=text:out/", {"u0": "late"})
    part(1, field="other")
    part(2, field="other")
    assert "--discard --only=text" in error_of("shar-commit", "out", runner=call)
    assert "Discarded 1 " in call("shar-commit", "--discard", "--only=text", "out").stderr
    call("shar-commit", "out")
    assert read("Token", "shar,field=text:out/") == {"u0": "late"} and len(read("Matrix", "shar,field=other:out/")) == 4


def test_text_parts_outlive_a_field_that_rewrites_the_cuts():
    write("Wave", "shar:out/", waves(1, 8000))
    ((key, wave),) = waves(1, 8000).items()
    write("Token", "shar,field=text,job=1/1:out/", {key: "hello"})
    cuts = shard_bytes("out")["cuts.000000.jsonl.gz"]
    write("Matrix", "shar:out/", {key: ks.FloatMatrix(round(wave.duration * 100) - 2, 1)})
    assert shard_bytes("out")["cuts.000000.jsonl.gz"] != cuts
    call("shar-commit", "out")
    assert read("Token", "shar,field=text:out/") == {key: "hello"}


def test_half_of_each_of_two_runs_is_not_published(out):
    part(1)
    part(2)
    part(1, seed=1)
    assert "out of date (2/2), as other jobs" in error_of("shar-commit", "out", runner=call)
    part(2, seed=1)
    call("shar-commit", "out")
    assert same(read("Matrix", "shar:out/"), matrices(4, seed=1))


@pytest.mark.parametrize(
    "runs",
    [
        [(1, 0, None), (2, 0, 1), (2, 0, None)],  # The input of job 2 ended early.
        [(1, 0, None), (2, 0, None), (2, 0, None)],  # It was run twice.
        [(2, 1, None), (2, 0, None), (1, 0, None)],  # It was run again before job 1 had ended.
        [(1, 0, None), (2, 1, None), (1, 0, None), (2, 0, None)],  # A new run changed only part 2.
    ],
)
def test_jobs_can_be_run_again(out, runs):
    for number, seed, keys in runs:
        part(number, seed, keys=keys)
    call("shar-commit", "out")
    assert same(read("Matrix", "shar:out/"), matrices(4))


def test_a_job_that_starts_again_withdraws_its_part(out):
    part(1)
    part(2)
    with publish.Work("out") as work:
        work.start_part((2, 2), "features")
        work.start_part((1, 2), "other")
    assert "out of date (2/2), as their jobs were started again" in error_of("shar-commit", "out", runner=call)
    part(2)
    call("shar-commit", "out")
    assert same(read("Matrix", "shar:out/"), matrices(4))
