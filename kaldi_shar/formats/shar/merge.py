"""Adding fields to a set, or replacing them, from staged items in any order."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.record import VALUE, AudioInfo, Encoded, Record, Timing, place
from kaldi_shar.codecs.typed import as_json
from kaldi_shar.errors import MissingKeyError, UsageError
from kaldi_shar.formats.shar import layout, publish, shards
from kaldi_shar.formats.shar.index import scan_keys
from kaldi_shar.formats.shar.layout import INDEX, STAGED, ShardFile
from kaldi_shar.formats.shar.new_audio import NewAudio
from kaldi_shar.formats.shar.source import SharSource
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.attach import CutEditor, in_attaching_order
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS, Manifest
from kaldi_shar.sets.source import good_items
from kaldi_shar.sets.table import repeated_key
from kaldi_shar.streams.files import Recent, Span, open_file
from kaldi_shar.streams.output import write_file
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support import log
from kaldi_shar.support.progress import progress
from kaldi_shar.support.skips import Skips

_SNIPPED = "snipped"
_REMEDY = (
    "say mode=replace to drop the old values or mode=update to keep the others, "
    "name another field=, or give each array job its job=I/N"
)


class Refusal(UsageError):
    """The write would lose values. It can go ahead with a `mode`."""


class Request(NamedTuple):
    """What was asked of a write. It is saved with work that is published later."""

    fields: dict[str, str]  # Each field's storage: "tar", "jsonl" or "supervision".
    base: list[str]  # The folders before the one written to.
    mode: str | None = None
    timing: Timing = Timing()
    permissive: bool = False
    computed: bool = False  # Whether a function made the values from the set's own, and so means to change them.


def unknown_key(name: str, key: str, request: Request) -> MissingKeyError:
    message = f"{name} has no cut with the key {key}"
    if not request.permissive:
        message += "; check the keys, or drop such items with the p option"
        if "supervision" not in request.fields.values():
            message += (
                ". To start a set of one field anew say mode=replace; for other values use another folder or field=, "
                "and for array jobs job=I/N"
            )
    return MissingKeyError(message)


def type_in_words(record: Record) -> str:
    """A value's type, in words. Values of one field all have the same."""
    if record.is_json:
        return (
            "text" if isinstance(record.data, str) else "JSON lists" if isinstance(record.data, list) else "JSON values"
        )
    if record.encoding == "audio":
        return "audio"
    shape, dtype = ARRAY.describe(record)
    return f"{len(shape)}-dimensional arrays of {'floats' if 'f' in dtype else 'integers'}"


def other_kind(name: str, field: str, old: str, new: str) -> Refusal:
    return Refusal(f"{name}: the field {field} holds {old}, and these are {new}; {_REMEDY}")


