"""The view that puts a prefix before each key."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar, cast

from kaldi_shar.codecs.record import DeferredRecord, Field, Manifest, Record
from kaldi_shar.model import manifests
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import CutLine, Supervision
from kaldi_shar.model.side_tables import SideTables, with_prefixed_recordings
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.views.base import Mapped

_Field = TypeVar("_Field", bound=Field)
_Part = TypeVar("_Part", CutLine, Supervision, Manifest)


def prefixed(source: Source, prefix: str) -> Source:
    """The same items, with `prefix` before each key and each id of a supervision or a recording."""
    return _Prefixed(source, prefix)


class _Prefixed(Mapped):
    def __init__(self, whole: Source, prefix: str) -> None:
        super().__init__(whole)
        self._prefix, self.has_lines = prefix, whole.has_lines

    def side_tables(self) -> SideTables:
        return with_prefixed_recordings(self.whole.side_tables(), self._prefix)

    def recording_files(self) -> Iterable[tuple[str, str]]:
        return ((self._prefix + name, path) for name, path in self.whole.recording_files())

    def position(self, key: str) -> int | None:
        return self.whole.position(key.removeprefix(self._prefix)) if key.startswith(self._prefix) else None

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return super().find(key.removeprefix(self._prefix), fields) if key.startswith(self._prefix) else None

    def keys(self) -> Iterator[str | None]:
        return (None if key is None else self._prefix + key for key in self.whole.keys())  # noqa: SIM118

    def change(self, item: Item, fields: Fields) -> Item:
        prefix, key = self._prefix, self._prefix + item.key
        records = {field: with_key(key, record) for field, record in item.fields.items()}
        cut = _prefixed_cut(prefix, item.cut) if item.cut else None
        stored = {field: _with_prefixed_ids(prefix, manifest) for field, manifest in item.manifests.items()}
        return item._replace(key=key, fields=records, cut=cut, manifests=stored)


def with_key(key: str, record: _Field) -> _Field:
    renamed = copy.copy(record)
    renamed.key = key
    if isinstance(renamed, DeferredRecord):
        renamed.load = partial(_loaded_with_key, key, renamed.load)
    return renamed


def _loaded_with_key(key: str, load: Callable[[], Record]) -> Record:
    return with_key(key, load())


def _with_prefixed_ids(prefix: str, part: _Part) -> _Part:
    ids = {name: f"{prefix}{part.get(name)}" for name in ("id", "recording_id") if part.get(name) is not None}
    return cast(_Part, {**part, **ids})


def _prefixed_cut(prefix: str, line: CutLine) -> CutLine:
    """Recordings get the prefix too, since their ids may clash between two corpora just as keys do."""
    cut = _with_prefixed_ids(prefix, line)
    cut["supervisions"] = [_with_prefixed_ids(prefix, supervision) for supervision in line["supervisions"]]
    for field, manifest in manifests.data_fields(line).items():
        manifests.set_entry(cut, field, _with_prefixed_ids(prefix, manifest))
    return cut
