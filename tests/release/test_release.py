"""The recipe, the programs and the stored files of release 0.1.0 give what they gave then. See freeze.py.

So do the stored files of release 0.2.0, and those of format version 3.
"""

import gzip
import itertools
import json
import re
import shlex
import time
from pathlib import Path

import frozen
import program
import pytest
import saved_states
from tools import ROOT, call, peer, shell

import kaldi_shar as ks

KEY = re.compile(r"[\w-]+")
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")


def released(title):
    rows = map(json.loads, (frozen.FIXTURES / "outputs.jsonl").read_text().splitlines())
    return {label: value for part, label, value in rows if part == title}


def run_line(line):
    """In this process where no shell is needed, which is much faster."""
    name, *words = shlex.split(line)
    if "|" in words or name == "kaldi-shar" or not (ROOT / "bin" / name).exists():
        return shell(line).stdout
    if words[-1] == ">/dev/null":
        call(name, *words[:-1])
        return b""
    return call(name, *words).stdout


def split_numbers(text):
    parts = NUMBER.split(text)
    return parts[::2], [float(number) for number in parts[1::2]]


def assert_agrees(found, expected, where):
    """Floats may differ in their last digits. A later release may add keys to a dict, but not to a sample."""
    if isinstance(expected, str) and " shar-info --json " in where and expected.startswith("{"):
        known = json.loads(expected).items()  # What the release could not tell, a later one may.
        found, expected = json.loads(found), {name: value for name, value in known if value is not None}
    if isinstance(expected, dict):
        assert found.keys() == expected.keys() if "__key__" in expected else found.keys() >= expected.keys(), where
        for name, value in expected.items():
            assert_agrees(found[name], value, f"{where} > {name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for number, value in enumerate(expected):
            assert_agrees(found[number], value, f"{where} > {number}")
    elif isinstance(expected, str) and found != expected and "sha256" not in expected:
        words, numbers = split_numbers(expected)
        assert split_numbers(found) == (words, pytest.approx(numbers, rel=2e-5, abs=1e-5)), where
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected), where


def with_ages_as_a_field(folder):
    """A result that has changed on purpose: utt2age is packed as a field, and holds numbers."""
    names = folder["files"].split()
    names += [name.replace("cuts", "age") for name in names if name.startswith("cuts.")]
    cuts = [cut | {"age": int(cut["age"])} for cut in folder["cuts"]]
    return folder | {"files": " ".join(sorted(set(names))), "cuts": cuts}


def with_audio_beside_text(names):
    """Another: within a sample of a tar, the members with one dot come first, as WeNet needs."""
    samples = itertools.groupby(names.split(), lambda name: name.partition(".")[0])
    return " ".join(name for _, members in samples for name in sorted(members, key=lambda name: name.count(".") > 1))


def assert_covers(found, expected, where):
    """Another: batches are planned. An epoch has the same samples, and one of buckets that was left starts again."""
    if isinstance(expected, list):
        assert found[0] == expected[0] and set(KEY.findall(found[1])) > set(KEY.findall(expected[1])), where
    else:
        assert sorted(KEY.findall(found)) == sorted(KEY.findall(expected)), where


def assert_as_released(found, title):
    expected = released(title)
    assert expected
    if title == "packing and unpacking":
        expected |= {name: with_ages_as_a_field(expected[name]) for name in ("again/", "jobs/", "packed/", "plain/")}
    if title == "copying and inspecting sets":
        expected["web/"] = {name: with_audio_beside_text(names) for name, names in expected["web/"].items()}
    if title in ("orders", "stored_states"):
        for name in filter(re.compile("batches|buckets").search, expected):
            assert_covers(found.pop(name), expected[name], name)
        expected = {name: expected[name] for name in found}
    expected.pop("in step", None)
    assert_agrees(found, expected, title)


@pytest.mark.parametrize("title", frozen.paragraphs())
def test_the_recipe(title):
    assert_as_released(frozen.run_paragraph(frozen.paragraphs()[title], run_line), title)


