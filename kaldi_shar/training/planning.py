"""Batches that are planned from the items' durations before any payload is read.

An epoch is cut into windows, and each window is sorted by duration and packed. Every worker of every rank makes the
same plan, and the batches are dealt out to them in turns, as states.py describes.

Trainers take `len()` once, so every epoch over the same items has the same number of batches: that of epoch 0, and a
margin for chance. The last window makes up the difference by halving its largest batches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from kaldi_shar.support.lazy import np
from kaldi_shar.training import order, states
from kaldi_shar.training.blend import PERIOD, spread
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.durations import DAMAGED, Durations
from kaldi_shar.training.order import Dealing, Plan
from kaldi_shar.training.permutation import permuted
from kaldi_shar.training.states import State

if TYPE_CHECKING:
    from numpy.typing import NDArray

WINDOW = 20_000  # The most samples that are planned at a time.
_BAND = 0.02  # Durations that differ by less than this share count as equal, so that batches can vary.
_TRIES = 4  # To pack the last window into few enough batches, before it is packed in the exact order of duration.
_MARGIN = 4  # Times the root of the other windows. The count of one window varies by less than a batch.
Batch = list[int]
Placed = list[tuple[int, int]]  # A batch, as the slot and the position of each sample.
_T = TypeVar("_T")


class Limits(NamedTuple):
    """The arguments of DurationBatches."""

    max_duration: float
    max_samples: int | None = None
    boundaries: Sequence[float] | None = None
    duration: str | None = None
    frame_shift: float = 0.01
    count_padding: bool = True
    overrides_shift: bool = False  # Whether the frame shift was given, and so counts for more than a stored one.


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


def pack(
    seconds: NDArray[np.floating], sources: NDArray[np.integer], limits: Limits, offset: float | None = 0
) -> list[Batch]:
    """Batches of indices, from the shortest samples to the longest.

    `offset`, from 0 to 1, varies their make-up. None gives the fewest.
    """
    ranges = np.searchsorted(limits.boundaries or [], seconds)
    indices = np.argsort(seconds, kind="stable") if offset is None else _by_duration(seconds, sources, ranges, offset)
    starts = {int((offset or 0) * len(indices)), *(np.flatnonzero(np.diff(ranges[indices])) + 1).tolist()}
    batches: list[Batch] = []
    longest = total = 0.0
    for at, (index, length) in enumerate(zip(indices.tolist(), seconds[indices].tolist(), strict=True)):
        size = len(batches[-1]) if batches else 0
        longest, total = max(longest, length), total + length
        cost = (size + 1) * longest if limits.count_padding else total
        if not size or at in starts or size == limits.max_samples or cost > limits.max_duration:
            batches.append([])
            longest = total = length
        batches[-1].append(index)
    return batches


def _halved(batches: list[list[_T]], count: int) -> list[list[_T]]:
    """The largest are halved until there are so many, or none can be."""
    while 0 < len(batches) < count and len(largest := max(batches, key=len)) > 1:
        at, half = batches.index(largest), len(largest) // 2
        batches = [*batches[:at], largest[:half], largest[half:], *batches[at + 1 :]]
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


def _shared_out(batches: list[Placed], plan: Plan) -> list[Placed]:
    """One batch for each rank. If an epoch's last turn has too few, the largest are halved, or else repeated."""
    if plan.drop_last and len(batches) < plan.world_size:
        return []
    batches = _halved(batches, plan.world_size)
    return (batches * plan.world_size)[: plan.world_size] if plan.even else batches


