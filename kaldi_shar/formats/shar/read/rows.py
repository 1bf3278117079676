"""One shard: line i of the cuts and item i of each field form an item."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.signatures import format_of
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS, encoding_of
from kaldi_shar.codecs.record import Field, Manifest, Record, StoredRecord, ValueRecord, place
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.formats.shar.read.entries import (
    NumberedLine,
    entries,
    parse_cut,
    parse_key,
    readable_count,
    wrong_count,
)
from kaldi_shar.model import manifests
from kaldi_shar.model.cut import checked_manifest
from kaldi_shar.model.item import Item
from kaldi_shar.sets.source import NotSaved, picked
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.tar.archive import Member, is_zipped
from kaldi_shar.support.executor import in_bursts

_MOST_COLUMN_BYTES = 1 << 22  # A JSON field with more than this in one shard is read item by item.
_LINES_AT_A_TIME = 32  # How many lines are read between checks of that limit.
_ITEM_BYTES = 1 << 14  # What an item counts for whose payloads are still in their files.


def build(cuts: ShardFile, line: NumberedLine, stored: Sequence[tuple[str, ShardFile, Any]]) -> Item:
    """`stored` has each field with its file and its entry there. Placeholders are left out of the item."""
    cut = parse_cut(cuts, line)
    key, described = cut["id"], {}
    fields: dict[str, Field] = {}
    for field, file, entry in stored:
        try:
            if file.storage != "tar":
                if record := _from_line(key, field, file, *entry):
                    fields[field] = record
            elif pair := _from_pair(key, field, file, *entry):
                fields[field], described[field] = pair
        except KaldiSharError as error:
            raise error.at(place(file.path, key)) from None
    return Item(key, fields, cut, described, cuts.path)


def _misaligned(found: object) -> DataError:
    return DataError(
        f"the item in this cut's place is {found}; the shard is from another set, so write the field again"
    )


def _from_line(key: str, field: str, file: ShardFile, number: int, line: bytes) -> Record | None:
    item = jsontext.loads(line)
    if not isinstance(item, dict) or item.get("cut_id") != key:
        raise _misaligned(item.get("cut_id") if isinstance(item, dict) else "not a JSON object")
    value = item.get(field)
    return None if value is None else ValueRecord(key, value, file.path, number)


def _endings(key: str, data: Member, about: Member) -> tuple[str, str]:
    """The extensions of an item's two members, payload and manifest. Both must be named after its key."""
    stem, _, extension = data[0].rpartition(".")
    other, _, ending = about[0].rpartition(".")
    if stem != key or other != key:
        for name in (stem, other):
            if posixpath.normpath(name) != key:
                raise _misaligned(name)
    return extension, ending


def _from_pair(key: str, field: str, file: ShardFile, data: Member, about: Member) -> tuple[Record, Manifest] | None:
    extension, ending = _endings(key, data, about)
    if extension == "nodata" and ending == "nometa":
        return None
    line = jsontext.loads(load(about[1])) if ending.lower() == "json" else None
    kind = manifests.type_of(line)
    if kind is None:
        raise DataError(f"{about[0]} is not a Lhotse manifest; restore the shard, or read it with tar:")
    manifest = checked_manifest(line, field)
    info = manifests.audio_info(manifest) if kind == "recording" else None
    if extension == "original":
        extension = format_of(data[1]) or extension
    encoding = "audio" if info else encoding_of(extension)
    return StoredRecord(key, encoding, data[1], file.path, 0, info, extension), manifest


def leaves_payloads_unread(files: Iterable[ShardFile]) -> bool:
    """Whether many items of these files can be held at once. A stream or a zipped tar gives each with its bytes."""
    return all(file.pin and (file.storage == "jsonl" or not is_zipped(file.open())) for file in files)


def _entries_for(keys: Sequence[str], file: ShardFile) -> list[Any]:
    """All of a file's entries in one list. Raises NotSaved if they would take too much memory."""
    if not leaves_payloads_unread([file]):
        raise NotSaved
    found, stream, size = list[Any](), entries(file, reads_all=True), 0
    while len(found) <= len(keys) and (more := list(islice(stream, _LINES_AT_A_TIME))):
        found += more
        size += sum(map(len, map(itemgetter(1), more))) if file.storage == "jsonl" else 0
        if size > _MOST_COLUMN_BYTES:
            raise NotSaved
    if len(found) != len(keys):
        raise wrong_count(file, len(found), len(keys))
    return found


def json_values(keys: Sequence[str], numbers: Sequence[int], field: str, file: ShardFile) -> list[object]:
    """A JSON field's values in some items of a shard with these keys. An error does not say whose fault it is."""
    lines = picked(_entries_for(keys, file), numbers)
    items = jsontext.loads(b"[%s]" % b",".join(map(itemgetter(1), lines)))
    if set(map(type, items)) - {dict} or [item.get("cut_id") for item in items] != picked(keys, numbers):
        raise _misaligned("another")
    return [item.get(field) for item in items]


def payloads(keys: Sequence[str], numbers: Sequence[int], field: str, file: ShardFile) -> list[Record | None]:
    """As `json_values`, for a tar. An array's own header describes it, so its manifest is left unread."""
    records: list[Record | None] = []
    for key, (data, about) in zip(picked(keys, numbers), picked(_entries_for(keys, file), numbers), strict=True):
        extension = _endings(key, data, about)[0]
        if extension in ARRAY_ENCODINGS:
            records.append(StoredRecord(key, encoding_of(extension), data[1], file.path, 0, None, extension))
        else:
            records.append((pair := _from_pair(key, field, file, data, about)) and pair[0])
    return records


def _read_cuts(cuts: ShardFile) -> Iterator[tuple[int, Item | KaldiSharError]]:
    """All the items with no fields. Filters and lists read millions of cuts this way."""
    path = cuts.path
    for at, line in enumerate(entries(cuts)):
        try:
            cut = parse_cut(cuts, line)
        except KaldiSharError as fault:
            yield at, fault
        else:
            yield at, Item(cut["id"], {}, cut, {}, path)


def read_shard(
    cuts: ShardFile, files: Mapping[str, ShardFile], wanted: Container[int] | None = None, stop: int | None = None
) -> Iterator[tuple[int, Item | KaldiSharError]]:
    """The `wanted` items before `stop`, or their faults, by their number in the shard.

    A fault that ends the reading of a file is raised, after the items before it.
    """
    if not files and wanted is None and stop is None:
        return _read_cuts(cuts)
    items = _read_with_fields(cuts, files, wanted, stop)
    return (
        in_bursts(items, lambda _: _ITEM_BYTES) if wanted is None and leaves_payloads_unread(files.values()) else items
    )


def _read_with_fields(
    cuts: ShardFile, files: Mapping[str, ShardFile], wanted: Container[int] | None, stop: int | None
) -> Iterator[tuple[int, Item | KaldiSharError]]:
    streams = [(field, file, entries(file, reads_all=wanted is None)) for field, file in files.items()]
    at = 0
    for line in entries(cuts):
        stored = []
        for field, file, stream in streams:
            if (entry := next(stream, None)) is None:
                raise wrong_count(file, at, readable_count(cuts), parse_key(cuts, line))
            stored.append((field, file, entry))
        if wanted is None or at in wanted:
            try:
                item: Item | KaldiSharError = build(cuts, line, stored)
            except KaldiSharError as fault:
                item = fault
            yield at, item
        at += 1
        if at == stop:
            return
    for _, file, stream in streams:
        if surplus := sum(1 for _ in stream):
            raise wrong_count(file, at + surplus, at)
