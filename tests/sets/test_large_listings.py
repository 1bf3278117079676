"""Sets with more keys and rows than the indexes keep in memory, and more files than stay open."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import kaldi_shar as ks

COUNT = 140_000


@pytest.mark.parametrize("rspecifier", ["ark:n.ark", "scp:n.scp", "ark:cat n.ark |"])
def test_every_key_of_a_large_table_is_found(rspecifier):
    with ks.IntWriter("ark,scp:n.ark,n.scp") as writer:
        for number in range(COUNT):
            writer[f"é{number * 7919 % COUNT}"] = number
    with ks.RandomAccessIntReader(rspecifier) as reader:
        for number in [*random.Random(0).sample(range(COUNT), 2000), 0, COUNT - 1]:
            assert reader[f"é{number * 7919 % COUNT}"] == number
        assert f"é{COUNT}" not in reader


def test_a_late_repeat_of_an_early_or_a_late_key_is_refused():
    lines = "".join(f"k{number} 1\n" for number in range(COUNT))
    for key in ("k3", f"k{COUNT - 3}"):
        Path("n.txt").write_text(f"{lines}{key} 2\n")
        with pytest.raises(ks.KaldiSharError, match=f"key {key}: this key is there twice"):
            ks.RandomAccessIntReader("ark:n.txt").keys()


def test_a_script_outlives_its_deletion_however_many_files_it_lists():
    with open("m.scp", "w") as script:
        for number in range(400):
            ks.write_mat(np.full((1, 1), number, np.float32), f"{number}.mat")
            script.write(f"k{number} {number}.mat\n" + " " * 2000)
    with ks.SequentialMatrixReader("scp:m.scp") as reader:
        os.unlink("m.scp")
        assert [matrix[0, 0] for _, matrix in reader] == list(range(400))


def test_look_ups_in_many_shards_keep_few_files_open():
    with ks.SampleWriter("tar,shard-size=1:many/") as writer:
        for number in range(400):
            writer[f"k{number}"] = {"txt": str(number)}
    before = len(os.listdir("/dev/fd"))
    with ks.SampleReader("tar:many/") as reader:
        for _ in range(2):
            assert [reader[f"k{number}"]["txt"] for number in range(400)] == list(map(str, range(400)))
        assert len(os.listdir("/dev/fd")) - before < 200
