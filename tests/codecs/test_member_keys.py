"""An scp that points into rewritten shards must not give other utterances' data."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
from tools import call, error_of

import kaldi_shar as ks

KEYS = [f"u.{at}" for at in range(6)]
TARGETS = ["shar,scp,shard-size=2:set/", "tar,scp,shard-size=2:set/", "tar,scp:one.tar"]


def write(target):
    with ks.MatrixWriter(f"{target},x.scp") as writer:
        for at, key in enumerate(KEYS):
            writer[key] = np.full((20, 2), at, "f4")
    return [line.split()[1] for line in Path("x.scp").read_text().splitlines()]


def warnings_of(*lines):
    Path("s").write_text("\n".join(lines))
    return [line for line in call("copy-feats", "scp:s", "ark:out").stderr.splitlines() if "WARNING" in line]


@pytest.mark.parametrize("target", TARGETS)
def test_the_key_of_another_item_is_an_error(target):
    places = write(target)
    for line in (f"u.0 {places[1]}", f"u.0 {places[5]}", f"u.0 {places[5]}[0:3]"):
        Path("s").write_text(line)
        error = error_of("copy-feats", "scp:s", "ark:out", runner=call)
        assert "s, line 1, key u.0" in error and "another item of the same set" in error


@pytest.mark.parametrize("target", TARGETS)
def test_renamed_keys_are_read(target):
    places = write(target)
    assert not warnings_of(f"u.0 {places[0]}", f"sp0.9-u.1 {places[1]}", f"u.2_noise {places[2]}")
    assert not warnings_of(f"part {places[0]}[0:3]", f"u.1-000-100 {places[1]}[0:3]")
    for doubtful in ([f"a {places[0]}", f"b {places[1]}"], [f"u.0-000-100 {places[5]}[0:3]"]):
        (warning,) = warnings_of(*doubtful)
        assert "s, line 1" in warning and "if the keys were renamed" in warning


@pytest.mark.parametrize("target", TARGETS)
def test_a_script_that_is_older_than_its_shards_gives_no_other_data(target):
    Path("data").mkdir()
    Path("data/feats.scp").write_text(f"gone {write(target)[0]}\n")
    os.utime("data/feats.scp", (1, 1))
    commands = [
        ("copy-feats", "scp:data/feats.scp", "ark:out"),
        ("shar-copy", "scp:data/feats.scp", "tar:copy.tar"),
        ("shar-copy", "kaldi:data", "shar:copy/"),
    ]
    for command in commands:
        error = error_of(*command, runner=call)
        assert "key gone" in error and "the shard is newer than the script" in error
    Path(error.rpartition("run: touch ")[2].strip()).touch()
    for command in commands:
        call(*command)


def test_supervisions_name_their_cut():
    places = write(TARGETS[0])
    for path in Path("set").glob("cuts.*.jsonl.gz"):
        cuts = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        for cut in cuts:
            cut["supervisions"] = [{"id": f"{name}{cut['id'][-1]}", "speaker": "ann"} for name in "ab"]
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, cuts)).encode()))
    assert not warnings_of(f"a0 {places[0]}", f"ann-b0 {places[0]}[0:3]", f"ann-u.3 {places[3]}")
    for key in "a0", "ann-b0", "ann-u.3":
        Path("s").write_text(f"{key} {places[5]}[0:3]")
        assert "another item" in error_of("copy-feats", "scp:s", "ark:out", runner=call)
