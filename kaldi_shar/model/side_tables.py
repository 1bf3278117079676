"""Tables that describe the speakers or recordings of a set, and not its items: cmvn.scp, spk2NAME, stm and the like."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from kaldi_shar.errors import KaldiSharError
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import Supervision
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support import log

CMVN = "cmvn.scp"
FILE_NAMES = "reco2file_and_channel"  # What the scoring references call each recording.
SEGMENT_START = "segment_start"  # In a cut's `custom`: where in its recording it began.
SEGMENT_END = "segment_end"  # Likewise, in a cut that has no audio to tell its length.
SCORING = ("stm", "rttm", "ref.rttm", "glm")  # These are not keyed by their first word, so a row has a whole line.
_KEYED = re.compile(r"(spk|reco)2[\w-]{1,200}")


class SideRow(NamedTuple):
    """What a table says of one speaker or recording. An empty `key` is for a line that belongs to none.

    In cmvn.scp, `matrix` loads the statistics in Kaldi's binary form, and `text` is their rxfilename if they have one.
    """

    key: str
    text: bytes
    matrix: Callable[[], Buffer] | None = None


SideTables = dict[str, list[SideRow]]  # By the name of the file in a Kaldi data directory.


def is_side_table(name: str) -> bool:
    """Not spk2utt and spk2gender, which the items tell."""
    return name in (CMVN, *SCORING) or (bool(_KEYED.fullmatch(name)) and name not in ("spk2utt", "spk2gender"))


def is_by_speaker(name: str) -> bool:
    return name == CMVN or name.startswith("spk2")


def speakers_of(item: Item) -> list[str]:
    """An utterance without a speaker is its own."""
    if "speaker" in item.fields:
        return [str(item.payload("speaker").data)]
    supervisions: list[Supervision] = cut_in(item)["supervisions"] or [{}]
    return [item.key if one.get("speaker") is None else str(one["speaker"]) for one in supervisions]


def recording_of(item: Item) -> str:
    return CutEditor(item.cut, item.manifests).recording_id if item.cut else item.key


def without(tables: SideTables, names: Iterable[str], reason: str) -> SideTables:
    """Drop tables with a warning. `reason` follows "as"."""
    dropped = tables.keys() & names
    if told := sorted(dropped - {"reco2dur"}):  # The audio tells that one again.
        log.warn(f"Dropped {', '.join(told)}, as {reason}.")
    return {name: rows for name, rows in tables.items() if name not in dropped}


def cut_down(tables: SideTables, speakers: Collection[str], recordings: Collection[str]) -> SideTables:
    """The rows of these speakers and recordings."""
    kept = {}
    for name, rows in tables.items():
        keys = speakers if is_by_speaker(name) else recordings
        kept[name] = [row for row in rows if not row.key or row.key in keys]
    emptied = [name for name in tables if tables[name] and not kept[name]]
    return without(kept, emptied, "none of the speakers or recordings that it lists is left")


def recording_column(name: str) -> int:
    """Which word of a line in a scoring reference names the recording or its file."""
    return 1 if name.endswith("rttm") else 0


def with_prefixed_recordings(tables: SideTables, prefix: str) -> SideTables:
    """For recordings whose ids now start with `prefix`. References that go by FILE_NAMES stay as they are."""

    def renamed(name: str, row: SideRow) -> SideRow:
        if not row.key or is_by_speaker(name):
            return row
        if name not in SCORING or FILE_NAMES in tables:
            return row._replace(key=prefix + row.key)
        *before, rest = row.text.split(None, recording_column(name))
        return SideRow(prefix + row.key, b" ".join([*before, key_bytes(prefix) + rest]))

    return {name: [renamed(name, row) for row in rows] for name, rows in tables.items()}


def at_another_speed(tables: SideTables, prefix: str) -> SideTables:
    """For audio that plays faster or slower, and whose speakers start with `prefix`."""
    false = [name for name in tables if name == CMVN or not is_by_speaker(name)]
    tables = without(tables, false, "the speed has changed")
    return {name: [row._replace(key=prefix + row.key) for row in rows] for name, rows in tables.items()}


def merged(parts: Sequence[SideTables]) -> SideTables:
    """The tables that all the parts have, unless two parts disagree about a speaker or a recording."""
    tables: SideTables = {name: [] for part in parts for name in part}
    incomplete = [name for name in tables if not all(name in part for part in parts)]
    tables = without(tables, incomplete, "only some of the sources have such a table")
    for name in list(tables):
        try:
            tables[name] = _union(name, [part[name] for part in parts])
        except (_Conflict, KaldiSharError) as reason:
            tables = without(tables, [name], str(reason))
    return tables


class _Conflict(Exception):
    pass


def _union(name: str, parts: Sequence[list[SideRow]]) -> list[SideRow]:
    if all(part == parts[0] for part in parts):
        return parts[0]
    if name == "glm":
        raise _Conflict("the sources have different ones")
    found: dict[str | bytes, list[SideRow]] = {}
    for part in parts:
        groups: dict[str | bytes, list[SideRow]] = {}
        for row in part:
            groups.setdefault(row.key or row.text, []).append(row)
        for key, rows in groups.items():
            if not _agree(found.setdefault(key, rows), rows):
                raise _Conflict(f"the sources disagree about {rows[0].key}")
    rows = [row for group in found.values() for row in group]
    return sorted(rows, key=scoring_order) if name == "stm" else rows


def _agree(one: list[SideRow], other: list[SideRow]) -> bool:
    first, second = one[0], other[0]
    if one is other or not first.key:
        return True
    if first.matrix and second.matrix and not (first.text and first.text == second.text):
        return first.matrix() == second.matrix()
    return [row.text for row in one] == [row.text for row in other]


def scoring_order(row: SideRow) -> list[bytes]:
    """sclite wants the comments first, and then the lines by file and channel."""
    return [] if row.text.startswith(b";;") else row.text.split()[:2]
