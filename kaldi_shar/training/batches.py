"""The PyTorch dataset whose elements are batches of like durations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset

from kaldi_shar.errors import UsageError
from kaldi_shar.model.timing import DEFAULT_SHIFT
from kaldi_shar.sets.samples import Sample
from kaldi_shar.training import loaders
from kaldi_shar.training.datasets import SampleDataset, check_count
from kaldi_shar.training.durations import Durations
from kaldi_shar.training.order import Dealing, Plan
from kaldi_shar.training.planning import Limits, PlannedBatches
from kaldi_shar.training.progress import copy_with_own_progress
from kaldi_shar.training.states import State


class DurationBatches(IterableDataset):  # type: ignore[misc]
    """Lists of samples of like length, for `DataLoader(batches, batch_size=None, collate_fn=pad_collate)`.

    They are planned from the items' durations, and all ranks get the same number.

    Args:
        max_duration: The most seconds in a batch. A longer sample makes a batch alone.
        count_padding: Count each sample as long as the longest of its batch. False bounds just their sum.
        max_samples: The most samples in a batch.
        boundaries: Seconds that no batch crosses.
        duration: The field to measure, or a function from a sample to seconds. By default it is the cut's duration,
            or else that of the first audio or the first matrix.
        frame_shift: The seconds in one row of an array. By default, what its set states, or else 0.01.
    """

    def __init__(
        self,
        dataset: SampleDataset,
        max_duration: float,
        *,
        count_padding: bool = True,
        max_samples: int | None = None,
        boundaries: Iterable[float] | None = None,
        duration: str | Callable[[Sample], float] | None = None,
        frame_shift: float | None = None,
    ) -> None:
        if not isinstance(dataset, SampleDataset):
            raise UsageError(f"DurationBatches takes a SampleDataset, not a {type(dataset).__name__}")
        if not (max_duration > 0 and (frame_shift is None or frame_shift > 0)):
            raise UsageError(f"max_duration={max_duration} and frame_shift={frame_shift} must both be above 0")
        if max_samples is not None:
            check_count("max_samples", max_samples)
        self._progress, self._duration = dataset._progress, duration
        self._corpus = dataset._corpus
        self._limits = Limits(
            float(max_duration),
            max_samples and int(max_samples),
            None if boundaries is None else sorted(map(float, boundaries)),
            "a function" if callable(duration) else duration,
            float(frame_shift or DEFAULT_SHIFT),
            bool(count_padding),
            frame_shift is not None,
        )
        self._corpus.prepare_look_ups()
        # Workers share these, and they outlive the workers.
        self._seconds = torch.full((self._corpus.starts[-1],), math.nan, dtype=torch.float32).share_memory_()
        self._steady_count = torch.zeros(1, dtype=torch.int64).share_memory_()
        self._counted: dict[Plan, int] = {}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = state
        self._seconds.share_memory_()
        self._steady_count.share_memory_()

    def __copy__(self) -> DurationBatches:
        return copy_with_own_progress(self)

    def _planned(self, plan: Plan, dealing: Dealing, saved: State | None = None) -> PlannedBatches:
        corpus, seconds, count = self._corpus.as_in(saved), self._seconds, self._steady_count
        limits = self._limits._replace(overrides_shift=saved.get("overrides_shift", False)) if saved else self._limits
        if corpus is not self._corpus or limits != self._limits:  # The saved epoch has other items or durations.
            seconds, count = torch.full((corpus.starts[-1],), math.nan, dtype=torch.float32), torch.zeros_like(count)
        durations = Durations(corpus, seconds.numpy(), self._duration, limits.frame_shift, limits.overrides_shift)
        return PlannedBatches(corpus, plan, dealing, limits, durations, count.numpy(), saved)

    def _check_loader(self) -> None:
        """accelerate can deal whole batches out only where each rank reads, from a loader with a batch size."""
        loader = self._progress.loader()
        if self._progress.is_divided_by(loader) and (loader.dispatches or not loader.batch_size):
            raise UsageError(
                "accelerate cannot divide batches of unlike sizes among the ranks, and DurationBatches does that "
                "itself; leave its loader out of prepare(), or return it from the Trainer's get_train_dataloader()"
            )

    def __len__(self) -> int:
        """The batches of this rank in the present epoch. The first call reads the duration of every item."""
        self._check_loader()
        plan = self._progress.plan(self.epoch)
        planned = self._planned(plan, Dealing())
        if not planned.has_steady_count and loaders.is_being_counted():
            # A trainer would ask once, and stop every epoch there.
            raise TypeError("the number of batches of a blend or an epoch_size varies; take len(batches) each epoch")
        if plan not in self._counted:
            self._counted[plan] = planned.count()
        return self._counted[plan]

    def __bool__(self) -> bool:
        """Otherwise `if dataset:` would call `len()`, and read every duration."""
        return True

    @property
    def epoch(self) -> int:
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        self._check_loader()
        self._progress.set_epoch(epoch)

    def state_dict(self) -> State:
        return self._progress.state(self._planned)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._progress.load(state)

    def __iter__(self) -> Iterator[list[Any]]:
        self._check_loader()
        return self._progress.iteration(self._planned)
