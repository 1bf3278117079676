"""Opening any format by its specifier. `registry.py` lists the formats, and each is imported on first use.

A format's module has `open_source(locations, spec, skips, reading)`. It may also have:

    recognises(path)                        whether a bare path is of this format
    open_sink(spec, writing)                to write it
    index(spec)                             for shar-index, each folder that it indexes with its number of keys
    verify(spec, deep, run)                 checks beyond reading every item
"""

from __future__ import annotations

import importlib
import os
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from kaldi_shar.codecs import tokens
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.errors import UsageError
from kaldi_shar.registry import CUTTING_OPTIONS, FORMATS
from kaldi_shar.sets.sink import Purpose, Sink, Writing
from kaldi_shar.sets.source import Reading, Source
from kaldi_shar.sets.table import Table, Wanted
from kaldi_shar.specifier import Location, Specifier, escape, is_specifier, split_locations
from kaldi_shar.support import advice, log
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from types import ModuleType

    from kaldi_shar.sets.views import selections
else:
    selections = lazy_module("kaldi_shar.sets.views.selections")

_GROUPING_FIELDS = ("speaker", "speaker.txt", "language", "gender")


@cache
def _module(name: str) -> ModuleType:
    """Cached, because on Python 3.10 each import runs a finalizer, in which Ctrl-C would be swallowed."""
    return importlib.import_module(f"{__name__}.{name}")


def provided(container: str, name: str) -> Any:
    """One of the functions above, or None if the format has none."""
    return getattr(_module(FORMATS[container].module), name, None)


def rspecifier_for(name: str) -> str:
    """`name` if it is a specifier, or else the one that suits the folder or the file."""
    if is_specifier(name):
        return name
    if not os.path.exists(name) and all(map(os.path.isdir, name.replace("::", ",").split(","))):
        raise UsageError(f"{name} names several folders, so it needs its container, as in shar:{name} or tar:{name}")
    for container, about in FORMATS.items():
        if (recognises := provided(container, "recognises")) and (found := recognises(name)):
            path = name if about.is_table else escape(name)
            return found if isinstance(found, str) else f"{container}:{path}"
    prefixes = ", ".join(f"{container}:" for container in FORMATS)
    absent = "cuts, tars, wav.scp, feats.scp, audio or Parquet"
    raise UsageError(f"{name} has no {absent}; check the path, or start it with one of {prefixes}")


def _open_one(locations: list[Location], spec: Specifier, reading: Reading, skips: Skips | None = None) -> Source:
    """Without `skips`, it is being opened again, and its faults have been told."""
    open_format = provided(spec.container, "open_source")
    if skips is None:
        with log.collecting():
            source = _open_one(locations, spec, reading, Skips(spec.permissive, spec.source))
        source.skips.count = 0
        return source
    opened: Source = open_format(locations, spec, skips, reading)
    opened.reopen = partial(_open_one, locations, spec, reading)
    return opened


def open_source(spec: Specifier, reading: Reading | None = None, skips: Skips | None = None) -> Source:
    """The set that an rspecifier names, with the views that its options ask for."""
    reading, skips = reading or Reading(), skips or Skips(spec.permissive, spec.source)
    if reading.member_fn and not spec.format.has_members:
        raise UsageError(f"{spec.source} has a fixed layout; leave out the member function or pattern")
    _check_cutting(spec)
    reading = reading._replace(in_pieces=spec.cuts_items)
    chain = [[Location(spec.name)]] if spec.format.is_table else split_locations(spec.name)
    if len(chain) == 1:
        source = _open_one(chain[0], spec, reading, skips)
    else:
        from kaldi_shar.sets.views.chain import chained

        reading = reading._replace(as_table=False, wanted=None)
        readings = [reading._replace(shards_by_set=reading.shards_by_set[at : at + 1]) for at in range(len(chain))]
        source = chained(
            spec.source, [_open_one(one, spec, own, skips) for one, own in zip(chain, readings, strict=True)]
        )
    if spec.cuts_items or spec.annotation_files:
        source = _annotated_and_cut(source, spec, reading)
    return _with_views(source, spec)


