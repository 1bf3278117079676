"""What the path of an audio file tells, as columns that options can name."""

from __future__ import annotations

import os
import re

from kaldi_shar.formats.names import TidiedNames
from kaldi_shar.formats.rows.columns import Columns

PATH_COLUMNS = ("stem", "path", "folder", "top_folder")


def _path_parts(path: str) -> dict[str, str]:
    steps = [step for step in os.path.splitext(path)[0].split("/") if step not in ("", ".", "..")]
    *folders, stem = steps or [""]
    inner, outer = (folders[-1], folders[0]) if folders else ("", "")
    return {"stem": stem, "path": "/".join(steps), "folder": inner, "top_folder": outer}


def path_columns(path: str) -> dict[str, str]:
    """Whitespace becomes `_`, since a key in a Kaldi table has none."""
    return _path_parts(re.sub(r"\s", "_", path))


def check_path_labels(path: str, columns: Columns, names: TidiedNames) -> None:
    """Refuse two folders or files whose names would give the same speaker or language only once they are tidied."""
    for role in ("speaker", "language"):
        if (column := columns.roles.get(role)) in PATH_COLUMNS:
            names.checked(role, _path_parts(path)[column], path_columns(path)[column])
