"""The recent changes of a folder, and the small files that they replaced.

Those files lie in OLD under names that a reader can work out, so it goes on in the state that it opened. They are hard
links where the file system has them, made before the change, and whatever no change lists is cleared away afterwards.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.layout import HISTORY, INDEX, OLD, RUNS, TABLES, ShardFile
from kaldi_shar.formats.shar.upkeep import payloads
from kaldi_shar.streams import disk, journal
from kaldi_shar.streams.files import File, identity, kept_name
from kaldi_shar.support import log
from kaldi_shar.support.checksum import crc32

DAYS = 14
_INDEXES = 4  # An index can be made again and grows with the set, so only the latest are kept.
_END = 64  # The last bytes of a gzip file, a tar of ours or the side tables hold a checksum of the rest.
_SHAPE = {
    "time": int,
    "command": str,
    "wrote": {str: (int, int)},
    "kept": {str: str},
    "copies": [str],
    "outlined": {str: (str, str)},
    "obstacle": str,
    "undone": bool,
}


class SetChange(NamedTuple):
    """One publication. Files go by their names in the folder.

    Attributes:
        wrote: The `stamp` of each file that it put in place.
        kept: What each file that it replaced or deleted is called in OLD.
        copies: The kept tars that hold payloads, all of which the set still had after the change.
        outlined: For each tar that is too large to keep, its outline in OLD and the tar that has its payloads.
        obstacle: Why it cannot be undone, in words that follow "it".
        undone: Whether it has been. Its files are then kept for readers only.
    """

    time: int
    command: str
    wrote: Mapping[str, Sequence[int]] = {}
    kept: Mapping[str, str] = {}
    copies: Sequence[str] = ()
    outlined: Mapping[str, Sequence[str]] = {}
    obstacle: str = ""
    undone: bool = False

    def files(self) -> list[str]:
        return [*self.kept.values(), *(outline for outline, _ in self.outlined.values())]

    def without(self, names: Iterable[str]) -> SetChange:
        gone = set(names)
        return self._replace(kept={name: kept for name, kept in self.kept.items() if name not in gone})

    def without_payloads(self) -> SetChange:
        """With only what readers of other fields still need, once it can no longer be undone."""
        return self.without(self.copies)._replace(copies=(), outlined={})


def is_tracked(name: str) -> bool:
    return name in (INDEX, TABLES, RUNS) or ("/" not in name and layout.shard_file(name) is not None)


def stamp(path: str) -> list[int]:
    """Tells whether another program has rewritten a file, and stays the same in a copy of the folder."""
    file = File(path)
    return [file.size, crc32(file.read(max(0, file.size - _END), _END))]


def read(folder: str) -> list[SetChange]:
    """The changes, oldest first. They may have come with the data, so their names must stay in the folder."""
    if (file := layout.open_private(folder, HISTORY)) is None:
        return []
    remedy = "delete it, after which the changes so far cannot be undone"
    listed = journal.checked_state(file, {"changes": [_SHAPE]}, remedy)["changes"]
    changes = [SetChange(*map(one.__getitem__, _SHAPE)) for one in listed]
    for one in changes:
        names = [*one.wrote, *one.kept, *one.outlined, *(successor for _, successor in one.outlined.values())]
        if not all(map(is_tracked, names)) or any("/" in name for name in one.files()) or not 0 <= one.time < 2**37:
            raise DataError(f"{file.name} is damaged; {remedy}")
    return changes


def encode(changes: Sequence[SetChange]) -> bytes | None:
    """The file of these changes, without what has aged. None if nothing is left."""
    if not (recent := [one for one in changes if one.time > time.time() - DAYS * 24 * 3600]):
        return None
    for at in [at for at, one in enumerate(recent) if INDEX in one.kept][:-_INDEXES]:
        recent[at] = recent[at].without([INDEX])
    return journal.encode_state({"changes": [one._asdict() for one in recent]})


def link_or_copy(source: str, target: str) -> None:
    """The target is whole once it has its name."""
    try:
        os.link(os.path.realpath(source), target)
    except FileExistsError:
        pass
    except OSError:  # The file system has no hard links, or the file is another user's.
        with open(source, "rb") as old, open(partial := f"{target}.partial", "wb") as new:
            shutil.copyfileobj(old, new)
            new.flush()
            os.fsync(new.fileno())
        os.replace(partial, target)


def old_folder(folder: str) -> str:
    if os.path.islink(path := os.path.join(folder, OLD)):
        raise DataError(f"{path} is a link, but must be a folder of this set alone; delete it")
    return path


def _new_tars(folder: str, moves: Iterable[str]) -> dict[str, str]:
    """The tars of a field that is new, by their tags. A field that is renamed has its payloads there."""
    files = (found[1] for name in moves if (found := layout.shard_file(name)))
    return {one.tag: one.name for one in files if one.storage == "tar" and not os.path.exists(f"{folder}/{one.name}")}


def keep(folder: str, moves: Mapping[str, str], deletes: Iterable[str]) -> SetChange:
    """Keep what readers and an undo will need of the files that are about to go, and describe the change."""
    kept, outlined, copies, destroyed = {}, {}, [], set()
    going = [name for name in {*moves, *deletes} if is_tracked(name) and os.path.isfile(f"{folder}/{name}")]
    store, new_tars = old_folder(folder), _new_tars(folder, moves)
    os.makedirs(store, exist_ok=True)
    for name in sorted(going):
        path = f"{folder}/{name}"
        label = kept_name(name, identity(os.stat(path)))
        field, old = layout.shard_file(path) or ("", None)
        if old and old.storage == "tar" and payloads.has_any(old):
            successor = name if name in moves else new_tars.get(old.tag)
            if not (successor and payloads.are_all_in(old, ShardFile(moves[successor]))):
                destroyed.add(field)
                continue
            if not (os.path.samefile(path, moves[successor]) or payloads.are_small(old)):
                outlined[name] = [payloads.write_outline(old, f"{store}/{label}.outline"), successor]
                continue
            copies.append(name)
        link_or_copy(path, f"{store}/{label}")
        kept[name] = label
    disk.sync_to_disk(store)
    wrote = {name: stamp(path) for name, path in moves.items() if is_tracked(name) and name != INDEX}
    change = SetChange(int(time.time()), log.command_line(), wrote, kept, copies, outlined)
    if not destroyed:
        return change
    obstacle = f"replaced or dropped payloads of {', '.join(sorted(destroyed))}, which are never kept"
    return change.without_payloads()._replace(obstacle=obstacle, wrote={})


def with_change(changes: Sequence[SetChange], change: SetChange) -> list[SetChange]:
    """Nothing before a change that cannot be undone can be, and its copies may be of payloads that are now gone."""
    return [*(one.without_payloads() if change.obstacle else one for one in changes), change]


def clear_unlisted(folder: str) -> None:
    """Delete the files in OLD that no change needs. What cannot go now goes after the next change."""
    with suppress(OSError):
        if names := set(os.listdir(store := old_folder(folder))):
            for name in names.difference(*(one.files() for one in read(folder))):
                os.unlink(f"{store}/{name}")
