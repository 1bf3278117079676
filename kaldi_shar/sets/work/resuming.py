"""Receipts of finished parts in a work folder, and the checks that make it safe to keep those parts."""

from __future__ import annotations

import glob
import hashlib
import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kaldi_shar import __version__
from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import MissingFileError, UsageError
from kaldi_shar.sets.sink import Receipt
from kaldi_shar.sets.source import Source
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import write_file
from kaldi_shar.support import log


def _read(path: str) -> Any:
    try:
        file = File(path)
    except MissingFileError:
        return None
    return jsontext.loads(file.read(0, file.size))


def _receipt_path(work: str, number: int) -> str:
    return os.path.join(work, f"done.{number:06d}")


def receipt_paths(work: str | None) -> list[str]:
    return glob.glob(os.path.join(glob.escape(work), "done.*")) if work else []


def has_receipts(work: str | None) -> bool:
    return bool(receipt_paths(work))


def finished_files(work: str) -> list[str]:
    """The receipts, and the files of the parts that they stand for."""
    receipts = receipt_paths(work)
    return [*receipts, *(os.path.join(work, name) for path in receipts for name in _read(path)["files"])]


def forget(work: str) -> None:
    for path in receipt_paths(work):
        os.unlink(path)


def stamp(source: Source, positions: Iterable[int]) -> str:
    """Changes when a file that these items are read from does."""
    digest = hashlib.sha256()
    for path in dict.fromkeys(path for position in positions for path in source.input_files(position)):
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            continue
        digest.update(b"%s %d %d\0" % (os.fsencode(path), status.st_size, status.st_mtime_ns))
    return digest.hexdigest()


def note(work: str, number: int, receipt: Receipt, files_stamp: str) -> None:
    files = [os.path.relpath(path, work) for path in receipt.files]
    content = {"stamp": files_stamp, "count": receipt.items, "files": files, "fields": receipt.fields}
    write_file(_receipt_path(work, number), jsontext.dumps(content), sync=True)


def noted_version(work: str) -> str | None:
    """The version of the user's code that did the work."""
    noted = _read(os.path.join(work, "version"))
    return noted if isinstance(noted, str) else None


def has_other_version(work: str, version: str) -> bool:
    """Whether parts were finished by another version of the user's code."""
    noted = noted_version(work)
    if noted is None:
        forget(work)  # A run was killed while it cleared the folder.
    return has_receipts(work) and noted != version


def note_version(work: str, version: str) -> None:
    write_file(os.path.join(work, "version"), jsontext.dumps(version))


def _changed(what: str) -> UsageError:
    return UsageError(f"{what} changed since the work began; restore that, or start afresh without --resume")


def _check_plan(work: str, source: Source, parts: Mapping[int, Sequence[int]], options: object) -> None:
    """Record all that decides the bytes, or compare it with the record of the run that is resumed."""
    order = hashlib.sha256()
    for positions in parts.values():
        order.update(array("q", [len(positions), *positions]))
    plan = {"the release of kaldi-shar": __version__, "the source": source.state()}
    plan["the options"] = jsontext.dumps([options, order.hexdigest()]).decode()
    path = os.path.join(work, "plan")
    if (before := _read(path)) is None:
        forget(work)  # A run that was killed while it cleared the folder may have left receipts of another plan.
        write_file(path, jsontext.dumps(plan), sync=True)
    elif different := next((what for what in plan if plan[what] != before.get(what)), None):
        raise _changed(different)


def finished_parts(
    work: str, source: Source, parts: Mapping[int, Sequence[int]], options: object
) -> dict[int, Receipt]:
    """The receipts of the parts that an earlier run completed."""
    _check_plan(work, source, parts, options)
    receipts = {}
    for number, positions in parts.items():
        noted = _read(_receipt_path(work, number))
        if not noted:
            continue
        files = [os.path.join(work, name) for name in noted["files"]]
        if not all(map(os.path.exists, files)):
            os.unlink(_receipt_path(work, number))  # It must not mark the part as done while that is written again.
            continue
        if noted["stamp"] != stamp(source, positions):
            raise _changed(f"a file that went into shard {number}")
        if noted["count"] < len(positions) and not source.skips.permissive:
            raise _changed("--permissive")
        source.skips.count += len(positions) - noted["count"]
        receipts[number] = Receipt(noted["count"], files, noted["fields"])
    if receipts:
        log.info(f"Resuming with {len(receipts)} of {len(parts)} shards done.")
    return receipts
