"""Computed fields into a Shar set or an added folder. Each part is staged as a shard, and all are merged at the end."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Callable, Sequence
from itertools import islice

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.formats.shar import commit, layout, merge, parts, publish, shards, writer
from kaldi_shar.formats.shar.field_change import Request
from kaldi_shar.formats.shar.source import SharSource
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.sink import PartWriter, Receipt, StagedSink, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import write_file
from kaldi_shar.support import log

_Staged = tuple[EncodedItem, dict[str, str]]  # With the storage of each of its fields.
_KEYS_TRIED = 100


class _Encoder:
    def __init__(self, request: Request, codecs: Codecs, target: SharSource | None) -> None:
        self._request, self._codecs, self._target = request, codecs, target
        self._tried: set[str] = set()

    def __call__(self, item: Item) -> _Staged:
        key, values = item.key, {}
        for field, record in item.fields.items():
            try:
                values[field] = writer.encode_value(self._request, self._codecs, key, field, record.data)
            except KaldiSharError as error:
                raise error.at(f"{item.place}, field {field}") from None
        try:
            staged = writer.staged_item(key, values, self._request.timing)
            if self._target and not self._tried.issuperset(values):
                writer.try_first(self._target, self._request, staged)
                self._tried.update(values)
        except KaldiSharError as error:
            raise error.at(item.place) from None
        return staged, {field: merge.storage_of(field, value.extension) for field, value in values.items()}


class _Part(PartWriter):
    """The last file of its receipt lists the storage of each field."""

    def __init__(self, work: str, tag: str) -> None:
        self._work, self._tag = work, tag
        self._fields: dict[str, str] = {}
        self._shard = shards.RollingWriter(shards.staging(work), {}, 0, tag=tag)

    def write(self, encoded: _Staged) -> None:
        item, fields = encoded
        self._shard.write(item)
        self._fields |= fields

    def close(self) -> Receipt:
        shard = self._shard.start()
        self._shard.close()
        listing = os.path.join(self._work, f"fields{self._tag}")
        write_file(listing, jsontext.dumps(self._fields), sync=True)
        files = [os.path.join(self._work, name + layout.STAGED) for name in shard.names.values()]
        return Receipt(shard.count, [*files, listing])

    def abort(self) -> None:
        self._shard.abort()


def _fields_of(receipt: Receipt) -> dict[str, str]:
    file = File(receipt.files[-1])
    return dict(jsontext.loads(file.read(0, file.size)))


class SharColumnSink(StagedSink):
    """The sink of shar-map for a Shar set. `label` names the function, and so its work folder."""

    def __init__(self, spec: Specifier, writing: Writing, label: str) -> None:
        self._spec, self._codecs = spec, writing.codecs
        self._folder, self._request = writer.request_for(spec)
        self._label = layout.COMPUTED + label
        self.part_size = spec.shard_size
        self.may_be_empty = bool(spec.job) or spec.mode == "update"  # An update may find nothing left to do.
        name = parts.part_name(self._label, spec.job) if spec.job else self._label
        if writing.resume and layout.is_being_published(self._folder, name):
            with publish.locked(self._folder):  # This completes the publication, which is all that was left to do.
                self.finished = 0
            return
        self._warn_of_unfinished(name, writing.resume)
        self._work = publish.Work(self._folder, name, writing.resume)
        self.stage_in(self._work)

    def _warn_of_unfinished(self, name: str, resume: bool) -> None:
        unfinished = [one for one in layout.pending(self._folder, layout.WORK) if one.startswith(layout.COMPUTED)]
        if name in unfinished and not resume:
            log.warn(f"{self._folder} has unfinished work of this function, which starts afresh without --resume")
        elif resume and unfinished and not any(one.startswith(self._label) for one in unfinished):
            log.warn(
                f"The unfinished work in {self._folder} is another function's ({', '.join(unfinished)}), so this one "
                f"starts afresh. If that work is not wanted, drop it with: shar-commit --discard {self._folder}"
            )

    def begin(self, source: Source, fields: Fields) -> Callable[[Item], _Staged]:
        target = commit.open_target(self._request.base, self._folder)
        if target is None:
            layout.warn_of_strays(self._folder)
        elif source.seekable and not (self._request.permissive or self._request.mode == "replace"):
            for key in islice(filter(None, source.keys()), _KEYS_TRIED):
                if target.position(key) is None:
                    raise merge.unknown_key(target.name, key, self._request)
        if self._spec.job:
            self._work.start_part(self._spec.job, self._label)
        return _Encoder(self._request, self._codecs, target)

    def part_sizes(self, source: Source) -> list[int]:
        """The parts become the shards of a set that is new, so shard-size= decides them if it is given."""
        return super().part_sizes(source) if "shard-size" in self._spec.given else source.shard_sizes() or [0]

    def part(self, number: int) -> PartWriter:
        return _Part(self._work.path, shards.tag_of(number))

    def commit(self, receipts: Sequence[Receipt]) -> int:
        work, count = self._work, sum(receipt.items for receipt in receipts)
        self._remove_leftovers(receipts)
        request = self._request._replace(fields=commit.all_fields(map(_fields_of, receipts)), computed=True)
        shards.fill_gaps(work.path, request.fields)
        if self._spec.job:
            self._leave_part(self._spec.job, request)
        elif request.fields:
            with work.locked():
                count -= commit.publish_items(work, request, [work.path])
        else:
            log.warn(f"No field was computed, so {self._folder} is unchanged.")
        work.close()
        return count

    def _remove_leftovers(self, receipts: Sequence[Receipt]) -> None:
        """Remove what an interrupted run staged and did not finish."""
        finished = {path for receipt in receipts for path in receipt.files}
        for path in set(glob.glob(f"{glob.escape(self._work.path)}/*{layout.STAGED}")) - finished:
            os.unlink(path)
        shutil.rmtree(os.path.join(self._work.path, "merged"), ignore_errors=True)

    def _leave_part(self, job: tuple[int, int], request: Request) -> None:
        old = layout.read_state(f"{self._work.home}/{layout.PARTS}/{parts.part_name(self._label, job)}/{layout.STATE}")
        waiting = old["request"]["fields"] if old else {}
        if waiting and request.fields and waiting.keys().isdisjoint(request.fields):
            raise UsageError(
                f"a function of the same name has left {', '.join(waiting)} as this part, which would be lost; "
                "publish that with shar-commit --force, or drop it with --discard"
            ).at(self._folder)
        name = self._label.removeprefix(layout.COMPUTED).rpartition("-")[0]
        self._work.leave_part(job, {**commit.state_of(request), "field": self._label, "function": name})
