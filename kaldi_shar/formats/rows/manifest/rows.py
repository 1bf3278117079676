"""From the rows of a manifest file to utterances: their keys, audio files, times and fields."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, product

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.features.segments import TO_THE_END
from kaldi_shar.formats.names import TidiedNames
from kaldi_shar.formats.paths import key_from_stem, key_of_piece
from kaldi_shar.formats.rows.columns import ROLES, TIME_ROLES, Cells, Columns, is_usual, plain_name
from kaldi_shar.formats.rows.json_rows import as_text, json_rows
from kaldi_shar.formats.rows.manifest.cells import NumberColumns, seconds
from kaldi_shar.formats.rows.manifest.sheets import Sheet, names_audio
from kaldi_shar.formats.rows.manifest.source import AudioRow, AudioRows
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import Reader
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

PATH_COLUMNS = ("stem", "path", "folder", "top_folder")
_SURVEYED = 200  # The rows from which the columns and the folder of the audio are worked out.
_DATA_ROOT = re.compile(r"^(\$\{?data_root\}?|\{data_root\})/")  # SpeechBrain's placeholder.
_ENDINGS = ("", ".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")  # For a column of names without their extension.
Rows = Iterable[tuple[str, object]]  # Each with its place in the file.


def _path_parts(path: str) -> dict[str, str]:
    steps = [step for step in os.path.splitext(path)[0].split("/") if step not in ("", ".", "..")]
    *folders, stem = steps or [""]
    inner, outer = (folders[-1], folders[0]) if folders else ("", "")
    return {"stem": stem, "path": "/".join(steps), "folder": inner, "top_folder": outer}


def path_columns(path: str) -> dict[str, str]:
    """What the path of an audio file tells. Whitespace becomes `_`, since a key in a Kaldi table has none."""
    return _path_parts(re.sub(r"\s", "_", path))


def check_path_labels(path: str, columns: Columns, names: TidiedNames) -> None:
    """Refuse two folders or files whose names would give the same speaker or language only once they are tidied."""
    for role in ("speaker", "language"):
        if (column := columns.roles.get(role)) in PATH_COLUMNS:
            names.checked(role, _path_parts(path)[column], path_columns(path)[column])


def read_rows(raw: Reader, name: str, given: Mapping[str, str], skips: Skips) -> Rows:
    """The rows of JSON Lines, or else of a sheet."""
    reader = as_text(raw, name)
    start = reader.peek(4096)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{name} is a workbook or a zip file; save the sheet as CSV in UTF-8")
    if name.lower().removesuffix(".gz").endswith((".json", ".jsonl")) or re.match(rb'\s*(\{\s*["}]|\[\s*[{\]])', start):
        return json_rows(reader, name, skips)
    return Sheet(reader, name, [given[role] for role in ROLES if role in given], skips)


class ManifestFile:
    """One file of rows. Making it matches the columns, and `add_to` reads the rest.

    Args:
        folder: Where the file lies, or "" for a stream.
        below: For the metadata of a folder of audio, the top of that folder. Its rows are then whole files.
    """

    def __init__(
        self, rows: Rows, name: str, folder: str, given: Mapping[str, str], skips: Skips, below: str | None = None
    ) -> None:
        self._name, self._skips, self._below = name, skips, below
        self._names = TidiedNames()
        self._decimal_comma = isinstance(rows, Sheet) and rows.delimiter == ";"
        self._numbers = NumberColumns(self._decimal_comma) if isinstance(rows, Sheet) else None
        objects = self._objects(rows)
        top = list(islice(objects, _SURVEYED))
        self._rows = chain(top, objects)
        first_rows = [row for _, row in top]
        names = rows.header if isinstance(rows, Sheet) else list({name: None for row in first_rows for name in row})
        if not first_rows:
            raise DataError(f"{name} has no rows that can be used; check the file")
        asked = {given[role] for role in ROLES if role in given and role != "audio"}
        self._from_path = asked.intersection(PATH_COLUMNS).difference(map(plain_name, names))
        roles = ROLES if below else (*ROLES, *TIME_ROLES)
        known = {} if "audio" in given else _audio_column(names, first_rows[0])
        self.columns = Columns([*names, *sorted(self._from_path)], given, name, roles, known)
        self._root, self._ending = self._locate(first_rows, folder, given.get("root"))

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

    def _locate(self, rows: list[Cells], folder: str, root: str | None) -> tuple[str, str]:
        """Where relative paths start and what they lack at the end, going by the first file that can be found.

        With no column for the audio, the keys may name the files, as in LJSpeech.
        """
        roles, start = self.columns.roles, root or folder
        starts = [start, os.path.join(start, "clips"), os.path.join(start, "wavs")]
        if not root and not self._below:
            starts.append("")
        for row in rows:
            path = self.columns.get(row, "audio" if "audio" in roles else "key")
            if found := isinstance(path, str) and _files_meant(_tidied(path), starts):
                roles.setdefault("audio", roles.get("key", ""))
                first, *others = found
                rival = next((other for other in others if found[other][0] != found[first][0]), None)
                if rival and found[first][0] != root:
                    raise UsageError(
                        f"{self._name}: {path} could be {first} or {rival}; choose with root=DIR (--root=DIR)"
                    )
                return found[first]
        self.columns.require("audio")
        return start, ""

    def _span(self, row: Cells) -> tuple[float | None, tuple[float, float] | None, bool]:
        """The duration, the span and whether that counts samples, as in an AudioRow."""
        roles = self.columns.roles
        duration, start, end = (
            seconds(self.columns.get(row, role), roles[role], self._decimal_comma) if role in roles else None
            for role in ("duration", "start", "end")
        )
        if start is None and end is None:
            return duration, None, False
        if start is None and "start" in roles:
            raise DataError(f"it has an end but no {roles['start']}; give both, or neither for the whole file")
        start = start or 0.0
        if end is None:
            return duration, (start, start + duration if duration else TO_THE_END), False
        if end <= start:
            raise DataError(f"it ends at {end:g}, which is not after its start at {start:g}; mend the times")
        if (roles["audio"], roles["end"]) == ("wav", "stop") and duration and end - start > 10 * duration:
            return None, (start, end), True  # SpeechBrain's duration may be that of the whole file.
        return round(end - start, 9), (start, end), False

    def _utterance(self, origin: str, row: Cells, sheet: int | None) -> tuple[str, AudioRow]:
        columns = self.columns
        if not self._numbers:
            columns.add(row)
        written = _tidied(columns.text(row, "audio") or "")
        if not written:
            raise DataError(f"the column {columns.roles['audio']} names no audio file; mend or remove the row")
        path = written if is_url(written) else os.path.join(self._root, written + self._ending)
        if self._from_path:
            relative = os.path.relpath(path, self._below) if self._below else written + self._ending
            parts = path_columns(relative)
            check_path_labels(relative, columns, self._names)
            row = {**row, **{name: parts[name] for name in self._from_path}}
        duration, span, in_samples = self._span(row)
        values = columns.values(row)
        if self._numbers:
            values = {field: cell for field, cell in values.items() if cell}
            self._numbers.note(values, origin)
        utterance = AudioRow(path, origin, columns.labels(row), values, duration, span, in_samples, sheet)
        return self._key(row, written + self._ending, utterance), utterance

    def _key(self, row: Cells, written: str, utterance: AudioRow) -> str:
        """A key that is made from the path also gets the times, if the row is a piece of its file."""
        column = self.columns.roles.get("key")
        if column is None:
            key = key_from_stem(written)
        elif column == self.columns.roles["audio"]:
            key = path_columns(written)["path"]
        elif not (key := self.columns.text(row, "key") or ""):
            raise DataError(f"the column {column} has no key; fill it in, or name another column with key=")
        elif column not in self._from_path:
            return key
        if not utterance.span:
            return key
        start, end = utterance.span
        return key_of_piece(key, start, max(end - start, 0))

    def add_to(self, source: AudioRows, on_path: Callable[[str], object] | None = None) -> None:
        """`on_path` is told the audio file of each row."""
        sheet = None
        if self._numbers:
            sheet = len(source.sheets)
            source.sheets.append(self._numbers)
        for where, row in self._rows:
            origin = f"{self._name}, {where}"
            try:
                key, utterance = self._utterance(origin, row, sheet)
                source.add_row(key, utterance, "key" not in self.columns.roles)
            except DataError as error:
                self._skips.add(error.at(origin))
            else:
                if on_path:
                    on_path(utterance.path)
        if self._numbers:
            self._numbers.settle()


def _tidied(path: str) -> str:
    """Without SpeechBrain's placeholder, and with slashes for Windows's backslashes."""
    return _DATA_ROOT.sub("", path if "/" in path else path.replace("\\", "/"))


def _files_meant(path: str, starts: list[str]) -> dict[str, tuple[str, str]]:
    """The files that a row's path could stand for, likeliest first, each with the start and ending that give it."""
    found: dict[str, tuple[str, str]] = {}
    if is_url(path) or (os.path.isabs(path) and names_audio(path)):
        return found
    for start, ending in product(starts, [""] if names_audio(path) else _ENDINGS):
        file = os.path.join(start, path + ending)
        if os.path.isfile(file):
            found.setdefault(os.path.realpath(file), (start, ending))
    return found


def _audio_column(names: Collection[str], row: Cells) -> dict[str, str]:
    """The column of the audio, if the values of the first row show it."""
    holding = [name for name in names if names_audio(row.get(name))]
    if "file_name" in holding:
        return {"audio": "file_name"}
    # A key may be the file's name too.
    holding = [name for name in holding if not is_usual(name, "key")] or holding
    return {"audio": holding[0]} if len(holding) == 1 else {}
