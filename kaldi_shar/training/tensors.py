"""What the training loop calls: a batch as tensors, and ranks that keep in step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import distributed

from kaldi_shar.errors import UsageError
from kaldi_shar.sets.samples import KEY, Sample
from kaldi_shar.training.padding import stack
from kaldi_shar.training.transfer import new_batch

_T = TypeVar("_T")


def process_group() -> tuple[int, int] | None:
    """This process's rank and the world size, if it is in a group."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def pad_collate(
    samples: Sequence[Mapping[str, object]], padding: float | Mapping[str, float] = 0, *, normalize: bool = False
) -> Sample:
    """One dict for a batch. Arrays and lists of numbers become a padded tensor, with their lengths in FIELD_lens.

    Arrays are padded on their first axis. Audio becomes batch by channels by samples, on Kaldi's int16 scale, or with
    `normalize` within ±1. A sample that lacks such a field has length 0. Single numbers become a tensor, and all else
    a list. `padding` is one value, or one for each field that should not get 0.
    """
    keys = [sample.get(KEY, f"sample {at}") for at, sample in enumerate(samples)]
    fields = dict.fromkeys(field for sample in samples for field in sample)
    batch = new_batch()
    for field in fields:
        items: list[Any] = [sample.get(field) for sample in samples]
        filler = padding.get(field, 0) if isinstance(padding, Mapping) else padding
        widened = [item.float() if _is_bfloat16(item) else item for item in items]  # numpy has no such type.
        stacked = stack(field, keys, widened, filler, normalize)
        batch[field] = items if stacked is None else torch.from_numpy(stacked[0])
        if stacked and all(item is None or _is_bfloat16(item) for item in items):
            batch[field] = batch[field].bfloat16()
        if stacked and stacked[1] is not None:
            if f"{field}_lens" in fields:
                raise UsageError(f"the field {field}_lens would hide the lengths of {field}; rename it in map_fn")
            batch[f"{field}_lens"] = torch.from_numpy(stacked[1])
    return batch


def _is_bfloat16(value: Any) -> bool:
    return getattr(value, "dtype", None) is torch.bfloat16


def _device_of(group: torch.distributed.ProcessGroup | None) -> str:
    """A device that the group can reduce on. One made with no backend named may serve only the GPU."""
    backends = dict(pair.split(":") for pair in distributed.get_backend_config(group).split(","))
    if backends.get("cuda") == "nccl" and torch.cuda.is_available():
        return "cuda"
    return "cpu" if "cpu" in backends else next(iter(backends))


def in_step(batches: Iterable[_T], group: torch.distributed.ProcessGroup | None = None) -> Iterator[_T]:
    """Give every rank the same number of steps: one that runs out repeats its last batch until all have.

    Use it in the training loop, around the DataLoader. It costs one small all-reduce a step.
    """
    if not process_group():
        yield from batches
        return
    device = _device_of(group)
    source = iter(batches)
    last: list[_T] = []
    while True:
        fresh = list(islice(source, 1))
        source, last = source if fresh else iter(()), fresh or last
        counts = torch.tensor([len(fresh), not last], device=device)
        distributed.all_reduce(counts, group=group)
        going, empty = counts.tolist()
        if not going:
            return
        if empty:  # Only at the first step, as after a resume among the repeats. No rank can go on alone.
            offers: list[Any] = [None] * distributed.get_world_size(group)
            distributed.all_gather_object(offers, fresh, group=group)
            last = last or next(filter(None, offers))
        yield last[0]
