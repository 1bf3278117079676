"""Lhotse's cuts, or its recordings and supervisions: .jsonl or .json, gzipped or not."""

from __future__ import annotations

import glob
import os
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Field, place
from kaldi_shar.errors import DataError, located
from kaldi_shar.formats.cuts import cut_lines
from kaldi_shar.formats.paths import input_names
from kaldi_shar.formats.rows.columns import is_usual
from kaldi_shar.formats.rows.json_rows import as_text, first_row, json_rows
from kaldi_shar.model import manifests
from kaldi_shar.model.cut import checked_manifest, checked_supervision
from kaldi_shar.model.excerpts import is_cheap_to_cut
from kaldi_shar.model.item import Item
from kaldi_shar.model.lhotse import storage, through_lhotse
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.segments import piece_of, segment_cut
from kaldi_shar.model.side_tables import SEGMENT_START
from kaldi_shar.model.timing import TIME_SLACK
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.listed import ListedSource
from kaldi_shar.sets.source import Fields, FieldType, Reading, Source
from kaldi_shar.specifier import Location, Specifier, escape
from kaldi_shar.streams import lines
from kaldi_shar.streams.database import scratch_database
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import open_input
from kaldi_shar.support.skips import Skips

PlacedObjects = Iterator[tuple[str, Any]]  # Each with its place in the file, such as "line 3".


def recognises(path: str) -> bool | str:
    """JSON that is not a manifest of another kind, or recordings and supervisions as two files or in one folder."""
    if os.path.isdir(path):
        pair = [
            glob.glob(os.path.join(glob.escape(path), f"*{what}*.json*")) for what in ("recordings", "supervisions")
        ]
        return all(len(found) == 1 for found in pair) and "cuts:" + ",".join(escape(found[0]) for found in pair)
    if not path.lower().removesuffix(".gz").endswith((".jsonl", ".json")):
        return False
    if "," in path and not os.path.exists(path) and all(map(os.path.isfile, path.split(","))):
        return "cuts:" + ",".join(map(escape, path.split(",")))
    row = first_row(path)
    is_supervision = {"id", "recording_id", "start"} <= row.keys() and not any(is_usual(name, "audio") for name in row)
    return not row or is_supervision or "Cut" in str(row.get("type")) or bool({"sources", "supervisions"} & row.keys())


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    paths = input_names(spec, locations, most=2)
    cuts = _of_supervisions(paths[0], paths[1], skips) if len(paths) == 2 else _objects(paths[0], skips)
    pins = [ListPin(path) for path in paths]
    source = CutsSource(paths[-1], cuts, spec.given.get("root"), skips, reading)
    source.list_pins = pins
    return source


