"""What `kaldi:` offers."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator

from kaldi_shar.codecs.kind import Kind
from kaldi_shar.formats.paths import one_folder
from kaldi_shar.sets.checking import Report, RunTasks
from kaldi_shar.sets.sink import Sink, Writing
from kaldi_shar.sets.source import Reading, Source
from kaldi_shar.specifier import Location, Specifier, split_locations
from kaldi_shar.support.skips import Skips

_SCRIPTS = {"features": "feats.scp", "recording": "wav.scp"}


def recognises(path: str) -> bool:
    return any(os.path.exists(os.path.join(path, name)) for name in ("wav.scp", "feats.scp"))


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    """As a table, features and unsegmented audio are read as their scripts are, with no other file opened."""
    folder = one_folder(spec, locations)
    if reading.as_table and reading.kind and (path := _script_for(spec, folder, reading.kind)):
        from kaldi_shar.formats.kaldi.scp import ScriptSource

        return ScriptSource(spec._replace(container="scp", name=path), skips, reading)
    from kaldi_shar.formats.kaldi_dir.read.source import KaldiSource

    return KaldiSource(folder, skips, reading, spec.frame_shift)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    from kaldi_shar.formats.kaldi_dir.write.sink import KaldiSink

    locations = [location for joined in split_locations(spec.name) for location in joined]
    return KaldiSink(spec, writing, one_folder(spec, locations))


def _has_usual_timing(spec: Specifier, folder: str, files: Collection[str]) -> bool:
    from kaldi_shar.formats.kaldi_dir.read.frames import starts_as_usual
    from kaldi_shar.formats.kaldi_dir.read.tables import read_frame_shift
    from kaldi_shar.model.timing import DEFAULT_SHIFT

    shift = spec.frame_shift or ("frame_shift" in files and read_frame_shift(os.path.join(folder, "frame_shift")))
    return (shift or DEFAULT_SHIFT) == DEFAULT_SHIFT and starts_as_usual(folder, bool(shift))


def _script_for(spec: Specifier, folder: str, kind: Kind[object]) -> str | None:
    """The path of the script that is just this table, in key order, if the directory has one."""
    from kaldi_shar.formats.kaldi_dir.read.keyed_file import is_sorted_script
    from kaldi_shar.formats.kaldi_dir.read.tables import files_in

    name = _SCRIPTS.get(spec.field or kind.field or "")
    if not name or (kind.field, name) not in _SCRIPTS.items():
        return None
    files, path = files_in(folder), os.path.join(os.path.abspath(folder), name)
    if name == "feats.scp" and not _has_usual_timing(spec, folder, files):
        return None  # Only the records of a set carry a frame shift and a rate to the writer.
    return path if name in files and (name != "wav.scp" or "segments" not in files) and is_sorted_script(path) else None


def verify(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    from kaldi_shar.formats.kaldi_dir.verify import verify_directory

    for locations in split_locations(spec.name):
        yield from verify_directory(one_folder(spec, locations), spec, deep)
