"""The global shuffle and blends, as the workers of many ranks would read them. None of this needs torch."""

import json
from collections import Counter
from itertools import islice, product

import numpy as np
import pytest

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.training import walks as walking
from kaldi_shar.training.blend import Blend
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.order import Dealing, Plan
from kaldi_shar.training.permutation import permuted
from kaldi_shar.training.states import index_of, state_from, turn_of

GLOBAL = Plan("global", seed=5)


def keys(samples):
    return [sample["__key__"] for sample in samples]


def walk(corpus, plan, saved=None, batch_size=1):
    return walking.walk(corpus, plan, Dealing(batch_size, plan.even and plan.world_size > 1), saved)


def cluster(corpus, plan, world, workers, batch_size=1, saved=None):
    """For each rank, the walks of its workers."""
    plan = plan._replace(world_size=world, num_workers=workers)
    return [
        [walk(corpus, plan._replace(rank=rank, worker=worker), saved, batch_size) for worker in range(workers)]
        for rank in range(world)
    ]


def steps(ranks, batch_size, most=None):
    """The sorted keys of each step, for which every rank takes a batch from its next worker."""
    streams, found = [list(map(iter, walks)) for walks in ranks], []
    while len(found) != most:
        step = [key for own in streams for key in keys(islice(own[len(found) % len(own)], batch_size))]
        if not step:
            break
        found.append(sorted(step))
    return found


def joined(walks):
    return state_from(json.loads(json.dumps({"workers": {str(at): one.state() for at, one in enumerate(walks)}})))


def test_each_pass_is_another_permutation():
    for size in (1, 2, 3, 16, 17, 1000, 4097):
        first, second = permuted(np.arange(2 * size), size, 7).reshape(2, size).tolist()
        assert sorted(first) == sorted(second) == list(range(size)) and (size < 4 or first != second)
    assert permuted(np.arange(10**12 - 3, 10**12), 10**12, 7).max() < 10**12
    firsts = Counter(permuted(np.arange(0, 25_000, 5), 5, 0).tolist())
    assert all(900 < firsts[number] < 1100 for number in range(5))


def test_orders_stay_the_same_from_release_to_release():
    blend = Blend([[600, 400], [7]], [0.7, 0.3], 1007)
    slots = np.arange(8)
    assert blend.sources(slots).tolist() == [0, 0, 1, 0, 0, 0, 1, 0]
    assert blend.positions(slots, GLOBAL).tolist() == [523, 985, 1, 433, 677, 787, 2, 711]


def test_the_global_shuffle_mixes_all_shards():
    shards = Blend([[10_000] * 100], [1], 10**6).positions(np.arange(256 * 40), GLOBAL) // 10_000
    assert min(len(set(run)) for run in shards.reshape(40, 256)) > 80


