"""`key=`, `audio=`, `text=`, `speaker=` and `language=` for tars, where each names a member or an entry of its JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import islice

from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.members import match
from kaldi_shar.codecs.record import Record, StoredRecord
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.tar.naming import Label
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import nested
from kaldi_shar.model.members import MemberNames, file_ending, label_member, members_in, new_member, with_only
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.source import Fields, Source, peek_items
from kaldi_shar.sets.views.base import Mapped
from kaldi_shar.streams.lines import as_utf8

_LABELS = ("text", "speaker", "language")
_SURVEYED = 200


def with_roles(source: Source, given: Mapping[str, str]) -> Source:
    """The samples with those values as members of the usual names, so that tables and every writer find them."""
    asked = {role: given[role] for role in ("key", "audio", *_LABELS) if role in given}
    if source.seekable:
        _check_found(source, asked)
    return (_Rekeyed if "key" in asked else _WithRoles)(source, asked)


def _member(members: Mapping[str, Record], name: str) -> str | None:
    best = max(members, key=partial(match, name), default="")
    return best if match(name, best) else None


def _text(members: Mapping[str, Record], name: str) -> str | None:
    """The text of the member `name`, or of `MEMBER.ENTRY` in a JSON member."""
    steps = name.split(".")
    for length in range(len(steps), 0, -1):
        if member := _member(members, ".".join(steps[:length])):
            if members[member].encoding not in ("json", "text") and not member.endswith(("json.gz", "txt.gz")):
                return None
            value = nested(decode_field(member, members[member]), steps[length:])
            return str(value).strip(" \t\r\n") if isinstance(value, str | int | float) else None
    return None


def _check_found(source: Source, asked: Mapping[str, str]) -> None:
    """Refuse a name that none of the first samples has, which is likely a slip."""
    missing = dict(asked)
    names: dict[str, None] = {}
    for item in islice(peek_items(source.read()), _SURVEYED):
        members = members_in(item)
        try:
            missing = {role: name for role, name in missing.items() if _lacks(members, role, name)}
            names |= dict.fromkeys(_names_in(members))
        except DataError:
            continue  # It is reported when the sample is read.
        if not missing:
            return
    for role, name in missing.items() if names else ():
        raise UsageError(
            f"{source.name} has no {name} for {role}=; its first samples have {', '.join(list(names)[:40])}"
        )


def _lacks(members: Mapping[str, Record], role: str, name: str) -> bool:
    return (_member(members, name) if role == "audio" else _text(members, name)) is None


def _names_in(members: Mapping[str, Record]) -> Iterator[str]:
    for field, record in members.items():
        value = decode_field(field, record) if record.encoding == "json" else None
        yield from (f"{field}.{name}" for name in value) if isinstance(value, dict) else [field]


class _WithRoles(Mapped):
    def __init__(self, whole: Source, asked: Mapping[str, str]) -> None:
        super().__init__(whole)
        self._asked, self._names = asked, MemberNames()

    def needed(self, fields: Fields) -> Fields:
        return None

    def _key(self, item: Item, members: Mapping[str, Record]) -> str:
        return item.key

    def change(self, item: Item, fields: Fields) -> Item:
        old = members_in(item)
        key, members = self._key(item, old), {}
        audio = _member(old, self._asked["audio"]) if "audio" in self._asked else None
        for member, record in old.items():
            if isinstance(record, StoredRecord):
                name = f"recording.{file_ending(record).rpartition('.')[2]}" if member == audio else member
                label = Label(name, name if member == audio else record.suffix, record.encoding)
                members[name] = label.record(key, record.data, record.origin)
        for role in _LABELS:
            if role in self._asked and (text := _text(old, self._asked[role])) is not None:
                members[label_member(role)] = new_member(key, label_member(role), as_utf8(text), item.origin)
        return with_only(self._names.item(key, members, fields)._replace(absent=item.absent), fields)


class _Rekeyed(_WithRoles):
    """Takes each sample's key from one of its values, so a look-up must first read every sample."""

    def _key(self, item: Item, members: Mapping[str, Record]) -> str:
        if key := _text(members, self._asked["key"]):
            return key
        raise DataError(f"it has no {self._asked['key']} to be its key; drop key=, or skip it with p").at(item.place)

    def keys(self) -> Iterator[str | None]:
        return Source.keys(self) if self.seekable else self.whole.keys()

    def sorted_positions(self) -> list[int]:
        return list(Source.sorted_positions(self))

    @cached_property
    def _positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, key in enumerate(self.keys()):
            if key is not None and positions.setdefault(key, position) != position:
                raise repeated_key().at(f"{self.name}, key {key}")
        return positions

    def shard_sizes(self) -> list[int]:
        _ = self._positions  # A copy counts its source first, and so learns of a repeated key before it writes.
        return super().shard_sizes()

    def position(self, key: str) -> int | None:
        return self._positions.get(key)

    def find(self, key: str, fields: Fields = None) -> Item | None:
        return Source.find(self, key, fields)