class _Lengths:
    """Tells values per frame, such as voice activity, from values of one size, such as x-vectors."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.count = 0
        self.follow_cuts = True

    def add(self, manifest: Manifest, cut: Manifest) -> None:
        length = (manifests.shape_of(manifest) or (0,))[0]
        self.count += 1
        if len(self.seen) < 2:
            self.seen.add(length)
        frames = cut["duration"] / manifest.get("frame_shift", timing.DEFAULT_SHIFT)
        self.follow_cuts &= frames > 0 and abs(length - frames) <= timing.FRAME_SLACK + 1

    def sort(self) -> str:
        return "values per frame" if len(self.seen) > 1 or self.follow_cuts else "values of one size"


class _Change:
    """The new values of one field. Only their places are held, by the position of their cut."""

    def __init__(self, field: str, request: Request, target: SharSource, count: int, spool: Spool) -> None:
        self.field = field
        self.storage = request.fields[field]
        self.in_supervision = self.storage == "supervision"
        self.in_place = not request.base
        if self.in_supervision and (field in target.layout.fields or not self.in_place):
            self.storage = "jsonl"
        self.mode = request.mode or ("update" if self.in_supervision else None)
        self.new_type = ""
        self.lost: list[str] = []
        self.lost_count = 0
        self._spool = spool
        self._offsets, self._sizes = array("q", [-1]) * count, array("I", [0]) * count
        self._paths: list[str] = []  # The staged tars, in the order that their items came.
        self._files = Recent()
        self._old, self._new = _Lengths(), _Lengths()

    def add(self, position: int, staged: Item, snipped_frames: int) -> None:
        field = self.field
        record = staged.fields.get(field) or staged.value(field)
        if record is None or (field == SUPERVISIONS and not record.data):
            return
        if self.has_value(position):
            raise repeated_key()._at(place(f"the parts of the field {field}", staged.key))
        self.new_type = self.new_type or type_in_words(record)
        note = record.data
        if field in staged.manifests:
            payload, info = record.data, record.info or manifests.shape_of(staged.manifests[field])
            if not self._paths or self._paths[-1] != payload.file.name:
                self._paths.append(payload.file.name)
            where = [len(self._paths) - 1, payload.offset, payload.size, payload.crc]
            # JSON with a null is written several times more slowly, so 0 stands for what is not known.
            known = [part or 0 for part in _known_timing(staged.timing(field), snipped_frames)]
            note = [where, record.suffix, list(info), known]
        span = self._spool.add(jsontext.dumps(note))
        self._offsets[position], self._sizes[position] = span.offset, span.size

    def has_value(self, position: int) -> bool:
        return self._offsets[position] >= 0

    def _note(self, position: int) -> Any:
        return jsontext.loads(self._spool.file.read(self._offsets[position], self._sizes[position]))

    def _span(self, file: int, *where: Any) -> Span:
        return Span(self._files.fetch(self._paths[file], open_file), *where)

    def audio(self, position: int) -> Record | None:
        """The new value of a field of audio, if the item has one."""
        if not self.has_value(position):
            return None
        where, _, info, _ = self._note(position)
        return Record("", "audio", self._span(*where), "the new audio", info=AudioInfo(*info))

    def touches(self, start: int, stop: int) -> bool:
        return self.mode != "update" or max(self._offsets[start:stop], default=-1) >= 0

    def apply(self, position: int, old: Item, editor: CutEditor, list_in_cuts: bool) -> Encoded | None:
        """What the field's shard gets for this item. The editor has the item's new line, which this may change."""
        field, cut = self.field, editor.cut
        if not self.has_value(position):
            if self.mode == "update":
                return self._keep(old)
            self._drop(old, editor)
            return None
        entry = self._note(position)
        if self.storage == "tar":
            value = self._payload(entry, old, editor)
            entry = value.manifest
        else:
            value = as_json(Record(old.key, VALUE, entry, ""))
        if self.in_supervision:  # The base of an added folder stays as it is, but must be able to take the value.
            (editor if self.in_place else CutEditor(manifests.editable(cut))).supervise(field, entry)
        # The shard's own manifest wins, so the cuts change only where they would be left stale.
        if manifests.entry(cut, field) is not None or (list_in_cuts and not self.in_supervision):
            manifests.set_entry(cut, field, entry)
        return value

    def _payload(self, note: list[Any], old: Item, editor: CutEditor) -> Encoded:
        where, extension, info, (shift, rate, snipped_frames, feature_type) = note
        known = Timing(shift or None, rate or None, snipped_frames, feature_type or None)
        manifest = editor.describe(self.field, AudioInfo(*info) if self.new_type == "audio" else tuple(info), known)
        if self.field in old.manifests and old.fields[self.field].encoding != "audio" and "floats" in self.new_type:
            self._old.add(old.manifests[self.field], editor.cut)
            self._new.add(manifest, editor.cut)
        return Encoded(old.key, extension, (self._span(*where),), manifest=manifest)

    def _keep(self, old: Item) -> Encoded | None:
        record = old.fields.get(self.field)
        if record is None:
            return None
        if record.is_json:
            return as_json(record)
        return Encoded(old.key, record.suffix, (record.data,), manifest=old.manifests[self.field])

    def _drop(self, old: Item, editor: CutEditor) -> None:
        if old.has(self.field):
            self.lost_count += 1
            if len(self.lost) < 3:
                self.lost.append(old.key)
        if self.in_supervision:
            editor.supervise(self.field, None)
        entry = manifests.entry(editor.cut, self.field)
        if not manifests.type_of(entry) or manifests.is_stub(entry):  # Data outside the set is not ours to drop.
            editor.remove(self.field)

    def check_nothing_lost(self, name: str) -> None:
        if self.mode:
            return
        if self.lost_count:
            keys = log.examples(self.lost, self.lost_count)
            raise Refusal(f"{name}: {self.lost_count} keys would lose their {self.field} ({keys}); {_REMEDY}")
        if self.field != "features" and self._old.count and self._old.sort() != self._new.sort():
            raise other_kind(name, self.field, self._old.sort(), self._new.sort())


def _known_timing(staged: Timing | None, snipped_frames: int) -> Timing:
    """The timing of a staged value, without its rate if that was only a default, so that the set's own is used."""
    shift, rate, _, feature_type = staged or Timing()
    return Timing(shift, None if shift and rate == timing.rate_for(shift) else rate, snipped_frames, feature_type)


