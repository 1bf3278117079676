import gzip
import io
import os
import pickle
import random
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import tools
from tars import keys, make_tar, read, texts, write

import kaldi_shar as kaldi
from kaldi_shar import KaldiSharError, KaldiSharWarning
from kaldi_shar.formats.tar.read import column
from kaldi_shar.sets.key_index import KeyIndex, Seen
from kaldi_shar.streams.spans import Span

LONG = "d" * 90 + "/" + "é" * 30


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["sample.tgz", "mpdata.tar", "compressed.tar"])
def test_webdataset_test_files_read_as_in_webdataset(name):
    path = str(tools.shared(f"webdataset/testdata/{name}"))
    theirs = tools.peer("webdataset").WebDataset(path, shardshuffle=False)
    expected = [{k: v for k, v in sample.items() if k not in ("__url__", "__local_path__")} for sample in theirs]
    assert read(f"tar:{path}", decode=False) == expected
    assert kaldi.SampleReader(f"tar:{path}", decode=False)[expected[-1]["__key__"]] == expected[-1]


def test_what_webdataset_writes_is_decoded():
    torch = tools.peer("torch")
    with tools.peer("webdataset").TarWriter("w.tar") as writer:
        fields = {"cls": 7, "txt": "né\n", "json": {"a": [1]}, "x.npy": np.arange(3), "pth": torch.ones(2)}
        writer.write({"__key__": LONG, **fields, "txt.gz": "zip", "pyd": {"a": 1}, "jpg": b"\xff\xd8"})
    (sample,) = read("tar:w.tar")
    assert sample.pop("x.npy").tolist() == [0, 1, 2] and sample.pop("pth").tolist() == [1, 1]
    assert pickle.loads(sample.pop("pyd")) == {"a": 1}
    assert sample == {"__key__": LONG, "cls": 7, "txt": "né\n", "json": {"a": [1]}, "txt.gz": "zip", "jpg": b"\xff\xd8"}
    (sample,) = read("tar:w.tar", fields=["jpg", "cls", "txt.gz"], decoders={"jpg": len, "txt": bytes.upper})
    assert sample == {"__key__": LONG, "cls": 7, "jpg": 2, "txt.gz": b"ZIP"}


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled():
    tools.peer("torch").save(MakesFolder(), buffer := io.BytesIO())
    make_tar("a.tar", {"a.pt": buffer.getvalue(), "b.npy": npy(np.array([MakesFolder()])), "c.pkl": b"x"})
    reader = kaldi.SampleReader("tar:a.tar")
    for key, message in ("a", "key a, field pt: torch cannot load"), ("b", "holds a pickle"):
        with pytest.raises(KaldiSharError, match=message):
            reader[key]
    assert reader["c"]["pkl"] == b"x" and not os.path.exists("unpickled")


@pytest.mark.parametrize("format", ["gnu", "posix", "ustar"])
def test_gnu_tar_with_untidy_members(format):
    files = {f"{LONG}.txt": "long", "a.TXT": "1", "b.txt": "2", "a.Big.JSON": "3", ".DS_Store": "", "._a.txt": ""}
    for name, text in files.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(text)
    os.link("in/b.txt", "in/c.txt")
    names = [f"./{name}" for name in [*files, "c.txt"]]
    tools.run([tools.program("tar"), "-C", "in", f"--format={format}", "-cf", "a.tar", *names])
    assert read("tar:a.tar") == [
        {"__key__": LONG, "txt": "long"},
        {"__key__": "a", "txt": "1", "Big.json": 3},
        {"__key__": "b", "txt": "2"},
        {"__key__": "c", "txt": "2"},
    ]


