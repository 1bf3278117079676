"""`key=`, `audio=`, `text=`, `speaker=` and `language=` for tars, where each names a member or an entry of its JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice

from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.members import closeness
from kaldi_shar.codecs.record import MemberRecord, Record
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.model.common_names import is_wanted_member, member_name
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import nested
from kaldi_shar.sets.source import Fields, Source, peek_items
from kaldi_shar.sets.table import repeated_key
from kaldi_shar.sets.views import Mapped
from kaldi_shar.streams.lines import as_utf8

_MEMBERS = {"text": "txt", "speaker": "speaker.txt", "language": "language.txt"}  # As we write these fields.
_SURVEYED = 200


def with_roles(source: Source, given: Mapping[str, str]) -> Source:
    """The samples with those values as members of the usual names, so that tables and every writer find them."""
    asked = {role: given[role] for role in ("key", "audio", *_MEMBERS) if role in given}
    if source.seekable:
        _check_found(source, asked)
    return (_Rekeyed if "key" in asked else _WithRoles)(source, asked)


def _member(item: Item, name: str) -> str | None:
    best = max(item.fields, key=lambda field: closeness(name, field), default="")
    return best if closeness(name, best) else None


def _text(item: Item, name: str) -> str | None:
    """The text of the member `name`, or of `MEMBER.ENTRY` in a JSON member."""
    steps = name.split(".")
    for length in range(len(steps), 0, -1):
        if member := _member(item, ".".join(steps[:length])):
            if item.fields[member].encoding not in ("json", "text") and not member.endswith(("json.gz", "txt.gz")):
                return None
            value = nested(decode_field(member, item.fields[member]), steps[length:])
            return str(value).strip(" \t\r\n") if isinstance(value, str | int | float) else None
    return None


def _check_found(source: Source, asked: Mapping[str, str]) -> None:
    """Refuse a name that none of the first samples has, which is likely a slip."""
    missing = dict(asked)
    names: dict[str, None] = {}
    for item in islice(peek_items(source.read()), _SURVEYED):
        try:
            missing = {role: name for role, name in missing.items() if _lacks(item, role, name)}
            names |= dict.fromkeys(_names_in(item))
        except DataError:
            continue  # It is reported when the sample is read.
        if not missing:
            return
    for role, name in missing.items() if names else ():
        raise UsageError(
            f"{source.name} has no {name} for {role}=; its first samples have {', '.join(list(names)[:40])}"
        )


def _lacks(item: Item, role: str, name: str) -> bool:
    return (_member(item, name) if role == "audio" else _text(item, name)) is None


def _names_in(item: Item) -> Iterator[str]:
    for field, record in item.fields.items():
        value = decode_field(field, record) if record.encoding == "json" else None
        yield from (f"{field}.{name}" for name in value) if isinstance(value, dict) else [field]


class _WithRoles(Mapped):
    def __init__(self, whole: Source, asked: Mapping[str, str]) -> None:
        super().__init__(whole)
        self._asked = asked

    def needed(self, fields: Fields) -> Fields:
        return None

    def change(self, item: Item, fields: Fields) -> Item:
        members: dict[str, Record] = dict(item.fields)
        if audio := "audio" in self._asked and _member(item, self._asked["audio"]):
            record = members.pop(audio)
            label = (name := f"recording.{member_name(audio, record).rpartition('.')[2]}"), name, record.encoding
            members[name] = MemberRecord(item.key, label, record.data, record.origin)
        origin = next((record.origin for record in item.fields.values()), "")
        for role, member in _MEMBERS.items():
            if role in self._asked and (text := _text(item, self._asked[role])) is not None:
                members[member] = MemberRecord(item.key, (member, member, "text"), as_utf8(text), origin)
        if fields is not None:
            members = {name: record for name, record in members.items() if is_wanted_member(name, fields)}
        return item._replace(fields=members)


class _Rekeyed(_WithRoles):
    """Takes each sample's key from one of its values, so a look-up must first read every sample."""

    def change(self, item: Item, fields: Fields) -> Item:
        key = _text(item, self._asked["key"])
        if not key:
            raise DataError(f"it has no {self._asked['key']} to be its key; drop key=, or skip it with p")._at(
                item.place
            )
        changed = super().change(item, fields)
        members: dict[str, Record] = {
            name: MemberRecord(key, (name, record.suffix, record.encoding), record.data, record.origin)
            for name, record in changed.fields.items()
        }
        return changed._replace(key=key, fields=members)

    def keys(self) -> Iterator[str | None]:
        return Source.keys(self) if self.seekable else self.whole.keys()

    def sorted_positions(self) -> list[int]:
        return list(Source.sorted_positions(self))

    @cached_property
    def _positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, key in enumerate(self.keys()):
            if key is not None and positions.setdefault(key, position) != position:
                raise repeated_key()._at(f"{self.name}, key {key}")
        return positions

    def shard_sizes(self) -> list[int]:
        _ = self._positions  # A copy counts its source first, and so learns of a repeated key before it writes.
        return super().shard_sizes()

    def position(self, key: str) -> int | None:
        return self._positions.get(key)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return Source.find(self, key, fields)
