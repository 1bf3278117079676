"""The columns of the rows that we write, in each format. A field whose name is taken there gets the ending _column."""

from __future__ import annotations

import re

from kaldi_shar.formats.rows.columns import OWN_COLUMN, Cells, OwnColumns
from kaldi_shar.formats.rows.parquet import layout
from kaldi_shar.model.manifests import SUPERVISION_FIELDS

_SHARED = {name: name for name in (*SUPERVISION_FIELDS, "duration")}


def _own(roles: dict[str, str], *taken: str) -> OwnColumns:
    roles = _SHARED | roles
    return OwnColumns(roles, re.compile("|".join((*roles.values(), *taken))).fullmatch)


AUDIO_FOLDER = _own({"key": "key", "audio": "file_name"}, OWN_COLUMN, "_skipme", "audio", "(.*_)?file_names?")
NEMO = _own(
    {"key": "id", "audio": "audio_filepath", "language": "lang"},
    OWN_COLUMN,
    *("offset", "shard_id", "_skipme", "sample_rate", "sampling_rate", "supervisions"),
    *("audio_filename", "text_filepath", "channel_selector"),
)
PARQUET = _own({"key": layout.KEY, "audio": layout.AUDIO}, layout.CUT)


def is_unmarked_export(row: Cells) -> bool:
    """Whether a line is as 0.2.0 wrote it for `audio:` or `nemo:`, going by the order of its columns."""
    names = list(row)
    if names[:2] == ["file_name", "key"]:
        return names[-1] == "duration"
    return names[:3] == ["audio_filepath", "duration", "id"] and names[-1] == "shard_id"
