"""Finding the fields of a set that depend on its audio, whatever their names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import cast

from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.model import manifests
from kaldi_shar.model.dependence import NEVER, Change, by_manifest, by_sizes, has_times
from kaldi_shar.model.item import Item
from kaldi_shar.sets.columns import Row, small_value
from kaldi_shar.sets.source import Source
from kaldi_shar.sets.views import below_selections

_SURVEYED = 32


def _names(item: Item) -> Iterator[str]:
    """Its fields, and the values in its cut."""
    cut = item.cut or {}
    names = (*item.fields, *manifests.data_fields(cut), *(cut.get("custom") or ()))
    return (name for name in dict.fromkeys(names) if name not in ("recording", manifests.SUPERVISIONS))


def _evidence(item: Item, name: str) -> int | tuple[int, ...]:
    """The least Change that makes this value false if that is plain, or else its shape."""
    if manifest := item.manifest(name):
        return by_manifest(manifest) or manifests.shape_of(manifest) or NEVER
    record = item.fields.get(name)
    if record and isinstance(kind := kind_of(record), Array):
        return Change.SAMPLES if name.partition(".")[0] == "features" else kind.describe(record).shape or NEVER
    value = small_value(name, record) if record else manifests.entry(item.cut or {}, name)
    if has_times(value):
        return Change.TIMES
    return (len(value),) if isinstance(value, list) else NEVER


class Dependents:
    """Judges each field from the first items of a set. One that those lack, or one of a stream, is judged by item."""

    def __init__(self, source: Source) -> None:
        self._known: dict[str, int] = {}  # For each field, the least Change that makes it false.
        if source.seekable:
            self._survey(below_selections(source))

    def _survey(self, source: Source) -> None:
        fields = None if source.schema is None else [field for field in source.schema if field != "recording"]
        sizes: dict[str, list[tuple[tuple[int, ...], float]]] = {}
        for position, item in islice(source.read(None, fields), _SURVEYED):
            with suppress(*manifests.MALFORMED):  # The fault is told when the real work meets it.
                for name in _names(item) if isinstance(item, Item) else ():
                    self._note(name, Row(cast(Item, item), source, position), sizes)
        for name, found in sizes.items():
            self._known[name] = min(by_sizes(found), self._known.get(name, NEVER))

    def _note(self, name: str, row: Row, sizes: dict[str, list[tuple[tuple[int, ...], float]]]) -> None:
        evidence = _evidence(row.item, name)
        if isinstance(evidence, int):
            self._known[name] = min(evidence, self._known.get(name, NEVER))
        elif evidence[0] and (seconds := row.duration()):
            sizes.setdefault(name, []).append((evidence, float(seconds)))

    def surveyed(self, change: Change) -> set[str]:
        """The fields of the first items that this change makes false."""
        return {name for name, least in self._known.items() if least <= change}

    def made_false(self, item: Item, change: Change) -> set[str]:
        """The item's values that this change makes false."""
        return {name for name in _names(item) if (self._known.get(name) or _judged(item, name)) <= change}


def _judged(item: Item, name: str) -> int:
    evidence = _evidence(item, name)
    if isinstance(evidence, int):
        return evidence
    seconds = Row(item).duration()
    return by_sizes([(evidence, float(seconds))]) if seconds else NEVER
