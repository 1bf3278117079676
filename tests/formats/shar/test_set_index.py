"""Keys and positions of a Shar set, with and without its saved index."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import kaldi_shar as ks
from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar.layout import INDEX, read_layout
from kaldi_shar.formats.shar.read.index import SetIndex

KEYS = [f"u{number}" for number in (5, 3, 8, 1, 0, 7, 2, 6, 4)]


@pytest.fixture
def folder(tmp_path):
    with ks.VectorWriter(f"shar,shard-size=3,field=v:{tmp_path}/set") as writer:
        for key in KEYS:
            writer[key] = np.ones(2, np.float32)
    return tmp_path / "set"


def index_of(folder: Path, permissive: bool = False) -> SetIndex:
    return SetIndex(read_layout([str(folder)]), permissive)


@pytest.mark.parametrize("saved", ["whole", "absent", "damaged"])
def test_keys_are_listed_by_position(folder, saved):
    if saved == "absent":
        (folder / INDEX).unlink()
    if saved == "damaged":
        (folder / INDEX).write_bytes(b"?" + (folder / INDEX).read_bytes()[1:])
    index = index_of(folder)
    assert list(index.keys()) == KEYS
    assert [index.position(key) for key in [*KEYS, "other"]] == [*range(9), None]


def test_a_damaged_line_keeps_its_position(folder):
    cuts = folder / "cuts.000001.jsonl.gz"
    lines = gzip.decompress(cuts.read_bytes()).splitlines(keepends=True)
    cuts.write_bytes(gzip.compress(lines[0] + b"{broken\n" + lines[2]))
    index = index_of(folder, permissive=True)
    assert list(index.keys()) == [*KEYS[:4], None, *KEYS[5:]]
    assert [index.position(key) for key in KEYS] == [0, 1, 2, 3, None, 5, 6, 7, 8]
    assert index.sizes() == [3, 3, 3]
    with pytest.raises(DataError, match="line 2"):
        list(index_of(folder).keys())
    with pytest.raises(DataError, match="line 2"):
        index_of(folder).position("u5")


def test_the_fields_tell_how_many_cuts_a_truncated_file_had(folder):
    cuts = folder / "cuts.000001.jsonl.gz"
    cuts.write_bytes(cuts.read_bytes()[:12])
    assert index_of(folder, permissive=True).sizes() == [3, 3, 3]
    assert list(index_of(folder, permissive=True).keys()) == [*KEYS[:3], None, None, None, *KEYS[6:]]
    assert index_of(folder, permissive=True).position(KEYS[6]) == 6
    with pytest.raises(DataError, match="truncated"):
        index_of(folder).sizes()
