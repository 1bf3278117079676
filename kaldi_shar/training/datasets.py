"""The PyTorch datasets. They find their rank and worker, and keep the epoch and the loaded state."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from kaldi_shar.codecs.decoding import Decoder, Decoders
from kaldi_shar.errors import UsageError
from kaldi_shar.sets.samples import Sample
from kaldi_shar.sets.source import MemberFn
from kaldi_shar.training import order, states
from kaldi_shar.training.buckets import Buckets, Limits
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.durations import Durations
from kaldi_shar.training.order import GLOBAL, Plan
from kaldi_shar.training.planning import PlannedBatches
from kaldi_shar.training.states import State
from kaldi_shar.training.tensors import process_group
from kaldi_shar.training.walks import Walk, walk

_EPOCH, _EPOCH_WAS_SET, _IN_WORKERS = range(3)  # Indices into SampleDataset._shared.
_MOST_WORKERS = 4096  # The workers of all the ranks on one machine.


def _check_count(name: str, value: object) -> None:
    if not (isinstance(value, Integral) and int(value) > 0):
        raise UsageError(f"{name}={value!r} is not a number of samples; give a whole number above 0")


def _kind_of_shuffle(shuffle: object) -> bool | str:
    if isinstance(shuffle, str) and shuffle.lower() == GLOBAL:
        return GLOBAL
    if isinstance(shuffle, str) and shuffle:
        raise UsageError(f"shuffle={shuffle!r} is no choice; give False, True or 'global'")
    return bool(shuffle)


class _Handover:
    """Tells a DataLoader worker whether its copy of a loaded state still applies.

    Each epoch's workers get a new copy of the dataset, with the loaded state in it. They would all resume from it, so
    the first ones mark it as used, in shared memory.
    """

    def __init__(self) -> None:
        self._used = torch.zeros(_MOST_WORKERS, dtype=torch.bool).share_memory_()
        self._later_epoch = torch.tensor(-1).share_memory_()  # The epoch of a state that was loaded later.

    def replaced(self, epoch: int) -> _Handover:
        """The handover for a newly loaded state. Persistent workers keep this one, and so learn of the change."""
        if not get_worker_info():
            self._later_epoch.fill_(epoch)
        return _Handover()

    def is_outdated(self, epoch: int) -> bool:
        return bool(get_worker_info() and self._later_epoch == epoch)

    def _flag(self, plan: Plan) -> torch.Tensor:
        return self._used[(plan.rank * plan.num_workers + plan.worker) % _MOST_WORKERS]

    def is_used_up(self, plan: Plan) -> bool:
        return bool(get_worker_info() and self._flag(plan))

    def use_up(self, plan: Plan) -> None:
        if get_worker_info():
            self._flag(plan).fill_(True)


class _Iteration:
    """The iterator of a dataset. A StatefulDataLoader saves and loads its state beside the dataset's.

    That loader restores the dataset only as it starts, which is after the user's `set_epoch`. If the user has asked
    for a later epoch than the saved one, the iterator drops the saved place and begins that epoch.
    """

    def __init__(self, dataset: SampleDataset, begin: Callable[[], Iterator[object]]) -> None:
        self._dataset, self._begin = dataset, begin
        self._items = begin()
        self._is_outdated = dataset._handover.is_outdated(dataset.epoch)

    def __iter__(self) -> _Iteration:
        return self

    def __next__(self) -> Any:
        if self._is_outdated:  # Only an error from here reaches the training loop.
            raise UsageError("persistent workers cannot see a state loaded after their start; make a new loader")
        return next(self._items)

    def close(self) -> None:
        self._items = iter(())

    def state_dict(self) -> State:
        return {"epoch": self._dataset.state_dict()["epoch"]}

    def load_state_dict(self, state: State) -> None:
        if self._dataset.epoch > state["epoch"]:
            self._items = self._begin()


class SampleDataset(IterableDataset):  # type: ignore[misc]
    """The samples of any rspecifier, or of a blend of them, split among the ranks and their DataLoader workers.

    A sample is a dict, as SampleReader gives it. `decode`, `decoders`, `member_fn`, `map_fn` and `common_names`
    are as there, but a `map_fn` that returns None drops the sample.

    Args:
        rspecifier: Or a dict from rspecifiers to weights. Its samples have the common names, and `__source__`.
        fields: Give only these, and leave the other payloads unread.
        shuffle: "global" permutes the whole set, and resumes with any ranks and workers. True shuffles the shards,
            and the samples within a buffer. `seed` and `set_epoch` decide the order.
        epoch_size: The samples of all ranks in one epoch. By default, the sum of the sources' sizes.
        batch_size: The DataLoader's batch size. It keeps the global shuffle's batches the same for any `num_workers`.
        buffer_size: How many samples `shuffle=True` mixes at a time. It holds no payloads. With 1, shards stream.
        even: Repeat a few samples, so that all ranks get the same number. False gives each sample exactly once.
        drop_last: Give the ranks equal numbers by leaving a few samples out, and not by repeating any.
        rank, world_size: By default from `torch.distributed`, else from RANK and WORLD_SIZE.
    """

    def __init__(
        self,
        rspecifier: str | Mapping[str, float],
        fields: Collection[str] | None = None,
        shuffle: bool | str = False,
        seed: int = 0,
        *,
        epoch_size: int | None = None,
        batch_size: int = 1,
        buffer_size: int = 10_000,
        even: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        decode: bool = True,
        decoders: Decoders | None = None,
        member_fn: MemberFn | None = None,
        map_fn: Callable[[Sample], object] | None = None,
        common_names: bool = False,
    ) -> None:
        if buffer_size < 1:
            raise UsageError(f"buffer_size={buffer_size} holds nothing; use 1 to shuffle only the shards")
        if drop_last and not even:
            raise UsageError("drop_last=True leaves samples out, and even=False keeps them all; choose one")
        if (rank is None) != (world_size is None):
            raise UsageError("rank and world_size go together; give both or neither")
        _check_count("batch_size", batch_size)
        if epoch_size is not None:
            _check_count("epoch_size", epoch_size)
        self._batch_size = int(batch_size)
        self._options = Plan(_kind_of_shuffle(shuffle), int(seed), 0, int(buffer_size), bool(even), bool(drop_last))
        self._given_place = None if rank is None or world_size is None else (rank, world_size)
        self._parent_place: tuple[int, int] | None = None
        self._corpus = Corpus(
            rspecifier,
            fields,
            epoch_size=epoch_size,
            decoder=Decoder(decode, decoders),
            member_fn=member_fn,
            map_fn=map_fn,
            common_names=common_names,
        )
        if self._options.shuffle == GLOBAL or (shuffle and buffer_size > 1):
            self._corpus.prepare_look_ups()
        self._shared = torch.zeros(3, dtype=torch.int64).share_memory_()  # Persistent workers see it change.
        self._handover = _Handover()
        self._loaded: State | None = None
        self._running: Walk | PlannedBatches | None = None

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker is not in the process group, so it is told its rank.
        return {**vars(self), "_parent_place": process_group() or self._parent_place}

    def _plan(self) -> Plan:
        place = self._given_place or process_group() or self._parent_place
        rank, world_size = map(str, place or (os.environ.get("RANK", 0), os.environ.get("WORLD_SIZE", 1)))
        if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
            raise UsageError(f"there is no rank {rank} in a world of {world_size}; correct RANK and WORLD_SIZE")
        plan = self._options._replace(epoch=self.epoch, rank=int(rank), world_size=int(world_size))
        worker = get_worker_info()
        return plan._replace(worker=worker.id, num_workers=worker.num_workers) if worker else plan

    def __len__(self) -> int:
        """The samples of this rank in one epoch."""
        plan, size = self._plan(), self._corpus.as_in(self._loaded).size
        if plan.shuffle == GLOBAL and not plan.even:
            turns, rest = divmod(size, plan.world_size)
            return turns + (states.seat_of(turns, plan.rank, plan.world_size) < rest)
        return len(order.rank_share(size, plan))

    @property
    def epoch(self) -> int:
        """The epoch that the next iteration belongs to."""
        return int(self._loaded["epoch"] if self._loaded else self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Call it on every rank before each epoch. A loaded state of another epoch is dropped."""
        if self.epoch != epoch:
            self._loaded = None
        self._shared[_EPOCH], self._shared[_EPOCH_WAS_SET] = epoch, 1
        self._running = None

    def state_dict(self) -> State:
        """A few numbers that say where this process is in its epoch."""
        if self._shared[_IN_WORKERS] and not get_worker_info():
            raise UsageError(
                "DataLoader workers read this dataset, and only they know where they are; "
                "use torchdata's StatefulDataLoader and its state_dict(), or num_workers=0"
            )
        if self._loaded:
            return dict(self._loaded)
        return (self._running or walk(self._corpus, self._plan(), None, self._batch_size)).state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration starts at the first sample that had not been given out, and reads none before it.

        If items were appended since the state was saved, they join in the epoch after that one.

        To change the numbers of ranks or workers, give every rank the state of any one, or of its StatefulDataLoader.
        """
        self._loaded = states.state_from(state)
        self._handover = self._handover.replaced(self._loaded["epoch"])
        if not self._shared[_EPOCH_WAS_SET]:
            self._shared[_EPOCH] = self._loaded["epoch"]

    def _saved(self) -> State | None:
        """The state that the next iteration resumes from."""
        if self._loaded and self._handover.is_used_up(self._plan()):
            self._loaded = None
        return self._loaded

    def _start(self, running: Walk | PlannedBatches) -> None:
        self._handover.use_up(self._plan())
        self._loaded, self._running = None, running
        self._shared[_IN_WORKERS] = get_worker_info() is not None

    def __iter__(self) -> Iterator[Any]:
        return _Iteration(self, self._begin)

    def _begin(self) -> Iterator[object]:
        """This is not a generator, so that a loaded state is used up now, even if nothing is read."""
        saved = self._saved()
        if saved and saved.get("waiting"):
            raise UsageError("this state has samples waiting in buckets; load it into a DurationBatches")
        samples = walk(self._corpus.as_in(saved), self._plan(), saved, self._batch_size)
        self._start(samples)
        return (sample for _, sample in samples)


class DurationBatches(IterableDataset):  # type: ignore[misc]
    """Lists of samples of like length, for `DataLoader(batches, batch_size=None, collate_fn=pad_collate)`.

    Args:
        max_duration: The most seconds in a batch. A longer sample makes a batch alone.
        count_padding: Plan the batches from the items' own durations, so that `max_duration` bounds the padded size.
            All ranks then get `len()` batches. Otherwise buckets fill as the samples come, and ranks can get
            different numbers of batches, so under DDP wrap the loader in `in_step`.
        max_samples: The most samples in a batch.
        boundaries: The seconds at which one bucket ends and the next begins. No batch crosses one.
        duration: The field to measure or, for buckets, a function from a sample to seconds. By default a plan takes
            the cut's duration. Failing that, and in buckets, it is the first audio field, else the first matrix.
        frame_shift: The seconds in one row of an array.
    """

    def __init__(
        self,
        dataset: SampleDataset,
        max_duration: float,
        *,
        count_padding: bool = False,
        max_samples: int | None = None,
        boundaries: Iterable[float] | None = None,
        duration: str | Callable[[Any], float] | None = None,
        frame_shift: float = 0.01,
    ) -> None:
        if not isinstance(dataset, SampleDataset):
            raise UsageError(f"DurationBatches takes a SampleDataset, not a {type(dataset).__name__}")
        if not (max_duration > 0 and frame_shift > 0):
            raise UsageError(f"max_duration={max_duration} and frame_shift={frame_shift} must both be above 0")
        if max_samples is not None:
            _check_count("max_samples", max_samples)
        if count_padding and callable(duration):
            raise UsageError("count_padding=True plans before any sample is read; give duration= a field's name")
        self._dataset = dataset
        ends = None if boundaries is None else sorted(map(float, boundaries))
        self._limits = Limits(float(max_duration), max_samples and int(max_samples), ends, duration, float(frame_shift))
        self._buckets: Buckets | None = None
        self._seconds = None  # For a plan, the table of durations, which workers share and which outlives them.
        self._counted: dict[Plan, int] = {}
        if count_padding:
            dataset._corpus.prepare_look_ups()
            self._seconds = torch.full((dataset._corpus.starts[-1],), math.nan, dtype=torch.float32).share_memory_()

    def _planned(self, seconds: torch.Tensor, saved: State | None = None) -> PlannedBatches:
        corpus, limits = self._dataset._corpus.as_in(saved), self._limits
        if corpus is not self._dataset._corpus:  # Its items have other positions.
            seconds = torch.full((corpus.starts[-1],), math.nan, dtype=torch.float32)
        field = limits.duration if isinstance(limits.duration, str) else None
        durations = Durations(corpus, seconds.numpy(), field, limits.frame_shift)
        return PlannedBatches(corpus, self._dataset._plan(), limits, durations, saved)

    def __len__(self) -> int:
        """The planned batches of this rank in the present epoch. The first call reads the duration of every item."""
        if self._seconds is None:
            raise TypeError("only planned batches can be counted; pass count_padding=True")
        plan = self._dataset._plan()
        if plan not in self._counted:
            self._counted[plan] = self._planned(self._seconds).count()
        return self._counted[plan]

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        return self._dataset.epoch

    def set_epoch(self, epoch: int) -> None:
        self._dataset.set_epoch(epoch)

    def state_dict(self) -> State:
        """The dataset's state, with the place in the plan or the positions of the samples that wait in the buckets."""
        dataset = self._dataset
        state = dataset.state_dict()
        if dataset._loaded:
            return state if self._seconds is not None else {"waiting": [], **state}
        if self._seconds is not None:
            return state if isinstance(dataset._running, PlannedBatches) else self._planned(self._seconds).state()
        if self._buckets and self._buckets.walk is dataset._running:
            return self._buckets.state()
        return {**state, "waiting": []}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state)

    def __iter__(self) -> Iterator[list[Any]]:
        return _Iteration(self._dataset, self._begin)

    def _begin(self) -> Iterator[list[Any]]:
        dataset = self._dataset
        saved = dataset._saved()
        if self._seconds is not None:
            planned = self._planned(self._seconds, saved)
            dataset._start(planned)
            return iter(planned)
        samples = walk(dataset._corpus.as_in(saved), dataset._plan(), saved, dataset._batch_size)
        self._buckets = Buckets(samples, self._limits, saved)
        dataset._start(samples)
        return iter(self._buckets)
