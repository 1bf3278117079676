"""The view that resamples audio, takes one channel of it, or plays it at another speed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio_changes import AudioChange, ChangedAudio, changed_info
from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.extensions import encoding_of, is_video
from kaldi_shar.codecs.record import DEFERRED, VALUE, AudioInfo, MemberRecord, Record
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.codecs.wave import WAVE
from kaldi_shar.errors import UsageError
from kaldi_shar.model import lhotse_storage, manifests, timing
from kaldi_shar.model.changed_cut import ChangedCut, changed_cut, speed_prefix, supervision_at_speed
from kaldi_shar.model.common_names import CUT_MEMBER, cut_in_members, is_wanted_member, member_name
from kaldi_shar.model.dependence import Change
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS, Manifest
from kaldi_shar.model.side_tables import SideTables, at_another_speed
from kaldi_shar.sets.dependents import Dependents, remove_value
from kaldi_shar.sets.renaming import prefixed
from kaldi_shar.sets.source import Entries, Fields, Source, peek_items
from kaldi_shar.sets.views import Mapped
from kaldi_shar.support import log


def with_changed_audio(source: Source, change: AudioChange) -> Source:
    """The same items with their audio resampled, mixed or played at another speed."""
    prefix = speed_prefix(change.speed)
    if not prefix and change.resample is None and change.channel is None:
        return source
    view = _AudioView(source, change)
    return prefixed(view, prefix) if prefix else view


class _AudioView(Mapped):
    def __init__(self, whole: Source, change: AudioChange) -> None:
        super().__init__(whole)
        self.decodes = True
        self._change, self._prefix = change, speed_prefix(change.speed)
        self._warned: set[str] = set()
        self._extent = Change.TIMES if self._prefix else Change.SAMPLES
        self._dependents = Dependents(whole)
        self._at_risk = {"features", *self._dependents.surveyed(self._extent)}
        self._stale = set(self._at_risk) if self._prefix else set()  # The fields that every item loses.
        if whole.schema is not None:
            self._survey([field for field, holds in whole.schema.items() if holds == "payload"])
            self.withheld = self._stale
            self.schema = {field: holds for field, holds in whole.schema.items() if field not in self._stale}

    def _survey(self, payloads: list[str]) -> None:
        """Learn from the first item whether there is audio and whether it changes, since a schema cannot say."""
        if payloads == ["recording"] or not self.seekable:
            return
        item = next(peek_items(self.whole.read(range(min(self.count(), 1)))), None)
        if item is None:
            return
        described = {**manifests.data_fields(item.cut or {}), **item.manifests}
        types = [manifests.type_of(manifest) for manifest in described.values()]
        if "recording" not in (*payloads, *types) and not any(map(_is_audio, item.fields.values())):
            raise UsageError(f"{self.name} has no audio for resample=, channel= or speed= to change; drop the option")
        if item.cut:  # With no channel=, which this one item might lack under the p option.
            with manifests.checking(item.place):
                if "recording" in changed_cut(item.cut, item.manifests, self._change._replace(channel=None)).audio:
                    self._stale |= self._dependents.made_false(item, self._extent)

    def state(self) -> str:
        return f"{self.whole.state()} {tuple(self._change)}"

    def side_tables(self) -> SideTables:
        tables = self.whole.side_tables()
        return at_another_speed(tables, self._prefix) if self._prefix else tables

    def advice_on_absent(self, field: str) -> str | None:
        if field in self._stale:
            return f"the change to the audio makes {field} false, so compute that anew from the changed audio"
        return self.whole.advice_on_absent(field)

    def needed(self, fields: Fields) -> Fields:
        """Read the recording with the features: they go stale only if the change alters that recording."""
        if fields is None:
            return None
        if self.schema is None:
            return None if any(is_wanted_member(name, fields) for name in self._at_risk) else fields
        return {*fields, "recording"} if "recording" in self.schema and self._at_risk.intersection(fields) else fields

    def changed(self, entries: Entries, fields: Fields) -> Entries:
        return super().changed(self._dependents.judging(entries), fields)

    def change(self, item: Item, fields: Fields) -> Item:
        with manifests.checking(item.place):
            item = self._with_cut(item, fields) if item.cut else self._without_cut(item, fields)
            records = {
                field: self._label_at_speed(item, field, record) if self._prefix else record
                for field, record in item.fields.items()
                if fields is None or field in fields or (item.by_member and is_wanted_member(field, fields))
            }
        return item._replace(fields=records)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warn_once(f"{self.name}: {text}")

    def _warn_of_losses(self, changed: ChangedCut | None, lost: Collection[str]) -> None:
        for field in sorted(lost):
            self._warn(f"{field} is left out where the change to the audio makes it false; compute it anew")
        if changed and changed.lost_supervisions:
            self._warn("supervisions of the other channels are left out; channel=mix keeps them all")

    def _with_cut(self, item: Item, fields: Fields) -> Item:
        line = item.cut or {}
        changed = changed_cut(line, item.manifests, self._change)
        stale = changed.stale_fields | self._stale
        if self._prefix or "recording" in changed.audio:
            stale |= self._dependents.made_false(item, self._extent)
        if "features" in stale:
            timing.unclip(changed.cut)
        present = {field for field in stale if field in item.fields or manifests.entry(line, field) is not None}
        present |= {field for field in stale if remove_value(changed.cut, field)}
        self._warn_of_losses(changed, [field for field in present if fields is None or field in fields])

        records = {field: record for field, record in item.fields.items() if field not in stale}
        for field, record in records.items():
            if field not in changed.audio and not item.manifest(field) and _is_audio(record):
                records[field] = _changed_field(item, field, self._change)
        for field, change in changed.audio.items():
            if field in records:
                records[field] = _changed_field(item, field, change)
            elif (fields is None or field in fields) and lhotse_storage.lies_outside(manifests.entry(line, field)):
                # The cut of a set points at this file, and the changed cut no longer can.
                outside = lhotse_storage.Storage(from_set=True).deferred(line, field, item.origin)
                records[field] = _changed_field(item._replace(fields={field: outside}), field, change)
        gone = stale | changed.audio.keys()
        stored = {field: manifest for field, manifest in item.manifests.items() if field not in gone}
        return item._replace(fields=records, cut=changed.cut, manifests=stored)

    def _without_cut(self, item: Item, fields: Fields) -> Item:
        """A table's value, or the members of a tar. One of those may hold a cut, which says what the others are."""
        line = cut_in_members(item)
        changed = changed_cut(line, {}, self._change) if line else None
        stale = self._stale | (changed.stale_fields if changed else set())
        if len(item.fields) > 1 or self._prefix:
            dependent = self._dependents.made_false(item, self._extent)
            stale |= dependent if dependent and self._alters_audio(item) else set()
        records, lost = {}, []
        for field, record in item.fields.items():
            name = _member_stem(item, field)
            _check_sound_can_change(item, field)
            if _is_audio(record):
                change = changed.audio.get(name or "recording") if changed else self._change
                records[field] = _changed_field(item, field, change) if change else record
            elif name in stale or field in stale:
                lost.append(field)
            elif changed and field == CUT_MEMBER:
                records[field] = _with_value(record, changed.cut)
            else:
                records[field] = record
        self._warn_of_losses(changed, [field for field in lost if fields is None or is_wanted_member(field, fields)])
        if changed and changed.lost_supervisions:
            _renew_labels(records, changed.cut)
        return item._replace(fields=records)

    def _alters_audio(self, item: Item) -> bool:
        infos = (WAVE.describe(record) for record in item.fields.values() if _is_audio(record))
        return bool(self._prefix) or any(
            info != changed_info(info, self._change._replace(channel=None))
            or (info.channels > 1 and self._change.channel is not None)
            for info in infos
        )

    def _label_at_speed(self, item: Item, field: str, record: Record) -> Record:
        """A speaker or supervisions that are stored as a field follow those in the cut."""
        name = _member_stem(item, field)
        if name not in ("speaker", SUPERVISIONS) or kind_of(record) or record.encoding in (DEFERRED, "bytes"):
            return record
        value = decode_field(field, record)
        if name == SUPERVISIONS:
            return _with_value(record, [supervision_at_speed(one, self._change.speed or 1) for one in value])
        return _with_value(record, f"{self._prefix}{value}") if isinstance(value, str | int) else record


