"""A tarred set as a source, with one item for each line of its manifest, in that order."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import DeferredRecord, StoredRecord, place
from kaldi_shar.errors import DataError, MissingFileError, UsageError, located
from kaldi_shar.features.segments import Segment, sample_range
from kaldi_shar.formats.paths import is_folder, stem_of, without_query
from kaldi_shar.formats.rows import doubts
from kaldi_shar.formats.rows.channels import ChannelColumn
from kaldi_shar.formats.rows.columns import OWN_COLUMN, ROLES, Columns
from kaldi_shar.formats.rows.items import CutNotes, row_item
from kaldi_shar.formats.rows.nemo import layout
from kaldi_shar.formats.rows.own_columns import NEMO, is_unmarked_export
from kaldi_shar.formats.tar.shards import Shard, check_none_lost, find_shards
from kaldi_shar.model.excerpts import Excerpts
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import MOST_SECONDS, SUPERVISIONS
from kaldi_shar.model.segments import key_of_piece
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.listed import ListedSource
from kaldi_shar.sets.source import Fields
from kaldi_shar.specifier import Location, Specifier, escape, unescape
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import File
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.transaction import settle
from kaldi_shar.streams.zipped import unzipped
from kaldi_shar.support.recent import Recent
from kaldi_shar.support.skips import Skips

_NO_FIELDS = ("shard_id", "offset", "_skipme", "sampling_rate", "sample_rate", SUPERVISIONS, OWN_COLUMN)
_REPEAT = re.compile(r"-sub[0-9]+(?=(\.\w+)?$)")  # Marks a further line for the same member.
_WHOLE = 0.2  # NeMo takes the whole member if the line's duration is within this many seconds of its length.


class _Row(NamedTuple):
    manifest: int
    line: int
    shard: int
    member: str
    offset: float
    duration: float | None
    labels: dict[str, str]
    values: dict[str, object]
    supervisions: object
    is_piece: bool
    channel: str | None
    notes: object


class _Members:
    """Where the members of one tar lie. A stem finds one too, since NeMo may recode a file and keep its old name."""

    def __init__(self, file: File) -> None:
        if archive.is_zipped(file):
            raise DataError(f"{file.name} is compressed, so its members cannot be looked up; decompress it")
        listing = archive.read_listing(file)
        self._names, self._indexes = KeyIndex(in_a_dict=0), array("I")
        for index, name in enumerate(listing.names):
            for spelling in _spellings(name):
                if self._names.add(spelling) == len(self._indexes):
                    self._indexes.append(index)
        self._listing = listing._replace(names=[])

    def index(self, name: str) -> int | None:
        for spelling in (*_spellings(name), *_spellings(_REPEAT.sub("", name))):
            if (number := self._names.get(spelling)) is not None:
                return self._indexes[number]
        return None

    def span(self, file: File, index: int) -> Span:
        return archive.span_of(file, self._listing, index)


def _spellings(name: str) -> tuple[str, str]:
    return name.removeprefix("./"), os.path.splitext(name.removeprefix("./"))[0]


def _number_in(path: str) -> int | None:
    match = re.search(r"_([0-9]+)[^_]*$", os.path.basename(without_query(path)))
    return int(match[1]) if match else None


def _files(name: str) -> list[Shard]:
    """NeMo's configs spell braces as _OP_ and _CL_."""
    found = find_shards(name.replace("_OP_", "{").replace("_CL_", "}"))
    if not all(shard.seekable for shard in found):
        raise UsageError(f"{name} is a stream, and nemo: must go back and forth; name the files")
    return found


def _manifests(name: str) -> list[str]:
    path = unescape(name)
    if not is_folder(path):
        return [shard.name for shard in _files(name)]
    settle(path)
    if found := layout.manifests_in(path):
        if os.path.basename(home := os.path.dirname(found[0])) == layout.SHARDED:
            check_none_lost(home, map(os.path.basename, found))
        return found
    raise MissingFileError(f"{path} has no tarred_audio_manifest.json; check the path, or write nemo:MANIFEST,TARS")


