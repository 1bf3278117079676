"""A picture of one item, with each of its fields on the same time axis."""

from __future__ import annotations

import io
import os
import textwrap
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.guess import decode_guessed, guess
from kaldi_shar.codecs.record import VALUE, Manifest, Record
from kaldi_shar.errors import DataError, KaldiSharError, MissingKeyError, UsageError, located
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.members import stored_name
from kaldi_shar.sets.source import Fields
from kaldi_shar.streams.output import open_output
from kaldi_shar.streams.spans import load
from kaldi_shar.support import log
from kaldi_shar.support.lazy import import_extra, np
from kaldi_shar.tools.looking import ONLY_FIELD, looking_at, records_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_FORMATS = ("png", "svg", "pdf")
_INCHES, _DPI = 9, 100
_LETTERS = 120  # About as many as fit across the axis.
_HEIGHTS = {"wave": 1.1, "matrix": 1.8, "curve": 0.7, "spans": 0.4}  # In inches, in the order drawn.
_INK, _FILLS = "#2b5d8c", ("#dbe7f3", "#b3cde6")
_MOST_CHANNELS = 8

TimedLabel = tuple[float, float, str]  # Start, end, label.


class Track(NamedTuple):
    """One panel. `data` is an array with a row for each `step` seconds, or a list of Labels."""

    name: str
    style: str
    data: Any
    step: float = 0.0

    @property
    def end(self) -> float:
        return float(max(span[1] for span in self.data) if self.style == "spans" else len(self.data) * self.step)


def plot(source: str, key: str, picture: str, frame_shift: float) -> list[str]:
    """Returns the names of the panels."""
    form = "png" if picture == "-" else os.path.splitext(picture)[1][1:].lower()
    if form not in _FORMATS:
        raise UsageError(f"cannot tell the format of {picture}; end its name in .png, .svg or .pdf")
    tracks = tracks_of(source, key, frame_shift)
    if not tracks:
        raise DataError(f"{source}, key {key}: no field runs along time; see the fields with shar-info")
    data = io.BytesIO()
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        _figure(key, tracks).savefig(data, format=form, dpi=_DPI)
    if any("Glyph" in str(remark.message) for remark in remarks):
        log.warn("the font lacks some of the letters; set font.family in matplotlibrc")
    with open_output(picture) as output:
        output.write(data.getvalue())
    return [track.name for track in tracks]


def tracks_of(name: str, key: str, frame_shift: float) -> list[Track]:
    with looking_at(name) as (spec, source, fields):
        item = source.find(key, fields)
        if item is None:
            raise MissingKeyError(f"{spec.source} has no key {key}; list its keys with shar-info --keys")
        with located(item.place):
            return _tracks(item, fields, frame_shift)


def _tracks(item: Item, fields: Fields, frame_shift: float) -> list[Track]:
    values = {field: _value(record) for field, record in records_of(item, fields, whole=False).items()}
    tracks = [track for field, value in values.items() if isinstance(value, Samples) for track in _waves(field, value)]
    duration = item.cut["duration"] if item.cut else 0
    duration = duration or max((track.end for track in tracks), default=0)
    arrays = {field: value for field, value in values.items() if isinstance(value, np.ndarray)}
    for field, array in sorted(arrays.items(), key=lambda pair: -pair[1].ndim):
        manifest: Manifest = item.manifest(stored_name(item, field) or field) or {}
        step = None
        if array.size and array.ndim in (1, 2) and array.dtype.kind in "biuf":
            array = np.moveaxis(array, manifest.get("temporal_dim", 0), 0)
            step = manifest.get("frame_shift") or _fitting_step(len(array), frame_shift, duration)
        if not (step and step > 0):
            log.info(f"Left out {field}, whose shape {array.shape} does not run along time; see --frame-shift")
            continue
        duration = duration or len(array) * step
        if array.ndim == 1 and array.dtype.kind != "f":
            tracks.append(Track(field, "spans", _runs(array, step)))
        else:
            tracks.append(Track(field, "matrix" if array.ndim == 2 else "curve", array, step))
    tracks += _words(item, values, duration or 1)
    return sorted(tracks, key=lambda track: list(_HEIGHTS).index(track.style))


def _value(record: Record) -> object:
    """Samples, an array, a str, or something that cannot be drawn."""
    if record.encoding in (VALUE, "json"):
        try:
            value = record.data if record.encoding == VALUE else jsontext.loads(load(record.data))
        except KaldiSharError as error:
            raise error.at(record.place) from None
        return np.array(value) if isinstance(value, list) and all(type(n) is int for n in value) else value
    if guess(record).type == "text":
        return bytes(load(record.data)).decode(errors="replace").strip()
    return decode_guessed(record)


