import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tools
from answers import kaldi_answer
from faults import fail_at
from tars import keys, make_tar, members_of, read, texts, write

import kaldi_shar as kaldi
from kaldi_shar import KaldiSharError, KaldiSharWarning
from kaldi_shar.streams import locks

AWKWARD = ["sp0.9-u1", "sp0.9-u2", "v1.0/a.b", "日本語", "50%2E", ".hidden", "log/a", "x" * 150, "é/" * 60 + "z"]
WAVE = kaldi.Wave(np.arange(-400, 400), 8000)


def test_awkward_keys_survive_here_and_in_webdataset_and_gnu_tar():
    samples = [{"__key__": key, "txt": key, "a.npy": np.arange(n), "cls": n} for n, key in enumerate(AWKWARD)]
    write("tar,shard-size=5:d/", samples)
    assert [(sample["__key__"], sample["txt"]) for sample in read("tar:d")] == [(key, key) for key in AWKWARD]
    theirs = tools.peer("webdataset").WebDataset("d/shard-{000000..000001}.tar", shardshuffle=False).decode()
    assert [(s["txt"], s["cls"], len(s["a.npy"])) for s in theirs] == [(k, n, n) for n, k in enumerate(AWKWARD)]
    result = tools.run([tools.program("tar"), "-xOf", "d/shard-000001.tar", "x" * 150 + ".txt"])
    assert (result.stdout, result.stderr) == (b"x" * 150, "")
    write("tar,split=last:w.tar", [{"__key__": key, "txt": ""} for key in AWKWARD])
    assert keys("tar,split=last:w.tar") == AWKWARD and "sp0.9-u1.txt" in members_of("w.tar")


def test_energon_prepares_and_loads_our_shards():
    energon = tools.peer("megatron.energon")
    from click.testing import CliRunner
    from megatron.energon.tools.prepare import command

    write("tar,shard-size=4:d/", [{"__key__": key, "txt": key} for key in AWKWARD])
    options = ["--non-interactive", "--split-ratio", "1,0,0", "--num-workers", "1", "--sample-type", "TextSample"]
    result = CliRunner().invoke(command, [os.path.abspath("d"), *options, "--field-map", '{"text":"txt"}'])
    assert result.exit_code == 0, result.output
    config = energon.WorkerConfig(rank=0, world_size=1, num_workers=0)
    dataset = energon.get_val_dataset(os.path.abspath("d"), split_part="train", batch_size=1, worker_config=config)
    assert sorted(batch.text[0] for batch in energon.get_loader(dataset)) == sorted(AWKWARD)


@pytest.mark.parametrize("target", ["a.tar", "d/"])
def test_kaldi_reads_members_through_the_scp(target):
    Path("in.ark").write_text("a.1 [ 1 2\n 3 4 ]\nb [ 5 6 ]\n")
    tools.call("copy-feats", "ark:in.ark", f"tar,scp,codec=kaldi,shard-size=1:{target},a.scp")
    expected = kaldi_answer("copy-feats", "ark:in.ark", "ark:-").stdout
    assert kaldi_answer("copy-feats", "scp:a.scp", "ark:-").stdout == expected
    assert tools.call("copy-feats", f"tar:{target}", "ark:-").stdout == expected
    tools.call("copy-feats", "ark:in.ark", f"tar,scp,mode=replace:{target},a.scp")
    assert tools.call("copy-feats", "scp:a.scp", "ark:-").stdout == expected


def test_every_form_of_target():
    for spec, files in {
        "tar,shard-size=2:out/a.tar": {"a.tar": 3},
        "tar:out/a.tar.gz": {"a.tar.gz": 3},
        "tar:| cat >out/a.tar": {"a.tar": 3},
        "tar:pipe:gzip >out/a.tgz": {"a.tgz": 3},
        "tar,shard-size=2:out": {"shard-000000.tar": 2, "shard-000001.tar": 1},
        "tar,shard-size=0:out/": {"shard-000000.tar": 3},
        "tar,shard-size=2:out/s%d.tgz": {"s0.tgz": 2, "s1.tgz": 1},
        "tar,shard-size=3:out/s-%03d.tar": {"s-000.tar": 3},
    }.items():
        os.mkdir("out")
        write(spec, texts(3))
        first = tools.snapshot("out")
        write(spec, texts(3))
        assert tools.snapshot("out") == first, spec
        assert {name: len(members_of(f"out/{name}")) for name in os.listdir("out")} == files, spec
        assert read("tar:out") == texts(3)
        shutil.rmtree("out")
    write("tar:empty/", [])
    assert read("tar:empty") == []


