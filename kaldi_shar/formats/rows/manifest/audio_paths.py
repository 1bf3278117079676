"""Where the audio files that a manifest names are."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.paths import stem_of
from kaldi_shar.formats.rows.looks import names_audio
from kaldi_shar.formats.rows.split_names import split_named, split_of_folders
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import advice

_PLACEHOLDER = re.compile(r"^(\$\{\w+\}|\$\w+|\{\w+\})/")  # As SpeechBrain's {data_root} and $data_folder.
_ENDINGS = ("", ".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")  # For a column of names without their extension.
_MOST_FOLDERS = 1000
_TRIED = 20  # The rows whose files must all be in a folder that only a search has found.


class AudioHome(NamedTuple):
    """Where relative paths start and what they lack at the end. `places` says where we looked, for messages."""

    root: str
    ending: str
    places: str
    is_found: bool = True

    def path(self, written: str) -> str:
        return written if is_url(written) else os.path.join(self.root, written + self.ending)


def tidied(path: str) -> str:
    """Without a placeholder for the corpus's folder, and with slashes for Windows's backslashes."""
    return _PLACEHOLDER.sub("", path if "/" in path else path.replace("\\", "/"))


def find_home(name: str, paths: Sequence[str], folder: str, root: str | None, tries_here: bool) -> AudioHome:
    """Go by the first `paths` in the manifest `name`, in `folder`. With `tries_here`, try the working directory too."""
    start = root or folder
    starts = [start, os.path.join(start, "clips"), os.path.join(start, "wavs")]
    if tries_here and not root:
        starts.append("")
    relative = [path for path in paths if not (is_url(path) or (os.path.isabs(path) and names_audio(path)))]
    for path in relative:
        if found := _files_meant(path, starts):
            return _only_home(name, path, found, root)
    if relative and (found := _searched(name, relative[:_TRIED], start or ".")):
        return _only_home(name, relative[0], found, None)
    here = ", and in the working directory" if start and "" in starts else ""
    return AudioHome(start, "", f"{_shown(start)} and its folders{here}", is_found=False)


def _shown(folder: str) -> str:
    return os.path.join(folder, "") if folder else "the working directory"


def _files_meant(path: str, starts: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The files that a row's path could stand for, likeliest first, each with the start and ending that give it."""
    found: dict[str, tuple[str, str]] = {}
    for start, ending in product(starts, [""] if names_audio(path) else _ENDINGS):
        file = os.path.join(start, path + ending)
        if os.path.isfile(file):
            found.setdefault(os.path.realpath(file), (start, ending))
    return found


def _only_home(name: str, path: str, found: dict[str, tuple[str, str]], root: str | None) -> AudioHome:
    first, *others = found
    start, ending = found[first]
    rival = next((other for other in others if found[other][0] != start), None)
    if rival and start != root:
        raise UsageError(f"{name}: {path} could be {first} or {rival}; choose with {advice.options(root='DIR')}")
    return AudioHome(start, ending, _shown(start))


def _searched(name: str, paths: Sequence[str], top: str) -> dict[str, tuple[str, str]]:
    """As `_files_meant`, in the folders below `top` that have all the paths and belong to no other split."""
    split = split_named(stem_of(name).lower())
    for level in _levels(top):
        fitting = [
            folder
            for folder in level
            if (not split or split_of_folders(os.path.relpath(folder, top).split("/")) in (None, split))
            and all(_files_meant(path, [folder]) for path in paths)
        ]
        if fitting:
            return _files_meant(paths[0], fitting)
    return {}


def _levels(top: str) -> Iterator[list[str]]:
    level = [top]
    for _ in range(2):
        level = list(islice((inner for folder in level for inner in _folders_in(folder)), _MOST_FOLDERS))
        yield level


def _folders_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if entry.is_dir() and not entry.name.startswith("."))
    return []
