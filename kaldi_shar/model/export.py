"""An item as a shard stores it: each field encoded, and a line that describes exactly those payloads."""

from __future__ import annotations

from collections.abc import Collection
from typing import cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.policy import Codecs, check_fits
from kaldi_shar.codecs.record import Encoded, Manifest
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.lhotse.storage import lies_outside
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.streams.spans import load
from kaldi_shar.support import advice, log

_ADDED_BY_READING = ("shard_origin", "shar_epoch")


def export(item: Item, codecs: Codecs, keep_outside: bool = True, start: float | None = None) -> EncodedItem:
    """A payload passes through undecoded if its span and codec allow it.

    A value in the cut's `custom` also becomes a field if `codecs` names one for it. Data that is not among the item's
    fields leaves the line, unless it lies in a file outside and `keep_outside` is set. `start` is that of a line which
    was written earlier.
    """
    line = item.line()
    if line.get("type") != "MultiCut":
        line["type"] = "MonoCut"
    line.setdefault("channel", 0)
    if "custom" in line and not line["custom"].keys().isdisjoint(_ADDED_BY_READING):
        for name in _ADDED_BY_READING:
            manifests.set_entry(line, name, None)
    names = ["recording"] if "recording" in item.fields or "recording" in codecs.by_field else []
    fields = {}
    try:
        _move_start(line, item.fields, keep_outside, start)
        for name in (*names, *item.fields, *codecs.by_field):
            if name not in fields and (encoded := _encoded(item, name, line, codecs)):
                fields[name] = encoded
    except KaldiSharError as error:
        raise error.at(item.place) from None
    if None in line.values() or line.get("custom") == {}:
        for name in [name for name, value in line.items() if value is None or (name, value) == ("custom", {})]:
            manifests.set_key(line, name, None)
    if "features" not in line:
        line.pop("frames_end", None)
    return EncodedItem(item.key, fields, line)


def _move_start(line: CutLine, stored: Collection[str], keep_outside: bool, start: float | None) -> None:
    """Make the cut start at 0 where it can, and keep the data that is not stored in step with that."""
    unsaved = {field: manifest for field, manifest in manifests.data_fields(line).items() if field not in stored}
    if not unsaved:
        line["start"] = 0 if start is None else start
        return
    kept = {field: manifest for field, manifest in unsaved.items() if keep_outside and lies_outside(manifest)}
    before = line["start"]
    # A Recording has no offset of its own, so the cut must keep its start while audio stays outside.
    tied = [field for field in kept if "sources" in kept[field] and not manifests.entry(line, f"{field}_unaligned")]
    if start is None and before and tied and "recording" in stored:
        raise UsageError(
            f"{tied[0]} is not saved, and would load from the wrong offset once the cut starts at 0; "
            "add it to the fields, or remove it from the cut"
        )
    if start is None:
        start = before if before and tied else 0
    line["start"] = start
    for field, manifest in unsaved.items():
        if field not in kept:
            for name in (field, *manifests.companions(field)):
                manifests.set_entry(line, name, None)
        elif "start" in manifest and before != line["start"]:
            manifests.set_entry(line, field, manifest | {"start": manifest["start"] - before + line["start"]})


def _encoded(item: Item, field: str, line: CutLine, codecs: Codecs) -> Encoded | None:
    entry = manifests.entry(line, field)
    if entry is None and field not in item.fields:
        return None
    described_as = manifests.type_of(entry)
    if described_as is None:
        if named := codecs.named_for(field):
            check_fits(field, named, ("jsonl",))
        return None if entry is None else Encoded(item.key, "json", (jsontext.dumps(entry),))
    if described_as == "image":
        raise UsageError(f"{field} is an image, which Shar fields do not hold here; leave the field out")
    if field not in item.fields:
        return None
    record = item.payload(field)
    kind = kind_of(record)
    if kind is None or (kind is WAVE) != (described_as == "recording"):
        raise DataError(f"{field} is not the audio or array that its cut lists; {advice.leave_out(field)}")
    encoded = codecs.encode(field, kind, record)
    manifest = _describe(line, field, cast(Manifest, entry), encoded)
    manifests.set_entry(line, field, manifest)
    key, extension, parts, info, known, _, remarks = encoded
    return Encoded(key, extension, tuple(map(load, parts)), info, known, manifest, remarks)


def _describe(line: CutLine, field: str, old: Manifest, encoded: Encoded) -> Manifest:
    """The manifest of what was stored. The line is changed where the two must agree."""
    kind, new = manifests.type_of(old), manifests.stub(old)
    if kind == "recording":
        return {**new, **_describe_audio(line, field, old, encoded)}
    shape = encoded.array.shape
    if kind == "array":
        return {**new, "shape": list(shape)}
    if kind == "temporal":
        return {**new, "start": line["start"], "array": {**new["array"], "shape": list(shape)}}
    if len(shape) < 2:
        raise DataError(f"features are frames by bins, and these have the shape {shape}; write them again")
    shift = old["frame_shift"]
    new["start"], new["num_frames"], new["num_features"] = line["start"], shape[-2], shape[-1]
    rate = (line.get("recording") or old)["sampling_rate"]
    if rate == new["sampling_rate"] or timing.is_whole_hop(shift, rate):  # Lhotse takes a cut's rate from its features.
        new["sampling_rate"] = rate
    else:
        log.detail(
            f"key {line['id']}: the features keep their rate of {new['sampling_rate']} Hz beside {rate} Hz audio"
        )
    expected = timing.frames_in(timing.framed_duration(line), new)
    if expected - shape[-2] > 1:  # Lhotse makes up for one frame.
        timing.fit_to_frames(line, new)
        expected = timing.frames_in(timing.framed_duration(line), new)
    new["duration"] = timing.framed_duration(line) if expected == shape[-2] else shape[-2] * shift
    return new


def _describe_audio(line: CutLine, field: str, old: Manifest, encoded: Encoded) -> Manifest:
    channels = slicing.channels_used(line, field, old)
    if len(channels) != encoded.audio.channels:
        channels = list(range(encoded.audio.channels))
    if field != "recording":
        manifests.set_entry(line, f"{field}_channel_selector", None)
        if line["start"]:
            manifests.set_entry(line, f"{field}_unaligned", True)
    elif line["start"]:
        raise UsageError(f"the set has this cut start at {line['start']} s, so its audio cannot be stored from 0")
    return manifests.recording(old["id"], encoded.audio, channels)
