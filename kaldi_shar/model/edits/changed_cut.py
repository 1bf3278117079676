"""What a change to the audio does to a cut: its manifests, times, channels and speakers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from kaldi_shar.codecs.audio.changes import AudioChange, changed_info
from kaldi_shar.codecs.record import AudioInfo, Manifest
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.edits.dependence import NEVER, Change, by_manifest
from kaldi_shar.model.manifests import Aligned, CutLine, Supervision
from kaldi_shar.model.side_tables import SEGMENT_START
from kaldi_shar.model.supervisions import with_times

_SPEED_MARK = re.compile(r"sp[0-9]\.[0-9]+-|_sp[0-9]\.[0-9]+(?![^-_])")  # Without the point, sp1- may name a speaker.


class ChangedCut(NamedTuple):
    """The new line, and what must happen to the fields beside it."""

    cut: CutLine
    audio: dict[str, AudioChange]  # The fields of audio that change, and how.
    stale_fields: set[str]  # Frame-wise fields that no longer describe the audio.
    lost_supervisions: bool = False  # Whether some were only in channels that are gone.


def speed_prefix(speed: float | None) -> str:
    """What Kaldi's speed perturbation puts before keys and speakers."""
    return "" if speed in (None, 1) else f"sp{speed:.15g}-"


def original_name(name: str) -> str:
    """A key or a speaker without the marks that Kaldi and Lhotse give to a copy at another speed."""
    return _SPEED_MARK.sub("", name) if "sp" in name else name


def changed_cut(line: CutLine, stored: Mapping[str, Manifest], change: AudioChange) -> ChangedCut:
    """`stored` has manifests that win over the line's own. No audio is read."""
    described = {**manifests.data_fields(line), **stored}
    types = {field: manifests.type_of(manifest) for field, manifest in described.items()}
    cut, audio = manifests.editable(line), {}
    for field in [field for field in described if types[field] == "recording"]:
        if needed := _change_manifest(cut, field, described[field], change):
            audio[field] = needed
    is_faster_or_slower = bool(speed_prefix(change.speed))
    if not is_faster_or_slower and "recording" not in audio:
        return ChangedCut(cut, audio, set())

    extent = Change.TIMES if is_faster_or_slower else Change.SAMPLES
    stale_fields = {field for field, manifest in described.items() if (by_manifest(manifest) or NEVER) <= extent}
    cut.pop("frames_end", None)
    for field in stale_fields:
        manifests.set_entry(cut, field, None)
    duration = cut["duration"] / (change.speed or 1)
    if "recording" in audio:
        info = changed_info(_part_info(line, described["recording"]), change)
        duration = info.seconds
    _retime(cut, duration, change.speed or 1)
    count = len(cut["supervisions"])
    if "recording" in audio and change.channel is not None:
        _keep_channel(cut, slicing.channels_used(line, "recording", described["recording"]), change.channel)
    return ChangedCut(cut, audio, stale_fields, len(cut["supervisions"]) < count)


def _change_manifest(cut: CutLine, field: str, old: Manifest, change: AudioChange) -> AudioChange | None:
    """List the changed audio in the cut. Returns the change that this field needs, or None if it needs none."""
    channels = slicing.channels_used(cut, field, old)
    if field != "recording" and len(channels) == 1:  # Such as the clean signal beside an array of microphones.
        change = change._replace(channel=None)
    before = manifests.audio_info(old)._replace(channels=len(channels))
    after = changed_info(before, change)
    if after == before and not speed_prefix(change.speed):
        return None
    kept = channels if after.channels == before.channels else [0]
    manifests.set_entry(cut, field, manifests.recording(old["id"], after, kept))
    manifests.set_entry(cut, f"{field}_channel_selector", None)
    return change


def _part_info(cut: CutLine, recording: Manifest) -> AudioInfo:
    """The cut's own part of its recording. One that lacks only the last sample is read whole."""
    rate, _, length = manifests.audio_info(recording)
    span = slicing.sample_span(cut, "recording", recording)
    samples = length if not span.start and span.stop >= length - 1 else len(range(span.start, min(span.stop, length)))
    return AudioInfo(rate, len(slicing.channels_used(cut, "recording", recording)), samples)


def _retime(cut: CutLine, duration: float, speed: float) -> None:
    """The new `duration` is whole samples. Supervisions that ended within the cut, or with it, still do."""
    supervisions = []
    for old in cut["supervisions"]:
        new = supervision_at_speed(old, speed)
        room = cut["duration"] - old["start"] - old["duration"]
        if room > -timing.SAME_TIME and (room < timing.SAME_TIME or new["start"] + new["duration"] > duration):
            new["duration"] = max(round(duration - new["start"], 12), 0) if new["start"] else duration
        supervisions.append(new)
    cut.update({"start": _scaled(cut["start"], speed), "duration": duration, "supervisions": supervisions})
    if (start := manifests.seconds_in(cut, SEGMENT_START)) is not None:
        manifests.set_entry(cut, SEGMENT_START, _scaled(start, speed))
    if (speaker := manifests.entry(cut, "speaker")) is not None and speed != 1:
        manifests.set_entry(cut, "speaker", f"{speed_prefix(speed)}{speaker}")


def _scaled(seconds: float, speed: float) -> float:
    return round(seconds / speed, 9) if seconds and speed != 1 else seconds


def supervision_at_speed(supervision: Supervision, speed: float) -> Supervision:
    """A copy with its times and alignments scaled, and Kaldi's prefix before its speaker."""
    new = supervision.copy()
    if speed == 1:
        return new
    new["start"], new["duration"] = _scaled(new["start"], speed), _scaled(new["duration"], speed)
    if new.get("speaker") is not None:
        new["speaker"] = f"{speed_prefix(speed)}{new['speaker']}"
    if alignments := new.get("alignment"):
        new["alignment"] = {unit: [_span_at_speed(one, speed) for one in spans] for unit, spans in alignments.items()}
    return new


def _span_at_speed(span: Aligned, speed: float) -> Aligned:
    _, start, duration = manifests.parts_of(span)
    return with_times(span, _scaled(start, speed), _scaled(duration, speed))


def _keep_channel(cut: CutLine, channels: list[int], chosen: int | str) -> None:
    """Make the cut mono. `chosen` counts among its `channels`. What was said only in the others goes with them."""
    if len(channels) == 1:
        return
    heard = channels if isinstance(chosen, str) else [channels[chosen]]
    cut["supervisions"] = [
        supervision | {"channel": 0}
        for supervision in cut["supervisions"]
        if set(manifests.channels_of(supervision.get("channel", heard))).intersection(heard)
    ]
    cut.update({"type": "MonoCut", "channel": 0})
