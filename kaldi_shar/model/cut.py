"""The border between Lhotse's cuts and ours. A cut is checked once on its way in, and clipped on its way out.

Lhotse cannot batch features that are a few frames short of their cut, as Kaldi's are. So a stored cut is clipped to
them, and keeps its true duration as UNCLIPPED. No code inside the border sees either.
"""

from __future__ import annotations

from numbers import Integral, Real
from typing import cast

from kaldi_shar.codecs.record import Manifest
from kaldi_shar.errors import DataError
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.manifests import MAIN_FIELDS, MOST_SECONDS, UNCLIPPED, Custom, CutLine, Supervision

COMPOSITE = ("MixedCut", "PaddingCut")  # Only Lhotse can load these.


_Rule = tuple[str, tuple[type, ...], bool, tuple[float, float] | None]


def _rule(
    key: str, types: tuple[type, ...], is_required: bool = False, bounds: tuple[float, float] | None = None
) -> _Rule:
    """What one key must hold. `bounds` are the least allowed number and the first that is too large."""
    return key, types, is_required, bounds


_NUMBER, _WHOLE, _LIST = (float, int, Real), (int, Integral), (list, tuple)
_TIME, _OFFSET, _COUNT = (0, MOST_SECONDS), (-MOST_SECONDS, MOST_SECONDS), (0, 2**62)
_SHIFTS = 1e-9, MOST_SECONDS
_RATE = _rule("sampling_rate", _NUMBER, True, (1, 2**31))
_SHIFT = _rule("frame_shift", _NUMBER, True, _SHIFTS)
_START = _rule("start", _NUMBER, True, _OFFSET)
_DURATION = _rule("duration", _NUMBER, True, _TIME)
_CHANNEL, _CUSTOM = _rule("channel", (int, list, Integral)), _rule("custom", (dict,))
_STORAGE = _rule("storage_type", (str,), True), _rule("storage_path", (str,)), _rule("storage_key", (str, bytes), True)
_ARRAY = (*_STORAGE, _rule("shape", _LIST, True))
_SPAN = _START, _rule("duration", _NUMBER, True, _OFFSET)
_RULES = {
    "cut": (_DURATION, _rule("start", _NUMBER, False, _TIME), _rule("supervisions", (list,)), _CHANNEL, _CUSTOM),
    "supervision": (*_SPAN, _CHANNEL, _CUSTOM, _rule("alignment", (dict,))),
    "alignment": (*_SPAN, _rule("symbol", (object,), True)),
    "recording": (
        _RATE,
        _DURATION,
        _rule("id", (str, int), True),
        _rule("num_samples", _NUMBER, True, _COUNT),
        _rule("sources", _LIST, True),
    ),
    "source": (_rule("type", (str,), True), _rule("channels", _LIST, True), _rule("source", (str, bytes), True)),
    "features": (
        *_STORAGE,
        _RATE,
        _START,
        _DURATION,
        _rule("frame_shift", _NUMBER, False, _SHIFTS),
        _rule("num_frames", _WHOLE, True, _COUNT),
        _rule("num_features", _WHOLE, True, _COUNT),
    ),
    "temporal": (_SHIFT, _START, _rule("temporal_dim", _WHOLE, False, (-32, 32))),
    "array": _ARRAY,
    "image": _STORAGE,
}


def _malformed(fault: str) -> DataError:
    return DataError(f"a manifest of this cut is malformed ({fault}); mend it")


def _check(part: object, noun: str) -> None:
    """Keys that are null are removed, so that a key is either absent or of its type."""
    if not isinstance(part, dict):
        raise _malformed(f"its {noun} is {part!r:.40}")
    get = part.get
    for key, types, is_required, bounds in _RULES[noun]:
        if (value := get(key)) is None:
            if is_required:
                raise _malformed(f"its {noun} lacks {key}")
            if key in part:
                del part[key]
        elif not isinstance(value, types) or (bounds and not bounds[0] <= value < bounds[1]):  # type: ignore[operator]
            raise _malformed(f"its {noun} has the {key} {value!r:.40}")


def _check_counts(numbers: object, what: str) -> None:
    for number in numbers if isinstance(numbers, _LIST) else (numbers,):
        if not (isinstance(number, _WHOLE) and 0 <= int(number) < _COUNT[1]):
            raise _malformed(f"it has the {what} {numbers!r:.40}")


def _check_channels(channels: object) -> None:
    if channels not in (0, [0]):
        _check_counts(channels if channels != [] else None, "channels")


