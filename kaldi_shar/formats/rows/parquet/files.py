"""The Parquet files that a name stands for, and the split of each."""

from __future__ import annotations

import os
import re
from itertools import groupby

from kaldi_shar.errors import MissingFileError, UsageError
from kaldi_shar.formats.paths import below_common_folder, is_folder, stem_of
from kaldi_shar.formats.rows.parquet import layout
from kaldi_shar.formats.rows.parquet.card import listed_splits
from kaldi_shar.formats.rows.split_names import split_named, split_of_folders
from kaldi_shar.formats.tar.shards import Shard, check_none_lost, find_shards
from kaldi_shar.specifier import escape, unescape

_NUMBER = re.compile(r"[-_.]?[0-9]+$")


def _in_folder(folder: str) -> list[Shard]:
    paths = layout.files_in(folder) or layout.files_in_split_folders(folder)
    if not paths:
        raise MissingFileError(f"there are no Parquet files in {folder}; check the path, or give a pattern")
    shards = []
    for home, its_paths in groupby(paths, os.path.dirname):
        names = set(map(os.path.basename, its_paths))
        check_none_lost(home, names)
        found = find_shards(f"{escape(home)}/*{layout.ENDING}")
        shards += [shard for shard in found if os.path.basename(shard.name) in names]
    return shards


def find_files(name: str) -> list[Shard]:
    """`name` is a file, a pattern or a folder, as in a specifier."""
    path = unescape(name)
    if is_folder(path) and not name.endswith("*"):
        return _in_folder(path)
    try:
        shards = find_shards(name + layout.ENDING if name.endswith("*") else name)
    except MissingFileError:
        raise MissingFileError(f"no Parquet file matches {path}; check the path and the working directory") from None
    if not all(shard.seekable for shard in shards):
        raise UsageError(f"Parquet keeps its index at its end, so it cannot come from a stream; save {path} to a file")
    return shards


def by_split(shards: list[Shard]) -> dict[str | None, list[Shard]]:
    """A card names its files' splits, or else their folder does, or each file. None stands for files that have none.

    Beside files that have a split, a file with another name is in a split of that name.
    """
    if len(shards) < 2:
        return {None: shards}
    paths = below_common_folder(shard.name for shard in shards)
    cards = {home: listed_splits(home) for home in {os.path.dirname(shard.name) for shard in shards}}
    found = []
    for shard, path in zip(shards, paths, strict=True):
        *folders, name = path.split("/")
        numbered = layout.SHARD.fullmatch(name)
        by_name = numbered["split"] if numbered else split_named(stem_of(name))
        found.append(cards[os.path.dirname(shard.name)](name) or split_of_folders(folders) or by_name)
    splits: dict[str | None, list[Shard]] = {}
    has_splits = any(found)
    for shard, path, split in zip(shards, paths, found, strict=True):
        own = _NUMBER.sub("", stem_of(path.partition("/")[0])) if has_splits else None
        splits.setdefault(split or own or None, []).append(shard)
    return splits
