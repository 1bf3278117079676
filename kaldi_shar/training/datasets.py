"""The PyTorch dataset whose elements are samples."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from torch.utils.data import IterableDataset

from kaldi_shar.augmentation.transform import TransformFn
from kaldi_shar.codecs.decoding import Decoder, Decoders
from kaldi_shar.errors import UsageError
from kaldi_shar.sets.samples import Sample
from kaldi_shar.sets.source import MemberFn
from kaldi_shar.training import order, states
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.order import GLOBAL, Dealing, Plan
from kaldi_shar.training.progress import Progress, copy_with_own_progress
from kaldi_shar.training.states import State
from kaldi_shar.training.walks import Walk, walk


def check_count(name: str, value: object) -> None:
    if not (isinstance(value, Integral) and int(value) > 0):
        raise UsageError(f"{name}={value!r} is not a number of samples; give a whole number above 0")


def _kind_of_shuffle(shuffle: object) -> bool | str:
    if isinstance(shuffle, str) and shuffle.lower() == GLOBAL:
        return GLOBAL
    if shuffle not in (None, False, True):
        raise UsageError(f"shuffle={shuffle!r} is no choice; give False, True or 'global'")
    return bool(shuffle)


def _checked_transforms(transforms: Sequence[TransformFn] | None) -> list[TransformFn]:
    if callable(transforms):
        raise UsageError("transforms is a list; write transforms=[...]")
    for transform in (listed := list(transforms or ())):
        if isinstance(transform, type) or not callable(transform):
            raise UsageError(f"{transform!r} is no transform; give a fn(sample, rng), or an instance as in Fbank()")
    return listed


class SampleDataset(IterableDataset):  # type: ignore[misc]
    """The samples of any rspecifier, or of a blend of them, split among the ranks and their DataLoader workers.

    A sample is a dict, as SampleReader gives it. `decode`, `decoders`, `member_fn`, `map_fn` and `common_names`
    are as there, but a `map_fn` that returns None drops the sample. Each pass is a new epoch.

    Args:
        rspecifier: Or a dict from rspecifiers to weights. Its samples have the common names, and `__source__`.
        fields: Give only these, and leave the other payloads unread.
        shuffle: "global" permutes the whole set, and resumes with any ranks and workers. True shuffles the shards,
            and the samples within a buffer. `seed` and the epoch decide the order.
        transforms: Each is a `fn(sample, rng)` that returns the sample. They are applied in order, before `map_fn`.
            `rng` is a numpy Generator that follows from the seed, the epoch and the sample's place in it.
        epoch_size: The samples of all ranks in one epoch. By default, the sum of the sources' sizes.
        batch_size: How many samples in a row a worker gives. By default, the batch size of its DataLoader.
        buffer_size: How many samples `shuffle=True` mixes at a time. It holds no payloads. With 1, shards stream.
        even: Repeat a few samples, so that all ranks get the same number. False gives each sample exactly once.
        drop_last: Give the ranks equal numbers by leaving a few samples out, and not by repeating any.
        rank, world_size: By default from `torch.distributed`, else from RANK and WORLD_SIZE.
    """

    def __init__(
        self,
        rspecifier: str | Mapping[str, float],
        fields: Collection[str] | None = None,
        shuffle: bool | str = False,
        seed: int = 0,
        *,
        transforms: Sequence[TransformFn] | None = None,
        epoch_size: int | None = None,
        batch_size: int = 1,
        buffer_size: int = 10_000,
        even: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        decode: bool = True,
        decoders: Decoders | None = None,
        member_fn: MemberFn | None = None,
        map_fn: Callable[[Sample], object] | None = None,
        common_names: bool = False,
    ) -> None:
        if buffer_size < 1:
            raise UsageError(f"buffer_size={buffer_size} holds nothing; use 1 to shuffle only the shards")
        if drop_last and not even:
            raise UsageError("drop_last=True leaves samples out, and even=False keeps them all; choose one")
        if (rank is None) != (world_size is None):
            raise UsageError("rank and world_size go together; give both or neither")
        check_count("batch_size", batch_size)
        if epoch_size is not None:
            check_count("epoch_size", epoch_size)
        options = Plan(_kind_of_shuffle(shuffle), int(seed), 0, int(buffer_size), bool(even), bool(drop_last))
        place = None if rank is None or world_size is None else (rank, world_size)
        self._progress = Progress(options, int(batch_size), place)
        self._corpus = Corpus(
            rspecifier,
            fields,
            epoch_size=epoch_size,
            decoder=Decoder(decode, decoders),
            member_fn=member_fn,
            transforms=_checked_transforms(transforms),
            map_fn=map_fn,
            common_names=common_names,
        )
        if options.shuffle == GLOBAL or (shuffle and buffer_size > 1):
            self._corpus.prepare_look_ups()

    def __copy__(self) -> SampleDataset:
        return copy_with_own_progress(self)

    def __len__(self) -> int:
        """The samples of this rank in one epoch."""
        plan, size = self._progress.plan(0), self._corpus.as_in(self._progress.pending()).size
        if plan.shuffle == GLOBAL and not plan.even:
            turns, rest = divmod(size, plan.world_size)
            return turns + (states.seat_of(turns, plan.rank, plan.world_size) < rest)
        return len(order.rank_share(size, plan))

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, or the one that has been set or loaded since."""
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Say, on every rank, which epoch the next pass is. A loaded state of another epoch is dropped."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> State:
        """A few numbers that say where this process is in its epoch."""
        return self._progress.state(self._walk)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass starts at the first sample that had not been given out, and reads none before it.

        If items were appended since the state was saved, they join in the epoch after that one.

        To change the numbers of ranks or workers, give every rank the state of any one, or of its StatefulDataLoader.
        """
        self._progress.load(state)

    def _walk(self, plan: Plan, dealing: Dealing, saved: State | None) -> Walk:
        return walk(self._corpus.as_in(saved), plan, dealing, saved)

    def __iter__(self) -> Iterator[Any]:
        return self._progress.iteration(self._walk)
