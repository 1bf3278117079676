"""Archives and scripts that are cut, untidy or absurdly large, and values that a codec would change."""

import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from sample_values import SAMPLES
from tools import call, error_of, ours, shell

import kaldi_shar as ks
from kaldi_shar.codecs import arrays
from kaldi_shar.codecs.record import Form, StoredRecord

TEXT_ONLY = ("Token", "TokenVector")
BRACKETED = ("Matrix", "Vector", "CompressedMatrix")


def read(name, source):
    with getattr(ks, f"Sequential{name.removeprefix('Compressed')}Reader")(source) as reader:
        return [(key, value.tolist() if hasattr(value, "tolist") else value) for key, value in reader]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, "b") for name in [*SAMPLES, "CompressedMatrix"] if name not in TEXT_ONLY),
        *((n, "t") for n in BRACKETED),
    ],
)
def test_archive_cut_at_every_byte(name, form):
    with getattr(ks, f"{name}Writer")(f"ark,{form},scp:a,s") as writer:
        writer["one"] = writer["two"] = SAMPLES[name.removeprefix("Compressed")]
    data, whole = Path("a").read_bytes(), read(name, "ark:a")
    ends = {0: [], len(data) // 2: whole[:1], len(data): whole}
    if form == "t":
        ends |= {end - 1: items for end, items in ends.items()}  # The last newline is optional.
    for size in range(len(data) + 1):
        Path("a").write_bytes(data[:size])
        if size in ends:
            assert read(name, "ark:a") == ends[size]
        else:
            with pytest.raises(ks.KaldiSharError, match=r"^a, .*truncated"):
                read(name, "ark:a")
        if ends.get(size) != whole:
            with pytest.raises(ks.KaldiSharError, match=r"^s, line"):
                read(name, "scp:s")


def test_cut_archive_from_a_pipe_never_looks_finished():
    with ks.VectorWriter("ark:a") as writer:
        writer["one"] = writer["two"] = np.ones(50000, np.float32)
    reader = ks.SequentialVectorReader("ark:head -c 300000 a |")
    assert next(reader)[0] == "one"
    for _ in range(2):
        with pytest.raises(ValueError, match=r"key two: .*truncated"):
            reader.Done()


def test_permissive_skips_and_counts():
    Path("a").write_text("a [ 1 ]\nb [ 1\n2 3 ]\nc [ 4 ]\n")
    Path("s").write_text("a a:2\nb a:10\nlone\nx absent\nc a:22\n")
    for source, count in (("ark,p:a", "1 bad item "), ("scp,p:s", "3 bad items")):
        result = call("copy-feats", source, "ark,t:-")
        assert result.stdout == b"a  [\n  1 ]\nc  [\n  4 ]\n" and f"Skipped {count}" in result.stderr
    with pytest.warns(ks.KaldiSharWarning), ks.RandomAccessMatrixReader("scp,p:s") as reader:
        assert reader.keys() == ["a", "c"] and "x" not in reader


UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: re.sub(r"(?m)^(\S+) ", "\\1\t", text),
    "spaces": lambda text: re.sub(r"(?m)^(\S+) ", r"  \1   ", text).replace("\n", " \t\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "no last newline": str.rstrip,
    "joined exports": lambda text: "\ufeff" + text.replace("\nz", "\r\n\r\n\ufeffz"),
}


@pytest.mark.parametrize("change", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize(
    ("name", "container", "text", "values"),
    [
        ("TokenVector", "ark", "é 你好 b\nnone\nz c\n", [["你好", "b"], [], ["c"]]),
        ("Token", "ark", "é ada\nz bob\n", ["ada", "bob"]),
        ("IntVector", "ark", "é 1 2\nnone\nz 3\n", [[1, 2], [], [3]]),
        ("Float", "ark", "é 0.5\nz 2\n", [0.5, 2]),
        ("Posterior", "ark", "é [ 1 0.5 ]\nz [ ]\n", [[[(1, 0.5)]], [[]]]),
        ("Vector", "ark", "é [ 1 2 ]\nz [ ]\n", [[1, 2], []]),
        ("Matrix", "ark", "é [\n1 2\n3 4 ]\nz [ 5 ]\n", [[[1, 2], [3, 4]], [[5]]]),
        ("Vector", "scp", "é my 文.ark:2\nz cat v |\n", [[1], [2]]),
    ],
)
def test_untidy_files_read_as_clean_ones(name, container, text, values, change):
    Path("my 文.ark").write_text("k [ 1 ]\n")
    Path("v").write_text("[ 2 ]\n")
    Path("table").write_bytes(change(text).encode())
    expected = list(zip(["é", *["none"] * (len(values) - 2), "z"], values, strict=True))
    assert read(name, f"{container}:table") == expected
    with getattr(ks, f"RandomAccess{name}Reader")(f"{container}:table") as reader:
        assert reader.keys() == [key for key, _ in expected]


def test_accents_and_cjk_under_the_c_locale():
    Path("文 é.TXT").write_text("né 你好 à \n")
    Path("s").write_text("né 文 é.TXT:4\n")
    for strict in ({}, {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}):
        ours("copy-text", "scp:s", "ark,scp:文,out.scp", env={"LC_ALL": "C", **strict})
        assert (Path("文").read_text(), Path("out.scp").read_text()) == ("né 你好 à \n", "né 文:4\n")


@pytest.mark.parametrize(
    ("name", "container", "data", "words"),
    [
        *(("TokenVector", "ark", "a b\n".encode(code), "line 1: .*UTF-16") for code in ("utf-16", "utf-16-le")),
        ("Matrix", "scp", "a b\n".encode("utf-16-be"), "line 1: .*UTF-16"),
        ("TokenVector", "ark", b"a b\rc d\r", "line 1, key a: .*carriage return"),
        ("Matrix", "ark", b"a [\r 1 2\r 3 4 ]\r", "line 1, key a: .*carriage return"),
        ("Matrix", "scp", b"a b\rc d\r", "line 1: .*carriage return"),
        ("Float", "ark", b"a 1.5\nb 2,5\n", "line 2, key b: .*comma"),
        ("Vector", "ark", b"a [ 1,5 ]\n", "line 1, key a: .*comma"),
        ("Float", "ark", b"utt duration\na 1.5\n", "line 1, key utt: .*header"),
        ("Matrix", "ark", gzip.compress(b"a [ 1 ]\n", mtime=0), ".*gunzip -c"),
    ],
)
def test_ambiguous_files_are_refused_with_the_cause(name, container, data, words):
    Path("table").write_bytes(data)
    with pytest.raises(ks.KaldiSharError, match=f"^table, {words}"):
        read(name, f"{container}:table")


def sized(*counts):
    return b"".join(struct.pack("<bi", 4, count) for count in counts)


def test_false_sizes_allocate_nothing():
    wave = b"RIFF\x24\0\0\xf0WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 8000, 16000, 2, 16) + b"data\0\0\0\xf0"
    claims = [
        ("copy-feats", b"\0BFM " + sized(2**31 - 1, 2**31 - 1)),
        ("copy-feats", b"\0BFM " + sized(30000, 30000)),
        ("copy-feats", b"\0BCM " + struct.pack("<ffii", 0, 1, 60000, 60000)),
        ("copy-feats", b"NPY\4\0\0\0\xf0"),
        ("copy-vector", b"\0BDV " + sized(2**28)),
        ("copy-int-vector", b"\0B" + sized(2**29)),
        ("copy-post", b"\0B" + sized(2**31 - 1, 2**28)),
        ("wav-copy", wave),
    ]
    script = "ulimit -v 600000\n"
    for number, (name, header) in enumerate(claims):
        Path(f"{number}.ark").write_bytes(b"k " + header + bytes(100))
        script += f"! {name} ark:{number}.ark ark:out\n! cat {number}.ark | {name} ark:- ark:out\n"
    errors = re.findall(r"^ERROR.*", shell(script).stderr, re.M)
    assert len(errors) == 2 * len(claims)
    assert [error for error in errors if not re.search("key k: .*(truncated|over the limit)", error)] == []


@pytest.mark.parametrize(
    ("limit", "source"),
    [("RECORD", "ark:a"), ("RECORD", "ark:cat a |"), ("KEY", "ark:a"), ("KEY", "scp:s"), ("LINE", "scp:s")],
)
def test_limits_are_named_and_adjustable(limit, source, monkeypatch):
    with ks.VectorWriter("ark,scp:a,s") as writer:
        writer["k" * 200] = np.ones(50, np.float32)
    monkeypatch.setenv(f"KALDI_SHAR_MAX_{limit}", "100")
    assert f"raise KALDI_SHAR_MAX_{limit}" in error_of("copy-vector", source, "ark:-", runner=call)
    monkeypatch.setenv(f"KALDI_SHAR_MAX_{limit}", "300")
    assert call("copy-vector", source, "ark:-").stdout == Path("a").read_bytes()


@pytest.mark.parametrize("spec", ["ark:a", "shar:set/", "tar:set/"])
@pytest.mark.parametrize("key", ["k" * 10, "é" * 5])
def test_a_writer_holds_the_bytes_of_a_key_to_the_limit(spec, key, monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_MAX_KEY", "10")
    with ks.VectorWriter(spec) as writer:
        with pytest.raises(ValueError, match=r"key of 11 bytes.*KALDI_SHAR_MAX_KEY"):
            writer[key + "k"] = np.ones(2, np.float32)
        writer[key] = np.ones(2, np.float32)
    monkeypatch.delenv("KALDI_SHAR_MAX_KEY")
    assert read("Vector", spec) == [(key, [1, 1])]


@pytest.mark.parametrize(
    ("source", "limit"),
    [("ark:yes | tr -d '\\n' |", "KEY"), ("scp:yes | tr -d '\\n' |", "LINE"), ("ark:echo k [; yes 1 |", "RECORD")],
)
def test_endless_input_meets_a_limit(source, limit, monkeypatch):
    monkeypatch.setenv(f"KALDI_SHAR_MAX_{limit}", "100000")
    assert f"KALDI_SHAR_MAX_{limit}" in error_of("copy-feats", source, "ark:-", runner=call)


def test_commands_in_scripts_can_be_refused(monkeypatch):
    Path("in.scp").write_text("a touch ran; echo 1 |\n")
    Path("out.scp").write_text("a | cat >ran\n")
    monkeypatch.setenv("KALDI_SHAR_NO_COMMANDS", "1")
    for arguments in (("scp:in.scp", "ark:-"), ("ark:echo a 1 |", "scp:out.scp")):
        assert "line 1, key a" in (error := error_of("copy-int-vector", *arguments, runner=call))
        assert "KALDI_SHAR_NO_COMMANDS" in error and not Path("ran").exists()
    monkeypatch.delenv("KALDI_SHAR_NO_COMMANDS")
    assert read("IntVector", "scp:in.scp") == [("a", [1])] and Path("ran").exists()


def through(form, values):
    item = arrays.MATRIX.convert(StoredRecord("k", "value", np.float32(values), "a"), form)
    return arrays.MATRIX.decode(StoredRecord("k", item.extension, b"".join(item.parts), "a"))


LOSSY = [*(Form("kaldi", method=method) for method in range(1, 8)), Form("lilcom")]


@pytest.mark.parametrize("form", LOSSY)
def test_lossy_codecs_refuse_nan_and_keep_empty_matrices(form):
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match=r"key k: .*NaN or inf"):
            through(form, [[0, bad]])
    assert through(form, np.zeros((0, 0))).shape == (0, 0)


def test_values_beyond_a_codecs_range():
    for form, values in ((Form("lilcom"), [[1e12, -1e12, 3]]), (LOSSY[1], [[3e38, -3e38]])):
        with pytest.raises(ValueError, match=r"key k: .*(range|too far apart)"):
            through(form, values)
    for method, top in ((4, 32767), (6, 255), (7, 1)):
        with pytest.warns(ks.KaldiSharWarning, match=f"key k: compression method {method} clips"):
            assert through(Form("kaldi", method=method), [[1e5]]).tolist() == [[top]]


def test_last_key_with_no_newline_is_an_empty_transcript():
    Path("text").write_text("a b\nlonger-key")
    with pytest.warns(ks.KaldiSharWarning, match="empty transcript"):
        assert read("TokenVector", "ark:text") == [("a", ["b"]), ("longer-key", [])]


def test_the_limit_on_an_unzipped_member(monkeypatch):
    with ks.SampleWriter("tar:x.tar") as writer:
        writer["a"] = {"txt.gz": "x" * 5000}
    assert len(ks.SampleReader("tar:x.tar")["a"]["txt.gz"]) == 5000
    monkeypatch.setenv("KALDI_SHAR_MAX_UNZIPPED", "4999")
    with pytest.raises(ValueError, match=r"key a.*KALDI_SHAR_MAX_UNZIPPED"):
        list(ks.SampleReader("tar:x.tar"))
