"""A write deletes and replaces only what is ours, and only what was there when it began."""

import gzip
import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from faults import fail_at
from sets import matrices, read, same, shard_bytes, write
from tools import call, error_of, snapshot

import kaldi_shar as ks
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.renamed import renamed_fields
from kaldi_shar.formats.shar.write import publish, shards
from kaldi_shar.model import manifests
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.streams import transaction


def tarball(path):
    Path("README").write_text("a corpus")
    Path("info.json").write_text("{}")
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as tar:
        for name in ("README", "info.json"):
            tar.add(name, f"corpus/{name}")


def manifest(path):
    Path(path).write_bytes(gzip.compress(b'{"id": "mine"}\n'))


@pytest.mark.parametrize(
    ("shard_size", "name"),
    [
        *itertools.product([None, 0, 2], ["train-clean-100.tar.gz", "supervisions.jsonl.gz", "cuts.train.jsonl.gz"]),
        (None, "cuts.jsonl.gz"),
        (None, "data.000000.tar"),
        (2, "features.old.tar"),
    ],
)
def test_overwriting_a_set_never_deletes_other_files(shard_size, name):
    write("Matrix", "shar:source/", matrices(2, seed=1))
    os.mkdir("out")
    if shard_size is not None:
        write("Matrix", f"shar,shard-size={shard_size}:out/", matrices(3))
    (manifest if "jsonl" in name else tarball)(f"out/{name}")
    before = snapshot("out")
    for options in ([], ["--overwrite"]):
        error = error_of("shar-copy", *options, "shar:source/", "shar:out/", runner=call)
        assert f"holds {name}, which" in error and snapshot("out") == before
    os.unlink(f"out/{name}")
    call("shar-copy", "--overwrite", "shar:source/", "shar:out/")
    assert same(read("Matrix", "shar:out/"), matrices(2, seed=1))


def test_writing_a_field_never_deletes_a_backup_of_it():
    write("Matrix", "shar:out/", matrices(3))
    write("Int", "shar,field=n:out/", {"u0": 1})
    shutil.copy("out/features.000000.tar", "out/features.old.tar")
    with pytest.raises(FileExistsError, match=r"features\.old\.tar"):
        write("Matrix", "shar,mode=replace:out/", matrices(3, seed=1))
    assert os.path.exists("out/features.old.tar")


@pytest.mark.parametrize("damage", ["no cuts", "junk in a shard"])
def test_a_damaged_set_can_still_be_overwritten(damage):
    write("Matrix", "shar:source/", matrices(2, seed=1))
    write("Matrix", "shar,shard-size=0:out/", matrices(3))
    if damage == "no cuts":
        os.unlink("out/cuts.jsonl.gz")
    else:
        Path("out/features.tar").write_bytes(b"junk" * 500)
    call("shar-copy", "--overwrite", "shar:source/", "shar:out/")
    assert same(read("Matrix", "shar:out/"), matrices(2, seed=1))


def stage_set(work, keys):
    with shards.ShardWriter(shards.staging(work.path), ".000000", {}) as writer:
        for key in keys:
            writer.write(EncodedItem(key, {}, manifests.new_cut(key)))


@pytest.mark.parametrize("field", ["text", "label"])
def test_a_set_that_changed_meanwhile_is_not_replaced_and_the_new_one_is_kept(field):
    write("Matrix", "shar:out/", matrices(3))
    with publish.Work("out") as work:
        stage_set(work, ["new"])
        write("Token", f"shar,field={field}:out/", {"u0": "fixed"})
        with pytest.raises(FileExistsError, match=r"another program changed.*kept"):
            publish.publish_set(work)
    assert "out of date" in error_of("shar-commit", "out", runner=call)
    assert read("Token", f"shar,field={field}:out/") == {"u0": "fixed"}
    call("shar-commit", "--force", "out")
    assert [sample["__key__"] for sample in ks.SampleReader("shar:out/")] == ["new"]


def test_indexing_is_no_change_and_an_empty_set_replaces_nothing():
    write("Matrix", "shar:out/", matrices(3))
    with publish.Work("out") as work:
        stage_set(work, [])
        with pytest.raises(ValueError, match="the new set is empty"):
            publish.publish_set(work)
        stage_set(work, ["new"])
        call("shar-index", "out")
        assert publish.publish_set(work) == 1