def note_snipped_frames(path: str, count: int) -> None:
    """Manifests have no place for this part of a Timing, so it lies in a file beside the staged shards."""
    if count > timing.FRAME_SLACK:
        write_file(os.path.join(path, _SNIPPED), b"%d" % count, sync=True)


def _staged_items(sources: Sequence[str]) -> Iterator[tuple[Item, int]]:
    """Each with the frames that its snipped edges may have cost."""
    for path in sources:
        note = Path(path, _SNIPPED)
        snipped_frames = jsontext.loads(note.read_bytes()) if note.exists() else 0
        yield from zip(SharSource(layout.staged_layout(path)).items(), repeat(snipped_frames))


def check_same_type(target: SharSource, field: str, new_type: str, mode: str | None) -> None:
    first = target.first(field) if new_type and mode != "replace" and field in target.layout.fields else None
    if first and (old_type := type_in_words(first.fields[field])) != new_type:
        raise other_kind(target.name, field, old_type, new_type)


def holds_only(target: SharSource, fields: Mapping[str, str]) -> bool:
    """Whether replacing these fields leaves nothing of the set but its keys."""
    if set(target.layout.fields) - set(fields):
        return False
    ours = {manifests.UNCLIPPED, *fields, *(f"{field}_unaligned" for field in fields)}
    ours |= {"id", "start", "duration", "channel", "type", "recording_id", "supervisions", "custom"}
    for cut in (item.cut or {} for item in target.items(())):
        supervisions = cut.get("supervisions") or ()
        for part in (cut, *supervisions):
            if len(supervisions) > 1 or {*part, *(part.get("custom") or ())} - ours:
                return False
    return True


def merge(
    work: publish.Work, sources: Sequence[str], request: Request, target: SharSource, spent: Sequence[str]
) -> int:
    """Align the items staged in `sources` with the cuts of `target`, and publish them. Call it under the lock.

    Returns the number of items that `p` left out.
    """
    positions, sizes = keys = scan_keys(target.layout.cuts)
    spool, skips = Spool(work.path), Skips(request.permissive, target.name)
    order = in_attaching_order(request.fields)
    changes = [_Change(field, request, target, len(positions), spool) for field in order]
    for staged, snipped_frames in _staged_items(sources):
        if staged.key not in positions:
            skips.add(unknown_key(target.name, staged.key, request))
            continue
        for change in changes:
            change.add(positions[staged.key], staged, snipped_frames)
    dropped = skips.count
    skips.report()
    for change in changes:
        check_same_type(target, change.field, change.new_type, change.mode)

    audio = _new_audio(changes, request, target)
    false = [field for field in audio.dropped if field in target.layout.fields and field not in order] if audio else []
    emptied = [field for field in false if audio and audio.is_emptied(field) and not request.base]
    # These are written again, with the values that still hold.
    thinned = {field: target.layout.fields[field][0].storage for field in false if field not in emptied}
    update = request._replace(fields=thinned, mode="update")
    changes += [_Change(field, update, target, len(positions), spool) for field in thinned]
    work.fields = {*order, *false}

    merged = os.path.join(work.path, "merged")
    os.makedirs(merged, exist_ok=True)
    moves, refitted = _write_shards(merged, changes, target, sizes, request.timing, audio)
    for change in changes:
        change.check_nothing_lost(target.name)
    cuts = {shard.name: shard for shard in target.layout.cuts}
    if rewritten := cuts.keys() & moves.keys():
        cuts.update((name, ShardFile(moves[name], storage="jsonl")) for name in rewritten)
        moves[INDEX] = publish.stage_index(work, cuts, keys)
    here = layout.list_shards(work.home)
    tags = {shard.tag for shard in cuts.values()}
    new_tags = {(found[0], found[1].tag) for name in moves if (found := layout.shard_file(name))}
    old = [
        file.name
        for field in (*order, *false)
        for file in here.get(field, ())
        if (field, file.tag) in new_tags or file.tag not in tags or field in emptied
    ]
    work.publish(moves, old, spent)
    for field, count in audio.dropped.items() if audio else ():
        if field not in order:
            log.warn(f"Dropped {field} from {count} item(s), since their new audio makes it false; compute it anew.")
    _report_refit(refitted, request, work.folder)
    return dropped


