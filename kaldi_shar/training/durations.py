"""How long each item lasts, from its cut or else from a header. Each is measured once, when it is first needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import DEFERRED
from kaldi_shar.codecs.typed import audio_info_of, kind_of
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.source import Source
from kaldi_shar.support.lazy import np
from kaldi_shar.training.buckets import nothing_to_measure
from kaldi_shar.training.corpus import Corpus

if TYPE_CHECKING:
    from numpy.typing import NDArray

DAMAGED = -1.0
_PIECES = 4  # For each worker, how many pieces the unmeasured items of one request are divided into.


class Durations:
    """`table` has the seconds at each position of the corpus, and NaN where they are not yet known.

    The workers of a rank can share one table. `field` is measured in place of the cut, if it is given.
    """

    def __init__(
        self, corpus: Corpus, table: NDArray[np.floating], field: str | None = None, frame_shift: float = 0.01
    ) -> None:
        self._corpus, self._table, self._field, self._frame_shift = corpus, table, field, frame_shift

    def of(self, positions: NDArray[np.integer], worker: int = 0, num_workers: int = 1) -> NDArray[np.floating]:
        """DAMAGED for an item that `p` skips. Workers start at different places, and so share the work."""
        unknown = np.unique(positions[np.isnan(self._table[positions])])
        pieces = np.array_split(unknown, _PIECES * num_workers if num_workers > 1 else 1)
        for piece in pieces[_PIECES * worker :] + pieces[: _PIECES * worker]:
            self._fill(piece[np.isnan(self._table[piece])])
        return self._table[positions]  # type: ignore[no-any-return]

    def measure_all(self) -> None:
        """Shard by shard, which costs far less for each item than fetching it."""
        first = 0
        for component in self._corpus.components:
            for size in component.sizes:
                self.of(np.arange(first, first + size))
                first += size

    def _fill(self, ascending: NDArray[np.integer]) -> None:
        starts = self._corpus.starts
        runs = np.split(ascending, np.searchsorted(ascending, starts[1:-1]))
        for component, start, run in zip(self._corpus.components, starts, runs, strict=False):
            for position, seconds in self._measured(component.source, (run - start).tolist()) if len(run) else ():
                self._table[start + position] = seconds

    def _measured(self, source: Source, positions: Sequence[int]) -> Iterator[tuple[int, float]]:
        if self._field is None:
            uncut = []
            for position, item in source.read(positions, ()):
                if isinstance(item, Item) and item.cut and (seconds := item.cut["duration"]):
                    yield position, seconds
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

    def _from_headers(self, item: Item) -> float:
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
                    rows = shape[0] * ((known and known.frame_shift) or self._frame_shift)
        if rows is None:
            raise nothing_to_measure(item.place, self._field)
        return rows
