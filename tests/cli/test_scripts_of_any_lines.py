"""A command reads an scp as the table classes do, whatever the lines and the archive are like."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from tools import call, error_of

import kaldi_shar as ks
from kaldi_shar import features
from kaldi_shar.streams.files import File

MATRICES = {f"u{at:02d}": np.random.default_rng(at).normal(9, 1, (at + 1, 6)).astype("f4") for at in range(60)}


def lines_of(writer, target, dtype="f4"):
    with writer(f"{target},x.scp") as table:
        for key, matrix in MATRICES.items():
            table[key] = matrix.astype(dtype)
    return Path("x.scp").read_text().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["copy-feats"], lambda matrix: matrix),
        (["select-feats", "2-0,4"], lambda matrix: matrix[:, [2, 1, 0, 4]]),
        (["select-feats", "5,0,1,1,3"], lambda matrix: matrix[:, [5, 0, 1, 1, 3]]),
        (["splice-feats"], features.splice_feats),
        (["add-deltas"], features.add_deltas),
        (["compute-cmvn-stats"], lambda matrix: features.compute_cmvn_stats(matrix).astype("f4")),
    ],
)
def test_any_mix_of_lines(command, expected):
    plain = lines_of(ks.MatrixWriter, "ark,scp:plain")
    lines = [
        *plain,
        *lines_of(ks.CompressedMatrixWriter, "ark,scp:compressed"),
        *lines_of(ks.DoubleMatrixWriter, "ark,scp:double", "f8"),
        *lines_of(ks.MatrixWriter, "ark,scp,t:text")[:9],
        *(line.replace("\n", "[0:0]\n") for line in plain[:3]),
        *random.Random(0).choices(plain, k=30),
        *plain[::3],
    ]
    Path("all").write_text("".join(f"new{at}-{line}" for at, line in enumerate(lines)))
    call(*command, "scp:all", "ark:out")
    with ks.SequentialMatrixReader("scp:all") as source, ks.SequentialMatrixReader("ark:out") as found:
        assert [(key, m.tolist()) for key, m in found] == [(key, expected(m).tolist()) for key, m in source]


def test_faults_are_named_in_the_order_of_the_lines():
    lines = lines_of(ks.MatrixWriter, "ark,scp:x.ark")
    Path("x.scp").write_text("".join([*lines[:50], "alone\n", *lines[50:]]))
    call("subset-feats", "--n=50", "scp:x.scp", "ark:out")
    assert "x.scp, line 51, key alone" in error_of("add-deltas", "scp:x.scp", "ark:out", runner=call)
    os.truncate("x.ark", int(lines[48].split(":")[1]) + 30)
    assert "x.scp, line 49, key u48" in error_of("add-deltas", "scp:x.scp", "ark:out", runner=call)


def test_members_of_a_tar_keep_their_checksums():
    offset = int(lines_of(ks.MatrixWriter, "tar,scp,codec=kaldi:x.tar")[30].split(":")[1])
    data = bytearray(Path("x.tar").read_bytes())
    data[offset + 20] ^= 1
    Path("x.tar").write_bytes(data)
    assert "CRC-32" in error_of("splice-feats", "scp:x.scp", "ark:out", runner=call)


def test_a_sparse_script_does_not_read_the_whole_archive(monkeypatch):
    with ks.MatrixWriter("ark,scp:x.ark,x.scp") as writer:
        for at in range(300):
            writer[f"u{at}"] = np.zeros((500, 20), "f4")
    Path("few").write_text("".join(Path("x.scp").read_text().splitlines(keepends=True)[::10]))
    sizes, read, read_into = [], File.read, File.read_into
    monkeypatch.setattr(File, "read_into", lambda file, at, room: sizes.append(len(room)) or read_into(file, at, room))
    monkeypatch.setattr(File, "read", lambda file, at, size: sizes.append(size) or read(file, at, size))
    call("splice-feats", "scp:few", "ark:out")
    assert sum(sizes) < Path("x.ark").stat().st_size / 3


def test_a_failed_pipe_is_not_called_empty():
    error = error_of("feat-to-dim", "ark:false | cat |", "-", runner=call)
    assert "may have failed" in error and "has no items" not in error