def checked_manifest(value: object, field: str) -> Manifest:
    """The manifest of a field's audio or array. Old features get the frame shift that they leave out."""
    kind, manifest = manifests.type_of(value), cast(Manifest, value)
    if kind is None or (field in MAIN_FIELDS and kind != field):
        raise _malformed(f"its {field} is not a Lhotse manifest of that kind")
    _check(manifest, kind)
    if kind == "recording":
        for source in manifest["sources"] or (None,):
            _check(source, "source")
            _check_channels(source and source["channels"])
    elif kind == "temporal":
        _check(manifest["array"], "array")
        _check_counts(manifest["array"]["shape"] or None, "shape")
    elif kind == "array":
        _check_counts(manifest["shape"], "shape")
    elif kind == "features" and "frame_shift" not in manifest:
        manifest["frame_shift"] = round(manifest["duration"] / (manifest["num_frames"] or 1), 3)
        if not manifest["frame_shift"]:
            raise _malformed("its features lack frame_shift")
    return manifest


def checked_supervision(value: object) -> Supervision:
    _check(value, "supervision")
    supervision = cast(Supervision, value)
    _check_channels(supervision.get("channel", 0))
    if "custom" in supervision:
        _check_custom(supervision["custom"])
    for spans in supervision["alignment"].values() if "alignment" in supervision else ():
        for span in spans if isinstance(spans, _LIST) else (None,):
            names = ("symbol", "start", "duration")
            _check(dict(zip(names, span, strict=False)) if isinstance(span, _LIST) else span, "alignment")
    return supervision


def _check_custom(custom: Custom) -> None:
    for field, value in custom.items():
        if isinstance(value, dict) and (kind := manifests.type_of(value)):
            checked_manifest(value, "")
            if kind == "recording" and (selector := custom.get(f"{field}_channel_selector")) is not None:
                _check_channels(selector)


def checked_cut(line: object) -> CutLine:
    """A line of Lhotse's as one of ours, with its true duration. The line is changed in place."""
    if not isinstance(line, dict) or not isinstance(line.get("id"), str):
        raise DataError("this is not a cut, as it has no id; mend or restore the manifest")
    if line.get("type") in COMPOSITE:
        line.setdefault("duration", 0)
    _check(line, "cut")
    cut = cast(CutLine, line)
    cut.setdefault("start", 0)
    cut.pop("frames_end", None)
    _check_channels(cut.get("channel", 0))
    for supervision in cut.setdefault("supervisions", []):
        checked_supervision(supervision).setdefault("id", cut["id"])
    for field in MAIN_FIELDS:
        if line.get(field) is not None:
            checked_manifest(line[field], field)
        elif field in line:
            del line[field]
    if "custom" in cut:
        _check_custom(cut["custom"])
        if UNCLIPPED in cut["custom"]:
            _unclip(cut)
    return cut


def _is_clipped_from(cut: CutLine, before: float) -> bool:
    """Lhotse copies `custom` when it trims a cut, and the mark then no longer holds."""
    features, recording = cut.get("features"), cut.get("recording")
    usual_clip = (timing.FRAME_SLACK + 0.5) * features["frame_shift"] if features else 2 * timing.TIME_SLACK
    if before - cut["duration"] <= usual_clip:
        return before > cut["duration"]
    has_the_audio = not recording or recording["duration"] >= before - timing.SAME_TIME
    if not (features and manifests.has_kaldi_frames(features) and has_the_audio):
        return False
    return abs(features["num_frames"] * features["frame_shift"] - cut["duration"]) < timing.SAME_TIME


def _take_mark(part: CutLine | Supervision) -> float:
    """Remove UNCLIPPED, and return its seconds, or 0."""
    seconds = manifests.seconds_in(part, UNCLIPPED) or 0
    manifests.set_entry(part, UNCLIPPED, None)
    return seconds


def _unclip(cut: CutLine) -> None:
    before = _take_mark(cut)
    is_clipped = _is_clipped_from(cut, before)
    if is_clipped:
        cut["frames_end"], cut["duration"] = cut["duration"], before
    for supervision in cut["supervisions"]:
        before = _take_mark(supervision)
        if is_clipped and before > supervision["duration"]:
            supervision["duration"] = before


def for_lhotse(cut: CutLine) -> CutLine:
    """The line to store, or to hand to Lhotse. It may be the cut itself."""
    if cut.get("type") in COMPOSITE:
        added = ("start", "supervisions", "duration") if cut["type"] == "MixedCut" else ("start", "supervisions")
        return cast(CutLine, {key: value for key, value in cut.items() if key not in added})
    if "frames_end" not in cut:
        return cut
    line = manifests.editable(cut)
    end = line.pop("frames_end")
    parts: list[CutLine | Supervision] = [line, *line["supervisions"]]
    for part in parts:
        start = 0 if part is line else part["start"]
        if start < end < start + part["duration"]:
            manifests.set_entry(part, UNCLIPPED, part["duration"])
            part["duration"] = round(end - start, 12) if start else end
    return line
