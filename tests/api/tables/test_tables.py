"""The Python table classes over archives and scripts."""

import multiprocessing
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sample_values import MATRIX, SAMPLES
from tools import call, ours, python

import kaldi_shar as kaldi


def equal(one, other):
    return np.array_equal(one, other) and one.dtype == other.dtype if hasattr(other, "dtype") else one == other


def write_large(count):
    with kaldi.MatrixWriter("ark,scp:big.ark,big.scp") as writer:
        for number in range(count):
            writer[f"k{number:03}"] = np.full((1000, 50), number, np.float32)


def test_tutorial(capsys):
    writer = kaldi.IntVectorWriter("ark,scp:ali.ark,ali.scp")
    writer.Write(key="foo", value=[1, 2, 3])
    writer.Write("bar", [10, 20])
    writer.Close()
    for key, value in kaldi.SequentialIntVectorReader("scp:ali.scp"):
        print(key, value)
    with kaldi.RandomAccessIntVectorReader("scp:ali.scp") as r:
        print(r["bar"], "foo" in r)
    m = kaldi.FloatMatrix(2, 2)
    m[0, 0] = 10
    m[1, 1] = 20
    for binary in (True, False):
        kaldi.write_mat(m, "lda.mat", binary=binary)
        print(kaldi.read_mat("lda.mat"))
    assert capsys.readouterr().out == "foo [1, 2, 3]\nbar [10, 20]\n[10, 20] True\n" + " [\n  10 0 \n  0 20 ]\n\n" * 2
    result = ours("copy-int-vector", "scp:ali.scp", "ark,t:-")
    assert result.stdout == b"foo 1 2 3 \nbar 10 20 \n"
    assert result.stderr.endswith(") Copied 2 vectors of int32.\n")


@pytest.mark.parametrize("name", SAMPLES)
def test_every_class_in_every_mode(name):
    sources = ["ark:a", "scp:s", "ark,bg:a", "scp,p:s", "ark,o:a", "ark,s:a", "ark,s,cs:a", "scp,s,cs:s"]
    for form in ("b",) if name == "Wave" else ("b", "t"):
        with getattr(kaldi, f"{name}Writer")(f"ark,{form},scp:a,s") as writer:
            writer["a"] = writer["c"] = SAMPLES[name]
        for source in [*sources, "ark:cat a |", "ark,s,cs:cat a |", "scp:cat s |"]:
            with getattr(kaldi, f"Sequential{name}Reader")(source) as reader:
                items = list(reader)
            assert [(key, equal(value, SAMPLES[name])) for key, value in items] == [("a", True), ("c", True)]
            with getattr(kaldi, f"RandomAccess{name}Reader")(source) as reader:
                assert equal(reader["a"], SAMPLES[name]) and equal(reader.Value("a"), SAMPLES[name])
                assert "b" not in reader and reader.HasKey("c") and equal(reader["c"], SAMPLES[name])
                with pytest.raises(KeyError, match="has no key 'd'"):
                    reader["d"]


def test_stepping_and_closing():
    Path("a").write_text("x 1\ny 2\n")
    reader, seen = kaldi.SequentialIntReader("ark:a"), []
    while not reader.Done():
        seen.append((reader.Key(), reader.Value()))
        reader.Next()
    assert seen == [("x", 1), ("y", 2)]
    with pytest.raises(ValueError, match="no more items"):
        reader.Key()
    assert reader.Close()
    with pytest.raises(ValueError, match="is closed"):
        reader.Done()


def test_values_are_writable_and_outlive_their_reader():
    write_large(3)
    with kaldi.SequentialMatrixReader("ark:big.ark") as reader:
        values = [value for _, value in reader]
    os.remove("big.ark")
    values[0][0, 0] = 9
    assert [value.numpy()[0, :2].tolist() for value in values] == [[9, 0], [1, 1], [2, 2]]
    assert type(values[0].numpy()) is type(values[0] + 1) is type(values[0] @ values[0].T) is np.ndarray
    assert str(kaldi.FloatVector(2)) == " [ 0 0 ]\n"


def test_int_vectors_as_lists_or_arrays():
    Path("a").write_text("x 1 2\n")
    assert kaldi.RandomAccessIntVectorReader("ark:a")["x"].numpy().dtype == np.int32
    assert equal(kaldi.RandomAccessIntVectorReader("ark:a", as_numpy=True)["x"], np.int32([1, 2]))


def test_any_memory_layout():
    wide = np.arange(24, dtype=np.float32).reshape(4, 6)
    layouts = {"a": np.asfortranarray(wide), "b": wide[::-2, 1::2], "c": wide.astype(">f4"), "d": wide.T}
    with kaldi.MatrixWriter("ark:a") as writer:
        for key, value in layouts.items():
            writer[key] = value
    assert all(np.array_equal(value, layouts[key]) for key, value in kaldi.SequentialMatrixReader("ark:a"))