def _new_audio(changes: Sequence[_Change], request: Request, target: SharSource) -> NewAudio | None:
    """What replacing the recordings would do, if the write replaces any. It raises if that cannot be what is meant."""
    change = next((change for change in changes if change.field == "recording"), None)
    if change is None or "recording" not in target.layout.fields:
        return None
    audio = NewAudio(target, change.audio, {"recording", *(one.field for one in changes if one.mode == "replace")})
    if audio.retimed and request.base:
        raise UsageError(
            f"{target.name}: {audio.retimed} new recording(s) are not as long as their cuts, which an added folder "
            "leaves alone; write into the set itself or a copy of it, or store the audio under another name"
        )
    lost = [field for field in audio.dropped if field not in request.fields]
    if (audio.retimed or lost) and not (request.mode or request.computed):
        what = f"make {', '.join(lost)} false" if lost else f"change the length of {audio.retimed} cut(s)"
        raise Refusal(
            f"{target.name}: the new audio would {what}; say mode=update if that is meant, or name another field="
        )
    return audio


def _report_refit(count: int, request: Request, folder: str) -> None:
    if count and request.base:
        log.warn(
            f"{count} cuts of {request.base[0]} need another duration to fit the new values, as with features whose "
            f"edges are snipped, and Lhotse cannot batch them as they are; write into {request.base[0]} itself, "
            f"merge the two with shar-copy shar:{request.base[0]},{folder} shar:NEW/, or use --snip-edges=false"
        )
    elif count:
        log.info(
            f"Changed the duration of {count} cuts to fit their frames, so that Lhotse can batch them. "
            f"The audio stays whole, and a shortened cut keeps its first duration as {manifests.UNCLIPPED}."
        )


def _changed_item(
    item: Item, position: int, changes: list[_Change], given: Timing, listed: bool, name: str, audio: NewAudio | None
) -> EncodedItem:
    stored = {}
    try:
        if audio:
            gets_supervisions = any(one.field == SUPERVISIONS and one.has_value(position) for one in changes)
            item = audio.without_false_values(position, item, gets_supervisions)
        editor = CutEditor(jsontext.loads(jsontext.dumps(item.cut)), item.manifests, given)
        for change in changes:
            value = change.apply(position, item, editor, listed)
            if value and change.storage != "supervision":
                stored[change.field] = value
    except manifests.MALFORMED as error:
        raise manifests.explained(error, place(name, item.key)) from None
    return EncodedItem(item.key, stored, editor.cut)


def _write_shards(
    path: str, changes: list[_Change], target: SharSource, sizes: list[int], given: Timing, audio: NewAudio | None
) -> tuple[dict[str, str], int]:
    """The staged files by name, and how many cuts got another duration."""
    folders, all_cuts, fields = target.layout
    storages = {change.field: change.storage for change in changes if change.storage != "supervision"}
    # A field that is replaced whole is not read, so that writing it again also mends a damaged one.
    needed = {*(fields if audio else MAIN_FIELDS), *storages} - {
        change.field for change in changes if change.mode == "replace"
    }
    all_here = all(field in fields and fields[field][0].path.startswith(folders[-1] + "/") for field in storages)
    moves: dict[str, str] = {}
    refitted = start = 0
    for shard, (cuts, size) in enumerate(zip(progress(all_cuts, len(sizes), "shards"), sizes, strict=True)):
        first, start = start, start + size
        if all_here and not any(change.touches(first, start) for change in changes):
            continue
        ending, edited = cuts.name.removeprefix(f"cuts{cuts.tag}."), False
        with shards.ShardWriter(
            shards.staging(path), cuts.tag, storages, ending if len(folders) == 1 else None
        ) as writer:
            for position, item in enumerate(good_items(target.read_shard(shard, needed), target.skips), first):
                # Lhotse 2.0 can read uncompressed cuts lazily, and then sees only the fields that they list.
                new = _changed_item(item, position, changes, given, ending == "jsonl", target.name, audio)
                writer.write(new)
                if new.cut != item.cut:
                    edited = True
                    before, after = ((one or {}).get("duration") for one in (item.cut, new.cut))
                    refitted += bool(before) and after != before and not (audio and audio.is_changed(position))
        names = [name for field, name in writer.names.items() if edited or field != "cuts"]
        moves.update((name, os.path.join(path, name + STAGED)) for name in names)
    return moves, refitted


def storage_of(field: str, extension: str) -> str:
    if extension != "json":
        return "tar"
    return "supervision" if field in (*SUPERVISION_FIELDS, SUPERVISIONS) else "jsonl"
