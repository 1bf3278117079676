import json
import os
import random
import shutil
import warnings
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
import tools
from tars import keys, make_tar, read, texts, write

import kaldi_shar as kaldi
from kaldi_shar import KaldiSharError
from kaldi_shar.api.opening import open_samples
from kaldi_shar.formats.tar.read import column, join
from kaldi_shar.streams.tar import archive

FROZEN = tools.ROOT / "tests" / "fixtures" / "join-v1"


def random_source(rng, folder, order):
    """Shards of any size and make, as an item of a tar: name."""
    cuts = [0, *sorted(rng.choices(range(len(order) + 1), k=rng.randrange(5))), len(order)]
    ending = rng.choice(["tar", "tar", "tgz"])
    os.makedirs(folder)
    for shard, (start, stop) in enumerate(pairwise(cuts)):
        path, field = f"{folder}/{shard}.{ending}", f"{folder[-1]}.txt"
        if rng.random() < 0.5:
            write(f"tar:{path}", [{"__key__": key, field: folder[-1] + key} for key in order[start:stop]])
        else:
            make_tar(path, {f"{key}.{field}": folder[-1] + key for key in order[start:stop]})
    return folder


@pytest.mark.parametrize("seed", range(120))
def test_a_join_equals_a_dictionary_join(seed):
    rng = random.Random(seed)
    primary = [f"s/{number}" for number in rng.sample(range(30), rng.randrange(1, 14))]
    orders = {"a": primary}
    for name in "bc":
        share = rng.choice([1, 1, 0.6])
        order = [key for key in primary if rng.random() < share] or primary[:1]
        for extra in range(rng.choice([0, 0, 2])):
            order.insert(rng.randrange(len(order) + 1), f"extra{extra}")
        orders[name] = rng.sample(order, len(order)) if rng.random() < 0.4 else order
    names = [random_source(rng, name, order) for name, order in orders.items()]
    piped = rng.randrange(8)
    if piped < 3:
        names[piped] = f"cat {names[piped]}/* |"
    missing = rng.choice(["none", "skip", "error"])
    spec = f"tar,missing={missing}:{','.join(names)}"
    expected = [{"__key__": k, **{f"{n}.txt": n + k if k in o else None for n, o in orders.items()}} for k in primary]
    complete = [sample for sample in expected if None not in sample.values()]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if missing == "error" and complete != expected:
            gap = next(sample for sample in expected if sample not in complete)
            with pytest.raises(KaldiSharError, match=f"key {gap['__key__']}: this source lacks"):
                read(spec)
            return
        expected = complete if missing == "skip" else expected
        assert read(spec) == expected
        reports = [str(warning.message) for warning in caught if "left out" in str(warning.message)]
        assert len(reports) == sum("extra0" in order for order in orders.values())
        assert all("has 2 key(s)" in report and "extra1" in report for report in reports)
        reader, by_key = kaldi.SampleReader(spec), {sample["__key__"]: sample for sample in expected}
        for key in rng.sample([*primary, "extra0"], len(primary) + 1):
            assert (key in reader and reader[key]) == by_key.get(key, False)
        if piped >= 3:
            assert len(reader) == len(expected) and reader.keys() == list(by_key)
            source, sampler = open_samples(spec, None, None, False)
            start, stop = sorted(rng.choices(range(len(expected) + 1), k=2))
            for positions in (range(start, stop), rng.sample(range(len(expected)), len(expected))):
                found = [(at, sampler(item)) for at, item in source.read(positions)]
                assert found == [(at, expected[at]) for at in positions]
            assert [s for job in (1, 2, 3) for s in read(spec.replace(":", f",job={job}/3:", 1))] == expected


def test_aligned_sources_stream_with_no_index(monkeypatch):
    write("tar,shard-size=2:a/", texts(6))
    write("tar:a/,b/", texts(6, field="json"))
    monkeypatch.setattr(column, "Index", None)
    monkeypatch.setattr(join, "Index", None)
    expected = [{**sample, "json": sample["txt"]} for sample in texts(6)]
    assert read("tar:a,b") == read("tar:cat a/* |,cat b/* |") == expected
    assert read("tar,job=2/2:a,b") == expected[3:]
    with pytest.raises(KaldiSharError, match="exit status 1"):
        read("tar:a,cat b/*; false |")


def test_chained_joins_have_one_run_of_positions():
    for name, part in ("a", slice(3)), ("b", slice(3, 8)):
        write(f"tar,shard-size=2:{name}/", texts(8)[part])
    assert [keys(f"tar,job={job}/2:a::b") for job in (1, 2)] == [["k0", "k1", "k2", "k3"], ["k4", "k5", "k6", "k7"]]
    assert read("tar,s:b::a") == texts(8) and "k4" in kaldi.SampleReader("tar,job=2/2:a::b")


