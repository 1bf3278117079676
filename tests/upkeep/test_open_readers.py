"""Readers and training runs that are open while their set grows and is corrected."""

import itertools
import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from growing import append, comparable, contents, keys_of, store, update, utterances
from tools import call, peer, python

import kaldi_shar as ks

ITEMS = utterances("ann", "bob", count=10)


@pytest.fixture(autouse=True)
def corpus():
    store("set", ITEMS)


def change_much():
    update("set", "text", {one["__key__"]: "corrected" for one in ITEMS})
    update("set", "features", {one["__key__"]: np.ones((3, 2), "f4") for one in ITEMS})  # This shortens the cuts.
    append("set", utterances("cy", level=1))
    for number in range(5):  # After these, the first index is gone.
        update("set", "speaker", {"ann-0": f"other{number}"})


@pytest.mark.parametrize(
    "rspecifier", ["shar:set", "shar,p,s:set", "shar,where=text != 'corrected':set", "shar,job=2/2:set"]
)
def test_here_forked_pickled_and_in_another_program(rspecifier):
    expected = contents(rspecifier)
    reader = ks.SampleReader(rspecifier)
    Path("pickled").write_bytes(pickle.dumps(reader))
    change_much()
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(comparable(reader) == expected))
    child.start()
    child.join()
    assert child.exitcode == 0 and queue.get()
    for one in reader, pickle.loads(Path("pickled").read_bytes()):
        assert comparable(one) == expected and len(one) == len(expected)
        assert "cy-0" not in one and one["bob-9"]["text"] == "said by bob-9"
    code = f"import os, pickle; os.chdir('/'); print(pickle.load(open('{Path.cwd()}/pickled', 'rb'))['bob-9']['text'])"
    assert python(code).stdout == b"said by bob-9\n"


def test_more_shards_than_stay_open():
    store("many", many := utterances("ann", count=160), "shard-size=1")
    reader = ks.SampleReader("shar:many")
    assert comparable(reader[one["__key__"]] for one in many) == comparable(many)
    update("many", "text", {one["__key__"]: "corrected" for one in many})
    assert comparable(reader) == comparable(reader[one["__key__"]] for one in many) == comparable(many)


@pytest.mark.parametrize("option", ["", ",p"])
def test_a_reader_stops_where_its_items_were_erased(option):
    append("set", utterances("cy"))
    early, late = ks.SampleReader(f"shar{option}:set"), ks.SampleReader(f"shar{option}:set")
    call("shar-undo", "set")
    with pytest.raises(ks.KaldiSharError, match="replaced"):
        list(late)
    call("shar-remove", "--where=speaker == 'bob'", "set")
    samples = iter(early)
    assert comparable(itertools.islice(samples, 10)) == comparable(ITEMS[:10])
    with pytest.raises(ks.KaldiSharError, match="replaced"):
        next(samples)


def keys_in(elements):
    return [
        [one["__key__"] for one in element] if isinstance(element, list) else element["__key__"] for element in elements
    ]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("batches", [None, False, True])
@pytest.mark.parametrize(
    "source",
    ["shar:set", "shar,s,where=key != 'ann-3':set", "shar:set::other", {"shar:set": 2, "shar:other": 1}],
    ids=["set", "view", "chain", "blend"],
)
def test_a_state_from_before_an_append_finishes_its_epoch_on_the_old_items(source, batches, shuffle):
    peer("torch")
    from kaldi_shar.torch import DurationBatches, SampleDataset

    def opened():
        dataset = SampleDataset(source, shuffle=shuffle, seed=3)
        return dataset if batches is None else DurationBatches(dataset, 0.16, count_padding=batches)

    store("other", utterances("zoe"))
    first = opened()
    running = iter(first)
    list(itertools.islice(running, 3))
    state, rest = first.state_dict(), keys_in(running)
    append("set", utterances("al", count=4))
    second = opened()
    second.load_state_dict(state)
    running = iter(second)
    found = keys_in(itertools.islice(running, 1))
    append("set", utterances("cy"))
    third = opened()
    third.load_state_dict(second.state_dict())
    assert found + keys_in(third) == rest
    third.set_epoch(1)
    assert "al-" in str(keys_in(third))


def test_workers_of_a_loader_finish_their_epoch():
    loader_class = peer("torchdata.stateful_dataloader").StatefulDataLoader
    from kaldi_shar.torch import SampleDataset

    def opened():
        return loader_class(SampleDataset("shar:set", ["text"], shuffle=True), batch_size=None, num_workers=2)

    first = opened()
    running = iter(first)
    found = keys_in(itertools.islice(running, 5))
    state = first.state_dict()
    change_much()
    assert {sample["text"][:7] for sample in running} == {"said by"}
    second = opened()
    second.load_state_dict(state)
    assert sorted(found + keys_in(second)) == sorted(one["__key__"] for one in ITEMS)
    assert sorted(keys_in(second)) == sorted(keys_of("set"))


@pytest.mark.parametrize("how", ["packed again", "removed"])
def test_a_state_of_other_items_is_still_refused(how):
    peer("torch")
    from kaldi_shar.torch import SampleDataset

    state = SampleDataset("shar:set").state_dict()
    if how == "removed":
        call("shar-remove", "--where=key == 'ann-0'", "set")
        append("set", utterances("cy", count=1))
    else:
        shutil.rmtree("set")
        store("set", utterances("al") + ITEMS)
    dataset = SampleDataset("shar:set")
    dataset.load_state_dict(state)
    with pytest.raises(ks.KaldiSharError, match="the state was saved with"):
        list(dataset)
