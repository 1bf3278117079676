"""Comparing two sets by their decoded values: the work of shar-diff."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.record import Record, StoredRecord, ValueRecord
from kaldi_shar.errors import KaldiSharError, UsageError, located
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS, CutLine
from kaldi_shar.model.members import check_members, json_value
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.named_values import Row
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.samples import check_fields, is_in_cuts
from kaldi_shar.sets.source import Source, good_items
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.spans import Span, load
from kaldi_shar.support.executor import Workers, ordered_map
from kaldi_shar.support.lazy import np
from kaldi_shar.support.progress import progress
from kaldi_shar.tools.looking import chosen_items, specifier_for
from kaldi_shar.values import Wave

Difference = tuple[str, ...]  # A sign, a key, and for "~" the fields.
_BATCH = 500
_OF_LHOTSE = ("_unaligned", "_channel_selector", "shard_origin", "shar_epoch")  # These say how a value is stored.


class _Side(NamedTuple):
    """One of the sets. `names` has the name to report for each field to compare, or is None for all."""

    source: Source
    names: dict[str, str] | None

    @property
    def fields(self) -> list[str] | None:
        return None if self.names is None else list(self.names)

    def records(self, item: Item) -> dict[str, Record]:
        check_members(item)
        in_cut = (*item.cut.get("custom", ()), *manifests.supervision_custom(item.cut)) if item.cut else ()
        every = (
            *item.fields,
            *SUPERVISION_FIELDS,
            SUPERVISIONS,
            *(one for one in in_cut if not one.endswith(_OF_LHOTSE)),
        )
        names = self.names or {name: name for name in every}
        return {shown: record for name, shown in names.items() if (record := _record(item, name))}


def _record(item: Item, name: str) -> Record | None:
    if name in item.fields:
        record = item.payload(name)
        record.timing = item.timing(name) or record.timing
        is_text = record.encoding == "text"
        return ValueRecord(item.key, json_value(name, record, item.cut), record.origin) if is_text else record
    value = item.cut and (_times(item.cut) if name == SUPERVISIONS else Row(item._replace(fields={})).value(name))
    return None if value is None else ValueRecord(item.key, value, item.origin)


def _times(cut: CutLine) -> list[object] | None:
    """What the supervisions say beyond the labels of the item. None if there is just one, which spans it."""
    own = cut["supervisions"]
    spans = all(not one["start"] and abs(one["duration"] - cut["duration"]) <= timing.TIME_SLACK for one in own)
    if len(own) < 2 and spans and not (own and own[0].get("alignment")):
        return None
    labels = (*SUPERVISION_FIELDS, "custom") if len(own) > 1 else ()
    return [
        [
            [round(one["start"], 4), round(one["duration"], 4), *map(one.get, labels)],
            {unit: list(map(manifests.parts_of, timed)) for unit, timed in one.get("alignment", {}).items()},
        ]
        for one in sorted(own, key=lambda one: (one["start"], one["duration"]))
    ]


def _plain(value: object) -> object:
    """A JSON value in which 1.0 is 1."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _digest(name: str, record: Record) -> str:
    """The same for equal values, whatever their codec and the width of their numbers."""
    value, rate = decode_field(name, record), None
    if isinstance(value, Wave):
        rate, value = value.sample_freq, value.data
    if isinstance(value, np.ndarray) and value.dtype.kind in "iub" and value.ndim < 2:
        value = value.tolist()  # Such a vector may also be stored as JSON.
    if isinstance(value, np.ndarray):
        wide = value.astype(np.int64) if value.dtype.kind in "iub" else np.where(np.isnan(value), np.nan, value + 0.0)
        wide = wide.astype(np.promote_types(wide.dtype, np.int64))
        data = repr((rate and float(rate), value.size and value.shape, wide.dtype.kind)).encode() + wide.tobytes()
    else:
        data = value if isinstance(value, bytes) else json.dumps(_plain(value), sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:32]


def _shift(record: Record) -> float:
    """The seconds between frames, or 0 if the container does not tell."""
    return (record.timing and record.timing.frame_shift) or 0


def _shifts_differ(one: float, other: float) -> bool:
    """A shift is rounded to whole samples in some containers."""
    return bool(one and other) and abs(one - other) > 0.01 * one


def _is_same(name: str, one: Record, other: Record) -> bool:
    if _shifts_differ(_shift(one), _shift(other)):
        return False
    if isinstance(one, StoredRecord) and isinstance(other, StoredRecord) and _have_same_bytes(one, other):
        return True
    return _digest(name, one) == _digest(name, other)


def _have_same_bytes(one: StoredRecord, other: StoredRecord) -> bool:
    """By their checksums where both have one, so that neither is read."""
    first, second = one.data, other.data
    if (one.encoding, len(first)) != (other.encoding, len(second)):
        return False
    if isinstance(first, Span) and isinstance(second, Span) and None not in (first.crc, second.crc):
        return first.crc == second.crc
    return load(first) == load(second)


