"""Items fetched by position equal those read in order, however the files are stored and however large the set is."""

import gzip
import lzma
import os
import pickle
import random
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tools import ROOT, call, lhotse2, peer, program, run, snapshot

import kaldi_shar as ks
from kaldi_shar.errors import DataError, StreamError
from kaldi_shar.formats.shar.layout import read_layout
from kaldi_shar.formats.shar.read import lookup, rows, saved_index
from kaldi_shar.formats.shar.read.entries import entries
from kaldi_shar.formats.shar.read.index import SetIndex
from kaldi_shar.streams import zipped_lines
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.spans import load

KEYS = [f"é{number * 37 % 150}" + "x" * (700 if number == 40 else number % 23) for number in range(150)]
CUTS = Path("set/cuts.000000.jsonl.gz")


def write_set(folder="set", keys=KEYS, size=70):
    with ks.SampleWriter(f"shar,shard-size={size}:{folder}/") as writer:
        for number, key in enumerate(keys):
            ali = None if number % 9 == 4 else np.arange(number % 5 + 1, dtype=np.int32)
            writer.write({"__key__": key, "ali": ali, "rank": number, "text": "word " * (number % 7) + "end"})


@pytest.fixture
def large(monkeypatch):
    """Treat every set as one that is too large for memory and for the open files."""
    monkeypatch.setattr(lookup, "_MEMORY", lookup._Allowance(0))
    monkeypatch.setattr(lookup, "_SMALL_SET", 0)
    monkeypatch.setattr("kaldi_shar.streams.files.MOST_OPEN", 2)
    monkeypatch.setattr("kaldi_shar.streams.files._SLACK", 0)
    monkeypatch.setattr(saved_index, "_MOST_PARSED", 0)


def loaded(entry):
    return entry if isinstance(entry[0], int) else [(name, bytes(load(payload))) for name, payload in entry]


def opened(folder="set"):
    layout = read_layout([folder])
    return layout, lookup.Lookup(SetIndex(layout))


def in_order(layout):
    """Each file, shard number and position, with the item that is read there, shuffled."""
    shards = [pair for files in (layout.cuts, *layout.fields.values()) for pair in enumerate(files)]
    items = [((file, shard, at), loaded(entry)) for shard, file in shards for at, entry in enumerate(entries(file))]
    random.Random(0).shuffle(items)
    return items


def agrees(finder, items):
    return [loaded(finder.entry(*place)) for place, _ in items] == [item for _, item in items]


def as_other_tools_store_it():
    """No flush points, blank lines, no footers, and one tar compressed."""
    for path in Path("set").glob("*.gz"):
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(b"\n", b"\r\n\n")))
    for path in Path("set").glob("*.tar"):
        data = path.read_bytes()
        data = data[: int.from_bytes(data[-20:-12], "little")]
        path.write_bytes(lzma.compress(data, preset=0) if "000001" in path.name else data)


@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("memory", ["parsed", "held", "none"])
def test_every_position_gives_the_item_read_in_order(memory, foreign, request, monkeypatch):
    write_set()
    if foreign:
        as_other_tools_store_it()
    if memory == "none":
        request.getfixturevalue("large")
    if memory == "held":
        monkeypatch.setattr(lookup, "_SMALL_SET", 0)
    layout, finder = opened()
    items = in_order(layout)
    assert len(items) == 3 * len(KEYS)
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda start: agrees(finder, items[start::3]), range(3)))
    assert agrees(pickle.loads(pickle.dumps(finder)), items)


def test_our_files_are_not_read_whole(large, monkeypatch):
    monkeypatch.setattr(zipped_lines, "_MEMBER_BLOCKS", 2)
    write_set()
    assert CUTS.read_bytes().count(b"\x1f\x8b\x08\x04") > 1
    layout, finder = opened()
    items = in_order(layout)
    monkeypatch.setattr(lookup, "entries", None)
    monkeypatch.setattr(lookup, "Spool", None)
    assert agrees(finder, items)


def test_a_forked_child_and_its_parent_spill_apart(large):
    write_set()
    as_other_tools_store_it()
    layout, finder = opened()
    early, ours, childs = ([item for item in in_order(layout) if item[0][1] == shard] for shard in range(3))
    assert agrees(finder, early)
    wait, go = os.pipe()
    if not (child := os.fork()):
        try:
            os.read(wait, 1)
            os._exit(0 if agrees(finder, childs + early) else 1)
        finally:
            os._exit(2)
    before = agrees(finder, ours)
    os.write(go, b"!")
    assert os.waitpid(child, 0)[1] == 0 and before and agrees(finder, ours)
    os.close(wait)
    os.close(go)


def test_unread_payloads_hold_no_descriptors(large):
    write_set(keys=KEYS[:30], size=1)
    layout, finder = opened()
    before = len(os.listdir("/dev/fd"))
    held = [finder.entry(file, shard, 0) for shard, file in enumerate(layout.fields["ali"])]
    assert len(os.listdir("/dev/fd")) <= before + 2
    assert [loaded(entry) for entry in held] == [loaded(next(entries(file))) for file in layout.fields["ali"]]


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("field", ["ali", "rank"])
def test_a_file_replaced_while_it_was_closed_is_an_error(field, listed, large):
    write_set()
    layout, finder = opened()
    files = [file if listed else file._replace(pin=None) for file in layout.fields[field]]
    for shard, file in enumerate(files):
        finder.entry(file, shard, 0)
    os.replace(shutil.copy(files[0].path, "copy"), files[0].path)
    with pytest.raises(StreamError, match="was replaced"):
        finder.entry(files[0], 0, 1)


