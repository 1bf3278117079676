"""What `manifest:` offers."""

from __future__ import annotations

import os

from kaldi_shar.formats.paths import input_names
from kaldi_shar.formats.rows.manifest.rows import ManifestFile, read_rows
from kaldi_shar.formats.rows.manifest.source import AudioRows
from kaldi_shar.sets.source import Reading, Source
from kaldi_shar.specifier import Location, Specifier
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import open_input
from kaldi_shar.support.skips import Skips

_ENDINGS = (".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".json", ".list", ".xlsx", ".xls", ".ods")


def recognises(path: str) -> bool:
    """Cuts, saved joins and lists of shards have been ruled out by now. A workbook is taken so as to say what to do."""
    return path.lower().removesuffix(".gz").endswith(_ENDINGS) and not os.path.isdir(path)


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    (name,) = input_names(spec, locations)
    folder = os.path.dirname(name) if os.path.isfile(name) or is_url(name) else ""
    source = AudioRows(name, skips, reading)
    source.folders = [folder or "."] if os.path.isfile(name) else []
    source.list_pins = [ListPin(name)]
    with open_input(name) as reader:
        manifest = ManifestFile(read_rows(reader, name, spec.given, skips), name, folder, spec.given, skips)
        manifest.add_to(source)
    manifest.columns.report()
    source.end_listing()
    return source
