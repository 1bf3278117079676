"""What `shar:` offers. Each part is imported when it is first needed, so that reading starts quickly."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.sets.sink import Purpose
from kaldi_shar.specifier import Location, Specifier
from kaldi_shar.streams.names import is_url

if TYPE_CHECKING:
    from kaldi_shar.sets.checking import Report, RunTasks
    from kaldi_shar.sets.sink import Sink, Writing
    from kaldi_shar.sets.source import Reading, Source
    from kaldi_shar.support.skips import Skips


def recognises(path: str) -> bool:
    """A folder with cuts, or one that is to have them."""
    endings = (".ark", ".scp", ".tar", ".gz", ".tgz", ".xz", ".txz", ".bz2", ".tbz2", ".tbz", ".json", ".jsonl")
    remote_folder = is_url(path) and not path.endswith(endings)
    if not (os.path.isdir(path) or path.endswith("/") or remote_folder):
        return False
    shards = layout.list_shards(path.rstrip("/") or "/")
    return "cuts" in shards or not (shards or (os.path.isdir(path) and set(os.listdir(path)) - {"cuts"}))


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    from kaldi_shar.formats.shar.read.source import SharSource

    if spec.missing != "none" and not (reading.kind or reading.field_name):
        raise UsageError(f"{spec.source}: missing= is for joins of tars; a sample leaves out the fields that it lacks")
    found = layout.read_layout(layout.folders_in(locations))
    if reading.shards_by_set:
        tags, count = [file.tag for file in found.cuts], reading.shards_by_set[0]
        if count and layout.growth_of(found.folders[0]).has_outgrown(tags[:count], tags):
            found = found.part(slice(count))
    return SharSource(found, skips, corrected=True)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    from kaldi_shar.formats.shar.write.add_fields import FieldsSink
    from kaldi_shar.formats.shar.write.sink import NewSetSink

    return (FieldsSink if writing.purpose is Purpose.ADD_FIELDS else NewSetSink)(spec, writing)


def index(spec: Specifier) -> Iterator[tuple[str, int]]:
    from kaldi_shar.formats.shar.write.publish import index_set

    return ((folder, index_set(folder)) for folder, *_ in layout.folders_of(spec.name))


def verify(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    from kaldi_shar.formats.shar.verify import verify_sets

    return verify_sets(spec, deep, run)
