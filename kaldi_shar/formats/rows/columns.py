"""Which column of a manifest, a Parquet file or a JSON member holds the key, the audio, the text and so on."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.names import IsTaken, unescaped
from kaldi_shar.formats.rows.looks import plain_name
from kaldi_shar.model import manifests
from kaldi_shar.model.manifests import SUPERVISION_FIELDS
from kaldi_shar.model.usual_names import USUAL_NAMES
from kaldi_shar.support import advice, log

Cells = Mapping[str, object]

ROLES = ("key", "audio", *SUPERVISION_FIELDS, "duration")
TIME_ROLES = ("start", "end")  # Only where a row may name a piece of its audio. Elsewhere they are ordinary columns.
NONE = "none"  # As an option's value: no column has that role.
OWN_COLUMN = "kaldi_shar"  # Marks the JSON lines that we wrote, and holds their CutNotes as JSON text.
SURVEYED = 200  # The rows from which guesses are made, and against which they are checked.


class OwnColumns(NamedTuple):
    """The columns of a format as we write it: that of each role, and the names that a field cannot have there."""

    roles: Mapping[str, str]
    is_taken: IsTaken


def is_usual(column: str, role: str) -> bool:
    return plain_name(column) in USUAL_NAMES[role]


class Columns:
    """The roles of a table's columns. Every column without a role becomes a field.

    Args:
        names: The columns that were found.
        given: The user's options, of which those that are named after a role count here.
        origin: The file, for messages.
        roles: The roles to look for.
        known: Columns whose role the format knows, as by their type. They win over the usual names.
        own: The format's columns, if we wrote the table. Nothing is then guessed, and nothing tidied.

    Attributes:
        roles: The column of each role that has one. `a.b` stands for the entry b of the JSON in column a.
        fields: The field that each other column becomes.
        is_ours: Whether we wrote the table, so that its keys and audio are taken as they are and nothing is doubted.
            The rows of 0.2.0 are ours too, but have no `own` columns, so theirs are found by the usual names.
    """

    def __init__(
        self,
        names: Iterable[str],
        given: Mapping[str, str],
        origin: str,
        roles: Collection[str] = ROLES,
        known: Mapping[str, str] | None = None,
        own: OwnColumns | None = None,
    ) -> None:
        self.origin, self.given, self.own = origin, given, own
        self.is_ours = own is not None
        self._wanted = [role for role in roles if given.get(role) != NONE]
        self._names = dict.fromkeys(names)
        self.roles = {role: column for role, column in (known or {}).items() if role in self._wanted}
        self.roles |= {role: self._find(role, given[role]) for role in self._wanted if role in given}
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
        raise UsageError(f"{self.origin} has no column {asked} for the {role}; {self._listing()}")

    def _listing(self) -> str:
        return f"its columns are {log.examples(self._names, len(self._names), 40) or 'none'}"

    def _assign(self, names: list[str]) -> None:
        free = [name for name in names if name not in self.roles.values()]
        spelling = {name if self.own else plain_name(name): name for name in reversed(free)}
        for role in self._wanted:
            choices = [self.own.roles.get(role)] if self.own else USUAL_NAMES[role]
            usual = [spelling[name] for name in choices if name in spelling]
            if usual and role not in self.roles:
                self.roles[role] = usual[0]
        for name in names:
            is_mark = name == OWN_COLUMN and self.own and self.own.is_taken(name)
            if name not in self.roles.values() and not is_mark:
                self.fields[name] = self._field_name(name)

    def _field_name(self, column: str) -> str:
        """A name that every format can store and `where=` can spell. One with another meaning ends in `_column`."""
        taken = self.fields.values()
        if self.own and manifests.is_free_name(name := unescaped(column, self.own.is_taken)) and name not in taken:
            return name
        name = column if column.isidentifier() else re.sub(r"\W+", "_", plain_name(column)).strip("_")
        name = name[:50] or "unnamed"
        while not manifests.is_free_name(name) or name in ("key", "cut") or name in taken:
            name += "_column"
        return name

    def add(self, names: Iterable[str]) -> None:
        """Take in the columns of a later row, in a format whose rows need not all have the same."""
        new = [name for name in names if name not in self._names]
        if new:
            self._names |= dict.fromkeys(new)
            self._assign(new)

    def is_settled(self, role: str) -> bool:
        """Whether the user or the format has said which column has the role, or that none has."""
        return self.is_ours or role in self.given

    def refusal(self, doubt: str, remedy: str) -> UsageError:
        return UsageError(f"{self.origin}: {doubt}; {self._listing()}. {remedy}")

    def require(self, role: str) -> None:
        if role not in self.roles:
            remedy = f"Name it with {advice.options(**{role: 'COLUMN'})}"
            raise self.refusal(f"cannot tell which column holds the {role}", remedy)

    def report(self) -> None:
        """Log what was matched, and the option to give if no transcript was."""
        matched = ", ".join(f"{role}={self.roles[role]}" for role in self._wanted if role in self.roles)
        others, hint = log.examples(self.fields.values(), len(self.fields), 40), ""
        if others and "text" not in self.roles and not self.is_settled("text"):
            hint = f" If one is the transcript, name it with {advice.options(text='COLUMN')}."
        log.info(f"Columns of {self.origin}: {matched}" + (f"; other fields: {others}." if others else ".") + hint)

    def get(self, row: Cells, role: str) -> object:
        """A row's value for a role, or None."""
        column = self.roles.get(role)
        return None if column is None else self.cell(row, column)

    def cell(self, row: Cells, column: str) -> object:
        """A row's value in a column, or in the entry b of the JSON in column a, for `a.b`."""
        if column in self._names:
            return row.get(column)
        outer, *steps = column.split(".")
        value = row.get(outer)
        if isinstance(value, str | bytes) and value:
            value = jsontext.loads(value.encode() if isinstance(value, str) else value)
        return manifests.nested(value, steps)

    def text(self, row: Cells, role: str) -> str | None:
        """As `get`, as text. Unless we wrote it, it is trimmed, and only a transcript may then be blank."""
        value = self.get(row, role)
        if isinstance(value, dict | list | bytes):
            remedy = f"name another with {advice.options(**{role: 'COLUMN'})}" if role != "gender" else "rename it"
            raise DataError(f"the column {self.roles[role]} holds a {type(value).__name__}, not text; {remedy}")
        if value is None or self.own:
            return None if value is None else str(value)
        text = str(value).strip(" \t\r\n")
        return text if text or role == "text" else None

    def key(self, row: Cells) -> str | None:
        """Unless we wrote the table, whitespace becomes `_`, since a key in a Kaldi table or a key list has none."""
        key = self.text(row, "key")
        return key if self.is_ours or not key else "_".join(key.split())

    def labels(self, row: Cells) -> dict[str, str]:
        """What belongs in the supervision: text, speaker, language and gender."""
        found = {role: self.text(row, role) for role in SUPERVISION_FIELDS if role in self.roles}
        return {role: text for role, text in found.items() if text is not None}

    def values(self, row: Cells) -> dict[str, object]:
        """The other columns that have a value, by their fields' names."""
        return {field: row[name] for name, field in self.fields.items() if row.get(name) is not None}

    def other_columns(self, rows: Sequence[Cells]) -> dict[str, list[object]]:
        """What these rows have in each column that has no role, and as `a.b` in the objects that it holds."""
        found = {name: [row.get(name) for row in rows] for name in self.fields}
        for name, cells in list(found.items()):
            entries = dict.fromkeys(entry for cell in cells if isinstance(cell, dict) for entry in cell)
            for entry in (entry for entry in islice(entries, SURVEYED) if f"{name}.{entry}" not in self.roles.values()):
                found[f"{name}.{entry}"] = [manifests.nested(cell, [entry]) for cell in cells]
        return found
