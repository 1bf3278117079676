"""The view that resamples audio, takes one channel of it, or plays it at another speed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.changes import AudioChange, ChangedAudio, changed_info
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.extensions import encoding_of, is_video
from kaldi_shar.codecs.record import DEFERRED, DeferredRecord, Field, Record, StoredRecord, ValueRecord
from kaldi_shar.codecs.typed import audio_info_of, kind_of
from kaldi_shar.errors import UsageError, located
from kaldi_shar.model import manifests
from kaldi_shar.model.cut import checked_supervision
from kaldi_shar.model.edits.changed_cut import ChangedCut, changed_cut, speed_prefix, supervision_at_speed
from kaldi_shar.model.edits.dependence import Change
from kaldi_shar.model.item import Item
from kaldi_shar.model.lhotse import storage
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.model.members import is_asked_for, with_only
from kaldi_shar.model.side_tables import SideTables, at_another_speed
from kaldi_shar.sets.source import Entries, Fields, Source, peek_items
from kaldi_shar.sets.views.base import Mapped
from kaldi_shar.sets.views.dependents import Dependents, remove_value
from kaldi_shar.sets.views.prefix import prefixed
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
        described = {**(manifests.data_fields(item.cut) if item.cut else {}), **item.manifests}
        types = [manifests.type_of(manifest) for manifest in described.values()]
        if "recording" not in (*payloads, *types) and not any(map(_is_audio, item.fields.values())):
            raise UsageError(f"{self.name} has no audio for resample=, channel= or speed= to change; drop the option")
        if item.cut:  # With no channel=, which this one item might lack under the p option.
            with located(item.place):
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
            return None  # A tar's member may be asked for under another name than its field's.
        return {*fields, "recording"} if "recording" in self.schema and self._at_risk.intersection(fields) else fields

    def changed(self, entries: Entries, fields: Fields) -> Entries:
        return super().changed(self._dependents.judging(entries), fields)

    def change(self, item: Item, fields: Fields) -> Item:
        with located(item.place):
            for record in with_only(item, fields).fields.values():
                _check_sound_can_change(item, record)
            changed = changed_cut(item.cut, item.manifests, self._change) if item.cut else None
            item = self._without_stale_values(item, changed, fields)
            records = {field: self._changed_field(item, field, changed) for field in with_only(item, fields).fields}
            if not changed:
                return with_only(item._replace(fields=records), fields)
            records |= _outside_audio(item, changed, fields)
            _renew_labels(records, changed)
        stored = {field: manifest for field, manifest in item.manifests.items() if field not in changed.audio}
        return with_only(item._replace(fields=records, cut=changed.cut, manifests=stored), fields)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warn_once(f"{self.name}: {text}")

    def _alters_audio(self, item: Item, changed: ChangedCut | None) -> bool:
        if self._prefix:
            return True
        if changed:
            return "recording" in changed.audio
        return any(
            info != changed_info(info, self._change._replace(channel=None))
            or (info.channels > 1 and self._change.channel is not None)
            for info in (audio_info_of(record) for record in item.fields.values() if _is_audio(record))
        )

    def _without_stale_values(self, item: Item, changed: ChangedCut | None, fields: Fields) -> Item:
        """The item without the fields that become false. Such values also leave the `changed` cut."""
        stale = self._stale | (changed.stale_fields if changed else set())
        if item.cut or len(item.fields) > 1 or self._prefix:
            dependent = self._dependents.made_false(item, self._extent)
            stale |= dependent if dependent and self._alters_audio(item, changed) else set()
        members = {field: item.fields[field].member for field in stale if field in item.fields}
        if item.cut and changed:
            listed = [field for field in stale if manifests.entry(item.cut, field) is not None]
            listed += [field for field in stale if remove_value(changed.cut, field)]
            members = dict.fromkeys(listed, "") | members
        for field, member in sorted(members.items()):
            if fields is None or is_asked_for(field, member, fields):
                name = member or field
                self._warn(f"{name} is left out where the change to the audio makes it false; compute it anew")
        if changed and changed.lost_supervisions:
            self._warn("supervisions of the other channels are left out; channel=mix keeps them all")
        records = {field: record for field, record in item.fields.items() if field not in stale}
        stored = {field: manifest for field, manifest in item.manifests.items() if field not in stale}
        return item._replace(fields=records, manifests=stored)

    def _changed_field(self, item: Item, field: str, changed: ChangedCut | None) -> Field:
        record = item.fields[field]
        if changed and item.manifest(field):
            return _changed_audio(item, field, changed.audio[field]) if field in changed.audio else record
        if _is_audio(record):
            return _changed_audio(item, field, self._change)
        return self._label_at_speed(field, record) if self._prefix and record.encoding != DEFERRED else record

    def _label_at_speed(self, field: str, record: Record) -> Record:
        """A speaker or supervisions that are stored as a field follow those in the cut."""
        if field not in ("speaker", SUPERVISIONS) or kind_of(record) or record.encoding == "bytes":
            return record
        value = decode_field(field, record)
        if field == SUPERVISIONS:
            supervisions = map(checked_supervision, value if isinstance(value, list) else [value])
            return _with_value(record, [supervision_at_speed(one, self._change.speed or 1) for one in supervisions])
        return _with_value(record, f"{self._prefix}{value}") if isinstance(value, str | int) else record


def _outside_audio(item: Item, changed: ChangedCut, fields: Fields) -> Iterator[tuple[str, Field]]:
    """The audio in files that the cut of a set points at, since the changed cut no longer can."""
    for field, change in changed.audio.items():
        manifest = item.manifest(field)
        is_wanted = field not in item.fields and (fields is None or field in fields)
        if is_wanted and item.cut and manifest and storage.lies_outside(manifest):
            outside = storage.Storage(from_set=True).deferred(item.cut, field, item.origin)
            yield field, _changed_audio(item._replace(fields={field: outside}), field, change)


def _check_sound_can_change(item: Item, record: Field) -> None:
    """Refuse a gzipped or video member, whose audio would not change."""
    is_zipped = record.suffix.endswith(".gz") and encoding_of(record.suffix.removesuffix(".gz")) == "audio"
    if is_zipped or (is_video(record.suffix) and not any(map(_is_audio, item.fields.values()))):
        remedy = "take it out with wav-copy, and change the copy"
        raise UsageError(f"the sound in {record.member} cannot be changed where it is; {remedy}")


def _renew_labels(records: dict[str, Field], changed: ChangedCut) -> None:
    """The text members of a tar repeat what their cut says, so they follow when that loses supervisions."""
    for field in SUPERVISION_FIELDS if changed.lost_supervisions else ():
        record, value = records.get(field), manifests.own_value(changed.cut, field)
        if record and record.member and value is None:
            del records[field]
        elif record and record.member and field == "text":
            records[field] = _with_value(record, value)


def _is_audio(record: Field) -> bool:
    return kind_of(record) is WAVE or (record.encoding == DEFERRED and record.info is not None)


def _with_value(record: Field, value: object) -> Record:
    if not isinstance(record, StoredRecord) or not record.member:
        return ValueRecord(record.key, value, record.origin, record.line)
    data = jsontext.dumps(value) if record.encoding == "json" else str(value).encode()
    return StoredRecord(record.key, record.encoding, data, record.origin, suffix=record.suffix, member=record.member)


def _changed_audio(item: Item, field: str, change: AudioChange) -> Field:
    record = item.fields[field]
    if record.encoding != DEFERRED and field not in item.manifests:
        return ChangedAudio(record, change)
    info = changed_info(record.info, change) if record.encoding == DEFERRED and record.info else None
    return DeferredRecord(item.key, partial(_load, item, field, change), record.origin, info)


def _load(item: Item, field: str, change: AudioChange) -> Record:
    return ChangedAudio(item.payload(field), change)
