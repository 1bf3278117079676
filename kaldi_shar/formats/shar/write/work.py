"""A change to a Shar set: the transaction of `streams`, with the set's history and the work that waits in it."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout, saved_values
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import (
    GROWTH,
    HISTORY,
    INDEX,
    PARTS,
    PRIVATE,
    STAGED,
    STATE,
    ShardFile,
)
from kaldi_shar.formats.shar.upkeep import history
from kaldi_shar.formats.shar.upkeep.erasing import Erasure
from kaldi_shar.formats.shar.upkeep.history import SetChange
from kaldi_shar.formats.shar.upkeep.payloads import is_unchanged
from kaldi_shar.formats.shar.write import shards
from kaldi_shar.streams import disk, journal, transaction
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import write_file
from kaldi_shar.support.closing import Kept
from kaldi_shar.support.progress import progress


def locked(folder: str) -> AbstractContextManager[None]:
    """Hold the set's lock, with any interrupted publication completed."""
    return transaction.locked(folder, PRIVATE)


def write_state(path: str, state: Mapping[str, object]) -> None:
    write_file(path, journal.encode_state(state), sync=True)


def fields_in(names: Iterable[str]) -> set[str]:
    return {found[0] for name in names if (found := layout.shard_file(name))}


class Work(transaction.Transaction):
    """A change to the Shar set in `folder`. Open it before reading the set that it is going to replace."""

    private = PRIVATE
    marks_uploads = False  # Readers refuse a field that lacks shards, and can go on using the others.

    def __init__(self, folder: str, name: str | None = None, resume: bool = False, kind: str = "") -> None:
        super().__init__(folder, name, resume, kind=kind)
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
        """As `publish_files`, with no checks. The change joins the set's history."""
        if is_url(self.home):
            # With the old shards gone first, an interrupted upload leaves a set that is refused, and never a mixed one.
            deletes = [*deletes, *(name for name in moves if not name.startswith("cuts."))]
            deletes = sorted(set(deletes) - {INDEX}, key=lambda name: not name.startswith("cuts."))
            self.change_files(moves, deletes, spent)
            return
        with self.keeping_history() as changes:
            if self.fields is None:
                self.fields = fields_in([*moves, *deletes])
            # A tar that is written again as it was stays in place, and so its readers go on.
            same = {
                name for name in moves if name.endswith(".tar") and is_unchanged(f"{self.home}/{name}", moves[name])
            }
            moves = {name: path for name, path in moves.items() if name not in same}
            deletes = [name for name in deletes if name not in same]
            if same or fields_in([*moves, *deletes]):
                if "cuts" in fields_in(moves) and "cuts" not in fields_in(os.listdir(self.home)):
                    changes = []  # A set that is new has no state to go back to.
                else:
                    changes = history.with_change(changes, history.keep(self.home, moves, deletes))
            self.change_files(moves, deletes, spent, changes)

    def erase_files(self, erasure: Erasure, command: str, obstacle: str) -> None:
        """As `replace_files`, but nothing is kept, and the history so far goes too. It then has only this change."""
        spent = [*erasure.spent, history.old_folder(self.home)]
        # Saved values that another program has left out of date may hold any item.
        stale = saved_values.out_of_date(self.home, layout.list_shards(self.home).get("cuts", ()))
        changes = [SetChange(int(time.time()), command, obstacle=obstacle)]
        self.change_files(erasure.moves, [*erasure.deletes, *stale], spent, changes)

    @contextmanager
    def keeping_history(self) -> Iterator[list[SetChange]]:
        """The changes so far. Whether or not one follows, the files that none of them needs are then cleared."""
        changes = history.read(self.home)
        try:
            yield changes
        finally:
            history.clear_unlisted(self.home)

    def change_files(
        self, moves: Mapping[str, str], deletes: Sequence[str], spent: Sequence[str], changes: Sequence[SetChange] = ()
    ) -> None:
        """`changes` is the history from now on. The cuts move last, and an index of Lhotse 2.0 goes with its shard."""
        moves = dict(sorted(moves.items(), key=lambda move: move[0].startswith("cuts.")))
        touched = [name for name in {*moves, *deletes} if "/" not in name]
        cuts = sorted(name for name in touched if fields_in([name]) == {"cuts"})
        deletes = [
            *deletes,
            *(saved_values.name_for(name) for name in cuts if name in self._seen or not is_url(self.home)),
        ]
        new_cuts = {name: ShardFile(moves[name], storage="jsonl") for name in cuts if name in moves}
        moves = self.stage_values(new_cuts) | moves
        if not is_url(self.home):
            moves |= self._stage_ends(moves, deletes)
            moves |= self.stage(HISTORY, recent) if (recent := history.encode(changes)) else {}
            deletes = [name for name in (*deletes, HISTORY) if name not in moves]
            fields = fields_in(touched) if self.fields is None else self.fields
            parts.note_change(self.home, fields, own=[self.path, *spent])
        self.before_change()
        self.switch(moves, [*deletes, *(f"{name}.idx" for name in sorted(touched))], spent)

    def stage_values(self, cuts: Mapping[str, ShardFile]) -> dict[str, str]:
        """Stage the saved values of each cuts file, and return the staged paths by their final names.

        `cuts` is keyed by final name too. A cuts file is read only if its writer left no values beside it.
        """

        def staged(name: str) -> str | None:
            if cuts[name].path.endswith(STAGED) and saved_values.read(cuts[name]):
                return saved_values.path_for(cuts[name].path)
            path = saved_values.path_for(transaction.staged_path(self.path, name))
            return path if saved_values.make(cuts[name], path) else None

        return {
            saved_values.name_for(name): path for name in progress(cuts, len(cuts), "shards") if (path := staged(name))
        }

    def stage(self, name: str, content: bytes) -> dict[str, str]:
        """The move that gives one of our own small files this content."""
        with shards.staging(self.path)(os.path.basename(name)) as output:
            output.write(content)
        return {name: output.name}

    def _stage_ends(self, moves: Collection[str], deletes: Collection[str]) -> dict[str, str]:
        """In an added folder, note where each field that changes is going to end."""
        names = sorted({*os.listdir(self.home)}.difference(deletes).union(moves))
        ends = {found[0]: found[1].tag for name in names if (found := layout.shard_file(name))}
        if "cuts" in ends or GROWTH in moves or not (changing := fields_in([*moves, *deletes])):
            return {}
        growth = layout.growth_of(self.home)
        ends = {field: tag if field in changing else growth.ends.get(field, tag) for field, tag in ends.items()}
        return self.stage(GROWTH, growth._replace(ends=ends).encode())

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
            disk.sync_to_disk(os.path.dirname(target))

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


@contextmanager
def changing(folder: str) -> Iterator[Work]:
    """Work that holds the set's lock from its start to its end."""
    with locked(folder), Work(folder) as work:
        yield work
