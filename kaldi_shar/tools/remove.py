"""Choosing the items to erase from a set: the work of shar-remove."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

from kaldi_shar.codecs.record import ValueRecord
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.formats.shar.upkeep import erasing, remove
from kaldi_shar.formats.shar.write.work import Work, changing, locked
from kaldi_shar.model.edits.changed_cut import original_name
from kaldi_shar.sets.named_values import NameCheck, Row, fields_for
from kaldi_shar.sets.queries import Conditions
from kaldi_shar.sets.row_runs import RunReader
from kaldi_shar.sets.source import Fault, NotSaved, SavedColumns, Source, good_items
from kaldi_shar.sets.views.base import Selection
from kaldi_shar.streams.lines import read_key_list
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers

_WHOLE_SPEED = re.compile(r"sp([2-9]|10)-(.*)", re.S)  # This may also be the key of a speaker such as sp2.


class Removal(NamedTuple):
    """What goes. `copies` counts the items that go only because they are others at another speed."""

    keys: Sequence[str] = ()
    copies: int = 0
    seconds: float = 0
    speakers: Sequence[str] = ()


def _as(row: Row, key: str, speaker: str | None) -> Row:
    label = {"speaker": ValueRecord(key, speaker, "")} if speaker else {}
    return Row(row.item._replace(key=key, fields={**row.item.fields, **label}))


def _verdict(conditions: Conditions, row: Row) -> str:
    """Gives "yes" if the item matches, "as original" if it does only without its marks of speed, and else nothing."""
    if conditions.hold(row):
        return "yes"
    key, cut = row.item.key, row.item.cut
    if cut and len(cut["supervisions"]) > 1 and "speaker" in conditions.names and "speakers" not in conditions.names:
        for speaker in row.speakers():
            if conditions.hold(_as(row, key, speaker)):
                raise UsageError(
                    f"{speaker} speaks here among others, so the item has no one speaker; to erase such items too, "
                    f"write {speaker!r} in speakers, and to keep them, add: and len(speakers) == 1"
                )
    if (original := original_name(key)) != key:
        own = row.value("speaker")
        if conditions.hold(_as(row, original, None if own is None else original_name(str(own)))):
            return "as original"
    return ""


def _verdict_with_key(conditions: Conditions, row: Row) -> tuple[str, str]:
    return row.item.key, _verdict(conditions, row)


def _verdicts_of_rows(outcomes: list[tuple[str, str] | Fault]) -> list[tuple[str, str] | Fault]:
    return [one for one in outcomes if isinstance(one, Fault) or one[1]]


def _verdicts_of_columns(conditions: Conditions, columns: SavedColumns) -> list[tuple[str, str] | Fault]:
    """Copies at other speeds and items with several speakers need a second look, which takes their rows."""
    keys = cast(Sequence[str], columns.get("key"))
    speaker_lists = zip(columns.get("speaker"), columns.implied("all_speakers"), strict=True)
    if keys != list(map(original_name, keys)) or any(one is None and every for one, every in speaker_lists):
        raise NotSaved
    return [(keys[at], "yes") for at in conditions.over_columns()(columns)]


def _verdicts(conditions: Conditions, source: Source) -> Iterator[tuple[str, str]]:
    fields = fields_for(source, [*conditions.names, "speaker"], conditions.tested)
    reader = RunReader(
        partial(_verdict_with_key, conditions), _verdicts_of_rows, partial(_verdicts_of_columns, conditions)
    )
    with closing(reader.read_by_position(source, fields, Workers())) as runs:
        for verdict in chain.from_iterable(runs):
            if isinstance(verdict, Fault):
                raise verdict
            yield verdict


def _matching(source: SharSource, where: Sequence[str], among: Collection[str] | None) -> list[str]:
    conditions = Conditions(where)
    NameCheck(source, conditions.names, conditions.tested).look_ahead()
    found = dict(_verdicts(conditions, source if among is None else Selection(source, partial(_positions_of, among))))
    keys = []
    for key, verdict in found.items():
        original = original_name(key)
        if original == key or source.position(original) is None or (among is not None and original not in among):
            keys.append(key)
        elif verdict == "yes" and original not in found:
            raise UsageError(
                f"{key} matches and its original {original} does not, but an item is erased at all its speeds; "
                "choose among the originals, as by adding: and not matches(key, 'sp[0-9][.]')"
            )
        elif verdict == "yes":
            keys.append(key)
    return keys


def _positions_of(keys: Collection[str], source: Source) -> list[int]:
    return sorted(position for position in map(source.position, keys) if position is not None)


def _seconds(source: Source, key: str) -> float:
    return Row(item).seconds() if (item := source.find(key, ())) else 0


def _at_all_speeds(source: SharSource, keys: Iterable[str]) -> dict[str, int]:
    """The position of each item that is one of these at any speed."""
    originals, found = set(map(original_name, keys)), {}
    for key, position in source.sorted_keys():
        if original_name(key) in originals:
            found[key] = position
        elif key.startswith("sp") and (copy := _WHOLE_SPEED.fullmatch(key)) and copy[2] in originals:
            seconds = _seconds(source, copy[2])
            if seconds and math.isclose(_seconds(source, key) * int(copy[1]), seconds, abs_tol=0.01):
                found[key] = position
    return found


def _listed(source: SharSource, listed: Collection[str], gone: Collection[str], name: str) -> bool:
    """Whether any key of the list is known to the set. The others are named."""
    removed, originals = RemovedKeys.of(source.folders[0]), set(map(original_name, gone))
    unknown = [
        key
        for key in listed
        if source.position(key) is None and key not in removed and original_name(key) not in originals
    ]
    if unknown and len(unknown) < len(listed):
        log.warn(f"{len(unknown)} keys of {name} were never in the set: {log.examples(unknown, len(unknown))}")
    return len(unknown) < len(listed)


def _described(source: SharSource, gone: dict[str, int], named: Collection[str]) -> Removal:
    keys, seconds, speakers = [], [], set()
    for item in good_items(source.read(sorted(gone.values()), ["speaker"]), source.skips):
        row = Row(item)
        keys.append(item.key)
        seconds.append(row.listed_duration() or 0)
        speakers.update(row.speakers())
    return Removal(keys, sum(key not in named for key in keys), math.fsum(seconds), sorted(speakers))


def _bring_in_line(works: Sequence[Work]) -> Iterator[bool]:
    for work in works[1:]:
        if done := remove.from_added_folder(work, works[0].folder):
            log.info(f"Nothing is left in {work.folder} of the items that were removed from {works[0].folder}.")
        yield done


def _open_works(folders: Sequence[str], stack: ExitStack) -> list[Work]:
    for folder in sorted(set(folders), key=os.path.realpath):  # In one order, so that no two wait for each other.
        stack.enter_context(locked(folder))
    works = [stack.enter_context(changing(folder)) for folder in dict.fromkeys(folders)]
    for work in works:
        erasing.refuse_running(work)
    for work in works[1:]:
        remove.check_belongs(work.folder, works[0].folder)
    return works


def remove_items(name: str, keys: str, where: Sequence[str], dry_run: bool) -> Removal:
    """Erase the items that are listed in the file `keys` and match `where`. With neither, only added folders change."""
    folders = layout.local_folders(name, "shar-remove")
    if not (keys or where or len(folders) > 1):
        raise UsageError("say which items are to go, with --keys or --where")
    listed = read_key_list(keys) if keys else None
    layout.read_layout(folders)  # This refuses what is no set, before anything is made in it.
    # A run that was killed may have left only its last steps.
    has_finished = any(os.path.exists(f"{folder}/{layout.JOURNAL}") for folder in folders)
    with ExitStack() as stack:
        works = [] if dry_run else _open_works(folders, stack)
        has_finished |= any(list(_bring_in_line(works)))
        if not (keys or where):
            return Removal()
        source = SharSource(layout.read_layout(folders), corrected=True)
        for field in source.layout.fields:
            source.layout.files_of(field)
        named = _matching(source, where, listed) if where else list(listed or ())
        gone = _at_all_speeds(source, named)
        is_known = listed is not None and _listed(source, listed, gone, keys) and not where
        if not (gone or is_known or has_finished):
            raise UsageError(f"no item of {source.name} matches, so nothing was removed; check with shar-list")
        if gone and len(gone) == source.count():
            raise UsageError(f"all {len(gone)} items of {source.name} would go; to delete a set, delete its folder")
        removal = _described(source, gone, set(named))
        if gone and not dry_run:
            remove.from_set(works[0], gone)
            list(_bring_in_line(works))
        return removal
