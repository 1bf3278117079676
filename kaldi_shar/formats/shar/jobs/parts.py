"""Work that waits for shar-commit, and the notes that tell when it is out of date.

Whoever makes such work out of date leaves a note in its folder. Notes need no clock, survive a copy of the set, and
apply as well to the parts that version 1 left.
"""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import starmap, zip_longest
from operator import eq
from typing import Any

from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar import layout, saved_values
from kaldi_shar.formats.shar.layout import KEPT, PARTS, STAGED, STATE, WORK
from kaldi_shar.formats.shar.read.entries import entries, parse_key
from kaldi_shar.model.manifests import SUPERVISION_FIELDS

CHANGED = "changed"  # Lists the fields that others have published since the work began, one on each line.
ITEMS = "list of items"  # Stands among those fields for an append or a removal.
_RESTARTED = "restarted"  # The part's job was started again, and has not left a new part.
_SUPERSEDED = "superseded"  # Another part of its run was made again, with other values for the same keys.
UNCLOSED = "unclosed"  # Its writer was dropped without being closed, so items may be missing.
_REPEATED = "repeated"  # Its job ran twice. That may be a retry, or the start of a new run of all the jobs.


def part_name(field: str, job: tuple[int, int]) -> str:
    return f"{field}.{job[0]}-of-{job[1]}"


def waiting_place(name: str, job: tuple[int, int] | None) -> tuple[str, str]:
    """The folder of a set in which work waits for shar-commit, and its name there."""
    return (PARTS, part_name(name, job)) if job else (KEPT, name)


def fields_of(name: str) -> list[str]:
    """The fields in the name of a part or of kept work. A whole set has "cuts"."""
    return name.partition(".")[0].split("+")


def keys_of(path: str) -> Iterator[str]:
    """The keys that are staged in a work folder."""
    return (parse_key(shard, entry) for shard in layout.staged_layout(path).cuts for entry in entries(shard))


def has_keys(path: str) -> bool:
    return next(keys_of(path), None) is not None


def remove(path: str) -> None:
    """The state goes first, so that what an interruption leaves is never published."""
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(os.path.join(path, STATE))
    shutil.rmtree(path, ignore_errors=True)


def _note(path: str, name: str, text: str = "") -> None:
    # Another user's work may be closed to us, which must not stop our own.
    with suppress(FileNotFoundError, PermissionError), open(os.path.join(path, name), "ab") as file:
        file.write(os.fsencode(text))


def _has_note(path: str, name: str) -> bool:
    return os.path.exists(os.path.join(path, name))


def note_change(folder: str, fields: Collection[str], own: Collection[str]) -> None:
    """Tell all work in a set, running or waiting, other than the folders `own`, that `fields` are being published."""
    for place in (WORK, PARTS, KEPT):
        for name in layout.pending(folder, place):
            if fields and (path := os.path.join(folder, place, name)) not in own:
                _note(path, CHANGED, "".join(f"{field}\n" for field in sorted(fields)))


def changed_fields(path: str) -> Counter[str]:
    """How often each field has been published since the work began."""
    try:
        with open(os.path.join(path, CHANGED), "rb") as file:
            return Counter(os.fsdecode(file.read()).splitlines())
    except FileNotFoundError:
        return Counter()


def note_unclosed(path: str) -> None:
    _note(path, UNCLOSED)


def note_restart(folder: str, field: str, job: tuple[int, int]) -> None:
    for name in layout.pending(folder, PARTS):
        if name.endswith(part_name("", job)) and field in fields_of(name):
            _note(os.path.join(folder, PARTS, name), _RESTARTED)


def note_rerun(folder: str, field: str, job: tuple[int, int], new: str) -> None:
    """The work folder `new` is about to replace a part. If it starts a new run, the other parts are out of date.

    The sign of a new run is that all N parts were there, and this one now has other values for the same keys. A job
    that is run again because it failed has no earlier part, or one with fewer keys.
    """
    old = os.path.join(folder, PARTS, part_name(field, job))
    if not _has_note(old, STATE) or _has_note(old, _SUPERSEDED) or _has_note(old, UNCLOSED):
        return
    run = [os.path.join(folder, PARTS, part_name(field, (part, job[1]))) for part in range(1, job[1] + 1)]
    if all(_has_note(path, STATE) for path in run) and _has_other_values(old, new):
        for path in run:
            if path != old and not _has_note(path, _REPEATED):
                _note(path, _SUPERSEDED)
    else:
        _note(new, _REPEATED)


def _has_other_values(old: str, new: str) -> bool:
    import filecmp

    try:
        if list(keys_of(old)) != list(keys_of(new)):
            return False
    except DataError:  # The job was run again to mend its part.
        return False
    names = [
        name for name in os.listdir(new) if name.endswith(STAGED) and not name.endswith(saved_values.ENDING + STAGED)
    ]
    _, different, unreadable = filecmp.cmpfiles(old, new, names, shallow=False)
    return bool(unreadable) or not all(_has_same_lines(old, new, name) for name in different)


def _has_same_lines(old: str, new: str, name: str) -> bool:
    """Equal lines give other gzip bytes under another format version, or another zlib."""
    if not name.endswith(".jsonl.gz" + STAGED):
        return False
    files = [layout.ShardFile(os.path.join(folder, name), storage="jsonl") for folder in (old, new)]
    try:
        return all(starmap(eq, zip_longest(*map(entries, files))))
    except DataError:
        return False


def why_outdated(path: str, state: Mapping[str, Any]) -> str | None:
    """Why a part or kept work should not be published, in words that follow "as"."""
    if _has_note(path, UNCLOSED):
        return "their writer was never closed, so items may be missing"
    if _has_note(path, _RESTARTED):
        return "their jobs were started again and have not finished"
    if _has_note(path, _SUPERSEDED):
        return "other jobs have since been run again with other results"
    if state.get("request", state).get("mode") == "append":  # It replaces nothing.
        return None
    newer = set(changed_fields(path))
    if "field" in state:
        fields = set(state["request"]["fields"])
        newer &= fields | {"cuts"} if fields.intersection(SUPERVISION_FIELDS) else fields
    return f"the set's {', '.join(sorted(newer))} changed after they were begun" if newer else None
