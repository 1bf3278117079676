"""Who reads a dataset: which process it is, and which loader is asking.

A DataLoader tells its dataset neither its batch size nor that accelerate will divide its batches among the ranks, and
both decide what a worker must give. The loader is on the call stack, though, whenever it counts, starts, forks or
pickles the dataset, and so it is found there.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from torch import distributed
from torch.utils.data import DataLoader

from kaldi_shar.errors import UsageError

# The modules that have a Trainer, and where it keeps the number of its epoch.
_TRAINERS = {
    "transformers.trainer": "state.epoch",
    "lightning.pytorch": "fit_loop.epoch_progress.current.processed",
    "pytorch_lightning": "fit_loop.epoch_progress.current.processed",
}
Place = tuple[int, int]  # A rank and the world size.


class LoaderFacts(NamedTuple):
    """Attributes:
    batch_size: How many elements in a row it takes from one worker. None if it makes no batches.
    is_prepared: Whether accelerate has prepared it, and so divides it among the ranks.
    dispatches: Whether that is done by joining the first rank's batches and cutting them evenly.
    saves_states: Whether accelerate also keeps its state.
    first_epoch: The epoch of a first pass for which none was set.
    """

    batch_size: int | None = None
    is_prepared: bool = False
    dispatches: bool = False
    saves_states: bool = False
    first_epoch: int = 0


def _is_of_accelerate(owner: object, *names: str) -> bool:
    """Whether it is of one of these classes of accelerate's. `isinstance` would believe a faked `__class__`."""
    module = sys.modules.get("accelerate.data_loader")
    return module is not None and issubclass(type(owner), tuple(getattr(module, name) for name in names))


def _is_prepared(owner: object) -> bool:
    return _is_of_accelerate(owner, "DataLoaderDispatcher", "DataLoaderShard")


def _methods() -> Iterator[tuple[object, str]]:
    """Each running method with its owner, from the innermost out."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_locals.get("self"), frame.f_code.co_name
        frame = frame.f_back


def _loader_calls() -> Iterator[tuple[DataLoader[object], str]]:
    return (call for call in _methods() if issubclass(type(call[0]), DataLoader) or _is_prepared(call[0]))


def _epoch_of_trainer() -> int:
    """A trainer that has resumed tells this to its samplers, and not always to a dataset."""
    for owner, _ in _methods():
        for name, path in _TRAINERS.items():
            if name in sys.modules and issubclass(type(owner), sys.modules[name].Trainer):
                return int(attrgetter(path)(owner) or 0)
    return 0


def calling_loader() -> LoaderFacts | None:
    if not (loaders := [loader for loader, _ in _loader_calls()]):
        return None
    size, dataset = loaders[0].batch_size, loaders[0].dataset
    if size and _is_of_accelerate(dataset, "IterableDatasetShard"):
        size *= dataset.num_processes
    dispatches = any(_is_of_accelerate(loader, "DataLoaderDispatcher") for loader in loaders)
    prepared = list(filter(_is_prepared, loaders))
    saves_states = any(loader.use_stateful_dataloader for loader in prepared)
    return LoaderFacts(size, bool(prepared), dispatches, saves_states, _epoch_of_trainer())


def is_being_counted() -> bool:
    """Whether the caller is a loader's `len()`."""
    return any(method == "__len__" for _, method in _loader_calls())


def is_being_started_by_accelerate() -> bool:
    return any(method == "__iter__" and _is_prepared(loader) for loader, method in _loader_calls())


def has_prepared_loader_running() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and bool(state.GradientState().in_dataloader)


def process_group() -> Place | None:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def checked_place(rank: object, world_size: object) -> Place:
    if not (str(rank).isdecimal() and str(world_size).isdecimal() and int(str(rank)) < int(str(world_size))):
        raise UsageError(f"there is no rank {rank} in a world of {world_size}; correct RANK and WORLD_SIZE")
    return int(str(rank)), int(str(world_size))


def place_in_environment() -> Place | None:
    """None where a launcher has told only the size of the world, as Lightning's does."""
    rank, world_size = checked_place(os.environ.get("RANK", 0), os.environ.get("WORLD_SIZE", 1))
    return (rank, world_size) if world_size == 1 or "RANK" in os.environ else None
