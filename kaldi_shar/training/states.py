"""Saved states: checking one, and carrying one over to other numbers of ranks and workers.

The global shuffle and planned batches deal out one sequence, like cards. Each round of the deal is a turn, in which
every rank gets one element. A rank's workers share its turns, `batch_size` at a time. So a state needs to hold only
what was left of the sequence when the run began, and how many turns its worker has had since (`done`).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from kaldi_shar.errors import UsageError
from kaldi_shar.training.blend import PERIOD
from kaldi_shar.training.order import Plan

State = dict[str, Any]
SHARDS_BY_SOURCE = "shards_by_source"  # Where there are several sets: how many shards each had. Appends add to that.
_NAMES = {*Plan._fields, "samples", "shards", "done"}
_LAYOUT = ("rank", "world_size", "worker", "num_workers", "batch_size")
HAS_GAPS = "has_gaps"  # Whether a sample or a batch was dropped with none in its place, so that the ranks drift apart.
_PROGRESS = ("done", "start", "pending", "window", "steady", HAS_GAPS)


class Turns(NamedTuple):
    """What is left to deal out: the numbers in `pending`, then all from `start` on.

    They are numbers of an epoch's slots, or of its planned batches.
    """

    start: int = 0
    pending: Sequence[int] = ()

    def number(self, index: int) -> int:
        return self.pending[index] if index < len(self.pending) else self.start + index - len(self.pending)

    def left(self, size: int) -> int:
        return len(self.pending) + max(0, size - self.start)

    def after(self, index: int) -> Turns:
        return Turns(self.start + max(0, index - len(self.pending)), self.pending[index:])


def turn_of(done: int, worker: int, num_workers: int, batch_size: int) -> int:
    """The number of a worker's next turn, when it has had `done` turns."""
    return (done // batch_size * num_workers + worker) * batch_size + done % batch_size


def seat_of(step: int, rank: int, world_size: int) -> int:
    """A rank's place in the order in which a step is dealt.

    If the world size shares a factor with the period of a blend's pattern, a fixed place would give a rank too much of
    one source. The ranks then rotate from step to step.
    """
    return rank if math.gcd(world_size, PERIOD) == 1 else (rank + step) % world_size


def index_of(turn: int, rank: int, world_size: int, batch_size: int, left: int) -> int:
    """Which of the `left` slots a rank takes in a turn. A batch's are consecutive, except in a short last step."""
    if turn // batch_size >= left // (batch_size * world_size):
        batch_size = 1
    step, within = divmod(turn, batch_size)
    return (step * world_size + seat_of(step, rank, world_size)) * batch_size + within


def check(saved: Mapping[str, Any], expected: Mapping[str, Any], free: Sequence[str] = ()) -> None:
    """Refuse a state that differs from `expected` in anything but its progress and the `free` names."""
    for name in {**expected, **saved}:
        known = name in expected or name in ("weights", "epoch_size", "max_duration")
        if known and name not in (*free, *_PROGRESS, SHARDS_BY_SOURCE) and saved.get(name) != expected.get(name):
            raise UsageError(
                f"the state was saved with {name}={saved.get(name)}, not {expected.get(name)}; resume with the same "
                f"data{' and options' if free else ', options, ranks and workers'}, "
                "or leave the state out and start an epoch with set_epoch()"
            )


def has_layout(saved: State, plan: Plan) -> bool:
    return all(saved[name] == getattr(plan, name) for name in ("world_size", "worker", "num_workers"))


def is_of_buckets(saved: State) -> bool:
    """Batches of version 0.2.0 that filled as samples came. No plan can tell which samples those had given out."""
    return "waiting" in saved


def _check_ranks_kept_step(states: Sequence[State]) -> None:
    if states[0]["world_size"] > 1 and any(state.get(HAS_GAPS) for state in states):
        raise UsageError(
            "samples were dropped under even=False, so one rank's state does not tell where the others were; "
            "load each rank's own state into its loader, with the same ranks and workers"
        )


def resume(saved: State | None, expected: State) -> tuple[Turns, int]:
    """What was left when the saved run began, and how many turns this worker has taken of it."""
    if saved is None:
        return Turns(), 0
    check(saved, expected, _LAYOUT)
    if saved["rank"] != expected["rank"]:
        _check_ranks_kept_step([saved])
    if any(saved[name] != expected[name] for name in _LAYOUT if name != "rank"):
        if saved["num_workers"] > 1:
            raise UsageError(
                "a worker's state fits only the numbers of ranks and workers and the batch size that saved it; "
                "to change them, give the loader's state to the dataset: dataset.load_state_dict(state)"
            )
        saved = _merged([saved])
    return Turns(saved["start"], saved["pending"]), saved["done"]


def _merged(states: Sequence[State]) -> State:
    """Merge the states of a rank's workers into that of a single worker, with `done` 0, that starts on the rest."""
    _check_ranks_kept_step(states)
    first = states[0]
    world, workers, batch_size = first["world_size"], first["num_workers"], first["batch_size"]
    end = max(
        (turn_of(one["done"] - 1, one["worker"], workers, batch_size) + 1 for one in states if one["done"]), default=0
    )
    turns = Turns(first["start"], first["pending"])
    left = turns.left(first.get("epoch_size") or first["samples"])
    if end // batch_size < left // (batch_size * world):
        end += -end % batch_size
    untaken = []  # Workers drift apart where samples are dropped, or where the loader has another batch size.
    for state in states:
        for done in count(state["done"]):
            if (turn := turn_of(done, state["worker"], workers, batch_size)) >= end:
                break
            untaken.append(turn)
    rest = turns.after(end * world)
    indices = sorted(index_of(turn, rank, world, batch_size, left) for turn in untaken for rank in range(world))
    joined = {**first, "worker": 0, "num_workers": 1, "done": 0, "start": rest.start}
    joined["pending"] = [*map(turns.number, indices), *rest.pending]
    if "window" in first:
        joined["window"] = min(state["window"] for state in states)
    return joined


def _states_in(value: Any) -> Iterator[State]:
    if isinstance(value, Mapping):
        if set(value) >= _NAMES:
            yield dict(value)
        else:
            for inner in value.values():
                yield from _states_in(inner)


def _steps_since_snapshot(value: object) -> int:
    """In a StatefulDataLoader's state, which may lie in a checkpoint."""
    entries = value.items() if isinstance(value, Mapping) else ()
    return sum(
        one if str(name).endswith("steps_since_snapshot") else _steps_since_snapshot(one) for name, one in entries
    )


def state_from(given: Mapping[str, Any]) -> State:
    """A dataset's own state, or the one that the states of its workers in a StatefulDataLoader's state add up to."""
    if set(given) >= _NAMES:
        return dict(given)
    states = list(_states_in(given))
    if not states:
        missing = min(_NAMES - set(given))
        raise UsageError(f"this state has no '{missing}'; load what a SampleDataset's state_dict() gave")
    if steps := _steps_since_snapshot(given):
        raise UsageError(
            f"the loader had given {steps} more batch(es) than its workers' states tell, which would be repeated; "
            "load the state into a loader with as many workers, or save it with snapshot_every_n_steps=1"
        )
    if len(states) == states[0]["num_workers"] == 1 or is_of_buckets(states[0]):
        return states[0]
    if "start" not in states[0]:
        raise UsageError(
            "this is the state of a loader with workers; load it into the loader. Only shuffle='global' and "
            "DurationBatches resume with other numbers of ranks and workers"
        )
    if sorted(state["worker"] for state in states) != list(range(states[0]["num_workers"])):
        raise UsageError("this state does not have each worker of one loader once; load one rank's loader state")
    return _merged(states)