def test_every_form_of_name():
    samples = texts(12)
    for number, sample in enumerate(samples):
        make_tar(f"d, é/s-{number}.tar", {f"k{number}.txt": sample["txt"]})
        make_tar(f"z/s-{number:03}.tgz", {f"k{number}.txt": sample["txt"]})
    os.mkdir("z/log")
    for name in ("z/.DS_Store", "z/._s-000.tgz", "z/README", "z/log/old.tar"):
        Path(name).write_text("junk")
    folder = r"d\, é"
    for name in [
        *(folder + rest for rest in ("", "/", "/s-{0..11}.tar", "/s-*.tar", "/s-%d.tar", "/*")),
        *("z", "z/s-{000..011}.tgz", "z/s-%03d.tgz", "z/s-00?.tgz::z/s-0{10,11}.tgz", "[z]/*.tgz"),
        "pipe:cat z/s-{000..011}.tgz",
    ]:
        assert read(f"tar:{name}") == samples, name
        assert kaldi.SampleReader(f"tar:{name}")["k10"] == samples[10], name
    assert read("tar:cat z/s-003.tgz |") == samples[3:4]
    os.remove("z/s-004.tgz")
    for name, message in {
        "z/s-{000..011}.tgz": "cannot read z/s-004.tgz",
        "z/s-%03d.tgz": "lacks the shard s-004.tgz",
        "z/*.zip": "no tar matches",
        ".": "no tar shards",
        "z/README": "not a tar",
        "cat z/s-000.tgz; exit 3 |": "exit status 3",
        "z/s-000.tgz::z/s-000.tgz": "key k0: this key is there twice",
    }.items():
        with pytest.raises(KaldiSharError, match=message):
            read(f"tar:{name}")


def test_standard_input_and_fifo():
    make_tar("a.tgz", {"a.txt": "x y"})
    result = tools.shell("copy-text tar:- tar:- <a.tgz | copy-text tar:- ark:-; copy-text tar:<(cat a.tgz) ark:-")
    assert result.stdout == b"a x y \n" * 2


def test_wenet_splits_at_the_last_dot():
    make_tar("a.tar", {"sp0.9-u1.txt": "a", "sp0.9-u1.cls": "1", "sp0.9-u2.txt": "b"})
    expected = [{"__key__": "sp0.9-u1", "txt": "a", "cls": 1}, {"__key__": "sp0.9-u2", "txt": "b"}]
    assert read("tar,split=last:a.tar") == expected


@pytest.mark.parametrize("small", [2, 100])
def test_scattered_members_are_regrouped_or_reported(small, monkeypatch):
    monkeypatch.setattr(column, "_SMALL_SHARD", small)
    members = [("a.txt", "1"), ("b.txt", "2"), ("a.cls", "3")]
    make_tar("a.tar", members)
    assert read("tar:a.tar") == [{"__key__": "a", "txt": "1", "cls": 3}, {"__key__": "b", "txt": "2"}]
    with pytest.raises(KaldiSharError, match="key a: this key came earlier"):
        read("tar:cat a.tar |")
    make_tar("d/0.tar", members[:1])
    make_tar("d/1.tar", members[2:])
    for use in (lambda reader: next(iter(reader)), len, lambda reader: reader["a"]):
        with pytest.raises(KaldiSharError, match=r"d/1\.tar, key a: this key came earlier"):
            use(kaldi.SampleReader("tar:d"))
    for twice in ([*members[:2], members[0]], [members[0], *members[:2]]):
        make_tar("a.tar", twice)
        with pytest.raises(KaldiSharError, match="key a: it has the field txt twice"):
            read("tar:a.tar")
        with pytest.warns(KaldiSharWarning):
            assert keys("tar,p:a.tar") == ["b"]


def test_a_member_with_no_field_is_reported():
    make_tar("a.tar", {"README": "", "a.txt": "1"})
    with pytest.warns(KaldiSharWarning, match="left out 1 member.*README"):
        assert keys("tar:a.tar") == ["a"]


