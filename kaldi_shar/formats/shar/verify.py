"""Checking Shar sets."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import partial

from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.record import place
from kaldi_shar.errors import KaldiSharError, located
from kaldi_shar.formats.shar import layout, side_file
from kaldi_shar.formats.shar.layout import Layout, ShardFile
from kaldi_shar.formats.shar.read import rows
from kaldi_shar.formats.shar.read.index import lost_shards
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.formats.shar.renamed import renamed_fields
from kaldi_shar.formats.tar.verify import check_headers
from kaldi_shar.model import manifests
from kaldi_shar.model.item import Item, cut_in, shard_record
from kaldi_shar.sets.checking import Faults, Report, RunTasks
from kaldi_shar.sets.source import good_items
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.spans import load
from kaldi_shar.support import log


def _readable(cuts: ShardFile, files: Mapping[str, ShardFile], faults: Faults) -> Iterator[Item]:
    with faults.noting():
        yield from good_items(rows.read_shard(cuts, files), faults)


def _check_value(item: Item, field: str, deep: bool) -> None:
    if field not in item.manifests:
        return
    record = shard_record(item, field)
    record.data = load(record.data)
    item.value(field)
    if record.encoding == "audio":
        if deep:
            WAVE.decode(record)
    elif record.encoding in ARRAY_ENCODINGS:
        (ARRAY.decode if deep else ARRAY.describe)(record)


def _check_field(cuts: ShardFile, field: str, file: ShardFile, keys: list[str], deep: bool, faults: Faults) -> None:
    before, unread = len(faults.found), dict.fromkeys(keys)
    for item in _readable(cuts, {field: file}, faults):
        unread.pop(item.key, None)
        with faults.noting(place(file.path, item.key)):
            _check_value(item, field, deep)
    named = {fault.partition(": ")[0] for fault in faults.found[before:]}
    lost = (place(file.path, key) for key in unread)
    faults.found += [f"{where}: it cannot be read; restore the shard" for where in lost if where not in named]
    if file.storage == "tar" and len(faults.found) == before:
        with faults.noting():
            check_headers(file.open(), faults)


def _check_shar_shard(deep: bool, task: tuple[ShardFile, dict[str, ShardFile], set[str]]) -> Report:
    cuts, files, all_fields = task
    faults, keys, absent = Faults(), [], set()
    for item in _readable(cuts, {}, faults):
        keys.append(item.key)
        with faults.noting(), located(item.place):
            listed = manifests.data_fields(cut_in(item))
            absent |= {field for field in listed.keys() - all_fields if manifests.is_stub(listed[field])}
    for field in sorted(absent):
        faults.found.append(f"{cuts.path}: the cuts list the field {field}, which has no shards; write it again")
    for field, file in files.items():
        _check_field(cuts, field, file, keys, deep, faults)
    return Report(len(keys), list(dict.fromkeys(faults.found)), [(key, cuts.path) for key in keys])


def _strays(folder: str) -> Iterator[str]:
    if is_url(folder):
        return
    if os.path.exists(os.path.join(folder, layout.JOURNAL)):
        yield f"{folder}: a change was interrupted, and Lhotse may see half of it; complete it with shar-index"
    elif advice := layout.advice_on_pending(folder):
        log.warn(f"{folder}: {advice}")
    if any(name.endswith(".idx") for name in os.listdir(folder)):
        log.warn(f"{folder} has Lhotse 2.0's .idx files, which stop Lhotse 1 from opening it")
    for name in layout.strays(folder):
        yield f"{folder}/{name}: Lhotse would take this stray file for a shard; move it out, or into cuts/"


def _shar_tasks(one: Layout, faults: Faults) -> Iterator[tuple[ShardFile, dict[str, ShardFile], set[str]]]:
    source = SharSource(one._replace(index_file=None))
    for field in one.fields:
        try:
            source.check_paired(field)
        except KaldiSharError as fault:
            faults.found.append(str(fault))
    by_tag = {field: {file.tag: file for file in files} for field, files in one.fields.items()}
    for cuts in one.cuts:
        yield cuts, {field: files[cuts.tag] for field, files in by_tag.items() if cuts.tag in files}, set(one.fields)


def _check_side_tables(one: Layout, faults: Faults) -> None:
    with faults.noting():
        for name, table in side_file.stored(one)[0].items():
            for row in table:
                with faults.noting(place(f"{one.folders[0]}/{layout.TABLES} ({name})", row.key)):
                    if row.matrix:
                        row.matrix()


def verify_sets(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    for folders in layout.folders_of(spec.name):
        one, faults = layout.read_layout(folders), Faults()
        faults.found += [stray for folder in folders for stray in _strays(folder)]
        faults.found += renamed_fields(one)
        _check_side_tables(one, faults)
        with faults.noting():
            RemovedKeys.of(folders[0])
        if lost := lost_shards(one):
            faults.found.append(lost)
        yield from run(partial(_check_shar_shard, deep), _shar_tasks(one, faults), len(one.cuts))
        yield Report(0, faults.found)