def test_one_field_from_two_sources_needs_a_name():
    write("tar:a/", texts(1))
    write("tar:b/", texts(1, "new"))
    with pytest.raises(KaldiSharError, match=r"txt comes from both a and b.*NAME=SOURCE"):
        read("tar:a,b")
    assert read("tar:a,v2=b") == [{"__key__": "k0", "txt": "w0", "v2.txt": "new0"}]
    assert read("tar:a,v2=b", fields=["v2"]) == [{"__key__": "k0", "v2.txt": "new0"}]
    with pytest.raises(KaldiSharError, match=r"no field jpg; choose from txt, v2\.txt"):
        read("tar:a,v2=b", fields=["v2", "jpg"])


def by_folder(name):
    folder, _, base = name.partition("/")
    return (base.partition(".")[0], folder[:-1]) if base else None


def test_a_layout_of_the_users_own():
    images, labels = {"images/1.jpg": "i1", "images/2.jpg": "i2"}, {"./labels/2.json": "2", "labels/1.json": "1"}
    make_tar("one.tar", {**images, "README": "", **labels})
    make_tar("d/images.tar", images)
    make_tar("d/labels.tar", labels)
    expected = [{"__key__": "1", "image": b"i1", "label": 1}, {"__key__": "2", "image": b"i2", "label": 2}]
    for name in ("one.tar", "cat one.tar |", "d", "d/images.tar,d/labels.tar"):
        assert read(f"tar:{name}", member_fn=by_folder) == expected
        assert kaldi.SampleReader(f"tar:{name}", member_fn=by_folder, map_fn=lambda s: s["label"] * 10)["2"] == 20
    assert read("tar:d", member_fn=by_folder, map_fn=lambda s: {"y": s["label"]}) == [{"y": 1}, {"y": 2}]
    tools.call("tar-prepare", r"--member-pattern=(?P<field>\w+)s/(?P<key>\w+)\.", "d")
    assert read("tar:dataset.json") == expected
    with pytest.raises(TypeError, match=r"member_fn gave 'images/1\.jpg'"):
        read("tar:d", member_fn=str)
    with pytest.raises(KaldiSharError, match="field image twice"):
        read("tar:{one,d/images}.tar", member_fn=by_folder)


@pytest.fixture
def folders():
    make_tar("data/base/0.tar", {"a.jpg": "A", "b.jpg": "B"})
    make_tar("data/base/1.tar", {"c.jpg": "C"})
    make_tar("data/old/0.tgz", {"a.cls": "1", "b.cls": "2", "c.cls": "3"})
    write("tar:data/new/", [{"__key__": "c", "cls": 30}, {"__key__": "a", "cls": 10}])


SAVED = [{"__key__": "a", "jpg": b"A", "cls": 1, "new.cls": 10}, {"__key__": "c", "jpg": b"C", "cls": 3, "new.cls": 30}]


def test_a_saved_join_moves_with_its_data_and_notices_changes(folders, monkeypatch):
    options = "--primary=data/base", "--missing=skip", "--output=data/dataset.json"
    report = tools.ours("tar-prepare", *options, "data/old", "data/base/", "new=data/new/*.tar").stdout.decode()
    assert "data/base/: 3 samples in 2 shard(s)\n     jpg: 3\n" in report
    assert "covers 2 of the 3 keys of data/base/ (66.6%)\n     lacks 1: b\n" in report
    os.rename("data", "moved, é")
    with monkeypatch.context() as patch:
        patch.setattr(column.Column, "_scanned", None)  # The index serves instead.
        assert read(r"tar:moved\, é/dataset.json") == SAVED
    shutil.copytree("moved, é", "copy", copy_function=shutil.copy)
    assert read("tar:copy/dataset.json") == SAVED and keys("tar,missing=none:copy/dataset.json") == ["a", "b", "c"]
    for change, message in [
        (lambda: make_tar("changed/base/0.tar", {"b.jpg": "B", "a.jpg": "A"}), "0.tar has changed.*tar-prepare"),
        (lambda: write("tar:changed/new/", [{"__key__": k, "cls": 11} for k in "ca"]), "0.tar has changed"),
        (lambda: make_tar("changed/base/2.tar", {}), "come or gone.*2.tar"),
        (lambda: os.remove("changed/base/1.tar"), "come or gone.*1.tar"),
        (lambda: Path("changed/dataset.json").write_text('{"format":"kaldi-shar-join","version":2}'), "version 2"),
        (lambda: Path("changed/dataset.json").write_text('{"format":"kaldi-shar-join","version":1}'), "damaged"),
    ]:
        shutil.copytree("moved, é", "changed")
        change()
        with pytest.raises(KaldiSharError, match=message):
            read("tar:changed/dataset.json")
        shutil.rmtree("changed")
    Path("moved, é/dataset.index").write_bytes(bytes(4096))
    assert read(r"tar:moved\, é/dataset.json") == SAVED


