"""A week of a set that has features and key lists: filling in, a quiet week, and a split after a removal."""

from pathlib import Path

import pytest
from growing import append, files_with, store, utterances
from tools import call, error_of, peer, without_history

import kaldi_shar as ks

FILLING_IN = "shar,where=features is None:set", "shar,mode=update:set"


@pytest.fixture(autouse=True)
def grown():
    store("set", utterances("ann", "bob", "cy"))
    call("compute-fbank-feats", "--num-mel-bins=40", "shar:set", "shar:set")
    append("set", utterances("di"))


@pytest.mark.parametrize("target", ["shar,mode=update:set", "shar:set"])
def test_features_of_another_width_are_refused(target):
    before = without_history("set")
    message = error_of("compute-fbank-feats", FILLING_IN[0], target, runner=call)
    assert "40 columns" in message and "di-0 would add arrays with 23 columns" in message
    assert without_history("set") == before


def test_an_update_of_all_items_may_change_the_width():
    call("compute-fbank-feats", "shar:set", "shar,mode=update:set")
    assert {matrix.shape[1] for _, matrix in ks.SequentialMatrixReader("shar:set")} == {23}


def test_a_week_with_nothing_to_compute():
    call("compute-fbank-feats", "--num-mel-bins=40", *FILLING_IN)
    before = without_history("set")
    call("compute-fbank-feats", "--num-mel-bins=40", *FILLING_IN)
    assert without_history("set") == before and len(dict(ks.SequentialMatrixReader("shar:set"))) == 12
    assert call("compute-fbank-feats", FILLING_IN[0], "shar,field=more:set", check=False).returncode == 1


@pytest.mark.parametrize("collate", ["pad_collate", "k2_collate"])
def test_items_that_have_no_features_yet_are_not_trained_on(collate):
    peer("torch")
    from kaldi_shar import torch

    samples = list(ks.SampleReader("shar:set", ["features", "text"]))
    assert getattr(torch, collate)(samples[:2])["__key__"] == ["ann-0", "ann-1"]
    with pytest.raises(ValueError, match=r"di-0 has no features.*where=features is not None"):
        getattr(torch, collate)(samples)


def test_erased_keys_leave_the_lists_and_the_others_stay():
    Path("lists").mkdir()
    Path("lists/test").write_text("ann-0\nann-1\nann-2\n")
    Path("lists/train").write_text("".join(f"{name}-{at}\n" for name in ("bob", "cy") for at in range(3)))
    call("shar-remove", "--where=speaker == 'ann'", "set")
    call("shar-split", "--by=speaker", "set", "lists", "test=0.3", "train=rest")
    assert Path("lists/test").read_text() == "di-0\ndi-1\ndi-2\n" and not files_with("ann-", "lists")
