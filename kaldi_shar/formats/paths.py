"""The paths that a specifier names, and the keys that are made from paths."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import Location, Specifier, unescape
from kaldi_shar.streams.names import is_url


def one_folder(spec: Specifier, locations: Sequence[Location]) -> str:
    if len(locations) > 1 or not locations[0].name:
        raise UsageError(f"{spec.source} must name one folder; put \\ before a comma that is part of a path")
    return unescape(locations[0].name)


def input_names(spec: Specifier, locations: Sequence[Location], most: int = 1) -> list[str]:
    """The files or commands to read. A command keeps its backslashes."""
    if len(locations) > most:
        raise UsageError(f"{spec.source} names several files; chain them with ::, or put \\ before a comma in a path")
    return [name if name.endswith("|") else unescape(name) for name, _ in locations]


def is_folder(path: str) -> bool:
    """A store cannot be asked cheaply, so there a name with no dot counts as a folder."""
    return "." not in os.path.basename(path) if is_url(path) else os.path.isdir(path)


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_url(path) else path


def below_common_folder(paths: Iterable[str]) -> list[str]:
    """Each path from the deepest folder that holds them all."""
    whole = [os.path.abspath(without_query(path)) for path in paths]
    shared = os.path.commonpath([os.path.dirname(path) for path in whole])
    return [os.path.relpath(path, shared) for path in whole]


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def key_from_stem(path: str) -> str:
    """Whitespace becomes `_`, since a key in a Kaldi table has none."""
    return "_".join(stem_of(without_query(path)).split())