@pytest.mark.parametrize(
    ("name", "key", "value", "error", "words"),
    [
        ("Matrix", "k", np.zeros((2, 2)), TypeError, r"key k: .*astype\(np.float32\)"),
        ("Matrix", "k", [[1.0]], TypeError, "np.asarray"),
        ("Matrix", "k", MATRIX[0], TypeError, "reshape"),
        ("IntVector", "k", [1.5], TypeError, "integers"),
        ("IntVector", "k", [2**31], ValueError, "int32"),
        ("TokenVector", "k", "two words", TypeError, r"text.split\(\)"),
        ("Token", "k", "two words", ValueError, "has a space"),
        ("Float", "k", 1e39, ValueError, "too large"),
        ("Int", "a key", 1, ValueError, "has a space"),
        ("Int", "", 1, ValueError, "is empty"),
        ("Int", 3, 1, TypeError, "str"),
        ("Wave", "k", MATRIX, TypeError, r"Wave\(data, sample_freq\)"),
    ],
)
def test_a_refused_value_leaves_the_writer_usable(name, key, value, error, words):
    with getattr(kaldi, f"{name}Writer")("ark:a") as writer:
        with pytest.raises(error, match=words) as caught:
            writer[key] = value
        writer["good"] = SAMPLES[name]
    assert isinstance(caught.value, kaldi.KaldiSharError)
    assert list(dict(getattr(kaldi, f"Sequential{name}Reader")("ark:a"))) == ["good"]


@pytest.mark.parametrize("source", ["ark,s,cs:cat big.ark |", "ark:big.ark", "ark:cat big.ark |", "scp:big.scp"])
def test_look_ups_do_not_keep_values(source):
    write_large(100)
    tracemalloc.start()
    with kaldi.RandomAccessMatrixReader(source) as reader:
        assert [reader[f"k{number:03}"][0, 0] for number in range(100)] == list(range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < os.path.getsize("big.ark") / 8


def test_length_and_keys_where_the_container_can_tell():
    Path("a").write_text("y 1\nx 2\n")
    reader = kaldi.RandomAccessIntReader("ark:a")
    assert (len(reader), reader.keys()) == (2, ["y", "x"])
    with kaldi.RandomAccessIntReader("ark:cat a |") as reader, pytest.raises(TypeError, match="cannot list"):
        len(reader)


@pytest.mark.parametrize(
    ("source", "text", "keys", "words"),
    [
        ("ark,s:a", "b 1\na 2\n", "a", "against the s option"),
        ("ark,s,p:cat a |", "b 1\na 2\n", "a", "against the s option"),
        ("ark,s,cs:a", "b 1\na 2\n", "a", "against the s option"),
        ("ark,s,cs:cat a |", "b 1\na 2\n", "a", "against the s option"),
        ("ark,s,cs:a", "a 1\nb 2\n", "ba", "against the cs option"),
        ("ark,o:a", "a 1\na 2\n", "a", "line 2, key a: this key is there twice"),
        ("scp:a", "a x\nb y\na z\n", "", r"line 3, key a \(and line 1\)"),
        ("scp,s:a", "b x\na y\n", "", "against the s option"),
    ],
)
def test_broken_promises_are_errors(source, text, keys, words):
    Path("a").write_text(text)
    with pytest.raises(ValueError, match=words), kaldi.RandomAccessIntReader(source) as reader:
        for key in keys:
            reader.HasKey(key)


def test_script_over_more_archives_than_may_be_open():
    for number in range(2000):
        Path(f"{number}.ark").write_text(f"k {number}\n")
    Path("all.scp").write_text("".join(f"k{number} {number}.ark:2\n" for number in range(2000)))
    python("""
import resource, kaldi_shar as kaldi
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
reader = kaldi.RandomAccessIntReader("scp:all.scp")
assert [reader[key] for key in reader] == list(range(2000))
assert [value for _, value in kaldi.SequentialIntReader("scp:all.scp")] == list(range(2000))
""")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("source", ["ark:big.ark", "scp:big.scp", "ark:cat big.ark |"])
def test_fork_and_pickle(source):
    write_large(8)

    def check(reader):
        assert [reader[f"k{number:03}"][-1, -1] for number in (7, 2, 5)] == [7, 2, 5]

    with kaldi.RandomAccessMatrixReader(source) as reader:
        reader["k000"]
        children = [multiprocessing.get_context("fork").Process(target=check, args=(reader,)) for _ in range(2)]
        for child in children:
            child.start()
        check(reader)
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0, 0]
        with pickle.loads(pickle.dumps(reader)) as copy:
            check(copy)


def test_jobs_split_a_script():
    Path("a").write_text("k 1\n")
    Path("s").write_text("".join(f"{key} a:2\n\n" for key in "vwxyz"))
    for name in ("s", "cat s |"):
        parts = ["".join(dict(kaldi.SequentialIntReader(f"scp,job={part}/3:{name}"))) for part in (1, 2, 3)]
        assert parts == ["v", "wx", "yz"]


def test_consecutive_ranges_run_their_command_once():
    kaldi.write_mat(MATRIX, "m")
    Path("s").write_text("a echo >>runs; cat m |[0:0]\nb echo >>runs; cat m |[1:1]\n")
    assert call("copy-feats", "scp:s", "ark,t:-").stdout == b"a  [\n  0 1 2 ]\nb  [\n  3 4 5 ]\n"
    assert Path("runs").read_text() == "\n"
