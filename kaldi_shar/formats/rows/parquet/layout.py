"""The names of the files of a Parquet set, and of the columns that we write."""

from __future__ import annotations

import os
import re

from kaldi_shar.formats.paths import is_folder
from kaldi_shar.formats.rows.split_names import split_of_folders
from kaldi_shar.streams.transaction import entries

ENDING = ".parquet"
SHARD = re.compile(r"(?P<split>.+)-[0-9]{5,}-of-[0-9]{5,}(-[0-9a-f]+)?\.parquet")  # As Hugging Face names them.
KEY, AUDIO, DURATION = "id", "audio", "duration"
CUT = "lhotse_cut"  # The item's times and supervisions as JSON, so that the way back loses nothing.
OURS = b"kaldi_shar"  # In the schema's metadata: {"json": [the columns whose text is JSON], "escaped": true}.
HUGGING_FACE = b"huggingface"


def files_in(folder: str, writing: bool = False) -> list[str]:
    """Those in the folder, or else in its data/. A metadata.parquet belongs to a folder of loose audio."""
    for home in filter(is_folder, (os.path.join(folder, ""), os.path.join(folder, "data", ""))):
        names = [name for name in entries(home, writing) or () if name.endswith(ENDING)]
        if names := [name for name in names if name != "metadata.parquet"]:
            return [home + name for name in names]
    return []


def files_in_split_folders(folder: str) -> list[str]:
    """Those in the folders such as train/ and test/ that a local folder, or else its data/, has."""
    for home in filter(os.path.isdir, (folder, os.path.join(folder, "data"))):
        names = [name for name in sorted(entries(home) or ()) if split_of_folders([name])]
        inner = filter(os.path.isdir, (os.path.join(home, name) for name in names))
        if paths := [path for one in inner for path in files_in(one)]:
            return paths
    return []
