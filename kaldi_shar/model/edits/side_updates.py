"""What appending and removing items do to a set's side tables."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kaldi_shar.codecs.arrays import DOUBLE_MATRIX
from kaldi_shar.codecs.record import KALDI_BINARY, StoredRecord, ValueRecord
from kaldi_shar.errors import UsageError
from kaldi_shar.model import manifests, side_tables
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.side_tables import CMVN, SCORING, SEGMENT_START, SideRow, SideTables
from kaldi_shar.streams.lines import key_text


class _Stretch(NamedTuple):
    """Where an item lies in its recording, and who speaks there."""

    start: float
    end: float
    speakers: Collection[str]


def _stretches(items: Iterable[Item]) -> dict[str, list[_Stretch]]:
    found: dict[str, list[_Stretch]] = {}
    for item in items:
        cut = cut_in(item)
        start = manifests.seconds_in(cut, SEGMENT_START) or 0
        stretch = _Stretch(start, start + (cut["duration"] or math.inf), side_tables.speakers_of(item))
        found.setdefault(side_tables.recording_of(item), []).append(stretch)
    return found


def _speaker_and_middle(name: str, row: SideRow) -> tuple[str, float]:
    """Of a line in a scoring reference. The time is NaN if it has none."""
    words, is_stm = [*key_text(row.text).split(), *[""] * 8], name == "stm"
    try:
        start, other = float(words[3]), float(words[4])
    except ValueError:
        start = other = math.nan
    return (words[2], (start + other) / 2) if is_stm else (words[7], start + other / 2)


def without_items(tables: SideTables, items: Sequence[Item], staying: Collection[str]) -> SideTables:
    """Without the lines of scoring references that are about these items. `staying` are the speakers of the rest."""
    stretches = _stretches(items)
    gone = {speaker for item in items for speaker in side_tables.speakers_of(item)}.difference(staying)

    def goes(name: str, row: SideRow) -> bool:
        speaker, middle = _speaker_and_middle(name, row)
        within = (one for one in stretches.get(row.key, ()) if one.start <= middle <= one.end)
        return speaker in gone or any(speaker in one.speakers or speaker not in staying for one in within)

    timed = {name: [row for row in tables[name] if not goes(name, row)] for name in tables if _is_timed(name)}
    return tables | timed


def _is_timed(name: str) -> bool:
    return name in SCORING and name != "glm"


def with_items(own: SideTables, offered: SideTables, items: Iterable[Item], has_removed: bool) -> SideTables:
    """A set's tables with what another's say of the items that are appended from it."""
    frames, stretches = Counter[str](), dict[str, list[_Stretch]]()
    for item in items if offered else ():
        for recording, more in _stretches([item]).items():
            stretches.setdefault(recording, []).extend(more)
        features = item.manifest("features")
        frames[side_tables.speakers_of(item)[0]] += features["num_frames"] if features else 0
    tables = dict(own)
    for name, rows in offered.items():
        old = own.get(name, [])
        if name == "glm":
            tables[name] = old or rows
        elif _is_timed(name):
            tables[name] = _with_lines(name, old, rows, stretches, has_removed)
        else:
            wanted = frames if side_tables.is_by_speaker(name) else stretches
            tables[name] = _with_rows(name, old, [row for row in rows if row.key in wanted], frames)
    return tables


def _with_lines(
    name: str, old: list[SideRow], rows: list[SideRow], stretches: dict[str, list[_Stretch]], has_removed: bool
) -> list[SideRow]:
    """A new recording brings all its lines, unless some may be of items that were removed."""
    recordings, texts = {row.key for row in old}, {row.text for row in old}

    def comes(row: SideRow) -> bool:
        if not row.key:
            return row.text.startswith(b";;")
        middle = _speaker_and_middle(name, row)[1]
        is_new = row.key in stretches and row.key not in recordings and not has_removed
        return is_new or any(one.start <= middle <= one.end for one in stretches.get(row.key, ()))

    both = old + [row for row in rows if row.text not in texts and comes(row)]
    return sorted(both, key=side_tables.scoring_order) if name == "stm" else both


def _with_rows(name: str, old: list[SideRow], rows: list[SideRow], frames: Counter[str]) -> list[SideRow]:
    found = {row.key: row for row in old}
    for row in rows:
        earlier = found.setdefault(row.key, row)
        if name == CMVN and earlier is not row:
            found[row.key] = _with_statistics(earlier, row, frames[row.key])
        elif earlier.text != row.text:
            raise UsageError(
                f"the source's {name} disagrees with the set's about {row.key}; make its line the same, or delete it"
            )
    return [found[key] for key in sorted(found)]


def _with_statistics(old: SideRow, new: SideRow, frames: int) -> SideRow:
    """Statistics of just the new frames are added. Any others already cover more of the speaker, and take over."""
    before, more = (
        DOUBLE_MATRIX.decode(StoredRecord(row.key, "kaldi", row.matrix(), CMVN)) for row in (old, new) if row.matrix
    )
    if more.shape != before.shape or more[0, -1] != frames:
        return new
    total = DOUBLE_MATRIX.convert(ValueRecord(old.key, before + more, CMVN), KALDI_BINARY).joined()
    return SideRow(old.key, b"", lambda: total)
