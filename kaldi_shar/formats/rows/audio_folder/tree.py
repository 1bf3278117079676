"""A folder of audio files as a set."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack

from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.formats.annotations.files import AnnotationReader
from kaldi_shar.formats.names import TidiedNames
from kaldi_shar.formats.rows.audio_folder.beside import Beside
from kaldi_shar.formats.rows.audio_folder.folders import Folder, Splits, walk
from kaldi_shar.formats.rows.audio_folder.transcripts import Transcripts
from kaldi_shar.formats.rows.audio_folder.unused_text import UnusedText
from kaldi_shar.formats.rows.columns import NONE, ROLES, Columns
from kaldi_shar.formats.rows.manifest.path_columns import PATH_COLUMNS, check_path_labels, path_columns
from kaldi_shar.formats.rows.manifest.reading import Rows, read_rows
from kaldi_shar.formats.rows.manifest.rows import ManifestFile, NoAudioColumn
from kaldi_shar.formats.rows.manifest.source import AudioListing, AudioRow, AudioRows
from kaldi_shar.formats.rows.split_names import split_named
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.source import Reading, Source
from kaldi_shar.sets.views import splits
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.transaction import settle
from kaldi_shar.support import advice, log
from kaldi_shar.support.lazy import import_extra
from kaldi_shar.support.skips import Skips

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.tsv", "metadata.parquet", "metadata.xlsx")


def read_tree(top: str, spec: Specifier, skips: Skips, reading: Reading) -> Source:
    if is_url(top):
        raise UsageError(f"audio: reads a local folder; download {top}, or list its files in a manifest")
    settle(top)
    tree = _Tree(top, spec, skips, reading)
    for folder in walk(top):
        tree.add(folder)
    return tree.finish()


class _Tree:
    """A metadata file lists the utterances of its folder and of all below it. Elsewhere each audio file is one."""

    def __init__(self, top: str, spec: Specifier, skips: Skips, reading: Reading) -> None:
        self._top, self._spec, self._skips, self._reading = top, spec, skips, reading
        self._pin = ListPin(os.path.join(top, _METADATA[0]), awaited=True)  # The one that our writer makes.
        self._listing, self._splits = AudioListing(AnnotationReader(spec.tier, spec.encoding)), Splits(top)
        self._beside = Beside(top, spec, skips)
        splits.check_names(spec.where, self._splits.names, split_named)
        self._sources: dict[str | None, AudioRows | None] = {}  # By split. None for one that where= rules out.
        self._transcripts = Transcripts(top, spec.given, skips)
        may_lack_text = spec.given.get("text") == NONE or reading.kind is WAVE or spec.annotations
        self._unused_text = None if may_lack_text else UnusedText()
        self._columns: Columns | None = None
        self._described: tuple[str, ...] = ()  # The folders that have a metadata file.
        self._listed = Seen()  # The paths in those files.
        self._unlisted: list[str] = []
        self._names = TidiedNames()
        self._with_text = self._without_text = 0  # Of the files that no metadata lists.

    def add(self, folder: Folder) -> None:
        metadata = next((folder.others[name] for name in _METADATA if name in folder.others), None)
        if metadata and self._add_metadata(folder.path, os.path.join(folder.path, metadata)):
            self._described += (os.path.join(folder.path, ""),)
            folder = folder._replace(others={one: name for one, name in folder.others.items() if name != metadata})
        if os.path.join(folder.path, "").startswith(self._described):
            paths = (os.path.join(folder.path, name) for name in folder.audio)
            self._unlisted += [path for path in paths if self._listed.add(os.path.normpath(path))]
        else:
            self._add_files(folder)
        if self._unused_text:
            self._unused_text.note(folder)

    def _new_source(self) -> AudioRows:
        source = AudioRows(self._top, self._skips, self._reading, self._listing)
        source.list_pins, source.folders = [self._pin], [self._top]
        return source

    def _add_row(self, key: str, row: AudioRow, key_is_stem: bool) -> None:
        split = self._splits.of(row.paths[0])
        if not row.times.span and (annotation := self._beside.of(row.paths[0])):
            row = row._replace(annotation=annotation)
        if split not in self._sources:
            is_wanted = not self._splits.names or splits.may_pass(split, self._spec.where)
            self._sources[split] = self._new_source() if is_wanted else None
        if source := self._sources[split]:
            source.add_row(key, row, key_is_stem)
        if "text" in row.labels or row.annotation:
            self._unused_text = None

    def _add_listed(self, key: str, row: AudioRow, key_is_stem: bool) -> None:
        self._add_row(key, row, key_is_stem)
        for path in row.paths:
            self._listed.add(os.path.normpath(path))

    def _add_metadata(self, folder: str, path: str) -> bool:
        """False if `p` passes over the file, which may be about something else, such as the speakers."""
        given = self._spec.given
        with ExitStack() as stack:
            if path.lower().endswith(".parquet"):
                import_extra("pyarrow.parquet", "parquet", f"reading {path}")
                from kaldi_shar.formats.rows.parquet.groups import rows_of_file

                rows: Rows = rows_of_file(path)
            else:
                rows = read_rows(stack.enter_context(open_path(path)), path, given, self._skips)
            try:
                manifest = ManifestFile(rows, path, folder, given, self._skips, below=self._top)
            except NoAudioColumn as error:
                if any(given[role] not in (*PATH_COLUMNS, NONE) for role in ROLES if role in given):
                    raise
                remedy = f"If it does not list the audio, move it away, or pass over it with {advice.permissive()}"
                problem = str(error).removeprefix(f"{path}: ")
                self._skips.add(DataError(f"{path} cannot be used: {problem}. {remedy}"), count=0)
                return False
            manifest.add_to(self._listing, self._add_listed)
        if not self._described:
            manifest.columns.report()
        if manifest.columns.is_ours:
            self._unused_text = None
        return True

    def _path_columns(self) -> Columns:
        if self._columns is None:
            given: Mapping[str, str] = self._spec.given
            given = {**given, "text": NONE} if self._transcripts.is_named else given
            given = {**given, "key": "stem"} if given.get("key", NONE) == NONE else given
            self._columns = Columns(PATH_COLUMNS, given, self._top, ("key", "text", "speaker", "language"))
        return self._columns

    def _add_files(self, folder: Folder) -> None:
        self._transcripts.enter(folder)
        inside = os.path.relpath(folder.path, self._top)
        for name in folder.audio:
            columns, path = self._path_columns(), os.path.join(folder.path, name)
            check_path_labels(f"{inside}/{name}", columns, self._names)
            try:
                row = path_columns(f"{inside}/{name}")
                labels, text = columns.labels(row), self._transcripts.of(folder, name)
                labels = labels if text is None else {"text": text, **labels}
                utterance = AudioRow([path], path, labels, {})
                self._add_row(columns.key(row) or "", utterance, columns.roles["key"] == "stem")
            except KaldiSharError as error:
                self._skips.add(error.at(path))
            else:
                has_text = "text" in labels or self._beside.of(path) is not None
                self._with_text += has_text
                self._without_text += not has_text

    def finish(self) -> Source:
        top, unlisted = self._top, self._unlisted
        self._transcripts.finish()
        if not self._sources and not self._skips.count:
            raise DataError(f"there are no audio files below {top}; check the path")
        if self._unused_text:
            self._unused_text.check(top)
        parts = {split: source for split, source in self._sources.items() if source} or {None: self._new_source()}
        self._listing.finish(list(parts.values()))
        if key := splits.shared_key(parts.values()):
            remedy = f"choose one split, or give {advice.options(key='path')} to put the folders into the keys"
            raise DataError(f"{top}: two of the splits {', '.join(self._splits.names)} have the key {key}; {remedy}")
        source = splits.joined(top, parts, self._splits.names) if self._splits.names else parts[None]
        if unlisted:
            examples = log.examples(unlisted, len(unlisted))
            source.left_out = [f"{len(unlisted)} audio file(s) that the metadata does not list ({examples})"]
        if total := self._with_text + self._without_text:
            labels = "a transcript or annotations" if self._beside else "a transcript"
            log.info(f"{top} has {total} audio files, {self._with_text} with {labels}.")
        return source
