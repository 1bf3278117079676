"""From a row to its item."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Field, Timing, ValueRecord
from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.columns import OWN_COLUMN
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.edits.with_cut import attach_payload
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import MOST_SECONDS, SUPERVISIONS
from kaldi_shar.model.side_tables import SEGMENT_START


class CutNotes(NamedTuple):
    """What a row's cut has beyond its audio and labels: where a piece came from, and any timed supervisions."""

    recording_id: str | None = None
    segment_start: float | None = None
    channel: int | None = None
    supervisions: object = None

    def as_text(self) -> str:
        return jsontext.dumps({name: value for name, value in self._asdict().items() if value is not None}).decode()

    @classmethod
    def from_text(cls, text: object) -> CutNotes:
        if not isinstance(text, str) or text == "{}":
            return cls()
        found = jsontext.loads(text.encode())
        notes = cls(*map(found.get, cls._fields)) if isinstance(found, dict) else None
        if notes is None or not all(map(isinstance, notes, (str | None, int | float | None, int | None))):
            raise DataError(f"its {OWN_COLUMN} is not as it was written; restore the line")
        if not 0 <= (notes.segment_start or 0) < MOST_SECONDS or (notes.channel or 0) < 0:
            raise DataError(f"its {OWN_COLUMN} has a start or a channel out of range; restore the line")
        return notes


def row_item(
    key: str,
    audio: Field | None,
    labels: Mapping[str, str],
    values: Mapping[str, object],
    fields: Collection[str] | None,
    origin: str,
    duration: float | None = None,
    notes: CutNotes = CutNotes(),  # noqa: B008 - a tuple cannot change
) -> Item:
    """The item of one row, from its `Columns.labels` and `Columns.values`.

    `audio` is an audio file's record, or a DEFERRED one with its `info`. Give None where `fields` leaves the recording
    out; the cut then has the `duration` that the row states. Otherwise its length comes from the audio.
    """
    cut, records = manifests.new_cut(key), dict[str, Field]()
    cut["channel"] = notes.channel or 0
    editor = CutEditor(cut, recording_id=notes.recording_id)
    if audio is None:
        cut["duration"] = duration or 0
    else:
        attach_payload(editor, "recording", audio, Timing())
        records["recording"] = audio
    if notes.segment_start is not None:
        manifests.set_entry(cut, SEGMENT_START, notes.segment_start)
    if notes.supervisions is not None:
        editor.supervise(SUPERVISIONS, notes.supervisions)
    for field, text in labels.items():
        editor.supervise(field, text)
    for field, value in values.items():
        if fields is None or field in fields:
            records[field] = ValueRecord(key, value, origin)
    return Item(key, records, cut, origin=origin)