@pytest.mark.parametrize("name", ["rank.000000.jsonl.gz", "ali.000000.tar"])
def test_a_flipped_bit_never_gives_a_wrong_item(name, large):
    write_set(keys=KEYS[:36])
    path = Path("set", name)
    data = path.read_bytes()
    expected = [loaded(entry) for entry in entries(opened()[0].fields[name.partition(".")[0]][0])]
    footer = int.from_bytes(data[-20:-12], "little") if name.endswith(".tar") else 0
    errors = 0
    for at in [520, *range(footer, len(data), 97)] if footer else range(0, len(data), 3):
        path.write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        layout, finder = opened()
        for position, item in enumerate(expected):
            try:
                assert loaded(finder.entry(layout.fields[name.partition(".")[0]][0], 0, position)) == item
            except DataError:
                errors += 1
    assert errors


@pytest.mark.parametrize("change", ["cut", "joined", "other shard"])
def test_a_file_of_another_length_is_an_error_each_time(change, large):
    write_set()
    path = Path("set/rank.000000.jsonl.gz")
    last = Path("set/rank.000002.jsonl.gz").read_bytes()
    path.write_bytes({"cut": path.read_bytes()[:-20], "joined": path.read_bytes() + last, "other shard": last}[change])
    layout, finder = opened()
    for _ in range(2):
        with pytest.raises(DataError, match=r"rank.000000.jsonl.gz.*truncated"):
            finder.entry(layout.fields["rank"][0], 0, 0)


def test_a_large_key_index_tells_apart_keys_that_look_like_json(large):
    keys = ["", "a", "a,", ":1,", ':2,"b', "b", 'b"', "b\\", ",", "{", "é", "tab\t", "del\x7f", "ab", "1"]
    positions = {key: number for number, key in enumerate([*keys, *(f"k{number}" for number in range(2100))])}
    with Output("index", os.open("index", os.O_WRONLY | os.O_CREAT)) as output:
        saved_index.write(output, iter(sorted(positions.items())), [])
    index = saved_index.read(lambda: File("index"))
    assert {key: index.get(key) for key in positions} == positions
    assert [index.get(key) for key in ("k", "k21000", ":2,", ":8,", "\udce9", "c", "2")] == [None] * 7


def test_flush_points_are_where_the_manual_says():
    write_set()
    write_set("again")
    assert snapshot("set") == snapshot("again")
    data = CUTS.read_bytes()
    size = int.from_bytes(data[14:16], "little")
    table, offset, text = data[16 : 12 + size], 16 + size, b""
    assert data[12:14] == b"KL" and data[12 + size : offset] == struct.pack("<I", zlib.crc32(table))
    for length, lines, crc in struct.iter_unpack("<III", table):
        block = zlib.decompressobj(-15).decompress(data[offset : offset + length])
        assert (block.count(b"\n"), zlib.crc32(block)) == (lines, crc) and lines <= 32
        text, offset = text + block, offset + length
    assert text == gzip.decompress(data) and len(data) == offset + 10 and text.count(b"\n") == 70


def test_gzip_and_both_lhotses_read_files_with_flush_points(monkeypatch):
    monkeypatch.setattr(zipped_lines, "_MEMBER_BLOCKS", 2)
    write_set(keys=[f"u{number}" for number in range(150)], size=100)
    unzipped = run([program("gzip"), "-dc", CUTS])
    assert (unzipped.stdout, unzipped.stderr) == (gzip.decompress(CUTS.read_bytes()), "")
    assert [cut.rank for cut in peer("lhotse").CutSet.from_shar(in_dir="set")] == list(range(150))
    code = "import lhotse; print([cut.rank for cut in lhotse.CutSet.from_shar(in_dir='set')])"
    assert lhotse2(code).stdout.decode().strip() == str(list(range(150)))


@pytest.mark.parametrize("version", [1, 2])
def test_frozen_sets_are_looked_up_as_large_ones(version, large, monkeypatch):
    folder = ROOT / f"tests/fixtures/shar-v{version}"
    if version == 2:
        monkeypatch.setattr(lookup, "Spool", None)
    with ks.SampleReader(f"shar:{folder}") as reader:
        assert {key: reader[key]["ali"].tolist() for key in ("c", "b", "a.1")} == {"b": [1, 2, 3], "a.1": [4], "c": []}
        assert reader["b"]["text"] == "déjà vu"
        assert reader["c"].get("lang") == (None if version == 1 else "fr")


def test_copying_one_huge_shard_does_not_start_again_for_each_part(monkeypatch):
    keys = [f"u{number}" for number in range(400)]
    with ks.MatrixWriter("shar,shard-size=0:set/") as writer:
        for key in keys:
            writer[key] = np.ones((1, 2), np.float32)
    passed = []
    monkeypatch.setattr(rows, "entries", lambda file, **_: (passed.append(1) or entry for entry in entries(file)))
    call("shar-copy", "--num-jobs=1", "shar:set/", "shar,shard-size=10:copy/")
    assert ks.RandomAccessMatrixReader("shar:copy/").keys() == keys
    assert 0 < len(passed) < 5 * len(keys)
