"""Which samples a training worker reads, and in what order. It all follows from a few integers.

An epoch lays the shards end to end in a ring. Each rank takes a stretch of the ring, each worker a stretch of that,
and a worker shuffles its stretch one window at a time. Only positions are shuffled, so any step can be found
without reading the samples before it.
"""

from __future__ import annotations

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

GLOBAL = "global"
MOST_STAND_INS = 2000
MOST_SHARDS = 8  # The most in one window, so that the readers' caches of open shards hold them all.


class Plan(NamedTuple):
    """All that decides the order, besides the sizes of the shards."""

    shuffle: bool | str = False  # Or GLOBAL.
    seed: int = 0
    epoch: int = 0
    buffer_size: int = 1
    even: bool = True
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1
    worker: int = 0
    num_workers: int = 1


class Dealing(NamedTuple):
    """Attributes:
    batch_size: How many elements in a row go to one worker. Only a rank's last batch is then short.
    fills_gaps: Whether another sample stands in for a dropped one, so that the ranks keep equal counts.
    """

    batch_size: int = 1
    fills_gaps: bool = False


def rank_share(total: int, plan: Plan) -> range:
    """A rank's stretch of the ring. To make the ranks equal it may run past `total`, and so wrap around."""
    if not (plan.even or plan.drop_last):
        return _part(range(total), plan.rank, plan.world_size)
    each = total // plan.world_size if plan.drop_last else -(-total // plan.world_size)
    return range(plan.rank * each, (plan.rank + 1) * each)


def worker_share(total: int, plan: Plan, batch_size: int = 1) -> range:
    share = rank_share(total, plan)
    batches = _part(range(-(-len(share) // batch_size)), plan.worker, plan.num_workers)
    return share[batches.start * batch_size : batches.stop * batch_size]


def _part(whole: range, number: int, parts: int) -> range:
    return whole[number * len(whole) // parts : (number + 1) * len(whole) // parts]


def seeded(plan: Plan, *purpose: object) -> random.Random:
    return random.Random(repr((plan.seed, plan.epoch, *purpose)))


def _runs(sizes: Sequence[int], plan: Plan, batch_size: int) -> Iterator[range]:
    """A worker's positions before the windows are shuffled, as pieces of shards."""
    starts = list(accumulate(sizes, initial=0))
    shards = [range(start, start + size) for start, size in zip(starts, sizes, strict=False) if size]
    total, rotation = starts[-1], 0
    if plan.shuffle and total:
        generator = seeded(plan)
        generator.shuffle(shards)
        # Without this rotation, a set of one shard would be divided among the ranks alike in every epoch.
        rotation = generator.randrange(total)
    ring = list(accumulate(map(len, shards), initial=0))
    share = worker_share(total, plan, batch_size)
    done = 0
    while done < len(share):
        place = (share[done] + rotation) % total
        shard = bisect_right(ring, place) - 1
        run = shards[shard][place - ring[shard] :][: len(share) - done]
        done += len(run)
        yield run


def _windows(runs: Iterator[range], size: int) -> Iterator[list[range]]:
    window: list[range] = []
    room = size
    for run in runs:
        while run:
            window.append(run[:room])
            run, room = run[room:], room - len(window[-1])
            if not room or len(window) == MOST_SHARDS:
                yield window
                window, room = [], size
    if window:
        yield window


def blocks(sizes: Sequence[int], plan: Plan, skip: int = 0, batch_size: int = 1) -> Iterator[Sequence[int]]:
    """A worker's positions after the first `skip`. A block that is a `range` can be read as a stream."""
    mixed = plan.shuffle and plan.buffer_size > 1
    runs = _runs(sizes, plan, batch_size)
    for number, window in enumerate(_windows(runs, plan.buffer_size) if mixed else ([run] for run in runs)):
        size = sum(map(len, window))
        if skip >= size:
            skip -= size
            continue
        if mixed:
            positions = list(chain.from_iterable(window))
            seeded(plan, plan.rank, plan.worker, number).shuffle(positions)
            yield positions[skip:]
        else:
            yield window[0][skip:]
        skip = 0


def stand_ins(total: int, plan: Plan, position: int) -> Iterator[int]:
    """Positions to try in place of a damaged or dropped sample, so that the ranks keep equal counts."""
    generator = seeded(plan, "stand-in", position)
    return (generator.randrange(total) for _ in range(MOST_STAND_INS))
