"""A set of noises or impulse responses, from which stretches are read at random."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar import formats
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.audio.samples import soxr
from kaldi_shar.errors import DataError, UsageError, located
from kaldi_shar.model.excerpts import MANY_RECORDINGS, OpenRecordings
from kaldi_shar.model.segments import Piece
from kaldi_shar.sets.source import ITEM_FAULTS
from kaldi_shar.sets.views.cutting.shares import Whole
from kaldi_shar.sets.views.timed import Timed
from kaldi_shar.specifier import parse_rspecifier
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.random import Generator
    from numpy.typing import NDArray

    Values = NDArray[np.float32]

_MOST_DAMAGED = 100  # Draws in a row, under p.


class Sounds:
    def __init__(self, rspecifier: str) -> None:
        self._source = Timed(formats.open_source(parse_rspecifier(rspecifier)))
        self.name, self.fields = rspecifier, set(self._source.schema or ())
        if not self._source.seekable:
            raise UsageError(f"{rspecifier} is a stream, from which nothing can be drawn at random; name the files")
        self._count = self._source.count()
        if not self._count or self.fields.isdisjoint(("recording", "features")):
            raise UsageError(f"{rspecifier} has no item with a recording or features; check it")
        self._open = OpenRecordings[tuple[int, str], Whole](MANY_RECORDINGS)

    def check_has_audio(self, remedy: str) -> None:
        if "recording" not in self.fields:
            raise UsageError(f"{self.name} has no audio; {remedy}")

    def _whole(self, asked: tuple[int, str]) -> Whole:
        item = self._source.at(asked[0], [asked[1]])
        if asked[1] not in item.fields:
            raise DataError(f"it has no {asked[1]}; add where={asked[1]} is not None").at(item.place)
        return Whole(item, ())

    def _drawn(self, rng: Generator, field: str, read: Callable[[Whole], Values]) -> Values:
        for _ in range(_MOST_DAMAGED):
            try:
                with located(self.name):
                    return read(self._open.fetch((int(rng.integers(self._count)), field), self._whole))
            except ITEM_FAULTS as fault:
                self._source.skips.add(fault)
        raise DataError(f"{self.name} is too damaged to draw from; restore it")

    def audio(self, rng: Generator, rate: int, most: int | None = None) -> Values:
        """The first channel of one item at this rate, with full scale at 1: all of it, or up to `most` samples."""

        def read(whole: Whole) -> Values:
            excerpt = whole.audio("recording", whole.line)
            own_rate, length = excerpt.whole.info.rate, len(excerpt.span)
            count = length if most is None else min(-(-most * own_rate // rate) + 1, length)
            first = int(rng.integers(length - count + 1))
            samples = excerpt.part("", range(first, first + count), [0]).samples().normalized()[:, 0]
            return np.asarray(samples if own_rate == rate else soxr.resample(samples, own_rate, rate), np.float32)[
                :most
            ]

        return self._drawn(rng, "recording", read)

    def frames(self, rng: Generator, most: int) -> Values:
        """Up to `most` frames of one item's features."""

        def read(whole: Whole) -> Values:
            shift = whole.line["features"]["frame_shift"]
            length = min(whole.line["features"]["num_frames"], round(whole.line["duration"] / shift))
            count = min(most, length)
            piece = Piece(int(rng.integers(length - count + 1)) * shift, count * shift)
            record = whole.segment("noise", piece).value("features")
            return np.asarray(ARRAY.decode(record) if record else (), np.float32)[:most]

        return self._drawn(rng, "features", read)
