"""Values by key into a Shar set, new or not: a table, users' samples, or a function's results.

The items are always staged as a small set of their own, in the order written. At the end that becomes the set, is
merged into the one that is there, or waits for shar-commit.
"""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import cast

from kaldi_shar.codecs import members, tokens
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.policy import Codecs, table_form
from kaldi_shar.codecs.record import AudioInfo, Encoded, Form, Timing, place
from kaldi_shar.codecs.scalars import INT32
from kaldi_shar.codecs.typed import kind_of, record_of
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.formats.kaldi.script_output import ScriptOutput
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import parts, scripts
from kaldi_shar.formats.shar.merge import merging
from kaldi_shar.formats.shar.merge.field_change import Refusal, Request, as_stored, check_same_type
from kaldi_shar.formats.shar.merge.traits import type_in_words
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.write import publish_fields, shards
from kaldi_shar.formats.shar.write.sink import SharSink
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor, in_attaching_order
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, TableValues, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import output
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support import log
from kaldi_shar.support.closing import Kept
from kaldi_shar.support.skips import Skips

_KEYS_TRIED = 100  # Of a source, before a function is run over it.
_KEYS_CHECKED = 100_000  # In a large set, keys in no order would each cost a block of the index. The merge checks all.


@lru_cache(256)
def check_field(field: str, kind: Kind[object]) -> None:
    manifests.check_field_name(field)
    if field == "recording":
        fits = kind is WAVE
    elif field == "features":
        fits = isinstance(kind, Array) and kind.ndim in (2, None)
    else:
        fits = field not in SUPERVISION_FIELDS or kind in (tokens.TOKEN, tokens.TOKEN_VECTOR)
    if not fits:
        raise UsageError(f"the field {field} cannot hold {kind.noun}; name another field=")


def request_for(spec: Specifier) -> tuple[str, Request]:
    """The folder that a wspecifier writes into, and what it asks for. No field is known yet."""
    chain = layout.folders_of(spec.name)
    if len(chain) > 1:
        raise UsageError(f"{spec.source}: :: is for reading; write to one set")
    *base, folder = chain[0]
    scripts.check_job(spec, folder)
    base = [one if is_url(one) else os.path.abspath(one) for one in base]
    return folder, Request({}, base, spec.mode, Timing(spec.frame_shift, spec.sampling_rate), spec.permissive)


def encode_value(request: Request, codecs: Codecs, key: str, field: str, value: object) -> Encoded:
    """A user's value as the payload of a field."""
    if field != SUPERVISIONS:
        check_field(
            field, kind_of(record_of(key, value, "")) or (tokens.TOKEN_VECTOR if isinstance(value, str) else INT32)
        )
    elif request.base:
        raise UsageError("supervisions lie in the cuts, which an added folder leaves alone; write into the set itself")
    return members.by_type(key, field, value, codecs)


def staged_item(key: str, values: Mapping[str, Encoded], given: Timing) -> EncodedItem:
    """The values with a cut of their own, which holds those that belong in a supervision.

    Its notes have the storage of each field.
    """
    check_member_key(key)
    editor, stored, storages = CutEditor(manifests.new_cut(key), given=given), {}, {}
    for field in in_attaching_order(values):
        value = values[field]
        storage = storages[field] = merging.storage_of(field, value.extension)
        if storage == "supervision":
            label = as_stored(value).data
            editor.supervise(field, label if field == SUPERVISIONS else str(label))
        elif storage == "tar":
            stored[field] = value._replace(manifest=editor.attach(field, _info(value), value.timing))
        else:
            stored[field] = value
    return EncodedItem(key, stored, editor.cut, storages)


