"""Lhotse's cuts and manifests as typed dicts: making them, and reading and changing what they say."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Final, Literal, TypedDict, cast

from kaldi_shar.codecs.record import AudioInfo, Manifest
from kaldi_shar.errors import UsageError

Channels = int | list[int]
Custom = dict[str, object]


class Supervision(TypedDict, total=False):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: Channels
    text: object
    speaker: object
    language: object
    gender: object
    alignment: dict[str, list[Aligned]]
    custom: Custom


class AlignedDict(TypedDict):
    symbol: object
    start: float
    duration: float


Aligned = AlignedDict | tuple[object, float, float]
"""An item of an alignment. Lhotse writes [symbol, start, duration, score], and once wrote a dict."""


class CutLine(TypedDict, total=False):
    """A line of Lhotse's cuts, which has passed `checked_cut`. Keys that we do not know are kept.

    `duration` is the true one, or 0 if it is not known yet. `frames_end` is ours, and is never stored: it is where
    features end that are a few frames short, and `for_lhotse` clips the cut there.
    """

    id: str
    type: str
    start: float
    duration: float
    frames_end: float
    channel: Channels
    supervisions: list[Supervision]
    recording: Manifest
    features: Manifest
    custom: Custom


ManifestType = Literal["recording", "features", "temporal", "array", "image"]
MAIN_FIELDS = ("recording", "features")  # A cut's line has these at its top, and every other field in `custom`.
SUPERVISION_FIELDS = ("text", "speaker", "language", "gender")
SUPERVISIONS: Final = "supervisions"  # As a field: all of a cut's supervisions, with their times.
UNCLIPPED = "unclipped_duration"  # In a stored cut's `custom`: its duration before it was clipped.
MOST_SECONDS = 1e12  # A time beyond this is a mistake, and would overflow as a count of samples.
COMPUTED_TYPES = ("kaldi-fbank", "kaldi-mfcc")  # Of features that we compute. Those of a table are just "kaldi".
IN_SHARD: Manifest = {"storage_type": "shar", "storage_path": "", "storage_key": ""}

# Lhotse would let a field of such a name replace an attribute of the cut, or hide it behind one.
_RESERVED = (
    "cuts id start end duration channel supervisions custom recording_id num_frames num_features num_samples "
    "num_channels sampling_rate frame_shift features_type has_features has_recording shard_origin shar_epoch "
    + UNCLIPPED
).split()


def check_field_name(field: str) -> None:
    if not re.fullmatch(r"[^./\\\x00-\x20]{1,200}", field):
        raise UsageError(f"'{field}' cannot name a Shar field; use no dots, slashes or spaces")
    if field in _RESERVED:
        raise UsageError(
            f"'{field}' cannot name a Shar field, since a cut has an attribute of that name; choose another"
        )


def is_free_name(field: str) -> bool:
    """Whether a column of the user's own may become a field of this name."""
    try:
        check_field_name(field)
    except UsageError:
        return False
    return field not in (*MAIN_FIELDS, *SUPERVISION_FIELDS)


def new_cut(key: str) -> CutLine:
    return {"id": key, "start": 0, "duration": 0, "channel": 0, "supervisions": [], "type": "MonoCut"}


def new_supervision(cut: CutLine, recording_id: str) -> Supervision:
    channel = cut.get("channel", 0)
    return {"id": cut["id"], "recording_id": recording_id, "start": 0, "duration": cut["duration"], "channel": channel}


def recording(recording_id: str, info: AudioInfo, channels: list[int] | None = None) -> Manifest:
    channels = channels or list(range(info.channels))
    return {
        "id": recording_id,
        "sources": [{"type": "shar", "channels": channels, "source": ""}],
        "sampling_rate": info.rate,
        "num_samples": info.samples,
        "duration": info.seconds,
        "channel_ids": channels,
    }


def features(shape: tuple[int, ...], hop: int, rate: int, recording_id: str, channel: Channels = 0) -> Manifest:
    """`hop` is the frame shift in samples."""
    return {
        "type": "kaldi",
        "num_frames": shape[-2],
        "num_features": shape[-1],
        "frame_shift": hop / rate,
        "sampling_rate": rate,
        "start": 0,
        "duration": shape[-2] * hop / rate,
        **IN_SHARD,
        "recording_id": recording_id,
        "channels": channel,
    }


def array(shape: tuple[int, ...], frame_shift: float | None = None, start: float = 0) -> Manifest:
    """An Array, or with `frame_shift` a TemporalArray."""
    plain: Manifest = {**IN_SHARD, "shape": list(shape)}
    if frame_shift is None:
        return plain
    return {"array": plain, "temporal_dim": 0, "frame_shift": frame_shift, "start": start}


def type_of(manifest: object) -> ManifestType | None:
    """By Lhotse's signs. None for a plain value."""
    if not isinstance(manifest, dict):
        return None
    if "sources" in manifest and "sampling_rate" in manifest:
        return "recording"
    if isinstance(manifest.get("array"), dict) and "frame_shift" in manifest:
        return "temporal"
    if "storage_type" not in manifest:
        return None
    return "image" if "width" in manifest else "array" if "shape" in manifest else "features"


def is_stub(manifest: Manifest) -> bool:
    """Whether a manifest stands for data in a shard, and not in a file outside the set."""
    if "sources" in manifest:
        return any(source.get("type") in ("shar", "shar_ptr") for source in manifest["sources"])
    return str(manifest.get("array", manifest).get("storage_type")).startswith("shar")


