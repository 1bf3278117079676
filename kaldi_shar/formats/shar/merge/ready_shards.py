"""Staged files that are already what merging would write, so that they are published with no second copy."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar import layout, saved_values
from kaldi_shar.formats.shar.layout import STAGED
from kaldi_shar.formats.shar.merge.field_change import Request
from kaldi_shar.formats.shar.read.entries import readable_count
from kaldi_shar.formats.shar.read.index import keys_in_cuts
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.write import shards
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.streams import disk
from kaldi_shar.streams.files import File
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.spans import Payload, Span, load
from kaldi_shar.streams.tar import archive


def _synced(paths: dict[str, str]) -> dict[str, str]:
    for path in paths.values():
        with disk.doing(f"write {path}"):
            disk.sync_to_disk(path)
    return paths


def of_json_fields(sources: Sequence[str], request: Request, target: SharSource) -> dict[str, str]:
    """The staged JSON files that can join the set as they are, by final name. Empty if any shard needs merging.

    None does if the fields are new to the set, and each staged shard has exactly the keys of one shard of the set.
    """
    fields, all_cuts = request.fields, target.layout.cuts
    staged = [(one, at) for one in map(layout.staged_layout, sources) for at in range(len(one.cuts))]
    if set(fields.values()) != {"jsonl"} or fields.keys() & target.layout.fields or len(staged) != len(all_cuts):
        return {}
    moves: dict[str, str] = {}
    for cuts, (one, at) in zip(all_cuts, staged, strict=True):
        saved = saved_values.read(cuts) if cuts.name.endswith(".gz") else None
        if saved is None or not fields.keys().isdisjoint(saved.names("cut")):
            return {}
        if fields.keys() - one.fields.keys() or list(keys_in_cuts(one.cuts[at])) != list(keys_in_cuts(cuts)):
            return {}
        if any(readable_count(one.files_of(field)[at]) != saved.count for field in fields):
            return {}
        moves |= {shards.file_name(field, cuts.tag, "jsonl"): one.files_of(field)[at].path for field in fields}
    return _synced(moves)


def _is_same(parts: Sequence[Payload], member: Span) -> bool:
    if parts and isinstance(span := parts[0], Span):
        return (span.file.name, span.offset) == (member.file.name, member.offset)
    return b"".join(map(load, parts)) == member.read()


def _tar_matches(file: File, items: Sequence[EncodedItem], field: str) -> bool:
    listing = archive.footer_of(file)
    if not file.name.endswith(STAGED) or not listing or len(listing.names) != 2 * len(items):
        return False
    members = (member for item in items for member in shards.members_of(item.key, item.fields.get(field)))
    return all(
        name == listing.names[at] and _is_same(parts, archive.span_of(file, listing, at))
        for at, (name, parts) in enumerate(members)
    )


def _is_intact(file: File) -> bool:
    with suppress(DataError):
        for _, payload in archive.members(from_file(file)):
            load(payload)
        return True
    return False


def of_tar_fields(items: Sequence[EncodedItem], storages: Mapping[str, str], work: str) -> dict[str, str]:
    """For each field whose payloads in one shard's items are just those of a staged tar, the path of that.

    A tar from outside the folder `work` has waited for shar-commit, so it is first checked for damage.
    """
    ready = {}
    for field in (field for field, storage in storages.items() if storage == "tar"):
        first = next((item.fields[field].parts[0] for item in items if field in item.fields), None)
        file = first.file if isinstance(first, Span) else None
        if file and _tar_matches(file, items, field) and (os.path.dirname(file.name) == work or _is_intact(file)):
            ready[field] = file.name
    return _synced(ready)
