"""Writing shards by their numbers, as Lhotse's SharWriter does, into a folder that may hold others."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from kaldi_shar.errors import DataError
from kaldi_shar.formats.shar import layout, publish, runs, shards
from kaldi_shar.formats.shar.entries import entries, parse_cut
from kaldi_shar.formats.shar.layout import ShardFile
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import open_output
from kaldi_shar.support.closing import Kept, Publishing


class NumberedShards(Publishing):
    """Shards that take the place of those with the same names, and leave the rest of a set alone."""

    def __init__(self, folder: str, fields: dict[str, str], size: int, cuts: bool, first: int, suffix: str) -> None:
        self._fields, self._size, self._first, self._suffix = fields, size, first, suffix
        self._count = 0
        self._base: dict[str, ShardFile] = {}  # The cuts that are being extended, by tag.
        self._lines: Iterator[CutLine] = iter(())
        self._next: CutLine | None = None
        self._work: publish.Work | None = None
        if folder.startswith("pipe:"):

            def create(name: str) -> Any:
                return open_output(f"|{folder.removeprefix('pipe:')}/{shlex.quote(name)}")
        else:
            if not cuts:
                self._base = {shard.tag: shard for shard in layout.list_shards(folder).get("cuts", ())}
            self._work = publish.Work(folder)
            create = shards.staging(self._work.path)  # type: ignore[assignment]
        self.writer = shards.RollingWriter(create, fields, size, "jsonl.gz" if cuts else None, first, suffix)

    def _tag(self, shard: int) -> str:
        return shards.tag_of(self._first + shard) if self._size else self._suffix

    def expected(self, key: str) -> CutLine | None:
        """The line that the set already has for the next cut, which must be `key`."""
        if not self._base:
            return None
        if self._next is None:
            shard, at = divmod(self._count, self._size) if self._size else (0, self._count)
            if not at:
                self._check_shard_ended()
                if base := self._base.get(self._tag(shard)):
                    self._lines = (parse_cut(base, entry) for entry in entries(base, strict=False))
            self._next = next(self._lines, None)
        if self._next is None or self._next["id"] != key:
            raise self._misaligned(
                f"the cut {key} is written where the set has {self._next['id'] if self._next else 'none'}"
            )
        return self._next

    def _check_shard_ended(self) -> None:
        if left := self._next or next(self._lines, None):
            self._next = None
            self._lines = iter([left])
            raise self._misaligned(f"the cut {left['id']} of the set is left out")

    def _misaligned(self, fault: str) -> DataError:
        remedy = "write the set's cuts in its order and shard size, or use a shar: writer, which takes any order"
        return DataError(f"{next(iter(self._base.values())).path}: {fault}; {remedy}")

    def write(self, item: EncodedItem) -> None:
        self.writer.write(item)
        self._count += 1
        self._next = None

    def close(self) -> None:
        try:
            self._check_shard_ended()
            self.writer.close()
            if self._work and self._count:
                self._publish(self._work)
            elif self._work and self._size:
                runs.check_no_earlier_run(self._work.home, self._fields, self._first)
        finally:
            self.abort()

    def _state(self, work: publish.Work) -> dict[str, Any]:
        return {"shards": runs.name_of(work.path), "first": self._first if self._size else None}

    def _publish(self, work: publish.Work) -> None:
        state = self._state(work)
        try:
            runs.publish_run(work, work.path, state["first"])
        except runs.MixedRuns as refusal:
            if is_url(work.home):
                raise
            work.set_aside(layout.KEPT, state["shards"], state)
            command = shlex.join(["shar-commit", f"--only={state['shards']}", work.folder])
            raise runs.MixedRuns(f"{refusal}. The new shards are kept: publish them then with {command}") from None

    def keep(self) -> Kept | None:
        try:
            if not (self._work and self._count):
                return None
            for line in filter(None, (self._next, *self._lines)):  # A field's shard has an entry for each cut.
                self.writer.write(EncodedItem(line["id"], {}))
            self.writer.close()
            state = self._state(self._work)
            return self._work.leave_unclosed(state["shards"], state)
        finally:
            self.abort()

    def abort(self) -> None:
        self.writer.abort()
        if self._work:
            self._work.close()
