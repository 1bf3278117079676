"""New lines of a cut manifest: the cut of a whole recording, and paths that start at a root."""

from __future__ import annotations

import os

from kaldi_shar.codecs.record import Manifest
from kaldi_shar.model import manifests
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.segments import on_channels
from kaldi_shar.streams.names import is_url


def whole_cut(recording: Manifest) -> CutLine:
    channels = manifests.channels_in(recording)
    return on_channels(manifests.new_cut(recording["id"]), channels) | {
        "duration": recording["duration"],
        "recording": recording,
    }


def start_paths_at(root: str, value: object) -> None:
    """Put `root` before the relative paths of audio and arrays, at any depth of a cut's line."""
    if isinstance(value, dict):
        name = "source" if value.get("type") == "file" else "storage_path"
        path = value.get(name)
        if path and isinstance(path, str) and not is_url(path) and not path.endswith("|"):
            value[name] = os.path.join(root, path)
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        start_paths_at(root, inner)
