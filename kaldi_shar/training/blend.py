"""Blending sources by weight. An epoch is a row of slots, one for each sample, whatever the ranks and workers.

A fixed pattern gives each slot its source. The slots of one source are its draws, which pass over it again and again,
each time in a new order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from kaldi_shar.errors import UsageError
from kaldi_shar.support.lazy import np
from kaldi_shar.training import order
from kaldi_shar.training.order import GLOBAL, Plan
from kaldi_shar.training.permutation import permuted

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LATTICES = ((71, 50), (17, 10), (79, 45))  # Primes and steps that spread evenly on the usual shapes of cluster.
PERIOD = math.prod(prime for prime, _ in _LATTICES)


def shares_of(weights: Mapping[str, float]) -> dict[str, float]:
    """The weights as parts of 1, without those that are 0."""
    for rspecifier, weight in weights.items():
        if not isinstance(weight, Real) or not 0 <= weight < math.inf:
            raise UsageError(f"the weight of {rspecifier} is {weight!r}; give a number of 0 or more")
    total = math.fsum(weights.values())
    if not total:
        raise UsageError("a blend needs an rspecifier with a weight above 0")
    return {rspecifier: float(weight) / total for rspecifier, weight in weights.items() if weight}


def spread(slots: NDArray[np.integer]) -> NDArray[np.integer]:
    """A number below PERIOD for each slot, such that any run of slots, and any n-th of them, covers the range evenly.

    Random numbers would be too uneven, and a plain cycle would give one rank all of a source. These cycles have prime
    lengths, which the numbers of ranks and workers do not divide.
    """
    numbers = np.zeros_like(slots)
    for prime, step in _LATTICES:
        numbers = numbers * prime + (slots * step + prime // 2) % prime
    return numbers


class Blend:
    """`shard_sizes` and `shares` have an entry for each source. An epoch has `size` slots."""

    def __init__(self, shard_sizes: Sequence[Sequence[int]], shares: Sequence[float], size: int) -> None:
        self.size = size
        self._shard_sizes = shard_sizes
        self._totals = list(map(sum, shard_sizes))
        self._period = PERIOD if len(shares) > 1 else 1
        self._pattern = np.searchsorted(np.cumsum(shares)[:-1] * PERIOD, spread(np.arange(self._period)), "right")
        self._slots = [np.flatnonzero(self._pattern == source) for source in range(len(shares))]  # In one period.

    def sources(self, slots: NDArray[np.integer]) -> NDArray[np.integer]:
        return self._pattern[slots % self._period]

    def draws_before(self, source: int, slots: Any) -> Any:
        """How many of the earlier slots belong to a source, for one slot or an array of them."""
        own = self._slots[source]
        return slots // self._period * len(own) + np.searchsorted(own, slots % self._period)

    def _start(self, source: int, plan: Plan) -> tuple[int, int]:
        """The seed of a source's order in this epoch, and the draw that the epoch starts at.

        A source that lasts for several epochs keeps its order through them, so that they repeat none of it.
        """
        draws = max(1, int(self.draws_before(source, self.size)))
        if not plan.shuffle:
            return 0, plan.epoch * draws % self._totals[source]
        cycle, epoch = divmod(plan.epoch, max(1, self._totals[source] // draws))
        return order.seeded(plan._replace(epoch=cycle), "source", source).getrandbits(63), epoch * draws

    def blocks(self, source: int, slots: range, plan: Plan) -> Iterator[Sequence[int]]:
        """The positions in a source for its part of consecutive slots, in blocks that keep to a few shards."""
        seed, start = self._start(source, plan)
        draw, end = (start + int(self.draws_before(source, slot)) for slot in (slots.start, slots.stop))
        while draw < end:
            number, skip = divmod(draw, self._totals[source])
            one_pass = Plan(plan.shuffle, seed, number, plan.buffer_size)
            for block in order.blocks(self._shard_sizes[source], one_pass, skip):
                yield block[: end - draw]
                draw += len(block)
                if draw >= end:
                    return

    def positions(self, slots: NDArray[np.integer], plan: Plan) -> NDArray[np.integer]:
        """The position of each slot in its source. The slots must be consecutive, unless the shuffle is global."""
        sources, positions = self.sources(slots), np.empty_like(slots)
        for source in np.unique(sources).tolist():
            own = sources == source
            if plan.shuffle == GLOBAL:
                seed, start = self._start(source, plan)
                positions[own] = permuted(start + self.draws_before(source, slots[own]), self._totals[source], seed)
            else:
                blocks = self.blocks(source, range(slots[0], slots[-1] + 1), plan)
                positions[own] = [position for block in blocks for position in block]
        return positions
