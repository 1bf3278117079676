"""Side tables through an append and a removal."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from growing import files_with, sound_of
from tools import call, error_of, kaldi_or_ours

import kaldi_shar as ks

WEEKS = {
    "one": [("annika", "r1", 0), ("bob", "r1", 1), ("bob", "r1", 2), ("cy", "r2", 0)],
    "two": [("bob", "r3", 0), ("di", "r3", 1)],
}
AGES = {"annika": 31, "bob": 40, "cy": 50, "di": 60}


def key_of(speaker, recording, start):
    return f"{speaker}-{recording}-{start}"


def make_directory(name, segments):
    def write(table, lines):
        Path(name, table).write_text("".join(f"{line}\n" for line in sorted(set(lines))))

    Path(name).mkdir()
    for recording in {one[1] for one in segments}:
        ks.write_wave(sound_of(recording, 3 * 16000), f"{recording}.wav")
    write("wav.scp", (f"{recording} {recording}.wav" for _, recording, _ in segments))
    write("segments", (f"{key_of(*one)} {one[1]} {one[2]} {one[2] + 1}" for one in segments))
    write("utt2spk", (f"{key_of(*one)} {one[0]}" for one in segments))
    write("spk2age", (f"{one[0]} {AGES[one[0]]}" for one in segments))
    write("stm", (f"{one[1]} 1 {one[0]} {one[2]} {one[2] + 1} words-of-{key_of(*one)}" for one in segments))
    write("rttm", (f"SPEAKER {one[1]} 1 {one[2]} 1 <NA> <NA> {one[0]} <NA>" for one in segments))
    with ks.MatrixWriter(f"ark,scp:{name}.ark,{name}/feats.scp") as writer:
        for one in sorted(segments):
            writer[key_of(*one)] = sound_of(key_of(*one), 200).data.reshape(100, 2) / 1000
    statistics(name, f"ark,scp:{name}.cmvn,{name}/cmvn.scp")


def statistics(folder, target):
    speakers = {}
    for line in Path(folder, "utt2spk").read_text().splitlines():
        speakers.setdefault(line.split()[1], []).append(line.split()[0])
    Path("spk2utt").write_text("".join(f"{name} {' '.join(keys)}\n" for name, keys in sorted(speakers.items())))
    kaldi_or_ours("compute-cmvn-stats", "--spk2utt=ark:spk2utt", f"scp:{folder}/feats.scp", target)


def unpacked():
    shutil.rmtree("out", ignore_errors=True)
    call("shar-unpack", "--segments", "set", "out")
    return {
        path.name: path.read_text().splitlines()
        for path in Path("out").iterdir()
        if path.name in ("spk2age", "stm", "rttm")
    }


@pytest.fixture(autouse=True)
def corpus():
    make_directory("one", WEEKS["one"])
    call("shar-pack", "--shard-size=2", "one", "set")


@pytest.mark.parametrize("source", [WEEKS["two"], WEEKS["one"] + WEEKS["two"]])
def test_an_append_joins_them_and_an_undo_parts_them(source):
    before = unpacked()
    make_directory("two", source)
    call("shar-pack", "--append", "--skip-existing", "two", "set")
    tables = unpacked()
    assert tables["spk2age"] == ["annika 31", "bob 40", "cy 50", "di 60"]
    assert len(tables["stm"]) == len(tables["rttm"]) == 6
    statistics("out", "ark:expected")
    found = dict(ks.SequentialDoubleMatrixReader("scp:out/cmvn.scp"))
    for speaker, expected in ks.SequentialDoubleMatrixReader("ark:expected"):
        np.testing.assert_allclose(found[speaker], expected, rtol=1e-6)
    call("shar-undo", "set")
    assert unpacked() == before


def test_an_append_of_items_that_have_none_keeps_them():
    before = unpacked()
    make_directory("two", WEEKS["two"][:1])
    for name in "spk2age", "stm", "rttm", "cmvn.scp":
        Path("two", name).unlink()
    call("shar-pack", "--append", "two", "set")
    assert unpacked() == before and Path("out/cmvn.scp").exists()


def test_a_removal_takes_its_lines_and_no_append_brings_them_back():
    Path("list").write_text("annika-r1-0\nbob-r1-2\n")
    call("shar-remove", "--keys=list", "set")
    tables = unpacked()
    assert tables["spk2age"] == ["bob 40", "cy 50"] and len(tables["rttm"]) == 2
    assert [line.split()[-1] for line in tables["stm"]] == ["words-of-bob-r1-1", "words-of-cy-r2-0"]
    make_directory("both", WEEKS["one"] + WEEKS["two"])
    call("shar-pack", "--append", "--skip-existing", "both", "set")
    assert len(unpacked()["stm"]) == 4 and not files_with("annika", "set") + files_with("bob-r1-2", "set")


def test_an_append_that_contradicts_them_is_refused():
    before = unpacked()
    make_directory("two", WEEKS["two"])
    ages = Path("two/spk2age")
    ages.write_text("".join(f"{line.split()[0]} 99\n" for line in ages.read_text().splitlines()))
    assert "spk2age disagrees" in error_of("shar-pack", "--append", "two", "set", runner=call)
    assert unpacked() == before
