"""The side tables of a data directory: reading them from its files, and writing them back."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from kaldi_shar.codecs.arrays import DOUBLE_MATRIX
from kaldi_shar.codecs.record import KALDI_BINARY, place
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.errors import DataError, KaldiSharError, MissingFileError
from kaldi_shar.formats.kaldi_dir.read.keyed_file import check_line
from kaldi_shar.formats.kaldi_dir.read.tables import DataDir
from kaldi_shar.formats.kaldi_dir.write.files import KaldiFiles
from kaldi_shar.model import side_tables
from kaldi_shar.model.side_tables import CMVN, FILE_NAMES, SCORING, SideRow, SideTables
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.streams.lines import key_text, numbered_lines
from kaldi_shar.streams.reader import open_path
from kaldi_shar.support import log


def read_side_tables(folder: DataDir, permissive: bool) -> SideTables:
    """A damaged table is an error, except cmvn.scp, which can be computed again. Without segments, the audio itself
    tells reco2dur.
    """
    tables: SideTables = {}
    names = [name for name in folder.files if side_tables.is_side_table(name)]
    for name in sorted(names, key=lambda name: name in SCORING):
        try:
            if name in SCORING:
                rows = _scoring_rows(folder, name, tables.get(FILE_NAMES, []))
            else:
                rows = _keyed_rows(folder.path(name), name) if name != "reco2dur" or "segments" in folder.files else []
        except KaldiSharError as error:
            if name != CMVN and not permissive:
                raise DataError(f"{error}. To go on without {name}, delete it, or read with the p option") from None
            log.warn(f"Left out {name}, as it cannot be read: {error}")
        else:
            if rows or name in SCORING:  # Scoring needs a glm, even an empty one.
                tables[name] = rows
    return tables


def _matrix(loader: Loader, key: str, rxfilename: bytes, path: str, number: int) -> bytes:
    record = loader.record(key, key_text(rxfilename), path, number)
    return DOUBLE_MATRIX.convert(record, KALDI_BINARY).joined()


def _keyed_rows(path: str, name: str) -> list[SideRow]:
    rows: dict[str, SideRow] = {}
    loader = Loader(DOUBLE_MATRIX)
    with open_path(path) as reader:
        for number, line in numbered_lines(reader):
            word, *rest = line.split(None, 1)
            key, text = key_text(word), b"".join(rest)
            try:
                if name == CMVN:
                    check_line(name, line)
                    row = SideRow(key, text, partial(_matrix, loader, key, text, path, number))
                else:
                    row = SideRow(key, b" ".join(text.split()))
                if rows.setdefault(key, row).text != row.text:
                    raise repeated_key()
            except KaldiSharError as error:
                raise error.at(place(path, key, number)) from None
    return [rows[key] for key in sorted(rows)]


def _scoring_rows(folder: DataDir, name: str, file_names: list[SideRow]) -> list[SideRow]:
    """Each line goes with the recording that it names, by its id or by its file and channel."""
    with open_path(folder.path(name)) as reader:
        texts = [line for _, line in numbered_lines(reader)]
    if name == "glm":
        return [SideRow("", text) for text in texts]
    by_file = {tuple(row.text.split()): row.key for row in file_names}
    recordings = set(map(folder.recording, range(folder.count)))
    at, rows = side_tables.recording_column(name), []
    for text in texts:
        words = tuple(text.split()[at : at + 2])
        own = key_text(words[0]) if words and words[0] in recordings else ""
        rows.append(SideRow(by_file.get(words, own), text))
    return rows


def write_side_tables(files: KaldiFiles, tables: SideTables, link: bool) -> None:
    """`tables` have been cut down. With `link`, cmvn.scp points where it did."""
    for name, rows in tables.items():
        if name in SCORING:
            files.write(name, (row.text + b"\n" for row in rows))
            continue
        try:
            for key, text, matrix in rows:
                if matrix and not link:
                    files.add(name, key, files.append("cmvn", key, [matrix()]))
                else:
                    files.add(name, key, text)
        except (DataError, MissingFileError) as error:
            files.drop(name)
            log.warn(f"Left out {name}, as it cannot be read: {error}")


def by_recording(tables: SideTables) -> Collection[str]:
    """The tables that are true only while the recordings keep their ids and their times."""
    return [name for name in tables if not side_tables.is_by_speaker(name) and name != "glm"]
