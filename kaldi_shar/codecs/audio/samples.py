"""Decoded audio, and its conversion between sample depths."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError
from kaldi_shar.support import log, settings
from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    from numpy.typing import NDArray


_MOST_OVERSHOOT = 4  # Times full scale.

soxr = lazy_module("soxr")


class Samples(NamedTuple):
    """`data` is samples by channels: int16, or float32 with full scale at 1."""

    data: NDArray[np.number]
    rate: int

    @property
    def info(self) -> AudioInfo:
        return AudioInfo(self.rate, self.data.shape[1], len(self.data))

    @property
    def lossy(self) -> bool:
        return isinstance(self, LossySamples)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def normalized(self) -> NDArray[np.floating]:
        if self.data.dtype == np.int16:
            scaled: NDArray[np.float32] = np.multiply(self.data, 1 / 32768, dtype=np.float32)
            return scaled
        return cast("NDArray[np.floating]", self.data)


class LossySamples(Samples):
    """Decoded from a lossy file, so there are no exact values to protect. `_replace(data=...)` keeps the class."""

    __slots__ = ()


class FloatSamples(Samples):
    """To be stored in 24 bits or more, for a reader that gives 16-bit audio as integers and all other as floats."""

    __slots__ = ()


def side_by_side(files: Sequence[Samples]) -> Samples:
    """The channels of several files as one recording. Shorter ones end in silence, as in Lhotse."""
    same = len({samples.data.dtype for samples in files}) == 1
    columns = [samples.data if same else samples.normalized() for samples in files]
    length = max(map(len, columns))
    return files[0]._replace(data=np.hstack([np.pad(one, ((0, length - len(one)), (0, 0))) for one in columns]))


def uniform(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """The blocks of one recording, which must all have the same rate and channels."""
    first = None
    for block in blocks:
        first = first or block.info
        if block.info[:2] != first[:2]:
            raise DataError(
                f"the audio changes from {first.channels} channel(s) at {first.rate} Hz to "
                f"{block.info.channels} at {block.rate} Hz; make it uniform with: ffmpeg -i FILE -f wav - |"
            )
        yield block


def concatenate(blocks: Iterable[Samples]) -> Samples:
    """The blocks of one recording as a whole. It stops at the size limit of a record."""
    kept: list[Samples] = []
    size = 0
    for block in uniform(blocks):
        size += block.nbytes
        if kept:
            settings.check_size("RECORD", size)
        kept.append(block)
    if not size:
        raise no_samples()
    return kept[0] if len(kept) == 1 else kept[0]._replace(data=np.concatenate([block.data for block in kept]))


def note_clipping(key: str, data: NDArray[np.number], what: str) -> None:
    """Resamplers and lossy codecs overshoot a little. Audio that is far beyond full scale is on another scale."""
    if (peak := float(np.abs(data).max())) > _MOST_OVERSHOOT:
        raise DataError(
            f"the audio reaches {peak:.3g} times full scale, and clipping would ruin it; "
            "lower its volume, or store it unchanged in shar: or tar:"
        )
    log.warn(f"key {key}: {what}; lower the volume to keep their shape")


def rounded(key: str, samples: Samples, bits: int) -> Samples:
    """The nearest samples of at most 16 or 24 bits. Clipping warns."""
    if samples.data.dtype == np.int16:
        return samples
    full_scale = 2 ** (bits - 1)
    with np.errstate(over="ignore"):
        levels = samples.data * np.float32(full_scale)
    np.rint(levels, out=levels)
    if not (levels.min(initial=0) >= -full_scale and levels.max(initial=0) < full_scale):
        if not np.isfinite(samples.data).all():
            raise DataError(f"the audio has NaN or inf, which {bits} bits cannot store; mend it")
        # A peak of exactly 1 moves by one level, which is rounding and deserves no warning.
        if clipped := np.count_nonzero(np.abs(levels) > full_scale):
            note_clipping(key, samples.data, f"{clipped} samples are clipped to {bits} bits")
        levels.clip(-full_scale, full_scale - 1, out=levels)
    return samples._replace(data=levels.astype(np.int16) if bits == 16 else levels / np.float32(full_scale))


def truncated_to_int16(key: str, samples: Samples) -> NDArray[np.number]:
    """As Kaldi writes a wave: cut toward zero, and clipped with a warning."""
    data = samples.data
    if data.dtype == np.int16:
        return data
    with np.errstate(over="ignore"):
        scaled = np.trunc(data * np.float32(32768))
    if over := np.count_nonzero((scaled < -32768) | (scaled > 32767)):
        note_clipping(key, data, f"{over} samples are clipped to 16 bits")
    elif not scaled.any() and data.any() and not samples.lossy:
        raise DataError(
            "the audio is so faint that 16 bits would hold only silence; raise its volume, write it to shar: or tar:, "
            "or round it there on purpose with bits=16"
        )
    return np.asarray(scaled.clip(-32768, 32767).astype(np.int16))


def narrowest(samples: Samples) -> tuple[NDArray[np.number], int]:
    """The samples in the fewest bits that hold them exactly. 24-bit ones fill the top of an int32."""
    data = samples.data
    if data.dtype == np.int16:
        return data, 16
    if data.min() >= -1 and data.max() < 1:
        scaled = data * np.float32(2**31)
        wide = scaled.astype(np.int32, order="C")
        if (wide == scaled).all() and not (used := int(np.bitwise_or.reduce(wide, axis=None))) & 0xFF:
            if used & 0xFFFF or isinstance(samples, FloatSamples):
                return wide, 24
            return (wide >> 16).astype(np.int16), 16
    return data, 32


def not_empty(samples: Samples) -> Samples:
    if not samples.data.size:
        raise no_samples()
    return samples


def no_samples() -> DataError:
    return DataError("the audio has no samples; remove this entry")
