"""The journal of a transaction: the files that come and go, and the folder as it looks once they have."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.streams import disk
from kaldi_shar.streams.files import File
from kaldi_shar.streams.names import PRIVATE, is_path
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.shapes import fits

json, shutil = lazy_module("json"), lazy_module("shutil")

VERSION = 1
OWNER = "owner"  # In a work folder: claimed by its writer.
STAGED = ".new"  # Ends the name of an unpublished file, since other tools would pick up one that ends in .tar.


class Journal(NamedTuple):
    """All paths are relative to the folder. A name in both `moves` and `deletes` is deleted before any file moves."""

    moves: dict[str, str]  # Each new name, and where its file waits.
    deletes: list[str]
    spent: list[str]  # Work folders to remove afterwards.


def encode_state(state: Mapping[str, object]) -> bytes:
    text: str = json.dumps({"version": VERSION, **state}, separators=(",", ":"))
    return text.encode()


def read_state(path: str) -> dict[str, Any] | None:
    """One of our small JSON files, or None if it is absent."""
    with disk.doing(f"read {path}"):
        try:
            with open(path, "rb") as file:
                state = json.load(file)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}: this is not valid JSON ({error}); mend or restore the file") from None
    if not isinstance(state, dict) or state.get("version") != VERSION:
        raise DataError(f"{path} is not of format version {VERSION}; finish this work with the release that began it")
    return state


def checked_state(file: File, shape: Mapping[str, object], remedy: str) -> dict[str, Any]:
    """As `read_state`, for an open file whose content must have this shape."""
    try:
        state: dict[str, Any] = json.loads(file.read(0, file.size))
    except (ValueError, RecursionError):
        state = {}
    if fits(state, {"version": int}) and state["version"] > VERSION:
        raise DataError(f"{file.name} is of a later format version; upgrade kaldi-shar")
    if not fits(state, {"version": int, **shape}):
        raise DataError(f"{file.name} is damaged; {remedy}")
    return state


def stay_within(folder: str, names: Iterable[str], *roots: str) -> bool:
    """Whether names, relative to `folder`, all lie below its subfolders `roots`, even where links lead."""
    parents = set()
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or not is_path(name):
            return False
        parents.add(os.path.dirname(name))

    def real(name: str) -> str:
        return os.path.join(os.path.realpath(os.path.join(folder, name)), "")

    return all(real(parent).startswith(tuple(map(real, roots))) for parent in parents)


def read(folder: str, private: str = PRIVATE) -> Journal | None:
    """The change under way, if any. A journal may have come with the data, so its paths must stay in the folder."""
    path = os.path.join(folder, private, "journal")
    state = read_state(path) if os.path.isfile(path) else None
    if state is None:
        return None
    if fits(state, {"moves": {str: str}, "deletes": [str], "spent": [str]}):
        journal = Journal(state["moves"], state["deletes"], state["spent"])
        sources, targets = [*journal.moves.values(), *journal.spent], [*journal.moves, *journal.deletes]
        if stay_within(folder, sources, private) and stay_within(folder, targets, "", private):
            return journal
    raise DataError(f"{path} is damaged; delete it, then check the set with shar-verify")


def plans(folder: str, names: Iterable[str]) -> Iterator[Journal]:
    """A journal for each work folder among `names` that version 1 left in a folder of tars.

    Its file `plan`, if it got that far, lists `+NAME` for a new shard and `-NAME` for an old one, with NULs between.
    """
    for work in (name for name in names if name.startswith(PRIVATE + "-")):
        path = os.path.join(folder, work)
        if os.path.islink(path) or not os.path.isdir(path):
            continue
        steps = []
        with suppress(FileNotFoundError), open(os.path.join(path, "plan"), "rb") as file:
            steps = [(step[0], os.path.basename(step[1:])) for step in os.fsdecode(file.read()).split("\0") if step]
        moves = {name: f"{work}/{name}{STAGED}" for sign, name in steps if sign == "+"}
        deletes = [name for sign, name in steps if sign != "+"] + [f"{name}.idx" for _, name in steps]
        yield Journal(moves, deletes, [work])


def complete(folder: str, journal: Journal) -> None:
    """Carry out a journal. It can be interrupted and run again any number of times."""
    for name in journal.deletes:
        if name not in journal.moves or os.path.exists(os.path.join(folder, journal.moves[name])):
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))
    parents = {os.path.dirname(name) for name in journal.moves}
    for parent in parents - {""}:
        os.makedirs(os.path.join(folder, parent), exist_ok=True)
    for name, staged in journal.moves.items():
        with suppress(FileNotFoundError):
            os.replace(os.path.join(folder, staged), os.path.join(folder, name))
    for parent in sorted(subfolders([*journal.moves, *journal.deletes]), reverse=True):
        with suppress(OSError):  # Only a subfolder that the deletions emptied goes.
            os.rmdir(os.path.join(folder, parent))
    for parent in {"", *parents, *map(os.path.dirname, journal.deletes)}:
        with suppress(FileNotFoundError):
            disk.sync_to_disk(os.path.join(folder, parent))
    for spent in journal.spent:
        shutil.rmtree(os.path.join(folder, spent), ignore_errors=True)


def subfolders(names: Iterable[str]) -> set[str]:
    """The folders that relative names pass through: a and a/b for a/b/c."""
    found: set[str] = set()
    for name in names:
        while (name := os.path.dirname(name)) and name not in found:
            found.add(name)
    return found


def view(folder: str, private: str = PRIVATE) -> dict[str, str]:
    """The names in a local folder, each with the path that holds it now, as if any journal were completed.

    A file may move from that path to its own at any moment, so a reader that misses it there tries the name itself.
    """
    with disk.doing(f"read {folder or '.'}"):
        names = os.listdir(folder or ".")
        found = {name: os.path.join(folder, name) for name in names}
        for journal in filter(None, (*plans(folder, names), read(folder, private))):
            for name in journal.deletes:
                found.pop(name, None)
            for name, staged in journal.moves.items():
                if "/" not in name:
                    waits = os.path.exists(os.path.join(folder, staged))
                    found[name] = os.path.join(folder, staged if waits else name)
    return found
