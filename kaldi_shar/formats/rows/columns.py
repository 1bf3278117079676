"""Which column of a manifest, a Parquet file or a JSON member holds the key, the audio, the text and so on."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Field, Timing, ValueRecord
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.edits.with_cut import attach_payload
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS
from kaldi_shar.model.usual_names import USUAL_NAMES
from kaldi_shar.support import log

Cells = Mapping[str, object]

ROLES = ("key", "audio", *SUPERVISION_FIELDS, "duration")
TIME_ROLES = ("start", "end")  # Only where a row may name a piece of its audio. Elsewhere they are ordinary columns.


def plain_name(column: str) -> str:
    """A heading as it is compared: `Speaker ID` is `speaker_id`."""
    return re.sub(r"[\s-]+", "_", column.strip()).lower()


def is_usual(column: str, role: str) -> bool:
    return plain_name(column) in USUAL_NAMES[role]


class Columns:
    """The roles of a table's columns. Every column without a role becomes a field.

    Args:
        names: The columns that were found.
        given: The user's options, of which `key=`, `audio=`, `text=`, `speaker=` and `language=` count here.
        origin: The file, for messages.
        roles: The roles to look for.
        known: Columns whose role the format knows, as by their type. They win over the usual names.

    Attributes:
        roles: The column of each role that has one. `a.b` stands for the entry b of the JSON in column a.
        fields: The field that each other column becomes.
    """

    def __init__(
        self,
        names: Iterable[str],
        given: Mapping[str, str],
        origin: str,
        roles: Collection[str] = ROLES,
        known: Mapping[str, str] | None = None,
    ) -> None:
        self.origin = origin
        self._wanted = roles
        self._names = dict.fromkeys(names)
        self.roles = dict(known or {})
        self.roles |= {role: self._find(role, given[role]) for role in roles if role in given}
        self.fields: dict[str, str] = {}
        self._assign(list(self._names))

    def _find(self, role: str, asked: str) -> str:
        """The column that an option names, in the table's own spelling."""
        if asked in self._names:
            return asked
        spelling = {plain_name(name): name for name in self._names}
        outer, dot, inner = asked.partition(".")
        if plain_name(asked) in spelling:
            return spelling[plain_name(asked)]
        if dot and plain_name(outer) in spelling:
            return f"{spelling[plain_name(outer)]}.{inner}"
        raise UsageError(f"{self.origin} has no column {asked} for {role}=; {self._listing()}")

    def _listing(self) -> str:
        return f"its columns are {log.examples(self._names, len(self._names), 40) or 'none'}"

    def _assign(self, names: list[str]) -> None:
        spelling = {plain_name(name): name for name in reversed(names) if name not in self.roles.values()}
        for role in self._wanted:
            usual = [spelling[name] for name in USUAL_NAMES[role] if name in spelling]
            if usual and role not in self.roles:
                self.roles[role] = usual[0]
        for name in names:
            if name not in self.roles.values():
                self.fields[name] = _field_name(name, self.fields.values())

    def add(self, names: Iterable[str]) -> None:
        """Take in the columns of a later row, in a format whose rows need not all have the same."""
        new = [name for name in names if name not in self._names]
        if new:
            self._names |= dict.fromkeys(new)
            self._assign(new)

    def require(self, role: str) -> None:
        if role not in self.roles:
            raise UsageError(
                f"cannot tell which column of {self.origin} holds the {role}; {self._listing()}. "
                f"Name it with {role}=COLUMN, or with the flag --{role}=COLUMN"
            )

    def report(self) -> None:
        """Log what was matched, and the option to give if no transcript was."""
        matched = ", ".join(f"{role}={self.roles[role]}" for role in self._wanted if role in self.roles)
        others = log.examples(self.fields.values(), len(self.fields), 40)
        hint = " If one is the transcript, name it with text=COLUMN." if others and "text" not in self.roles else ""
        log.info(f"Columns of {self.origin}: {matched}" + (f"; other fields: {others}." if others else ".") + hint)

    def get(self, row: Cells, role: str) -> Any:
        """A row's value for a role, or None."""
        column = self.roles.get(role)
        if column is None or column in self._names:
            return None if column is None else row.get(column)
        outer, *steps = column.split(".")
        value = row.get(outer)
        if isinstance(value, str | bytes) and value:
            value = jsontext.loads(value.encode() if isinstance(value, str) else value)
        return manifests.nested(value, steps)

    def text(self, row: Cells, role: str) -> str | None:
        """As `get`, as text with no whitespace at its ends. Of the blank values, only a transcript is kept."""
        value = self.get(row, role)
        if isinstance(value, dict | list | bytes):
            found = type(value).__name__
            raise DataError(f"the column {self.roles[role]} holds a {found}, not text; name another with {role}=")
        text = None if value is None else str(value).strip(" \t\r\n")
        return text if text or role == "text" else None

    def labels(self, row: Cells) -> dict[str, str]:
        """What belongs in the supervision: text, speaker, language and gender."""
        found = {role: self.text(row, role) for role in SUPERVISION_FIELDS if role in self.roles}
        return {role: text for role, text in found.items() if text is not None}

    def values(self, row: Cells) -> dict[str, Any]:
        """The other columns that have a value, by their fields' names."""
        return {field: row[name] for name, field in self.fields.items() if row.get(name) is not None}


def _field_name(column: str, taken: Collection[str]) -> str:
    """A name that every format can store and `where=` can spell. One that means something else ends in `_column`."""
    name = re.sub(r"\W+", "_", plain_name(column)).strip("_")[:50] if not column.isidentifier() else column[:50]
    name = name or "unnamed"
    while not manifests.is_free_name(name) or name in ("key", "cut") or name in taken:
        name += "_column"
    return name


def row_item(
    key: str,
    audio: Field | None,
    labels: Mapping[str, str],
    values: Mapping[str, object],
    fields: Collection[str] | None,
    origin: str,
    duration: float | None = None,
    recording_id: str | None = None,
) -> Item:
    """The item of one row, from its `Columns.labels` and `Columns.values`.

    `audio` is an audio file's record, or a DEFERRED one with its `info`. Give None where `fields` leaves the recording
    out; the cut then has the `duration` that the row states. Otherwise its length comes from the audio.
    """
    cut, records = manifests.new_cut(key), dict[str, Field]()
    editor = CutEditor(cut, recording_id=recording_id)
    if audio is None:
        cut["duration"] = duration or 0
    else:
        attach_payload(editor, "recording", audio, Timing())
        records["recording"] = audio
    for field, text in labels.items():
        editor.supervise(field, text)
    for field, value in values.items():
        if fields is None or field in fields:
            records[field] = ValueRecord(key, value, origin)
    return Item(key, records, cut, origin=origin)