def test_the_later_of_two_writers_of_a_field_says_so():
    write("Matrix", "shar:out/", matrices(2))
    with pytest.warns(ks.KaldiSharWarning, match="Another writer published n"), ks.IntWriter("shar,field=n:out/") as w:
        w["u0"] = 1
        write("Int", "shar,field=n:out/", {"u0": 2})
    assert read("Int", "shar,field=n:out/") == {"u0": 1}


@pytest.mark.parametrize(
    ("kind", "options", "other_fields"),
    [
        ("Matrix", ",mode=replace", False),
        ("Matrix", ",mode=replace", True),
        ("Matrix", "", True),
        ("Token", ",field=text,mode=replace", True),
    ],
)
def test_an_empty_input_erases_nothing(kind, options, other_fields):
    write("Matrix", "shar:out/", matrices(3))
    if other_fields:
        write("Token", "shar,field=text:out/", {"u0": "hello"})
    before = snapshot("out")
    with pytest.raises(ValueError, match="no item was written, which would erase"):
        write(kind, f"shar{options}:out/", {})
    assert snapshot("out") == before
    for part in (1, 2):
        write(kind, f"shar{options},job={part}/2:out/", {})
    assert "no item was written" in error_of("shar-commit", "out", runner=call)
    assert same(read("Matrix", "shar:out/"), matrices(3))


def test_an_empty_input_that_erases_nothing_is_taken():
    write("Matrix", "shar:out/", matrices(3))
    for options in ("mode=update", "field=more", "field=more,mode=replace"):
        write("Matrix", f"shar,{options}:out/", {})
    assert same(read("Matrix", "shar:out/"), matrices(3)) and read("Matrix", "shar,field=more:out/") == {}


@pytest.mark.parametrize("target", ["d/", "d/s-%d.tar.gz"])
def test_an_empty_input_erases_no_tars(target):
    write("Matrix", f"tar:{target}", matrices(3))
    before = snapshot("d")
    with pytest.raises(ValueError, match="no sample was written"):
        write("Matrix", f"tar,mode=replace:{target}", {})
    assert snapshot("d") == before


def test_tars_that_are_deleted_are_named():
    write("Matrix", "ark:x.ark", matrices(1))
    os.mkdir("d")
    tarball("d/train.tar.gz")
    assert "train.tar.gz" in call("copy-feats", "ark:x.ark", "tar,mode=replace:d/").stderr


def test_no_edit_hides_a_lost_shard():
    write("Matrix", "shar,shard-size=2:out/", matrices(4))
    for name in ("cuts.000001.jsonl.gz", "features.000001.tar"):
        os.unlink(f"out/{name}")
    before = snapshot("out")
    with pytest.raises(ValueError, match="has lost cuts"):
        write("Token", "shar,field=text:out/", {"u0": "hello"})
    with (
        pytest.raises(ValueError, match="has lost cuts"),
        ks.SharWriter("out", {"features": "numpy"}, shard_offset=2) as writer,
    ):
        writer.write(ks.Cut.from_arrays("later", features=matrices(1)["u0"]))
    for line in "shar-field rename out features fbank", "shar-copy --overwrite shar,p:out shar:out":
        assert "has lost cuts.000001" in error_of(*line.split(), runner=call)
    assert snapshot("out") == before
    result = call("shar-verify", "out", check=False)
    assert result.returncode and "has lost cuts.000001" in result.stderr + result.stdout.decode()
    assert "has lost cuts.000001" in call("shar-index", "out").stderr
    call("shar-verify", "out")


@pytest.mark.parametrize("root", ["top/c", "top"])
def test_energon_loses_its_index_of_replaced_shards_and_keeps_its_settings(root):
    write("Matrix", "tar:top/c/", matrices(2))
    meta = Path(root, ".nv-meta")
    meta.mkdir()
    shard = os.path.relpath("top/c/shard-000000.tar", root)
    (meta / ".info.json").write_text(json.dumps({"shard_counts": {shard: 2}}))
    for path in (meta / "index.sqlite", meta / "dataset.yaml", Path("top/c/shard-000000.tar.idx")):
        path.touch()
    write("Matrix", "tar:top/other/", matrices(1))
    assert len(os.listdir(meta)) == 3
    with pytest.warns(ks.KaldiSharWarning, match="energon prepare"):
        write("Matrix", "tar,mode=replace:top/c/", matrices(3))
    assert os.listdir(meta) == ["dataset.yaml"] and not list(Path("top").rglob("*.idx"))


