"""The sources of a dataset, and the way from a position in one to the sample that the user gets."""

from __future__ import annotations

import pickle
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING

from kaldi_shar.api.opening import open_samples
from kaldi_shar.augmentation.transform import Transform, TransformFn, fixed_seconds, for_set
from kaldi_shar.codecs.decoding import Decoder, decode_field
from kaldi_shar.errors import DataError, KaldiSharError, UsageError, ValueTypeError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.samples import Sample, Sampler
from kaldi_shar.sets.source import Entries, Fault, MemberFn, Source, check_splits_apart, locate, starts_of
from kaldi_shar.support.lazy import np
from kaldi_shar.support.shapes import fits
from kaldi_shar.training import order
from kaldi_shar.training.blend import Blend, shares_of
from kaldi_shar.training.order import Plan
from kaldi_shar.training.states import SHARDS_BY_SOURCE, State

if TYPE_CHECKING:
    from numpy.typing import NDArray

SOURCE = "__source__"
Entry = tuple[int, Item | Fault]


class Component:
    """One source. A spawned worker opens it when it first reads, so that an error there reaches the training loop."""

    def __init__(self, rspecifier: str, source: Source, sampler: Sampler, transforms: Sequence[TransformFn]) -> None:
        check_splits_apart(source)
        self.transforms = for_set(transforms, source)
        self.rspecifier, self.sampler, self.fields = rspecifier, sampler, sampler.fields
        self.sizes = source.shard_sizes()
        self.total = sum(self.sizes)
        self._opened: Source | bytes = source

    def __getstate__(self) -> dict[str, object]:
        opened = self._opened
        return {**vars(self), "_opened": opened if isinstance(opened, bytes) else pickle.dumps(opened)}

    @property
    def source(self) -> Source:
        source: Source = pickle.loads(self._opened) if isinstance(self._opened, bytes) else self._opened
        self._opened = source
        return source

    def read(self, blocks: Iterable[Sequence[int]]) -> Entries:
        for block in blocks:
            yield from self.source.read(block, self.fields)


