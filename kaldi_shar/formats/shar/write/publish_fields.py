"""Publishing staged values: as a new set, or merged into the one that is there."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.layout import KEPT
from kaldi_shar.formats.shar.merge import merging
from kaldi_shar.formats.shar.merge.field_change import Request
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.upkeep import append
from kaldi_shar.formats.shar.write import publish, shards
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.support import log


def open_target(base: Sequence[str], folder: str) -> SharSource | None:
    """The set that a write into `folder` must line up with, or None if the write makes a new one."""
    if not base and not layout.list_shards(folder):
        return None
    target = SharSource(layout.read_layout([*base, folder], writing=True))
    return target if base or any(True for _ in target.items(())) else None


def starts_anew(target: SharSource, request: Request) -> bool:
    return request.mode == "replace" and not request.base and merging.holds_only(target, request.fields)


def publish_items(work: Work, request: Request, sources: Sequence[str] | None = None) -> int:
    """Make a set of the staged items, or merge them into the one that is there. Call it under the lock.

    Returns the number of items that `p` left out.
    """
    if request.mode == "append":
        append.publish_appended(work, sources or [work.path])
        return 0
    target = open_target(request.base, work.home)
    anew = target is None or starts_anew(target, request)
    if target is not None and not any(map(parts.has_keys, sources or [work.path])):
        _check_nothing_erased(target, request, anew)
    changed = parts.changed_fields(work.path).keys()
    newer = changed & request.fields.keys()
    work.fields, dropped = set(request.fields), 0
    if target is None or anew:
        publish.publish_set(work, sources, force=parts.ITEMS not in changed)
    else:
        dropped = merging.merge(work, sources or [work.path], request, target, sources or ())
    if newer:
        log.warn(
            f"Another writer published {', '.join(sorted(newer))} in {work.folder} while this one ran. "
            "Where both gave a key a value, this later one stands."
        )
    # Work that an earlier refusal kept is out of date now, and a later shar-commit must not bring it back.
    if request.fields:
        parts.remove(os.path.join(work.home, KEPT, state_of(request)["field"]))
    return dropped


def _check_nothing_erased(target: SharSource, request: Request, anew: bool) -> None:
    """A write of no items usually means that the program before it in a pipe failed."""
    erased = [
        field
        for field, storage in request.fields.items()
        if (request.mode == "replace" if storage == "supervision" else request.mode != "update" and target.first(field))
    ]
    if erased or anew:
        raise UsageError(
            f"{target.name}: no item was written, which would erase {', '.join(erased) or 'the set'}, so nothing was "
            "changed; check the input, or remove a field on purpose with shar-field drop"
        )


def state_of(request: Request) -> dict[str, Any]:
    """Only the shift and the rate of the timing come from the user. The parts of one run must agree in their states."""
    asked = {name: value for name, value in request._asdict().items() if name != "computed"}
    return {"field": "+".join(request.fields)[:200], "request": asked | {"timing": request.timing[:2]}}


def all_fields(of_parts: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The storage of each field that any part has."""
    found: dict[str, str] = {}
    for fields in of_parts:
        for field, storage in fields.items():
            if found.setdefault(field, storage) != storage:
                raise shards.mixed_field(field)
    return found