def test_which_field_a_table_reads():
    one, two = np.ones((1, 2), "f"), np.full((1, 2), 2, "f")
    members = {"json": "{}", "txt": "a b", "cls": "4", "ali.npy": npy(np.arange(2)), "x.npy": npy(one)}
    make_tar("a.tar", {f"k.{suffix}": data for suffix, data in members.items()})
    make_tar("b.tar", {"k.y.npy": npy(two)})
    make_tar("c.tar", {"k.features.npy.gz": gzip.compress(npy(two * 2))})
    for reader, spec, expected in [
        (kaldi.SequentialMatrixReader, "tar:a.tar", one),
        (kaldi.SequentialMatrixReader, "tar:cat a.tar |", one),
        (kaldi.SequentialMatrixReader, "tar,field=y:a.tar,b.tar", two),
        (kaldi.SequentialMatrixReader, "tar,field=y.npy:a.tar,b.tar", two),
        (kaldi.SequentialMatrixReader, "tar,field=npy:b.tar", two),
        (kaldi.SequentialMatrixReader, "tar,field=new:a.tar,new=b.tar", two),
        (kaldi.SequentialMatrixReader, "tar:a.tar,b.tar,c.tar", two * 2),
        (kaldi.SequentialIntVectorReader, "tar:a.tar", [0, 1]),
        (kaldi.SequentialTokenVectorReader, "tar:a.tar", ["a", "b"]),
        (kaldi.SequentialIntReader, "tar:a.tar", 4),
    ]:
        assert np.array_equal(dict(reader(spec))["k"], expected), spec
    for reader, spec, message in [
        (kaldi.SequentialMatrixReader, "tar:a.tar,b.tar", "several fields could be a matrix.*x.npy, y.npy"),
        (kaldi.SequentialMatrixReader, "tar,field=z:a.tar", "no field z"),
        (kaldi.SequentialMatrixReader, "tar,field=z:cat a.tar |", "no field z"),
        (kaldi.SequentialWaveReader, "tar:a.tar", "no field holds audio"),
    ]:
        with pytest.raises(KaldiSharError, match=message):
            list(reader(spec))


def test_a_table_never_changes_field_midway():
    make_tar("a.tar", {"a.x.npy": npy(np.ones((1, 1), "f")), "b.features.npy": npy(np.zeros((1, 1), "f"))})
    assert [key for key, _ in kaldi.SequentialMatrixReader("tar,split=first:a.tar")] == ["b"]
    with pytest.raises(KaldiSharError, match="several fields"):
        list(kaldi.SequentialMatrixReader("tar,split=first:cat a.tar |"))


def test_sorted_order_and_jobs():
    write("tar,shard-size=4:d/", texts(11))
    stored = [f"k{number}" for number in range(11)]
    assert keys("tar,s:d") == sorted(stored)
    assert [keys(f"tar,job={job}/3:d") for job in (1, 2, 3)] == [stored[:3], stored[3:7], stored[7:]]
    reader = kaldi.SampleReader("tar,s,job=3/3:d")
    assert reader.keys() == ["k10", "k7", "k8", "k9"] and len(reader) == 4 and "k7" in reader and "k6" not in reader
    with pytest.raises(KaldiSharError, match="job= must count"):
        read("tar,job=1/2:cat d/*.tar |")
    with pytest.raises(KaldiSharError, match="key k10: it comes after k9"):
        list(kaldi.SequentialTokenVectorReader("tar,s:cat d/*.tar |"))


def test_look_ups_pickle_fork_and_read_only_what_they_need(monkeypatch):
    samples = [{**sample, "__key__": f"s.{n}", "jpg": bytes(100)} for n, sample in enumerate(texts(40))]
    write("tar,shard-size=4:d/", samples)
    with monkeypatch.context() as patch:
        patch.setattr(column, "Index", None)
        assert kaldi.RandomAccessTokenReader("tar:d")["s.3"] == "w3"
    sizes, real = [], Span.read
    monkeypatch.setattr(Span, "read", lambda span: sizes.append(span.size) or real(span))
    reader = kaldi.SampleReader("tar:d", fields=["txt"])
    for n in range(39, 9, -1):  # The first few search the footers, and the rest use an index.
        assert reader[f"s.{n}"] == {"__key__": f"s.{n}", "txt": f"w{n}"}
    assert sizes == [3] * 30
    with pytest.raises(KeyError, match="no key 'x'"):
        reader["x"]
    assert pickle.loads(pickle.dumps(reader))["s.1"]["txt"] == "w1"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Other tests have left threads.
        child = os.fork()
    if not child:
        try:
            os._exit(reader["s.2"]["txt"] != "w2")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    with pytest.raises(TypeError, match="cannot count"):
        len(kaldi.SampleReader("tar:cat d/*.tar |"))


def test_a_shard_that_is_replaced_under_a_reader_is_noticed():
    write("tar,shard-size=2:d/", texts(6))
    samples = iter(kaldi.SampleReader("tar:d"))
    next(samples)
    write("tar,shard-size=2:d/", texts(6, "new"))
    with pytest.raises(KaldiSharError, match="was replaced"):
        list(samples)