@pytest.mark.parametrize("command", ["touch ran |", "touch ran \\\\|", "pipe:touch ran", "{x,touch ran |}"])
def test_a_saved_join_runs_no_commands(folders, command):
    tools.call("tar-prepare", "data/new")
    content = json.loads(Path("dataset.json").read_text())
    content["sources"][0]["source"] = "x; " + command
    Path("dataset.json").write_text(json.dumps(content))
    with pytest.raises(FileNotFoundError):
        read("tar:dataset.json")
    assert not os.path.exists("ran")


def test_any_wrong_value_in_a_saved_join_is_harmless_or_a_clean_error(folders):
    tools.call("tar-prepare", "--num-jobs=1", "data/base")
    content, expected = json.loads(Path("dataset.json").read_text()), read("tar:data/base")
    (source,) = content["sources"]
    for part in (content, source, source["shards"][0]):
        for name, right in list(part.items()):
            for wrong in (None, -1, 2**70, "(", "\0", "\ud800", [], [-1, 2**70], {}, [{}]):
                part[name] = wrong
                Path("dataset.json").write_text(json.dumps(content))
                with suppress(KaldiSharError):
                    assert [list(s.values()) for s in read("tar:dataset.json")] == [list(s.values()) for s in expected]
            part[name] = right


def test_what_tar_prepare_refuses(folders):
    Path("mine.json").write_text("[]")
    before = tools.snapshot(".")
    for arguments, message in {
        "data/base data/old data/new": "NAME=SOURCE, as in new=data/new",
        "--missing=error data/base data/new": "some keys lack values",
        "--primary=3 data/base data/new": "not among the sources",
        "--output=mine.json data/base": "--overwrite",
        "--member-pattern=x data/base": "needs the groups key and field",
        "-": "cannot be indexed",
    }.items():
        assert message in tools.error_of("tar-prepare", "--num-jobs=1", *arguments.split(), runner=tools.call)
    assert tools.snapshot(".") == before


def test_the_wizard_on_a_terminal(folders):
    command, arguments = str(tools.ROOT / "bin" / "tar-prepare"), ["data/old", "data/base", "data/new"]
    wizard = tools.peer("pexpect").spawn(command, arguments, env=tools.environment(), encoding="utf-8", timeout=120)
    for question, answer in [
        (r"3\. data/new: 2 samples.*Primary source.*\[1\]: ", "7"),
        (r"not in the range.*\[1\]: ", "2"),
        (r"lacks 1: b.*fields of data/old.*\[-\]: ", ""),
        (r"cls comes from both.*\[new\]: ", "a b"),
        (r"only letters.*\[new\]: ", ""),
        (r"lacks a key.*\[none\]: ", "skip"),
    ]:
        wizard.expect(question)
        wizard.sendline(answer)
    assert "read it as tar:dataset.json" in wizard.read() and wizard.wait() == 0
    assert read("tar:dataset.json") == SAVED


def test_version_1_of_the_footer_and_of_the_saved_join_stays_readable(monkeypatch):
    shutil.copytree(FROZEN, "old")
    for source in json.loads(Path("old/dataset.json").read_text())["sources"]:
        for shard in source["shards"]:
            os.utime(f"old/{shard['path']}", ns=(0, shard["mtime_ns"]))
    monkeypatch.setattr(archive, "scan", None)  # The footer and the index must serve.
    samples = [{"__key__": "a.1", "txt": "one"}, {"__key__": "é", "txt": "two"}]
    assert read("tar:old/dataset.json") == [{**samples[0], "gt.cls": None}, {**samples[1], "gt.cls": 2}]
    write("tar:new.tar", samples)
    assert Path("new.tar").read_bytes() == Path("old/ours.tar").read_bytes()


def test_the_recipe():
    tools.copy_recipes("join")
    os.symlink(tools.ROOT / "bin", "bin")
    before, after = tools.run(["egs/join/run.sh"]).stdout.decode().split("Stage 4")
    assert "samples/sample_0005 (no label) pgm features.npy json\n" in before
    assert "samples/sample_0005 bright pgm json features.npy deltas.npy\n" in after
    assert ("Energon's batch: dark bright bright bright\n" in after) == tools.installed("megatron")
    assert tools.run(["egs/join/run.sh", "--stage", "4"]).stdout.decode() == "== Stage 4" + after
