"""What `audio:` offers."""

from __future__ import annotations

import os

from kaldi_shar.formats.paths import one_folder
from kaldi_shar.formats.rows.audio_folder.folders import walk
from kaldi_shar.formats.rows.audio_folder.tree import read_tree
from kaldi_shar.formats.rows.json_rows import encoding_as_remedy
from kaldi_shar.sets.sink import Sink, Writing
from kaldi_shar.sets.source import Reading, Source
from kaldi_shar.specifier import Location, Specifier
from kaldi_shar.support.skips import Skips


def recognises(path: str) -> bool:
    return os.path.isdir(path) and any(folder.audio for folder in walk(path))


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    with encoding_as_remedy():
        return read_tree(one_folder(spec, locations), spec, skips, reading)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    from kaldi_shar.formats.rows.audio_folder.sink import AudioFolderSink

    return AudioFolderSink(spec, writing)
