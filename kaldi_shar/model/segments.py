"""A segment of an item, and its cut. As in Lhotse, that has the manifests of the whole, and its own start."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.manifests import CutLine, Supervision
from kaldi_shar.model.side_tables import SEGMENT_END, SEGMENT_START
from kaldi_shar.model.supervisions import clipped, end_of, moved, start_in_recording

MOST_OVERSHOOT = 0.5  # Seconds by which a segment may reach past its audio, as in extract-segments.


class Piece(NamedTuple):
    """Its start counts from that of the item, and its supervisions from its own. `channels` are those to keep."""

    start: float
    duration: float
    supervisions: Sequence[Supervision] = ()
    channels: list[int] | None = None


def key_of_piece(key: str, start: float, duration: float) -> str:
    """The key of a piece of a recording, with its times in hundredths of a second, as in NeMo."""
    return f"{key}-{round(start * 100):06d}-{round(duration * 100):06d}"


def piece_of(supervisions: Sequence[Supervision]) -> Piece:
    """The stretch and the channels of some supervisions, which all have the same channels."""
    start, channel = min(one["start"] for one in supervisions), supervisions[0].get("channel")
    duration = round(max(map(end_of, supervisions)) - start, 9)
    channels = None if channel is None else manifests.channels_of(channel)
    return Piece(start, duration, [moved(one, -start) for one in supervisions], channels)


def on_channels(cut: CutLine, channels: list[int]) -> CutLine:
    if len(channels) == 1:
        return cut | {"channel": channels[0], "type": "MonoCut"}
    return cut | {"channel": channels, "type": "MultiCut"}


def _data_range(cut: CutLine) -> tuple[float, float]:
    """A segment may reach beyond its cut where there is only audio to take."""
    if manifests.data_fields(cut).keys() == {"recording"}:
        return 0, cut["recording"]["duration"]
    return cut["start"], cut["start"] + cut["duration"] if cut["duration"] else math.inf


def segment_cut(cut: CutLine, key: str, piece: Piece, slack: float = MOST_OVERSHOOT) -> CutLine:
    """The cut of a piece. One that reaches beyond the data by up to `slack` seconds is clipped to it."""
    (earliest, latest), first = _data_range(cut), cut["start"] + piece.start
    last = first + piece.duration
    if max(earliest - first, last - latest) > slack or min(last, latest) <= max(first, earliest):
        raise DataError(
            f"the supervision {piece.supervisions[0]['id'] if piece.supervisions else key} runs from {first:g} s to "
            f"{last:g} s, but there is data from {earliest:g} s to {latest:g} s; mend its times"
        )
    start, end, supervisions = max(first, earliest), min(last, latest), list(piece.supervisions)
    if start > first or end < last - timing.SAME_TIME:
        supervisions = [moved(clipped(one, (start - first, end - first)), first - start) for one in supervisions]
    duration = round(end - start, 9)
    line = cut | {"id": key, "start": round(start, 9), "duration": duration, "supervisions": supervisions}
    if (start, duration) != (cut["start"], round(cut["duration"], 9)):
        line.pop("frames_end", None)
        source_start = round(start_in_recording(cut) + start - cut["start"], 9)
        manifests.set_entry(line, SEGMENT_START, max(source_start, 0))
        if manifests.entry(cut, SEGMENT_END) is not None:
            manifests.set_entry(line, SEGMENT_END, round(source_start + duration, 9))
    return line if piece.channels is None else on_channels(line, piece.channels)
