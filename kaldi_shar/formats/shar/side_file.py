"""The file that holds a set's side tables, and the fingerprints that tell whether they still describe the set.

Writers of fields know nothing of this file. A reader works out the fingerprints again, and drops what has become false.
"""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kaldi_shar.errors import DataError, KaldiSharError, MissingFileError, located
from kaldi_shar.formats.shar import directories, layout
from kaldi_shar.formats.shar.layout import OFFERED, STAGED, TABLES, Layout, ShardFile
from kaldi_shar.formats.shar.read import rows
from kaldi_shar.formats.shar.write import shards
from kaldi_shar.model import manifests, side_tables
from kaldi_shar.model.edits import side_updates
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.side_tables import CMVN, SEGMENT_START, SideRow, SideTables
from kaldi_shar.sets.source import peek_items
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.spans import Span
from kaldi_shar.support import log
from kaldi_shar.support.shapes import fits

_VERSION = 1
_MARK = b"KSHARTAB"
_FOOTER_END = 20  # The last bytes of a tar, which hold a checksum of the checksums of its members.


class _Survey(NamedTuple):
    speakers: set[str]
    recordings: set[str]
    fingerprints: dict[str, str]


def _survey(items: Iterable[Item], features: Sequence[ShardFile]) -> _Survey:
    found = _Survey(set(), set(), {})
    digests = {name: hashlib.sha256() for name in ("speakers", "recordings", "features")}
    for item in items:
        with located(item.place):
            speakers, recording = side_tables.speakers_of(item), side_tables.recording_of(item)
            start = manifests.seconds_in(cut_in(item), SEGMENT_START) or 0
        found.speakers.update(speakers)
        found.recordings.add(recording)
        digests["speakers"].update(key_bytes(f"{item.key} {' '.join(speakers)}\n"))
        digests["recordings"].update(key_bytes(f"{item.key} {recording} {start:.6f}\n"))
    for shard in features:
        file = shard.open()
        digests["features"].update(file.read(max(file.size - _FOOTER_END, 0), _FOOTER_END))
    found.fingerprints.update((name, digest.hexdigest()) for name, digest in digests.items())
    return found


def _write(work: str, name: str, tables: SideTables, fingerprints: Mapping[str, str]) -> str:
    with shards.staging(work)(name) as output:
        listed: dict[str, list[list[object]]] = {}
        for table, content in sorted(tables.items()):
            listed[table] = []
            for key, text, load in content:
                try:
                    matrix = load and load()
                except KaldiSharError as error:
                    log.warn(f"Left out {table}, as it cannot be read: {error}")
                    del listed[table]
                    break
                if matrix is None:
                    listed[table].append([key, key_text(text)])
                else:
                    listed[table].append([key, output.size, len(matrix), zlib.crc32(matrix)])
                    output.write(matrix)
        directory = json.dumps({"version": _VERSION, "fingerprints": fingerprints, "tables": listed}).encode()
        output.write(directories.ending(directory, _MARK))
    return output.name


def _row(file: File, name: str, row: Any) -> SideRow:
    """A stored cmvn.scp holds only matrices, so it can never bring a command into a data directory."""
    if not fits(row, (str, int, int, int) if name == CMVN else (str, str)) or "\n" in row[0]:
        raise ValueError(name)
    if name != CMVN:
        return SideRow(row[0], key_bytes(row[1]))
    key, offset, size, crc = row
    if key.split(" ") != [key] or not 0 <= offset <= offset + size <= file.size:
        raise ValueError(name)
    return SideRow(key, b"", Span(file, offset, size, crc).read)


def _read(stored: ShardFile) -> tuple[SideTables, dict[str, str]]:
    try:
        file, path = stored.open(), stored.path
    except MissingFileError:
        return {}, {}
    try:
        content = json.loads(directories.read(file, _MARK))
        if not fits(content, {"version": int}):
            raise ValueError(path)
        if content["version"] == _VERSION:
            if not fits(content, {"tables": {str: list}, "fingerprints": {str: str}}):
                raise ValueError(path)
            tables = {name: [_row(file, name, row) for row in rows] for name, rows in content["tables"].items()}
            if not all(map(side_tables.is_side_table, tables)):  # The names become those of files.
                raise ValueError(path)
            return tables, dict(content["fingerprints"])
    except ValueError:
        raise DataError(f"{path} is damaged; restore it, or delete it to do without cmvn.scp and the like") from None
    raise DataError(f"{path} is of a later format version; upgrade kaldi-shar")


def stored(one: Layout) -> tuple[SideTables, dict[str, str]]:
    """A set's tables, true or not, and the fingerprints of the set that they were written for."""
    return _read(one.tables_file) if one.tables_file else ({}, {})


def still_true(one: Layout, items: Iterable[Item]) -> SideTables:
    """The tables of a set that its later changes have not made false. `items` are read only if it has any."""
    tables, before = stored(one)
    if not tables:
        return tables
    now = _survey(items, one.fields.get("features", ())).fingerprints
    by_speaker = set(filter(side_tables.is_by_speaker, tables))
    for what, names in (("speakers", by_speaker), ("recordings", tables.keys() - by_speaker), ("features", {CMVN})):
        if now[what] != before.get(what):
            tables = side_tables.without(tables, names, f"the {what} of {one.name} have changed since it was written")
    return tables


def offer(work: str, tables: SideTables) -> None:
    """Save the source's tables in a work folder, so that publishing does not need the source."""
    path = os.path.join(work, OFFERED + STAGED)
    if tables:
        _write(work, OFFERED, tables, {})
    elif os.path.exists(path):  # From the run that is resumed.
        os.unlink(path)


def offered(first_part: str) -> SideTables:
    return _read(ShardFile(os.path.join(first_part, OFFERED + STAGED)))[0]


def _items_in(files: Mapping[str, str]) -> Iterator[Item]:
    """The cuts, with their speakers, of a set whose `files` are given as names and paths."""
    fields = _by_field(files)
    for tag, cuts in fields["cuts"].items():
        speakers = {"speaker": fields["speaker"][tag]} if "speaker" in fields else {}
        yield from peek_items(rows.read_shard(cuts, speakers))


def _by_field(files: Mapping[str, str]) -> dict[str, dict[str, ShardFile]]:
    fields: dict[str, dict[str, ShardFile]] = {}
    for name, path in sorted(files.items()):
        if found := layout.shard_file(name):
            fields.setdefault(found[0], {})[found[1].tag] = found[1]._replace(path=path)
    return fields


def stage(work: str, tables: SideTables, files: Mapping[str, str], removed: Sequence[Item] = ()) -> dict[str, str]:
    """Fit tables to the set that will consist of `files`, by name and path. Returns one more move, or none.

    Nothing stays of what the `removed` items said.
    """
    if not tables:
        return {}
    features = _by_field(files).get("features", {})
    survey = _survey(_items_in(files), list(features.values()))
    if not features:
        tables = side_tables.without(tables, [CMVN], "the features are not copied")
    tables = side_updates.without_items(tables, removed, survey.speakers) if removed else tables
    tables = side_tables.cut_down(tables, survey.speakers, survey.recordings)
    return {TABLES: _write(work, "tables", tables, survey.fingerprints)} if tables else {}
