"""Batches that are planned from the items' durations before any payload is read.

An epoch is cut into windows, and each window is sorted by duration and packed. Every worker of every rank makes the
same plan, and the batches are dealt out to them in turns, as states.py describes.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

from kaldi_shar.support.lazy import np
from kaldi_shar.training import order, states
from kaldi_shar.training.blend import PERIOD, spread
from kaldi_shar.training.buckets import Limits
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.durations import DAMAGED, Durations
from kaldi_shar.training.order import Plan
from kaldi_shar.training.permutation import permuted
from kaldi_shar.training.states import State

if TYPE_CHECKING:
    from numpy.typing import NDArray

WINDOW = 20_000  # The most samples that are planned at a time.
_BAND = 0.02  # Durations that differ by less than this share count as equal, so that batches can vary.
Batch = list[int]


def _by_duration(
    seconds: NDArray[np.number], sources: NDArray[np.number], ranges: NDArray[np.number], offset: float
) -> NDArray[np.integer]:
    """Indices in order of duration. Within a band of equal ones, each source's are in order and evenly spaced."""
    bands = np.floor(np.log(np.maximum(seconds, 0.01)) / _BAND + offset).astype(np.int64)
    grouped = np.lexsort((sources, bands))
    _, firsts, sizes = np.unique(
        (bands * (sources.max() + 1) + sources)[grouped], return_index=True, return_counts=True
    )
    places = np.empty(len(seconds))
    places[grouped] = (np.arange(len(seconds)) - np.repeat(firsts, sizes) + 0.5) / np.repeat(sizes, sizes)
    return np.lexsort((places, bands, ranges))


def pack(seconds: NDArray[np.floating], sources: NDArray[np.integer], limits: Limits, offset: float = 0) -> list[Batch]:
    """Batches of indices, from the shortest samples to the longest. `offset`, from 0 to 1, varies their make-up."""
    ranges = np.searchsorted(limits.boundaries or [], seconds)
    indices = _by_duration(seconds, sources, ranges, offset)
    starts = {int(offset * len(indices)), *(np.flatnonzero(np.diff(ranges[indices])) + 1).tolist()}
    batches: list[Batch] = []
    longest = 0.0
    for at, (index, length) in enumerate(zip(indices.tolist(), seconds[indices].tolist(), strict=True)):
        size = len(batches[-1]) if batches else 0
        longest = max(longest, length)
        if not size or at in starts or size == limits.max_samples or (size + 1) * longest > limits.max_duration:
            batches.append([])
            longest = length
        batches[-1].append(index)
    return batches


def _arranged(batches: list[Batch], is_blend: bool, shuffle: bool, seed: int) -> list[Batch]:
    """A window's batches, which come sorted by duration, in the order in which they are dealt out."""
    numbers = np.arange(len(batches))
    if is_blend:  # Sources can differ in length, so each rank and worker needs its share of each length.
        numbers = np.argsort(np.argsort(spread(numbers + seed % PERIOD), kind="stable"))
    elif shuffle:
        numbers[:] = permuted(numbers, len(batches), seed)
    else:
        return sorted(batches, key=min)
    return [batches[number] for number in numbers.tolist()]


def _shared_out(batches: list[Batch], plan: Plan) -> list[Batch]:
    """One batch for each rank. If an epoch's last turn has too few, the largest are halved, or else repeated."""
    if plan.drop_last and len(batches) < plan.world_size:
        return []
    while 0 < len(batches) < plan.world_size and len(largest := max(batches, key=len)) > 1:
        at, half = batches.index(largest), len(largest) // 2
        batches = [*batches[:at], largest[:half], largest[half:], *batches[at + 1 :]]
    return (batches * plan.world_size)[: plan.world_size] if plan.even else batches


class PlannedBatches:
    """One worker's batches in one epoch, from the start or from a saved state."""

    def __init__(
        self, corpus: Corpus, plan: Plan, limits: Limits, durations: Durations, saved: State | None = None
    ) -> None:
        self._corpus, self._plan, self._limits, self._durations = corpus, plan, limits, durations
        self._windows = -(-corpus.size // WINDOW)
        self._turns, self._done = states.Turns(), 0
        self._resume_at = [0, 0]  # A window and the number of its first batch, so that a resume plans none before it.
        self._turns, self._done = states.resume(saved, self.state())
        if saved:
            self._resume_at = list(saved["window"])

    def state(self) -> State:
        boundaries = self._limits.boundaries
        limits = {**self._limits._asdict(), "boundaries": boundaries and list(boundaries)}
        turns = {"batch_size": 1, "start": self._turns.start, "pending": list(self._turns.pending), "done": self._done}
        return {**self._plan._asdict(), **self._corpus.identity, **limits, **turns, "window": self._resume_at}

    def _window(self, number: int) -> list[Batch]:
        """Its batches of positions."""
        corpus, plan = self._corpus, self._plan
        slots = np.arange(number * corpus.size // self._windows, (number + 1) * corpus.size // self._windows)
        positions = corpus.positions(slots, plan)
        seconds = self._durations.of(positions, plan.worker, plan.num_workers)
        intact = np.flatnonzero(seconds != DAMAGED)
        if not len(intact):
            return []
        random = order.seeded(plan, "batches", number)
        offset, seed = (random.random(), random.getrandbits(63)) if plan.shuffle else (0, 0)
        batches = pack(seconds[intact], corpus.blend.sources(slots[intact]), self._limits, offset)
        kept = positions[intact].tolist()
        arranged = _arranged(batches, len(corpus.components) > 1, bool(plan.shuffle), seed)
        return [[kept[index] for index in batch] for batch in arranged]

    def count(self) -> int:
        """This rank's batches in the whole epoch."""
        self._durations.measure_all()
        turns = PlannedBatches(self._corpus, self._plan, self._limits, self._durations)._all_turns(0)
        return sum(bool(batch) for _, _, batch in turns)

    def _all_turns(self, first_turn: int) -> Iterator[tuple[int, list[int], Batch]]:
        """Each turn's number, where to resume for it, and this rank's batch, which in the last turn may be empty."""
        world = self._plan.world_size
        window, first = self._resume_at
        planned = self._window(window) if window < self._windows else []
        for turn in count(first_turn):
            resume_at, batches = [window, first], []
            for number in map(self._turns.number, range(turn * world, (turn + 1) * world)):
                while number >= first + len(planned) and window + 1 < self._windows:
                    window, first = window + 1, first + len(planned)
                    planned = self._window(window)
                batches += planned[number - first : number - first + 1]
            if not batches:
                return
            batches, seat = _shared_out(batches, self._plan), states.seat_of(turn, self._plan.rank, world)
            yield turn, resume_at, batches[seat] if seat < len(batches) else []

    def __iter__(self) -> Iterator[list[object]]:
        corpus, plan = self._corpus, self._plan
        first_turn = states.turn_of(self._done, plan.worker, plan.num_workers, 1)
        for turn, resume_at, batch in self._all_turns(first_turn):
            if turn % plan.num_workers != plan.worker:
                continue
            samples = self._samples(batch) if batch else []
            self._done, self._resume_at = self._done + 1, resume_at
            if samples:
                yield samples
        corpus.report()

    def _samples(self, batch: Batch) -> list[object]:
        """A dropped sample leaves its batch smaller. Only an empty batch needs a stand-in to keep the ranks in step."""
        samples = [self._corpus.sample(position, item) for position, item in self._corpus.read(batch)]
        samples = [sample for sample in samples if sample is not None]
        if not samples and self._plan.needs_equal_counts:
            return [self._corpus.stand_in(batch[0], self._plan)[1]]
        return samples
