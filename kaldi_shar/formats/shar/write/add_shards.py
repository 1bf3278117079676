"""Writing shards by their numbers, as Lhotse's SharWriter does, into a folder that may hold others."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.formats.shar.read.entries import entries, parse_cut
from kaldi_shar.formats.shar.write import shards, writer_runs
from kaldi_shar.formats.shar.write.sink import ShardPart, SharSink
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.model import timing
from kaldi_shar.model.export import export
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import Output, open_output
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support import log
from kaldi_shar.support.closing import Kept


class ShardNumbers(NamedTuple):
    """The first shard's number, or for a single shard the `suffix` that stands in its place."""

    first: int = 0
    suffix: str = ""


def _create_through(command: str, name: str) -> Output:
    return open_output(f"|{command}/{shlex.quote(name)}")


class _AlignedShard(ShardPart):
    """A field's shard has an entry for each cut of the set, so those that `rest` gives get placeholders."""

    rest: Callable[[], Iterable[str]]

    def close(self) -> Receipt:
        for key in self.rest():
            self.write(EncodedItem(key, {}))
        return super().close()


class NumberedShardsSink(SharSink):
    """The purpose ADD_SHARDS. The shards take the place of those with the same names, and the rest of the set stays.

    Its fields are those that the codecs name. Without `has_cuts`, they are added to cuts that are there.
    """

    def __init__(self, spec: Specifier, writing: Writing, numbers: ShardNumbers, has_cuts: bool) -> None:
        super().__init__(spec, writing, spec.name)
        self._numbers, self._has_cuts = numbers, has_cuts
        self._fields = {
            field: "jsonl" if codec == "jsonl" else "tar" for field, codec in writing.codecs.by_field.items()
        }
        self._seen, self._count = Seen(), 0
        self._base: dict[str, ShardFile] = {}  # The cuts that are being extended, by tag.
        self._lines: Iterator[CutLine] = iter(())
        self._next: CutLine | None = None
        self._left_out = ""  # The first cut of the base that a finished shard had no item for.
        self._has_warned = False
        self._is_piped = spec.name.startswith("pipe:")
        if not self._is_piped:
            if not has_cuts:
                self._base = {shard.tag: shard for shard in layout.list_shards(spec.name).get("cuts", ())}
            self._open_work()

    def _tag(self, number: int) -> str:
        return shards.tag_of(self._numbers.first + number) if self.part_size else self._numbers.suffix

    def file_names(self, number: int) -> dict[str, str]:
        """The file of "cuts" and of each field in one of the new shards."""
        storages = {"cuts": "jsonl", **self._fields} if self._has_cuts else self._fields
        return {field: shards.file_name(field, self._tag(number), storage) for field, storage in storages.items()}

    def begin(self, source: Source, fields: Fields) -> Encoder:
        return self._encode

    def _encode(self, item: Item) -> EncodedItem:
        if "tar" in self._fields.values():
            check_member_key(item.key)
        earlier = self._expected(item.key)
        encoded = export(item, self.writing.codecs, start=earlier["start"] if earlier else None)
        features = encoded.fields["features"].manifest if "features" in encoded.fields else None
        if earlier and features and not self._has_warned:
            self._has_warned = timing.frames_in(timing.framed_duration(earlier), features) > features["num_frames"] + 1
            if self._has_warned:
                remedy = "add them with copy-feats, which shortens the cuts to match"
                log.warn(f"{self._folder}: the features of {item.key} are too short for Lhotse to batch; {remedy}")
        return encoded

    def _expected(self, key: str) -> CutLine | None:
        """The line that the set already has for the next cut, which must be `key`."""
        if not self._base:
            return None
        self._check_none_left_out()
        if self._next is None:
            shard, at = divmod(self._count, self.part_size) if self.part_size else (0, self._count)
            if not at and (base := self._base.get(self._tag(shard))):
                self._lines = (parse_cut(base, entry) for entry in entries(base, strict=False))
            self._next = next(self._lines, None)
        if self._next is None or self._next["id"] != key:
            there = self._next["id"] if self._next else "none"
            raise self._misaligned(f"the cut {key} is written where the set has {there}")
        return self._next

    def _rest_of_shard(self) -> list[str]:
        keys = [line["id"] for line in (self._next, *self._lines) if line]
        self._next, self._left_out = None, self._left_out or next(iter(keys), "")
        return keys

    def _check_none_left_out(self) -> None:
        if self._left_out:
            raise self._misaligned(f"the cut {self._left_out} of the set is left out")

    def _misaligned(self, fault: str) -> KaldiSharError:
        remedy = "write the set's cuts in its order and shard size, or use a shar: writer, which takes any order"
        return DataError(f"{fault}; {remedy}").at(next(iter(self._base.values())).path)

    def admit(self, encoded: EncodedItem) -> bool:
        if not self._seen.add(encoded.key):
            raise repeated_key()
        self._count += 1
        self._next = None
        return True

    def part(self, number: int) -> PartWriter:
        """The user may change a cut's values after writing it, so those to save are read from the file later."""
        work = "" if self._is_piped else self._work.path
        cuts = "jsonl.gz" if self._has_cuts else None
        create = shards.staging(work) if work else partial(_create_through, self._folder.removeprefix("pipe:"))
        shard = _AlignedShard(create, work, self._tag(number), self._fields, cuts, saves_values=False)
        shard.rest = self._rest_of_shard
        return shard

    def _state(self) -> dict[str, Any]:
        return {
            "shards": writer_runs.name_of(self._work.path),
            "first": self._numbers.first if self.part_size else None,
        }

    def commit(self, receipts: Sequence[Receipt]) -> None:
        self._rest_of_shard()
        self._check_none_left_out()
        if self._is_piped:
            return
        if receipts:
            self._publish(self._work)
        elif self.part_size:
            writer_runs.check_no_earlier_run(self._work.home, self._fields, self._numbers.first)
        self._work.close()

    def _publish(self, work: Work) -> None:
        state = self._state()
        try:
            writer_runs.publish_run(work, work.path, state["first"])
        except writer_runs.MixedRuns as refusal:
            if is_url(work.home):
                raise
            work.set_aside(layout.KEPT, state["shards"], state)
            command = shlex.join(["shar-commit", f"--only={state['shards']}", work.folder])
            raise writer_runs.MixedRuns(
                f"{refusal}. The new shards are kept: publish them then with {command}"
            ) from None

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        try:
            if self._is_piped or not receipts:
                return None
            state = self._state()
            return self._work.leave_unclosed(state["shards"], state)
        finally:
            self.abort()

    def abort(self, keep_work: bool = False) -> None:
        if not self._is_piped:
            super().abort()
