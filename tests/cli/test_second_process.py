"""A command gives the same bytes, messages and status whether or not a second process shares its work."""

import sys
from pathlib import Path

import numpy as np
import pytest
from tools import call, python

import kaldi_shar as ks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the second process is used on Linux only")

# Runs commands with tiny batches, and prints how many items the second process did for each.
PROGRAM = """
import os, sys
from kaldi_shar.cli import main, mapping, second_process
from kaldi_shar.formats import scp
mapping._TRIAL_SECONDS, mapping._BATCH_SECONDS, mapping._BATCH_BYTES = 0, 1000, 400
second_process._SLOT_BYTES, scp._SMALL_OBJECT = 4000, 0
receive, counts = second_process._receive, []

def counting(*arguments):
    done = receive(*arguments)
    counts[-1] += len(done.run.keys) if done else 0
    return done

second_process._receive = counting
{more}
for at, line in enumerate({lines}):
    counts.append(0)
    status = main.load(line.split()[0]).run([*line.split()[1:], f"ark,scp:{{at}}.ark,{{at}}.scp"])
    print(status, file=sys.stderr)
print(*counts)
"""
LINES = [
    "add-deltas scp:x.scp",
    "compute-cmvn-stats scp:x.scp",
    "select-feats 1-2 scp:x.scp",
    "copy-feats scp:small.scp",
    "copy-feats scp:reversed.scp",  # Neighbours would be copied in runs, with no second process.
    "copy-matrix --scale=1.5 scp:mixed.scp",
    "copy-matrix --scale=2 scp:x.scp",
    "subset-feats --n=77 scp:x.scp",
    "subsample-feats --n=3 --offset=2 scp:x.scp",  # It skips the shortest, and counts the frames of all.
    "feat-to-len scp:x.scp",
    "splice-feats scp:x.scp",  # Some results overflow a slot.
    "extract-feature-segments --min-segment-length=0 scp:x.scp segments",
    "transform-feats ark:some.ark scp:x.scp",  # It skips keys, and sums over the others.
    "apply-cmvn --norm-vars=true scp:cmvn.scp scp:x.scp",  # It warns of the matrices with one frame.
    "add-deltas scp:broken.scp",
]


@pytest.fixture(autouse=True)
def _tables():
    rng = np.random.default_rng(0)
    with ks.MatrixWriter("ark,scp:x.ark,x.scp") as feats, ks.MatrixWriter("ark:some.ark") as transforms:
        for at in range(120):
            feats[f"u{at}"] = rng.normal(size=(1 + (at + 9) % 23, 6)).astype("f4")
            if at % 7:
                transforms[f"u{at}"] = rng.normal(size=(3, 7)).astype("f4")
    call("compute-cmvn-stats", "scp:x.scp", "ark,scp:cmvn.ark,cmvn.scp")
    call("copy-feats", "--compress=true", "scp:x.scp", "ark,scp:small.ark,small.scp")
    lines = Path("x.scp").read_text().splitlines()
    Path("segments").write_text("".join(f"s{at} u{at} 0.01 0.08\n" for at in range(120)))
    Path("reversed.scp").write_text("".join(f"{line}\n" for line in reversed(lines)))
    call("copy-matrix", lines[3].split()[1], "one.mat")
    for at in range(20, 120, 7):
        lines[at], lines[at + 1] = f"u{at} echo {at} ran >&2; cat one.mat |", f"{lines[at + 1]}[0:0]"
    Path("mixed.scp").write_text("".join(f"{line}\n" for line in lines))
    Path("broken.scp").write_text(Path("x.scp").read_text().replace("u99 x.ark:", "u99 x.ark:1"))


def outcome(threads, lines=LINES, more=""):
    variables = {"KALDI_SHAR_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    result = python(PROGRAM.format(lines=lines, more=more), env=variables)
    files = {path.name: path.read_bytes() for path in Path().glob("[0-9]*.*")}
    for name in files:
        Path(name).unlink()
    return [int(count) for count in result.stdout.split()], (result.stderr, files)


def test_sharing_changes_nothing():
    (none, alone), (counts, shared) = outcome(1), outcome(2)
    assert shared[0].splitlines() == alone[0].splitlines() and shared[1] == alone[1]
    assert not any(none) and all(counts), str(counts)
    assert shared[0].count("ran\n") == len(range(20, 120, 7))  # No command of an scp is run twice.
    assert "line 100, key u99" in alone[0] and "no variance" in alone[0] and len(alone[1]) == 2 * (len(LINES) - 1)


def test_the_command_does_the_work_of_a_second_process_that_dies():
    dying = """
fill, turns = second_process._fill, iter(range(2, -1, -1))
second_process._fill = lambda *arguments: fill(*arguments) if next(turns) else os.kill(os.getpid(), 9)
"""
    (count,), shared = outcome(2, LINES[:1], dying)
    assert shared == outcome(1, LINES[:1])[1] and 0 < count < 50
