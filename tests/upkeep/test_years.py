"""Random chains of append, remove, edit and undo, against a list of dicts, with open readers and with kills."""

import itertools
import os
import pickle
import random
import shutil
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from faults import io_error, sigkill, status_with_fault
from growing import append, as_lhotse_reads, comparable, contents, files_with, store, update, utterance, utterances
from tools import call, error_of, installed, peer

import kaldi_shar as ks

SEEDS = int(os.environ.get("KALDI_SHAR_TEST_SEEDS", 6))
BOTH = "shar:set,added"
LHOTSE_FIELDS = ["recording", "text", "speaker"]


class Step(NamedTuple):
    """`after` is the model that `action` leads to. It keeps the payloads of all but the fields `destroyed`."""

    action: object
    after: list
    destroyed: tuple = ()
    folder: str = "set"
    erases: tuple = ()


class Corpus:
    """The model. `emb` lies in the added folder, and `earlier` has the states that an undo leads back to."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.items = utterances("anna", "bert", "cleo")
        store("set", self.items)
        update("set,added", "emb", {"anna-0": np.zeros(4, "f4")})
        self.items[0]["emb"] = np.zeros(4, "f4")
        self.earlier = {"set": [], "added": []}

    def some(self, items=None):
        items = self.items if items is None else items
        return [item["__key__"] for item in self.rng.sample(items, self.rng.randint(1, min(3, len(items))))]

    def with_values(self, field, values):
        return [item | ({field: values[item["__key__"]]} if item["__key__"] in values else {}) for item in self.items]

    def append(self):
        speaker = f"new{next(self.numbers):03d}x"
        more = self.rng.choice([{}, {"level": 1.5}, {"wide": np.ones(3000, "f4")}])
        new = [utterance(f"{speaker}-{at}", **more) for at in range(self.rng.randint(1, 5))]
        if self.rng.random() < 0.5:
            return Step(partial(append, "set", new), self.items + new)
        store(source := f"../{speaker}", new)
        options = "--append", "--skip-existing", "--resume", "--num-jobs=1", "--shard-size=2"
        return Step(partial(call, "shar-pack", *options, source, "set"), self.items + new)

    def correct(self):
        field = self.rng.choice(["text", "level"])
        number = next(self.numbers)
        values = {key: f"{key} take {number}" if field == "text" else number / 2 for key in self.some()}
        return Step(partial(update, "set", field, values), self.with_values(field, values))

    def compute(self):
        """`wide` is too large for the history to keep its shards."""
        field, size, target = self.rng.choice([("emb", 4, "set,added"), ("wide", 3000, "set")])
        lacking = [item for item in self.items if field not in item]
        keys = self.some(lacking if lacking and self.rng.random() < 0.8 else None)
        values = {key: np.full(size, 2 + next(self.numbers), "f4") for key in keys}
        replaces = any(field in item for item in self.items if item["__key__"] in values)
        after, folder = self.with_values(field, values), target.rpartition(",")[2]
        return Step(partial(update, target, field, values), after, (field,) if replaces else (), folder)

    def remove(self):
        speaker = self.rng.choice(self.items)["speaker"]
        after = [item for item in self.items if item["speaker"] != speaker]
        if not after:
            return self.append()
        return Step(partial(call, "shar-remove", f"--where=speaker == '{speaker}'", BOTH), after, erases=(speaker,))

    def undo(self):
        folder = self.rng.choice(["set", "set", "added"])
        if not self.earlier[folder]:
            return self.correct()
        then, now = ({item["__key__"]: item for item in items} for items in (self.earlier[folder][-1], self.items))
        # Each folder goes back alone, so `emb` comes from the one state and all else from the other.
        base, added = (then, now) if folder == "set" else (now, then)
        after = [
            {name: value for name, value in item.items() if name != "emb"}
            | {name: value for name, value in added.get(key, {}).items() if name == "emb"}
            for key, item in base.items()
        ]
        return Step(partial(call, "shar-undo", folder), after, ("recording", "emb", "wide"), folder)

    def took(self, step, is_undo):
        if is_undo:
            self.earlier[step.folder].pop()
        elif step.erases:
            self.earlier = {"set": [], "added": []}
        elif step.destroyed:
            self.earlier[step.folder] = []
            assert "cannot be undone" in error_of("shar-undo", step.folder, runner=call)
        else:
            self.earlier[step.folder].append(self.items)
        self.items = step.after


def state():
    """What both folders hold. A removal that was killed between them must say how to finish it."""
    try:
        return contents(BOTH)
    except ks.KaldiSharError as error:
        assert "shar-remove shar:set,added" in str(error)
        call("shar-remove", BOTH)
        return contents(BOTH)


def stopped_at_every_step(step, before, fault):
    """On copies of the folders. The next writer must leave the state that readers saw, and a rerun must finish."""
    for number in itertools.count():
        shutil.copytree(".", "../trial")
        os.chdir("../trial")
        status = status_with_fault(number, fault, lambda: step.action() and 0)
        found = state()
        assert found in (comparable(before), comparable(step.after)), number
        call("shar-index", "set")
        assert state() == found, number
        if found != comparable(step.after) and number % 4 == 0:
            step.action()
            assert state() == comparable(step.after), number
        os.chdir("../work")
        shutil.rmtree("../trial")
        if status is None:
            assert number > 5
            return


class OpenReader:
    """It must give the state that it opened, and may stop only if payloads that it reads have gone."""

    def __init__(self, items, fields, is_pickled):
        self.fields, self.may_stop = fields, False
        self.expected = comparable(
            {name: item[name] for name in ("__key__", *fields) if name in item} for item in items
        )
        self.reader = ks.SampleReader(BOTH, fields)
        self.pickled = is_pickled and pickle.dumps(self.reader)

    def check(self, step):
        # A large tar that gains values is written again, so its payloads do not stay in place.
        self.may_stop |= bool(step.erases or {"wide", *step.destroyed} & set(self.fields))
        found = []
        try:
            reader = pickle.loads(self.pickled) if self.pickled else self.reader
            for sample in reader:
                found += comparable([sample])
            assert comparable([reader[found[-1]["__key__"]]]) == found[-1:]
            assert len(found) == len(reader) == len(self.expected)
        except ks.KaldiSharError as error:
            assert self.may_stop and "replaced" in str(error), error
        assert found == self.expected[: len(found)]


def run_chain(seed, length, fault=None):
    os.mkdir("work")
    os.chdir("work")
    corpus, readers = Corpus(seed), []
    kinds = [corpus.append, corpus.correct, corpus.compute, corpus.remove, corpus.undo]
    for number in range(length):
        kind = corpus.rng.choices(kinds, [3, 3, 3, 1, 4])[0] if number >= 5 else kinds[[0, 2, 1, 4, 3][number]]
        stored = {name for item in corpus.items for name in item} - {"__key__"}
        fields = corpus.rng.sample(sorted(stored), 2)
        readers = [*readers[-5:], OpenReader(corpus.items, fields, corpus.rng.random() < 0.5)]
        step = kind()
        if fault:
            stopped_at_every_step(step, corpus.items, fault)
        step.action()
        corpus.took(step, is_undo="shar-undo" in step.action.args)
        assert contents(BOTH) == comparable(corpus.items), number
        for reader in readers:
            reader.check(step)
        for speaker in step.erases:
            assert not files_with(speaker, ".")
            with pytest.raises(ks.KaldiSharError, match="cannot come back"):
                append("set", utterances(speaker))
        if installed("lhotse"):
            assert as_lhotse_reads(peer("lhotse"), "set") == contents("set", LHOTSE_FIELDS)
    call("shar-verify", "--num-jobs=1", BOTH)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_chains_with_open_readers(seed):
    run_chain(seed, 25)


@pytest.mark.parametrize("seed", range(100, 100 + SEEDS // 6))
@pytest.mark.parametrize("fault", [sigkill, io_error])
def test_chains_with_a_fault_at_every_step(seed, fault, monkeypatch):
    peer("lhotse")  # These take long, so they run only where Lhotse judges each state too.
    monkeypatch.setattr(os, "fsync", os.fstat)  # It is still a step that can fail, but takes no time.
    run_chain(seed, 7 if fault is sigkill else 5, fault)