def _check_sound_can_change(item: Item, field: str) -> None:
    """Refuse a gzipped or video member, whose audio would not change."""
    record = item.fields[field]
    is_zipped = record.suffix.endswith(".gz") and encoding_of(record.suffix.removesuffix(".gz")) == "audio"
    if is_zipped or (is_video(record.suffix) and not any(map(_is_audio, item.fields.values()))):
        raise UsageError(
            f"the sound in {field} cannot be changed where it is; take it out with wav-copy, and change the copy"
        )


def _renew_labels(members: dict[str, Record], cut: Manifest) -> None:
    """The text members of a sample repeat what its cut says, so they follow when that loses supervisions."""
    for field in SUPERVISION_FIELDS:
        member = "txt" if field == "text" else f"{field}.txt"
        value = manifests.own_value(cut, field)
        if value is None:
            members.pop(member, None)
        elif member in members and field == "text":
            members[member] = _with_value(members[member], value)


def _member_stem(item: Item, field: str) -> str:
    """A tar member's name without its extension, which leaves nothing of one such as `flac`."""
    return member_name(field, item.fields[field]).rpartition(".")[0] if item.by_member else field


def _is_audio(record: Record) -> bool:
    return kind_of(record) is WAVE or (record.encoding == DEFERRED and isinstance(record.info, AudioInfo))


def _with_value(record: Record, value: Any) -> Record:
    if not record.suffix:
        return Record(record.key, VALUE, value, record.origin, record.line)
    data = jsontext.dumps(value) if record.encoding == "json" else value.encode()
    return MemberRecord(record.key, ("", record.suffix, record.encoding), data, record.origin)


def _changed_field(item: Item, field: str, change: AudioChange) -> Record:
    record = item.fields[field]
    if not item.cut and record.encoding != DEFERRED:
        return ChangedAudio(record, change)
    info = changed_info(record.info, change) if record.encoding == DEFERRED and record.info else None
    return Record(item.key, DEFERRED, partial(_load, partial(item.value, field), change), record.origin, info=info)


def _load(value: Callable[[], Any], change: AudioChange) -> Record:
    return ChangedAudio(value(), change)