def try_first(target: SharSource, request: Request, staged: EncodedItem) -> None:
    """Try the first item against the set. Most mistakes show here, hours before the merge would find them."""
    for field, value in staged.fields.items():
        check_same_type(target, field, type_in_words(as_stored(value)), request.mode)
        others = set(MAIN_FIELDS) - ({field} if request.mode == "replace" else set())
        replaces_audio = field == "recording" and field in target.layout.fields  # The cut then follows the audio.
        if (
            value.manifest
            and len(staged.fields) == 1
            and not replaces_audio
            and (old := target.find(staged.key, others))
            and old.cut
        ):
            CutEditor(old.cut, old.manifests, request.timing).describe(field, _info(value), value.timing)


class _FieldEncoder:
    """Makes the staged items, and tries the first value of each field against the `target`."""

    def __init__(self, request: Request, writing: Writing, form: Form | None, target: SharSource | None) -> None:
        self._request, self._writing, self._form, self._target = request, writing, form, target
        self._tried: set[str] = set()
        self._starts_anew: bool | None = None

    def merges_into(self, fields: Mapping[str, str]) -> SharSource | None:
        """The set that the items are to be merged into. The `fields` of the first item decide whether there is one."""
        if self._target and self._starts_anew is None:
            self._starts_anew = publish_fields.starts_anew(self._target, self._request._replace(fields=dict(fields)))
        return None if self._starts_anew else self._target

    def _value(self, item: Item, field: str) -> Encoded:
        record, table = item.payload(field), self._writing.table
        if table and self._form:
            return table.kind.convert(record, self._form)
        try:
            return encode_value(self._request, self._writing.codecs, item.key, field, record.data)
        except KaldiSharError as error:
            raise error.at(f"{item.place}, field {field}") from None

    def __call__(self, item: Item) -> EncodedItem:
        staged = staged_item(item.key, {field: self._value(item, field) for field in item.fields}, self._request.timing)
        if not self._tried.issuperset(item.fields):
            if target := self.merges_into(_storages(staged)):
                try_first(target, self._request, staged)
            self._tried.update(item.fields)
        return staged


def _storages(staged: EncodedItem) -> dict[str, str]:
    return cast("dict[str, str]", staged.notes)


