"""Items into a Shar set. Every sink stages one shard for each part, and they differ in how those are published."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Manifest, Timing
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout, side_file
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.upkeep import append
from kaldi_shar.formats.shar.upkeep.newcomers import Newcomers
from kaldi_shar.formats.shar.write import publish, shards
from kaldi_shar.formats.shar.write.work import Work, locked
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.export import export
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, StagedSink, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support import log


def _encode(codecs: Codecs, given: Timing, keep_outside: bool, item: Item) -> EncodedItem:
    check_member_key(item.key)
    encoded = export(with_cut(item, given), codecs, keep_outside)
    features = encoded.fields.get("features")
    if features and features.manifest and (given.frame_shift or given.sampling_rate):
        _check_agrees(given, features.manifest)
    return encoded


def _check_agrees(given: Timing, features: Manifest) -> None:
    shift, rate = features["frame_shift"], features["sampling_rate"]
    if abs((given.frame_shift or shift) - shift) * rate >= 1 or given.sampling_rate not in (None, rate):
        raise UsageError(
            f"the source gives these features a frame shift of {shift:g} s at {rate} Hz, which a copy keeps; "
            "drop frame-shift= and sampling-rate=, or change those by writing the features with copy-feats"
        )


def _checked(newcomers: Newcomers, encode: Encoder, item: Item) -> EncodedItem:
    newcomers.check_encoded(encoded := encode(item))
    return encoded


class ShardPart(PartWriter):
    """One shard. `fields` maps each field that is known ahead to its storage, and an item's `notes` map its own."""

    takes_bursts = True

    def __init__(
        self,
        create: shards.Create,
        work: str,
        tag: str,
        fields: Mapping[str, str],
        cuts: str | None,
        saves_values: bool,
    ) -> None:
        self._open = partial(shards.ShardWriter, create, tag, dict(fields), cuts, saves_values)
        self._work, self._fields = work, dict[str, str]()
        self._writer: shards.ShardWriter | None = None

    def write(self, encoded: EncodedItem) -> None:
        self._writer = self._writer or self._open()
        self._writer.write(encoded)
        self._fields |= cast("dict[str, str]", encoded.notes or {})

    def close(self) -> Receipt:
        writer = self._writer or self._open()
        writer.close()
        files = [os.path.join(self._work, name + layout.STAGED) for name in writer.names.values()]
        return Receipt(writer.count, files, self._fields)

    def abort(self) -> None:
        if self._writer:
            self._writer.abort()


class SharSink(StagedSink):
    """What the sinks of Shar sets share. `_fields` has the storage of each field that every shard is to have."""

    adds_fields = True

    def __init__(self, spec: Specifier, writing: Writing, folder: str) -> None:
        super().__init__(spec, writing)
        self._folder, self.part_size = folder, spec.shard_size
        self._fields: dict[str, str] = {}
        self._syncs = self._saves_values = True
        self._newcomers: Newcomers | None = None
        if spec.mode == "append":
            if is_url(folder):
                raise UsageError(
                    f"{folder}: a store cannot take an append whole; append to a local set, and upload that"
                )
            if len(layout.folders_of(spec.name)[0]) > 1:
                raise UsageError(
                    f"{spec.source}: append to the set alone. Its added folders stay valid, and can then be given "
                    "values for the new items with mode=update"
                )
            self._newcomers = Newcomers(folder)

    def is_new(self, key: str) -> bool:
        return self._newcomers is None or self._newcomers.is_new(key)

    def encoder(self, source: Source, fields: Fields) -> Encoder:
        if self._newcomers is None:
            return super().encoder(source, fields)
        if source.seekable:  # This is better found before the long work.
            self._newcomers.check_keys(filter(None, source.keys()))
        return partial(_checked, self._newcomers, super().encoder(source, fields))

    def _open_work(self, name: str | None = None) -> None:
        self._work = Work(self._folder, name, self.writing.resume, layout.APPENDING if self._newcomers else "")
        self.stage_in(self._work)

    def _completes_publication(self, name: str) -> bool:
        """Whether the work to resume was interrupted only in its publication, which is then completed."""
        if not (self.writing.resume and layout.is_being_published(self._folder, name)):
            return False
        with locked(self._folder):
            return True

    def _tag(self, number: int) -> str:
        return shards.tag_of(number) if self.part_size else ""

    def part(self, number: int) -> PartWriter:
        work, create = self._work.path, shards.staging(self._work.path, self._syncs)
        return ShardPart(create, work, self._tag(number), self._fields, "jsonl.gz", self._saves_values)

    def _at_least_one(self, receipts: Sequence[Receipt]) -> Sequence[Receipt]:
        """A set of no items has one empty shard."""
        return receipts or [self.part(0).close()]