class Corpus:
    """The arguments are SampleDataset's. A position here counts through all the sources, laid end to end.

    Attributes:
        is_plain: Whether an epoch is simply all of one rspecifier.
        seconds: How long every sample lasts, if a transform fixes that.
        identity: What a saved state must agree with.
    """

    def __init__(
        self,
        rspecifier: str | Mapping[str, float],
        fields: Collection[str] | None = None,
        *,
        epoch_size: int | None = None,
        decoder: Decoder = decode_field,
        member_fn: MemberFn | None = None,
        transforms: Sequence[TransformFn] = (),
        map_fn: Callable[[Sample], object] | None = None,
        common_names: bool = False,
        shards_by_source: Sequence[Sequence[int]] = (),
    ) -> None:
        common_names = common_names or any(isinstance(one, Transform) for one in transforms)
        self.seconds = fixed_seconds(transforms)
        options = {"decoder": decoder, "member_fn": member_fn, "map_fn": map_fn, "common_names": common_names}
        self._reopen = partial(Corpus, rspecifier, fields, epoch_size=epoch_size, transforms=transforms, **options)  # type: ignore[arg-type]
        self._earlier: tuple[object, Corpus] | None = None
        self._is_blend = isinstance(rspecifier, Mapping)
        shares = shares_of(rspecifier) if isinstance(rspecifier, Mapping) else {rspecifier: 1.0}
        self.components = [
            Component(
                name, *open_samples(name, fields, member_fn, common_names, decoder, self._is_blend, shards), transforms
            )
            for name, shards in zip(shares, shards_by_source or repeat(()), strict=False)
        ]
        self.starts = starts_of(component.total for component in self.components)
        self.size = int(epoch_size or self.starts[-1])
        self.is_plain = not self._is_blend and epoch_size is None
        self.blend = Blend([component.sizes for component in self.components], list(shares.values()), self.size)
        self.identity: dict[str, object] = {
            "samples": self.starts[-1],
            "shards": sum(len(component.sizes) for component in self.components),
        }
        self._shards = [component.source.shards_by_set() for component in self.components]
        if any(self._shards) and self._shards != [[self.identity["shards"]]]:
            self.identity[SHARDS_BY_SOURCE] = self._shards
        if not self.is_plain:
            self._check_parts()
            sizes = [component.total for component in self.components]
            self.identity |= {"sizes": sizes, "weights": list(shares.values()), "epoch_size": self.size}
        self._map = map_fn

    def as_in(self, state: State | None) -> Corpus:
        """The corpus that a state was saved on: this one, or this one without the items that were appended since."""
        if not state:
            return self
        shards = state.get(SHARDS_BY_SOURCE) or self._shards_of_sizes(state)
        if (
            shards == self._shards
            or not fits(shards, [[int]])
            or list(map(len, shards)) != list(map(len, self._shards))
        ):
            return self
        if not (self._earlier and self._earlier[0] == shards):
            self._earlier = shards, self._reopen(shards_by_source=shards)
        return self._earlier[1]

    def _shards_of_sizes(self, state: State) -> list[list[int]]:
        """For a state that does not list them. One set has all the shards, and in a blend the sizes tell."""
        if "sizes" not in state:
            return [[state["shards"]]]
        found = zip(self.components, self._shards, state["sizes"], strict=False)
        return [
            [bisect_left(starts_of(one.sizes), size)] if own and size < one.total else own for one, own, size in found
        ]

    def _check_parts(self) -> None:
        for number, component in enumerate(self.components):
            if not component.total:
                raise UsageError(f"{component.rspecifier} has no samples to draw from; check it, or leave it out")
            if not self.blend.draws_before(number, self.size):
                raise UsageError(
                    f"{component.rspecifier} gets no sample of an epoch of {self.size}; raise its weight or epoch_size"
                )

    def prepare_look_ups(self) -> None:
        """Fetch one item of each source, so that tars are indexed once, and not in each worker of each epoch."""
        for component in self.components:
            if component.total:
                with suppress(DataError):  # Damage is reported when its turn comes.
                    component.source.at(0, ())

    def positions(self, slots: NDArray[np.integer], plan: Plan) -> NDArray[np.integer]:
        """The positions that an epoch has in these slots."""
        return np.take(self.starts, self.blend.sources(slots)) + self.blend.positions(slots, plan)  # type: ignore[no-any-return]

    def interleave(self, sources: Iterable[int], blocks: Mapping[int, Iterable[Sequence[int]]]) -> Iterator[Entry]:
        """For each of `sources`, the next item of that source's `blocks`. Each source is read as its own stream."""
        streams = {source: self.components[source].read(own) for source, own in blocks.items()}
        for source in sources:
            position, item = next(streams[source])
            yield self.starts[source] + position, item
        for stream in streams.values():
            next(stream, None)  # A reader checks the end of a shard after its last item.

    def read(self, positions: Iterable[int]) -> Iterator[Entry]:
        places = [locate(self.starts, position) for position in positions]
        own: dict[int, list[int]] = {}
        for source, position in places:
            own.setdefault(source, []).append(position)
        return self.interleave((source for source, _ in places), {source: [own[source]] for source in own})

    def in_slots(self, slots: Sequence[int], positions: Sequence[int]) -> Iterator[tuple[Entry, int]]:
        return zip(self.read(positions), slots, strict=True)

    @property
    def changes_samples(self) -> bool:
        return bool(self._map or self.components[0].transforms)

    def sample(self, entry: Entry, slot: int, plan: Plan) -> object:
        """None if `map_fn` drops it, or if it is damaged and the rspecifier has `p`."""
        position, item = entry
        component = self.components[locate(self.starts, position)[0]]
        try:
            if not isinstance(item, Item):
                raise item
            sample = component.sampler(item)
        except KaldiSharError as error:
            component.source.skips.add(error)
            return None
        return self._finished(component, sample, self._seed(position, slot, plan))

    def _seed(self, position: int, slot: int, plan: Plan) -> list[int]:
        """Where an epoch has each item once, the position is its place, which no division among workers moves."""
        return [
            plan.seed % 2**32,
            (plan.seed >> 32) % 2**32,
            plan.epoch,
            *divmod(position if self.is_plain else slot, 2**32),
        ]

    def _finished(self, component: Component, sample: Sample, seed: list[int]) -> object:
        if self._is_blend:
            sample[SOURCE] = component.rspecifier
        if component.transforms:
            rng = np.random.default_rng(seed)
            for transform in component.transforms:
                if (sample := transform(sample, rng)) is None:
                    name = getattr(transform, "__name__", type(transform).__name__)
                    raise ValueTypeError(
                        f"the transform {name} returned None; return the sample, and drop any in map_fn"
                    )
        return self._map(sample) if self._map else sample

    def stand_in(self, position: int, slot: int, plan: Plan) -> object:
        """A sample of the same source to take the place of a damaged or dropped one."""
        source, within = locate(self.starts, position)
        component = self.components[source]
        for other in order.stand_ins(component.total, plan, within):
            try:
                sample = component.sampler(component.source.at(other, component.fields))
            except KaldiSharError:
                continue
            if (
                finished := self._finished(component, sample, [*self._seed(position, slot, plan), other + 1])
            ) is not None:
                return finished
        if self._map:
            raise DataError(
                f"too few samples of {component.rspecifier} are intact and kept by map_fn "
                "to give the ranks equal counts; "
                "choose samples with where= or keys=, or restore it"
            )
        raise DataError(f"{component.rspecifier} is too damaged to give the ranks equal counts; restore it")

    def report(self) -> None:
        for component in self.components:
            component.source.skips.report()
