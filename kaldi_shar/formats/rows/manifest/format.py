"""What `manifest:` offers."""

from __future__ import annotations

import os

from kaldi_shar.formats.paths import input_names
from kaldi_shar.formats.rows.json_rows import encoding_as_remedy
from kaldi_shar.formats.rows.manifest.header import delimiter_by_audio
from kaldi_shar.formats.rows.manifest.reading import read_rows
from kaldi_shar.formats.rows.manifest.rows import ManifestFile
from kaldi_shar.formats.rows.manifest.source import AudioListing, AudioRows
from kaldi_shar.sets.source import Reading, Source
from kaldi_shar.specifier import Location, Specifier
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_text
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import open_input
from kaldi_shar.support.skips import Skips

_ENDINGS = (".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".json", ".list", ".xlsx", ".xlsm", ".xls", ".ods")


def recognises(path: str) -> bool:
    """Cuts, saved joins and lists of shards have been ruled out by now."""
    if path.lower().removesuffix(".gz").endswith(_ENDINGS):
        return not os.path.isdir(path)
    return ".txt" in os.path.basename(path).lower() and os.path.isfile(path) and _lists_audio(path)


def _lists_audio(path: str) -> bool:
    """Whether a text file has rows with an audio file's name among their cells, as VITS's lists do."""
    for line in key_text(File(path).read(0, 1 << 13)).splitlines():
        if (delimiter := delimiter_by_audio(line)) and delimiter in line.strip(delimiter + " "):
            return True
    return False


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    (name,) = input_names(spec, locations)
    folder = os.path.dirname(name) if os.path.isfile(name) or is_url(name) else ""
    listing = AudioListing()
    source = AudioRows(name, skips, reading, listing)
    source.folders = [folder or "."] if os.path.isfile(name) else []
    source.list_pins = [ListPin(name)]
    with open_input(name) as reader, encoding_as_remedy():
        manifest = ManifestFile(read_rows(reader, name, spec.given, skips), name, folder, spec.given, skips)
        manifest.add_to(listing, source.add_row)
    manifest.columns.report()
    listing.finish([source])
    return source
