"""SampleDataset: its orders, ranks and saved states, under real DataLoaders."""

import json
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tools
from known_matrices import KEYS, MATRICES, keys_of

import kaldi_shar as kaldi
from kaldi_shar.errors import DataError, KaldiSharWarning, UsageError
from kaldi_shar.streams.files import File

if tools.installed("torch"):
    import torch
    from torch.utils.data import DataLoader, Subset

    from kaldi_shar.torch import DurationBatches, SampleDataset, pad_collate

pytestmark = [
    pytest.mark.skipif(not tools.installed("torch"), reason="torch is missing; run: make peers"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated"),
]


@pytest.fixture(params=["shar:{0}/shar", "tar:{0}/one.tar", "tar:{0}/one.tar.gz", "tar:{0}/base/,{0}/text/"])
def spec(request, data):
    return request.param.format(data)


def batch_keys(batches):
    return [batch["__key__"] for batch in batches]


def test_stored_order_and_seeded_shuffles(spec):
    assert keys_of(SampleDataset(spec)) == KEYS
    dataset = SampleDataset(spec, shuffle=True, seed=3, buffer_size=16)
    first = keys_of(dataset)
    assert first == keys_of(SampleDataset(spec, None, True, 3, buffer_size=16)) != sorted(first) == KEYS
    dataset.set_epoch(1)
    assert first != keys_of(dataset)


@pytest.mark.parametrize("options", [{}, {"drop_last": True}])
def test_ranks_get_as_many_as_distributed_sampler_gives(spec, monkeypatch, options):
    monkeypatch.setenv("WORLD_SIZE", "3")
    dataset, seen = SampleDataset(spec, **options), []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        sampler = torch.utils.data.DistributedSampler(KEYS, 3, rank, shuffle=False, **options)
        keys = keys_of(dataset)
        assert len(keys) == len(dataset) == len(sampler)
        seen += [(key, KEYS[at]) for key, at in zip(keys, sampler, strict=True)]
    ours, theirs = map(sorted, zip(*seen, strict=True))
    assert ours == theirs


def test_exactly_once(shar):
    parts = [keys_of(SampleDataset(shar, shuffle=True, even=False, rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(key for part in parts for key in part) == KEYS


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "buffer_size": 10}, {"shuffle": True, "buffer_size": 1}])
def test_resume_at_any_sample(spec, options):
    dataset = SampleDataset(spec, **options)
    dataset.set_epoch(2)
    whole = keys_of(dataset)
    for count in (0, 1, 7, 10, 23, 41):
        dataset.set_epoch(2)
        assert keys_of(islice(dataset, count)) == whole[:count]
        resumed = SampleDataset(spec, **options)
        resumed.load_state_dict(json.loads(json.dumps(dataset.state_dict())))
        assert resumed.epoch == 2
        resumed.set_epoch(2)
        assert keys_of(resumed) == whole[count:] and sorted(keys_of(resumed)) == KEYS and resumed.epoch == 3


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("form", ["shar:{}/shar", "tar:{}/base/"])
def test_a_resume_reads_no_consumed_payload(data, monkeypatch, form, shuffle):
    dataset = SampleDataset(form.format(data), shuffle=shuffle)
    consumed = keys_of(islice(dataset, 30))
    state, read = dataset.state_dict(), []
    real_read, real_into = File.read, File.read_into
    monkeypatch.setattr(File, "read", lambda *given: read.append(real_read(*given)) or read[-1])
    monkeypatch.setattr(File, "read_into", lambda *given: (real_into(*given), read.append(bytes(given[2])))[0])
    resumed = SampleDataset(form.format(data), shuffle=shuffle)
    resumed.load_state_dict(state)
    rest = keys_of(resumed)
    touched = {key for key in KEYS[1:] if any(MATRICES[key].tobytes() in piece for piece in read)}
    assert touched == set(rest) - {KEYS[0]} and not set(rest) & set(consumed)


def test_refusals(shar, monkeypatch):
    for options in ({"buffer_size": 0}, {"even": False, "drop_last": True}, {"rank": 1}):
        with pytest.raises(UsageError):
            SampleDataset(shar, **options)
    with pytest.raises(TypeError, match="is a stream"):
        SampleDataset("ark:true |")
    other = SampleDataset(shar, seed=1)
    other.load_state_dict(SampleDataset(shar).state_dict())
    with pytest.raises(UsageError, match="seed=0, not 1"):
        iter(other)
    other.set_epoch(1)
    assert keys_of(other) == KEYS
    with pytest.raises(UsageError, match="state_dict"):
        other.load_state_dict({})
    batches = DurationBatches(other, 3)
    next(iter(batches))
    other.load_state_dict(batches.state_dict())
    with pytest.raises(UsageError, match=r"max_duration=3\.0, not None"):
        iter(other)
    other.set_epoch(2)
    monkeypatch.setenv("RANK", "2")
    with pytest.raises(UsageError, match="no rank 2 in a world of 1"):
        iter(other)


def test_damage_fails_or_is_skipped_with_equal_counts(data):
    content = bytearray((data / "one.tar").read_bytes())
    content[content.index(MATRICES["utt05"].tobytes()) + 3] ^= 1
    Path("bad.tar").write_bytes(content)
    with pytest.raises(DataError, match="utt05"):
        list(SampleDataset("tar:bad.tar"))
    with pytest.warns(KaldiSharWarning):
        dataset = SampleDataset("tar,p:bad.tar")
        assert keys_of(islice(dataset, 8)) == KEYS[:5] + KEYS[6:9]
        dataset.load_state_dict(dataset.state_dict())
        assert keys_of(dataset) == KEYS[9:]
        assert [len(keys_of(SampleDataset("tar,p:bad.tar", rank=r, world_size=2))) for r in (0, 1)] == [21, 21]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_one_shard_feeds_persistent_workers(data, method):
    dataset = SampleDataset(f"tar:{data}/one.tar", shuffle=True)
    loader = DataLoader(dataset, None, num_workers=2, multiprocessing_context=method, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        orders.append(keys_of(loader))
    assert orders[0] == orders[2] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == KEYS
    with pytest.raises(UsageError, match="StatefulDataLoader"):
        dataset.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("by_duration", [False, True])
def test_stateful_data_loader(shar, workers, by_duration):
    def start(epoch, state=None):
        dataset = SampleDataset(shar, shuffle=True, buffer_size=9)
        dataset = DurationBatches(dataset, 4) if by_duration else dataset
        loader = tools.peer("torchdata.stateful_dataloader").StatefulDataLoader(
            dataset, None if by_duration else 3, num_workers=workers, collate_fn=pad_collate
        )
        if state:
            loader.load_state_dict(pickle.loads(state))
        dataset.set_epoch(epoch)
        return loader

    loader, whole, states = start(1), [], []
    for batch in loader:
        whole.append(batch["__key__"])
        states.append(pickle.dumps(loader.state_dict()))
    assert sorted(key for batch in whole for key in batch) == KEYS
    for done in (3, len(whole) - 2):
        assert batch_keys(start(1, states[done - 1])) == whole[done:]
    assert batch_keys(start(2, pickle.dumps(loader.state_dict()))) == batch_keys(start(2)) != whole


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_random_access_readers_in_a_map_style_dataset(data, shar, method):
    specs = [shar, f"tar:{data}/base/", f"scp:{data}/a.scp", f"ark:{data}/a.ark"]
    readers = [*map(kaldi.RandomAccessMatrixReader, specs), kaldi.SampleReader(f"tar:{data}/base/,{data}/text/")]
    assert all(KEYS[3] in reader for reader in readers)  # They go to the workers with files open.
    keys = KEYS[::-1]
    dataset = torch.utils.data.StackDataset(*(Subset(reader, keys) for reader in readers))
    loader = DataLoader(dataset, None, num_workers=2, multiprocessing_context=method)
    for key, (*matrices, sample) in zip(keys, loader, strict=True):
        assert keys_of([sample]) == [key] and all(np.array_equal(matrix, MATRICES[key]) for matrix in matrices)


def stateful(dataset, workers, **options):
    batch_size = None if isinstance(dataset, DurationBatches) else 3
    loader = tools.peer("torchdata.stateful_dataloader").StatefulDataLoader
    return loader(dataset, batch_size, num_workers=workers, collate_fn=pad_collate, **options)


def test_a_later_epoch_drops_the_state_of_a_loader(shar):
    def started(epoch, workers, planned, state=None):
        dataset = SampleDataset(shar, shuffle="global", batch_size=3)
        dataset = DurationBatches(dataset, 4) if planned else dataset
        loader = stateful(dataset, workers)
        loader.load_state_dict(state or {})
        dataset.set_epoch(epoch)
        return loader

    for shape in ((0, False), (0, True), (2, False), (2, True)):
        loader = started(1, *shape)
        start, state = batch_keys(islice(loader, 4)), loader.state_dict()
        assert start + batch_keys(started(1, *shape, state)) == batch_keys(started(1, *shape))
        assert batch_keys(started(2, *shape, state)) == batch_keys(started(2, *shape))
    dataset = SampleDataset(shar)
    state = dataset.state_dict()
    dataset.set_epoch(3)
    dataset.load_state_dict(state)  # Going back to a checkpoint is not the same.
    assert dataset.epoch == 0


def test_a_loaders_state_resumes_with_other_workers_once(shar):
    def dataset():
        return SampleDataset(shar, shuffle="global", batch_size=3)

    whole, loader = batch_keys(stateful(dataset(), 0)), stateful(dataset(), 2)
    assert batch_keys(islice(loader, 5)) == whole[:5]
    resumed = dataset()
    resumed.load_state_dict(state := loader.state_dict())
    assert batch_keys(stateful(resumed, 3)) == whole[5:]
    persistent = stateful(resumed, 1, persistent_workers=True)
    assert batch_keys(persistent) != whole and resumed.epoch == 1
    resumed.load_state_dict(state)
    with pytest.raises(UsageError, match="make a new loader"):
        batch_keys(persistent)


def test_lengths_and_arguments(shar):
    assert [len(SampleDataset(shar, None, "global", even=False, rank=r, world_size=2)) for r in (0, 1)] == [21, 20]
    dataset = SampleDataset({shar: 1}, epoch_size=50)
    batches = DurationBatches(dataset, 4)
    assert len(dataset) == 50 and len(batches) == len(list(batches)) > 10
    with pytest.raises(TypeError, match=r"take len\(batches\) each epoch"):
        len(DataLoader(batches, None))
    for options in ({"max_samples": 0}, {"frame_shift": 0}):
        with pytest.raises(UsageError):
            DurationBatches(dataset, 4, **options)
    with pytest.raises(UsageError, match="epoch_size="):
        SampleDataset(shar, epoch_size=0.5)
    for misspelt in ("globl", "false", "True", "", 2):
        with pytest.raises(ValueError, match="'global'"):
            SampleDataset(shar, shuffle=misspelt)


def test_a_missing_extra_gives_the_install_command():
    result = tools.python("import sys; sys.modules['torch'] = None; import kaldi_shar.torch", check=False)
    assert "pip install '.[torch]'" in result.stderr
