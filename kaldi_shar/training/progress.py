"""Where a dataset stands: its rank and worker, its epoch, a state that was loaded, and the pass that is running."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, Protocol, TypeVar

from torch.utils.data import get_worker_info

from kaldi_shar.errors import UsageError
from kaldi_shar.support import log
from kaldi_shar.training import loaders, states
from kaldi_shar.training.loaders import LoaderFacts, Place
from kaldi_shar.training.order import Dealing, Plan
from kaldi_shar.training.passes import MOST_EPOCHS, Pass, Passes
from kaldi_shar.training.states import State

_Dataset = TypeVar("_Dataset")


class WorkerRun(Protocol):
    """One worker's samples or batches in one epoch."""

    def state(self) -> State: ...

    def __iter__(self) -> Iterator[object]: ...


MakeRun = Callable[[Plan, Dealing, State | None], WorkerRun]


class Progress:
    """`options` has all of a Plan that the user chose. `batch_size` and `place` are those that the user gave."""

    def __init__(self, options: Plan, batch_size: int, place: Place | None) -> None:
        self._options, self._batch_size, self._given_place = options, batch_size, place
        self._passes = Passes()
        self._seen_by_parent: tuple[Place | None, LoaderFacts | None] = None, None
        self._loaded: State | None = None
        self._loaded_for: int | None = None  # The number of its pass. None is the next that this worker begins.
        self._running: WorkerRun | None = None

    def __getstate__(self) -> dict[str, object]:
        """A spawned worker cannot see the process group or its loader, so it is told of them here."""
        seen = loaders.process_group(), loaders.calling_loader()
        return {**vars(self), "_seen_by_parent": seen, "_running": None}

    def loader(self) -> LoaderFacts:
        return (get_worker_info() and self._seen_by_parent[1]) or loaders.calling_loader() or LoaderFacts()

    def _own_place(self) -> Place | None:
        return loaders.process_group() or self._seen_by_parent[0] or loaders.place_in_environment()

    @property
    def _rank(self) -> int | None:
        place = self._own_place()
        return place[0] if place and place[1] > 1 else None

    def is_divided_by(self, loader: LoaderFacts) -> bool:
        return loader.is_prepared and self._rank is not None

    def plan(self, epoch: int) -> Plan:
        rank, world_size = loaders.checked_place(*self._given_place or self._own_place() or (0, 1))
        if self.is_divided_by(self.loader()):
            if self._given_place and world_size > 1:
                raise UsageError(
                    "accelerate divides a prepared loader among the ranks, and rank= and world_size= would divide it "
                    "again; drop them, or leave the loader out of prepare()"
                )
            rank, world_size = 0, 1
        plan, worker = self._options._replace(epoch=epoch, rank=rank, world_size=world_size), get_worker_info()
        return plan._replace(worker=worker.id, num_workers=worker.num_workers) if worker else plan

    def _check_who_divides(self) -> None:
        if (loader := self.loader()).saves_states and self.is_divided_by(loader):
            raise UsageError(
                "among several ranks, the states of accelerate's use_stateful_dataloader would repeat or miss samples; "
                "switch it off, and leave a StatefulDataLoader out of prepare()"
            )
        if self._given_place:
            return
        if self._own_place() is None:
            raise UsageError(
                "WORLD_SIZE says that there are several ranks, but nothing says which one this is; "
                "start the process group before the first batch, or give rank= and world_size="
            )
        is_unseen = not (get_worker_info() or loaders.calling_loader())
        if is_unseen and self._rank is not None and loaders.has_prepared_loader_running():
            raise UsageError(
                "accelerate is running a loader, and may divide these samples among the ranks or not; "
                "give rank=0, world_size=1 if it does, and else this process's rank and the world size"
            )

    def _dealing(self, plan: Plan, saved: State | None = None) -> Dealing:
        """The loader's batch size counts, except for a state that was saved without regard to it, as in 0.2.0."""
        loader = self.loader()
        size = loader.batch_size if loader.batch_size and loader.batch_size > 1 else self._batch_size
        if saved and states.has_layout(saved, plan) and saved.get("batch_size") in (None, self._batch_size):
            size = saved.get("batch_size", 1)
        return Dealing(size, plan.even and (plan.world_size > 1 or self.is_divided_by(loader)))

    def pending(self) -> State | None:
        """The loaded state, unless its pass has begun here or in the workers."""
        return self._loaded if self._loaded_for in (None, self._passes.upcoming(self._rank).number) else None

    @property
    def epoch(self) -> int:
        loaded = self.pending()
        return int(loaded["epoch"]) if loaded else self._passes.present_epoch(self._rank)

    def set_epoch(self, epoch: int) -> None:
        if not (isinstance(epoch, Integral) and 0 <= epoch < MOST_EPOCHS):
            raise UsageError(f"{epoch!r} is no epoch; give a whole number from 0")
        if loaders.is_being_started_by_accelerate():
            return  # Its own count knows nothing of a loaded state, or of a pass that was left early.
        number = self._passes.upcoming(self._rank).number
        if (loaded := self.pending()) and loaded["epoch"] != epoch:
            self._loaded = None
            self._passes.note_loaded(self._rank, number, False)
        self._passes.set_epoch(self._rank, Pass(number, int(epoch)))
        self._running = None

    def state(self, make: MakeRun) -> State:
        if self._passes.is_read_ahead(self._rank) and not (get_worker_info() or loaders.calling_loader()):
            raise UsageError(
                "DataLoader workers or accelerate read this dataset ahead of the training loop, so it does not know "
                "where that is; use torchdata's StatefulDataLoader and its state_dict(), or num_workers=0"
            )
        if loaded := self.pending():
            return dict(loaded)
        if self._running:
            return self._running.state()
        plan = self.plan(self._passes.upcoming(self._rank).epoch)
        return make(plan, self._dealing(plan), None).state()

    def load(self, state: Mapping[str, Any]) -> None:
        self._loaded, self._loaded_for = states.state_from(state), None
        if not get_worker_info():
            self._loaded_for = self._passes.upcoming(self._rank).number
            self._passes.note_loaded(self._rank, self._loaded_for)

    def iteration(self, make: MakeRun) -> Iteration:
        """A pass begins, and a loaded state is used up, now, even if nothing is read."""
        self._check_who_divides()
        begun = self._passes.begin(self._rank)
        saved, self._loaded = self._loaded if self._loaded_for in (None, begun.number) else None, None
        has_missed_state = not saved and self._passes.has_state_for(self._rank, begun.number)
        if saved or (begun.number == 1 and self._passes.epoch_set_for(self._rank, 1) is None):
            begun = begun._replace(epoch=saved["epoch"] if saved else self.loader().first_epoch)
        if saved and states.is_of_buckets(saved):
            log.warn_once(f"The state is from the buckets of an earlier release, so epoch {begun.epoch} starts again.")
            saved = None
        elements = _refusing_iterator() if has_missed_state else self._start(make, begun, saved)
        return Iteration(self, make, begun, elements)

    def _start(self, make: MakeRun, begun: Pass, saved: State | None) -> Iterator[object]:
        self._passes.note_running(self._rank, begun, bool(get_worker_info()) or self.loader().is_prepared)
        plan = self.plan(begun.epoch)
        self._running = make(plan, self._dealing(plan, saved), saved)
        return iter(self._running)

    def start_later_epoch(self, make: MakeRun, resumed: Pass) -> Iterator[object] | None:
        """A StatefulDataLoader restores the dataset only as it starts, which is after the user's `set_epoch`."""
        wanted = self._passes.epoch_set_for(self._rank, resumed.number)
        if wanted is None or wanted <= resumed.epoch:
            return None
        # If the saved pass had ended, the loader throws this one away and starts another.
        self._passes.set_epoch(self._rank, Pass(resumed.number + 1, wanted))
        return self._start(make, resumed._replace(epoch=wanted), None)


