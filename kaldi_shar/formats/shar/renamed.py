"""Finding a field whose files were renamed by hand. A field's name is in its files' names, and also in its values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.shar.layout import Layout, ShardFile
from kaldi_shar.formats.shar.read.entries import entries
from kaldi_shar.model import manifests
from kaldi_shar.streams.spans import load

_REMEDY = "give the files their old name again, and rename a field with shar-field rename"


def renamed_fields(layout: Layout) -> Iterator[str]:
    """A fault for each field whose first value was written for another name. Damage is for other checks to report."""
    for field, files in layout.fields.items():
        with suppress(KaldiSharError):
            for file in files:
                found = next(_line_names(field, file) if file.storage == "jsonl" else _manifest_types(file), None)
                if found is not None:
                    if fault := _mismatch(field, file.storage, found):
                        yield f"{file.path}: {fault}; {_REMEDY}"
                    break


def _line_names(field: str, file: ShardFile) -> Iterator[str]:
    """The name under which each line has its value."""
    for _, line in entries(file):
        item = jsontext.loads(line)
        if isinstance(item, dict) and (names := item.keys() - {"cut_id"}):
            yield field if field in names else min(names)


def _manifest_types(file: ShardFile) -> Iterator[str]:
    for _, (name, payload) in entries(file):
        if name.lower().endswith(".json") and (kind := manifests.type_of(jsontext.loads(load(payload)))):
            yield kind


def _mismatch(field: str, storage: str, found: str) -> str | None:
    if found == field:
        return None
    if storage == "jsonl":
        return f"its lines hold the field {found}, so {field} reads as empty"
    if found == "features":
        return f"it holds the field features, which Lhotse cannot load as {field}"
    if field in ("recording", "features"):
        return f"it holds the values of another field, which Lhotse cannot load as {field}"
    return None
