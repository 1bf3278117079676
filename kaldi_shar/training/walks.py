"""One worker's samples in one epoch, from the start or from a saved state."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, count, islice

from kaldi_shar.support.lazy import np
from kaldi_shar.training import order, states
from kaldi_shar.training.corpus import Corpus, Entry
from kaldi_shar.training.order import GLOBAL, Plan
from kaldi_shar.training.states import State

_CHUNK = 4096  # Slots that are worked out at a time.


class Walk:
    """Iterating gives each sample with its position. `done` counts the dropped ones too."""

    def __init__(self, corpus: Corpus, plan: Plan) -> None:
        self.corpus, self.plan = corpus, plan
        self.done = 0

    def state(self) -> State:
        return {**self.plan._asdict(), **self.corpus.identity, "done": self.done}

    def entries(self) -> Iterator[Entry]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[tuple[int, object]]:
        corpus, done = self.corpus, self.done
        for position, item in self.entries():
            sample = corpus.sample(position, item)
            if sample is None and self.plan.needs_equal_counts:
                position, sample = corpus.stand_in(position, self.plan)
            done += 1
            if sample is not None:
                self.done = done
                yield position, sample
        self.done = done
        corpus.report()


class StretchWalk(Walk):
    """For shuffle=False or True. Each worker has a stretch of the epoch to itself, and so reads few shards."""

    def __init__(self, corpus: Corpus, plan: Plan, saved: State | None) -> None:
        super().__init__(corpus, plan)
        if saved:
            states.check(saved, self.state())
            self.done = saved["done"]

    def entries(self) -> Iterator[Entry]:
        if self.corpus.is_plain:
            (component,) = self.corpus.components
            return component.read(order.blocks(component.sizes, self.plan, self.done))
        slots = order.worker_share(self.corpus.size, self.plan)[self.done :]
        blend = self.corpus.blend
        chunks = (np.arange(first, min(first + _CHUNK, slots.stop)) for first in slots[::_CHUNK])
        sources = chain.from_iterable(blend.sources(chunk).tolist() for chunk in chunks)
        blocks = {source: blend.blocks(source, slots, self.plan) for source in range(len(self.corpus.components))}
        return self.corpus.interleave(sources, blocks)


class GlobalWalk(Walk):
    """For shuffle="global". One permutation of the epoch is dealt out to the ranks and workers in turns."""

    def __init__(self, corpus: Corpus, plan: Plan, saved: State | None, batch_size: int) -> None:
        super().__init__(corpus, plan)
        self._batch_size, self._turns = batch_size, states.Turns()
        self._turns, self.done = states.resume(saved, self.state())

    def state(self) -> State:
        turns = {"batch_size": self._batch_size, "start": self._turns.start, "pending": list(self._turns.pending)}
        return super().state() | turns

    def _slots(self) -> Iterator[int]:
        plan, size, batch_size = self.plan, self.corpus.size, self._batch_size
        left = padded = self._turns.left(size)
        if plan.even:
            padded += -(left % plan.world_size) if plan.drop_last else -left % plan.world_size
        for done in count(self.done):
            turn = states.turn_of(done, plan.worker, plan.num_workers, batch_size)
            index = states.index_of(turn, plan.rank, plan.world_size, batch_size, left)
            if index >= padded:
                return
            yield self._turns.number(index) % size  # The samples that pad the last turn are the epoch's first.

    def entries(self) -> Iterator[Entry]:
        slots = self._slots()
        while chunk := list(islice(slots, _CHUNK)):
            yield from self.corpus.read(self.corpus.positions(np.array(chunk), self.plan).tolist())


def walk(corpus: Corpus, plan: Plan, saved: State | None = None, batch_size: int = 1) -> Walk:
    return GlobalWalk(corpus, plan, saved, batch_size) if plan.shuffle == GLOBAL else StretchWalk(corpus, plan, saved)