def _waves(field: str, samples: Samples) -> Iterator[Track]:
    channels = samples.normalized().T
    for number, channel in enumerate(channels[:_MOST_CHANNELS]):
        yield Track(field if len(channels) == 1 else f"{field} {number}", "wave", channel, 1 / samples.rate)


def _fitting_step(frames: int, frame_shift: float, duration: float) -> float | None:
    """The frame shift, or a multiple as after subsampling, at which the frames last as long as the item."""
    steps = (frame_shift * factor for factor in (1, 2, 3, 4))
    slack = max(timing.TIME_SLACK, duration / 100)
    return next((step for step in steps if not duration or abs(frames * step - duration) <= slack), None)


def _runs(ids: Any, step: float) -> list[TimedLabel]:
    starts = [0, *(np.flatnonzero(ids[1:] != ids[:-1]) + 1).tolist()]
    return [(a * step, b * step, str(int(ids[a]))) for a, b in zip(starts, [*starts[1:], len(ids)], strict=True)]


def _supervised(cut: CutLine, with_text: bool) -> Iterator[tuple[str, TimedLabel]]:
    for supervision in cut["supervisions"]:
        for level, units in (supervision.get("alignment") or {}).items():
            for unit in units:
                symbol, start, length = manifests.parts_of(unit)
                start -= cut["start"]  # Unlike a supervision's, it counts from the recording's start.
                yield level, (start, start + length, str(symbol))
        if with_text and supervision.get("text"):
            start = supervision["start"]
            yield "text", (start, start + supervision["duration"], str(supervision["text"]))


def _words(item: Item, values: dict[str, object], duration: float) -> list[Track]:
    """The supervisions' own alignments, then the transcripts."""
    spans: dict[str, list[TimedLabel]] = {}
    for name, span in _supervised(cut_in(item), "text" in values and "text" not in item.fields):
        spans.setdefault(name, []).append(span)
    for field, value in values.items():
        if isinstance(value, str) and value and {"text", "txt", ONLY_FIELD} & set(field.split(".")):
            spans.setdefault(field, [(0, duration, value)])
    return [Track(name, "spans", spans[name]) for name in sorted(spans, key=lambda name: name == "text")]


def _figure(key: str, tracks: list[Track]) -> Figure:
    figures = import_extra("matplotlib.figure", "plot", "drawing")
    heights = [_HEIGHTS[track.style] for track in tracks]
    figure = figures.Figure(figsize=(_INCHES, sum(heights) + 0.1 * len(tracks) + 0.8), layout="constrained")
    panels = figure.subplots(len(tracks), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    end = max(track.end for track in tracks) or 1
    for panel, track in zip(panels, tracks, strict=True):
        _draw(panel, track, end)
        panel.set_ylabel(_shown(track.name), rotation=0, ha="right", va="center", parse_math=False)
        panel.tick_params(labelsize=8)
    figure.align_ylabels(panels)
    panels[0].set_title(_shown(key), loc="left", parse_math=False)
    panels[-1].set(xlim=(0, end), xlabel="seconds")
    return cast("Figure", figure)


def _shown(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _draw(panel: Axes, track: Track, end: float) -> None:
    data = track.data
    if track.style == "wave":
        starts = np.arange(0, len(data), max(1, len(data) // (2 * _INCHES * _DPI)))
        lows, highs = np.minimum.reduceat(data, starts), np.maximum.reduceat(data, starts)
        panel.fill_between(starts * track.step, lows, highs, color=_INK, linewidth=0.4)
    elif track.style == "matrix":
        shown = data[:: max(1, len(data) // (4 * _INCHES * _DPI))].T.astype(np.float32)
        extent = (0, track.end, -0.5, len(shown) - 0.5)
        panel.imshow(shown, origin="lower", aspect="auto", interpolation="nearest", cmap="magma", extent=extent)
    elif track.style == "curve":
        panel.plot((np.arange(len(data)) + 0.5) * track.step, data, color=_INK, linewidth=1, drawstyle="steps-mid")
    else:
        panel.broken_barh([(start, stop - start) for start, stop, _ in data], (0, 1), facecolors=_FILLS)
        panel.set(ylim=(0, 1), yticks=[])
        for start, stop, label in data:
            start, stop = max(start, 0), min(stop, end)
            room = int(_LETTERS * (stop - start) / end)
            if room >= min(len(label), 8):
                text = "\n".join(textwrap.wrap(_shown(label), max(room, 8), max_lines=2, placeholder="..."))
                panel.text((start + stop) / 2, 0.5, text, ha="center", va="center", fontsize=8, parse_math=False)