def _refusing_iterator() -> Iterator[object]:
    """It raises at the first `next`, since only that error of a persistent worker reaches the training loop."""
    yield from ()
    raise UsageError("persistent workers cannot see a state loaded after their start; make a new loader")


def copy_with_own_progress(dataset: _Dataset) -> _Dataset:
    """A shallow copy that counts its own epochs."""
    other = object.__new__(type(dataset))
    other.__dict__ = {
        name: copy.deepcopy(value) if isinstance(value, Progress) else value for name, value in vars(dataset).items()
    }
    return other


class Iteration:
    """The iterator of a dataset. A StatefulDataLoader saves and loads its state beside the dataset's."""

    def __init__(self, progress: Progress, make: MakeRun, begun: Pass, elements: Iterator[object]) -> None:
        self._progress, self._make, self._pass, self._elements = progress, make, begun, elements

    def __iter__(self) -> Iteration:
        return self

    def __next__(self) -> Any:
        return next(self._elements)

    def close(self) -> None:
        self._elements = iter(())

    def state_dict(self) -> State:
        """The dataset's own state has it all. This is so that the loader calls `load_state_dict`."""
        return {"epoch": self._pass.epoch}

    def load_state_dict(self, state: State) -> None:
        self._elements = self._progress.start_later_epoch(self._make, self._pass) or self._elements
