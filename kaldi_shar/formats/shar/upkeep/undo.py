"""Taking back the last change of a folder, from its history."""

from __future__ import annotations

import os
import time
from collections.abc import Collection

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import INDEX, ShardFile
from kaldi_shar.formats.shar.upkeep import history, payloads
from kaldi_shar.formats.shar.upkeep.history import SetChange
from kaldi_shar.formats.shar.write import publish
from kaldi_shar.formats.shar.write.work import Work, changing, fields_in
from kaldi_shar.streams.output import FileOutput
from kaldi_shar.streams.transaction import staged_path


def standing(folder: str) -> list[SetChange]:
    """The changes that have not been undone, the last one first."""
    changes = history.read(folder)
    if not changes and not layout.list_shards(folder):
        layout.read_layout([folder])  # This says what is wrong with it.
    return [change for change in reversed(changes) if not change.undone]


def in_words(change: SetChange) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(change.time))}  {change.command}"


def _last(folder: str) -> SetChange:
    if not (changes := standing(folder)):
        raise UsageError(
            f"{folder} has no change to undo; its history begins after it was made, and goes back {history.DAYS} days"
        )
    if changes[0].obstacle:
        raise _impossible(folder, changes[0], f"it {changes[0].obstacle}")
    return changes[0]


def _impossible(folder: str, change: SetChange, reason: str) -> UsageError:
    return UsageError(
        f"{folder}: the last change ({in_words(change)}) cannot be undone, as {reason}; "
        "write the old values again, or restore a copy"
    )


def _check_as_left(work: Work, change: SetChange) -> None:
    for name in sorted({*change.wrote, *change.kept, *change.outlined} - {INDEX}):
        path = f"{work.home}/{name}"
        if (history.stamp(path) if os.path.exists(path) else None) != change.wrote.get(name):
            raise _impossible(work.folder, change, f"another program has since changed {name}")
    for name in change.without([INDEX]).files():
        path = os.path.join(history.old_folder(work.home), name)
        if os.path.islink(path) or not os.path.isfile(path):
            raise _impossible(work.folder, change, f"{path} is gone")


def _tags(names: Collection[str]) -> dict[str, set[str]]:
    tags: dict[str, set[str]] = {}
    for field, file in filter(None, map(layout.shard_file, names)):
        tags.setdefault(field, set()).add(file.tag)
    return tags


def _stage(work: Work, change: SetChange) -> dict[str, str]:
    old, moves = history.old_folder(work.home), {}
    for name, kept in change.kept.items():
        if os.path.isfile(source := f"{old}/{kept}") and not os.path.islink(source):
            moves[name] = staged_path(work.path, os.path.basename(name))
            history.link_or_copy(source, moves[name])
    for name, (outline, successor) in change.outlined.items():
        moves[name] = staged_path(work.path, name)
        with FileOutput(moves[name], sync=True) as output:
            payloads.restore(f"{old}/{outline}", ShardFile(f"{work.home}/{successor}"), output)
    return moves


def undo(folder: str) -> SetChange:
    """Returns the change that was taken back."""
    _last(folder)  # Nothing is made in a folder that is no set.
    with changing(folder) as work, work.keeping_history() as changes:
        change = _last(folder)
        _check_as_left(work, change)
        moves = _stage(work, change)
        deletes = [name for name in change.wrote if name not in moves]
        names = set(os.listdir(work.home))
        before, after = _tags(names), _tags(names := names.difference(deletes).union(moves))
        for field, tags in after.items() if "cuts" in after else ():
            if tags - after["cuts"] and field not in fields_in([*moves, *deletes]):
                raise _impossible(folder, change, f"another program has since added {field}")
        work.fields = fields_in([*moves, *deletes]) | (
            {parts.ITEMS} if before.get("cuts") != after.get("cuts") else set()
        )
        if "cuts" in work.fields and INDEX not in moves:
            cuts = sorted(name for name in names if fields_in([name]) == {"cuts"})
            files = {name: ShardFile(moves.get(name, f"{work.home}/{name}"), storage="jsonl") for name in cuts}
            moves[INDEX] = publish.stage_index(work, files)
        # Readers of the state that goes need its files too.
        own = history.keep(work.home, moves, deletes).without_payloads()._replace(wrote={}, undone=True)
        at = max(at for at, one in enumerate(changes) if not one.undone)
        changes[at] = change.without_payloads()._replace(wrote={}, undone=True)
        work.change_files(moves, deletes, (), [*changes, own])
    return change
