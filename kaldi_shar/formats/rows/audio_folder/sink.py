"""A set as audio files and a metadata.jsonl, which Hugging Face's `datasets` opens as an AudioFolder."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from functools import partial

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.errors import ExistsError, UsageError
from kaldi_shar.formats.rows.columns import OWN_COLUMN
from kaldi_shar.formats.rows.json_rows import json_rows
from kaldi_shar.formats.rows.own_columns import AUDIO_FOLDER
from kaldi_shar.formats.rows.sink import RowsSink, export_recording, labels_of, notes_of, other_values, target_path
from kaldi_shar.formats.rows.split_names import SPLIT_WORD
from kaldi_shar.model import manifests
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.sink import Encoder, Receipt, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.work.staged_part import staged_rows
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.tar.archive import check_member_key
from kaldi_shar.streams.transaction import create_staged, entries, staged_path
from kaldi_shar.support.skips import Skips

_METADATA = "metadata.jsonl"
_PART_SIZE = 250


def _file_stem(key: str) -> str:
    """The key itself if it is a harmless name. Otherwise it is tidied, and a hash keeps it apart from the others."""
    stem = re.sub(r"[^\w.+=-]", "_", key).lstrip("._-").encode()[:180].decode(errors="ignore")
    # `datasets` takes a file with such a word in its name for part of a split, and then drops all the other files.
    stem = SPLIT_WORD.sub(lambda word: word[0].upper(), stem)
    return key if stem == key else f"{stem or 'key'}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def _small_values(item: EncodedItem, fields: Fields) -> dict[str, object]:
    """Those of the cut, and those in the `custom` of its one supervision, by their columns."""
    cut, labels = cut_in(item), labels_of(item)
    custom = manifests.supervision_custom(cut) | (cut.get("custom") or {})
    if fields is not None:
        labels = {name: value for name, value in labels.items() if name in fields}
        custom = {name: value for name, value in custom.items() if name in fields}
    return labels | other_values(custom, labels, AUDIO_FOLDER)


def _encode(codecs: Codecs, fields: Fields, item: Item) -> EncodedItem:
    """The result's notes have the row of the metadata and the names of what a row cannot hold."""
    check_member_key(item.key)
    exported, left_out = export_recording(item, codecs)
    audio = exported.fields["recording"]
    name = f"{_file_stem(item.key)}.{audio.extension}"
    row = {"file_name": name, "key": item.key, **_small_values(exported, fields)}
    row |= {"duration": audio.audio.seconds, OWN_COLUMN: notes_of(cut_in(exported)).as_text()}
    return EncodedItem(item.key, {name: audio}, notes={"row": row, "left_out": left_out})


class AudioFolderSink(RowsSink):
    loose = True
    lists = (_METADATA,)

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing, target_path(spec), "audio")
        self.part_size = _PART_SIZE

    def replaceable_files(self) -> list[str]:
        """The audio that the old metadata lists. No other file is deleted."""
        folder, present = self._transaction.folder, entries(self.home, writing=True) or {}
        if other := next((name for name in present if name.startswith("metadata.") and name != _METADATA), None):
            raise ExistsError(f"{folder} has a {other} that we did not write; choose another folder")
        self.check_may_replace(folder, [name for name in present if name == _METADATA or encoding_of(name) == "audio"])
        if _METADATA not in present:
            return []
        with open_path(present[_METADATA]) as reader:
            rows = json_rows(reader, reader.name, Skips(False, reader.name))
            names = (str(row.get("file_name")) for _, row in rows if isinstance(row, dict))
            return [name for name in names if name in present and encoding_of(name) == "audio"]

    def begin(self, source: Source, fields: Fields) -> Encoder:
        if source.lies_in(self.home):
            raise UsageError(f"{self._transaction.folder} holds the source; write the audio to a folder of its own")
        return partial(_encode, self.codecs, fields)

    def stage(self, parts: Sequence[Receipt]) -> list[str]:
        names: list[str] = []
        left_out: set[str] = set()
        with create_staged(self.work_path, _METADATA) as metadata:
            for described in (row for part in parts for row in staged_rows(part)):
                metadata.write(jsontext.dumps(described["row"]) + b"\n")
                names.append(described["row"]["file_name"])
                left_out.update(described["left_out"])
        _check_distinct(self.work_path, names)
        self.warn_of_left_out(left_out)
        return [*names, _METADATA]


def _check_distinct(work: str, names: list[str]) -> None:
    """Where the disk ignores letter case, two keys that differ only so would share a file."""
    first: dict[str, str] = {}
    for name in names:
        other = first.get(name.casefold())
        if other and os.path.samefile(staged_path(work, name), staged_path(work, other)):
            raise repeated_key().at(f"the files {other} and {name}")
        first[name.casefold()] = name