def _tars_beside(manifest: str) -> list[Shard]:
    folder = os.path.dirname(manifest)
    folder = (os.path.dirname(folder) if os.path.basename(folder) == layout.SHARDED else folder) or "."
    if not layout.files_in(folder, layout.TAR):
        raise MissingFileError(
            f"{folder} has no audio_N.tar; name the tars as in nemo:MANIFEST,TARS, or read loose audio with manifest:"
        )
    return [
        shard for shard in _files(escape(folder) + "/audio_*.tar") if layout.TAR.fullmatch(os.path.basename(shard.name))
    ]


def _seconds(name: str, value: Any) -> float | None:
    if value is not None and (type(value) not in (int, float) or not 0 <= value < MOST_SECONDS):
        raise DataError(f"its {name} is {value!r}, which is no time in seconds; correct it")
    return value  # type: ignore[no-any-return]


class NemoSource(ListedSource):
    def __init__(self, locations: list[Location], spec: Specifier, skips: Skips) -> None:
        if len(locations) > 2 or not locations[0].name:
            raise UsageError(f"{spec.source}: write nemo:DIR or nemo:MANIFEST,TARS, and chain several sets with ::")
        super().__init__(unescape(locations[0].name), skips)
        self._manifests = _manifests(locations[0].name)
        self.list_pins = [ListPin(self._manifests[0])]
        tars = _files(locations[1].name) if len(locations) > 1 else _tars_beside(self._manifests[0])
        self._tars = {_number_in(tar.name) or 0: tar for tar in tars}
        if len(self._tars) < len(tars):
            raise UsageError(f"{spec.source}: each tar needs a number of its own, as in audio_7.tar; rename them")
        self.folders = list(dict.fromkeys(os.path.dirname(tar.name) or "." for tar in tars))
        self._files: dict[int, File] = {}
        self._members: dict[int, _Members] = {}
        self._last_member: Recent[tuple[int, int], Excerpts] = Recent(1)
        self._matched: tuple[Columns, ChannelColumn] | None = None
        self._given = spec.given
        for number, path in enumerate(self._manifests):
            with open_path(path) as reader:
                for line, text in lines.numbered_lines(unzipped(reader)):
                    self._take(number, line, text)
        self.end_listing()
        fields = self._matched[0].fields.values() if self._matched else ()
        self.schema = {"recording": "payload", **dict.fromkeys(fields, "json")}
        if self._matched:
            self._matched[0].report()

    def _take(self, manifest: int, line: int, text: bytes) -> None:
        where = place(self._manifests[manifest], "", line)
        try:
            entry = jsontext.loads(text)
            if not isinstance(entry, dict):
                raise DataError("a line of a manifest is a JSON object; mend or remove it")
            if entry.get("_skipme"):
                return
            key, row = self._parse(manifest, line, entry)
            where = place(self._manifests[manifest], key, line)
            self.add(key, jsontext.dumps(row), f"{row.shard} {_REPEAT.sub('', row.member)}" if row.is_piece else None)
        except (DataError, MissingFileError) as error:
            self.skips.add(error.at(where))

    def _parse(self, manifest: int, line: int, entry: dict[str, object]) -> tuple[str, _Row]:
        names = [name for name in entry if name not in _NO_FIELDS]
        if self._matched is None:
            known = {"key": "id"} if "id" in entry else None
            columns = Columns(names, self._given, self.name, ROLES, known, NEMO if OWN_COLUMN in entry else None)
            columns.is_ours |= is_unmarked_export(entry)
            self._matched = columns, ChannelColumn(columns)
        columns, channels = self._matched
        columns.add(names)
        columns.require("audio")
        member = columns.text(entry, "audio")
        if member is None:
            raise DataError(f"it has no {columns.roles['audio']}; complete or remove it")
        offset = _seconds("offset", entry.get("offset"))
        duration = _seconds("duration", columns.get(entry, "duration"))
        key = os.path.splitext(member)[0]
        if offset is not None:  # One long file may be in several shards, under the same name.
            key = key_of_piece(key, offset, duration or 0)
        shard = self._shard_of(entry.get("shard_id"), self._manifests[manifest], member)
        is_piece = offset is not None or bool(_REPEAT.search(member))
        parts = offset or 0, duration, columns.labels(entry), columns.values(entry), entry.get(SUPERVISIONS)
        row = _Row(manifest, line, shard, member, *parts, is_piece, channels.note(entry), entry.get(OWN_COLUMN))
        return columns.key(entry) or key, row

    def _shard_of(self, stated: object, manifest: str, member: str) -> int:
        """A sharded manifest's name counts first, as in NeMo. With no number at all, the tars are searched."""
        is_sharded = len(self._manifests) > 1 or layout.SHARD_MANIFEST.fullmatch(os.path.basename(manifest))
        named = _number_in(manifest) if is_sharded else None
        shard = stated if named is None else named
        if shard is None:
            number = self._all_stems[0].get(_spellings(_REPEAT.sub("", member))[1])
            if number is None:
                raise DataError(f"no tar has the member {member}; name all the tars, or remove the line")
            return self._all_stems[1][number]
        if type(shard) is not int or shard not in self._tars:
            raise MissingFileError(f"there is no tar for shard {shard!r}; restore it, or skip its lines with p")
        return shard

    @cached_property
    def _all_stems(self) -> tuple[KeyIndex, array[int]]:
        """The stem of every member, and the first shard that has it."""
        stems, shards = KeyIndex(), array("I")
        for shard in self._tars:
            for name in archive.read_listing(self._file(shard)).names:
                if stems.add(_spellings(name)[1]) == len(shards):
                    shards.append(shard)
        return stems, shards

    def _file(self, shard: int) -> File:
        if shard not in self._files:
            self._files[shard] = self._tars[shard].open()
        return self._files[shard]

    def item(self, key: str, row: bytes, fields: Fields) -> Item:
        line = _Row(*jsontext.loads(row))
        origin = place(self._manifests[line.manifest], "", line.line)
        with located(place(origin, key)):
            notes = CutNotes.from_text(line.notes)._replace(supervisions=line.supervisions)
            if line.is_piece:
                notes = notes._replace(recording_id=stem_of(_REPEAT.sub("", line.member)), segment_start=line.offset)
            audio = None
            if fields is None or "recording" in fields:
                audio, channel = self._audio(key, line)
                notes = notes if channel is None else notes._replace(channel=channel)
            return row_item(key, audio, line.labels, line.values, fields, origin, line.duration, notes)

    def _excerpts(self, key: str, row: _Row) -> Excerpts:
        """The last member is kept, so that it is decoded once for all its lines."""
        file = self._file(row.shard)
        if row.shard not in self._members:
            self._members[row.shard] = _Members(file)
        index = self._members[row.shard].index(row.member)
        if index is None:
            raise DataError(f"{file.name} has no member {row.member}; restore the tar, or remove the line")
        record = StoredRecord(key, "audio", self._members[row.shard].span(file, index), file.name)
        return self._last_member.fetch((row.shard, index), lambda _: Excerpts(record))

    def _audio(self, key: str, row: _Row) -> tuple[DeferredRecord, int | None]:
        """The line's audio, and the channel that it is, if it is one of several."""
        excerpts = self._excerpts(key, row)
        columns, channels = cast(tuple[Columns, ChannelColumn], self._matched)
        rate, count, length = excerpts.info
        first, end = 0, length
        duration = length / rate - row.offset if not row.duration else row.duration
        is_whole = abs(duration - length / rate) < _WHOLE or (not row.offset and duration > length / rate)
        if not is_whole:
            first, end = sample_range(Segment(key, row.member, row.offset, row.offset + duration, None), rate, length)
            if first >= end:
                raise DataError("it holds no samples; mend its offset and duration")
        elif doubts.is_far(duration, length / rate):
            raise doubts.wrong_duration(columns, duration, length / rate)
        channel = channels.index(row.channel, count)
        return excerpts.deferred(key, first, end, self.name, None if channel is None else [channel]), channel

    def input_files(self, position: int) -> Iterable[str]:
        return [self._tars[_Row(*jsontext.loads(self.row(position)[1])).shard].name]