SMALL = [{"__key__": key, "txt": key * 3, "cls": 5} for key in "ab"]


def outcome(spec):
    """The samples before any error, and whether there was one."""
    found = []
    try:
        for sample in kaldi.SampleReader(spec):
            found.append(sample)  # noqa: PERF402 - those before the error are kept
    except KaldiSharError:
        return found, True
    return found, False


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_a_tar_cut_at_any_byte_is_whole_or_an_error(name):
    write(f"tar:{name}", SMALL)
    size = os.path.getsize(name)
    for length in range(size, -1, -1):
        os.truncate(name, length)
        found, failed = outcome(f"tar:{name}")
        assert found == (SMALL[: len(found)] if failed else SMALL), length
        assert failed == (length < (size if name == "a.tgz" else size - 512)), length


def test_flipped_bits_give_the_right_data_or_an_error():
    write("tar:a.tar", SMALL)
    whole, rng = Path("a.tar").read_bytes(), random.Random(1)
    in_payloads = [512, 513, 514, 1536, 2560, 3584]
    for at in [*in_payloads, *range(len(whole) - 512, len(whole), 3), *rng.sample(range(len(whole)), 500)]:
        Path("a.tar").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        found, failed = outcome("tar:a.tar")
        assert found == (SMALL[: len(found)] if failed else SMALL), at
        if at in in_payloads:
            assert failed and outcome("tar:cat a.tar |")[1]


def test_p_skips_damage_and_counts_it():
    write("tar,shard-size=3:d/", [{**sample, "cls": 1} for sample in texts(9)])
    first = Path("d/shard-000000.tar")
    first.write_bytes(first.read_bytes().replace(b"w1", b"w!"))
    os.truncate("d/shard-000001.tar", 5 * 512 * 2)  # Between the two members of k5.
    with pytest.warns(KaldiSharWarning) as caught:
        assert keys("tar,p:d") == ["k0", "k2", "k3", "k4", "k6", "k7", "k8"]
    assert "Skipped 2 bad items" in str(caught[-1].message)


def test_a_header_that_claims_too_much_is_refused():
    header = tarfile.TarInfo("a.txt")
    header.size = 1 << 50
    Path("a.tar").write_bytes(header.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    for spec in ("tar:a.tar", "tar:cat a.tar |"):
        with pytest.raises(KaldiSharError, match=str(1 << 50)):
            read(spec)


def test_compact_key_sets_agree_with_a_dict():
    rng = random.Random(2)
    seen, numbering, model = Seen(), KeyIndex(), {}
    for key in (f"é{rng.randrange(20000)}" for _ in range(30000)):
        assert numbering.get(key) == model.get(key)
        assert seen.add(key) == (key not in model)
        assert numbering.add(key) == model.setdefault(key, len(model))
    assert [numbering[number] for number in range(len(numbering))] == list(model)


@pytest.mark.parametrize("piece", [7, 64, 1000])
def test_a_huge_tars_footer_is_read_in_pieces(piece, monkeypatch):
    samples = [{"__key__": f"é{at}" * (1 + at % 9), "txt": f"word {at}", "cls": at} for at in range(200)]
    with kaldi.SampleWriter("tar:x.tar") as writer:
        for sample in samples:
            writer.write(sample)
    monkeypatch.setattr("kaldi_shar.streams.tar.footer._PIECE", piece)
    assert list(kaldi.SampleReader("tar:x.tar")) == samples
    assert all(kaldi.SampleReader("tar:x.tar")[sample["__key__"]] == sample for sample in samples[::7])
    whole = Path("x.tar").read_bytes()
    Path("x.tar").write_bytes(whole.replace(b"word 150", b"ward 150"))
    with pytest.raises(kaldi.KaldiSharError, match="CRC-32"):
        list(kaldi.SampleReader("tar:x.tar"))
    at = whole.rindex(b"150.txt")  # A damaged footer is not believed, and the headers are read instead.
    Path("x.tar").write_bytes(whole[:at] + b"9" + whole[at + 1 :])
    assert list(kaldi.SampleReader("tar:x.tar")) == samples
