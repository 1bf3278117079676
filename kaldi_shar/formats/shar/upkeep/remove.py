"""Erasing items from a set, and from the folders that were added to it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout, side_file
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import GROWTH, INDEX, REMOVED, TABLES, ShardFile
from kaldi_shar.formats.shar.read.entries import readable_count
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.formats.shar.upkeep import erasing
from kaldi_shar.formats.shar.write import publish
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.sets.source import good_items, locate, starts_of
from kaldi_shar.support import log

_OBSTACLE = "erased items for good, and with them the history before it"


def _publish(work: Work, change: erasing.Erasure, removed: RemovedKeys) -> None:
    change.add(erasing.from_unfinished(work, removed.__contains__))
    work.fields = {parts.ITEMS}  # Parts that wait have lost the same items, and so are not out of date.
    work.erase_files(change, log.command_line(arguments=False), _OBSTACLE)  # Its arguments name whom it erases.


def from_set(work: Work, gone: Mapping[str, int]) -> None:
    """Erase the items with these keys and positions, and remember their keys. Call it under the lock."""
    source = SharSource(layout.read_layout([work.home]))
    one, sizes, positions = source.layout, list(source.shard_sizes()), sorted(gone.values())
    starts, change = starts_of(sizes), erasing.Erasure({}, [], [])
    fields = [one.cuts, *map(one.files_of, one.fields)]
    shards = sorted({locate(starts, position)[0] for position in positions})
    for shard in shards:
        staying = [key for key in erasing.keys_in(one.cuts[shard]) if key not in gone]
        change.add(erasing.from_shard(work, [files[shard] for files in fields], gone.__contains__, staying))
        sizes[shard] = len(staying)

    old = set(change.deletes)
    files = {file.name: file.path for run in fields for file in run if file.name not in old} | change.moves
    tables = side_file.still_true(one, source.items(["speaker"]))
    items = list(good_items(source.read(positions, ["speaker"]), source.skips)) if tables else []
    change.moves.update(side_file.stage(work.path, tables, files, items))
    change.deletes.append(TABLES)

    cuts = {file.name: ShardFile(files[file.name], storage="jsonl") for file in one.cuts}
    moved = ((key, at - bisect_left(positions, at)) for key, at in source.sorted_keys() if key not in gone)
    change.moves[INDEX] = publish.stage_positions(work, cuts, moved, sizes)

    removed, growth = RemovedKeys.of(work.home), layout.growth_of(work.home)
    removed.add(gone)
    tags = [one.cuts[shard].tag for shard in shards]
    shrunk = [*(tag for tag in growth.shrunk if tag not in tags), *tags]
    change.moves.update(work.stage(REMOVED, removed.encode()))
    change.moves.update(work.stage(GROWTH, growth._replace(shrunk=shrunk).encode()))
    _publish(work, change, removed)


def check_belongs(folder: str, base: str) -> None:
    """Refuse a folder that was added to another set, as far as the first shard of each field tells."""
    cuts, removed = {file.tag: file for file in layout.list_shards(base)["cuts"]}, RemovedKeys.of(base)
    for file, *_ in layout.list_shards(folder).values():
        keys = [key for key in erasing.keys_in(file) if key not in removed]
        if file.tag in cuts and keys != erasing.keys_in(cuts[file.tag]):
            raise UsageError(f"{file.path} has other keys than {base}, as if of another set; leave that folder out")


def from_added_folder(work: Work, base: str) -> bool:
    """Erase all that was removed from the set `base`. False if the folder had missed no removal. Hold both locks."""
    removed, here = RemovedKeys.of(base), layout.list_shards(work.home)
    if "cuts" in here:  # It is also a set of its own.
        keys = SharSource(layout.read_layout([work.home])).sorted_keys()
        if gone := {key: position for key, position in keys if key in removed}:
            from_set(work, gone)
        return bool(gone)
    source, growth, own = SharSource(layout.read_layout([base])), layout.growth_of(base), layout.growth_of(work.home)
    by_tag: dict[str, list[ShardFile]] = {}
    for file in (file for files in here.values() for file in files):
        by_tag.setdefault(file.tag, []).append(file)
    change, shrunk = erasing.Erasure({}, [], []), set(growth.shrunk)
    for cuts, size in zip(source.layout.cuts, source.shard_sizes(), strict=True):
        files = by_tag.pop(cuts.tag, [])
        if stale := [file for file in files if cuts.tag in shrunk and readable_count(file) != size]:
            change.add(erasing.from_shard(work, stale, removed.__contains__, erasing.keys_in(cuts)))
    if not change.moves and own.removed == len(removed):
        return False
    # What was computed for an append that was undone may be of items that came again later.
    undone = [file for tag in growth.appended for file in by_tag.get(tag, ())]
    change.deletes.extend(file.name for file in undone)
    ends = dict(own.ends)
    for field, files in here.items():
        if (staying := [file.tag for file in files if file not in undone]) and ends.get(field) == files[-1].tag:
            ends[field] = staying[-1]
    change.moves.update(work.stage(GROWTH, own._replace(ends=ends, removed=len(removed)).encode()))
    _publish(work, change, removed)
    return True
