"""Publishing a whole Shar set or its index, without losing what others put there."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kaldi_shar.errors import DataError, ExistsError, UsageError
from kaldi_shar.formats.shar import layout, saved_values, side_file
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import (
    GROWTH,
    INDEX,
    KEPT,
    REMOVED,
    RUNS,
    STAGED,
    TABLES,
    Layout,
    ShardFile,
)
from kaldi_shar.formats.shar.read.entries import entries
from kaldi_shar.formats.shar.read.index import SetIndex, lost_shards, scan_keys, write_index
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.formats.shar.upkeep import erasing
from kaldi_shar.formats.shar.write import shards
from kaldi_shar.formats.shar.write.work import Work, changing, fields_in
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.streams.files import File
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import log

_REPLACED = "replaced the whole set"


def _lost_shards(folder: str, new_cuts: Sequence[ShardFile] = ()) -> str | None:
    return lost_shards(
        Layout(
            [folder], [*layout.list_shards(folder).get("cuts", ()), *new_cuts], {}, layout.private_file(folder, INDEX)
        )
    )


def check_no_shard_lost(folder: str, new_cuts: Sequence[ShardFile] = ()) -> None:
    """Call this before a set that keeps its items gets a new index, since the old one is the only record of a loss."""
    if lost := _lost_shards(folder, new_cuts):
        raise DataError(lost)


def stage_index(work: Work, cuts: Mapping[str, ShardFile], keys: tuple[KeyIndex, list[int]] | None = None) -> str:
    """Index the cuts files, given under the names that they will have. Returns the path to publish as INDEX.

    `keys` is what `scan_keys` gives for them.
    """
    positions, sizes = keys or scan_keys(cuts.values())
    return stage_positions(work, cuts, positions.sorted_items(), sizes)


def stage_positions(
    work: Work, cuts: Mapping[str, ShardFile], positions: Iterator[tuple[str, int]], sizes: Sequence[int]
) -> str:
    """As `stage_index`, with no need to read the cuts. `positions` come in the order of their keys."""
    with shards.staging(work.path)("index") as output:
        write_index(output, cuts, positions, sizes)
    return output.name


def _renumbered(sources: Sequence[str]) -> tuple[dict[str, str], dict[str, ShardFile]]:
    """The shards of several work folders as one set: the path of each file, and the cuts files, by their new names."""
    staged = [layout.staged_layout(path) for path in sources]
    found = [(one, at) for one in staged for at in range(len(one.cuts))]
    if len(staged) > 1:  # Jobs that had no keys leave no shard, unless none had any.
        found = [(one, at) for one, at in found if scan_keys([one.cuts[at]])[0]] or found[-1:]
    moves, cuts = {}, {}
    for number, (one, at) in enumerate(found):
        tag = shards.tag_of(number) if len(staged) > 1 else one.cuts[at].tag
        for field, file in (*((field, one.files_of(field)[at]) for field in one.fields), ("cuts", one.cuts[at])):
            name = field + tag + file.name.removesuffix(STAGED).removeprefix(field + file.tag)
            moves[name] = file.path
            if field == "cuts":
                cuts[name] = file
    return moves, cuts


def _check_replaceable(work: Work, force: bool) -> None:
    layout.refuse_foreign(work.folder, layout.foreign_files(work.home))
    newer = set() if force else fields_in(work.changed())
    if newer and layout.list_shards(work.home):
        raise ExistsError(
            f"another program changed {', '.join(sorted(newer))} in {work.folder} while this one ran, and replacing "
            "the set would undo that; run this again"
        )


def publish_set(work: Work, sources: Sequence[str] | None = None, force: bool = False) -> int:
    """Make the staged shards the whole set, and return its count. The old shards go.

    `sources` are work folders to take the shards from, in order. They are renumbered and moved, not copied.
    Unless `force`, it is an error if the set has changed since `work` was opened. Then the new set is kept aside.
    """
    moves, cuts = _renumbered(sources or [work.path])
    keys = scan_keys(cuts.values())
    with work.locked():
        try:
            _check_replaceable(work, force)
        except ExistsError as refusal:
            if is_url(work.home) or list(sources or [work.path]) != [work.path]:
                raise
            work.set_aside(KEPT, "cuts", {"mode": "replace"})
            raise ExistsError(
                f"{refusal}. The new set is kept: publish it with shar-commit --force {work.folder}, "
                "or drop it with --discard"
            ) from None
        old = layout.list_shards(work.home)
        if not keys[0] and any(next(entries(file), None) for file in old.get("cuts", ())):
            raise UsageError(f"{work.folder}: the new set is empty, so the old one was left as it is; check the input")
        first = sources[0] if sources else work.path
        moves |= side_file.stage(work.path, side_file.offered(first), moves)
        moves |= _stage_removed(work, first, keys[0])
        moves[INDEX] = stage_index(work, cuts, keys)
        work.fields = None
        deletes = [*(file.name for files in old.values() for file in files), TABLES, RUNS, REMOVED]
        if [file.name for file in old.get("cuts", ())] != list(cuts):  # Added folders no longer pair up.
            deletes.append(GROWTH)
        if "cuts" in old and not is_url(work.home):
            _replace_set(work, erasing.Erasure(moves, deletes, list(sources or ())), keys[0])
        else:
            work.replace_files(moves, deletes, sources or ())
        if not is_url(work.home):
            parts.remove(os.path.join(work.home, KEPT, "cuts"))
    return len(keys[0])


def offer_removed(work: Work, source_folders: Iterable[str]) -> None:
    """A copy of a set remembers what was removed from that set."""
    if removed := RemovedKeys.of(*filter(os.path.isdir, source_folders)):
        work.stage(REMOVED, removed.encode())


def _stage_removed(work: Work, first_part: str, keys: KeyIndex) -> dict[str, str]:
    offered = os.path.join(first_part, os.path.basename(REMOVED) + STAGED)
    removed = RemovedKeys.of(work.home)
    removed.hashes |= RemovedKeys.read(File(offered) if os.path.exists(offered) else None).hashes
    removed.refuse(keys, f"{work.folder} or a source of it", "leave it out, or if it is another item, rename it")
    return work.stage(REMOVED, removed.encode()) if removed else {}


def _replace_set(work: Work, change: erasing.Erasure, keys: KeyIndex) -> None:
    """Nothing stays of the items that the new set lacks, since leaving them out is how people take them away."""
    old = layout.read_layout([work.home])
    index = SetIndex(old, permissive=True)

    def is_gone(key: str) -> bool:
        return key not in keys and index.position(key) is not None

    if any(key not in keys for key in index.keys()):  # noqa: SIM118
        change.add(erasing.from_unfinished(work, is_gone, change.spent))
        work.erase_files(change, log.command_line(arguments=False), _REPLACED)
    elif any(files[0].storage == "tar" for files in old.fields.values()):
        work.erase_files(change, log.command_line(), _REPLACED)
    else:
        work.replace_files(*change)


def index_set(folder: str) -> int:
    """Save the key index and the small values of a set, whoever wrote it, and return its count."""
    layout.read_layout([folder])
    with changing(folder) as work:
        cuts = {shard.name: shard for shard in layout.read_layout([work.home]).cuts}
        keys = scan_keys(cuts.values())
        lost = _lost_shards(work.home)
        moves, stale = {INDEX: stage_index(work, cuts, keys)}, list[str]()
        if not is_url(work.home):
            lacking = {name: one for name, one in cuts.items() if not saved_values.are_whole(one)}
            moves |= work.stage_values(lacking)
            stale = saved_values.out_of_date(work.home, cuts.values())
        work.replace_files(moves, stale)
    if lost:
        log.warn(f"{lost.partition(';')[0]}. The new index no longer records that.")
    return len(keys[0])