class NewSetSink(SharSink):
    """The purpose CREATE: whole items, as a new set or with mode=append after those of the set that is there."""

    keeps_side_tables = True

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        ((folder, *more), *others) = layout.folders_of(spec.name)
        if more or others or spec.scp or spec.field or spec.mode == "update" or spec.codec in ("kaldi", "jsonl"):
            raise UsageError(f"{spec.source}: this makes a whole set in one folder; add a field with copy-feats")
        super().__init__(spec, writing, folder)
        self.may_be_empty = bool(spec.job) or writing.skip_existing
        self._in_place = False
        self._tags: list[str] = []
        # Several appends may run at once, so each is named for what it reads.
        stem = layout.APPENDING + writing.origin if self._newcomers else "pack"
        name = (parts.part_name(stem, spec.job) if spec.job else stem) if writing.resumable else None
        if name and self._completes_publication(name) and not writing.skip_existing:
            self.finished = 0 if self._newcomers else SharSource(layout.read_layout([folder])).count()
            return
        if name in layout.pending(folder, layout.WORK) and not writing.resume:
            log.warn(f"{folder} has unfinished packing, which starts afresh without --resume")
        self._check_old_set(folder, ", which is finished, so there is nothing to resume" if writing.resume else "")
        self._open_work(name)

    def _check_old_set(self, folder: str, remark: str = "") -> None:
        old = layout.list_shards(folder)
        if old and self.spec.mode != "replace":  # Other files that are named as shards have a remedy of their own.
            layout.refuse_foreign(folder, layout.foreign_files(folder))
        if not self._newcomers:
            self.check_may_replace(folder, old, noun=f"a Shar set{remark}")

    def begin(self, source: Source, fields: Fields) -> Encoder:
        spec, codecs = self.spec, self.writing.codecs
        lies_here = not is_url(self._folder) and source.lies_in(self._folder)
        self._in_place = lies_here and not self._newcomers
        if lies_here and source.shard_count is None:
            raise UsageError(
                f"{self._folder} holds the source, and a Shar set needs a folder of its own; name a new one"
            )
        if self._in_place:
            publish.check_no_shard_lost(self._folder)
        layout.warn_of_strays(self._folder)
        if spec.job:
            self._work.start_part(spec.job)
        for field, holds in (source.schema or {}).items():
            if fields is None or field in fields:
                self._fields[field] = "tar" if holds == "payload" else "jsonl"
        self._fields |= {field: "jsonl" for field, codec in codecs.by_field.items() if codec == "jsonl"}
        for field in self._fields:
            manifests.check_field_name(field)
        if not spec.job or spec.job[0] == 1:  # The first part carries them for all.
            side_file.offer(self._work.path, source.side_tables())
            publish.offer_removed(self._work, source.folders)
        return partial(_encode, codecs, Timing(spec.frame_shift, spec.sampling_rate), self.writing.keep_outside)

    def part_sizes(self, source: Source) -> list[int]:
        """A copy in place keeps its shards, so that folders of added fields still pair up with them."""
        if not self._in_place or "shard-size" in self.spec.given or self.spec.job:
            return super().part_sizes(source)
        sizes, old = source.shard_sizes(), SharSource(layout.read_layout([self._folder]), source.skips)
        if list(map(bool, sizes)) == list(map(bool, old.shard_sizes())):  # A removal may have emptied some.
            self._tags = [cuts.tag for cuts in old.layout.cuts]
            return sizes
        return [size for size in sizes if size] or [0]

    def _tag(self, number: int) -> str:
        return self._tags[number] if self._tags else super()._tag(number)

    def commit(self, receipts: Sequence[Receipt]) -> int | None:
        work, count = self._work, None
        self._at_least_one(receipts)
        shards.fill_gaps(work.path)
        if self.spec.job:
            skipping = {"skip_existing": True} if self.writing.skip_existing else {}
            work.leave_part(self.spec.job, {"mode": self.spec.mode, **skipping})
        else:
            with work.locked():
                self._check_old_set(work.home)
                if self._newcomers:
                    count = append.publish_appended(work, [work.path], self.writing.skip_existing)
                else:
                    publish.publish_set(work, [work.path])
        work.close()
        return count