class PlannedBatches:
    """One worker's batches in one epoch, from the start or from a saved state.

    `steady_count` has the number of batches in every epoch, or 0 until a worker has worked that out.
    """

    def __init__(
        self,
        corpus: Corpus,
        plan: Plan,
        dealing: Dealing,
        limits: Limits,
        durations: Durations,
        steady_count: NDArray[np.int64],
        saved: State | None = None,
    ) -> None:
        self._corpus, self._plan, self._limits, self._durations = corpus, plan, limits, durations
        self._dealing = dealing if plan.world_size == 1 else dealing._replace(batch_size=1)
        self._steady_count = steady_count
        self._windows = -(-corpus.size // WINDOW)
        self._turns, self._done = states.Turns(), 0
        self._resume_at = [0, 0]  # A window and the number of its first batch, so that a resume plans none before it.
        self.has_steady_count, self._has_gaps = bool(corpus.is_plain or durations.fixed), False
        if saved:
            self._turns, self._done = states.resume(
                {"count_padding": True, "overrides_shift": False, **saved}, self.state()
            )
            self._resume_at, self._has_gaps = list(saved["window"]), bool(saved.get(states.HAS_GAPS))
            self.has_steady_count = bool(saved.get("steady"))

    def state(self) -> State:
        boundaries = self._limits.boundaries
        limits = {**self._limits._asdict(), "boundaries": boundaries and list(boundaries)}
        turns = {
            "batch_size": self._dealing.batch_size,
            "start": self._turns.start,
            "pending": list(self._turns.pending),
        }
        progress = {"done": self._done, "window": self._resume_at, "steady": self.has_steady_count}
        return (
            self._plan._asdict() | self._corpus.identity | limits | turns | progress | {states.HAS_GAPS: self._has_gaps}
        )

    def _window(self, number: int, plan: Plan, count: int | None = None) -> list[Placed]:
        """Its batches, of which there are `count` if that is given and can be done."""
        corpus = self._corpus
        slots = np.arange(number * corpus.size // self._windows, (number + 1) * corpus.size // self._windows)
        positions = corpus.positions(slots, plan)
        seconds = self._durations.of(positions, plan.worker, plan.num_workers)
        intact = np.flatnonzero(seconds != DAMAGED)
        if not len(intact):
            return []
        random = order.seeded(plan, "batches", number)
        offset, seed = (random.random(), random.getrandbits(63)) if plan.shuffle else (0, 0)
        for attempt in offset, *(random.random() for _ in range(_TRIES - 1)), None:
            batches = pack(seconds[intact], corpus.blend.sources(slots[intact]), self._limits, attempt)
            if count is None or len(batches) <= count:
                break
        kept = list(zip(slots[intact].tolist(), positions[intact].tolist(), strict=True))
        arranged = _arranged(_halved(batches, count or 0), len(corpus.components) > 1, bool(plan.shuffle), seed)
        return [[kept[index] for index in batch] for batch in arranged]

    def _batches_from(self, window: int, first: int) -> list[Placed]:
        """Those of a window whose first batch has this number."""
        plan = self._plan
        if not (window == self._windows - 1 and self.has_steady_count and plan.shuffle):
            return self._window(window, plan) if window < self._windows else []
        if not self._steady_count[0]:
            self._durations.measure_all(plan.worker, plan.num_workers)
            counts = (len(self._window(number, plan._replace(epoch=0))) for number in range(self._windows))
            self._steady_count[0] = sum(counts) + math.ceil(_MARGIN * math.sqrt(self._windows - 1))
        return self._window(window, plan, int(self._steady_count[0]) - first)

    def count(self) -> int:
        """This rank's batches in the whole epoch."""
        self._durations.measure_all()
        return sum(bool(batch) for _, _, batch in self._all_turns(0, [0, 0]))

    def _all_turns(self, first_turn: int, resume_at: list[int]) -> Iterator[tuple[int, list[int], Placed]]:
        """Each turn's number, where to resume for it, and this rank's batch, which in the last turn may be empty."""
        world = self._plan.world_size
        window, first = resume_at
        planned = self._batches_from(window, first)
        for turn in count(first_turn):
            resume_at, batches = [window, first], []
            for number in map(self._turns.number, range(turn * world, (turn + 1) * world)):
                while number >= first + len(planned) and window + 1 < self._windows:
                    window, first = window + 1, first + len(planned)
                    planned = self._batches_from(window, first)
                batches += planned[number - first : number - first + 1]
            if not batches:
                return
            batches, seat = _shared_out(batches, self._plan), states.seat_of(turn, self._plan.rank, world)
            yield turn, resume_at, batches[seat] if seat < len(batches) else []

    def __iter__(self) -> Iterator[list[object]]:
        plan, in_a_row = self._plan, self._dealing.batch_size
        first_turn = states.turn_of(self._done, plan.worker, plan.num_workers, in_a_row)
        for turn, resume_at, batch in self._all_turns(first_turn, self._resume_at):
            if turn // in_a_row % plan.num_workers != plan.worker:
                continue
            samples = self._samples(batch) if batch else []
            self._done, self._resume_at = self._done + 1, resume_at
            self._has_gaps |= bool(batch and not samples)
            if samples:
                yield samples
        self._corpus.report()

    def _samples(self, batch: Placed) -> list[object]:
        """A dropped sample leaves its batch smaller. Only an empty batch needs a stand-in to keep the ranks in step."""
        corpus, (slots, positions) = self._corpus, zip(*batch, strict=True)
        samples = [corpus.sample(entry, slot, self._plan) for entry, slot in corpus.in_slots(slots, positions)]
        samples = [sample for sample in samples if sample is not None]
        if not samples and self._dealing.fills_gaps:
            return [corpus.stand_in(positions[0], slots[0], self._plan)]
        return samples
