"""The scp of an array job or of kept work. It points into that at first, and into the set after shar-commit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from kaldi_shar.errors import MissingFileError, UsageError
from kaldi_shar.formats.kaldi.script_output import ScriptOutput
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import parts
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.write.work import Work
from kaldi_shar.model.item import Item, shard_record
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.lines import key_bytes, key_text, numbered_lines
from kaldi_shar.streams.names import is_url, parse_wxfilename
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.spans import Span
from kaldi_shar.support import log


def check_job(spec: Specifier, folder: str) -> None:
    if spec.job and is_url(folder):
        raise UsageError(f"{spec.source}: job= needs a shared file system; commit there, then upload with shar-copy")
    if spec.job and spec.scp is not None and (parse_wxfilename(spec.scp)[0] != "file" or is_url(spec.scp)):
        raise UsageError(f"{spec.source}: shar-commit must update the scp of a job; write it to a local file")


def add_lines(script: ScriptOutput, items: Iterable[Item], field: str, folder: str) -> None:
    """Point at each item's payload, in the file of the same name in `folder`."""
    for item in items:
        if field in item.fields:
            span = cast(Span, shard_record(item, field).data)
            script.add(key_bytes(item.key), os.fsencode(f"{folder}/{os.path.basename(span.file.name)}"), span.offset)


def point_into_work(
    work: Work, job: tuple[int, int] | None, state: Mapping[str, Any], script: ScriptOutput
) -> dict[str, Any]:
    """Fill the scp of one field whose work is about to wait for shar-commit. Returns the state to leave with that."""
    field = state["field"]
    place = "/".join((work.folder, *parts.waiting_place(field, job)))
    add_lines(script, SharSource(layout.staged_layout(work.path)).items([field]), field, place)
    return {**state, "scp": {"path": os.path.abspath(script.name), "folder": work.folder}}


def _lines(path: str) -> Iterator[bytes]:
    with open_path(path) as reader:
        yield from (line for _, line in numbered_lines(reader))


def update(home: str, states: Iterable[Mapping[str, Any]]) -> None:
    """Make the scp files of parts that have just been published point into the set at `home`."""
    source = None
    for state in states:
        if "scp" not in state:
            continue
        path, field = state["scp"]["path"], state["field"]
        # A part's state may come from anyone, so only a file that still points into that part is replaced.
        mark = os.fsencode("/{}/{}/".format(*parts.waiting_place(field, state.get("job"))))
        try:
            marks = {mark in line for line in _lines(path)}
        except MissingFileError:
            marks = {False}
        if False in marks:
            log.warn(f"{path} was moved or changed after its job wrote it, so it does not point into the set")
        elif marks:
            source = source or SharSource(layout.read_layout([*state["request"]["base"], home]))
            items = (source.find(key_text(line.split()[0]), [field]) for line in _lines(path))
            script = ScriptOutput(path)
            with script:
                add_lines(script, filter(None, items), field, state["scp"]["folder"])
