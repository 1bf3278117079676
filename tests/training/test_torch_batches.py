"""DurationBatches and pad_collate, under real DataLoaders."""

from itertools import islice

import numpy as np
import pytest
import tools
from known_matrices import KEYS, MATRICES, keys_of

import kaldi_shar as kaldi
from kaldi_shar.errors import DataError

if tools.installed("torch"):
    import torch
    from torch.utils.data import DataLoader

    from kaldi_shar.torch import DurationBatches, SampleDataset, pad_collate

pytestmark = [
    pytest.mark.skipif(not tools.installed("torch"), reason="torch is missing; run: make peers"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated"),
]


@pytest.mark.parametrize("options", [{}, {"count_padding": False}])
def test_batches_keep_to_their_duration_and_boundaries(shar, options):
    def opened(**place):
        return DurationBatches(SampleDataset(shar, shuffle=True, **place), 2, boundaries=[1.5, 0.7], **options)

    whole = list(map(keys_of, opened()))
    assert sorted(key for batch in whole for key in batch) == KEYS
    seconds = [[len(MATRICES[key]) * 0.01 for key in batch] for batch in whole]
    assert max(sum(batch) if options else len(batch) * max(batch) for batch in seconds if len(batch) > 1) <= 2
    assert all(len({(one > 0.7) + (one > 1.5) for one in batch}) == 1 for batch in seconds)
    assert len({len(list(opened(rank=rank, world_size=4))) for rank in range(4)}) == 1
    for count in range(len(whole) + 1):
        first, resumed = opened(), opened()
        list(islice(first, count))
        resumed.load_state_dict(first.state_dict())
        assert list(map(keys_of, resumed)) == whole[count:]


def test_what_a_duration_is_taken_from(shar):
    def with_audio(sample):
        return {**sample, "audio": kaldi.Wave(np.zeros(4000), 8000)}

    def sizes(**options):
        return [len(batch) for batch in DurationBatches(SampleDataset(shar, map_fn=with_audio), 10, **options)]

    assert sizes(duration="audio") == [20, 20, 1] and sizes(duration=lambda sample: 0.25) == [40, 1]
    assert sizes(duration="features", frame_shift=1) == sizes(frame_shift=1) == [1] * 41
    assert sizes() == sizes(duration="features")
    with pytest.raises(DataError, match="utt00 has no audio or array in the field ali"):
        sizes(duration="ali")


def test_ranks_agree_on_durations_that_a_function_draws(shar):
    def counts(rank):
        np.random.seed(rank)
        dataset = SampleDataset(shar, even=False, rank=rank, world_size=2)
        return [
            key for batch in DurationBatches(dataset, 3, duration=lambda _: np.random.rand()) for key in keys_of(batch)
        ]

    assert sorted(counts(0) + counts(1)) == KEYS


def test_pad_collate():
    matrices = [np.ones((2, 3), np.float32), np.full((4, 3), 2, np.float32)]
    samples = [
        {"__key__": "a", "x": matrices[0], "wav": kaldi.Wave([1, 2], 8000), "ali": [5], "n": 1, "text": "hi"},
        {"__key__": "b", "x": matrices[1], "wav": kaldi.Wave([3], 8000), "ali": None, "n": 2, "meta": {"k": 1}},
    ]
    batch = pad_collate(samples, {"ali": -1})
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, matrices)), batch_first=True)
    assert batch["x"].dtype == torch.float32 and torch.equal(batch.pop("x"), expected)
    assert {field: value.tolist() if torch.is_tensor(value) else value for field, value in batch.items()} == {
        **{"__key__": ["a", "b"], "x_lens": [2, 4], "wav": [[[1, 2]], [[3, 0]]], "wav_lens": [2, 1]},
        **{"ali": [[5], [-1]], "ali_lens": [1, 0], "n": [1, 2], "text": ["hi", None], "meta": [None, {"k": 1}]},
    }
    for field, value in (("x", np.ones((2, 4))), ("wav", kaldi.Wave([1], 16000))):
        with pytest.raises(DataError, match=f"field {field}: a has .* but b has"):
            pad_collate([samples[0], {**samples[1], field: value}])


def test_an_empty_list_does_not_change_the_dtype_of_a_batch():
    batch = pad_collate([{"x": []}, {"x": np.ones(2, np.float32)}])
    assert batch["x"].dtype == torch.float32 and batch["x"].tolist() == [[0, 0], [1, 1]]


def test_pad_collate_takes_bfloat16_and_normalizes():
    samples = [{"x": torch.full((size, 2), 1.5).bfloat16(), "wav": kaldi.Wave([16384] * size, 8000)} for size in (1, 2)]
    batch = pad_collate(samples, normalize=True)
    assert batch["x"].dtype == torch.bfloat16 and batch["x"].tolist() == [[[1.5, 1.5], [0, 0]], [[1.5, 1.5]] * 2]
    assert batch["wav"].tolist() == [[[0.5, 0]], [[0.5, 0.5]]]


def test_a_batch_from_a_worker_equals_one_made_here():
    large = [{"x": np.full((9000 + at, 3), at, np.float32), "y": torch.ones(at).bfloat16()} for at in range(4)]
    samples = [{"text": "hi", **sample, "none": [], "flag": True} for sample in large]
    here, sent = (list(DataLoader(samples, 2, num_workers=count, collate_fn=pad_collate)) for count in (0, 1))
    for expected, batch in zip(here, sent, strict=True):
        assert type(batch) is dict and list(batch) == list(expected) and batch.pop("text") == expected.pop("text")
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
        assert batch["x"].add_(1).min() >= 1
