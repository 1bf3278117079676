"""From an item's loose fields to a cut that describes them all."""

from __future__ import annotations

from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import DEFERRED, AudioInfo, Field, Form, Timing, ValueRecord
from kaldi_shar.codecs.typed import audio_info_of, kind_of
from kaldi_shar.errors import DataError, KaldiSharError, located
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor, in_attaching_order
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.model.members import check_members, json_value
from kaldi_shar.streams.spans import load
from kaldi_shar.support import advice


def with_cut(item: Item, given: Timing) -> Item:
    """The item with a cut that describes all its fields. Text, speaker and the like move into the supervision.

    `given` is the timing of features whose source knows none.
    """
    if item.cut and all(_is_described(item, field) for field in item.fields):
        return item
    check_members(item)
    item = _with_only_audio_as_recording(item)
    editor = CutEditor(manifests.editable(cut_in(item)), item.manifests)
    fields = {}
    for name in in_attaching_order(item.fields):
        with located(item.fields[name].place):
            if kept := _described(editor, item, name, given):
                manifests.check_field_name(name)
                fields[name] = kept
    return item._replace(fields=fields, cut=editor.cut)


def _is_described(item: Item, field: str) -> bool:
    """A tar's member may have been written after its cut, as in a joined column, so it is always measured."""
    record = item.fields[field]
    return not record.member and (record.is_json or item.manifest(field) is not None)


def _with_only_audio_as_recording(item: Item) -> Item:
    """Where one of a tar sample's several audio members was chosen, that is its recording."""
    audio = [field for field, record in item.fields.items() if record.member and record.encoding == "audio"]
    if item.cut or len(audio) != 1 or "recording" in item.fields:
        return item
    return item._replace(fields={"recording" if field in audio else field: one for field, one in item.fields.items()})


def _described(editor: CutEditor, item: Item, name: str, given: Timing) -> Field | None:
    """Fit one field to the cut. Returns its record, unless the value now lies in the supervisions."""
    record, kind = item.fields[name], kind_of(item.fields[name])
    if name in item.manifests or (record.encoding == DEFERRED and item.manifest(name)):
        return record
    if record.encoding == DEFERRED or kind is WAVE or isinstance(kind, Array):
        attach_payload(editor, name, record, given)
        return record
    value = json_value(name, record, item.cut)
    if value is None:
        return None
    if name not in (*SUPERVISION_FIELDS, SUPERVISIONS):
        return ValueRecord(item.key, value, record.origin)
    if value != manifests.own_value(editor.cut, name):
        editor.supervise(name, value if name == SUPERVISIONS else str(value))
    return None


def attach_payload(editor: CutEditor, name: str, record: Field, given: Timing) -> None:
    """List audio or an array in the cut, unless it is listed as it is. Deferred audio comes with its `info`."""
    kind = kind_of(record)
    if record.encoding == "audio" and not record.info:
        record.data = load(record.data)
        record.info = WAVE.convert(record, Form("original")).audio  # This refuses audio that is truncated.
    info = (
        kind.describe(record).shape
        if isinstance(kind, Array) and record.encoding != DEFERRED
        else audio_info_of(record)
    )
    is_audio = isinstance(info, AudioInfo)
    if (name == "recording" and not is_audio) or (name == "features" and (is_audio or len(info) < 2)):
        raise DataError(f"this member cannot be the field {name}; rename it, or {advice.leave_out(name)}")
    listed = manifests.manifest_in(editor.cut, name)
    if not listed or manifests.extent_of(listed) != info:
        try:
            editor.attach(name, info, record.timing or (given if name == "features" else None))
        except KaldiSharError as error:
            raise error.at(record.place) from None
