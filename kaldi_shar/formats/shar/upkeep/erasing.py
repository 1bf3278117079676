"""Taking items out of shards, and out of the unfinished work in a folder."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, ExistsError, located
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.layout import APPENDING, KEPT, PARTS, STAGED, WORK, ShardFile
from kaldi_shar.formats.shar.read.entries import NumberedLine, entries, parse_key
from kaldi_shar.sets.work import resuming
from kaldi_shar.streams.output import FileOutput, Output
from kaldi_shar.streams.tar.archive import Member, TarWriter
from kaldi_shar.streams.transaction import UNNAMED, Transaction, is_running, staged_path
from kaldi_shar.streams.zipped_lines import ZippedLines
from kaldi_shar.support import log

IsGone = Callable[[str], bool]
_NOTES = ("owner", "plan", "state", "version", "snipped", "changed", "restarted", "superseded", "unclosed", "repeated")


class Erasure(NamedTuple):
    """The parts of one publication: new files by name, files to delete, and folders to remove."""

    moves: dict[str, str]
    deletes: list[str]
    spent: list[str]

    def add(self, other: Erasure) -> None:
        self.moves.update(other.moves)
        self.deletes.extend(other.deletes)
        self.spent.extend(other.spent)


def _key_of_line(file: ShardFile, line: NumberedLine) -> str:
    if file.name.startswith("cuts."):
        return parse_key(file, line)
    with located(f"{file.path}, line {line[0]}"):
        if not (isinstance(item := jsontext.loads(line[1]), dict) and isinstance(key := item.get("cut_id"), str)):
            raise DataError("this line has no cut_id; restore the file")
    return key


def _key_of_pair(pair: tuple[Member, Member]) -> str:
    return posixpath.normpath(pair[0][0].rpartition(".")[0])


def keys_in(file: ShardFile) -> list[str]:
    return [_key_of_pair(one) if file.storage == "tar" else _key_of_line(file, one) for one in entries(file)]


def copy_without(file: ShardFile, is_gone: IsGone, path: str) -> list[str]:
    """Write a shard file without some items, and give the keys that stay. No value is decoded, and no tar is zipped."""
    kept = []
    output: Output = FileOutput(path, sync=True)
    if file.storage == "jsonl" and file.name.removesuffix(STAGED).lower().endswith(".gz"):
        output = ZippedLines(output)
    with output:
        tar = TarWriter(output) if file.storage == "tar" else None
        for entry in entries(file):
            if is_gone(key := _key_of_pair(entry) if tar else _key_of_line(file, entry)):
                continue
            kept.append(key)
            if tar:
                with located(f"{file.path}, key {key}"):
                    for name, payload in entry:
                        tar.add(name, (payload,))
            else:
                output.write(entry[1] + b"\n")
        if tar:
            tar.end()
    return kept


def from_shard(work: Transaction, files: Iterable[ShardFile], is_gone: IsGone, expected: list[str]) -> Erasure:
    """Stage the files of one shard of the folder without some items. The keys that stay must be those `expected`."""
    change = Erasure({}, [], [])
    for file in files:
        name = file.name if file.storage == "jsonl" else f"{file.name.partition('.')[0]}{file.tag}.tar"
        change.moves[name] = staged_path(work.path, name)
        change.deletes.append(file.name)
        if copy_without(file, is_gone, change.moves[name]) != expected:
            remedy = "check that the folders belong together, or write the field again with mode=replace"
            raise DataError(f"{file.path} does not have the keys of its cuts; {remedy}")
    return change


def _others(work: Transaction, place: str, own: Collection[str] = ()) -> Iterator[str]:
    folder = os.path.join(work.home, place)
    paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder))) if os.path.isdir(folder) else ()
    return (path for path in paths if path != work.path and path not in own and not os.path.islink(path))


def refuse_running(work: Transaction) -> None:
    """A running writer may hold the items, and would leave them behind. An append has only other items."""
    for path in _others(work, WORK):
        if not os.path.basename(path).removeprefix(UNNAMED).startswith(APPENDING) and is_running(path):
            raise ExistsError(
                f"a writer is running in {work.folder}, and its work may hold these items; wait for it or stop it. "
                f"If it ran on another host and has ended, run: shar-commit --discard {work.folder}"
            )


def _clear(work: Transaction, path: str, wanted: Collection[str]) -> Erasure:
    """All in a folder of work but its notes and the `wanted` files."""
    change = Erasure({}, [], [])
    for entry in os.scandir(path):
        if entry.is_dir(follow_symlinks=False):
            change.spent.append(entry.path)
        elif entry.name not in _NOTES and entry.path not in wanted:
            change.deletes.append(os.path.relpath(entry.path, work.home))
    return change


def _from_dead(work: Transaction, path: str, is_gone: IsGone) -> Erasure:
    """Only an append can be resumed once the set has changed. It keeps its finished shards if they are clean."""
    name = os.path.basename(path)
    finished = resuming.finished_files(path) if name.startswith(APPENDING) else []
    cuts = [file for file in layout.staged_layout(path).cuts if file.path in finished]
    if cuts and not any(is_gone(key) for file in cuts for key in keys_in(file)):
        return _clear(work, path, finished)
    if resuming.has_receipts(path):
        log.warn(
            f"Dropped the unfinished work {name} from {work.folder}, as it may hold items that go; start it afresh."
        )
    return Erasure({}, [], [path])


def _from_waiting(work: Transaction, path: str, is_gone: IsGone) -> Erasure:
    staged, change = layout.staged_layout(path), Erasure({}, [], [])
    files = [file for run in (staged.cuts, *staged.fields.values()) for file in run]
    tags = {cuts.tag for cuts in staged.cuts if any(map(is_gone, keys_in(cuts)))}
    for file in (file for file in files if file.tag in tags):
        name = os.path.relpath(file.path, work.home)
        change.moves[name] = staged_path(work.path, name)
        copy_without(file, is_gone, change.moves[name])
    state = layout.read_state(os.path.join(path, layout.STATE)) or {}
    wanted = [file.path for file in files] + resuming.receipt_paths(path)
    if state.get("mode") == "append":  # Its side tables are cut down to its own items when it is published.
        wanted.append(os.path.join(path, layout.OFFERED + STAGED))
    change.add(_clear(work, path, wanted))
    return change


def from_unfinished(work: Transaction, is_gone: IsGone, own: Collection[str] = ()) -> Erasure:
    """Parts and kept work lose just those items. Work that was interrupted goes, and running work is left alone."""
    change = Erasure({}, [], [])
    for path in filter(os.path.isdir, _others(work, WORK, own)):
        if not is_running(path):
            change.add(_from_dead(work, path, is_gone))
    for path in filter(os.path.isdir, (*_others(work, PARTS, own), *_others(work, KEPT, own))):
        is_whole = os.path.exists(os.path.join(path, layout.STATE))
        change.add(_from_waiting(work, path, is_gone) if is_whole else Erasure({}, [], [path]))
    return change
