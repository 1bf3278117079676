"""The ids of the recordings that pieces are cut from."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import count

from kaldi_shar.formats.paths import below_common_folder, key_from_stem
from kaldi_shar.sets.key_index import KeyIndex


class RecordingIds:
    """A file's stem, or as much of its path as keeps it apart from the others. Call `add` for each, then `settle`."""

    def __init__(self) -> None:
        self._files = KeyIndex()
        self._longer: dict[str, str] = {}  # The ids that are not just the stem.

    def add(self, path: str) -> None:
        self._files.add(os.path.normpath(path))

    def settle(self, is_key: Callable[[str], bool]) -> None:
        """A whole file's recording goes by its key, so `is_key` tells of further ids that are taken."""
        counts = Counter(map(key_from_stem, self._files))
        rivals = defaultdict(list)
        for path in self._files:
            if counts[stem := key_from_stem(path)] > 1 or is_key(stem):
                rivals[stem].append(path)
        taken = set(counts)
        for paths in rivals.values():
            for path, inside in zip(paths, below_common_folder(paths), strict=True):
                name = "_".join(inside.split())
                chosen = next(one for one in _spellings(name) if one not in taken and not is_key(one))
                self._longer[path] = chosen
                taken.add(chosen)

    def of(self, path: str) -> str:
        return self._longer.get(os.path.normpath(path)) or key_from_stem(path)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((self.of(path), path) for path in self._files)


def _spellings(name: str) -> Iterator[str]:
    """Ids for a file with this path, shortest first."""
    yield os.path.splitext(name)[0]
    yield name
    yield from (f"{name}-{number}" for number in count(2))
