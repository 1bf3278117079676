"""A shard's saved values give what its cuts give, follow every change, and never outlive an item."""

import gzip
import json
import os
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from browsing import served
from growing import append, files_with, sound_of, store, update, utterances
from tools import ROOT, call, error_of, peer, run, snapshot

import kaldi_shar as ks

VALUES = "cuts/kaldi_shar/values"
FIRST = f"set/{VALUES}/cuts.000000.jsonl.gz.values"
IMPLIED = "duration,sampling_rate,num_channels,num_frames,speakers,recording_id,segment_start"


def varied(at):
    """Each value is lacking somewhere, and `mixed` has every type of JSON."""
    sample = {"__key__": f"k{at:02}", "recording": sound_of(f"k{at}", 800 + 160 * at)}
    sample |= {"text": f"word {'é ' * at}\t{at}", "speaker": f"s{at % 3}"} if at % 5 else {}
    sample |= {"score": at / 7, "about": {"room": at % 2, "deep": {"er": at}}} if at % 4 != 1 else {}
    return sample | {"mixed": [True, 3, "007", 2**70, [1, 2], "", 1.0][at % 7], "ali": np.arange(at)}


def written():
    store("set", map(varied, range(30)), "shard-size=12")
    return "shar:set"


def copied():
    """A copy lists the JSON fields in its cuts too."""
    store("first", map(varied, range(30)))
    call("shar-copy", "--shard-size=12", "first", "shar:set")
    return "shar:set"


def with_clipped_cuts():
    call("compute-fbank-feats", written(), "shar:set")
    return "shar:set"


def with_added_folder():
    call("compute-fbank-feats", copied(), "shar:set,added")
    update("set,added", "score", {"k02": 9, "k05": 0.25})
    return "shar:set,added"


def with_corrections():
    written()
    update("set,added", "speaker", {"k02": "other", "k05": "s1"})
    return "shar:set,added"


def behind_an_append():
    written()
    update("set,added", "rank", {"k02": 9})
    append("set", [varied(at) for at in range(30, 36)])
    return "shar:set,added"


def without_durations():
    store("set", [{**varied(at), "recording": None} for at in range(30)], "shard-size=12")
    return "shar:set"


