"""shar-diff."""

from pathlib import Path

import numpy as np
import pytest
from growing import sound_of, store, update, utterances
from sets import flip_last_byte
from tools import call, error_of, ours, peer

import kaldi_shar as ks

FEATURES = np.arange(10, dtype="f4").reshape(5, 2)
ITEMS = utterances("ann", "bob", features=FEATURES, ali=np.arange(5, dtype="i4"), score=0.5, tags={"a": [1], "b": 2})


def diff(*arguments, runner=call, **options):
    result = runner("shar-diff", *arguments, check=False, **options)
    assert result.returncode == bool(result.stdout) and "ERROR" not in result.stderr, result.stderr
    return result.stdout.decode().splitlines()


@pytest.fixture(autouse=True)
def corpus():
    store("a", ITEMS)


@pytest.mark.parametrize(
    "target", ["shar,codec=wav:b", "tar:b/", "tar:b.tar.gz", "parquet:b", "kaldi:b", "nemo:b", "audio:b"]
)
def test_a_copy_in_any_container_and_order_is_the_same(target):
    if target.startswith("parquet"):
        peer("pyarrow")
    fields = {"nemo:b": "recording,text,speaker,score", "audio:b": "recording,text,speaker,score"}.get(target)
    fields = "recording,text,speaker,features,ali,score" if target == "kaldi:b" else fields
    chosen = [f"--fields={fields}"] if fields else []
    call("shar-copy", "--shuffle", *chosen, "a", target)
    source = target.replace(",codec=wav", "")
    assert diff(*chosen, "a", source) == diff(*chosen, source, "a") == []
    update("a", "text", {"bob-1": "other"})
    assert diff(*chosen, "a", source) == ["~ bob-1 text"]


def test_each_kind_of_difference():
    changes = {
        "ann-1": {"text": "other", "speaker": "al"},
        "ann-2": {"recording": sound_of("other"), "score": None},
        "bob-0": {"features": FEATURES + np.eye(5, 2, dtype="f4") / 1000, "extra": 1},
        "bob-1": {"tags": {"b": 2.0, "a": [1.0]}, "features": FEATURES.astype("f8"), "ali": np.arange(5)},
        "bob-2": {"tags": {"a": [True], "b": 2}},
    }
    store("b", [*utterances("cy", count=1), *(one | changes.get(one["__key__"], {}) for one in reversed(ITEMS[1:]))])
    expected = ["- ann-0", "~ ann-1 speaker text", "~ ann-2 recording score", "~ bob-0 extra features", "~ bob-2 tags"]
    assert diff("a", "b") == [*expected, "+ cy-0"]
    assert diff("--fields=text", "shar,where=speaker != 'bob':a", "shar,where=key < 'b':b") == [
        "- ann-0",
        "~ ann-1 text",
    ]
    call("shar-copy", "a", "tar:a.tar")
    piped = diff("tar:-", "b", runner=ours, stdin=Path("a.tar").read_bytes())
    assert sorted(piped) == sorted([*expected, "+ cy-0"])


def test_rates_shifts_times_and_nan():
    def item(key, rate=16000, start=0.0, value=np.nan):
        spoken = [{"start": start, "duration": 0.02, "text": "x"}]
        return {"__key__": key, "recording": sound_of("x", rate=rate), "supervisions": spoken, "v": np.full(2, value)}

    store("one", [item("same"), item("rate"), item("time"), item("nan")])
    store(
        "two", [item("same", value=-np.nan), item("rate", rate=8000), item("time", start=0.01), item("nan", value=0.0)]
    )
    assert diff("one", "two") == ["~ rate recording", "~ time supervisions", "~ nan v"]
    for shift in 0.01, 0.02:
        with ks.MatrixWriter(f"shar,frame-shift={shift}:{shift}") as writer:
            writer["u"] = FEATURES
    assert diff("shar:0.01", "shar:0.02") == ["~ u features"]


@pytest.mark.parametrize(
    ("command", "field"),
    [("copy-feats", "features"), ("copy-int-vector", "ali"), ("copy-text", "text"), ("wav-copy", "recording")],
)
def test_a_table_is_compared_with_its_field(command, field):
    call(command, "shar:a", "ark:table")
    assert diff("ark:table", "a") == diff(f"shar,field={field}:a", "ark:cat table |") == []
    call("shar-remove", "--where=key == 'bob-2'", "a")
    assert diff("a", "ark:table") == ["+ bob-2"]


def test_equal_checksums_save_reading_and_damage_that_is_read_is_an_error():
    call("shar-copy", "a", "shar:b")
    call("shar-copy", "a", "shar,codec=wav:c")
    flip_last_byte("a/recording.000000.tar", "ann-0")
    assert diff("a", "b") == []
    assert "CRC" in error_of("shar-diff", "a", "c", runner=call)
    assert "Skipped 1" in call("shar-diff", "shar,p:a", "c").stderr


def test_many_items_in_several_processes():
    store("one", [{"__key__": f"u{at}", "n": at} for at in range(1200)], "shard-size=500")
    store("two", [{"__key__": f"u{at}", "n": at % 1199} for at in range(1, 1201)], "shard-size=70")
    assert diff("--num-jobs=2", "one", "two", runner=ours) == ["- u0", "~ u1199 n", "+ u1200"]


def test_a_field_that_neither_has():
    assert "has no field txet" in error_of("shar-diff", "--fields=txet", "a", "a", runner=call)
