"""The three ways into tars: a whole set, one table, and users' samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from kaldi_shar.codecs import members
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.policy import Codecs, check_fits, codecs_of, table_form
from kaldi_shar.codecs.record import Encoded, StoredRecord, Timing
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.codecs.wave import PendingRecord
from kaldi_shar.errors import DataError, ExistsError, KaldiSharError, UsageError
from kaldi_shar.formats.tar.writer import TarTarget, open_target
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
from kaldi_shar.model.with_cut import with_cut
from kaldi_shar.sets.sink import PartWriter, Receipt, SampleSink, Sink, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.table import TableSink
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.files import load
from kaldi_shar.streams.lines import as_utf8
from kaldi_shar.support import log
from kaldi_shar.support.closing import Kept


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


def _encode(codecs: Codecs, fields: Fields, item: Item) -> EncodedItem:
    if any(record.member for record in item.fields.values()):
        encoded = _recoded_members(item, codecs, fields)
    else:
        encoded = exported_members(export(with_cut(item, Timing()), codecs), fields)
    if fields is not None and CUT_MEMBER not in encoded:
        for field, record in item.fields.items():
            known = record.timing or item.timing(field) or Timing()
            warn_of_lost_shift(field, known.frame_shift, "add cut to --fields, which keeps it in KEY.cut.json")
    return EncodedItem(item.key, encoded)


def _recoded_members(item: Item, codecs: Codecs, fields: Fields) -> dict[str, Encoded]:
    """The members of another tar. A label that is asked for gets one, if only the cut or a JSON member had it."""
    members = members_in(item, fields)
    for label in (label for label in SUPERVISION_FIELDS if label in (fields or ())):
        if (value := item.value(label)) and not value.member:
            name = label_member(label)
            members[name] = new_member(item.key, name, as_utf8(str(value.data)), value.origin)
    encoded: dict[str, Encoded] = {}
    for name, record in members.items():
        suffix, member = _member(stored_name(item, name) or name, cast(StoredRecord, record), codecs)
        if encoded.setdefault(suffix, member) is not member:
            raise DataError(f"two fields would be stored as {suffix}; recode one with --field").at(record.place)
    return encoded


class _Samples(PartWriter):
    def __init__(self, target: TarTarget) -> None:
        self._target, self._count = target, 0

    def write(self, encoded: EncodedItem) -> None:
        self._target.put(encoded.key, encoded.fields)
        self._count += 1

    def close(self) -> Receipt:
        return Receipt(self._count)


class TarSink(Sink):
    """A whole set into tars. It is written as one part, since the target may be a stream."""

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        if spec.codec in ("kaldi", "jsonl"):
            raise UsageError(f"{spec.source}: codec={spec.codec} is for one table; use copy-feats or wav-copy")
        self._spec, self._codecs = spec, writing.codecs
        self._target = open_target(spec)
        if spec.mode != "replace" and (old := sorted(self._target.earlier_tars())):
            self._target.abort()
            held = log.examples(old, len(old))
            raise ExistsError(f"{spec.source} already has {held}; replace that with --overwrite, or write elsewhere")

    def begin(self, source: Source, fields: Fields) -> Callable[[Item], EncodedItem]:
        codecs = self._codecs
        self.encodes_in_parallel = bool(codecs.general or codecs.by_field or codecs.bits or source.decodes)
        if source.seekable and "shard-size" not in self._spec.given and source.lies_in(self._target.folder):
            self._target.keep_shards(source.shard_sizes())
        return partial(_encode, codecs, fields)

    def part(self, number: int) -> PartWriter:
        return _Samples(self._target)

    def commit(self, receipts: Sequence[Receipt]) -> int:
        self._target.close()
        return sum(receipt.items for receipt in receipts) - self._target.dropped

    def abort(self, keep_work: bool = False) -> None:
        self._target.abort()


class MemberSink(TableSink):
    def __init__(self, spec: Specifier, kind: Kind[object], method: int) -> None:
        default = {"recording": "wav", "text": "txt"}.get(kind.field or "", kind.codecs[0])
        self.form = table_form(spec, kind, method, default, "kaldi")
        self.flushes_each = spec.flush
        self._field = spec.field
        self._target = open_target(spec)

    def check_key(self, key: str) -> None:
        super().check_key(key)
        self._target.check_key(key)

    def put(self, item: Encoded) -> None:
        field, suffix = self._field, item.extension
        if field:  # A field that is named as it will be read, with its extension, does not get a second one.
            suffix = field if field.rpartition(".")[2] == suffix else f"{field}.{suffix}"
        self._target.put(item.key, {suffix: item})
        if item.timing:
            warn_of_lost_shift("the table", item.timing.frame_shift, "give frame-shift= when it goes back into shar:")

    def commit(self) -> None:
        self._target.close()
        self.dropped = self._target.dropped

    def keep(self) -> Kept | None:
        return self._target.keep()

    def abort(self) -> None:
        self._target.abort()


class MembersWriter(SampleSink):
    def __init__(self, spec: Specifier) -> None:
        self._codecs = codecs_of(spec)._replace(audio="wav")
        self._target = open_target(spec)

    def encode(self, key: str, field: str, value: Any) -> tuple[str, Encoded]:
        return members.encode(key, field, value, self._codecs)

    def write(self, key: str, fields: Mapping[str, Encoded]) -> None:
        self._target.put(key, fields)

    def close(self) -> None:
        self._target.close()

    def keep(self) -> Kept | None:
        return self._target.keep()

    def abort(self) -> None:
        self._target.abort()
