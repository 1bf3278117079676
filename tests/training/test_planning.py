"""Planned batches and their padding. None of this needs torch."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import kaldi_shar as ks
from kaldi_shar.errors import DataError, KaldiSharWarning, UsageError
from kaldi_shar.training import planning
from kaldi_shar.training.blend import Blend
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.durations import Durations
from kaldi_shar.training.order import Dealing, Plan
from kaldi_shar.training.padding import stack
from kaldi_shar.training.planning import Limits
from kaldi_shar.training.states import state_from
from kaldi_shar.training.walks import walk

GLOBAL = Plan("global", seed=2)
LIMITS = Limits(12)


def unknown(corpus):
    return np.full(corpus.starts[-1], np.nan, np.float32)


def planned(corpus, plan=GLOBAL, limits=LIMITS, saved=None, table=None):
    durations = Durations(corpus, unknown(corpus) if table is None else table)
    dealing = Dealing(1, plan.even and plan.world_size > 1)
    return planning.PlannedBatches(corpus, plan, dealing, limits, durations, np.zeros(1, np.int64), saved)


def keys(batches):
    return [[sample["__key__"] for sample in batch] for batch in batches]


def counted(batches):
    return Counter(key for batch in batches for key in batch)


class Positions(Corpus):
    """A large corpus with no files, whose samples are their positions."""

    def __init__(self, sizes, shares):
        self.components, self.starts, self.identity = sizes, np.cumsum([0, *sizes]).tolist(), {}
        self.size, self.is_plain, self.seconds = self.starts[-1], len(sizes) == 1, None
        self.blend = Blend([[size] for size in sizes], shares, self.size)

    def read(self, positions):
        return ((position, None) for position in positions)

    def sample(self, entry, slot, plan):
        return entry[0]

    def report(self):
        pass


def known(monkeypatch, corpus, seconds, plan, limits):
    monkeypatch.setattr(Durations, "of", lambda self, positions, *worker: seconds[positions])
    monkeypatch.setattr(Durations, "measure_all", lambda *_: None)
    return list(planned(corpus, plan, limits))


@pytest.mark.parametrize("most", [200, 600])
@pytest.mark.parametrize("shuffle", [True, "global"])
def test_batches_are_full_and_hardly_padded(monkeypatch, most, shuffle):
    seconds = np.random.default_rng(0).uniform(1, 30, 20_000)
    corpus, plan = Positions([20_000], [1]), Plan(shuffle, buffer_size=10_000)
    first, second = (known(monkeypatch, corpus, seconds, plan._replace(epoch=e), Limits(most)) for e in (0, 1))
    padded = [len(batch) * seconds[batch].max() for batch in first]
    assert max(padded) <= most and seconds.sum() / sum(padded) >= 0.97 and seconds.sum() / len(first) >= 0.9 * most
    assert counted(first) == counted(second) == Counter(range(20_000))
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 0.02 * len(first)
    assert abs(np.corrcoef([seconds[batch[0]] for batch in first], range(len(first)))[0, 1]) < 0.15


def test_planned_batches_keep_the_weights_for_each_worker(monkeypatch):
    seconds = np.random.default_rng(0).uniform(1, 30, 20_000)
    corpus = Positions([17_000, 3_000], [0.7, 0.3])
    for rank in range(4):
        plan = GLOBAL._replace(rank=rank, world_size=4, worker=rank % 2, num_workers=2)
        positions = np.concatenate(known(monkeypatch, corpus, seconds, plan, Limits(200)))
        for run in positions[:2000].reshape(2, 1000):
            assert abs((run >= 17_000).mean() - 0.3) <= 0.02


def test_limits(corpora):
    corpus = Corpus(corpora[0])
    batches = planned(corpus, limits=Limits(2.5, max_samples=5, boundaries=[0.555, 1.005]))
    frames = [[len(sample["features"]) for sample in batch] for batch in batches]
    assert sum(map(len, frames)) == 203 and max(map(len, frames)) == 5 and max(map(max, frames)) > 250
    assert all(len(batch) * max(batch) <= 250 or len(batch) == 1 for batch in frames)
    assert all(len({(count > 55) + (count > 100) for count in batch}) == 1 for batch in frames)


@pytest.mark.parametrize(("size", "window"), [(300, 20_000), (5000, 700), (45_000, 20_000)])
@pytest.mark.parametrize("count_padding", [True, False])
def test_every_epoch_has_the_same_number_of_batches(monkeypatch, size, window, count_padding):
    monkeypatch.setattr(planning, "WINDOW", window)
    seconds, limits = np.random.default_rng(0).gamma(3, 3, size), Limits(100, count_padding=count_padding)
    epochs = [known(monkeypatch, Positions([size], [1]), seconds, GLOBAL._replace(epoch=e), limits) for e in range(8)]
    assert len(set(map(len, epochs))) == 1 and seconds.sum() / len(epochs[0]) > 75
    for batches in epochs:
        assert counted(batches) == Counter(range(size))
        assert max(len(one) * seconds[one].max() if count_padding else seconds[one].sum() for one in batches) <= 100


@pytest.mark.parametrize("plan", [Plan(), Plan(True, buffer_size=30), GLOBAL])
@pytest.mark.parametrize("world", [2, 7])
def test_ranks_get_equal_numbers_of_batches(corpora, monkeypatch, plan, world):
    monkeypatch.setattr(planning, "WINDOW", 70)
    corpus = Corpus(corpora[0])
    ranks = [planned(corpus, plan._replace(rank=rank, world_size=world)) for rank in range(world)]
    found = list(map(keys, ranks))
    assert set(map(len, found)) == {rank.count() for rank in ranks} == {len(found[0])}
    counts = sum(map(counted, found), Counter())
    assert len(counts) == 203 and counts.total() < 203 + world


def test_more_ranks_than_samples(corpora):
    def counts(**options):
        plan = GLOBAL._replace(world_size=12, **options)
        return [planned(Corpus(corpora[1]), plan._replace(rank=rank)).count() for rank in (0, 11)]

    assert (counts(), counts(even=False), counts(drop_last=True)) == ([1, 1], [1, 0], [0, 0])


@pytest.mark.parametrize("plan", [Plan(True, buffer_size=30), GLOBAL])
def test_planned_batches_resume_anywhere_and_on_any_cluster(corpora, monkeypatch, plan):
    monkeypatch.setattr(planning, "WINDOW", 70)
    corpus = Corpus(dict.fromkeys(corpora, 1))
    whole = keys(planned(corpus, plan))
    for count in (0, 1, 17, len(whole) - 1, len(whole)):
        first, table = planned(corpus, plan), unknown(corpus)
        assert keys(islice(first, count)) == whole[:count]
        assert keys(planned(corpus, plan, saved=json.loads(json.dumps(first.state())), table=table)) == whole[count:]
    assert np.isnan(table).sum() > 150  # The earlier windows were not measured again.

    def cluster(world, workers, saved=None):
        shape = plan._replace(world_size=world, num_workers=workers)
        return [
            [planned(corpus, shape._replace(rank=rank, worker=worker), saved=saved) for worker in range(workers)]
            for rank in range(world)
        ]

    before = cluster(4, 2)
    seen = [batch for one, two in before for batch in keys([*islice(one, 3), *islice(two, 2)])]
    assert sorted(seen) == sorted(whole[:20])
    saved = state_from({at: worker.state() for at, worker in enumerate(before[0])})
    seen += [batch for workers in cluster(3, 3, saved) for worker in workers for batch in keys(worker)]
    assert counted(seen) == counted(whole)
    with pytest.raises(UsageError, match="max_duration=12, not 13"):
        planned(corpus, plan, Limits(13), saved)
    with pytest.raises(UsageError, match="max_duration=12, not None"):
        walk(corpus, plan, Dealing(), first.state())


def test_the_plan_ignores_what_map_fn_returns(corpora):
    def whisper(sample):
        return {"__key__": sample["__key__"], "features": np.zeros((80, 3000))}

    assert keys(planned(Corpus(corpora[0], map_fn=whisper))) == keys(planned(Corpus(corpora[0])))


def test_an_emptied_batch_gets_a_stand_in_only_among_ranks(corpora):
    corpus = Corpus(corpora[0], map_fn=lambda sample: sample if len(sample["features"]) < 150 else None)
    alone, one_of_two = planned(corpus), planned(corpus, GLOBAL._replace(world_size=2))
    assert all(found := keys(alone)) and len(found) < alone.count() and max(counted(found).values()) == 1
    assert all(found := keys(one_of_two)) and len(found) == one_of_two.count()


def measured(rspecifier, *options):
    corpus = Corpus(rspecifier)
    return Durations(corpus, unknown(corpus), *options).of(np.arange(corpus.size), 1, 2).tolist()


@pytest.mark.parametrize("container", ["shar", "tar"])
def test_where_a_duration_comes_from(container):
    with ks.SampleWriter(f"{container}:set/") as writer:
        for key, seconds in (("a", 0.5), ("b", 2)):
            audio = ks.Wave(np.zeros(int(8000 * seconds)), 8000)
            writer.write({"__key__": key, "ali": np.zeros(int(8 * seconds), int), "recording": audio})
    assert measured(f"{container}:set/") == [0.5, 2]
    assert measured(f"{container}:set/", "ali", 0.25) == [1, 4]


def test_durations_of_a_table_and_of_a_set_that_has_none(corpora):
    frames = [len(sample["features"]) for sample in ks.SampleReader(corpora[2])]
    assert measured(corpora[2], None, 0.5) == [count / 2 for count in frames]
    with ks.VectorWriter("shar:vectors/") as writer:
        writer["a"] = np.ones(4, np.float32)
    with pytest.raises(DataError, match=r"key a has no audio or matrix.*duration="):
        measured("shar:vectors/")


def test_an_item_that_cannot_be_measured_is_left_out_under_p(corpora):
    Path("bad.scp").write_text(Path(corpora[2][4:]).read_text() + "lost nowhere.ark:3\n")
    with pytest.raises(ks.KaldiSharError, match="lost"):
        keys(planned(Corpus("scp:bad.scp")))
    with pytest.warns(KaldiSharWarning, match="lost|Skipped 1"):
        assert counted(keys(planned(Corpus("scp,p:bad.scp")))).total() == 40


def test_padding():
    waves = [ks.Wave([16384, -40000], 8000), None, ks.Wave([8192], 8000)]
    batch, lengths = stack("wav", "abc", waves, -0.5, normalize=True)
    assert batch.tolist() == [[[0.5, -1]], [[-0.5, -0.5]], [[0.25, -0.5]]] and lengths.tolist() == [2, 0, 1]
    assert stack("x", "ab", [np.ones((1, 2)), np.ones((0, 0))], 7)[0].tolist() == [[[1, 1]], [[7, 7]]]
    assert stack("n", "ab", [1, 2], 0)[0].tolist() == [1, 2] and stack("text", "ab", ["x", "y"], 0) is None
    for other, remedy in ((ks.Wave([1], 16000), "resample=8000"), (ks.Wave([[1], [2]], 8000), "channel=mix")):
        with pytest.raises(DataError, match=remedy):
            stack("wav", "ab", [waves[0], other], 0)
