"""The folders of a tree of audio, and its splits."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from kaldi_shar.codecs.extensions import encoding_of, is_video
from kaldi_shar.errors import stream_error
from kaldi_shar.formats.rows.split_names import split_named, split_of_folders


class Folder(NamedTuple):
    """`others` has the files that are not audio, by their names with the extension in lower case."""

    path: str
    audio: list[str]
    others: dict[str, str]
    inner: list[str]


def walk(path: str, above: tuple[str, ...] = ()) -> Iterator[Folder]:
    """A folder and then those below it, in the order of their names. Hidden ones are left out, and links followed."""
    real = os.path.realpath(path)
    if real in above:
        return
    folder = Folder(path, [], {}, [])
    try:
        with os.scandir(path) as entries:
            listed = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    except OSError as error:
        raise stream_error(error, f"list {path}") from None
    for name, is_folder in listed:
        stem, extension = os.path.splitext(name)
        if is_folder:
            folder.inner.append(name)
        elif extension and (encoding_of(name) == "audio" or is_video(name)):
            folder.audio.append(name)
        else:
            folder.others[stem + extension.lower()] = name
    yield folder
    for name in folder.inner:
        yield from walk(os.path.join(path, name), (*above, real))


class Splits:
    """As in `datasets`, the folders name the splits, or else the files do. Here every file must then name one.

    Attributes:
        names: The splits in the order of the tree, or none unless there are several.
    """

    def __init__(self, top: str) -> None:
        self._top = top
        by_folder: dict[str | None, None] = {}
        by_file: dict[str | None, None] = {}
        for folder in walk(top):
            if folder.audio:
                by_folder[self._of_folder(folder.path)] = None
            if None not in by_file:
                by_file |= dict.fromkeys(map(split_named, folder.audio))
        self._by_file = not any(by_folder) and None not in by_file
        names = list(filter(None, by_file if self._by_file else by_folder))
        self.names = names if len(names) > 1 else []
        self._last: tuple[str, str | None] | None = None

    def _of_folder(self, path: str) -> str | None:
        return split_of_folders(os.path.relpath(path, self._top).split("/"))

    def of(self, path: str) -> str | None:
        if not self.names:
            return None
        folder, name = os.path.split(path)
        if self._by_file:
            return split_named(name)
        if self._last is None or self._last[0] != folder:
            self._last = folder, self._of_folder(folder or ".")
        return self._last[1]
