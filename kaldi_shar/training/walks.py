"""One worker's samples in one epoch, from the start or from a saved state."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, count, islice

from kaldi_shar.support.lazy import np
from kaldi_shar.training import order, states
from kaldi_shar.training.corpus import Corpus, Entry
from kaldi_shar.training.order import Dealing, Plan
from kaldi_shar.training.states import State

_CHUNK = 4096  # Slots that are worked out at a time.


class Walk:
    """Iterating gives the samples. `done` counts the dropped ones too."""

    def __init__(self, corpus: Corpus, plan: Plan, dealing: Dealing, saved: State | None) -> None:
        self.corpus, self.plan, self.dealing = corpus, plan, dealing
        self.done, self._has_gaps = 0, bool(saved and saved.get(states.HAS_GAPS))

    def state(self) -> State:
        progress = {"batch_size": self.dealing.batch_size, "done": self.done, states.HAS_GAPS: self._has_gaps}
        return {**self.plan._asdict(), **self.corpus.identity, **progress}

    def entries(self) -> Iterator[tuple[Entry, int]]:
        """Each with its slot in the epoch."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[object]:
        corpus, done = self.corpus, self.done
        for entry, slot in self.entries():
            sample = corpus.sample(entry, slot, self.plan)
            if sample is None and self.dealing.fills_gaps:
                sample = corpus.stand_in(entry[0], slot, self.plan)
            done += 1
            if sample is None:
                self._has_gaps = True
            else:
                self.done = done
                yield sample
        self.done = done
        corpus.report()


class StretchWalk(Walk):
    """For shuffle=False or True. Each worker has a stretch of the epoch to itself, and so reads few shards."""

    def __init__(self, corpus: Corpus, plan: Plan, dealing: Dealing, saved: State | None) -> None:
        super().__init__(corpus, plan, dealing, saved)
        if saved:
            self.dealing = dealing._replace(batch_size=saved.get("batch_size", 1))
            # Even ranks have all come equally far, so a trainer may save the first one's state for them all.
            states.check({"batch_size": 1, **saved, **({"rank": plan.rank} if plan.even else {})}, self.state())
            self.done = saved["done"]

    def entries(self) -> Iterator[tuple[Entry, int]]:
        corpus, batch_size = self.corpus, self.dealing.batch_size
        slots = order.worker_share(corpus.size, self.plan, batch_size)[self.done :]
        if corpus.is_plain:
            (component,) = corpus.components
            return zip(
                component.read(order.blocks(component.sizes, self.plan, self.done, batch_size)), slots, strict=False
            )
        chunks = (np.arange(first, min(first + _CHUNK, slots.stop)) for first in slots[::_CHUNK])
        sources = chain.from_iterable(corpus.blend.sources(chunk).tolist() for chunk in chunks)
        blocks = {source: corpus.blend.blocks(source, slots, self.plan) for source in range(len(corpus.components))}
        return zip(corpus.interleave(sources, blocks), slots, strict=False)


class GlobalWalk(Walk):
    """For shuffle="global". One permutation of the epoch is dealt out to the ranks and workers in turns."""

    def __init__(self, corpus: Corpus, plan: Plan, dealing: Dealing, saved: State | None) -> None:
        super().__init__(corpus, plan, dealing, saved)
        self._turns = states.Turns()
        self._turns, self.done = states.resume(saved, self.state())

    def state(self) -> State:
        return super().state() | {"start": self._turns.start, "pending": list(self._turns.pending)}

    def _slots(self) -> Iterator[int]:
        plan, size, batch_size = self.plan, self.corpus.size, self.dealing.batch_size
        left = padded = self._turns.left(size)
        if plan.even:
            padded += -(left % plan.world_size) if plan.drop_last else -left % plan.world_size
        for done in count(self.done):
            turn = states.turn_of(done, plan.worker, plan.num_workers, batch_size)
            index = states.index_of(turn, plan.rank, plan.world_size, batch_size, left)
            if index >= padded:
                return
            yield self._turns.number(index) % size  # The samples that pad the last turn are the epoch's first.

    def entries(self) -> Iterator[tuple[Entry, int]]:
        slots = self._slots()
        while chunk := list(islice(slots, _CHUNK)):
            yield from self.corpus.in_slots(chunk, self.corpus.positions(np.array(chunk), self.plan).tolist())


def walk(corpus: Corpus, plan: Plan, dealing: Dealing, saved: State | None = None) -> Walk:
    return (GlobalWalk if plan.shuffle == order.GLOBAL else StretchWalk)(corpus, plan, dealing, saved)
