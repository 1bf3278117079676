"""Tables of many small records take a quick path, which must give what Kaldi does and miss no fault."""

import os
import random
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from sets import flip_last_byte, read, same, write
from tools import call, error_of, kaldi, shell

import kaldi_shar as ks
from kaldi_shar.api.tables.records import RecordReader, RecordWriter
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.record import ValueRecord

RNG = np.random.default_rng(0)
TABLES = {
    "IntVector": ("copy-int-vector", lambda at: RNG.integers(0, 10 ** (1 + at % 8), at % 90).tolist()),
    "Vector": ("copy-vector", lambda at: RNG.normal(size=64 if at % 500 else at // 500).astype(np.float32)),
    "Matrix": ("copy-feats", lambda at: RNG.normal(size=(1 + at % 9 if at % 700 else 900, 12)).astype(np.float32)),
}


def table(kind):
    items = {f"é{at}" if at == 900 else f"u{at}": TABLES[kind][1](at) for at in range(3000)}
    if kind == "IntVector":
        items.update(u1500=[-1, 2**31 - 1], u2500=[123456789])
    write(kind, "ark,scp:x.ark,x.scp", items)
    return items


@pytest.mark.parametrize("kind", TABLES)
def test_the_same_as_kaldi(kind):
    items, command = table(kind), TABLES[kind][0]
    kaldi(command, "ark:x.ark", "ark,t,scp:x.txt,text.scp")
    script = Path("x.scp").read_text().splitlines(keepends=True)
    renamed = ["r" + line if at % 400 == 7 else line for at, line in enumerate(script)]
    for name, lines in (("gaps", [line for at, line in enumerate(script) if at % 50]), ("renamed", renamed)):
        Path(f"{name}.scp").write_text("".join(lines))
    Path("shuffled.scp").write_text("".join(random.Random(0).sample(script, len(script))))
    scripts = [f"scp:{name}.scp" for name in ("x", "text", "gaps", "renamed", "shuffled")]
    for source in ("ark:x.ark", "ark:x.txt", "ark:cat x.txt x.ark x.txt |", *scripts):
        for options in ("ark,scp", "ark,t,scp"):
            outputs = []
            for runner in (kaldi, call):
                runner(command, source, f"{options}:y.ark,y.scp")
                outputs.append((Path("y.ark").read_bytes(), Path("y.scp").read_bytes()))
            assert outputs[0] == outputs[1], (source, options)
    for source in ("ark:x.ark", "scp:x.scp", "ark,bg:x.ark", *["ark:x.txt"] * (kind == "IntVector")):
        found = read(kind, source)
        assert same(found, items)
        assert all(value.numpy().flags.writeable for value in found.values())


def test_large_neighbours_in_a_script_are_copied_as_kaldi_does():
    write("Matrix", "ark,scp:x.ark,x.scp", {f"u{at}": np.full((300 + at, 99), at, np.float32) for at in range(120)})
    script = Path("x.scp").read_text().splitlines(keepends=True)
    for lines in (script, script[::-1], [line for at, line in enumerate(script) if at % 7], script[:50] + script[20:]):
        Path("some.scp").write_text("".join(lines))
        outputs = []
        for runner in (kaldi, call):
            runner("copy-feats", "scp:some.scp", "ark,scp:y.ark,y.scp")
            outputs.append((Path("y.ark").read_bytes(), Path("y.scp").read_bytes()))
        assert outputs[0] == outputs[1]
    os.truncate("x.ark", Path("x.ark").stat().st_size // 2)
    assert "x.scp, line 65, key u64" in error_of("copy-feats", "scp:x.scp", "ark:y.ark", runner=call)


@pytest.mark.parametrize("replace", [False, True])
def test_lilcom_workers_read_the_file_that_was_opened(replace, monkeypatch):
    items = {f"u{at}": np.full((400, 99), at, np.float32) for at in range(80)}
    write("Matrix", "ark:x.ark", items)
    monkeypatch.setenv("KALDI_SHAR_THREADS", "2")
    with RecordReader("ark:x.ark", MATRIX) as reader, RecordWriter("shar,codec=lilcom:out/", MATRIX) as writer:
        if replace:
            write("Matrix", "ark:x.ark", {key: -matrix for key, matrix in items.items()})
        writer.write_all(reader.records())
    found = read("Matrix", "shar:out/")
    assert list(found) == list(items) and all(abs(found[key] - items[key]).max() < 0.02 for key in items)


@pytest.mark.parametrize("target", ["tar,codec=lilcom:y.tar", "--compress=true ark:y.ark"])
def test_many_cores_and_a_file_for_each_item_fit_a_low_limit_on_open_files(target):
    for at in range(500):
        ks.write_mat(np.full((420, 40), at, np.float32), f"{at}.mat")
    Path("x.scp").write_text("".join(f"u{at} {at}.mat\n" for at in range(500)))
    command = f"KALDI_SHAR_THREADS=8 copy-feats scp,p:x.scp {target}"
    assert "Copied 500 " in shell(f"ulimit -n 256; {command}").stderr


def test_sound_items_are_not_skipped_for_lack_of_file_descriptors():
    for at in range(16):
        write("Matrix", f"ark:{at}.ark", {"u": np.ones((2, 2), np.float32)})
    Path("x.scp").write_text("".join(f"u{at} {at}.ark:2\n" for at in range(16)))
    result = shell("ulimit -n 14; copy-feats scp,p:x.scp ark:y.ark", check=False)
    assert result.returncode == 255 and "raise ulimit -n" in result.stderr and not list(Path().glob("*y.ark*"))


def test_records_for_lilcom_go_once_they_are_written(monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_THREADS", "2")
    alive = []

    def records():
        for at in range(40):
            matrix = np.ones((3000, 100), np.float32)
            alive.append(weakref.ref(matrix))
            assert sum(ref() is not None for ref in alive) < 10
            yield ValueRecord(f"u{at}", matrix, "")

    with RecordWriter("tar,codec=lilcom:y.tar", MATRIX) as writer:
        writer.write_all(records())


@pytest.mark.parametrize("worth, pooled", [(0, True), (1000, False)])
def test_bg_gives_the_same_with_and_without_its_threads(worth, pooled, monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_THREADS", "2")
    monkeypatch.setattr("kaldi_shar.support.executor._WORTH_HANDING_OVER", worth)
    items = {f"u{at}": np.full((400, 99), at, np.float32) for at in range(80)}
    write("Matrix", "shar:x/", items)
    flip_last_byte("x/features.000000.tar", "u70")
    found, threads = {}, set()
    with pytest.raises(ks.KaldiSharError, match="key u70"):
        for key, matrix in ks.SequentialMatrixReader("shar,bg:x/"):
            found[key] = matrix
            threads.update(threading.enumerate())
    assert same(found, dict(list(items.items())[:70]))
    assert any(not thread.is_alive() for thread in threads) == pooled


def test_faults_deep_inside_are_named():
    table("IntVector")
    call("copy-int-vector", "ark:x.ark", "ark,t:x.txt")
    Path("x.txt").write_text(Path("x.txt").read_text().replace("\nu2000 ", "\nu2000 1.5 "))
    assert "x.txt, line 2001, key u2000" in error_of("copy-int-vector", "ark:x.txt", "ark:y.ark", runner=call)
    whole = Path("x.ark").read_bytes()
    at = whole.index(b"u2000 \0B")
    for change, named in (((at + 13, 8), "key u2000"), ((at + 1, 1), "after key u1999")):
        Path("x.ark").write_bytes(whole[: change[0]] + bytes(change[1:]) + whole[change[0] + 1 :])
        assert named in error_of("copy-int-vector", "ark:x.ark", "ark:y.ark", runner=call)
        keys = []
        with pytest.raises(ks.KaldiSharError):
            keys.extend(key for key, _ in ks.SequentialIntVectorReader("ark:x.ark"))
        assert len(keys) == 2000


def test_a_large_output_from_a_reused_array_is_whole_or_absent():
    reused = np.empty((500, 100), np.float32)
    with ks.MatrixWriter("ark,scp:x.ark,x.scp") as writer:
        for at in range(100):
            reused[:] = at
            writer[f"u{at}"] = reused
    assert [np.unique(matrix).tolist() for matrix in read("Matrix", "scp:x.scp").values()] == [[n] for n in range(100)]
    assert call("copy-feats", "scp:x.scp", "ark:y.ark") and Path("y.ark").read_bytes() == Path("x.ark").read_bytes()
    for blocks in (9000, 19500):  # The disk fills up midway, or near the end.
        result = shell(f"trap '' XFSZ; ulimit -f {blocks}; copy-feats scp:x.scp ark:z.ark", check=False)
        assert result.returncode == 255 and "cannot write z.ark" in result.stderr and not list(Path().glob("*z.ark*"))


def large_and_small():
    rows = [300, 200, 260, 2, 300, 0, 250, 250, 300, 280]
    keys = ["a", "b", "c", "d", "e", "f", "g", "é", "k" * 300, "z"]
    return {
        key: RNG.normal(size=(count, 40 * bool(count))).astype(np.float32)
        for key, count in zip(keys, rows, strict=True)
    }


def test_large_records_among_others_are_read_in_order_and_by_key():
    items = large_and_small()
    write("Matrix", "ark:a.ark", items)
    assert same(read("Matrix", "ark:a.ark"), items)
    assert same(dict(ks.RandomAccessMatrixReader("ark:a.ark").items()), items)


def test_a_cut_in_a_large_record_names_its_key():
    write("Matrix", "ark:a.ark", large_and_small())
    os.truncate("a.ark", (300 + 200 + 100) * 40 * 4)
    reader = ks.SequentialMatrixReader("ark:a.ark")
    assert [next(reader)[0], next(reader)[0]] == ["a", "b"]
    with pytest.raises(ks.KaldiSharError, match=r"a\.ark, key c: .*truncated"):
        next(reader)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), slice(None, None, 7)])
def test_a_copy_of_large_neighbours_and_others_keeps_their_order_and_offsets(order):
    shapes = [(3, 2) if at % 20 > 16 else (300 + at, 99) for at in range(80)]
    items = {f"u{at}": np.full(shape, at, np.float32) for at, shape in enumerate(shapes)}
    write("Matrix", "ark,scp:x.ark,x.scp", items)
    Path("some.scp").write_text("".join(Path("x.scp").read_text().splitlines(keepends=True)[order]))
    call("copy-feats", "scp:some.scp", "ark,scp:y.ark,y.scp")
    expected = {key: items[key] for key in list(items)[order]}
    assert same(read("Matrix", "ark:y.ark"), expected) and same(read("Matrix", "scp:y.scp"), expected)
