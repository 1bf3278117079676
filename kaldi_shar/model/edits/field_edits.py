"""What dropping or renaming a field does to one item."""

from __future__ import annotations

from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import Encoded, Manifest, ValueRecord
from kaldi_shar.codecs.typed import as_json
from kaldi_shar.errors import UsageError
from kaldi_shar.model import manifests, slicing
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.item import Item, cut_in, shard_record
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS, CutLine, Supervision


def _in_supervision(supervision: Supervision, field: str) -> object:
    return (supervision if field in SUPERVISION_FIELDS else supervision.get("custom") or {}).get(field)


def _set_in_supervision(supervision: Supervision, field: str, value: object) -> None:
    """None removes it."""
    if field not in SUPERVISION_FIELDS:
        manifests.set_entry(supervision, field, value)
    else:
        manifests.set_key(supervision, field, None if value is None else _as_text(field, value))


def _as_text(field: str, value: object) -> str:
    if not isinstance(value, str | int):
        raise UsageError(f"the field {field} holds text, and this value is not text; choose another name")
    return str(value)


def is_listed(cut: CutLine, field: str) -> bool:
    """Whether a cut or any of its supervisions has something of this name."""
    supervisions = cut["supervisions"]
    if field == SUPERVISIONS:
        return bool(supervisions)
    return manifests.entry(cut, field) is not None or any(_in_supervision(s, field) is not None for s in supervisions)


def without(cut: CutLine, field: str) -> CutLine:
    cut = manifests.editable(cut)
    if field == SUPERVISIONS:
        cut[SUPERVISIONS] = []
    manifests.set_entry(cut, field, None)
    for name in manifests.companions(field):
        manifests.set_entry(cut, name, None)
    for supervision in cut[SUPERVISIONS]:
        _set_in_supervision(supervision, field, None)
    return cut


def renamed(item: Item, old: str, new: str) -> tuple[CutLine, Encoded | None]:
    """The item's new cut, and its value for a shard of the field `new`. `item` has the recording and the features."""
    before = cut_in(item)
    cut = without(before, old)
    if old in item.manifests or manifests.type_of(manifests.entry(before, old)):
        return cut, _renamed_payload(item, cut, old, new)
    if new in MAIN_FIELDS and (old in item.fields or is_listed(before, old)):
        raise _cannot_hold(new, old)
    value = item.payload(old).data if old in item.fields else manifests.own_value(before, old)
    supervisions = before["supervisions"]
    for source, target in zip(supervisions, cut[SUPERVISIONS], strict=True):
        own = _in_supervision(source, old)
        goes_to_the_shard = old in SUPERVISION_FIELDS and len(supervisions) == 1 and own == value
        if not goes_to_the_shard:
            _set_in_supervision(target, new, own)
    if value is None:
        return cut, None
    if new in SUPERVISION_FIELDS:
        value = _as_text(new, value)
        CutEditor(cut, item.manifests).supervise(new, value)
    elif (listed := manifests.entry(before, old)) is not None:
        manifests.set_entry(cut, new, listed)
    return cut, as_json(ValueRecord(item.key, value, item.origin))


def _cannot_hold(new: str, old: str) -> UsageError:
    holds = {"recording": "audio", "features": "matrices of floats"}.get(new, "text")
    return UsageError(f"the field {new} holds {holds}, and {old} does not; choose another name")


def _renamed_payload(item: Item, cut: CutLine, old: str, new: str) -> Encoded | None:
    before, record = cut_in(item), shard_record(item, old) if old in item.fields else None
    listed, manifest = manifests.entry(before, old), item.manifests.get(old)
    if new in SUPERVISION_FIELDS:
        raise _cannot_hold(new, old)
    if old not in MAIN_FIELDS and new not in MAIN_FIELDS:
        for new_name, old_name in zip(manifests.companions(new), manifests.companions(old), strict=True):
            manifests.set_entry(cut, new_name, manifests.entry(before, old_name))
    elif record is None:
        raise UsageError(f"the data of {old} lies outside the set; pack it with shar-pack first")
    else:
        manifest = _converted(item, cut, old, new)
        listed = listed and manifest
    if listed:
        manifests.set_entry(cut, new, listed)
    return Encoded(item.key, record.suffix, (record.data,), manifest=manifest) if record else None


def _converted(item: Item, cut: CutLine, old: str, new: str) -> Manifest:
    """Lhotse describes a cut's own recording and features in other ways than its other audio and arrays."""
    record, manifest = shard_record(item, old), item.manifests[old]
    editor = CutEditor(cut, {field: one for field, one in item.manifests.items() if field != old})
    if record.encoding == "audio":
        if new == "features":
            raise _cannot_hold(new, old)
        if new == "recording":
            return editor.describe(new, WAVE.describe(record))
        used = slicing.channels_used(cut, old, manifest)
        if set(used) < set(manifests.channels_in(manifest)):
            manifests.set_entry(cut, f"{new}_channel_selector", used)
        return manifest
    shape, dtype = ARRAY.describe(record)
    if new == "recording" or (new == "features" and (len(shape) != 2 or "f" not in dtype)):
        raise _cannot_hold(new, old)
    start = manifest["start"] if "start" in manifest else cut["start"]
    if new == "features":
        return editor.describe(new, shape, item.timing(old)) | {"start": start}
    return manifests.array(shape, manifest.get("frame_shift"), start) | {"temporal_dim": len(shape) - 2}
