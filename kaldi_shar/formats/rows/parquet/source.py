"""Parquet files as a source. Opening reads their small columns, and audio and arrays are read when asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.record import (
    AudioInfo,
    DeferredRecord,
    Encoding,
    Field,
    Record,
    StoredRecord,
    Timing,
    ValueRecord,
    place,
)
from kaldi_shar.errors import DataError, MissingFileError, located
from kaldi_shar.formats.paths import below_common_folder, input_names, key_from_stem
from kaldi_shar.formats.rows import doubts
from kaldi_shar.formats.rows.channels import ChannelColumn
from kaldi_shar.formats.rows.columns import ROLES, SURVEYED, Columns
from kaldi_shar.formats.rows.items import row_item
from kaldi_shar.formats.rows.parquet import layout
from kaldi_shar.formats.rows.parquet.files import by_split, find_files
from kaldi_shar.formats.rows.parquet.groups import Group, Groups, arrow_errors
from kaldi_shar.formats.rows.parquet.schema import Schema
from kaldi_shar.formats.rows.split_names import split_named
from kaldi_shar.formats.rows.time_cells import units_per_second
from kaldi_shar.formats.tar.shards import Shard
from kaldi_shar.model import manifests
from kaldi_shar.model.cut import checked_cut
from kaldi_shar.model.edits.attach import CutEditor, in_attaching_order
from kaldi_shar.model.edits.with_cut import attach_payload
from kaldi_shar.model.excerpts import Excerpts
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import MOST_SECONDS, CutLine
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.listed import ListedSource
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.views import splits
from kaldi_shar.sets.views.prefix import prefixed
from kaldi_shar.specifier import Location, Specifier
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.spans import Span
from kaldi_shar.support import advice, log
from kaldi_shar.support.skips import Skips


class _Row(NamedTuple):
    file: int
    group: int
    row: int  # In the group.
    number: int  # In the file, from 0.
    duration: float | None
    labels: dict[str, str]
    values: dict[str, object]
    cut: str | None  # As JSON.
    channel: str | None


def open_parquet(locations: list[Location], spec: Specifier, skips: Skips) -> Source:
    """Each of several splits is read as it would be alone, since their columns and keys need not agree."""
    name, shards = input_names(spec, locations)[0], find_files(locations[0].name)
    files = by_split(shards)
    names = [split for split in files if split]
    if len(names) < 2:
        return ParquetSource(name, shards, spec.given, skips)
    splits.check_names(spec.where, names, split_named)
    wanted = [split for split in files if splits.may_pass(split, spec.where)] or names[:1]
    parts: dict[str | None, Source] = {split: ParquetSource(name, files[split], spec.given, skips) for split in wanted}
    if key := splits.shared_key(parts.values()):
        log.info(f"Two splits of {name} have the key {key}, so each key starts with its split.")
        parts = {split: prefixed(part, f"{split}-") if split else part for split, part in parts.items()}
    return splits.joined(name, parts, names)


class ParquetSource(ListedSource):
    """Its shards are the row groups."""

    def __init__(self, name: str, shards: list[Shard], given: Mapping[str, str], skips: Skips) -> None:
        super().__init__(name, skips)
        self._groups = Groups(shards)
        self.folders = list(dict.fromkeys(os.path.dirname(shard.name) or "." for shard in self._groups.shards))
        self.list_pins = [ListPin(self._groups.shards[0].name)]  # The first file stands for all of them.
        self._sizes: list[int] = []
        self._schemas = self._read_schemas()
        schema = next(iter(self._schemas.values()))
        columns = self._columns = self._match_columns(schema, given)
        self._channels = ChannelColumn(columns)
        self._payloads = schema.payloads(columns)  # The column of each field of audio or arrays.
        if not self._payloads and not schema.is_ours:
            columns.require("audio")
        self._arrays = {field for field, column in self._payloads.items() if schema.holds[column] == "array"}
        small = {name: field for name, field in columns.fields.items() if schema.holds[name] == "plain"}
        self.schema = {**dict.fromkeys(self._payloads, "payload"), **dict.fromkeys(small.values(), "json")}
        self.left_out = [name for name in columns.fields if name not in small and name not in self._payloads.values()]
        columns.report()
        self._list(schema, columns)

    def _read_schemas(self) -> dict[int, Schema]:
        """By the number of each file that can be read."""
        schemas: dict[int, Schema] = {}
        for number, shard in enumerate(self._groups.shards):
            try:
                with arrow_errors(shard.name):
                    schemas[number] = Schema(self._groups.footer(number))
            except DataError as error:
                self.skips.add(error)
                continue
            first = next(iter(schemas))
            if schemas[number].holds != schemas[first].holds:
                other = self._groups.shards[first].name
                raise DataError(f"{shard.name} has other columns than {other}; chain such files with ::")
        if not schemas:
            raise DataError(f"{self.name} has no Parquet file that can be read; see the warnings above")
        return schemas

    def _match_columns(self, schema: Schema, given: Mapping[str, str]) -> Columns:
        """An `id` that repeats, as one that numbers sentences does, is only a field."""
        columns = schema.columns(given, self.name, ROLES)
        if "key" in columns.roles and "key" not in given and not schema.is_ours:
            column = columns.roles["key"]
            if not _are_keys(columns.key(row) for row in self._rows_with(column)):
                log.info(f"The column {column} of {self.name} has repeated or empty values, so it is not the key.")
                return schema.columns(given, self.name, [role for role in ROLES if role != "key"])
        return columns

    def _tables(self, names: list[str]) -> Iterator[tuple[Group, int, list[dict[str, object]] | DataError]]:
        """Each group, the number of its first row in its file, and its rows with these columns."""
        for file, schema in self._schemas.items():
            first = 0
            for number, size in enumerate(schema.group_sizes):
                rows: list[dict[str, object]] | DataError = [{}] * size
                try:
                    if names and size:
                        with arrow_errors(self._groups.shards[file].name):
                            rows = schema.rows(self._groups.table(Group(file, number), names))
                except DataError as error:
                    rows = error
                yield Group(file, number), first, rows
                first += size

    def _rows_with(self, column: str) -> Iterator[dict[str, object]]:
        return (row for _, _, rows in self._tables([column]) if isinstance(rows, list) for row in rows)

    def _list(self, schema: Schema, columns: Columns) -> None:
        names = schema.small_columns(columns)
        audio, path = columns.roles.get("audio", ""), schema.path_column(columns)
        by_path = "key" not in columns.roles and path and _are_keys(_stem(row[audio]) for row in self._rows_with(path))
        if "key" not in columns.roles:
            log.info(f"The keys of {self.name} are " + (f"the stems in {path}." if by_path else "its rows' numbers."))
        files = below_common_folder(shard.name for shard in self._groups.shards)
        prefixes = ["_".join(os.path.splitext(file)[0].replace("/", "-").split()) for file in files]
        for group, first, rows in self._tables([*names, path] if by_path else names):
            if isinstance(rows, DataError):
                self.skips.add(rows, self._schemas[group.file].group_sizes[group.number])
                continue
            before = self.count()
            if not before:
                small = [{name: row[name] for name in names} for row in rows[:SURVEYED]]
                doubts.check_transcript(columns, small)
            for at, row in enumerate(rows):
                default = _stem(row[audio]) if by_path else f"{prefixes[group.file]}-{first + at:06d}"
                try:
                    self._take(columns, row, default, (*group, at, first + at))
                except DataError as error:
                    self.skips.add(error.at(self._origin(group.file, first + at)))
            self._sizes.append(self.count() - before)
        self.end_listing()

    def _take(self, columns: Columns, row: dict[str, object], default: str, at: tuple[int, ...]) -> None:
        key = columns.key(row) if "key" in columns.roles else default
        if key is None:
            remedy = f"mend it, or name another column with {advice.options(key='COLUMN')}"
            raise DataError(f"its {columns.roles['key']} is empty; {remedy}")
        duration, cut = columns.get(row, "duration"), row.get(layout.CUT)
        is_time = isinstance(duration, int | float) and 0 < duration < MOST_SECONDS
        duration = cast(float, duration) / units_per_second(columns.roles["duration"]) if is_time else None
        data = jsontext.dumps([*at, duration, columns.labels(row), columns.values(row), cut, self._channels.note(row)])
        try:
            self.add(key, data)
        except DataError as error:
            raise error.at(place(self._origin(at[0], at[3]), key)) from None

    def _origin(self, file: int, number: int) -> str:
        return f"{self._groups.shards[file].name}, row {number}"

    def shard_sizes(self) -> list[int]:
        return [size for size in self._sizes if size]

    def item(self, key: str, row: bytes, fields: Fields) -> Item:
        found = _Row(*jsontext.loads(row))
        origin = self._origin(found.file, found.number)
        wanted = [field for field in in_attaching_order(self._payloads) if fields is None or field in fields]
        with located(place(origin, key)):
            item = row_item(key, None, {}, found.values, fields, origin, None if wanted else found.duration)
            cut = _stored_cut(key, found.cut) if found.cut else cut_in(item)
            editor, payloads = CutEditor(cut), dict[str, Field]()
            for field in wanted:
                if record := self._listed(key, found, field, cut) or self._attached(key, found, field, editor):
                    payloads[field] = record
            if wanted and not cut["duration"]:
                cut["duration"] = found.duration or 0
            for field, text in found.labels.items():
                if not found.cut or (own := manifests.own_value(cut, field)) is None or text != str(own):
                    editor.supervise(field, text)
        return item._replace(fields=payloads | item.fields, cut=cut)

    def _record(self, key: str, row: _Row, field: str) -> Record | None:
        try:
            cell = self._groups.cell(Group(row.file, row.group), self._payloads[field], row.row)
        except DataError as error:
            if field not in self._arrays:
                raise
            raise DataError(f"{error}; to do without {field}, {advice.leave_out(field)}") from None
        if isinstance(cell, str):
            file = open_file(_resolved(cell, self._groups.shards[row.file].name))
            cell = Span(file, 0, file.size)
        encoding: Encoding = "npy" if field in self._arrays else "audio"
        return None if cell is None else StoredRecord(key, encoding, cell, self._origin(row.file, row.number))

    def _attached(self, key: str, row: _Row, field: str, editor: CutEditor) -> Field | None:
        """Read a payload now, since only it can tell its length."""
        record = self._record(key, row, field)
        if record is None:
            if field == "recording" and not row.cut:
                raise DataError(f"it has no audio; mend the row, or skip it with {advice.permissive()}")
            return None
        payload: Field = record
        if field not in self._arrays:
            whole = Excerpts(record)
            channel = self._checked_channel(row, whole.info) if field == "recording" else None
            payload = whole.deferred(key, 0, whole.info.samples, record.origin, None if channel is None else [channel])
        attach_payload(editor, field, payload, Timing())
        return payload

    def _checked_channel(self, row: _Row, audio: AudioInfo) -> int | None:
        """The one channel that the row means, if any. Its duration must be that of its audio."""
        if row.duration and not row.cut and doubts.is_far(row.duration, audio.seconds):
            raise doubts.wrong_duration(self._columns, row.duration, audio.seconds)
        return self._channels.index(row.channel, audio.channels)

    def _listed(self, key: str, row: _Row, field: str, cut: CutLine) -> Field | None:
        """A payload that the stored cut describes can stay unread."""
        listed = (manifest := manifests.manifest_in(cut, field)) and manifests.extent_of(manifest)
        if not isinstance(listed, tuple):
            return None
        info = listed if isinstance(listed, AudioInfo) else None
        load = partial(self._load_listed, key, row, field, listed)
        return DeferredRecord(key, load, self._origin(row.file, row.number), info=info)

    def _load_listed(self, key: str, row: _Row, field: str, listed: tuple[int, ...]) -> Record:
        record = self._record(key, row, field)
        if record and field in self._arrays:
            array = ARRAY.decode(record)
            if array.shape == listed or (not array.size and 0 in listed):  # An empty list has lost its other axes.
                return ValueRecord(key, array.reshape(listed), record.origin)
        elif record and (whole := Excerpts(record)).info == listed:
            return whole.take(key, 0, whole.info.samples, None)
        raise DataError(f"its {self._payloads[field]} is not what its {layout.CUT} describes; remove the latter column")

    def input_files(self, position: int) -> Iterable[str]:
        return [self._groups.shards[_Row(*jsontext.loads(self.row(position)[1])).file].name]

    def state(self) -> str:
        return f"{super().state()} {[schema.size for schema in self._schemas.values()]}"


def _stored_cut(key: str, text: object) -> CutLine:
    line = jsontext.loads(text.encode()) if isinstance(text, str) else None
    return checked_cut({**line, "id": key} if isinstance(line, dict) else None)


def _are_keys(candidates: Iterable[str | None]) -> bool:
    seen = Seen()
    return all(key and seen.add(key) for key in candidates)


def _stem(audio: object) -> str:
    """The key that the path in a row's audio gives, or nothing."""
    path = audio.get("path") if isinstance(audio, dict) else audio
    return key_from_stem(path) if isinstance(path, str) else ""


def _resolved(path: str, parquet: str) -> str:
    """A path that stands in for a row's bytes starts beside its file, or else in the working directory."""
    beside = path if is_url(path) else os.path.join(os.path.dirname(parquet), path)
    if is_url(beside) or os.path.exists(beside):
        return beside
    if not os.path.exists(path):
        places = "" if beside == path else f" beside {parquet} or in the working directory"
        raise MissingFileError(f"cannot read {path}: there is no such file{places}; restore it")
    return path
