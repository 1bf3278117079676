"""Lhotse's manifests as plain dicts: making them, and reading and changing what they say."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError, KaldiSharError, UsageError

Manifest = dict[str, Any]
MAIN_FIELDS = ("recording", "features")  # A cut's line has these at its top, and every other field in `custom`.
SUPERVISION_FIELDS = ("text", "speaker", "language", "gender")
SUPERVISIONS = "supervisions"  # As a field: all of a cut's supervisions, with their times.
UNCLIPPED = "unclipped_duration"  # In `custom`: the duration before the cut was shortened to fit its features.
COMPUTED_TYPES = ("kaldi-fbank", "kaldi-mfcc")  # Of features that we compute. Those of a table are just "kaldi".
IN_SHARD = {"storage_type": "shar", "storage_path": "", "storage_key": ""}
MALFORMED = (KaldiSharError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError)

# Lhotse would let a field of such a name replace an attribute of the cut, or hide it behind one.
_RESERVED = (
    "cuts id start end duration channel supervisions custom recording_id num_frames num_features num_samples "
    "num_channels sampling_rate frame_shift features_type has_features has_recording shard_origin shar_epoch "
    + UNCLIPPED
).split()


def explained(error: Exception, place: str) -> KaldiSharError:
    """One of the MALFORMED errors, which using a cut's manifests can raise, as our own."""
    if not isinstance(error, KaldiSharError):
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        error = DataError(f"a manifest of this cut is malformed ({fault}); mend it")
    return error._at(place)


@contextmanager
def checking(place: str) -> Iterator[None]:
    """Name the place in our errors, and turn those that a malformed manifest causes into ours."""
    try:
        yield
    except MALFORMED as error:
        raise explained(error, place) from None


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


def new_cut(key: str) -> Manifest:
    """A duration of 0 stands for one that is not known yet."""
    return {"id": key, "start": 0, "duration": 0, "channel": 0, "supervisions": [], "type": "MonoCut"}


def new_supervision(cut: Manifest, recording_id: str) -> Manifest:
    supervision = {"id": cut["id"], "recording_id": recording_id, "start": 0, "duration": cut["duration"]}
    supervision["channel"] = cut.get("channel", 0)
    if UNCLIPPED in (cut.get("custom") or {}):
        supervision["custom"] = {UNCLIPPED: cut["custom"][UNCLIPPED]}
    return supervision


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


def features(shape: tuple[int, ...], hop: int, rate: int, recording_id: str, channel: Any = 0) -> Manifest:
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
    plain = {**IN_SHARD, "shape": list(shape)}
    if frame_shift is None:
        return plain
    return {"array": plain, "temporal_dim": 0, "frame_shift": frame_shift, "start": start}


def type_of(manifest: Any) -> str | None:
    """One of "recording", "features", "temporal", "array" and "image", by Lhotse's signs. None for a plain value."""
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


def stub(value: Any) -> Any:
    """A manifest that says "in the shard, from 0" in place of where its data is. A plain value stays as it is."""
    kind = type_of(value)
    if kind == "recording":
        rest = {name: part for name, part in value.items() if name != "transforms"}
        return rest | {"sources": [{"type": "shar", "channels": channels_in(value), "source": ""}]}
    if kind == "temporal":
        return value | {"array": stub(value["array"]), "start": 0}
    return value | IN_SHARD if kind else value


def channels_of(channel: int | list[int]) -> list[int]:
    return channel if isinstance(channel, list) else [channel]


def channels_in(recording: Manifest) -> list[int]:
    return [channel for source in recording["sources"] for channel in source["channels"]]


def audio_info(manifest: Manifest) -> AudioInfo:
    return AudioInfo(int(manifest["sampling_rate"]), len(channels_in(manifest)), int(manifest["num_samples"]))


def shape_of(manifest: Manifest) -> tuple[int, ...]:
    if "num_frames" in manifest:
        return manifest["num_frames"], manifest["num_features"]
    return tuple(manifest.get("array", manifest)["shape"])


def entry(cut: Manifest, field: str) -> Any:
    """What the cut's own line has for a field."""
    return (cut if field in MAIN_FIELDS else cut.get("custom") or {}).get(field)


def set_entry(cut: Manifest, field: str, value: Any) -> None:
    """None removes it, since Lhotse fails on a null. `custom` is replaced, so a shallow copy of a cut is safe."""
    if field in MAIN_FIELDS:
        if value is None:
            cut.pop(field, None)
        else:
            cut[field] = value
    elif value is not None:
        cut["custom"] = {**(cut.get("custom") or {}), field: value}
    elif field in (cut.get("custom") or {}):
        cut["custom"] = {name: other for name, other in cut["custom"].items() if name != field}
        if not cut["custom"]:
            del cut["custom"]


def data_fields(cut: Manifest) -> dict[str, Manifest]:
    """The manifests of a cut's audio, arrays and images."""
    found = {field: cut[field] for field in MAIN_FIELDS if cut.get(field) is not None}
    return found | {field: value for field, value in (cut.get("custom") or {}).items() if type_of(value)}


def editable(cut: Manifest) -> Manifest:
    """A copy whose times, entries and supervisions can be changed."""
    return {**cut, "supervisions": [dict(supervision) for supervision in cut.get("supervisions") or ()]}


def supervision_custom(cut: Manifest) -> Manifest:
    """The `custom` of the cut's supervision, if it has exactly one."""
    supervisions = cut.get("supervisions") or []
    return (supervisions[0].get("custom") if len(supervisions) == 1 else None) or {}


def nested(value: Any, path: Iterable[str]) -> Any:
    """The value at a path of names in JSON objects, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def own_value(cut: Manifest, field: str) -> Any:
    """A JSON value from the cut's line, or None.

    The texts of several supervisions are joined in time order. If they differ in speaker, language or gender, the cut
    as a whole has none.
    """
    if field in SUPERVISION_FIELDS:
        supervisions = cut.get("supervisions") or ()
        if len(supervisions) > 1:
            supervisions = sorted(supervisions, key=lambda supervision: supervision["start"])
        found = [supervision[field] for supervision in supervisions if supervision.get(field) is not None]
        if field == "text" and len(found) > 1:
            return " ".join(filter(None, map(str, found)))
        if found:
            return found[0] if found.count(found[0]) == len(found) else None
    value = entry(cut, field)
    return None if type_of(value) else value
