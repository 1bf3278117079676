"""Publishing a run: the shards of one SharWriter, in a folder that may hold those of others.

The file RUNS says where each run ended. A writer that is run again thus replaces all that it wrote before, and nothing
that another one appended.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from kaldi_shar.errors import DataError, ExistsError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import INDEX, KEPT, RUNS, STAGED, ShardFile
from kaldi_shar.formats.shar.read.index import scan_keys
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.formats.shar.write import publish
from kaldi_shar.formats.shar.write.shards import tag_of
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.streams import journal
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import log

Shards = Mapping[str, Mapping[str, ShardFile]]  # By field, and then by tag. "cuts" counts as a field.


class MixedRuns(ExistsError):
    """The new shards would stand among old ones that may belong to an earlier run of the same writer."""


def _by_tag(fields: Mapping[str, Sequence[ShardFile]]) -> Shards:
    return {field: {file.tag: file for file in files} for field, files in fields.items() if files}


def _staged(path: str) -> Shards:
    staged = layout.staged_layout(path)
    return _by_tag({**staged.fields, "cuts": staged.cuts})


def name_of(path: str) -> str:
    """A name for the run that is staged in a work folder. It is the same when the writer is run again."""
    new = _staged(path)
    return f"shards-{'+'.join(sorted(new))}"[:150] + min(tag for files in new.values() for tag in files)


def _recorded_ends(folder: str) -> dict[str, int]:
    """For the first shard of each run, such as "cuts.000003", the number after that of its last."""
    state = None if is_url(folder) else layout.read_state(os.path.join(folder, RUNS))
    return {start: end for start, end in (state or {}).items() if start != "version" and isinstance(end, int)}


def _still_there(ends: Mapping[str, int], shards: Shards) -> dict[str, int]:
    """The recorded runs whose first shard has not been removed."""
    present = {field + tag for field, files in shards.items() for tag in files}
    return {start: end for start, end in ends.items() if start in present}


def _mixed(folder: str, file: ShardFile) -> MixedRuns:
    return MixedRuns(
        f"{folder} has {file.name}, which may be of an earlier run and would stay among the new shards; "
        "remove the old shards that are not wanted, or write to another folder"
    )


def check_no_earlier_run(folder: str, fields: Collection[str], first: int) -> None:
    """A run of no cuts publishes nothing, so the shards of its earlier run would pass for its result."""
    ends = _still_there(_recorded_ends(folder), _by_tag(layout.list_shards(folder)))
    if any(field + tag_of(first) in ends for field in fields):
        raise ExistsError(f"{folder}: no cut was written, so the shards of the earlier run stay; check the input")


def _has_same_keys(old: Mapping[str, ShardFile], new: Mapping[str, ShardFile]) -> bool:
    return all([*scan_keys([old[tag]])[0]] == [*scan_keys([file])[0]] for tag, file in new.items() if tag in old)


def _rest_of_earlier_run(folder: str, old: Shards, new: Shards, first: int, ends: Mapping[str, int]) -> list[ShardFile]:
    """The shards by which the earlier run of this writer was longer. It raises where nothing records its end."""
    rest = []
    for field, files in new.items():
        present, end = old.get(field, {}), first + len(files)
        if not first and "" in present:
            raise _mixed(folder, present[""])
        if present.keys().isdisjoint(files):
            continue
        old_end = ends.get(field + tag_of(first), first)
        rest += [present[tag] for tag in map(tag_of, range(end, old_end)) if tag in present]
        if old_end < end and tag_of(end) in present and field + tag_of(end) not in ends:
            is_repair = first and _has_same_keys(old.get("cuts", {}), new.get("cuts", {}))
            if not is_repair:
                raise _mixed(folder, present[tag_of(end)])
    return rest


def _check_other_runs(folder: str, old: Shards, new: Shards, first: int, ends: Mapping[str, int]) -> None:
    """Refuse to write over the cuts of a run that starts at another shard, unless the new shards have them too."""
    starts = {int(name.rpartition(".")[2]): end for name, end in ends.items() if name.startswith("cuts.")}
    theirs = {tag_of(at) for start, end in starts.items() if start != first for at in range(start, end)}
    if shared := sorted(theirs & old.get("cuts", {}).keys() & new.get("cuts", {}).keys()):
        keys = scan_keys(new["cuts"].values())[0]
        for file in map(old["cuts"].__getitem__, shared):
            if any(key not in keys for key in scan_keys([file])[0]):
                raise MixedRuns(
                    f"{folder}: the new shards would take the place of {file.name}, whose cuts another writer wrote; "
                    "give the writers shard numbers that do not overlap, or remove that shard if it is not wanted"
                )


def _check_other_fields(folder: str, old: Shards, new: Shards, gone: Collection[str]) -> None:
    """A field that is not being written must stay with its own cuts. `gone` has the tags of the shards that go."""
    for field in old.keys() - new.keys():
        cuts = {tag: file for tag, file in old.get("cuts", {}).items() if tag in old[field]}
        if not _has_same_keys(cuts, new.get("cuts", {})) or not old[field].keys().isdisjoint(gone):
            if "cuts" not in new:
                raise ExistsError(f"{folder} has more cuts than these; write the field for all of them")
            raise ExistsError(f"{folder} has the field {field} for other cuts; clear the folder, or write elsewhere")


def _repairs_indexed_set(folder: str, old: Mapping[str, ShardFile], new: Mapping[str, ShardFile]) -> bool:
    """Whether the new cuts only replace shards of the same keys, in a set whose index should then stay."""
    return new.keys() <= old.keys() and os.path.exists(os.path.join(folder, INDEX)) and _has_same_keys(old, new)


def _stage_index(work: Work, cuts: Mapping[str, ShardFile]) -> str:
    cuts = dict(sorted(cuts.items()))
    try:
        keys = scan_keys(cuts.values())
    except DataError as error:
        raise DataError(
            f"the new shards do not fit with those in {work.folder}, so clear it or write elsewhere ({error})"
        ) from None
    return publish.stage_index(work, cuts, keys)


def _stage_ends(work: Work, ends: Mapping[str, int], new: Shards, first: int | None) -> dict[str, str]:
    if first is not None:
        replaced = {field + tag for field, files in new.items() for tag in files}
        ends = {start: end for start, end in ends.items() if start not in replaced}
        ends |= {field + tag_of(first): first + len(files) for field, files in new.items()}
    return work.stage(RUNS, journal.encode_state(dict(sorted(ends.items()))))


def stage_appended_run(work: Work, tags: Sequence[str]) -> dict[str, str]:
    """Record an append as a run, so that a SharWriter that is run again with more cuts does not write over it."""
    if not tags[0][1:].isdecimal():
        return {}
    cuts = {"cuts": dict.fromkeys(tags, ShardFile(""))}
    return _stage_ends(work, _recorded_ends(work.home), cuts, int(tags[0][1:]))


def publish_run(work: Work, path: str, first: int | None) -> None:
    """Publish the shards that are staged in `path`. `first` is the number of the first, or None if they have none."""
    new, name = _staged(path), name_of(path)
    moves = {file.name.removesuffix(STAGED): file.path for files in new.values() for file in files.values()}
    with work.locked():
        old, recorded = _by_tag(layout.list_shards(work.home)), _recorded_ends(work.home)
        ends, rest = _still_there(recorded, old), []
        if first is not None:
            _check_other_runs(work.folder, old, new, first, ends)
            rest = _rest_of_earlier_run(work.folder, old, new, first, ends)
        gone = [*rest, *(file for field in new for tag, file in old.get(field, {}).items() if tag in new[field])]
        _check_other_fields(work.folder, old, new, {file.tag for file in rest})
        deletes = [file.name for file in gone]
        if "cuts" in new:
            if removed := RemovedKeys.of(work.home):
                removed.refuse(scan_keys(new["cuts"].values())[0], work.folder)
            cuts = {file.name.removesuffix(STAGED): file for file in new["cuts"].values()}
            others = {file.name: file for file in old.get("cuts", {}).values() if file.name not in deletes}
            if others and "" in new["cuts"]:
                raise _mixed(work.folder, others[min(others)])
            if others:
                publish.check_no_shard_lost(work.home, list(map(ShardFile, cuts)))
            # This may be one of many writers, and for a new index each of them would read every key again.
            if others and first is None and not _repairs_indexed_set(work.home, old["cuts"], new["cuts"]):
                deletes.append(INDEX)
            else:
                moves[INDEX] = _stage_index(work, others | cuts)
        if (first is not None or ends != recorded) and not is_url(work.home):
            moves |= _stage_ends(work, ends, new, first)
        work.publish_files(moves, deletes)
        if not is_url(work.home):
            parts.remove(os.path.join(work.home, KEPT, name))
    if first is not None:
        _warn_of_gaps(work.folder, _by_tag(layout.list_shards(work.home)))


def _warn_of_gaps(folder: str, found: Shards) -> None:
    if uneven := [field for field, files in found.items() if files.keys() != found.get("cuts", files).keys()]:
        log.warn(f"{folder} cannot be read whole until {', '.join(uneven)} and the cuts have the same shards")