@pytest.mark.parametrize("kill", [True, False], ids=["kill", "error"])
@pytest.mark.filterwarnings("ignore::kaldi_shar.KaldiSharWarning")
def test_a_data_directory_is_replaced_whole_or_not_at_all(kill, monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)  # It is still a step that can fail, but takes no time.

    def unpack(source):
        if call("shar-unpack", "--overwrite", source, "data", check=False).returncode:
            raise ks.KaldiSharError

    def files():
        return {name: data for name, data in snapshot("data").items() if not name.startswith(".")}

    write("Matrix", "shar:old/", matrices(3))
    write("Matrix", "shar:new/", dict(reversed(matrices(2, seed=1).items())))
    unpack("new")
    new = files()
    unpack("old")
    Path("data/cmvn.scp").write_text("stale\n")
    old, seen = files(), []
    os.rename("data", "start")
    for step in itertools.count():
        shutil.copytree("start", "data")
        outcome = fail_at(step, kill, lambda: unpack("new"))
        if "feats.scp" in (now := files()):  # What Kaldi would read before the change is completed.
            assert [now["feats.scp"], now["feats.ark"]] in [[one["feats.scp"], one["feats.ark"]] for one in (old, new)]
        if kill:
            transaction.settle("data")
        seen.append(files())
        assert outcome != "crashed" and seen[-1] in (old, new), step
        shutil.rmtree("data")
        if outcome == "untouched":
            break
    assert old in seen and seen.count(new) > 5


def test_unpacking_names_the_tables_that_it_deletes_and_keeps_permissions():
    write("Matrix", "shar:set/", matrices(2))
    call("shar-unpack", "set", "data")
    for name in ("cmvn.scp", "utt2lang", "notes"):
        Path("data", name).write_text("u0 x\n")
    os.chmod("data/utt2spk", 0o640)
    assert "Deleted cmvn.scp, utt2lang from" in call("shar-unpack", "--overwrite", "set", "data").stderr
    assert os.path.exists("data/notes") and os.stat("data/utt2spk").st_mode & 0o777 == 0o640


def test_a_journal_of_version_1_is_read_and_completed():
    write("Matrix", "shar,shard-size=2:out/", matrices(3))
    write("Matrix", "shar:new/", matrices(2, seed=1))
    work = Path("out/cuts/kaldi_shar/work/writer-0123456789ab")
    work.mkdir(parents=True)
    (work / "owner").touch()
    moves = {}
    for name in ("features.000000.tar", "cuts/kaldi_shar/index", "cuts.000000.jsonl.gz"):
        moves[name] = os.path.relpath(shutil.copy(f"new/{name}", work / f"{os.path.basename(name)}.new"), "out")
    journal = {"version": 1, "moves": moves, "deletes": ["features.000001.tar", "cuts.000001.jsonl.gz"], "spent": []}
    Path("out/cuts/kaldi_shar/journal").write_text(json.dumps(journal))
    assert same(read("Matrix", "shar:out/"), matrices(2, seed=1))
    call("shar-index", "out")
    assert shard_bytes("out") == shard_bytes("new") and not work.exists()


def test_what_nfs_leaves_of_deleted_files_is_no_fault():
    write("Matrix", "shar:out/", matrices(2))
    for name in (".nfs00000000000a1b2c00000001", "cuts/kaldi_shar/work/pack/.nfs01", "cuts/kaldi_shar/parts/x/.nfs02"):
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).touch()
    assert "WARNING" not in call("shar-verify", "out").stderr


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("label", "tag", "hold the field label"),
        ("features", "fbank", "holds the field features"),
        ("ali", "recording", "cannot load as recording"),
        ("ali", "phones", None),
    ],
)
def test_a_field_whose_files_were_renamed(old, new, fault):
    write("Matrix", "shar,shard-size=1:out/", matrices(2))
    write("Token", "shar,field=label:out/", {"u1": "x"})
    write("IntVector", "shar,field=ali:out/", {"u1": [1, 2]})
    assert not list(renamed_fields(layout.read_layout(["out"])))
    for path in list(Path("out").glob(f"{old}.*")):
        path.rename(path.with_name(path.name.replace(old, new)))
    found = list(renamed_fields(layout.read_layout(["out"])))
    assert [fault in one for one in found] == ([True] if fault else [])
    assert bool(call("shar-verify", "out", check=False).returncode) == bool(fault)
