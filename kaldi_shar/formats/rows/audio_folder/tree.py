"""Finding the audio files below a folder, and the transcript of each."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from kaldi_shar.codecs.extensions import encoding_of, is_video
from kaldi_shar.errors import DataError, KaldiSharError, UsageError, missing_extra, stream_error
from kaldi_shar.formats.names import TidiedNames
from kaldi_shar.formats.rows.columns import ROLES, Columns
from kaldi_shar.formats.rows.manifest.rows import (
    PATH_COLUMNS,
    ManifestFile,
    Rows,
    check_path_labels,
    path_columns,
    read_rows,
)
from kaldi_shar.formats.rows.manifest.source import AudioRow, AudioRows
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.source import Reading
from kaldi_shar.streams import lines
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.transaction import settle
from kaldi_shar.support import log
from kaldi_shar.support.skips import Skips

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.tsv", "metadata.parquet")
_BESIDE = (".txt", ".lab", ".normalized.txt")  # How the transcript beside an audio file ends, best first.


class Folder(NamedTuple):
    """`others` has the files that are not audio, by their names with the extension in lower case."""

    path: str
    audio: list[str]
    others: dict[str, str]


def walk(path: str, above: tuple[str, ...] = ()) -> Iterator[Folder]:
    """A folder and then those below it, in the order of their names. Hidden ones are left out, and links followed."""
    real = os.path.realpath(path)
    if real in above:
        return
    folder, inner = Folder(path, [], {}), []
    try:
        with os.scandir(path) as entries:
            listed = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    except OSError as error:
        raise stream_error(error, f"list {path}") from None
    for name, is_folder in listed:
        stem, extension = os.path.splitext(name)
        if is_folder:
            inner.append(name)
        elif extension and (encoding_of(name) == "audio" or is_video(name)):
            folder.audio.append(name)
        else:
            folder.others[stem + extension.lower()] = name
    yield folder
    for name in inner:
        yield from walk(os.path.join(path, name), (*above, real))


def read_tree(top: str, given: Mapping[str, str], skips: Skips, reading: Reading) -> AudioRows:
    if is_url(top):
        raise UsageError(f"audio: reads a local folder; download {top}, or list its files in a manifest")
    settle(top)
    source = AudioRows(top, skips, reading)
    source.list_pins = [ListPin(os.path.join(top, _METADATA[0]), awaited=True)]  # The one that our writer makes.
    tree = _Tree(top, given, source)
    for folder in walk(top):
        tree.add(folder)
    return tree.finish()


class _Tree:
    """A metadata file lists the utterances of its folder and of all below it. Elsewhere each audio file is one."""

    def __init__(self, top: str, given: Mapping[str, str], source: AudioRows) -> None:
        self._top, self._given, self._source, self._skips = top, given, source, source.skips
        self._columns: Columns | None = None
        self._described: tuple[str, ...] = ()  # The folders that have a metadata file.
        self._listed = Seen()  # The paths in those files.
        self._unlisted: list[str] = []
        self._names = TidiedNames()
        self._sheets: list[str] = []
        self._with_text = self._without_text = 0

    def add(self, folder: Folder) -> None:
        metadata = next((folder.others[name] for name in _METADATA if name in folder.others), None)
        if metadata and self._add_metadata(folder.path, os.path.join(folder.path, metadata)):
            self._described += (os.path.join(folder.path, ""),)
        if os.path.join(folder.path, "").startswith(self._described):
            paths = (os.path.join(folder.path, name) for name in folder.audio)
            self._unlisted += [path for path in paths if self._listed.add(os.path.normpath(path))]
            return
        if folder.path == self._top:
            self._sheets = [name for name in folder.others.values() if name.endswith((".csv", ".tsv", ".jsonl"))]
        self._add_files(folder)

    def _add_metadata(self, folder: str, path: str) -> bool:
        """False if `p` passes over the file, which may be about something else, such as the speakers."""
        with ExitStack() as stack:
            if path.lower().endswith(".parquet"):
                rows = _parquet_rows(path)
            else:
                rows = read_rows(stack.enter_context(open_path(path)), path, self._given, self._skips)
            try:
                manifest = ManifestFile(rows, path, folder, self._given, self._skips, below=self._top)
            except UsageError as error:
                if any(self._given[role] not in PATH_COLUMNS for role in ROLES if role in self._given):
                    raise
                remedy = "If it does not list the audio, move it away, or pass over it with the p option"
                self._skips.add(DataError(f"{path} cannot be used: {error}. {remedy}"), count=0)
                return False
            manifest.add_to(self._source, lambda listed: self._listed.add(os.path.normpath(listed)))
        if not self._described:
            manifest.columns.report()
        return True

    def _add_files(self, folder: Folder) -> None:
        transcripts = self._transcripts(folder)
        inside = os.path.relpath(folder.path, self._top)
        for name in folder.audio:
            if self._columns is None:
                roles = ("key", "text", "speaker", "language")
                self._columns = Columns(PATH_COLUMNS, self._given, self._top, roles, {"key": "stem"})
            path, stem = os.path.join(folder.path, name), os.path.splitext(name)[0]
            check_path_labels(f"{inside}/{name}", self._columns, self._names)
            try:
                row = path_columns(f"{inside}/{name}")
                labels = self._columns.labels(row)
                text = transcripts.pop(stem)[1] if stem in transcripts else _text_beside(folder, stem)
                labels = labels if text is None else {"text": text, **labels}
                key_is_stem = self._columns.roles["key"] == "stem"
                self._source.add_row(
                    self._columns.text(row, "key") or "", AudioRow(path, path, labels, {}), key_is_stem
                )
            except KaldiSharError as error:
                self._skips.add(error.at(path))
            else:
                self._with_text += "text" in labels
                self._without_text += "text" not in labels
        for stem, (origin, _) in transcripts.items():
            self._skips.add(DataError(f"{origin}: there is no audio file for {stem} beside it; restore the file"))

    def _transcripts(self, folder: Folder) -> dict[str, tuple[str, str]]:
        """The place and the text of each line in LibriSpeech's `*.trans.txt`, by the stem that it starts with."""
        found: dict[str, tuple[str, str]] = {}
        for path in (
            os.path.join(folder.path, folder.others[name]) for name in folder.others if name.endswith(".trans.txt")
        ):
            with open_path(path) as reader:
                for number, line in lines.numbered_lines(reader):
                    origin = f"{path}, line {number}"
                    try:
                        stem, *text = lines.utf8(line).split(None, 1) or [""]
                        if stem in found:
                            raise DataError(f"{stem} already has a transcript in {found[stem][0]}; remove one")
                        found[stem] = origin, "".join(text)
                    except DataError as error:
                        self._skips.add(error.at(origin))
        return found

    def finish(self) -> AudioRows:
        source, top, unlisted = self._source, self._top, self._unlisted
        source.end_listing()
        source.folders = [top]
        if not source.count() and not self._skips.count:
            raise DataError(f"there are no audio files below {top}; check the path")
        if unlisted:
            examples = log.examples(unlisted, len(unlisted))
            source.left_out = [f"{len(unlisted)} audio file(s) that the metadata does not list ({examples})"]
        if self._with_text or self._without_text:
            total = self._with_text + self._without_text
            hint = ""
            if self._sheets and not self._with_text:
                sheet = os.path.join(top, self._sheets[0])
                hint = f" If a sheet has them, name that in place of the folder, as in {sheet}."
            log.info(f"{top} has {total} audio files, {self._with_text} with a transcript.{hint}")
        return source


def _text_beside(folder: Folder, stem: str) -> str | None:
    """The lines of `STEM.txt` or the like, joined by spaces."""
    name = next((folder.others[stem + ending] for ending in _BESIDE if stem + ending in folder.others), None)
    if name is None:
        return None
    with open_path(os.path.join(folder.path, name)) as reader:
        try:
            return " ".join(lines.utf8(line) for _, line in lines.numbered_lines(reader))
        except DataError as error:
            raise error.at(reader.name) from None


def _parquet_rows(path: str) -> Rows:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("parquet", f"reading {path}") from None
    try:
        with open(path, "rb") as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(1000)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield f"row {number}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"cannot read {path} as Parquet ({error}); restore the file") from None
