"""Writing values by key into a Shar directory, new or not.

The items are always staged as a small set of their own, in the order written. At the end that becomes the
set, or is merged into the one that is there.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from kaldi_shar.codecs import jsontext, members, tokens
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.policy import Codecs, codecs_of, table_form
from kaldi_shar.codecs.record import AudioInfo, Encoded, Form, Record, StoredRecord, Timing, ValueRecord, place
from kaldi_shar.codecs.scalars import INT32
from kaldi_shar.codecs.typed import kind_of, record_of
from kaldi_shar.codecs.wave import WAVE
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.formats.scp import ScriptOutput
from kaldi_shar.formats.shar import commit, layout, merge, publish, scripts, shards
from kaldi_shar.formats.shar.field_change import Refusal, Request, check_same_type, type_in_words
from kaldi_shar.formats.shar.source import SharSource
from kaldi_shar.model import manifests
from kaldi_shar.model.attach import CutEditor, in_attaching_order
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.sets.sink import SampleSink
from kaldi_shar.sets.table import TableSink, repeated_key
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import output
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.support.closing import Kept, recoverable
from kaldi_shar.support.skips import Skips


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


def encode_value(request: Request, codecs: Codecs, key: str, field: str, value: Any) -> Encoded:
    """A user's value as the payload of a field."""
    if field != SUPERVISIONS:
        check_field(
            field, kind_of(record_of(key, value, "")) or (tokens.TOKEN_VECTOR if isinstance(value, str) else INT32)
        )
    elif request.base:
        raise UsageError("supervisions lie in the cuts, which an added folder leaves alone; write into the set itself")
    return members.by_type(key, field, value, codecs)


def staged_item(key: str, items: Mapping[str, Encoded], given: Timing) -> EncodedItem:
    """The values with a cut of their own, which holds those that belong in a supervision."""
    check_member_key(key)
    editor, stored = CutEditor(manifests.new_cut(key), given=given), {}
    for field in in_attaching_order(items):
        item = items[field]
        storage = merge.storage_of(field, item.extension)
        if storage == "supervision":
            value = _record(item).data
            editor.supervise(field, value if field == SUPERVISIONS else str(value))
        elif storage == "tar":
            stored[field] = item._replace(manifest=editor.attach(field, _info(item), item.timing))
        else:
            stored[field] = item
    return EncodedItem(key, stored, editor.cut)


def try_first(target: SharSource, request: Request, staged: EncodedItem) -> None:
    """Try the first item against the set. Most mistakes show here, hours before the merge would find them."""
    for field, item in staged.fields.items():
        check_same_type(target, field, type_in_words(_record(item)), request.mode)
        others = set(MAIN_FIELDS) - ({field} if request.mode == "replace" else set())
        replaces_audio = field == "recording" and field in target.layout.fields  # The cut then follows the audio.
        if (
            item.manifest
            and len(staged.fields) == 1
            and not replaces_audio
            and (old := target.find(staged.key, others))
            and old.cut
        ):
            CutEditor(old.cut, old.manifests, request.timing).describe(field, _info(item), item.timing)


