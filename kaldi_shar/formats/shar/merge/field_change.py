"""The new values of one field of a set, and the checks that writing them loses nothing."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.codecs.record import AudioInfo, Encoded, Manifest, Record, StoredRecord, Timing, ValueRecord, place
from kaldi_shar.codecs.typed import as_json
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar.merge.traits import TraitCheck, array_traits, is_per_frame, type_in_words
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.item import Item, shard_record
from kaldi_shar.model.manifests import SUPERVISIONS, CutLine
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import good_items, peek_items
from kaldi_shar.streams.files import File, open_file
from kaldi_shar.streams.spans import Span
from kaldi_shar.support import log

_MOST_TRAITS = 16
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


def _other_kind(name: str, field: str, old: str, new: str) -> Refusal:
    return Refusal(f"{name}: the field {field} holds {old}, and these are {new}; {_REMEDY}")


def as_stored(value: Encoded) -> Record:
    """The value as a reader of the set would find it."""
    data = value.joined()
    if value.extension == "json":
        return ValueRecord(value.key, jsontext.loads(data), "")
    encoding = "audio" if isinstance(value.info, AudioInfo) else encoding_of(value.extension)
    return StoredRecord(value.key, encoding, data, "")


class _Lengths:
    """Tells values per frame, such as voice activity, from values of one size, such as x-vectors."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.count = 0
        self.follow_cuts = True

    def add(self, manifest: Manifest, cut: CutLine) -> None:
        length = (manifests.shape_of(manifest) or (0,))[0]
        self.count += 1
        if len(self.seen) < 2:
            self.seen.add(length)
        self.follow_cuts &= is_per_frame(manifest, cut)

    def in_words(self) -> str:
        return "values per frame" if len(self.seen) > 1 or self.follow_cuts else "values of one size"


class FieldChange:
    """The new values of one field. Only their places are held, by the position of their cut."""

    def __init__(self, field: str, request: Request, target: SharSource, count: int, notes: RowStore) -> None:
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
        self._notes, self._note_of = notes, array("q", [-1]) * count
        self._paths: list[str] = []  # The staged tars, in the order that their items came.
        self._files: dict[int, File] = {}
        self._old, self._new = _Lengths(), _Lengths()
        self._traits: dict[tuple[str, str], str] = {}  # Some that the new arrays have, each with a key.

    def add(self, position: int, staged: Item, snipped_frames: int) -> None:
        field = self.field
        record = shard_record(staged, field) if field in staged.manifests else staged.value(field)
        if record is None or (field == SUPERVISIONS and not record.data):
            return
        if self.has_value(position):
            raise repeated_key().at(place(f"the parts of the field {field}", staged.key))
        self.new_type = self.new_type or type_in_words(record)
        note: object = record.data
        if field in staged.manifests:
            payload, info = cast(Span, record.data), record.info or manifests.shape_of(staged.manifests[field])
            if not self._paths or self._paths[-1] != payload.file.name:
                self._paths.append(payload.file.name)
            where = [len(self._paths) - 1, payload.offset, payload.size, payload.crc]
            # JSON with a null is written several times more slowly, so 0 stands for what is not known.
            known = [part or 0 for part in _known_timing(staged.timing(field), snipped_frames)]
            note = [where, record.suffix, list(info), known]
            if not record.info and len(self._traits) < _MOST_TRAITS:
                for trait in array_traits(staged.manifests[field], self.new_type).items():
                    self._traits.setdefault(trait, staged.key)
        self._note_of[position] = self._notes.add(jsontext.dumps(note))

    def has_value(self, position: int) -> bool:
        return self._note_of[position] >= 0

    def _note(self, position: int) -> Any:
        return jsontext.loads(self._notes[self._note_of[position]])

    def _span(self, file: int, *where: Any) -> Span:
        if file not in self._files:
            self._files[file] = open_file(self._paths[file])
        return Span(self._files[file], *where)

    def audio(self, position: int) -> StoredRecord | None:
        """The new value of a field of audio, if the item has one."""
        if not self.has_value(position):
            return None
        where, _, info, _ = self._note(position)
        return StoredRecord("", "audio", self._span(*where), "the new audio", info=AudioInfo(*info))

    def only_fills_gaps(self, target: SharSource) -> bool:
        """Whether the set has the field, and each new value is for an item that lacks it."""
        if not (self.new_type and self.field in target.layout.fields):
            return False
        given = array("q", (position for position, note in enumerate(self._note_of) if note >= 0))
        return not any(item.has(self.field) for item in good_items(target.read(given, [self.field]), target.skips))

    def check_like_those_kept(self, target: SharSource) -> None:
        """New arrays must have the width and the frame shift of those that an update leaves, if those all agree."""

        def kept(field: str) -> Iterator[Item]:
            entries = target.read(None, [field]) if field in target.layout.fields and -1 in self._note_of else ()
            items = peek_items(entry for entry in entries if not self.has_value(entry[0]))
            return (item for item in items if field in item.manifests)

        check = TraitCheck(target.name, kept)
        for (trait, words), key in self._traits.items() if self.mode == "update" else ():
            check.check(key, self.field, {trait: words})

    def touches(self, start: int, stop: int) -> bool:
        return self.mode != "update" or max(self._note_of[start:stop], default=-1) >= 0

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
            value = as_json(ValueRecord(old.key, entry, ""))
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
        if self.field not in old.manifests:
            return as_json(old.payload(self.field)) if self.field in old.fields else None
        record = shard_record(old, self.field)
        return Encoded(old.key, record.suffix, (record.data,), manifest=old.manifests[self.field])

    def _drop(self, old: Item, editor: CutEditor) -> None:
        if old.has(self.field):
            self.lost_count += 1
            if len(self.lost) < 3:
                self.lost.append(old.key)
        if self.in_supervision:
            editor.supervise(self.field, None)
        listed = manifests.manifest_in(editor.cut, self.field)
        if not listed or manifests.is_stub(listed):  # Data outside the set is not ours to drop.
            editor.remove(self.field)

    def check_nothing_lost(self, name: str) -> None:
        if self.mode:
            return
        if self.lost_count:
            keys = log.examples(self.lost, self.lost_count)
            raise Refusal(f"{name}: {self.lost_count} key(s) would lose their {self.field} ({keys}); {_REMEDY}")
        if self.field != "features" and self._old.count and self._old.in_words() != self._new.in_words():
            raise _other_kind(name, self.field, self._old.in_words(), self._new.in_words())


def _known_timing(staged: Timing | None, snipped_frames: int) -> Timing:
    """The timing of a staged value, without its rate if that was only a default, so that the set's own is used."""
    shift, rate, _, feature_type = staged or Timing()
    return Timing(shift, None if shift and rate == timing.rate_for(shift) else rate, snipped_frames, feature_type)


def check_same_type(target: SharSource, field: str, new_type: str, mode: str | None) -> None:
    first = target.first(field) if new_type and mode != "replace" and field in target.layout.fields else None
    if first and (old_type := type_in_words(shard_record(first, field))) != new_type:
        raise _other_kind(target.name, field, old_type, new_type)
