"""Publishing shards into a Shar set, through the transaction of `streams`, without losing what others put there."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from kaldi_shar.errors import DataError, ExistsError, UsageError
from kaldi_shar.formats.shar import layout, side_file
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import INDEX, KEPT, PARTS, PRIVATE, RUNS, STAGED, STATE, TABLES, Layout, ShardFile
from kaldi_shar.formats.shar.read.entries import entries
from kaldi_shar.formats.shar.read.index import lost_shards, scan_keys, write_index
from kaldi_shar.formats.shar.write import shards
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.streams import disk, journal, transaction
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import write_file
from kaldi_shar.support import log
from kaldi_shar.support.closing import Kept


def locked(folder: str) -> AbstractContextManager[None]:
    """Hold the set's lock, with any interrupted publication completed."""
    return transaction.locked(folder, PRIVATE)


def write_state(path: str, state: Mapping[str, object]) -> None:
    write_file(path, journal.encode_state(state), sync=True)


def _fields_of(names: Iterable[str]) -> set[str]:
    return {found[0] for name in names if (found := layout.shard_file(name))}


class Work(transaction.Transaction):
    """A change to the Shar set in `folder`. Open it before reading the set that it is going to replace."""

    private = PRIVATE
    marks_uploads = False  # Readers refuse a field that lacks shards, and can go on using the others.

    def __init__(self, folder: str, name: str | None = None, resume: bool = False) -> None:
        super().__init__(folder, name, resume)
        self.before_change: Callable[[], None] = lambda: None
        self.fields: set[str] | None = None  # The fields that get new values, where the files' names do not tell.
        with suppress(OSError):  # Resumed work starts from the set as it is now.
            os.unlink(os.path.join(self.path, parts.CHANGED))

    def publish_files(self, moves: Mapping[str, str], deletes: Iterable[str] = (), spent: Sequence[str] = ()) -> None:
        """Change some files of the set. `moves` maps names in the set to paths, and the work folders `spent` go too."""
        moves, deletes = dict(moves), list(deletes)
        with self.locked():
            layout.refuse_foreign(self.folder, layout.foreign_files(self.home, among={*moves, *deletes}))
            self.replace_files(moves, deletes, spent)

    def replace_files(self, moves: Mapping[str, str], deletes: Sequence[str], spent: Sequence[str] = ()) -> None:
        """As `publish_files`, with no checks. The cuts move last, and an index of Lhotse 2.0 goes with its shard."""
        moves = dict(sorted(moves.items(), key=lambda move: move[0].startswith("cuts.")))
        touched = {*moves, *deletes} - {INDEX, TABLES, RUNS}
        fields = _fields_of(touched) if self.fields is None else self.fields
        if is_url(self.home):
            # With the old shards gone first, an interrupted upload leaves a set that is refused, and never a mixed one.
            deletes = [*deletes, *(name for name in moves if not name.startswith("cuts."))]
            deletes = sorted(set(deletes) - {INDEX}, key=lambda name: not name.startswith("cuts."))
        else:
            deletes = [name for name in deletes if name not in moves]
            parts.note_change(self.home, fields, own=[self.path, *spent])
        self.before_change()
        self.switch(moves, [*deletes, *(f"{name}.idx" for name in sorted(touched))], spent)

    def set_aside(self, subfolder: str, name: str, state: Mapping[str, Any]) -> None:
        """Leave the work for shar-commit, among the PARTS or the KEPT, in place of any of the same name."""
        self._check_local()
        target = os.path.join(self.home, subfolder, name)
        write_state(os.path.join(self.path, STATE), state)
        with self.locked():
            self.check_owner()
            os.makedirs(os.path.dirname(target), exist_ok=True)
            parts.remove(target)
            if os.path.exists(target):  # NFS keeps deleted files that are open. The next writer clears them away.
                os.rename(target, f"{os.path.dirname(self.path)}/writer-{os.urandom(6).hex()}")
            os.rename(self.path, target)
            disk.sync_folder(os.path.dirname(target))

    def leave_unclosed(self, name: str, state: Mapping[str, Any], job: tuple[int, int] | None = None) -> Kept | None:
        """Set aside the work of a writer that was never closed, with a note that keeps shar-commit from taking it.

        The command removes that one note, so the unclosed parts of other jobs still wait.
        """
        if is_url(self.home):
            return None
        parts.note_unclosed(self.path)
        subfolder, folder = parts.waiting_place(name, job)
        self.set_aside(subfolder, folder, {**state, "job": job} if job else state)
        path = os.path.join(self.home, subfolder, folder)
        steps = ["rm", "-f", os.path.join(path, parts.UNCLOSED)], ["shar-commit", f"--only={name}", self.home]
        return Kept(path, " && ".join(map(shlex.join, steps)))

    def start_part(self, job: tuple[int, int], field: str = "cuts") -> None:
        """Withdraw the part that an earlier run of this job left, so that it is not published if this run fails."""
        self._check_local()
        with self.locked():
            parts.note_restart(self.home, field, job)

    def leave_part(self, job: tuple[int, int], state: Mapping[str, Any]) -> None:
        """Leave the work as part I of N. A whole set's part has no "field" in its state, and may have "mode"."""
        self._check_local()
        field = state.get("field", "cuts")
        with self.locked():
            parts.note_rerun(self.home, field, job, self.path)
            self.set_aside(PARTS, parts.part_name(field, job), {**state, "job": job})

    def _check_local(self) -> None:
        if is_url(self.home):
            raise UsageError(
                f"{self.folder}: job= needs a shared file system; commit there, then upload with shar-copy"
            )


def _lost_shards(folder: str, new_cuts: Sequence[ShardFile] = ()) -> str | None:
    return lost_shards(Layout([folder], [*layout.list_shards(folder).get("cuts", ()), *new_cuts], {}))


def check_no_shard_lost(folder: str, new_cuts: Sequence[ShardFile] = ()) -> None:
    """Call this before a set that keeps its items gets a new index, since the old one is the only record of a loss."""
    if lost := _lost_shards(folder, new_cuts):
        raise DataError(lost)


def stage_index(work: Work, cuts: Mapping[str, ShardFile], keys: tuple[KeyIndex, list[int]] | None = None) -> str:
    """Index the cuts files, given under the names that they will have. Returns the path to publish as INDEX."""
    with shards.staging(work.path)("index") as output:
        write_index(output, cuts, keys)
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
    newer = set() if force else _fields_of(work.changed())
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
        moves |= side_file.stage(work.path, sources[0] if sources else work.path, moves)
        moves[INDEX] = stage_index(work, cuts, keys)
        work.fields = None
        deletes = [*(file.name for files in old.values() for file in files), TABLES, RUNS]
        work.replace_files(moves, deletes, sources or ())
        if not is_url(work.home):
            parts.remove(os.path.join(work.home, KEPT, "cuts"))
    return len(keys[0])


def index_set(folder: str) -> int:
    """Save the key index of a set, whoever wrote it, and return its count."""
    layout.read_layout([folder])
    with Work(folder) as work, work.locked():
        cuts = {shard.name: shard for shard in layout.read_layout([work.home]).cuts}
        keys = scan_keys(cuts.values())
        lost = _lost_shards(work.home)
        work.replace_files({INDEX: stage_index(work, cuts, keys)}, ())
    if lost:
        log.warn(f"{lost.partition(';')[0]}. The new index no longer records that.")
    return len(keys[0])
