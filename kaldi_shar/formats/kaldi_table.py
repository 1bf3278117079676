"""What `ark:` and `scp:` offer. As tables they have their own quick path, and as sets they have one field."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kaldi_shar.formats import ark, scp
from kaldi_shar.sets.sink import Sink, Writing

if TYPE_CHECKING:
    from kaldi_shar.codecs.kind import Kind
    from kaldi_shar.sets.checking import Report, RunTasks
    from kaldi_shar.sets.source import Reading, Source
    from kaldi_shar.sets.table import Table
    from kaldi_shar.specifier import Location, Specifier
    from kaldi_shar.support.skips import Skips

_MODULES = {"ark": ark, "scp": scp}


def recognises(path: str) -> bool | str:
    """Any file that no other format recognises is taken for an archive, as those have no magic number."""
    return not os.path.isdir(path) and f"{'scp' if path.endswith('.scp') else 'ark'}:{path}"


def open_table(spec: Specifier, kind: Kind[object], skips: Skips) -> Table:
    return _MODULES[spec.container].open_table(spec, kind, skips)  # type: ignore[no-any-return]


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    return (ark.ArchiveSink if spec.container == "ark" else scp.ListedFilesSink)(spec, writing)


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    from kaldi_shar.formats.table_sources import ArchiveSource, ScriptSource

    return (ArchiveSource if spec.container == "ark" else ScriptSource)(spec, skips, reading)


def verify(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    from kaldi_shar.formats.table_sources import verify_table

    return verify_table(spec, deep, run)