class CutsSource(ListedSource):
    """A row is the cut's line."""

    def __init__(self, path: str, cuts: PlacedObjects, root: str | None, skips: Skips, reading: Reading) -> None:
        super().__init__(path, skips)
        self.folders = [os.path.dirname(path) or "."] if os.path.isfile(path) else []
        self._reading, self._storage = reading, storage.Storage()
        self._fields: dict[str, FieldType] = {}
        self._dropped: dict[str, None] = {}
        numbers = array("q")
        for where, line in cuts:
            if root and isinstance(line, dict):
                cut_lines.start_paths_at(root, line)
            row = jsontext.dumps(line)
            try:
                key, recording = self._survey(line)
            except DataError as error:
                skips.add(DataError(f"{path}, {where}: {error}"))
                continue
            unit, number = where.split()
            try:
                self.add(key, row, recording)
            except DataError as error:
                first = "" if skips.permissive else f" (and {unit} {numbers[self.first_position(key)]})"
                skips.add(error.at(place(f"{path}, {where}", key) + first))
            else:
                numbers.append(int(number))
        self.end_listing()
        self.schema, self.left_out = self._fields, list(self._dropped)

    def _survey(self, line: Any) -> tuple[str, str | None]:
        """Check a line and note its fields. Returns its key, and a name for the audio that it may share."""
        if not _is_cut(line):
            remedy = "read Lhotse's other manifests as cuts:RECORDINGS,SUPERVISIONS, and rows of audio with manifest:"
            raise DataError(f"this is not a cut, which has an id and a type; {remedy}")
        lines.as_utf8(line["id"])
        cut, lhotse_cut = through_lhotse.plain_cut(line)
        with located(f"key {cut['id']}"):
            for field in self._reading.exclude:
                if manifests.entry(cut, field) is not None:
                    self._dropped[field] = None
            shared = []
            for field, manifest in manifests.data_fields(cut).items():
                if manifests.type_of(manifest) == "image" and field not in self._reading.include:
                    self._dropped[field] = None
                elif field not in self._dropped:
                    self._fields[field] = "payload"
                    shared.append(manifest.get("sources"))
        return cut["id"], None if lhotse_cut else next(map(repr, filter(None, shared)), None)

    def item(self, key: str, row: bytes, fields: Fields) -> Item:
        cut, lhotse_cut = through_lhotse.plain_cut(jsontext.loads(row))
        for field in self._dropped:
            manifests.set_entry(cut, field, None)
        if not lhotse_cut and _is_piece(cut) and manifests.entry(cut, SEGMENT_START) is None:
            manifests.set_entry(cut, SEGMENT_START, cut["start"])
        wanted = [field for field in manifests.data_fields(cut) if fields is None or field in fields]
        records: dict[str, Field] = {
            field: self._storage.deferred(cut, field, self.name, lhotse_cut) for field in wanted
        }
        return Item(key, records, cut, origin=self.name)

    def is_cheap_to_cut(self, position: int) -> bool:
        sources = (jsontext.loads(self.row(position)[1]).get("recording") or {}).get("sources") or [None]
        return all(
            isinstance(source, dict) and source.get("type") == "file" and is_cheap_to_cut(str(source.get("source")))
            for source in sources
        )

    def input_files(self, position: int) -> Iterable[str]:
        return storage.paths_in(jsontext.loads(self.row(position)[1]))


def _is_piece(cut: CutLine) -> bool:
    recording = manifests.manifest_in(cut, "recording")
    return bool(recording and (cut["start"] or cut["duration"] < manifests.audio_info(recording).seconds - TIME_SLACK))


def _objects(path: str, skips: Skips, noun: str = "cut") -> PlacedObjects:
    with open_input(path) as raw:
        yield from json_rows(as_text(raw, path), path, skips, noun)


def _of_supervisions(recordings: str, supervisions: str, skips: Skips) -> PlacedObjects:
    """One cut for each supervision, in their order. The recordings wait in a temporary database."""
    with scratch_database() as database:
        database.execute("CREATE TABLE recordings (id BLOB PRIMARY KEY, line BLOB)")
        for where, recording in _objects(recordings, skips, "recording"):
            if manifests.type_of(recording) != "recording" or "id" not in recording:
                fault = "this is not a recording, which has an id and sources; write cuts:RECORDINGS,SUPERVISIONS"
                skips.add(DataError(f"{recordings}, {where}: {fault}"))
                continue
            row = lines.key_bytes(str(recording["id"])), jsontext.dumps(recording)
            if not database.execute("INSERT OR IGNORE INTO recordings VALUES (?, ?)", row).rowcount:
                raise repeated_key().at(place(f"{recordings}, {where}", str(recording["id"])))
        for where, supervision in _objects(supervisions, skips, "supervision"):
            try:
                with located(f"{supervisions}, {where}"):
                    if not {"id", "recording_id"} <= checked_supervision(supervision).keys():
                        raise DataError("this is not a supervision, which has an id and a recording_id; mend it")
                    name = str(supervision["recording_id"])
                    found = database.execute("SELECT line FROM recordings WHERE id = ?", [lines.key_bytes(name)])
                    if (stored := found.fetchone()) is None:
                        raise DataError(f"{recordings} has no recording {name}; add it, or remove the supervision")
                    whole = cut_lines.whole_cut(checked_manifest(jsontext.loads(stored[0]), "recording"))
                    cut = segment_cut(whole, supervision["id"], piece_of([supervision]))
            except DataError as error:
                skips.add(error)
            else:
                yield where, cut


def _is_cut(line: Any) -> bool:
    return isinstance(line, dict) and isinstance(line.get("id"), str) and "Cut" in str(line.get("type"))