def has_kaldi_frames(features: Manifest) -> bool:
    """Whether features may be a few frames off their cut, and still belong to it whole, as Kaldi's do."""
    return features.get("type") == "kaldi" or (features.get("type") in COMPUTED_TYPES and is_stub(features))


def stub(manifest: Manifest) -> Manifest:
    """A manifest that says "in the shard, from 0" in place of where its data is."""
    kind = type_of(manifest)
    if kind == "recording":
        changed = manifest | {"sources": [{"type": "shar", "channels": channels_in(manifest), "source": ""}]}
        changed.pop("transforms", None)
        return changed
    return manifest | {"array": stub(manifest["array"]), "start": 0} if kind == "temporal" else manifest | IN_SHARD


def channels_of(channel: Channels) -> list[int]:
    return channel if isinstance(channel, list) else [channel]


def channels_in(recording: Manifest) -> list[int]:
    return [channel for source in recording["sources"] for channel in source["channels"]]


def audio_info(manifest: Manifest) -> AudioInfo:
    return AudioInfo(int(manifest["sampling_rate"]), len(channels_in(manifest)), int(manifest["num_samples"]))


def shape_of(manifest: Manifest) -> tuple[int, ...]:
    if "num_frames" in manifest:
        return manifest["num_frames"], manifest["num_features"]
    return tuple(manifest.get("array", manifest)["shape"])


def extent_of(manifest: Manifest) -> AudioInfo | tuple[int, ...] | None:
    """The `audio_info` or the shape. None for an image."""
    kind = type_of(manifest)
    return None if kind == "image" else audio_info(manifest) if kind == "recording" else shape_of(manifest)


def entry(holder: CutLine | Supervision, field: str) -> object:
    """What a cut's own line has for a field, or a supervision's `custom`."""
    if field in MAIN_FIELDS:
        return holder.get(field)
    return custom.get(field) if (custom := holder.get("custom")) else None


def manifest_in(cut: CutLine, field: str) -> Manifest | None:
    """The `entry` of a field of audio or arrays. None for a plain value."""
    found = entry(cut, field)
    return cast(Manifest, found) if type_of(found) else None


def seconds_in(holder: CutLine | Supervision, field: str) -> float | None:
    """The `entry` of a field, if it is a time."""
    found = entry(holder, field)
    return found if isinstance(found, int | float) and 0 <= found < MOST_SECONDS else None


def set_key(holder: CutLine | Supervision, key: str, value: object) -> None:
    """Set a key whose name is a field's. None removes it, since Lhotse fails on a null."""
    if value is None:
        cast(Custom, holder).pop(key, None)
    else:
        cast(Custom, holder)[key] = value


def set_entry(holder: CutLine | Supervision, field: str, value: object) -> None:
    """None removes it. `custom` is replaced, so a shallow copy of a cut is safe."""
    if field in MAIN_FIELDS:
        set_key(holder, field, value)
        if field == "features" and value is None:
            set_key(holder, "frames_end", None)
    elif value is not None:
        holder["custom"] = {**holder.get("custom", {}), field: value}
    elif field in holder.get("custom", ()):
        set_key(holder, "custom", {name: other for name, other in holder["custom"].items() if name != field} or None)


def companions(field: str) -> tuple[str, str]:
    """The entries that Lhotse keeps beside a field of other audio."""
    return f"{field}_unaligned", f"{field}_channel_selector"


def data_fields(cut: CutLine) -> dict[str, Manifest]:
    """The manifests of a cut's audio, arrays and images."""
    found: dict[str, object] = {"recording": cut["recording"]} if "recording" in cut else {}
    if "features" in cut:
        found["features"] = cut["features"]
    if "custom" in cut:
        found |= {field: value for field, value in cut["custom"].items() if type_of(value)}
    return cast("dict[str, Manifest]", found)


def editable(cut: CutLine) -> CutLine:
    """A copy whose times, entries and supervisions can be changed."""
    return {**cut, "supervisions": [supervision.copy() for supervision in cut["supervisions"]]}


def supervision_custom(cut: CutLine) -> Custom:
    """The `custom` of the cut's supervision, if it has exactly one."""
    return cut["supervisions"][0].get("custom", {}) if len(cut["supervisions"]) == 1 else {}


def parts_of(aligned: Aligned) -> tuple[object, float, float]:
    """The symbol, the start and the duration."""
    return (aligned["symbol"], aligned["start"], aligned["duration"]) if isinstance(aligned, dict) else aligned[:3]


def nested(value: object, path: Iterable[str]) -> object:
    """The value at a path of names in JSON objects, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def own_value(cut: CutLine, field: str) -> object:
    """A JSON value from the cut's line, or None.

    The texts of several supervisions are joined in time order. If they differ in speaker, language or gender, the cut
    as a whole has none.
    """
    if field in SUPERVISION_FIELDS:
        supervisions = cut["supervisions"]
        if len(supervisions) == 1:
            if (value := supervisions[0].get(field)) is not None:
                return value
        elif found := _labels_in_order(supervisions, field):
            if field == "text" and len(found) > 1:
                return " ".join(filter(None, map(str, found)))
            return found[0] if found.count(found[0]) == len(found) else None
    value = entry(cut, field)
    return None if value is None or type_of(value) else value


def _labels_in_order(supervisions: list[Supervision], field: str) -> list[object]:
    in_order = sorted(supervisions, key=lambda supervision: supervision["start"])
    return [value for supervision in in_order if (value := supervision.get(field)) is not None]
