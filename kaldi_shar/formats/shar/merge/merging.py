"""Adding fields to a set, or replacing them, from staged items in any order."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Timing, place
from kaldi_shar.errors import KaldiSharError, MissingKeyError, UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.layout import INDEX, ShardFile
from kaldi_shar.formats.shar.merge import ready_shards
from kaldi_shar.formats.shar.merge.field_change import FieldChange, Refusal, Request, check_same_type
from kaldi_shar.formats.shar.merge.new_audio import NewAudio
from kaldi_shar.formats.shar.read.index import scan_keys
from kaldi_shar.formats.shar.read.rows import leaves_payloads_unread
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.write import publish, shards
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.edits.attach import CutEditor, in_attaching_order
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import good_items
from kaldi_shar.streams.output import write_file
from kaldi_shar.support import log
from kaldi_shar.support.progress import progress
from kaldi_shar.support.skips import Skips

_SNIPPED = "snipped"
_MOST_HELD = 20_000  # Items of a shard, without their payloads.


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


def holds_only(target: SharSource, fields: Mapping[str, str]) -> bool:
    """Whether replacing these fields leaves nothing of the set but its keys."""
    if set(target.layout.fields) - set(fields):
        return False
    ours = {"frames_end", *fields, *(f"{field}_unaligned" for field in fields)}
    ours |= {"id", "start", "duration", "channel", "type", "recording_id", "supervisions", "custom"}
    for cut in (cut_in(item) for item in target.items(())):
        supervisions = cut["supervisions"]
        for part in (cut, *supervisions):
            if len(supervisions) > 1 or {*part, *(part.get("custom") or ())} - ours:
                return False
    return True


def merge(work: Work, sources: Sequence[str], request: Request, target: SharSource, spent: Sequence[str]) -> int:
    """Align the items staged in `sources` with the cuts of `target`, and publish them. Call it under the lock.

    Returns the number of items that `p` left out.
    """
    if moves := ready_shards.of_json_fields(sources, request, target):
        work.fields = set(request.fields)
        work.publish_files(moves, (), spent)
        return 0
    positions, sizes = keys = scan_keys(target.layout.cuts)
    notes, skips = RowStore(work.path), Skips(request.permissive, target.name)
    order = in_attaching_order(request.fields)
    changes = [FieldChange(field, request, target, len(positions), notes) for field in order]
    for staged, snipped_frames in _staged_items(sources):
        if (position := positions.get(staged.key)) is None:
            skips.add(unknown_key(target.name, staged.key, request))
            continue
        for change in changes:
            change.add(position, staged, snipped_frames)
    dropped = skips.count
    skips.report()
    for change in changes:
        if change.mode is None and change.only_fills_gaps(target):
            change.mode = "update"
        check_same_type(target, change.field, change.new_type, change.mode)
        change.check_like_those_kept(target)

    audio = _new_audio(changes, request, target)
    stale = {field: count for field, count in audio.dropped.items() if field not in order} if audio else {}
    stale_stored = [field for field in stale if field in target.layout.fields]
    emptied = [field for field in stale_stored if audio and audio.is_emptied(field) and not request.base]
    # These are written again, with the values that still hold.
    thinned = {field: target.layout.fields[field][0].storage for field in stale_stored if field not in emptied}
    update = request._replace(fields=thinned, mode="update")
    changes += [FieldChange(field, update, target, len(positions), notes) for field in thinned]
    work.fields = {*order, *stale_stored}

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
        for field in (*order, *stale_stored)
        for file in here.get(field, ())
        if (field, file.tag) in new_tags or file.tag not in tags or field in emptied
    ]
    work.publish_files(moves, old, spent)
    for field, count in stale.items():
        log.warn(f"Dropped {field} from {count} item(s), since their new audio makes it false; compute it anew.")
    _report_refit(refitted, request, work.folder)
    return dropped


def _new_audio(changes: Sequence[FieldChange], request: Request, target: SharSource) -> NewAudio | None:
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
    item: Item,
    position: int,
    changes: list[FieldChange],
    given: Timing,
    listed: bool,
    name: str,
    audio: NewAudio | None,
) -> EncodedItem:
    stored = {}
    try:
        if audio:
            gets_supervisions = any(one.field == SUPERVISIONS and one.has_value(position) for one in changes)
            item = audio.without_false_values(position, item, gets_supervisions)
        editor = CutEditor(manifests.editable(cut_in(item)), item.manifests, given)
        for change in changes:
            value = change.apply(position, item, editor, listed)
            if value and change.storage != "supervision":
                stored[change.field] = value
    except KaldiSharError as error:
        raise error.at(place(name, item.key)) from None
    return EncodedItem(item.key, stored, editor.cut)


def _write_shards(
    path: str, changes: list[FieldChange], target: SharSource, sizes: list[int], given: Timing, audio: NewAudio | None
) -> tuple[dict[str, str], int]:
    """The staged files by name, and how many cuts got another duration."""
    folders, all_cuts, fields, *_ = target.layout
    storages = {change.field: change.storage for change in changes if change.storage != "supervision"}
    # A field that is replaced whole is not read, so that writing it again also mends a damaged one.
    replaced = {change.field for change in changes if change.mode == "replace"}
    needed = {*(fields if audio else MAIN_FIELDS), *storages} - replaced
    all_here = all(field in fields and fields[field][0].path.startswith(folders[-1] + "/") for field in storages)
    moves: dict[str, str] = {}
    refitted = start = 0
    for shard, (cuts, size) in enumerate(zip(progress(all_cuts, len(sizes), "shards"), sizes, strict=True)):
        first, start = start, start + size
        is_there = all_here and all(shard < len(fields[field]) for field in storages)
        if is_there and not any(change.touches(first, start) for change in changes):
            continue
        is_listed = cuts.name == f"cuts{cuts.tag}.jsonl"  # Lhotse 2.0 reads these lazily, and sees only what they list.
        old = enumerate(good_items(target.read_shard(shard, needed), target.skips), first)
        edits: Iterable[tuple[int, Item, EncodedItem]] = (
            (at, item, _changed_item(item, at, changes, given, is_listed, target.name, audio)) for at, item in old
        )
        ready: dict[str, str] = {}
        read = (files[shard] for field, files in fields.items() if field in needed and shard < len(files))
        if "tar" in storages.values() and size <= _MOST_HELD and leaves_payloads_unread(read):
            edits = list(edits)
            ready = ready_shards.of_tar_fields([new for _, _, new in edits], storages, os.path.dirname(path))
        with shards.ShardEditor(path, cuts, storages, len(folders) == 1, ready) as editor:
            for position, item, new in edits:
                if editor.write(new, item.cut):
                    before, after = (timing.framed_duration(cut_in(one)) for one in (item, new))
                    refitted += bool(before) and after != before and not (audio and audio.is_changed(position))
        moves |= editor.moves()
    return moves, refitted


def storage_of(field: str, extension: str) -> str:
    if extension != "json":
        return "tar"
    return "supervision" if field in (*SUPERVISION_FIELDS, SUPERVISIONS) else "jsonl"
