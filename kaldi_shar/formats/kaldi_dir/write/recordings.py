"""Putting segments back into their recordings, so that their times are those of the source again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from kaldi_shar.codecs.audio import riff
from kaldi_shar.codecs.record import AudioInfo, Encoded
from kaldi_shar.errors import DataError
from kaldi_shar.features.segments import sample_at
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BLOCK = 1 << 20  # Samples that are assembled at a time.
_FEWEST_COMPARED, _FAINT = 800, 300  # Less sound than this many samples of this level shows nothing.
_REMEDY = "run shar-unpack --segments=false"
_MOST_BYTES = (1 << 32) - 64  # What a wave's header can declare.


def seconds(time: float) -> str:
    return f"{time:.7f}".rstrip("0").rstrip(".")


def shortest_time(sample: int, rate: int) -> str:
    """The time with the fewest digits at which Kaldi cuts at this sample, which is most likely how it was written."""
    times = (round(sample / rate, digits) for digits in range(8))
    return seconds(next((time for time in times if sample_at(time, rate) == sample), sample / rate))


class _Piece(NamedTuple):
    first: int
    info: AudioInfo
    channel: int  # The first of its channels in the recording.
    offset: int  # In the spool.

    @property
    def end(self) -> int:
        return self.first + self.info.samples


class Recordings:
    """Segments come in any order, and wait in a temporary file in `folder`. What no segment covers is silence."""

    def __init__(self, folder: str) -> None:
        self._spool = Spool(folder)
        self._pieces: dict[str, list[_Piece]] = {}

    def add(self, recording: str, first: int, channel: int, wave: Encoded) -> None:
        """`wave` is in Kaldi's form, and starts at the recording's sample `first`."""
        info, pieces = wave.audio, self._pieces.setdefault(recording, [])
        if pieces and pieces[0].info.rate != info.rate:
            raise DataError(f"the segments of {recording} have different sampling rates; {_REMEDY}")
        if first < 0 or 2 * (first + info.samples) * (channel + info.channels) > _MOST_BYTES:
            raise DataError(f"it starts at a time that a wave of {recording} cannot hold; {_REMEDY}")
        data = wave.joined()
        samples = self._spool.add(data[len(data) - 2 * info.samples * info.channels :])
        pieces.append(_Piece(first, info, channel, samples.offset))

    def channels(self, recording: str) -> int:
        return max((piece.channel + piece.info.channels for piece in self._pieces.get(recording, ())), default=1)

    def waves(self, durations: Mapping[str, float]) -> Iterator[tuple[str, AudioInfo, Iterator[bytes]]]:
        """Each recording in key order. It ends with its last segment, unless `durations` says that it was longer."""
        for name, pieces in sorted(self._pieces.items()):
            rate, channels = pieces[0].info.rate, self.channels(name)
            declared = durations.get(name, 0)
            padded = sample_at(declared, rate) if 0 < 2 * declared * rate * channels < _MOST_BYTES else 0
            info = AudioInfo(rate, channels, max(padded, *(piece.end for piece in pieces)))
            yield name, info, self._assembled(name, info, pieces)

    def _assembled(self, name: str, info: AudioInfo, pieces: list[_Piece]) -> Iterator[bytes]:
        yield riff.header_for(info)
        for start in range(0, info.samples, _BLOCK):
            block = np.zeros((min(_BLOCK, info.samples - start), info.channels), "<i2")
            is_written = np.zeros(block.shape, bool)
            for piece in pieces:
                first, end, width = max(piece.first, start), min(piece.end, start + _BLOCK), piece.info.channels
                if first < end:
                    offset = piece.offset + 2 * width * (first - piece.first)
                    samples = np.frombuffer(self._spool.file.read(offset, 2 * width * (end - first)), "<i2")
                    where = slice(first - start, end - start), slice(piece.channel, piece.channel + width)
                    samples, shared = samples.reshape(-1, width), is_written[where]
                    if shared.any() and _differ(block[where][shared], samples[shared]):
                        raise DataError(
                            f"two segments of {name} have other sound at {first / info.rate:g} s, so they are not of "
                            f"one recording; merge their sets again with prefix=, or {_REMEDY}"
                        )
                    block[where], is_written[where] = samples, True
            yield block.tobytes()


def _differ(one: NDArray[np.int16], other: NDArray[np.int16]) -> bool:
    """Whether two takes of the same samples are further apart than a lossy codec, resampling or a gain explains."""
    first, second = one.astype(np.float64), other.astype(np.float64)
    energies = float(first @ first) * float(second @ second)
    is_telling = len(first) >= _FEWEST_COMPARED and energies > (len(first) * _FAINT**2) ** 2
    return is_telling and float(first @ second) < 0.2 * energies**0.5
