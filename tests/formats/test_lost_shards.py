"""A set that has lost a shard is an error to read, and sets that share a key cannot be chained."""

import os
import shutil
from pathlib import Path

import pytest
from set_formats import FORMATS
from sets import matrices, read, write
from tars import keys, make_tar
from tools import call, error_of, peer, snapshot

import kaldi_shar as ks


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_shard_that_the_index_lists(number):
    write("Matrix", "shar,shard-size=2:set/", matrices(6))
    for path in Path("set").glob(f"*.00000{number}.*"):
        path.unlink()
    for line in "shar-list set", "shar-info set", "copy-feats shar:set ark:out", "shar-copy shar,job=1/2:set tar:out/":
        assert f"has lost cuts.00000{number}" in error_of(*line.split(), runner=call)
    for reader in (lambda: ks.SharReader(in_dir="set"), lambda: ks.RandomAccessMatrixReader("shar:set")):
        with pytest.raises(ValueError, match="has lost"):
            reader()
    assert "Skipped 2 bad items" in call("shar-copy", "shar,p:set", "shar:rest").stderr
    call("shar-index", "set")
    assert len(read("Matrix", "shar:set")) == len(read("Matrix", "shar:rest")) == 4


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("name", ["tars/", "tars/shard-%06d.tar"])
def test_a_tar_of_ours(number, name):
    write("Matrix", "tar,shard-size=2:tars/", matrices(6))
    os.unlink(f"tars/shard-00000{number}.tar")
    assert f"lacks the shard shard-00000{number}.tar" in error_of("shar-list", f"tar:{name}", runner=call)
    assert len(keys("tar:tars/*.tar")) == 4


@pytest.mark.parametrize(
    ("names", "lost"),
    [
        ("a-0.tar a-1.tar a-3.tar", "a-2.tar"),
        ("0001.tar 0003.tar", "0002.tar"),
        ("s-004.tar s-005.tar", "s-001.tar"),
        ("dev-0.tar v2-train-0.tar.gz v2-train-2.tar.gz", "v2-train-1.tar"),
        ("t-000000_16k.tar t-000002_16k.tar", "t-000001_16k.tar"),
        ("clean-100-0.tar clean-100-2.tar clean-360-0.tar", "clean-100-1.tar"),
        ("t-000003_16k.tar", "t-000001_16k.tar"),
        ("s-000-v2.mp3.tar s-001-v2.mp3.tar", None),
        ("s-000.tar s-001.tar.gz s-002.tgz", None),
        ("data-2024-03-05.tar audio-08k.tar audio-16k.tar spk-019.tar spk-026.tar", None),
        ("t-00000-of-00003.tar t-00001-of-00003.tar", "t-00002-of-00003.tar"),
        ("t-1-of-2.tar t-2-of-2.tar", None),
        ("shard-000001.tar shard-000002.tar", None),
        ("train-clean-100.tar train-clean-360.tar", None),
        ("a-0.tar a-1.tar b-0.tar extra.tar", None),
    ],
)
def test_what_counts_as_a_gap(names, lost):
    for number, name in enumerate(names.split()):
        make_tar(f"d/{name}", {f"k{number}.txt": ""})
    if lost:
        assert f"lacks the shard {lost}" in error_of("shar-list", "d", runner=call)
    assert len(keys("tar:d/*" if lost else "tar:d")) == len(names.split())


def test_a_pattern_with_other_numbers_in_it():
    write("Matrix", "tar,shard-size=2:t-%d_16k.tar", matrices(6))
    assert len(keys("tar:t-%d_16k.tar")) == 6
    os.unlink("t-1_16k.tar")
    assert "t-1_16k.tar; restore it, or read those that are there as 't-*_16k.tar'" in error_of(
        "shar-list", "tar:t-%d_16k.tar", runner=call
    )


def test_a_gap_in_a_joined_column():
    write("Matrix", "tar,shard-size=2:base/", matrices(6))
    write("Matrix", "tar,field=x:base/,x/", matrices(6))
    os.unlink("x/shard-000001.tar")
    assert "x/ lacks the shard" in error_of("shar-list", "tar:base/,x/", runner=call)


def test_a_copy_in_place_that_empties_a_shard_leaves_no_gap():
    write("Matrix", "tar,shard-size=2:tars/", matrices(6))
    call("shar-copy", "--overwrite", "--where=key > 'u1'", "tar:tars/", "tar:tars/")
    assert keys("tar:tars/") == ["u2", "u3", "u4", "u5"]


def test_a_shard_that_we_cannot_read_is_not_passed_over():
    make_tar("d/a.tar", {"k.txt": ""})
    Path("d/b.tar.zst").write_bytes(b"(\xb5/\xfd" + bytes(20))
    assert "zstd" in error_of("shar-list", "tar:d", runner=call)


@pytest.mark.parametrize(
    ("container", "lost"), [("parquet", "train-00002-of-00003.parquet"), ("nemo", "sharded_manifests/manifest_1.json")]
)
def test_the_files_of_other_containers(container, lost):
    if container == "parquet":
        peer("pyarrow")
    FORMATS["shar"].make()
    call("shar-copy", "shar:set/", f"{container},shard-size=3:out/")
    os.unlink(f"out/{lost}")
    Path("out/tarred_audio_manifest.json").unlink(missing_ok=True)
    assert f"lacks the shard {os.path.basename(lost)}" in error_of("shar-list", f"{container}:out/", runner=call)


@pytest.mark.parametrize("target", ["out/", "out.tar", "out/s-%d.tar", "base/,out/"])
def test_shar_copy_replaces_tars_only_when_told(target):
    write("Matrix", "tar:base/", matrices(2))
    write("Matrix", "shar:second/", matrices(2, seed=1))
    call("shar-copy", "tar:base/", f"tar:{target}")
    before = snapshot(".")
    assert "--overwrite" in error_of("shar-copy", "shar:second/", f"tar:{target}", runner=call)
    assert snapshot(".") == before
    call("shar-copy", "--overwrite", "shar:second/", f"tar:{target}")
    assert snapshot(".") != before


@pytest.mark.parametrize("container", ["shar", "tar"])
@pytest.mark.parametrize("view", ["", ",s", ",job=1/2", ",keys=list", ",where=key>'a'", ",p"])
def test_chained_sets_that_share_a_key(container, view):
    write("Matrix", f"{container}:a/", matrices(3))
    write("Matrix", f"{container}:b/", {"u2": matrices(1)["u0"], "v": matrices(1)["u0"]})
    Path("list").write_text("u2\n")
    chain = f"{container}{view}:a::b"
    for line in ["shar-list", chain], ["feat-to-len", chain, "ark:out"]:
        found = error_of(*line, runner=call)
        assert "key u2: this key is there twice" in found and "prefix=" in found


def test_a_merge_may_drop_the_repeats():
    write("Matrix", "shar:a/", matrices(3))
    shutil.copytree("a", "b")
    call("shar-copy", "--dedupe=key", "a", "b", "shar:both/")
    assert keys("shar:both/") == ["u0", "u1", "u2"]
