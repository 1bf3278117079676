"""The names of the files of a tarred set."""

from __future__ import annotations

import os
import re

from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.transaction import entries

SHARDED = "sharded_manifests"  # A subfolder.
TAR = re.compile(r"audio_([0-9]+)\.tar")
MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_([0-9]+))?\.json")
SHARD_MANIFEST = re.compile(r"manifest_([0-9]+)\.json")
METADATA = re.compile(r"metadata(?:_version_([0-9]+))?\.yaml")


def files_in(folder: str, pattern: re.Pattern[str]) -> list[str]:
    """The names that fit the pattern, in the order of their numbers."""
    names = entries(folder) if is_url(folder) or os.path.isdir(folder) else None
    matches = filter(None, map(pattern.fullmatch, names or ()))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or 0))]


def manifests_in(folder: str) -> list[str]:
    """The newest whole manifest, which appending makes, or else the sharded ones."""
    whole = files_in(folder, MANIFEST)
    names = whole[-1:] or [f"{SHARDED}/{name}" for name in files_in(os.path.join(folder, SHARDED), SHARD_MANIFEST)]
    return [os.path.join(folder, name) for name in names]
