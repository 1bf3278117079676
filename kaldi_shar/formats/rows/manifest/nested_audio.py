"""Rows whose audio is an object, as SpeechBrain's `"wav": {"file": "a.wav", "start": 8000, "stop": 16000}`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kaldi_shar.formats.rows.columns import Cells, is_usual
from kaldi_shar.formats.rows.looks import names_audio

_ABOUT_AUDIO = ("start", "end", "duration", "channel")


def nesting_column(rows: Sequence[Cells], given: Mapping[str, str]) -> str | None:
    """The column of the audio, if it holds such objects."""
    asked = given["audio"].partition(".")[0] if "audio" in given else None
    for row in rows:
        for name, cell in row.items():
            if isinstance(cell, dict) and (name == asked if asked else is_usual(name, "audio")):
                return name if sum(map(names_audio, cell.values())) == 1 else None
    return None


def spread_options(given: Mapping[str, str], column: str) -> dict[str, str]:
    """The options that reach into the object, as they apply once it is spread."""
    inner = {role: name.removeprefix(f"{column}.") for role, name in given.items() if name.startswith(f"{column}.")}
    return {**given, **{role: _spread_name(column, name) for role, name in inner.items()}, "audio": column}


def spread(row: Cells, column: str) -> Cells:
    """The row with the file's name in place of the object, whose other entries become columns."""
    cell = row.get(column)
    if not isinstance(cell, dict):
        return row
    entries = {column if names_audio(value) else _spread_name(column, name): value for name, value in cell.items()}
    return {**row, column: None, **entries}


def _spread_name(column: str, entry: str) -> str:
    return entry if any(is_usual(entry, role) for role in _ABOUT_AUDIO) else f"{column}_{entry}"
