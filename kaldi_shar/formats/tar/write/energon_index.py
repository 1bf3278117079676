"""What Energon has recorded about tar shards, which must go when they are replaced."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePath

from kaldi_shar.streams import disk
from kaldi_shar.support import log

# What `energon prepare` derives from the shards. The other files of .nv-meta are the user's settings.
_ENERGON_LISTS = (".info.json", ".info.yaml")
_ENERGON_INDEX = ("index.sqlite", "index.uuid", *_ENERGON_LISTS)


def drop_energon_index(folder: str, names: Collection[str]) -> None:
    """Remove Energon's index of shards that are about to change, as it would read the new ones at the old offsets.

    The index is in .nv-meta, in the shards' folder or in one above it.
    """
    home = PurePath(os.path.abspath(folder))
    for root in (home, *home.parents):
        listed = b""
        for name in _ENERGON_LISTS:
            with suppress(OSError), open(root / ".nv-meta" / name, "rb") as file:
                listed += file.read()
        shards = (os.fsencode(home.relative_to(root) / name) for name in names)
        if listed and any(b'"%s"' % shard in listed or b" %s:" % shard in listed for shard in shards):
            for name in _ENERGON_INDEX:
                with disk.doing(f"remove Energon's index in {root}"), suppress(FileNotFoundError):
                    os.unlink(root / ".nv-meta" / name)
            log.warn(f"Removed Energon's index of the earlier shards; make it again with: energon prepare {root}")
