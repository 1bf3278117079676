"""Computed fields into a column of tars. Parts wait as tars of their own, and the column is written at the end."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial

from kaldi_shar.codecs import members
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import VALUE, Encoded
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.formats.tar import folder, join, naming
from kaldi_shar.formats.tar.shards import is_shard_name
from kaldi_shar.formats.tar.writer import Members, open_target
from kaldi_shar.model.dependence import Change
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.members import members_in
from kaldi_shar.sets.dependents import Dependents
from kaldi_shar.sets.sink import PartWriter, Receipt, StagedSink, Writing
from kaldi_shar.sets.source import Fields, Reading, Source, good_items
from kaldi_shar.specifier import Location, Specifier, escape, split_locations
from kaldi_shar.streams.files import load, open_file
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.output import FileOutput, commit
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.transaction import Transaction
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_KEY, _FIELD = "key", "field."  # In a part, a member holds the key, and then one follows for each field.


class _Base:
    """The tars that a column is added to. They are opened only if the column brings a recording."""

    def __init__(self, spec: Specifier) -> None:
        self._spec = spec

    @cached_property
    def _dependents(self) -> set[str]:
        spec = self._spec
        *locations, _ = split_locations(spec.name)[0]
        if not locations:
            return set()
        with closing(join.open_source(locations, spec, Skips(True, spec.name, quiet=True), Reading())) as source:
            return Dependents(source).surveyed(Change.TIMES)

    def check_audio_may_change(self, fields: Collection[str]) -> None:
        if stale := sorted(
            name for name in self._dependents if name not in {field.partition(".")[0] for field in fields}
        ):
            raise UsageError(
                f"a new recording could make {', '.join(stale)} false, which a column cannot drop from its base; "
                "give the audio another name, or copy the tars into a shar: set and replace it there"
            )


def _encode(codecs: Codecs, split: str, base: _Base, item: Item) -> EncodedItem:
    if "recording" in item.fields:
        base.check_audio_may_change(item.fields)
    encoded: dict[str, Encoded] = {}
    for field, record in item.fields.items():
        try:
            suffix, member = members.encode(item.key, field, record.data, codecs)
            naming.check_suffix(suffix, split)
            if encoded.setdefault(suffix, member) is not member:
                raise UsageError(f"another field is also stored as {suffix}; rename one")
        except KaldiSharError as error:
            raise error.at(f"{item.place}, field {field}") from None
    return EncodedItem(item.key, encoded)


class _Part(PartWriter):
    def __init__(self, path: str) -> None:
        self._path, self._count = path, 0
        self._tar: archive.TarWriter | None = None

    def _opened(self) -> archive.TarWriter:
        self._tar = self._tar or archive.TarWriter(FileOutput(self._path, sync=True))
        return self._tar

    def write(self, encoded: EncodedItem) -> None:
        self._count += 1
        if encoded.fields:
            self._opened().add(_KEY, [key_bytes(encoded.key)])
        for suffix, member in encoded.fields.items():
            self._opened().add(_FIELD + suffix, member.parts)

    def close(self) -> Receipt:
        self._opened().end()
        commit([self._opened().output])
        return Receipt(self._count, [self._path])

    def abort(self) -> None:
        if self._tar:
            self._tar.output.abort()


def _staged(receipts: Sequence[Receipt]) -> Iterator[tuple[str, dict[str, Encoded]]]:
    for receipt in receipts:
        key, found = "", dict[str, Encoded]()
        for name, payload in archive.members(from_file(open_file(receipt.files[0]))):
            if name != _KEY:
                found[name.removeprefix(_FIELD)] = Encoded(key, "", (payload,))
                continue
            if found:
                yield key, found
            key, found = key_text(bytes(load(payload))), {}
        if found:
            yield key, found


def _members_of(item: Item) -> Members:
    return {
        record.suffix: Encoded(item.key, "", (record.data,))
        for record in members_in(item).values()
        if record.encoding != VALUE
    }


class TarColumnSink(StagedSink):
    """The sink of shar-map for tars. `label` names the function, and so its work folder."""

    part_size = 1000

    def __init__(self, spec: Specifier, writing: Writing, label: str) -> None:
        self._spec, self._codecs = spec, writing.codecs._replace(audio="wav")
        self._target = open_target(spec, can_update=True)
        try:
            if not self._target.folder:
                raise UsageError(f"{spec.source}: computed fields go into a folder; write tar:BASE/,NEW/")
            self._folder = self._target.folder
            name = f"map-{label}"
            if not writing.resume and os.path.isdir(os.path.join(self._folder, Transaction.private, "work", name)):
                log.warn(f"{self._folder} has unfinished work of this function, which starts afresh without --resume")
            self.stage_in(Transaction(self._folder, name, writing.resume))
        except BaseException:
            self._target.abort()
            raise
        self.may_be_empty = spec.mode == "update"  # An update may find nothing left to do.

    def begin(self, source: Source, fields: Fields) -> Callable[[Item], EncodedItem]:
        if len(split_locations(self._spec.name)[0]) == 1 and source.lies_in(self._folder):
            raise UsageError(f"tars cannot gain fields where they lie; write a column, as in tar:{self._folder},NEW/")
        return partial(_encode, self._codecs, self._spec.split, _Base(self._spec))

    def part_sizes(self, source: Source) -> list[int]:
        return source.shard_sizes() or [0]

    def part(self, number: int) -> PartWriter:
        return _Part(os.path.join(self._transaction.path, f"part.{number:06d}"))

    def _old_column(self) -> Source | None:
        names = folder.entries(self._folder, writing=True) or ()
        if self._spec.mode == "replace" or not any(map(is_shard_name, names)):
            return None
        spec = Specifier(self._spec.source, "tar", escape(self._folder) + "/", split=self._spec.split)
        return join.open_source([Location(spec.name)], spec, Skips(False, self._folder), Reading())

    def commit(self, receipts: Sequence[Receipt]) -> int | None:
        old, updating = self._old_column(), self._spec.mode == "update"
        written = set()
        for key, new in _staged(receipts):
            if updating and old and (item := old.find(key)):
                replaced = set(map(members.family, new))
                kept = {name: one for name, one in _members_of(item).items() if members.family(name) not in replaced}
                new = kept | new
            self._target.put(key, new)
            written.add(key)
        if not written:
            log.warn(f"No field was computed, so {self._folder} is unchanged.")
            self.abort()
            return None
        for item in good_items(old.read(), old.skips) if old else ():
            if item.key not in written:
                if not updating:
                    raise UsageError(
                        f"{self._folder}: keys such as {item.key} would lose their values; "
                        "say mode=update to keep them, or mode=replace to drop them"
                    )
                self._target.put(item.key, _members_of(item))
        self._target.close()
        self._transaction.close()
        return sum(receipt.items for receipt in receipts) - self._target.dropped

    def abort(self, keep_work: bool = False) -> None:
        super().abort(keep_work)
        self._target.abort()