def _check_cutting(spec: Specifier) -> None:
    """Pauses can serve the items that have no supervisions. No other two ways go together."""
    ways = [option for option in CUTTING_OPTIONS.split() if getattr(spec, option.replace("-", "_"))]
    if len(ways) > 1 and (len(ways) > 2 or ways[1] != "split-at-pauses"):
        raise UsageError(f"{spec.source}: {' and '.join(ways)} are different ways to cut; keep one")
    if spec.hop and not spec.window:
        raise UsageError(f"{spec.source}: hop is the step between windows; give {advice.options(window='SECONDS')} too")
    if "max-pause" in spec.given and not (spec.group_supervisions or spec.split_at_pauses):
        raise UsageError(f"{spec.source}: max-pause is for group-supervisions and split-at-pauses; drop it")
    if spec.tier and not spec.annotation_files and not spec.format.has_annotations:
        raise UsageError(f"{spec.source}: tier is for TextGrids; name them with {advice.options(annotations='DIR')}")


def _annotated_and_cut(source: Source, spec: Specifier, reading: Reading) -> Source:
    from kaldi_shar.sets.views.timed import Timed

    source = Timed(source)
    if reading.kind and source.schema is None:
        raise UsageError(f"{spec.source} is a stream of tars, which a table cannot cut or annotate; name the files")
    if spec.annotation_files:
        from kaldi_shar.formats.annotations.files import AnnotationReader
        from kaldi_shar.formats.annotations.view import Annotated

        source = Annotated(source, spec.annotation_files, AnnotationReader(spec.tier, spec.encoding))
    if spec.cuts_items:
        from kaldi_shar.sets.views.cutting.rules import Cutting
        from kaldi_shar.sets.views.cutting.view import in_segments

        source = in_segments(source, Cutting(*(getattr(spec, option) for option in Cutting._fields)))
    return source


def _with_views(source: Source, spec: Specifier) -> Source:
    """Items are chosen by what the set holds, then changed, and then shared out and sorted."""
    if spec.keys:
        source = selections.with_keys(source, selections.KeyLists(spec.keys))
    if spec.where:
        from kaldi_shar.sets.views.filtering import where

        source = where(source, spec.where)
    if spec.resample or spec.speed or spec.channel is not None:
        from kaldi_shar.codecs.audio.changes import AudioChange
        from kaldi_shar.sets.views.audio import with_changed_audio

        source = with_changed_audio(source, AudioChange(spec.resample, spec.channel, spec.speed))
    if spec.prefix:
        from kaldi_shar.sets.views.prefix import prefixed

        source = prefixed(source, spec.prefix)
    if spec.job:
        source = selections.share(source, spec.job)
    return selections.in_key_order(source) if spec.sorted and not source.is_sorted else source


def open_table(spec: Specifier, kind: Kind[object], skips: Skips, wanted: Wanted = None) -> Table:
    """One field of the set that an rspecifier names."""
    # Any other field, and any archive, is taken to hold a spk2utt already.
    if kind is tokens.SPK2UTT and spec.field in _GROUPING_FIELDS and not spec.format.is_table:
        from kaldi_shar.sets.views.speakers import SpeakerSource

        utt2spk = open_table(spec._replace(job=None, sorted=False), tokens.TOKEN, skips)
        return Table(SpeakerSource(utt2spk, spec, skips), spec, kind, wanted)
    reading = Reading(kind=kind) if spec.has_views else Reading(kind=kind, as_table=True, wanted=wanted)
    return Table(open_source(spec, reading, skips), spec, kind, wanted)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    """The set that a wspecifier names. Open a whole set before its source, to notice what others publish meanwhile."""
    if spec.format.is_table and not writing.table:
        able = " or ".join(f"{name}:" for name, about in FORMATS.items() if about.writes and not about.is_table)
        what = "a whole set" if writing.purpose is Purpose.CREATE else "samples"
        raise UsageError(
            f"{spec.source}: {what} can go to {able}; write {spec.container}: as one table, as with copy-feats"
        )
    if spec.mode == "append" and not spec.format.appends:
        raise UsageError(f"{spec.source}: only shar: can be appended to; copy the old and the new items to a new set")
    sink: Sink = provided(spec.container, "open_sink")(spec, writing)
    return sink
