"""How long each item lasts, from its cut, a header or its sample. Each is measured once, when it is first needed."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from operator import methodcaller
from typing import TYPE_CHECKING, cast

from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import DEFERRED
from kaldi_shar.codecs.typed import audio_info_of, kind_of
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.named_values import Row
from kaldi_shar.sets.row_runs import RunReader
from kaldi_shar.sets.samples import KEY, Sample
from kaldi_shar.sets.source import Source, ValueList
from kaldi_shar.sets.views.base import Selection
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.lazy import np
from kaldi_shar.training.corpus import Corpus
from kaldi_shar.training.order import Plan
from kaldi_shar.values import Wave

if TYPE_CHECKING:
    from numpy.typing import NDArray

DAMAGED = -1.0
_PIECES = 4  # For each worker, how many pieces the unmeasured items of one request are divided into.


class Durations:
    """`table` has the seconds at each position of the corpus, and NaN where they are not yet known.

    The workers of a rank can share one table. The other arguments are as in Limits.
    """

    def __init__(
        self,
        corpus: Corpus,
        table: NDArray[np.floating],
        duration: str | Callable[[Sample], float] | None = None,
        frame_shift: float = 0.01,
        overrides_shift: bool = False,
    ) -> None:
        self._corpus, self._table, self._frame_shift = corpus, table, frame_shift
        self._overrides_shift = overrides_shift
        self._function = duration if callable(duration) else None
        self._field = duration if isinstance(duration, str) else None
        self.fixed = corpus.seconds if duration is None else None

    def of(self, positions: NDArray[np.integer], worker: int = 0, num_workers: int = 1) -> NDArray[np.floating]:
        """DAMAGED for an item that `p` skips. Workers start at different places, and so share the work."""
        if self.fixed:
            return np.full(len(positions), self.fixed, np.float32)
        unknown = np.unique(positions[np.isnan(self._table[positions])])
        pieces = np.array_split(unknown, _PIECES * num_workers if num_workers > 1 else 1)
        for piece in pieces[_PIECES * worker :] + pieces[: _PIECES * worker]:
            self._fill(piece[np.isnan(self._table[piece])])
        return self._table[positions]  # type: ignore[no-any-return]

    def measure_all(self, worker: int = 0, num_workers: int = 1) -> None:
        """Shard by shard, which costs far less for each item than fetching it."""
        first = 0
        for component in self._corpus.components:
            for size in component.sizes:
                self.of(np.arange(first, first + size), worker, num_workers)
                first += size

    def _fill(self, ascending: NDArray[np.integer]) -> None:
        starts = self._corpus.starts
        runs = np.split(ascending, np.searchsorted(ascending, starts[1:-1]))
        for component, start, run in zip(self._corpus.components, starts, runs, strict=False):
            for position, seconds in self._measured(component.source, (run - start).tolist()) if len(run) else ():
                self._table[start + position] = self._of_sample(start + position) if seconds is None else seconds

    def _measured(self, source: Source, positions: Sequence[int]) -> Iterator[tuple[int, float | None]]:
        """None where only the sample can tell."""
        if self._function:
            yield from ((position, None) for position in positions)
            return
        if self._field is None:
            uncut = []
            for position, listed in zip(positions, self._listed(source, positions), strict=True):
                if isinstance(listed, float):
                    yield position, listed
                else:
                    uncut.append(position)
            positions = uncut
        for position, item in source.read(positions, self._field and [self._field]) if positions else ():
            try:
                if not isinstance(item, Item):
                    raise item
                seconds = self._from_headers(item)
            except KaldiSharError as error:
                source.skips.add(error)
                seconds = DAMAGED
            yield position, seconds

    def _listed(self, source: Source, positions: Sequence[int]) -> Iterator[object]:
        """The duration in each item's cut. Features alone may have given it with the frame shift that is overridden."""
        reader: RunReader[object, ValueList] = (
            RunReader(_duration_of_audio, list)
            if self._overrides_shift
            else RunReader(Row.listed_duration, list, methodcaller("implied", "listed_duration"))
        )
        return chain.from_iterable(reader.read_by_position(Selection(source, lambda _: positions), (), Workers(1)))

    def _from_headers(self, item: Item) -> float | None:
        """The length of the first audio, or else of the first matrix."""
        rows = None
        for name in item.fields:
            record = item.fields[name]
            if record.encoding != DEFERRED or not record.info:
                record = item.value(name) or record
            kind = kind_of(record)
            if kind is WAVE or record.encoding == DEFERRED:
                return audio_info_of(record).seconds
            if rows is None and isinstance(kind, Array):
                shape, known = kind.describe(record).shape, item.timing(name) or record.timing
                if len(shape) >= (1 if self._field else 2):
                    stated = known.frame_shift if known and not self._overrides_shift else None
                    rows = shape[0] * (stated or self._frame_shift)
        if rows is None and not self._corpus.changes_samples:
            raise self._nothing_to_measure(item.place)
        return rows

    def _of_sample(self, position: int) -> float:
        with _seeded_by(position):
            sample = self._corpus.sample(next(self._corpus.read([position])), position, Plan())
            if sample is None:
                return DAMAGED
            if self._function:
                return max(float(self._function(cast(Sample, sample))), 0)
        fields = sample if isinstance(sample, Mapping) else {}
        values = [fields.get(self._field, ())] if self._field else list(fields.values())
        lengths = [value.duration for value in values if isinstance(value, Wave)]
        lengths += [len(value) * self._frame_shift for value in values if getattr(value, "ndim", 0) > (not self._field)]
        if not lengths:
            raise self._nothing_to_measure(fields.get(KEY, "a sample"))
        return lengths[0]

    def _nothing_to_measure(self, place: str) -> DataError:
        lacked = f"no audio or array in the field {self._field}" if self._field else "no audio or matrix"
        return DataError(f"{place} has {lacked}; say what to measure with duration=")


def _duration_of_audio(row: Row) -> float | None:
    return row.listed_duration() if row.item.manifest("recording") else None


@contextmanager
def _seeded_by(position: int) -> Iterator[None]:
    """Every rank must measure the same, also where a user's function draws from a global generator."""
    with ExitStack() as restored:
        restored.callback(random.setstate, random.getstate())
        restored.callback(np.random.set_state, np.random.get_state())
        random.seed(position)
        np.random.seed(position % 2**32)
        if torch := sys.modules.get("torch"):
            restored.callback(torch.default_generator.set_state, torch.default_generator.get_state())
            torch.default_generator.manual_seed(position)
        yield