def test_a_step_has_the_same_samples_on_any_cluster(corpora):
    corpus = Corpus(corpora[0])
    plan = GLOBAL._replace(even=False)
    alone = steps(cluster(corpus, plan, 1, 1, 16), 16)
    assert sorted(key for step in alone for key in step) == [f"a{at:03d}" for at in range(203)]
    for world, workers in ((8, 3), (4, 2), (16, 1)):
        assert steps(cluster(corpus, plan, world, workers, 16 // world), 16 // world) == alone
    for other in (plan._replace(epoch=1), plan._replace(seed=6)):
        assert steps(cluster(corpus, other, 1, 1, 16), 16)[0] != alone[0]


@pytest.mark.parametrize(("drop_last", "each"), [(False, 26), (True, 25)])
def test_ranks_get_equal_counts(corpora, drop_last, each):
    ranks = [keys(one) for (one,) in cluster(Corpus(corpora[0]), GLOBAL._replace(drop_last=drop_last), 8, 1)]
    assert set(map(len, ranks)) == {each} and len({key for rank in ranks for key in rank}) == min(203, 8 * each)


@pytest.mark.parametrize("blended", [False, True])
@pytest.mark.parametrize("told", [1, 2, 3], ids=["a smaller batch size", "the loader's", "a larger one"])
@pytest.mark.parametrize(("world", "workers"), [(4, 1), (16, 2), (3, 5)])
def test_a_state_of_eight_ranks_resumes_on_others(corpora, blended, told, world, workers):
    corpus = Corpus(dict.fromkeys(corpora, 1) if blended else corpora[0])
    whole = Counter(keys(walk(corpus, GLOBAL)))
    for taken in (0, 1, 5, 12):
        first = cluster(corpus, GLOBAL, 8, 3, told)
        seen = steps(first, 2, taken)
        second = cluster(corpus, GLOBAL, world, workers, 1, joined(first[5]))
        seen += steps(second, 1, 1)
        seen += steps(cluster(corpus, GLOBAL, 1, 1, 1, joined(second[0])), 1)
        counts = Counter(key for step in seen for key in step)
        assert not whole - counts and (counts - whole).total() < max(8, world)
        assert taken == 12 or counts == whole


def test_dropped_samples_do_not_upset_a_change_of_workers(corpora):
    corpus = Corpus(corpora[0], map_fn=lambda sample: sample if sample["features"][0, 0] % 3 else None)
    first = cluster(corpus, GLOBAL, 1, 3, 4)
    seen = steps(first, 4, 10) + steps(cluster(corpus, GLOBAL, 1, 1, 4, joined(first[0])), 4)
    assert sorted(key for step in seen for key in step) == [f"a{at:03d}" for at in range(203) if at % 3]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_stand_in_takes_the_place_of_a_dropped_sample(corpora, shuffle):
    corpus = Corpus(
        dict.fromkeys(corpora[:2], 1), map_fn=lambda sample: sample if sample["features"][0, 0] % 2 else None
    )
    for (one,) in cluster(corpus, Plan(shuffle), 2, 1):
        found = keys(one)
        assert len(found) == 107 and all(int(key[1:]) % 2 for key in found)
        assert abs(sum(key[0] == "b" for key in found) - 53.5) < 4
    with pytest.raises(DataError, match="where= or keys="):
        keys(walk(Corpus(corpora[1], map_fn=lambda sample: None), Plan(shuffle, world_size=2)))


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.7, 0.3], [0.05, 0.25, 0.3, 0.4]])
def test_every_rank_and_worker_sees_the_weights(shares):
    blend = Blend([[10]] * len(shares), shares, 10**9)
    worlds = (1, 2, 3, 7, 8, 12, 17, 24, 41, 64, 71, 512)
    for world, workers, batch_size in product(worlds, (1, 2, 3, 4, 5, 8), (1, 2, 3, 5, 16, 32)):
        turns = (turn_of(done, workers - 1, workers, batch_size) for done in range(1000))
        slots = np.array([index_of(turn, world // 2, world, batch_size, blend.size) for turn in turns])
        assert np.abs(np.bincount(blend.sources(slots)) / 1000 - shares).max() <= 0.02, (world, workers, batch_size)


@pytest.mark.parametrize("plan", [Plan(), Plan(True, buffer_size=30), Plan(True, buffer_size=1), GLOBAL])
def test_a_blend_of_containers(corpora, plan):
    corpus = Corpus(dict(zip(corpora, (5, 3, 2), strict=True)), ["features"])
    samples = list(walk(corpus, plan))
    assert len(samples) == 254
    for sample in samples:
        assert set(sample) == {"__key__", "__source__", "features"}
        assert sample["__source__"] == corpora["abc".index(sample["__key__"][0])]
        assert sample["features"][0, 0] == int(sample["__key__"][1:])
    whole = [sample["__key__"] for sample in samples]
    large, small = ([key for key in whole if key[0] == name] for name in "ab")
    assert len(set(large)) == len(large) and abs(len(large) - 127) <= 2
    passes = [tuple(small[at : at + 11]) for at in range(0, 66, 11)]
    assert {len(set(one)) for one in passes} == {11} and (len(set(passes)) > 3) == bool(plan.shuffle)

    for count in (0, 1, 100, 254):
        first = walk(corpus, plan)
        assert keys(islice(first, count)) + keys(walk(corpus, plan, joined([first]))) == whole
    ranks = cluster(corpus, plan._replace(even=False), 3, 2)
    assert Counter(key for walks in ranks for one in walks for key in keys(one)) == Counter(whole)


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_short_epochs_go_on_through_a_large_source(corpora, shuffle):
    corpus = Corpus(corpora[0], epoch_size=50)
    found = [key for epoch in range(4) for key in keys(walk(corpus, Plan(shuffle, epoch=epoch, buffer_size=30)))]
    assert len(found) == len(set(found)) == 200


def test_refusals(corpora):
    large, small, _ = corpora
    for weights in ({}, {large: 0}, {large: -1, small: 2}, {large: "1"}, {large: float("nan")}):
        with pytest.raises(UsageError, match="weight"):
            Corpus(weights)
    assert Corpus({large: 1, "shar:nowhere": 0}).size == 203
    with pytest.raises(UsageError, match="gets no sample"):
        Corpus({large: 1, small: 1e-9})
    with pytest.raises(UsageError, match="no samples to draw"):
        Corpus({large: 1, large.replace(":", ",where=duration>99:"): 1})

    corpus = Corpus({large: 1, small: 1})
    with pytest.raises(UsageError, match=r"weights=\[0.5, 0.5\], not \[0.75, 0.25\]"):
        walk(Corpus({large: 3, small: 1}), GLOBAL, walk(corpus, GLOBAL).state())
    (walks,) = cluster(corpus, GLOBAL, 1, 2)
    with pytest.raises(UsageError, match=r"dataset\.load_state_dict"):
        walk(corpus, GLOBAL._replace(num_workers=3), walks[0].state())
    with pytest.raises(UsageError, match="each worker"):
        joined(walks[:1])
    with pytest.raises(UsageError, match="load it into the loader"):
        joined(cluster(corpus, Plan(True), 1, 2)[0])
