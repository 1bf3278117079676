"""A whole Shar set, with one part for each shard."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Manifest, Timing
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout, publish, shards, side_file
from kaldi_shar.formats.shar.source import SharSource
from kaldi_shar.model import manifests
from kaldi_shar.model.export import export
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.with_cut import with_cut
from kaldi_shar.sets.sink import PartWriter, Receipt, StagedSink, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support import log

_REMEDY = "replace it with --overwrite, or choose another folder"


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


class _Shard(PartWriter):
    def __init__(self, work: str, tag: str, fields: Mapping[str, str]) -> None:
        self._work = work
        self._open = partial(shards.ShardWriter, shards.staging(work), tag, fields)
        self._writer: shards.ShardWriter | None = None

    def write(self, encoded: EncodedItem) -> None:
        self._writer = self._writer or self._open()
        self._writer.write(encoded)

    def close(self) -> Receipt:
        writer = self._writer or self._open()
        writer.close()
        return Receipt(writer.count, [os.path.join(self._work, name + layout.STAGED) for name in writer.names.values()])

    def abort(self) -> None:
        if self._writer:
            self._writer.abort()


class SharSink(StagedSink):
    keeps_side_tables = True

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        ((folder, *more), *others) = layout.folders_of(spec.name)
        if more or others or spec.scp or spec.field or spec.mode == "update" or spec.codec in ("kaldi", "jsonl"):
            raise UsageError(f"{spec.source}: this makes a whole set in one folder; add a field with copy-feats")
        self._spec, self._writing, self._folder = spec, writing, folder
        self.part_size, self.may_be_empty = spec.shard_size, bool(spec.job)
        self._fields: dict[str, str] = {}
        self._in_place = False
        self._tags: list[str] = []
        name = ("pack.{}-of-{}".format(*spec.job) if spec.job else "pack") if writing.resumable else None
        if name in layout.pending(folder, layout.WORK):
            if not writing.resume:
                log.warn(f"{folder} has unfinished packing, which starts afresh without --resume")
            elif layout.is_being_published(folder, str(name)):
                with publish.locked(folder):  # This completes the publication, which is all that was left to do.
                    self.finished = SharSource(layout.read_layout([folder])).count()
                return
        if spec.mode != "replace":
            publish.check_free(
                folder, f"it is finished, so there is nothing to resume; {_REMEDY}" if writing.resume else _REMEDY
            )
        self._work = publish.Work(folder, name, writing.resume)
        self.stage_in(self._work)

    def begin(self, source: Source, fields: Fields) -> Callable[[Item], EncodedItem]:
        spec, codecs = self._spec, self._writing.codecs
        self._in_place = not is_url(self._folder) and source.lies_in(self._folder)
        if self._in_place and source.shard_count is None:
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
        return partial(_encode, codecs, Timing(spec.frame_shift, spec.sampling_rate), self._writing.keep_outside)

    def part_sizes(self, source: Source) -> list[int]:
        """A copy in place keeps its shards, so that folders of added fields still pair up with them."""
        if not self._in_place or "shard-size" in self._spec.given or self._spec.job:
            return super().part_sizes(source)
        sizes, old = source.shard_sizes(), layout.list_shards(self._folder)["cuts"]
        if all(sizes) and len(sizes) == len(old):
            self._tags = [cuts.tag for cuts in old]
        return [size for size in sizes if size] or [0]

    def part(self, number: int) -> PartWriter:
        tag = self._tags[number] if self._tags else shards.tag_of(number) if self.part_size else ""
        return _Shard(self._work.path, tag, self._fields)

    def commit(self, receipts: Sequence[Receipt]) -> None:
        work = self._work
        shards.fill_gaps(work.path)
        if self._spec.job:
            work.leave_part(self._spec.job, {"mode": self._spec.mode})
        else:
            with work.locked():
                if self._spec.mode != "replace":
                    publish.check_free(work.home, _REMEDY)
                publish.publish_set(work, [work.path])
        work.close()
