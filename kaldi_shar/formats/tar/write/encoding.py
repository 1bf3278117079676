"""Items as the members of tars: those of a whole set, of one table, or of users' values."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import closing
from functools import cached_property
from typing import cast

from kaldi_shar.codecs import members
from kaldi_shar.codecs.audio.wave import PendingRecord
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.policy import Codecs, check_fits, table_form
from kaldi_shar.codecs.record import Encoded, Form, StoredRecord, Timing
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.read import join
from kaldi_shar.model.edits.dependence import Change
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.export import export
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS
from kaldi_shar.model.members import (
    CUT_MEMBER,
    exported_members,
    file_ending,
    label_member,
    members_in,
    new_member,
    stored_name,
)
from kaldi_shar.model.timing import warn_of_lost_shift
from kaldi_shar.sets.sink import TableValues, table_record
from kaldi_shar.sets.source import Fields, Reading
from kaldi_shar.specifier import Specifier, split_locations
from kaldi_shar.streams.lines import as_utf8
from kaldi_shar.streams.spans import load
from kaldi_shar.support.skips import Skips

_FOR_WENET = ("flac", "mp3", "m4a", "ogg", "opus", "wav", "wma")  # Its reader takes any other audio for plain bytes.


def _member(field: str, record: StoredRecord, codecs: Codecs) -> tuple[str, Encoded]:
    """A member of another tar, under its suffix. It stays as it is unless a codec is named for it."""
    suffix, kind = file_ending(record), kind_of(record)
    if kind is None and (named := codecs.named_for(field, record.member)):
        check_fits(field, named, ("jsonl",))
    try:
        is_new = isinstance(record, PendingRecord)
        if kind and ((form := codecs.form(field, kind, record)).named or form.bits or is_new):
            encoded = kind.convert(record, form)
            suffix = "".join(suffix.rpartition(".")[:2]) + encoded.extension
        else:
            encoded = Encoded(record.key, suffix.rpartition(".")[2], (record.data,))
        return suffix, encoded._replace(parts=tuple(map(load, encoded.parts)))
    except KaldiSharError as error:
        raise error.at(record.place) from None


def encode_item(codecs: Codecs, fields: Fields, item: Item) -> EncodedItem:
    if any(record.member for record in item.fields.values()):
        encoded = _recoded_members(item, codecs, fields)
    else:
        encoded = exported_members(export(with_cut(item, Timing()), codecs._replace(readable=_FOR_WENET)), fields)
    if fields is not None and CUT_MEMBER not in encoded:
        for field, record in item.fields.items():
            known = record.timing or item.timing(field) or Timing()
            warn_of_lost_shift(field, known.frame_shift, "add cut to --fields, which keeps it in KEY.cut.json")
    return EncodedItem(item.key, encoded)


def _recoded_members(item: Item, codecs: Codecs, fields: Fields) -> dict[str, Encoded]:
    """The members of another tar. A label that is asked for gets one, if only the cut or a JSON member had it."""
    found = members_in(item, fields)
    for label in (label for label in SUPERVISION_FIELDS if label in (fields or ())):
        if (value := item.value(label)) and not value.member:
            name = label_member(label)
            found[name] = new_member(item.key, name, as_utf8(str(value.data)), value.origin)
    encoded: dict[str, Encoded] = {}
    for name, record in found.items():
        suffix, member = _member(stored_name(item, name) or name, cast(StoredRecord, record), codecs)
        if encoded.setdefault(suffix, member) is not member:
            raise DataError(f"two fields would be stored as {suffix}; recode one with --field").at(record.place)
    return encoded


def form_of_table(spec: Specifier, table: TableValues) -> Form:
    default = {"recording": "wav", "text": "txt"}.get(table.kind.field or "", table.kind.codecs[0])
    return table_form(spec, table.kind, table.method, default, "kaldi")


def encode_table_value(kind: Kind[object], form: Form, field: str | None, item: Item) -> EncodedItem:
    encoded = kind.convert(table_record(item), form)
    suffix = encoded.extension
    if field:  # A field that is named as it will be read, with its extension, does not get a second one.
        suffix = field if field.rpartition(".")[2] == suffix else f"{field}.{suffix}"
    if encoded.timing:
        warn_of_lost_shift("the table", encoded.timing.frame_shift, "give frame-shift= when it goes back into shar:")
    return EncodedItem(item.key, {suffix: encoded})


class Base:
    """The tars that a column is added to. They are opened only if the column brings a recording."""

    def __init__(self, spec: Specifier) -> None:
        self._spec = spec

    @cached_property
    def _dependents(self) -> set[str]:
        from kaldi_shar.sets.views.dependents import Dependents

        spec = self._spec
        *locations, _ = split_locations(spec.name)[0]
        if not locations:
            return set()
        with closing(join.open_source(locations, spec, Skips(True, spec.name, quiet=True), Reading())) as source:
            return Dependents(source).surveyed(Change.TIMES)

    def check_audio_may_change(self, fields: Collection[str]) -> None:
        if stale := sorted(
            name for name in self._dependents if name not in {field.partition(".")[0] for field in fields}
        ):
            raise UsageError(
                f"a new recording could make {', '.join(stale)} false, which a column cannot drop from its base; "
                "give the audio another name, or copy the tars into a shar: set and replace it there"
            )


def encode_values(codecs: Codecs, split: str, base: Base, item: Item) -> EncodedItem:
    if "recording" in item.fields:
        base.check_audio_may_change(item.fields)
    encoded: dict[str, Encoded] = {}
    for field in item.fields:
        try:
            suffix, member = members.encode(item.key, field, item.payload(field).data, codecs)
            naming.check_suffix(suffix, split)
            if encoded.setdefault(suffix, member) is not member:
                raise UsageError(f"another field is also stored as {suffix}; rename one")
        except KaldiSharError as error:
            raise error.at(f"{item.place}, field {field}") from None
    return EncodedItem(item.key, encoded)