class FieldsWriter(SampleSink):
    """Takes, for each key, the encoded values of any fields. A field may first appear at any key."""

    def __init__(self, spec: Specifier) -> None:
        self._spec = spec
        self._folder, self._request = request_for(spec)
        self._skips = Skips(spec.permissive, spec.source)
        self._seen: set[str] = set()
        self.dropped = 0  # After `close`, the items that `p` left out because the set lacks their keys.
        self._snipped_frames = 0
        self._script: ScriptOutput | None = None
        self._work = publish.Work(self._folder)
        try:
            self._target = commit.open_target(self._request.base, self._folder)
            if self._target is None:
                layout.warn_of_strays(self._folder)
            if spec.scp is not None:
                self._script = ScriptOutput(spec.scp)
                self._work.before_change = self._script.withdraw  # Its offsets are about to be wrong.
        except BaseException:
            self._work.abort()
            raise
        self._anew: bool | None = None
        # Items that are sure to be merged are copied again, and only that copy needs a sync.
        create = shards.staging(self._work.path, sync=not self._target or bool(spec.mode == "replace" or spec.job))
        self._shards = shards.RollingWriter(create, {}, spec.shard_size)

    def form(self, field: str, kind: Kind[object], method: int = 0) -> Form:
        """How to encode the field's values. This also declares the field."""
        check_field(field, kind)
        form = table_form(self._spec, kind, method, kind.codecs[0])
        self._declare(field, "json" if form.codec == "jsonl" else form.codec)
        return form

    def _declare(self, field: str, extension: str) -> str:
        storage = merge.storage_of(field, extension)
        if self._script and storage != "tar":
            raise UsageError(f"{self._spec.source}: an scp cannot point into JSON lines; drop scp")
        if self._spec.job and not self._request.fields:
            self._work.start_part(self._spec.job, field)
        if self._request.fields.setdefault(field, storage) != storage:
            raise shards.mixed_field(field)
        return storage

    def encode(self, key: str, field: str, value: Any) -> tuple[str, Encoded]:
        return field, encode_value(self._request, codecs_of(self._spec), key, field, value)

    def has(self, key: str) -> bool:
        """Whether the set that is there has such a cut."""
        return self._target is not None and self._target.position(key) is not None

    def _merging(self) -> SharSource | None:
        if self._anew is None:
            self._anew = self._target is None or commit.starts_anew(self._target, self._request)
        return None if self._anew else self._target

    def write(self, key: str, fields: Mapping[str, Encoded]) -> None:
        """JSON values come with the extension "json"."""
        try:
            prepared = self._prepare(key, fields)
        except KaldiSharError as error:
            raise recoverable(error.at(place(self._spec.source, key))) from None
        if prepared:
            self._seen.add(key)
            self._shards.write(prepared)
            for item in fields.values():
                if item.timing:
                    self._snipped_frames = max(self._snipped_frames, item.timing.snipped_frames)

    def _prepare(self, key: str, items: Mapping[str, Encoded]) -> EncodedItem | None:
        if key in self._seen:
            raise repeated_key()
        for field in in_attaching_order(items):
            self._declare(field, items[field].extension)
        staged = staged_item(key, items, self._request.timing)
        if target := self._merging():
            if not self._seen:
                try_first(target, self._request, staged)
            # In a large set, keys in no order would each cost a block of the index. The merge checks those.
            if len(self._seen) < 100_000 and target.position(key) is None:
                self._skips.add(merge.unknown_key(target.name, key, self._request))
                return None
        return staged

    def _finish_staging(self) -> None:
        if not self._shards.names:
            self._shards.start()
        self._shards.close()
        self._seen.clear()
        merge.note_snipped_frames(self._work.path, self._snipped_frames)
        fields = self._request.fields
        shards.fill_gaps(self._work.path, {field: fields[field] for field in fields if fields[field] != "supervision"})

    def close(self) -> None:
        try:
            self._finish_staging()
            self._target = None
            if self._spec.job and self._script:
                state = scripts.point_into_work(
                    self._work, self._spec.job, commit.state_of(self._request), self._script
                )
                self._script.finish()
                self._work.leave_part(self._spec.job, state)
                self._script.publish()
            elif self._spec.job:
                self._work.leave_part(self._spec.job, commit.state_of(self._request))
            else:
                self._publish()
            self.dropped += self._skips.count
            self._skips.report()
        except BaseException:
            self.abort()
            raise
        self._work.close()

    def _publish(self) -> None:
        try:
            with publish.locked(self._work.home):
                self.dropped = commit.publish_items(self._work, self._request)
                if self._script:
                    self._write_script(self._script)
        except Refusal as refusal:
            if is_url(self._folder):
                raise
            state = commit.state_of(self._request)
            self._work.set_aside(layout.KEPT, state["field"], state)
            raise Refusal(
                f"{refusal}. The work is kept: publish it with shar-commit --mode=update {self._folder} "
                "or --mode=replace, or drop it with --discard"
            ) from None

    def _write_script(self, script: ScriptOutput) -> None:
        (field,) = self._request.fields
        source = SharSource(layout.read_layout([*self._request.base, self._work.home]))
        scripts.add_lines(script, source.items([field]), field, self._folder)
        script.finish()
        script.publish()

    def keep(self) -> Kept | None:
        try:
            self._finish_staging()
            state = commit.state_of(self._request)
            if not state["field"] or is_url(self._folder):
                return None
            script, job = self._script, self._spec.job
            if not (script and script.can_wait):
                return self._work.leave_unclosed(state["field"], state, job)
            state = scripts.point_into_work(self._work, job, state, script)
            kept = self._work.leave_unclosed(state["field"], state, job)
            return kept and kept._replace(command=f"{output.keep([script]).command} && {kept.command}")
        finally:
            self.abort()

    def abort(self) -> None:
        self._shards.abort()
        if self._script:
            self._script.abort()
        self._work.abort()


def _info(item: Encoded) -> Any:
    return item.info if isinstance(item.info, AudioInfo) else item.info.shape


def _record(item: Encoded) -> Record:
    """The item as a reader of the set would find it."""
    data = item.joined()
    if item.extension == "json":
        return ValueRecord(item.key, jsontext.loads(data), "")
    return StoredRecord(item.key, "audio" if isinstance(item.info, AudioInfo) else item.extension, data, "")


class FieldSink(TableSink):
    """One field, written as a table."""

    def __init__(self, spec: Specifier, kind: Kind[object], method: int) -> None:
        field = spec.field or kind.field
        if field is None:
            raise UsageError(f"{spec.source}: {kind.noun} has no usual field; name one, as in shar,field=NAME:DIR")
        self._field = field
        self._writer = FieldsWriter(spec)
        try:
            self.form = self._writer.form(field, kind, method)
        except BaseException:
            self._writer.abort()
            raise

    def check_key(self, key: str) -> None:
        try:
            super().check_key(key)
        except DataError:
            if not self._writer.has(key):  # Lhotse allows spaces in ids.
                raise

    def put(self, item: Encoded) -> None:
        self._writer.write(item.key, {self._field: item})

    def commit(self) -> None:
        self._writer.close()
        self.dropped = self._writer.dropped

    def keep(self) -> Kept | None:
        return self._writer.keep()

    def abort(self) -> None:
        self._writer.abort()
