"""A folder's record of appends and removals, by which added folders stay paired with a set that changes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kaldi_shar.streams import journal
from kaldi_shar.streams.files import File

_SHAPE = {"appended": [str], "shrunk": [str], "ends": {str: str}, "removed": int}


class Growth(NamedTuple):
    """Shards are named by their tags.

    Attributes:
        appended: Each shard that an append ever made. One that was undone stays listed, so that its tag is not used
            again and the values that an added folder has for it never pass for those of other items.
        shrunk: The shards that items were removed from, with the latest last.
        ends: In an added folder, the last shard of each field. It tells a lost shard from one that was never written.
        removed: In an added folder, how many removed keys its set remembered when they were last erased here.
    """

    appended: Sequence[str] = ()
    shrunk: Sequence[str] = ()
    ends: Mapping[str, str] = {}
    removed: int = 0

    @staticmethod
    def read(file: File | None) -> Growth:
        if file is None:
            return Growth()
        state = journal.checked_state(file, _SHAPE, "restore it, or delete it and write the added folders again")
        return Growth(*map(state.__getitem__, _SHAPE))

    def encode(self) -> bytes:
        return journal.encode_state(self._asdict())

    def has_outgrown(self, earlier: list[str], tags: list[str]) -> bool:
        """Whether a set with these `tags` consists of the `earlier` ones, and then of some that were appended."""
        later = tags[len(earlier) :]
        return bool(later) and tags[: len(earlier)] == earlier and set(later).issubset(self.appended)

    def new_tags(self, names: Iterable[tuple[str, str]]) -> Iterator[str]:
        """Tags that sort after all that the set has had. `names` has the name and the tag of each cuts file."""
        last = max([*names, *((f"cuts{tag}.jsonl.gz", tag) for tag in self.appended)])[1]
        # Readers sort the files by name, so after cuts.jsonl.gz and recording.tar must come a letter beyond t.
        stem, digits = found.groups() if (found := re.fullmatch(r"(.*\.x?)(\d{6,})", last)) else (f"{last}.x", "0" * 6)
        return (f"{stem}{number:0{len(digits)}d}" for number in range(int(digits) + 1, 10 ** len(digits)))
