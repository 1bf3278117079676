"""Which field of a set a table reads."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from kaldi_shar.codecs import tokens
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS, encoding_of, is_video
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.members import family, match
from kaldi_shar.codecs.record import Record, StoredRecord
from kaldi_shar.codecs.typed import for_kind, kind_of
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS
from kaldi_shar.model.members import members_in, stored_name
from kaldi_shar.sets.samples import is_in_cuts
from kaldi_shar.sets.source import Fields, Source, peek_items
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.zipped import unzip

_SURVEYED = 64  # Samples of a tar that the choice is made from.


class DeclaredField:
    """In a source that declares its fields: the one named, or the type's usual one, or the only one of that type."""

    def __init__(self, source: Source, spec: Specifier, kind: Kind[object]) -> None:
        self._source, self._kind = source, kind
        self._name = self._choose(spec.field)
        self.fields: Fields = [self._name]

    def _choose(self, named: str | None) -> str:
        source, kind, stored = self._source, self._kind, self._source.schema or {}
        field = named or kind.field
        if field and (field in stored or is_in_cuts(source, field)):
            return field
        is_meant = named or field in source.withheld  # No other field may then stand in for it.
        fitting = [] if is_meant else [name for name in stored if self._is_of_kind(name)]
        if not is_meant and kind in (tokens.TOKEN, tokens.TOKEN_VECTOR):
            fitting += [name for name in SUPERVISION_FIELDS if name not in fitting and is_in_cuts(source, name)]
        if len(fitting) > 1:
            raise UsageError(f"{source.name} has several fields of this type; choose with field=: {', '.join(fitting)}")
        if fitting or not source.count():
            return fitting[0] if fitting else field or ""
        first = next(peek_items(source.read(None, ())), None)
        choices = dict.fromkeys([*stored, *(name for name in SUPERVISION_FIELDS if first and first.has(name))])
        what = f"no field {field}" if is_meant else f"no field that holds {kind.noun}"
        advice = source.advice_on_absent(field or "") or "name one with field="
        raise UsageError(f"{source.name} has {what}; its fields are: {', '.join(choices) or 'none'}; {advice}")

    def _is_of_kind(self, field: str) -> bool:
        """Whether the field's first value is of the table's type."""
        kind, items = self._kind, peek_items(self._source.read(None, [field]))
        try:
            record = next((item.value(field) for item in items if field in item.fields), None)
            if record is None or record.is_json != (kind.codecs == ("jsonl",)):
                return False
            if record.is_json:
                kind.decode(for_kind(record, kind))
                return True
            found = kind_of(record)
            if not (isinstance(found, Array) and isinstance(kind, Array)):
                return found is kind is WAVE
            shape, dtype = found.describe(record)
            return (len(shape), "f" in dtype) == (kind.ndim, "f" in str(kind.dtype))
        except DataError:
            return False

    def prepare(self) -> None:
        pass

    def has(self, item: Item) -> bool:
        return item.has(self._name)

    def record(self, item: Item) -> Record | None:
        record = item.value(self._name)
        if record:
            record = for_kind(record, self._kind)
            record.timing = item.timing(self._name)
        return record

    def finish(self) -> None:
        pass


