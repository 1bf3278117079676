"""What `tar:` offers. Each part is imported when it is first needed, so that reading starts quickly."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kaldi_shar.formats.paths import is_folder
from kaldi_shar.formats.tar import folder, join, saved
from kaldi_shar.formats.tar.shards import is_shard_list, is_shard_name
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.names import is_url

if TYPE_CHECKING:
    from kaldi_shar.codecs.kind import Kind
    from kaldi_shar.sets.checking import Report, RunTasks
    from kaldi_shar.sets.sink import SampleSink, Sink, Writing
    from kaldi_shar.sets.table import TableSink

open_source = join.open_source


def recognises(path: str) -> bool | str:
    """A name that is no file may be a pattern, and is then used as it is."""
    if is_folder(path):
        return any(map(is_shard_name, folder.entries(path) or ()))
    if os.path.exists(path):
        return is_shard_name(path) or is_shard_list(path) or (saved.is_saved_join(path) and saved.looks_saved(path))
    if is_url(path) and saved.is_saved_join(path):
        return saved.looks_saved(path)
    return (is_shard_name(path) or (saved.is_saved_join(path) and not _is_pair_of_manifests(path))) and f"tar:{path}"


def _is_pair_of_manifests(name: str) -> bool:
    return all(
        os.path.isfile(path) and not saved.looks_saved(path) and not is_shard_name(path) for path in name.split(",")
    )


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    from kaldi_shar.formats.tar.sinks import TarSink

    return TarSink(spec, writing)


def open_column_sink(spec: Specifier, writing: Writing, label: str) -> Sink:
    from kaldi_shar.formats.tar.computed import TarColumnSink

    return TarColumnSink(spec, writing, label)


def open_table_sink(spec: Specifier, kind: Kind[object], method: int) -> TableSink:
    from kaldi_shar.formats.tar.sinks import MemberSink

    return MemberSink(spec, kind, method)


def open_sample_sink(spec: Specifier) -> SampleSink:
    from kaldi_shar.formats.tar.sinks import MembersWriter

    return MembersWriter(spec)


def verify(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    from kaldi_shar.formats.tar.verify import verify_tars

    return verify_tars(spec, deep, run)
