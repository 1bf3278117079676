"""New lines of a cut manifest from old ones: one cut for each supervision, and paths that start at a root."""

from __future__ import annotations

import os

from kaldi_shar.codecs.record import Manifest
from kaldi_shar.errors import DataError
from kaldi_shar.model import manifests
from kaldi_shar.model.lhotse import through_lhotse
from kaldi_shar.model.manifests import CutLine, Supervision
from kaldi_shar.streams.names import is_url

_MOST_OVERSHOOT = 0.5  # Seconds by which a supervision may reach past its audio, as in extract-segments.


def whole_cut(recording: Manifest) -> CutLine:
    channels = manifests.channels_in(recording)
    return _on_channels(manifests.new_cut(recording["id"]), channels) | {
        "duration": recording["duration"],
        "recording": recording,
    }


def _on_channels(cut: CutLine, channels: list[int]) -> CutLine:
    if len(channels) == 1:
        return cut | {"channel": channels[0], "type": "MonoCut"}
    return cut | {"channel": channels, "type": "MultiCut"}


def trimmed(cut: CutLine, supervision: Supervision) -> CutLine:
    """The cut of just this supervision, under its id. It may reach beyond `cut` where there is only audio to take."""
    only_audio = manifests.data_fields(cut).keys() == {"recording"}
    origin = cut["start"]
    earliest, latest = (0, cut["recording"]["duration"]) if only_audio else (origin, origin + cut["duration"])
    start = origin + supervision["start"]
    end = start + supervision["duration"]
    if max(earliest - start, end - latest) > _MOST_OVERSHOOT or min(end, latest) <= max(start, earliest):
        raise DataError(
            f"the supervision {supervision['id']} runs from {start:g} s to {end:g} s, but there is data from "
            f"{earliest:g} s to {latest:g} s; mend its times"
        )
    start = max(start, earliest)
    duration = round(min(end, latest) - start, 9)
    line = cut | {"id": supervision["id"], "start": round(start, 9), "duration": duration}
    supervision = supervision | {"start": 0, "duration": duration}
    line["supervisions"] = [supervision]
    line.pop("frames_end", None)
    if only_audio and supervision.get("channel") is not None:
        return _on_channels(line, manifests.channels_of(supervision["channel"]))
    return line


def trimmed_mix(line: CutLine) -> list[CutLine]:
    """Only Lhotse can cut a mixed or padded cut."""
    cut = through_lhotse.lhotse_cut(line, f"a {line['type']}")
    return [piece.to_dict() for piece in cut.trim_to_supervisions(keep_overlapping=False)]


def start_paths_at(root: str, value: object) -> None:
    """Put `root` before the relative paths of audio and arrays, at any depth of a cut's line."""
    if isinstance(value, dict):
        name = "source" if value.get("type") == "file" else "storage_path"
        path = value.get(name)
        if path and isinstance(path, str) and not is_url(path) and not path.endswith("|"):
            value[name] = os.path.join(root, path)
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        start_paths_at(root, inner)