class DiscoveredField:
    """In tars, which declare no fields. Each member is judged when it first shows."""

    fields: Fields = None

    def __init__(self, source: Source, spec: Specifier, kind: Kind[object]) -> None:
        self._source, self._spec, self._kind = source, spec, kind
        self._ranks: dict[str, tuple[int, ...]] = {}
        self._names: list[str] = []  # The chosen field, under each codec that it comes in.
        self._used: str | None = None
        self._last: tuple[set[str], str | None] = set(), None  # The latest sample's fields, and the one picked.
        self._surveyed = not source.seekable

    def _rank(self, field: str, record: Record) -> tuple[int, ...]:
        """How likely the field is the one meant, as a sort key. It is empty for one that cannot be."""
        kind, named = self._kind, self._spec.field
        encoding = encoding_of(record.suffix.removesuffix(".gz"))
        fits = encoding in kind.encodings or (encoding == "kaldi" and kind.encodings != ("audio",))
        closeness = match(named, field) if named else 0
        if not (closeness if named else fits):
            return (0,) if self._serves_as_audio(field) else ()
        usual = bool(kind.field and match(kind.field, field)) or (kind.field, field) == ("text", "txt")
        return closeness, fits, usual, fits and (encoding == "audio" or self._decodes(record)), encoding != "json"

    def _serves_as_audio(self, field: str) -> bool:
        """The sound of a video is read from a sample that has no other audio."""
        return self._kind is WAVE and not self._spec.field and is_video(field)

    def _decodes(self, record: Record) -> bool:
        try:
            self._kind.decode(self._framed(record))
        except DataError:
            return False
        return True

    def _framed(self, record: Record) -> Record:
        if record.encoding not in ("kaldi", "bytes"):
            return record
        try:
            data = unzip(load(record.data)) if record.suffix.endswith(".gz") else record.data
            return StoredRecord(
                record.key, *self._kind.frame_member(record.suffix.removesuffix(".gz"), data), record.origin
            )
        except KaldiSharError as error:
            raise error.at(record.place) from None

    def _rank_new_fields(self, members: Mapping[str, Record]) -> bool:
        """True if the item has a field that we had not met."""
        if members.keys() <= self._ranks.keys():
            return False
        for field, record in members.items():
            if field not in self._ranks:
                self._ranks[field] = self._rank(field, record)
        return True

    def _choose_best(self) -> None:
        best = max(self._ranks.values(), default=())
        families = {family(field) for field, rank in self._ranks.items() if rank == best and rank}
        if len(families | {self._used} - {None}) > 1:
            raise self._error(f"several fields could be {self._kind.noun}")
        self._names = [field for field in self._ranks if family(field) in families]

    def prepare(self) -> None:
        """Choose from the first samples of the whole source, so that every job and every look-up chooses the same."""
        if self._surveyed:
            return
        items = peek_items(self._source.read())
        for item in islice(items, _SURVEYED):
            self._rank_new_fields(self._members(item))
        while not any(self._ranks.values()) and (later := next(items, None)):
            self._rank_new_fields(self._members(later))
        self.finish()
        self._choose_best()
        self._surveyed = True

    def _members(self, item: Item) -> dict[str, Record]:
        return members_in(item, [self._spec.field or ""])

    def _pick(self, key: str, members: Mapping[str, Record]) -> str | None:
        names, field = self._last
        if members.keys() != names:  # Most samples have the same members as the one before.
            field = self._pick_anew(key, members)
            self._last = set(members), field
        return field

    def _pick_anew(self, key: str, members: Mapping[str, Record]) -> str | None:
        if self._rank_new_fields(members):
            self._choose_best()
        found = [field for field in self._names if field in members]
        if len(found) > 1:
            if self._spec.field not in found:
                raise self._error(f"the key {key} has both {found[0]} and {found[1]}")
            return self._spec.field
        if not found:
            return next(filter(self._serves_as_audio, members), None)
        self._used = self._used or family(found[0])
        return found[0]

    def has(self, item: Item) -> bool:
        return self._pick(item.key, self._members(item)) is not None

    def record(self, item: Item) -> Record | None:
        members = self._members(item)
        if (member := self._pick(item.key, members)) is None:
            return None
        record = members[member]
        if item.cut and record.encoding in ARRAY_ENCODINGS:
            record.timing = item.timing(stored_name(item, member) or "")
        return self._framed(record)

    def finish(self) -> None:
        if self._ranks and not any(self._ranks.values()):
            named = self._spec.field
            raise self._error(f"there is no field {named}" if named else f"no field holds {self._kind.noun}")

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self._spec.source}: {problem}; give field= one of {', '.join(sorted(self._ranks)[:20])}")
