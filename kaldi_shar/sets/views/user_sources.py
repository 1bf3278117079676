"""The files of the user's own code that a module may run, as its import statements name them."""

from __future__ import annotations

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import kaldi_shar


def _is_installed(path: Path) -> bool:
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return (
        in_library
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or path.is_relative_to(Path(kaldi_shar.__file__).parent)
    )


def _imports(path: Path, text: bytes, roots: list[Path]) -> Iterator[tuple[list[Path], str]]:
    """Each name that may be a module, with the folders where it may start. Imports inside functions count too."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from ((roots, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                folders = list(path.parents[node.level - 1 : node.level]) if node.level else roots
                yield from ((folders, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names)


def _files_of(folder: Path, name: str) -> Iterator[Path]:
    for part in name.split("."):
        folder /= part
        yield from (path for path in (folder.with_suffix(".py"), folder / "__init__.py") if path.is_file())


def sources_of(files: Iterable[str]) -> list[bytes]:
    """The texts of these files, and of all that they import other than installed libraries."""
    waiting = [path.resolve() for path in map(Path, files) if path.is_file()]
    folders = dict.fromkeys([*(path.parent for path in waiting), *(Path(entry).resolve() for entry in sys.path)])
    roots = [folder for folder in folders if not _is_installed(folder)]
    texts: dict[Path, bytes] = {}
    while waiting:
        if (path := waiting.pop()) not in texts:
            texts[path] = path.read_bytes()
            for starts, name in _imports(path, texts[path], roots):
                waiting += [file for start in starts for file in _files_of(start, name) if not _is_installed(file)]
    return sorted(texts.values())