def test_values_are_stored_by_extension_or_by_type():
    torch = tools.peer("torch")
    matrix = np.ones((2, 3), np.float32)
    plain = {"json": {"a": None}, "txt.gz": "é", "jpg": b"\xff", "cls": -3, "flac": WAVE}
    more = {"text": "hi", "name": "x", "score": 0.5, "audio": WAVE, "m": matrix, "llc": matrix, "f.pt": torch.ones(1)}
    write("tar:a.tar", [{"__key__": "k", "__url__": "u", "gone": None, **plain, **more}])
    (sample,) = read("tar:a.tar")
    assert members_of("a.tar")["k.flac"].startswith(b"fLaC") and sample.pop("f.pt").tolist() == [1]
    assert np.array_equal(sample.pop("m.npy"), matrix) and np.allclose(sample.pop("llc"), matrix, atol=1 / 64)
    assert sample == {"__key__": "k", **plain, "text": "hi", "name.txt": "x", "score.json": 0.5, "audio.wav": WAVE}


def test_samples_to_and_from_shar():
    features = np.ones((10, 3), np.float32)
    sample = {"__key__": "a.1", "recording": WAVE, "text": "hi there", "speaker": "s", "meta": {"n": 1}}
    write("shar:set/", [{**sample, "features": features}, {"__key__": "b", "recording": WAVE}])
    cut = next(iter(tools.peer("lhotse").CutSet.from_shar(in_dir="set")))
    assert (cut.id, cut.supervisions[0].text, cut.meta, cut.load_audio().shape) == (
        "a.1",
        "hi there",
        {"n": 1},
        (1, 800),
    )
    first, second = read("shar:set/")
    assert np.array_equal(first.pop("features"), features)
    assert (first, second) == (sample, {"__key__": "b", "recording": WAVE})
    reader = kaldi.SampleReader("shar:set/", fields=["text", "recording"], decode=False)
    assert len(reader) == 2 and "c" not in reader and reader["a.1"]["recording"].startswith(b"fLaC")
    assert reader["a.1"].keys() == {"__key__", "text", "recording"} and keys("shar,job=2/2:set") == ["b"]
    with pytest.raises(KaldiSharError, match="no field txt; choose from"):
        read("shar:set", fields=["txt"])


def test_a_refused_sample_leaves_the_writer_usable():
    with kaldi.SampleWriter("tar:a.tar") as writer:
        writer["a"] = {"txt": "1"}
        for key, fields, message in [
            ("a", {"txt": "2"}, "twice"),
            ("../b", {"txt": "2"}, "plain relative path"),
            ("/b", {"txt": "2"}, "plain relative path"),
            ("b", {"x/../../y": b"2"}, "cannot end a member's name"),
            ("b", {"txt": 2}, "key b, field txt: text is a str"),
            ("b", {"jpg": np.ones(2)}, "give the file's bytes"),
            ("b", {"llc": np.array([np.nan])}, "NaN"),
            ("b", {"x": "1", "x.txt": "2"}, "also stored as x.txt"),
            ("b", {}, "no fields"),
        ]:
            with pytest.raises(KaldiSharError, match=message):
                writer[key] = fields
        writer["b"] = {"txt": "3"}
    assert members_of("a.tar") == {"a.txt": b"1", "b.txt": b"3"}


def test_a_folder_is_rewritten_only_if_it_holds_the_same_work():
    write("tar,shard-size=1:d/", texts(3))
    write("tar,shard-size=1:d/", texts(2, "new"))
    assert len(os.listdir("d")) == 2 and read("tar:d") == texts(2, "new")
    make_tar("foreign/a.tar", {"a.txt": ""})
    write("tar:both/", [{"__key__": "a", "txt": "", "cls": 1}])
    write("tar:notes/", texts(1))
    Path("notes/README").touch()
    before = tools.snapshot(".")
    for spec, samples, message in [
        ("tar:d/", texts(1, field="json"), r"field\(s\) txt, not json.*mode=replace"),
        ("tar:d/", [], "txt, not none"),
        ("tar:both/", texts(1), "cls, txt, not txt"),
        ("tar:foreign/", texts(1), "a.tar, which kaldi-shar did not write"),
        ("tar:notes/", texts(1), "other files .README"),
        ("tar,scp:z.tgz,z.scp", texts(1), "compressed z.tgz"),
        ("tar,mode=replace:d/,d/", texts(1), "holds the shards that are joined"),
        ("tar:d/,new/", texts(3), "key k2: d/ lacks this key"),
        ("tar:d/,new/", texts(1) * 2, "twice"),
    ]:
        with pytest.raises(KaldiSharError, match=message):
            write(spec, samples)
        assert tools.snapshot(".") == before and not os.path.exists("new"), spec
    for folder, left in ("foreign", []), ("notes", ["README"]):
        write(f"tar,mode=replace:{folder}/", texts(1, field="json"))
        assert sorted(os.listdir(folder)) == [*left, "shard-000000.tar"]