class FieldsSink(SharSink):
    """The purpose ADD_FIELDS. A field may first appear at any key."""

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        folder, request = request_for(spec)
        super().__init__(spec, writing, folder)
        self._request = request._replace(computed=bool(writing.function))
        self._skips = Skips(spec.permissive, spec.source)
        self._seen, self._count, self._snipped_frames = Seen(), 0, 0
        self._latest = ""  # The key that was admitted last.
        self._script: ScriptOutput | None = None
        self._target: SharSource | None = None
        self.may_be_empty = bool(spec.job) or spec.mode == "update"  # An update may find nothing left to do.
        if writing.table:
            self._declare_table(writing.table)
        if not writing.function:
            self._open_work()
            return
        self._label = layout.COMPUTED + writing.function
        name = parts.part_name(self._label, spec.job) if spec.job else self._label
        if self._completes_publication(name):
            self.finished = 0
        else:
            self._warn_of_unfinished(name, writing.resume)
            self._open_work(name)

    def _declare_table(self, table: TableValues) -> None:
        spec, kind = self.spec, table.kind
        field = spec.field or kind.field
        if field is None:
            raise UsageError(f"{spec.source}: {kind.noun} has no usual field; name one, as in shar,field=NAME:DIR")
        check_field(field, kind)
        self.form = table_form(spec, kind, table.method, kind.codecs[0])
        self._declare(field, merging.storage_of(field, "json" if self.form.codec == "jsonl" else self.form.codec))

    def _declare(self, field: str, storage: str) -> None:
        if self.spec.scp is not None and storage != "tar":
            raise UsageError(f"{self.spec.source}: an scp cannot point into JSON lines; drop scp")
        if self._request.fields.setdefault(field, storage) != storage:
            raise shards.mixed_field(field)

    def _warn_of_unfinished(self, name: str, resume: bool) -> None:
        unfinished = [one for one in layout.pending(self._folder, layout.WORK) if one.startswith(layout.COMPUTED)]
        if name in unfinished and not resume:
            log.warn(f"{self._folder} has unfinished work of this function, which starts afresh without --resume")
        elif resume and unfinished and not any(one.startswith(self._label) for one in unfinished):
            log.warn(
                f"The unfinished work in {self._folder} is another function's ({', '.join(unfinished)}), so this one "
                f"starts afresh. If that work is not wanted, drop it with: shar-commit --discard {self._folder}"
            )

    def begin(self, source: Source, fields: Fields) -> Encoder:
        spec, request = self.spec, self._request
        target = self._target = None if self._newcomers else publish_fields.open_target(request.base, self._folder)
        if target is None:
            layout.warn_of_strays(self._folder)
        elif source.seekable and not (request.permissive or request.mode == "replace"):
            for key in islice(filter(None, source.keys()), _KEYS_TRIED):
                if target.position(key) is None:
                    raise merging.unknown_key(target.name, key, request)
        if spec.scp is not None:
            self._script = ScriptOutput(spec.scp)
            self._work.before_change = self._script.withdraw  # Its offsets are about to be wrong.
        self._withdraw_earlier_part()
        self._syncs = bool(not target or spec.mode == "replace" or spec.job or self.writing.resumable)
        self._saves_values = not target  # The staged cuts are not likely to be published.
        self._encoder = _FieldEncoder(request, self.writing, self.form, target)
        return self._encoder

    def _withdraw_earlier_part(self) -> None:
        """A job's part is named for its function or its first field, so a writer of samples may not know it yet."""
        name = self._label if self.writing.function else next(iter(self._request.fields), None)
        if self.spec.job and name:
            self._work.start_part(self.spec.job, name)

    def has_key(self, key: str) -> bool:
        return self._target is not None and self._target.position(key) is not None

    def admit(self, encoded: EncodedItem) -> bool:
        fields, key = self._request.fields, encoded.key
        if encoded.notes != fields:
            had_fields = bool(fields or self.writing.function)
            for field, storage in _storages(encoded).items():
                self._declare(field, storage)
            if not had_fields:
                self._withdraw_earlier_part()
        target = self._target and self._encoder.merges_into(fields)
        if target and self._count < _KEYS_CHECKED and target.position(key) is None:
            self._skips.add(merging.unknown_key(target.name, key, self._request).at(place(self.spec.source, key)))
            self.dropped += 1
            return False
        if not self._seen.add(key):
            raise repeated_key()
        self._count, self._latest = self._count + 1, key
        for value in encoded.fields.values():
            if value.timing:
                self._snipped_frames = max(self._snipped_frames, value.timing.snipped_frames)
        return True

    def part(self, number: int) -> PartWriter:
        """A part that matches a shard of the set may be kept, so it is synced. Merging copies and syncs the rest."""
        self._syncs = self._syncs or bool(self._size_of_matching_shard())
        return super().part(number)

    def size_of_next_part(self) -> int:
        """Items that come in the order of the set are staged in its own shards, which merging can then keep."""
        return self._size_of_matching_shard() or self.part_size

    def _size_of_matching_shard(self) -> int:
        """The size of the set's shard whose first item has just been admitted, or 0."""
        target = self._target and self._latest and self._encoder.merges_into(self._request.fields)
        if not target or self.spec.job or not self.part_size or (position := target.position(self._latest)) is None:
            return 0
        return target.size_of_shard_from(position)

    def part_sizes(self, source: Source) -> list[int]:
        """The parts become the shards of a set that is new, so shard-size= decides them if it is given."""
        return super().part_sizes(source) if "shard-size" in self.spec.given else source.shard_sizes() or [0]

    def _finish_staging(self, receipts: Sequence[Receipt]) -> Request:
        """Make the staged shards a whole set. Returns the request with all its fields."""
        receipts, self._target = self._at_least_one(receipts), None
        if self.writing.resumable:
            self._remove_leftovers(receipts)
        fields = publish_fields.all_fields([self._request.fields, *(receipt.fields for receipt in receipts)])
        merging.note_snipped_frames(self._work.path, self._snipped_frames)
        shards.fill_gaps(self._work.path, fields)
        return self._request._replace(fields=fields)

    def _remove_leftovers(self, receipts: Sequence[Receipt]) -> None:
        """Remove what an interrupted run staged and did not finish."""
        finished = {path for receipt in receipts for path in receipt.files}
        for path in set(glob.glob(f"{glob.escape(self._work.path)}/*{layout.STAGED}")) - finished:
            os.unlink(path)
        shutil.rmtree(os.path.join(self._work.path, "merged"), ignore_errors=True)

    def commit(self, receipts: Sequence[Receipt]) -> int:
        request, job, dropped = self._finish_staging(receipts), self.spec.job, 0
        if job and self.writing.function:
            self._leave_results(job, request)
        elif job:
            self._leave_part(job, request)
        elif request.fields or not self.writing.function:
            dropped = self._publish(request)
        else:
            log.warn(f"No field was computed, so {self._folder} is unchanged.")
        self.dropped += dropped
        self._skips.report()
        self._work.close()
        return sum(receipt.items for receipt in receipts) - dropped

    def _publish(self, request: Request) -> int:
        """Returns the number of items that `p` left out."""
        try:
            with self._work.locked():
                dropped = publish_fields.publish_items(self._work, request, [self._work.path])
                if self._script:
                    self._write_script(self._script, request)
                return dropped
        except Refusal as refusal:
            if is_url(self._folder) or self.writing.resumable:  # Resumable work stays where it is.
                raise
            state = publish_fields.state_of(request)
            self._work.set_aside(layout.KEPT, state["field"], state)
            raise Refusal(
                f"{refusal}. The work is kept: publish it with shar-commit --mode=update {self._folder} "
                "or --mode=replace, or drop it with --discard"
            ) from None

    def _write_script(self, script: ScriptOutput, request: Request) -> None:
        (field,) = request.fields
        source = SharSource(layout.read_layout([*request.base, self._work.home]))
        scripts.add_lines(script, source.items([field]), field, self._folder)
        script.finish()
        script.publish()

    def _leave_part(self, job: tuple[int, int], request: Request) -> None:
        state = publish_fields.state_of(request)
        if self._script:
            state = scripts.point_into_work(self._work, job, state, self._script)
            self._script.finish()
        self._work.leave_part(job, state)
        if self._script:
            self._script.publish()

    def _leave_results(self, job: tuple[int, int], request: Request) -> None:
        old = layout.read_state(f"{self._work.home}/{layout.PARTS}/{parts.part_name(self._label, job)}/{layout.STATE}")
        waiting = old["request"]["fields"] if old else {}
        if waiting and request.fields and waiting.keys().isdisjoint(request.fields):
            raise UsageError(
                f"a function of the same name has left {', '.join(waiting)} as this part, which would be lost; "
                "publish that with shar-commit --force, or drop it with --discard"
            ).at(self._folder)
        name = self._label.removeprefix(layout.COMPUTED).rpartition("-")[0]
        self._work.leave_part(job, {**publish_fields.state_of(request), "field": self._label, "function": name})

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        try:
            state = publish_fields.state_of(self._finish_staging(receipts))
            if not state["field"] or is_url(self._folder):
                return None
            script, job = self._script, self.spec.job
            if not (script and script.can_wait):
                return self._work.leave_unclosed(state["field"], state, job)
            state = scripts.point_into_work(self._work, job, state, script)
            kept = self._work.leave_unclosed(state["field"], state, job)
            return kept and kept._replace(command=f"{output.keep([script]).command} && {kept.command}")
        finally:
            self.abort()

    def abort(self, keep_work: bool = False) -> None:
        if self._script:
            self._script.abort()
        super().abort(keep_work)


def _info(value: Encoded) -> AudioInfo | tuple[int, ...]:
    return value.info if isinstance(value.info, AudioInfo) else value.array.shape
