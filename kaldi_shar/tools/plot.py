"""A picture of one item, with each of its fields on the same time axis."""

from __future__ import annotations

import io
import os
import textwrap
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from kaldi_shar.errors import DataError, MissingKeyError, UsageError, located
from kaldi_shar.streams.output import open_output
from kaldi_shar.support import log
from kaldi_shar.support.lazy import import_extra, np
from kaldi_shar.tools.looking import looking_at
from kaldi_shar.tools.tracks import Frames, Sound, Track, tracks_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_FORMATS = ("png", "svg", "pdf")
_INCHES, _DPI = 9, 100
_LETTERS = 120  # About as many as fit across the axis.
_HEIGHTS = {"wave": 1.1, "matrix": 1.8, "curve": 0.7, "spans": 0.4}  # In inches.
_INK, _FILLS = "#2b5d8c", ("#dbe7f3", "#b3cde6")
_MOST_CHANNELS = 8


class _Panel(NamedTuple):
    """`data` is an array with a row for each `step` seconds, or a list of labels."""

    name: str
    style: str
    data: Any
    end: float
    step: float = 0.0


def plot(source: str, key: str, picture: str, frame_shift: float) -> list[str]:
    """Returns the names of the panels."""
    form = "png" if picture == "-" else os.path.splitext(picture)[1][1:].lower()
    if form not in _FORMATS:
        raise UsageError(f"cannot tell the format of {picture}; end its name in .png, .svg or .pdf")
    tracks = _panels(source, key, frame_shift)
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


def _panels(name: str, key: str, frame_shift: float) -> list[_Panel]:
    with looking_at(name) as (spec, source, fields):
        item = source.find(key, fields)
        if item is None:
            raise MissingKeyError(f"{spec.source} has no key {key}; list its keys with shar-info --keys")
        tracks, _, left_out = tracks_of(item, fields, frame_shift)
        for field, shape in left_out.items():
            log.info(f"Left out {field}, whose shape {shape} does not run along time; see --frame-shift")
        with located(item.place):
            return [panel for track in tracks for panel in _panels_of(track)]


def _panels_of(track: Track) -> Iterator[_Panel]:
    if isinstance(track, Sound):
        channels = track.samples(0, track.info.samples).normalized().T
        for number, channel in enumerate(channels[:_MOST_CHANNELS]):
            name = track.name if len(channels) == 1 else f"{track.name} {number}"
            yield _Panel(name, "wave", channel, track.end, 1 / track.info.rate)
    elif isinstance(track, Frames):
        style = "matrix" if len(track.shape) == 2 else "curve"
        yield _Panel(track.name, style, track.rows(0, track.shape[0]), track.end, track.step)
    else:
        yield _Panel(track.name, "spans", track.labels, track.end)


def _figure(key: str, tracks: list[_Panel]) -> Figure:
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


def _draw(panel: Axes, track: _Panel, end: float) -> None:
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