def _differing(a: _Side, b: _Side, one: Item, other: Item) -> list[str]:
    with located(one.place):
        ours, theirs = a.records(one), b.records(other)
        names = sorted(ours.keys() | theirs.keys())
        return [
            name for name in names if not (name in ours and name in theirs and _is_same(name, ours[name], theirs[name]))
        ]


def _compare_run(a: _Side, b: _Side, positions: range) -> tuple[list[Difference], int]:
    """The differences in some items of A, and how many items `p` skipped."""
    skips, found = a.source.skips, dict[int, Difference]()
    before = skips.count + b.source.skips.count
    items = {}
    for position, item in a.source.read(positions, a.fields):
        if not isinstance(item, Item):
            skips.add(item)
        elif (there := b.source.position(item.key)) is None:
            found[position] = "-", item.key
        else:
            items[there] = position, item
    for there, other in b.source.read(sorted(items), b.fields):
        position, item = items.pop(there)
        if not isinstance(other, Item):
            b.source.skips.add(other)
            continue
        try:
            if names := _differing(a, b, item, other):
                found[position] = "~", item.key, *names
        except KaldiSharError as fault:
            (skips if skips.permissive else b.source.skips).add(fault)
    skipped = skips.count + b.source.skips.count - before
    skips.count = b.source.skips.count = 0
    return [found[position] for position in sorted(found)], skipped


def _by_look_ups(a: _Side, b: _Side, workers: Workers) -> Iterator[Difference]:
    count, skipped = a.source.count(), 0
    for side in a, b:
        side.source.prepare()
        side.source.position("")  # The workers inherit the indexes.
    runs = [range(start, min(start + _BATCH, count)) for start in range(0, count, _BATCH)]
    with closing(ordered_map(partial(_compare_run, a, b), runs, workers)) as results:
        for found, more in progress(results, len(runs), "batches"):
            skipped += more
            yield from found
    a.source.skips.count += skipped
    yield from (("+", key) for key in b.source.keys() if key is not None and a.source.position(key) is None)  # noqa: SIM118


def _digested(side: _Side) -> Iterator[tuple[str, dict[str, tuple[str, float]]]]:
    for item in good_items(side.source.read(None, side.fields), side.source.skips):
        try:
            with located(item.place):
                digests = {name: (_digest(name, record), _shift(record)) for name, record in side.records(item).items()}
        except KaldiSharError as fault:
            side.source.skips.add(fault)
        else:
            yield item.key, digests


def _in_two_passes(a: _Side, b: _Side) -> Iterator[Difference]:
    """For pipes, which can be read only once. A digest of each value of A waits for B."""
    keys, rows, met = KeyIndex(), RowStore(), set[int]()
    for key, digests in _digested(a):
        if keys.add(key) != rows.add(jsontext.dumps(digests)):
            raise repeated_key().at(f"{a.source.name}, key {key}")
    for key, theirs in _digested(b):
        if (number := keys.get(key)) is None:
            yield "+", key
            continue
        met.add(number)
        ours, absent = jsontext.loads(rows[number]), ("", 0.0)
        pairs = (
            (name, ours.get(name, absent), theirs.get(name, absent)) for name in sorted(ours.keys() | theirs.keys())
        )
        if names := [name for name, one, other in pairs if one[0] != other[0] or _shifts_differ(one[1], other[1])]:
            yield "~", key, *names
    yield from (("-", key) for number, key in enumerate(keys) if number not in met)


def _only_field(spec: Specifier, source: Source) -> str | None:
    return next(iter(source.schema or ()), None) if spec.format.is_table else spec.field


def _has(source: Source, field: str) -> bool:
    if source.schema is None or field in (*source.schema, *SUPERVISION_FIELDS, SUPERVISIONS):
        return True
    return not source.seekable or is_in_cuts(source, field)


def differences(first: str, second: str, fields: Sequence[str], workers: Workers) -> Generator[Difference, None, None]:
    """A table, or a set with `field=`, is compared with that field of the other."""
    specs = specifier_for(first, ()), specifier_for(second, ())
    with chosen_items(specs[0]) as one, chosen_items(specs[1]) as other:
        own = _only_field(specs[0], one), _only_field(specs[1], other)
        if (shown := own[0] or own[1]) and fields:
            raise UsageError("a table or field= already says what to compare; drop --fields")
        check_fields(other, [name for name in fields if not _has(one, name)])
        for source, field in zip((one, other), own, strict=True):
            if shown and not field:
                check_fields(source, [shown])
        a, b = (
            _Side(source, {field or shown: shown} if shown else {name: name for name in fields} or None)
            for source, field in zip((one, other), own, strict=True)
        )
        yield from _by_look_ups(a, b, workers) if one.seekable and other.seekable else _in_two_passes(a, b)
