"""From the rows of a manifest file to utterances: their keys, audio files, times and fields."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.names import TidiedNames
from kaldi_shar.formats.paths import key_from_stem
from kaldi_shar.formats.rows import doubts
from kaldi_shar.formats.rows.channels import ChannelColumn
from kaldi_shar.formats.rows.columns import OWN_COLUMN, ROLES, SURVEYED, TIME_ROLES, Cells, Columns, is_usual
from kaldi_shar.formats.rows.looks import filled, names_audio, plain_name
from kaldi_shar.formats.rows.manifest import nested_audio
from kaldi_shar.formats.rows.manifest.audio_paths import AudioHome, find_home, tidied
from kaldi_shar.formats.rows.manifest.cells import NumberColumns, doubtful_mark
from kaldi_shar.formats.rows.manifest.path_columns import PATH_COLUMNS, check_path_labels, path_columns
from kaldi_shar.formats.rows.manifest.reading import Rows
from kaldi_shar.formats.rows.manifest.sheets import Sheet
from kaldi_shar.formats.rows.manifest.source import AudioListing, AudioRow, SheetFacts
from kaldi_shar.formats.rows.manifest.times import Times
from kaldi_shar.formats.rows.own_columns import AUDIO_FOLDER, is_unmarked_export
from kaldi_shar.model.segments import key_of_piece
from kaldi_shar.support import advice, log
from kaldi_shar.support.skips import Skips

AddRow = Callable[[str, AudioRow, bool], None]  # As `AudioRows.add_row`.


class NoAudioColumn(UsageError):
    """No column of a table names audio files, so it may be about something else."""


class ManifestFile:
    """One file of rows. Making it matches the columns and checks that against the first rows. `add_to` reads the rest.

    Args:
        folder: Where the file lies, or "" for a stream.
        below: For the metadata of a folder of audio, the top of that folder. Its rows are whole files, as `datasets`
            reads them, unless an option names their times.
    """

    def __init__(
        self, rows: Rows, name: str, folder: str, given: Mapping[str, str], skips: Skips, below: str | None = None
    ) -> None:
        self._name, self._skips, self._below = name, skips, below
        self._names = TidiedNames()
        sheet = rows if isinstance(rows, Sheet) else None
        objects = self._objects(rows)
        top = list(islice(objects, SURVEYED))
        if not top:
            raise DataError(f"{name} has no rows that can be used; check the file")
        is_ours = not sheet and {OWN_COLUMN, "file_name"} <= top[0][1].keys()
        if nesting := not is_ours and nested_audio.nesting_column([row for _, row in top], given):
            given = nested_audio.spread_options(given, nesting)
            objects = ((where, nested_audio.spread(row, nesting)) for where, row in chain(top, objects))
            top = list(islice(objects, SURVEYED))
        self._rows = chain(top, objects)
        first_rows = [row for _, row in top]
        names = sheet.header if sheet else list({name: None for row in first_rows for name in row})
        self._header = names if sheet else []
        self.columns = self._matched(names, first_rows[0], given, is_ours)
        self.columns.is_ours |= not sheet and is_unmarked_export(first_rows[0])
        self._home = self._find_audio(first_rows, folder)
        has_header = not sheet or sheet.has_header
        doubts.check_transcript(self.columns, first_rows, has_header)
        numeric = [*self.columns.fields, *(self.columns.roles.get(role, "") for role in ("duration", *TIME_ROLES))]
        mark = doubtful_mark(
            (row.get(name) for row in first_rows for name in numeric), sheet.delimiter if sheet else ""
        )
        self._facts = SheetFacts(
            Times(self.columns, first_rows, mark, has_header),
            ChannelColumn(self.columns),
            NumberColumns(mark) if sheet else None,
            self._when_missing(),
        )

    def _objects(self, rows: Rows) -> Iterator[tuple[str, Cells]]:
        dropped = 0
        for where, row in rows:
            if not isinstance(row, dict):
                self._skips.add(DataError(f"{self._name}, {where}: this is not a JSON object; mend or remove it"))
            elif row.pop("_skipme", None) in (None, False, "", "0"):
                yield where, row
            else:
                dropped += 1
        if dropped:
            log.info(f"Left out {dropped} row(s) of {self._name} that are marked _skipme.")

    def _matched(self, names: list[str], first: Cells, given: Mapping[str, str], is_ours: bool) -> Columns:
        asked = {given[role] for role in ROLES if role in given and role != "audio"}
        self._from_path = asked.intersection(PATH_COLUMNS).difference(map(plain_name, names))
        roles = [*ROLES, *(role for role in TIME_ROLES if role in given or not self._below)]
        known = {} if is_ours or "audio" in given else _audio_column(names, first)
        names = [*names, *sorted(self._from_path)]
        return Columns(names, given, self._name, roles, known, AUDIO_FOLDER if is_ours else None)

    def _find_audio(self, rows: Sequence[Cells], folder: str) -> AudioHome:
        """With no column for the audio, the ids may name the files, as in LJSpeech."""
        columns = self.columns
        is_guess, remedy = "audio" not in columns.roles, f"Name it with {advice.options(audio='COLUMN')}"
        if is_guess:
            ids = [columns.roles.get("key"), *(name for name in columns.fields if is_usual(name, "key"))]
            column = next((name for name in ids if name and name not in self._from_path), None)
            if column is None:
                raise NoAudioColumn(str(columns.refusal("cannot tell which column holds the audio", remedy)))
            columns.roles["audio"] = column
            columns.fields.pop(column, None)
        cells = filled(columns.get(row, "audio") for row in rows)
        paths = [tidied(str(cell[0] if cell and isinstance(cell, list) else cell)) for cell in cells]
        home = find_home(self._name, paths, folder, columns.given.get("root"), tries_here=not self._below)
        if is_guess and not home.is_found:
            remedy += "" if self._below else f", or the folder of the files with {advice.options(root='DIR')}"
            doubt = f"no column names audio files, and none in {home.places} is named after its {column}"
            raise NoAudioColumn(str(columns.refusal(doubt, remedy)))
        return home

    def _when_missing(self) -> str:
        looked = f"relative paths were looked for in {self._home.places}"
        if self._below:
            return f"{looked}, so restore it, or mend the row"
        return f"{looked}, so restore it, or say where they start with {advice.options(root='DIR')}"

    def _written_paths(self, row: Cells) -> list[str]:
        cell = self.columns.get(row, "audio")
        several = cell if isinstance(cell, list) and all(isinstance(one, str) for one in cell) else None
        written = [self.columns.text(row, "audio") or ""] if several is None else several
        if not written or not all(written):
            raise DataError(f"the column {self.columns.roles['audio']} names no audio file; mend or remove the row")
        return written if self.columns.own else [tidied(path) for path in written]

    def _utterance(self, origin: str, row: Cells, sheet: int) -> tuple[str, AudioRow]:
        columns, facts = self.columns, self._facts
        if not facts.numbers:
            columns.add(row)
        elif (column := columns.roles.get("text")) in self._header and column not in row:
            doubts.check_row_is_whole(columns, row)
        written = self._written_paths(row)
        paths, first = [self._home.path(path) for path in written], written[0] + self._home.ending
        if self._from_path:
            relative = os.path.relpath(paths[0], self._below) if self._below else first
            parts = path_columns(relative)
            check_path_labels(relative, columns, self._names)
            row = {**row, **{name: parts[name] for name in self._from_path}}
        times, values = facts.times.of(row), columns.values(row)
        if facts.numbers:
            values = {field: cell for field, cell in values.items() if cell}
            facts.numbers.note(values, origin)
        notes = str(row.get(OWN_COLUMN) or "{}") if columns.own else None
        utterance = AudioRow(paths, origin, columns.labels(row), values, times, sheet, facts.channels.note(row), notes)
        return self._key(row, first, utterance), utterance

    def _key(self, row: Cells, written: str, utterance: AudioRow) -> str:
        """A key that is made from the path also gets the times, if the row is a piece of its file."""
        column = self.columns.roles.get("key")
        if column is None:
            key = key_from_stem(written)
        elif column == self.columns.roles["audio"]:
            key = path_columns(written)["path"]
        elif not (key := self.columns.key(row) or ""):
            remedy = f"fill it in, or name another column with {advice.options(key='COLUMN')}"
            raise DataError(f"the column {column} has no key; {remedy}")
        elif column not in self._from_path:
            return key
        if not utterance.times.span:
            return key
        start, end = utterance.times.span
        return key_of_piece(key, start, max(end - start, 0))

    def add_to(self, listing: AudioListing, add_row: AddRow) -> None:
        sheet, columns, facts = len(listing.sheets), self.columns, self._facts
        listing.sheets.append(facts)
        for where, row in self._rows:
            origin = f"{self._name}, {where}"
            try:
                key, utterance = self._utterance(origin, row, sheet)
                file = ", ".join(utterance.paths) + (f" (channel {utterance.channel})" if utterance.channel else "")
                listing.shared_files.check(columns, where, file, row, facts.times.unused)
                add_row(key, utterance, "key" not in columns.roles)
            except DataError as error:
                self._skips.add(error.at(origin))
        if facts.numbers:
            facts.numbers.settle()


def _audio_column(names: Collection[str], row: Cells) -> dict[str, str]:
    """The column of the audio, if the values of the first row show it."""
    holding = [name for name in names if names_audio(row.get(name))]
    if "file_name" in holding:
        return {"audio": "file_name"}
    # A key may be the file's name too.
    holding = [name for name in holding if not is_usual(name, "key")] or holding
    return {"audio": holding[0]} if len(holding) == 1 else {}
