"""What `ark:` and `scp:` offer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaldi_shar.sets.checking import Report, RunTasks
    from kaldi_shar.sets.sink import Sink, Writing
    from kaldi_shar.sets.source import Reading, Source
    from kaldi_shar.specifier import Location, Specifier
    from kaldi_shar.support.skips import Skips


def recognises(path: str) -> bool | str:
    """Any file that no other format recognises is taken for an archive, as those have no magic number."""
    return not os.path.isdir(path) and f"{'scp' if path.endswith('.scp') else 'ark'}:{path}"


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    if spec.container == "scp":
        from kaldi_shar.formats.kaldi.scp import ScriptSource

        return ScriptSource(spec, skips, reading)
    from kaldi_shar.formats.kaldi.ark import ArchiveSource, SortedArchiveSource

    holds_one_record = reading.as_table and spec.sorted and spec.called_sorted
    return (SortedArchiveSource if holds_one_record else ArchiveSource)(spec, skips, reading)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    from kaldi_shar.formats.kaldi.sink import ArchiveSink, ListedFilesSink

    return (ArchiveSink if spec.container == "ark" else ListedFilesSink)(spec, writing)


def verify(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    from kaldi_shar.formats.kaldi.verify import verify_table

    return verify_table(spec, deep, run)