def test_a_column_has_the_names_and_order_of_its_base():
    make_tar("base/x.tar", {"k2.jpg": "", "k0.jpg": "", "k3.jpg": ""})
    make_tar("base/y.tar", {"other.jpg": ""})
    make_tar("base/z.tgz", {"k1.jpg": ""})
    before = tools.snapshot("base")
    with pytest.warns(KaldiSharWarning) as caught:
        write("tar,p:base/,new", texts(5))
    assert "Skipped 1 bad item" in str(caught[-1].message) and tools.snapshot("base") == before
    assert {name: list(members_of(f"new/{name}").items()) for name in os.listdir("new")} == {
        "x.tar": [("k2.txt", b"w2"), ("k0.txt", b"w0"), ("k3.txt", b"w3")],
        "y.tar": [],
        "z.tgz": [("k1.txt", b"w1")],
    }


def test_writers_do_not_interleave(monkeypatch):
    monkeypatch.setattr(locks, "GRACE", 0.1)
    with kaldi.SampleWriter("tar:d/a-%d.tar") as writer:
        writer["a"] = {"txt": ""}
        with pytest.raises(KaldiSharError, match="another process is writing"):
            kaldi.SampleWriter("tar:d/a-%d.tar")
        write("tar:d/b-%d.tar", texts(1))
    assert keys("tar:d") == ["a", "k0"]


@pytest.mark.parametrize("target", ["a.tar", "d/", "d/s-%d.tar", "| cat >a.tar"])
def test_an_exception_discards_the_work(target):
    write(f"tar:{target}", texts(2))
    before = tools.snapshot(".")
    with pytest.raises(ZeroDivisionError):
        write(f"tar,shard-size=1:{target}", ({"__key__": f"n{n}", "txt": str(1 / n)} for n in (2, 1, 0)))
    if target.startswith("|"):
        with pytest.raises(KaldiSharError, match="no end marker"):
            read("tar:a.tar")
    else:
        assert tools.snapshot(".") == before


def test_the_working_directory_may_change(monkeypatch):
    write("tar,shard-size=1:d/", texts(3))
    reader = kaldi.SampleReader("tar:d")
    with kaldi.SampleWriter("tar:e/") as writer:
        monkeypatch.chdir("d")
        for sample in reader:
            writer.write(sample)
    assert read("tar:../e") == texts(3)


def test_a_folder_can_be_copied_onto_itself():
    write("tar,shard-size=1:d/", texts(3))
    tools.call("copy-text", "tar:d/", "tar,shard-size=2:d/")
    assert read("tar:d") == texts(3) and len(os.listdir("d")) == 2


def stopped_at(step, kill, work):
    """Do the work in a child that dies, or meets a full disk, at one system call. False if it never got that far."""
    outcome = fail_at(step, kill, work, errno.ENOSPC)
    assert outcome != "crashed", "an error that is not ours"
    return outcome != "untouched"


@pytest.mark.parametrize("kill", [True, False])
@pytest.mark.parametrize(("old", "new"), [(3, 2), (2, 3), (0, 2)])
def test_a_stop_at_any_step_leaves_the_old_shards_or_the_new(old, new, kill):
    spec, seen = "tar,scp,shard-size=1:d/,d.scp", set()
    for step in itertools.count():
        if old:
            write(spec, texts(old, "old"))
        if not stopped_at(step, kill, lambda: write(spec, texts(new))):
            break
        for name in ("d", "d/*.tar", "d/shard-%06d.tar"):
            try:
                found = read(f"tar:{name}")
            except FileNotFoundError:
                found = []
            assert found in (texts(old, "old"), texts(new)), (step, name)
            seen.add(len(found))
        if os.path.exists("d.scp"):
            assert dict(kaldi.SequentialTokenReader("scp:d.scp")) == {s["__key__"]: s["txt"] for s in found}
        write("tar,scp:d/shard-%05d.tar,d.scp" if step % 2 else spec, texts(1))
        assert not list(Path().rglob(".*"))
        assert step % 2 or read("tar:d") == texts(1)
        shutil.rmtree("d")
        os.remove("d.scp")
    assert seen == {old, new}
