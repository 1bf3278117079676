"""Each pass over a dataset is a new epoch, and a state that would repeat or miss samples is refused."""

import copy
import pickle
from itertools import chain, islice

import pytest
import tools
from known_matrices import KEYS, keys_of

from kaldi_shar.errors import UsageError

if tools.installed("torch"):
    from torch.utils.data import DataLoader

    from kaldi_shar.torch import DurationBatches, SampleDataset

pytestmark = [
    pytest.mark.skipif(not tools.installed("torch"), reason="torch is missing; run: make peers"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated"),
]


def opened(shar, planned=False, **options):
    dataset = SampleDataset(shar, shuffle="global", **options)
    return DurationBatches(dataset, 4) if planned else dataset


def loader_of(dataset, loader_class=None, **options):
    batch_size = None if isinstance(dataset, DurationBatches) else 3
    return (loader_class or DataLoader)(dataset, batch_size, collate_fn=keys_of, **options)


def epoch_of(shar, epoch, planned=False):
    dataset = opened(shar, planned)
    dataset.set_epoch(epoch)
    return list(loader_of(dataset))


def stateful(dataset, **options):
    return loader_of(dataset, tools.peer("torchdata.stateful_dataloader").StatefulDataLoader, **options)


LOADERS = {
    "no workers": {},
    "workers": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
    "spawned": {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
}


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("name", LOADERS)
def test_passes_count_the_epochs(shar, name, planned):
    dataset = opened(shar, planned)
    loader, epochs = loader_of(dataset, **LOADERS[name]), [epoch_of(shar, epoch, planned) for epoch in range(9)]
    assert len(set(map(str, epochs))) == 9 and {len(loader)} == set(map(len, epochs))
    assert [list(loader), list(loader), list(islice(loader, 1)), list(loader)] == [
        *epochs[:2],
        epochs[2][:1],
        epochs[3],
    ]
    assert dataset.epoch == 3
    for _ in range(2):
        dataset.set_epoch(7)
        assert list(loader) == epochs[7]
    assert list(loader) == epochs[8]


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_copy_counts_its_own(shar, copied, planned):
    original = opened(shar, planned)
    original.set_epoch(4)
    other = copied(original)
    loader = loader_of(other, **LOADERS["persistent"])
    assert [list(loader), list(loader)] == [epoch_of(shar, epoch, planned) for epoch in (4, 5)]
    other.set_epoch(1)
    assert list(loader) == epoch_of(shar, 1, planned) and list(loader_of(original)) == epoch_of(shar, 4, planned)


def test_new_loaders_go_on_with_the_count(shar):
    dataset = opened(shar)
    found = [list(loader_of(dataset, num_workers=workers)) for workers in (2, 0, 3, 2, 1)]
    assert found == [epoch_of(shar, epoch) for epoch in range(5)]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_loader_gives_as_many_batches_as_it_says(shar, shuffle):
    for workers in (2, 3):
        loader = DataLoader(SampleDataset(shar, shuffle=shuffle), 4, num_workers=workers, collate_fn=keys_of)
        batches = list(loader)
        assert len(batches) == len(loader) == 11 and sorted(chain(*batches)) == KEYS


def test_a_world_without_a_rank_is_refused(shar, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="nothing says which one this is"):
        next(iter(SampleDataset(shar)))
    assert len(list(SampleDataset(shar, rank=1, world_size=2))) == 21


def test_a_state_between_snapshots_fits_only_its_own_loader(shar):
    options = {"num_workers": 2, "snapshot_every_n_steps": 3}
    loader = stateful(opened(shar), **options)
    given, state = list(islice(loader, 5)), loader.state_dict()
    with pytest.raises(UsageError, match="2 more batch"):
        opened(shar).load_state_dict(state)
    resumed = stateful(opened(shar), **options)
    resumed.load_state_dict(state)
    assert [*given, *resumed] == epoch_of(shar, 0) and list(resumed) == epoch_of(shar, 1)


def test_the_state_of_a_rank_that_dropped_samples_fits_only_that_rank(shar):
    def odd(sample):
        return sample if int(sample["__key__"][3:]) % 2 else None

    def rank(number, world_size=2):
        return opened(shar, map_fn=odd, even=False, rank=number, world_size=world_size)

    whole, first = keys_of(rank(0)), rank(0)
    given, state = keys_of(islice(first, 6)), first.state_dict()
    for other in rank(1), rank(0, 3):
        other.load_state_dict(state)
        with pytest.raises(UsageError, match="does not tell where the others were"):
            next(iter(other))
    first.load_state_dict(state)
    assert given + keys_of(first) == whole
