"""What `tar:` offers. Each part is imported when it is first needed, so that reading starts quickly."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.paths import is_folder
from kaldi_shar.formats.tar.read import join, saved
from kaldi_shar.formats.tar.shards import NUMBER, is_shard_list, is_shard_name
from kaldi_shar.specifier import Specifier, split_locations, unescape
from kaldi_shar.streams import transaction
from kaldi_shar.streams.names import is_url

if TYPE_CHECKING:
    from kaldi_shar.sets.checking import Report, RunTasks
    from kaldi_shar.sets.sink import Sink, Writing


open_source = join.open_source


def recognises(path: str) -> bool | str:
    """A name that is no file may be a pattern, and is then used as it is."""
    if is_folder(path):
        return any(map(is_shard_name, transaction.entries(path) or ()))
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
    from kaldi_shar.formats.tar.write.folder_sink import ColumnSink, FolderSink
    from kaldi_shar.formats.tar.write.sink import OneTarSink

    (*sources, (name, _)), *more = split_locations(spec.name)
    if more:
        raise UsageError(f"{spec.source}: :: is for reading; name one target")
    is_file = not name.startswith(("|", "pipe:"))
    is_sharded = is_file and (
        name.endswith("/") or NUMBER.search(name.replace("\\%", "")) or os.path.isdir(unescape(name))
    )
    if is_file and not (sources or is_sharded) and name.lower().endswith(".json"):
        raise UsageError(f"{spec.source}: a saved join is for reading; add a column with tar:{name},NEW/")
    sink = ColumnSink(spec, writing) if sources else (FolderSink if is_sharded else OneTarSink)(spec, writing)
    try:
        sink.open(name)
    except BaseException:
        sink.abort(keep_work=writing.resume)
        raise
    return sink


def verify(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    from kaldi_shar.formats.tar.verify import verify_tars

    return verify_tars(spec, deep, run)
