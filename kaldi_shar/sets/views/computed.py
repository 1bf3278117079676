"""The view whose fields are what a user's function returns for each sample."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, cast

from kaldi_shar.codecs.audio.wave import marked_if_faint
from kaldi_shar.codecs.record import place
from kaldi_shar.errors import ValueTypeError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.samples import Sampler, item_of_sample
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fault, Fields, Positions, Source, sizes_of_runs
from kaldi_shar.sets.views.base import View
from kaldi_shar.sets.views.user_function import FunctionError, UserFunction, failure
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support import log

_LEAST_PARTS = 16  # A small set is cut into this many, so that it too is shared out and can be resumed.
_SMALLEST_PART, _LARGEST_PART = 8, 1000


class Computed(View):
    """The results of a function as a source, which supports only `read`. Records hold the values as returned.

    With a `batch_size`, the function takes and returns lists. An exception in it is the fault of its item.
    """

    def __init__(self, whole: Source, function: UserFunction, sampler: Sampler, batch_size: int | None) -> None:
        super().__init__(whole)
        self.schema = None
        self._function, self._sampler, self._fields, self._batch_size = function, sampler, sampler.fields, batch_size

    def shard_sizes(self) -> list[int]:
        """The shards of the source, with long ones cut between batches. The number of workers has no say in this."""
        batch = self._batch_size or 1
        most = min(max(self.whole.count() // _LEAST_PARTS, _SMALLEST_PART), _LARGEST_PART)
        most += -most % batch
        return [run for size in self.whole.shard_sizes() for run in sizes_of_runs(size, most)]

    def shared_inputs(self) -> None:
        """None, since `convert` would otherwise call the function ahead of the parts, where it cannot be resumed."""

    def state(self) -> str:
        digest = hashlib.sha256(self.whole.state_of(self._fields).encode())
        for key in self.whole.keys():  # noqa: SIM118
            digest.update(key_bytes(f"{key}\n"))
        return digest.hexdigest()

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        # Given a list, a format may look the items up, where for a range it would read its shard from the start.
        entries = self.whole.read(positions and list(positions), self._fields)
        if not self._batch_size:
            yield from ((position, self._of_one(item)) for position, item in entries)
            return
        while batch := list(islice(entries, min(self._batch_size, sys.maxsize))):
            yield from zip((position for position, _ in batch), self._apply([item for _, item in batch]), strict=True)

    def _of_one(self, item: Item | Fault) -> Item | Fault:
        if isinstance(sample := self._decoded(item), Fault):
            return sample
        key, call = cast(Item, item).key, self._function.call
        try:
            returned = call(sample)
        except (Exception, SystemExit) as error:
            return failure(self._function.name, error).at(place(self.name, key))
        return self._item(key, sample, returned)

    def _apply(self, items: Sequence[Item | Fault]) -> Iterator[Item | Fault]:
        decoded = list(map(self._decoded, items))
        intact = [(item, one) for item, one in zip(items, decoded, strict=True) if not isinstance(one, Fault)]
        results = iter(self._results(*zip(*intact, strict=True)) if intact else ())
        return (one if isinstance(one, Fault) else next(results) for one in decoded)

    def _decoded(self, item: Item | Fault) -> dict[str, object] | Fault:
        try:
            return self._sampler(item) if isinstance(item, Item) else item
        except ITEM_FAULTS as fault:
            return fault

    def _results(self, items: Sequence[Item], samples: Sequence[dict[str, object]]) -> Sequence[Item | Fault]:
        call, name = self._function.call, self._function.name
        try:
            returned = call(list(samples))
        except (Exception, SystemExit) as error:
            fault = failure(name, error)
        else:
            if not isinstance(returned, list | tuple) or len(returned) != len(items):
                found = f"{len(returned)} results" if isinstance(returned, list | tuple) else _type_in_words(returned)
                raise ValueTypeError(
                    f"{name} returned {found} for a batch of {len(items)}; return a list with a dict or None for each"
                ).at(place(self.name, items[0].key))
            return [self._item(item.key, *pair) for item, *pair in zip(items, samples, returned, strict=True)]
        if len(items) == 1:
            return [fault.at(place(self.name, items[0].key))]
        return self._one_by_one(items, fault)

    def _one_by_one(self, items: Sequence[Item], fault: FunctionError) -> list[Item | Fault]:
        """Find out which samples made a batch fail. They are decoded again, as the function may have changed them."""
        results = [result for item in items for result in self._apply([item])]
        if not any(isinstance(result, Fault) for result in results):
            fault.at(f"{self.name}, the batch of {log.examples((item.key for item in items), len(items))}")
            if not self.skips.permissive:
                raise fault
            log.warn(f"{fault}; its samples were done one at a time")
        return results

    def _item(self, key: str, sample: Mapping[str, object], values: object) -> Item:
        values = {} if values is None else values
        if not isinstance(values, Mapping) or not all(isinstance(field, str) for field in values):
            raise ValueTypeError(
                f"{self._function.name} returned {_type_in_words(values)}; "
                "return a dict from each new field's name to its value, or None"
            ).at(place(self.name, key))
        on_cpu = {field: marked_if_faint(_off_device(value), sample.values()) for field, value in values.items()}
        return item_of_sample(key, on_cpu, self.name)


def _type_in_words(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _off_device(value: Any) -> object:
    """A torch tensor as one that numpy can read: out of its graph, on the CPU, and not bfloat16."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return value.float() if "bfloat16" in str(value.dtype) else value