def from_elsewhere():
    """Several supervisions, values in their custom, a value named as an implied one, and NaN."""
    os.mkdir("set")
    lines = []
    for at in range(30):
        said = [
            {"start": 2 - one, "duration": 1, "speaker": f"s{one * at % 3}", "text": f"t{one}", "custom": {"score": at}}
            for one in range(at % 3)
        ]
        custom = {"mixed": float("nan") if at == 3 else at, "about": {"room": 1, "deep": {"er": 2}}, "about.room": 5}
        custom |= {"speakers": "own", "score": -1} if at % 6 == 1 else {}
        lines.append(json.dumps({"id": f"k{at:02}", "duration": 3 + at, "supervisions": said, "custom": custom}))
    Path("set/cuts.000000.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    call("shar-index", "set")
    return "shar:set"


def chosen():
    Path("keys").write_text("".join(f"k{at:02}\n" for at in range(30) if at % 6))
    return written().replace(":", ",keys=keys,where=duration < 0.3:")


def chained():
    written()
    store("more", map(varied, range(30, 40)), "shard-size=12")
    return "shar:set::more"


SETS = [written, copied, with_clipped_cuts, with_added_folder, with_corrections, behind_an_append]
SETS += [without_durations, from_elsewhere, chosen, chained]


def answers(source):
    commands = [["shar-info", "--json"], ["shar-list", "--format=jsonl", "--sort=-score", "--fields=len(text)"]]
    names = [*IMPLIED.split(","), "text", "speaker", "score", "mixed", "about", "about.room", "about.deep.er"]
    commands += [["shar-list", f"--fields={name}"] for name in names]
    filters = "score > 2", "speaker == 's1' and duration > 0.1", "'s2' in speakers", "score is None", "ali is None"
    commands += [["shar-list", f"--where={text}"] for text in (*filters, "mixed > 1")]
    found = [call(*words, source, check=False) for words in commands]
    found += [call("shar-list", "--where=mixed > 1", source.replace("shar", "shar,p"), check=False)]
    for by in "speaker", "about.room":
        found += [call("shar-split", "--overwrite", f"--by={by}", source, "lists", "a=0.5", "b=rest", check=False)]
    view = ks.SampleReader(source.replace("shar", "shar,where=score > 1.5"), [])
    return [(one.returncode, one.stdout, one.stderr) for one in found], snapshot("lists"), list(view.keys())


@pytest.mark.parametrize("make", SETS, ids=lambda make: make.__name__)
def test_the_answers_are_those_of_the_cuts(make):
    source = make()
    saved = snapshot(f"set/{VALUES}")
    assert len(saved) == len(list(Path("set").glob("cuts.*.gz")))
    quick = answers(source)
    assert sum(code == 0 for code, *_ in quick[0]) > 18
    shutil.rmtree(f"set/{VALUES}")
    assert answers(source) == quick
    call("shar-index", "set")
    assert snapshot(f"set/{VALUES}") == saved


@pytest.mark.parametrize("make", [copied, with_added_folder, from_elsewhere], ids=lambda make: make.__name__)
def test_the_browser_shows_what_the_cuts_have(make):
    def shown():
        with served(source) as server:
            pages = server.ask("rows"), server.ask("overview"), server.ask("rows", where="about.deep.er > 1")
        return [{name: value for name, value in page.items() if name != "version"} for page in pages]

    source = make()
    quick = shown()
    shutil.rmtree(f"set/{VALUES}")
    assert shown() == quick


def parsed(path):
    """As docs/format.md has it."""
    data = Path(path).read_bytes()
    size, crc, mark = struct.unpack("<QI8s", data[-20:])
    assert (mark, zlib.crc32(data[-20 - size : -20])) == (b"KSHARVAL", crc)
    return data[: -20 - size], json.loads(data[-20 - size : -20])


def forge(group, name, values):
    blocks, directory = parsed(FIRST)
    block = json.dumps(values).encode()
    directory["columns"][group][name] = [len(blocks), len(block), zlib.crc32(block)]
    text = json.dumps(directory).encode()
    Path(FIRST).write_bytes(blocks + block + text + struct.pack("<QI8s", len(text), zlib.crc32(text), b"KSHARVAL"))


def speakers():
    return call("shar-list", "--fields=speaker", "set").stdout.decode().split()[1::2]


def test_every_reader_takes_the_saved_values():
    """Only a file that lies can show where an answer came from."""
    store("set", utterances("ann", count=8), "shard-size=8")
    forge("cut", "speaker", ["eve"] * 7 + ["ann"])
    forge("implied", "all_speakers", [["eve"]] * 4 + [["ann"]] * 4)
    forge("implied", "listed_duration", [900.0] * 8)
    assert speakers() == ["eve"] * 7 + ["ann"]
    assert len(ks.SampleReader("shar,where=speaker == 'eve':set")) == 7
    assert json.loads(call("shar-info", "--json", "set").stdout)["hours"] == 2
    call("shar-split", "--by=speaker", "set", "lists", "a=0.5", "b=rest")
    assert len(Path("lists/a").read_text().split()) == 4
    assert b"remove 7 items" in call("shar-remove", "--dry-run", "--where=speaker == 'eve'", "set").stdout
    with served("set") as server:
        assert len(server.keys(where="speaker == 'eve'")) == 7


def test_planned_batches_take_the_saved_durations():
    peer("torch")
    from kaldi_shar.torch import DurationBatches, SampleDataset

    store("set", utterances("ann", count=8), "shard-size=8")
    assert len(DurationBatches(SampleDataset("shar:set"), 10)) == 1
    forge("implied", "listed_duration", [9.0] * 8)
    assert len(DurationBatches(SampleDataset("shar:set"), 10)) == 8


@pytest.mark.parametrize("harm", ["flipped", "cut short", "emptied", "too few", "no list"])
def test_damaged_values_are_passed_over_and_made_again(harm):
    store("set", utterances("ann", count=8), "shard-size=8")
    whole = Path(FIRST).read_bytes()
    if harm in ("too few", "no list"):
        forge("cut", "speaker", ["eve"] if harm == "too few" else "eve" * 2 + "ev")
    else:
        harmed = {"flipped": whole.replace(b'"ann",', b'"eve",'), "cut short": whole[:-1], "emptied": b""}
        Path(FIRST).write_bytes(harmed[harm])
    assert speakers() == ["ann"] * 8
    call("shar-index", "set")
    assert Path(FIRST).read_bytes() == whole


def test_cuts_that_another_program_edited_win():
    store("set", utterances("ann", count=8), "shard-size=8")
    cuts = Path("set/cuts.000000.jsonl.gz")
    cuts.write_bytes(gzip.compress(gzip.decompress(cuts.read_bytes()).replace(b'"ann"', b'"bob"')))
    assert speakers() == ["bob"] * 8


@pytest.mark.parametrize("name", ["cuts", "score"])
def test_damage_to_a_shard_still_shows(name):
    store("set", utterances("ann", count=8, score=1), "shard-size=8")
    data = bytearray((path := Path(f"set/{name}.000000.jsonl.gz")).read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)
    for words in ["shar-list", "--where=score > 0"], ["shar-info"]:
        assert path.name in error_of(*words, "set", runner=call)


def test_a_field_of_another_set_is_refused():
    store("set", utterances("ann", count=8, score=1), "shard-size=8")
    store("other", utterances("bob", count=8, score=2), "shard-size=8")
    shutil.copy("other/score.000000.jsonl.gz", "set")
    assert "another set" in error_of("shar-list", "--where=score > 0", "set", runner=call)


def test_the_values_follow_each_change():
    def check():
        saved = snapshot(f"set/{VALUES}")
        assert sorted(saved) == sorted(f"{path.name}.values" for path in Path("set").glob("cuts.*.gz"))
        shutil.rmtree("fresh", ignore_errors=True)
        shutil.copytree("set", "fresh", ignore=shutil.ignore_patterns("kaldi_shar"))
        call("shar-index", "fresh")
        assert snapshot(f"fresh/{VALUES}") == saved

    store("set", utterances("ann", "bob", count=5), "shard-size=4")
    steps = [
        lambda: update("set", "speaker", {"bob-1": "cy"}),
        lambda: call("shar-undo", "set"),
        lambda: append("set", utterances("di")),
        lambda: call("shar-undo", "set"),
        lambda: call("shar-field", "rename", "set", "speaker", "talker"),
        lambda: call("shar-remove", "--where=key == 'ann-2'", "set"),
        lambda: call("shar-copy", "--overwrite", "--shard-size=7", "set", "shar:set"),
    ]
    for step in steps:
        step()
        check()


def test_a_removal_leaves_nothing_in_values_that_are_out_of_date():
    store("set", utterances("ann", "bob", count=4), "shard-size=4")
    shutil.copy(FIRST, f"set/{VALUES}/cuts.000009.jsonl.gz.values")
    shutil.copy(FIRST, f"set/{VALUES}/cuts.000001.jsonl.gz.values")
    call("shar-remove", "--where=key == 'ann-1'", "set")
    assert files_with("ann-1", "set") == [] and speakers() == ["ann"] * 3 + ["bob"] * 4


def test_a_shard_with_too_many_names_has_none():
    os.mkdir("set")
    lines = [json.dumps({"id": f"k{at}", "duration": 1, "custom": {f"n{at}": at}}) for at in range(300)]
    Path("set/cuts.000000.jsonl").write_text("\n".join(lines))
    call("shar-index", "set")
    assert not Path("set", VALUES).exists()
    assert call("shar-list", "--where=n7 == 7", "set").stdout == b"k7\n"


def test_the_values_of_version_3_are_still_made_the_same():
    run(["tar", "-xf", ROOT / "tests/fixtures/format-3.tar.gz"])
    stored = snapshot(f"set/{VALUES}")
    blocks, directory = parsed(FIRST)
    cuts = Path("set/cuts.000000.jsonl.gz").read_bytes()
    offset, size, _ = directory["columns"]["cut"]["text"]
    assert directory["cuts"] == [len(cuts), zlib.crc32(cuts)] and "corrected" in json.loads(blocks[offset:][:size])
    shutil.rmtree(f"set/{VALUES}")
    call("shar-index", "set")
    assert snapshot(f"set/{VALUES}") == stored


def test_a_value_that_the_user_changes_after_writing_it():
    about = {}
    with ks.SharWriter("set", {}, shard_size=5) as writer:
        for at in range(10):
            about["name"] = f"person{at}"
            writer.write(ks.Cut({"id": f"u{at}", "duration": 1, "custom": {"about": about}}))
    assert call("shar-list", "--where=about.name == 'person9'", "set").stdout == b"u9\n"
    assert len(snapshot(f"set/{VALUES}")) == 2


def test_text_that_cannot_be_saved_stops_no_index_and_no_removal():
    os.mkdir("set")
    lines = [json.dumps({"id": key, "duration": 1, "custom": {"note": "x\ud83d"}}) for key in "abc"]
    Path("set/cuts.000000.jsonl").write_text("\n".join(lines))
    call("shar-index", "set")
    call("shar-remove", "--where=key == 'b'", "set")
    assert call("shar-list", "set").stdout == b"a\nc\n"


def peak_bytes(*words):
    tracemalloc.start()
    try:
        call(*words)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_large_values_are_not_held_together(monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_THREADS", "1")
    store("set", [{"__key__": f"k{at}", "features": np.zeros((500, 80), "f4")} for at in range(300)], "shard-size=300")
    update("set", "words", {f"k{at}": "word " * 20_000 for at in range(300)})
    tar = Path("set/features.000000.tar")
    Path(f"{tar}.gz").write_bytes(gzip.compress(tar.read_bytes(), 1))
    tar.unlink()
    with ks.MatrixWriter("ark:one.ark") as writer:
        writer["k7"] = np.ones((500, 80), "f4")
    assert peak_bytes("shar-list", "--where=len(words) > 5", "set") < 15e6
    assert peak_bytes("shar-info", "set") < 15e6
    call("shar-field", "drop", "set", "words")
    assert peak_bytes("shar-info", "set") < 15e6
    assert peak_bytes("copy-feats", "ark:one.ark", "shar,mode=update:set") < 15e6
