"""Publishing staged shards after those of a set. No shard of the set is written again."""

from __future__ import annotations

import heapq
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence

from kaldi_shar.formats.shar import layout, side_file
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import GROWTH, INDEX, STAGED, TABLES, ShardFile
from kaldi_shar.formats.shar.read import rows
from kaldi_shar.formats.shar.read.index import scan_keys
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.upkeep import erasing
from kaldi_shar.formats.shar.upkeep.newcomers import Newcomers
from kaldi_shar.formats.shar.write import publish, shards, writer_runs
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.model.edits import side_updates
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.source import peek_items

Shard = dict[str, ShardFile]  # The file of each field, and of "cuts".


def _staged(sources: Sequence[str]) -> Iterator[Shard]:
    for one in map(layout.staged_layout, sources):
        for at, cuts in enumerate(one.cuts):
            yield {"cuts": cuts} | {field: one.files_of(field)[at] for field in one.fields}


def _only_new(shard: Shard, newcomers: Newcomers, folder: str) -> Shard:
    """Another append may have brought some of the keys while this one ran."""
    if all(map(newcomers.is_new, erasing.keys_in(shard["cuts"]))):
        return shard
    os.makedirs(folder)
    thinned = {field: file._replace(path=os.path.join(folder, file.name)) for field, file in shard.items()}
    for field, file in shard.items():
        erasing.copy_without(file, lambda key: not newcomers.is_new(key), thinned[field].path)
    return thinned


def _items(shard: Shard, fields: Iterable[str]) -> Iterator[Item]:
    return peek_items(rows.read_shard(shard["cuts"], {field: shard[field] for field in fields if field in shard}))


def _storages(target: SharSource, new: Sequence[Shard], newcomers: Newcomers) -> dict[str, str]:
    """Those of the fields of both sides. The set may have gained a field since the new values were checked."""
    storages = {field: files[0].storage for field, files in target.layout.fields.items()}
    for field in {field for shard in new for field in shard} - {"cuts"}:
        if first := next((item for shard in new for item in _items(shard, [field]) if item.fields), None):
            newcomers.check_stored(first)
        for file in (shard[field] for shard in new if field in shard):
            if storages.setdefault(field, file.storage) != file.storage:
                raise shards.mixed_field(field)
    return storages


def _placeholders(folder: str, tag: str, cuts: ShardFile, storages: dict[str, str]) -> dict[str, str]:
    """Lhotse needs a file of every field for every shard."""
    if not storages:
        return {}
    with shards.ShardWriter(shards.staging(folder), tag, storages, None) as writer:
        for key in erasing.keys_in(cuts):
            writer.write(EncodedItem(key, {}))
    return {name: os.path.join(folder, name + STAGED) for name in writer.names.values()}


def _stage_tables(
    work: Work, newcomers: Newcomers, target: SharSource, first_part: str, new: Sequence[Shard], moves: dict[str, str]
) -> dict[str, str]:
    one = target.layout
    own, offered = side_file.still_true(one, target.items(["speaker"])), side_file.offered(first_part)
    items = (item for shard in new for item in _items(shard, ["speaker", "features"]))
    tables = side_updates.with_items(own, offered, items, bool(newcomers.removed))
    files = {file.name: file.path for run in (one.cuts, *one.fields.values()) for file in run}
    return side_file.stage(work.path, tables, files | moves)


def publish_appended(work: Work, sources: Sequence[str], skip_existing: bool = False) -> int:
    """Add the shards that are staged in the folders `sources`, and return their items' number. Hold the lock."""
    newcomers = Newcomers(work.folder if os.path.abspath(work.folder) == work.home else work.home)
    if (target := newcomers.target) is None:
        return publish.publish_set(work, sources, force=True)
    made = os.path.join(work.path, "merged")
    shutil.rmtree(made, ignore_errors=True)
    os.makedirs(made)
    new = list(_staged(sources))
    if skip_existing:
        new = [_only_new(shard, newcomers, os.path.join(made, str(at))) for at, shard in enumerate(new)]
    keys, sizes = scan_keys(shard["cuts"] for shard in new)
    newcomers.check_keys(keys)
    if not (new := [shard for shard, size in zip(new, sizes, strict=True) if size]):
        return 0
    storages, old, growth = _storages(target, new, newcomers), target.layout, layout.growth_of(work.home)

    moves: dict[str, str] = {}
    gained = {field: storage for field, storage in storages.items() if field not in old.fields}
    for cuts in old.cuts:
        moves |= _placeholders(made, cuts.tag, cuts, gained)
    all_cuts, tags = {file.name: file for file in old.cuts}, []
    for shard, tag in zip(new, growth.new_tags((file.name, file.tag) for file in old.cuts), strict=False):
        tags.append(tag)
        moves |= {shards.file_name(field, tag, file.storage): file.path for field, file in shard.items()}
        lacking = {field: storage for field, storage in storages.items() if field not in shard}
        moves |= _placeholders(made, tag, shard["cuts"], lacking)
        all_cuts[f"cuts{tag}.jsonl.gz"] = shard["cuts"]

    moves |= _stage_tables(work, newcomers, target, sources[0], new, moves)
    count = target.count()
    positions = heapq.merge(target.sorted_keys(), ((key, count + at) for key, at in keys.sorted_items()))
    moves[INDEX] = publish.stage_positions(work, all_cuts, positions, [*target.shard_sizes(), *filter(None, sizes)])
    moves |= work.stage(GROWTH, growth._replace(appended=[*growth.appended, *tags]).encode())
    moves |= writer_runs.stage_appended_run(work, tags)
    work.fields = {parts.ITEMS, *gained}
    work.publish_files(moves, [TABLES], sources)
    return len(keys)
