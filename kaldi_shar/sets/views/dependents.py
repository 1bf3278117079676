"""Finding the fields of a set that depend on its audio, whatever their names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import cast

from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.extensions import is_video
from kaldi_shar.codecs.record import DEFERRED, Manifest
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.features.quality import Quality
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.dependence import NEVER, Change, by_manifest, by_sizes, has_times
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import SUPERVISIONS, CutLine, Supervision
from kaldi_shar.sets.named_values import Row, small_value
from kaldi_shar.sets.source import Entries, Fault, Source
from kaldi_shar.sets.views.base import below_selections

_SURVEYED = 32
_HELD = 8  # The items that are read ahead, with their payloads, to judge a field that is new.
_KEPT_IN_STEP = ("recording", SUPERVISIONS)  # These change with the audio.
_OF_SUPERVISION = "supervisions.custom."  # Before the name of a value in a supervision's `custom`.

Evidence = int | tuple[int, ...]  # The least Change that makes a value false if that is plain, or else its shape.


def _names(item: Item) -> Iterator[str]:
    """Its fields, and the values in its cut and its supervisions."""
    cut = cut_in(item)
    names = [*item.fields, *manifests.data_fields(cut), *cut.get("custom", ())]
    names += [_OF_SUPERVISION + name for one in cut["supervisions"] for name in one.get("custom") or ()]
    return (name for name in dict.fromkeys(names) if name not in _KEPT_IN_STEP)


def _holders(cut: CutLine, name: str) -> list[tuple[CutLine | Supervision, str]]:
    """The cut or the supervisions that have a value, each with its name there."""
    own = name.removeprefix(_OF_SUPERVISION)
    holders: Sequence[CutLine | Supervision] = [cut] if own == name else cut["supervisions"]
    return [(holder, own) for holder in holders if manifests.entry(holder, own) is not None]


def remove_value(cut: CutLine, name: str) -> bool:
    """Take a value that `made_false` has named out of an editable cut. Returns whether it was there."""
    holders = _holders(cut, name)
    for holder, own in holders:
        manifests.set_entry(holder, own, None)
    return bool(holders)


def _of_json(value: object, row: Row) -> Evidence:
    if not isinstance(value, list | dict):
        return NEVER
    if has_times(value, str(row.value("text") or ""), row.seconds()):
        return Change.TIMES
    return (len(value),) if isinstance(value, list) else NEVER


def _of_manifest(manifest: Manifest) -> Evidence:
    return by_manifest(manifest) or manifests.shape_of(manifest) or NEVER


def _evidence(row: Row, name: str) -> Iterator[tuple[Evidence, float | None]]:
    """For each value of this name, also the seconds of its supervision if it has one."""
    item = row.item
    if name in Quality._fields and {*Quality._fields} <= {*_names(item)}:  # One such name alone may mean anything.
        yield Change.SAMPLES, None
    elif manifest := item.manifest(name):
        yield _of_manifest(manifest), None
    elif (record := item.fields.get(name)) is None:
        for holder, own in _holders(item.cut, name) if item.cut else ():
            value, seconds = manifests.entry(holder, own), None if holder is item.cut else holder["duration"]
            yield _of_manifest(cast(Manifest, value)) if manifests.type_of(value) else _of_json(value, row), seconds
    elif is_video(record.suffix):
        yield Change.TIMES, None
    elif isinstance(kind := kind_of(record), Array) and record.encoding != DEFERRED:
        yield Change.SAMPLES if name == "features" else kind.describe(record).shape or NEVER, None
    else:
        yield _of_json(small_value(name, record), row), None


def _judged(entries: Iterable[tuple[int, Item | Fault]], source: Source | None = None) -> dict[str, int]:
    """For each value that these items have, the least Change that makes it false."""
    least: dict[str, int] = {}
    sizes: dict[str, list[tuple[tuple[int, ...], float]]] = {}
    for position, item in entries:
        if not isinstance(item, Item):
            continue
        for name in _names(item):
            with suppress(KaldiSharError):  # The fault is told when the real work meets it.
                row = Row(item, source, position)
                for evidence, own_seconds in _evidence(row, name):
                    if isinstance(evidence, int):
                        least[name] = min(evidence, least.get(name, NEVER))
                    elif all(evidence) and (seconds := own_seconds or row.seconds()):
                        sizes.setdefault(name, []).append((evidence, float(seconds)))
    return least | {name: min(by_sizes(found), least.get(name, NEVER)) for name, found in sizes.items()}


class Dependents:
    """Judges each field once, from the first items that have it."""

    def __init__(self, source: Source) -> None:
        self._known: dict[str, int] = {}
        if source.seekable:
            source = below_selections(source)
            fields = None if source.schema is None else [field for field in source.schema if field != "recording"]
            entries = islice(source.read(None, fields), _SURVEYED)
            self._known = _judged(entries, source)

    def _has_new_field(self, item: Item) -> bool:
        return any(name not in self._known for name in _names(item))

    def judging(self, entries: Entries) -> Entries:
        """The same entries. A few are read ahead at a field that the first items lack, as any is new in a stream."""
        entries = iter(entries)
        for entry in entries:
            held = [entry]
            if isinstance(entry[1], Item) and self._has_new_field(entry[1]):
                held += islice(entries, _HELD - 1)
                self._known = _judged(held) | self._known
            yield from held

    def names(self) -> list[str]:
        """The fields that have been judged."""
        return list(self._known)

    def surveyed(self, change: Change) -> set[str]:
        """The fields of the first items that this change makes false."""
        return {name for name, least in self._known.items() if least <= change}

    def made_false(self, item: Item, change: Change) -> set[str]:
        """The item's values that this change makes false."""
        names = set(_names(item))
        known = self._known if names <= self._known.keys() else _judged([(0, item)]) | self._known
        return {name for name in names if known.get(name, NEVER) <= change}