@pytest.mark.parametrize("part", program.PARTS)
def test_the_program(part):
    assert_as_released(frozen.run_part(part), part.__name__)


@pytest.mark.parametrize("name", ["orders", "stored_states", "batches"])
def test_the_training_program(name):
    peer("torch")
    import training_program

    assert_as_released(frozen.run_part(getattr(training_program, name)), name)


@pytest.mark.parametrize("case", saved_states.CASES, ids=str)
@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated", "ignore:.*starts again")
def test_the_states_that_0_2_0_saved(case):
    peer("torchdata")
    frozen.unpack()
    saved = json.loads(gzip.decompress(saved_states.FIXTURE.read_bytes()))[str(case)]
    loader = saved_states.loader_of(*case)
    loader.load_state_dict(saved["state"])
    if "buckets" in case:
        assert sorted(itertools.chain(*loader)) == sorted(itertools.chain(*saved["given"], *saved["rest"]))
    else:
        assert list(loader) == saved["rest"]
    assert loader.dataset.epoch == 3


@pytest.mark.parametrize("container", ["shar", "tar", "nemo", "parquet", "audio"])
def test_what_0_2_0_stored(container):
    if container == "parquet":
        peer("pyarrow")
    frozen.unpack(frozen.STORED_0_2_0)
    stored = json.loads(Path("samples.json").read_text())
    expected = {source: samples for source, samples in stored.items() if source.startswith(container)}
    assert expected
    assert_agrees({source: frozen.plain(list(ks.SampleReader(source))) for source in expected}, expected, container)


def test_the_parts_that_0_2_0_left_waiting():
    frozen.unpack(frozen.STORED_0_2_0)
    call("shar-commit", "waiting")
    assert [sample["words"] for sample in ks.SampleReader("shar:waiting")] == [1, 2, 1, 1]


def test_a_set_of_0_2_0_grows_and_shrinks_beside_its_added_folder():
    frozen.unpack(frozen.STORED_0_2_0)
    old = json.loads(Path("samples.json").read_text())["shar:set,added"]
    call("shar-copy", "--append", "--prefix=new-", "set", "shar:set")
    call("shar-remove", "--where=key == 'a-2'", "shar:set,added")
    found = frozen.plain(list(ks.SampleReader("shar:set,added")))
    assert_agrees(found[:3], [sample for sample in old if sample["__key__"] != "a-2"], "the old items")
    assert [sample["__key__"] for sample in found[3:]] == [f"new-{sample['__key__']}" for sample in old]


def test_what_version_3_stored(monkeypatch):
    frozen.unpack(frozen.STORED_VERSION_3)
    stored = json.loads(Path("samples.json").read_text())
    assert_agrees({source: frozen.plain(list(ks.SampleReader(source))) for source in stored}, stored, "version 3")
    assert [sample["__key__"] for sample in stored["shar:set,added"]] == ["a-1", "b-1", "a-2"]

    changes = json.loads(Path("set/cuts/kaldi_shar/history").read_text())["changes"]
    monkeypatch.setattr(time, "time", lambda: changes[-1]["time"] + 60)  # The history has not aged yet.
    for _ in "correction", "append":
        call("shar-undo", "set")
    assert_agrees(frozen.plain(list(ks.SampleReader("shar:set"))), stored["shar:before"], "after undoing")
    call("shar-copy", "--append", "--skip-existing", "all", "shar:set")
    assert list(ks.SampleReader("shar:set,added").keys()) == ["a-1", "b-1", "a-2"]  # b-2 was removed for good.


def test_the_scheduler_option(cluster):
    frozen.unpack()
    address, _ = cluster
    for line in "shar-pack data packed", "shar-copy shar:packed shar:copy", "shar-verify copy":
        call(*line.split(), f"--scheduler={address}")
    assert call("copy-feats", "shar:copy", "ark:-").stdout == call("copy-feats", "ark:feats.ark", "ark:-").stdout
