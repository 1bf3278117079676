"""Kaldi's extended filenames: what an rxfilename or a wxfilename refers to."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import is_specifier

PathLike = str | os.PathLike[str]
PRIVATE = ".kaldi-shar"  # The subfolder for the lock, the journal and the work, unless a format names another.
_SPACE = " \t\r\n\f\v"
_URL = re.compile(r"(s3|s3a|gs|gcs|https?|az|abfss?)://", re.I)


class Name(NamedTuple):
    kind: str  # "standard", "command" or "file", which includes URLs.
    target: str
    offset: int | None = None


def is_url(name: str) -> bool:
    return "://" in name and _URL.match(name) is not None


def parse_rxfilename(name: str) -> Name:
    if name in ("", "-"):
        return Name("standard", "standard input")
    if name[0] == "|":
        raise UsageError(f"'{name}' is a pipe to write to; to read from a command, write 'COMMAND |'")
    if name[-1] == "|":
        return Name("command", name[:-1])
    path, colon, offset = name.rpartition(":")
    if colon and offset.isascii() and offset.isdigit():
        _check_path(path, "'COMMAND |'")
        return Name("file", path, int(offset))
    _check_path(name, "'COMMAND |'")
    return Name("file", name)


def parse_wxfilename(name: str) -> Name:
    if name in ("", "-"):
        return Name("standard", "standard output")
    if name[0] == "|":
        return Name("command", name[1:])
    if re.search(r":[0-9]+\Z", name):
        raise UsageError(f"cannot write at an offset, as in '{name}'; name a whole file")
    _check_path(name, "'| COMMAND'")
    return Name("file", name)


def _check_path(path: str, pipe_form: str) -> None:
    if path != path.strip(_SPACE):
        raise UsageError(f"the filename '{path}' starts or ends with whitespace; remove it")
    if "|" in path:
        raise UsageError(f"the filename '{path}' has a '|' in the wrong place; a pipe is written {pipe_form}")
    if "\0" in path:
        raise UsageError("a filename has a NUL byte in it; if this is an archive, read it with ark:")
    if ":" in path and is_specifier(path):
        raise UsageError(f"'{path}' is a table, but one file is needed here; drop the part up to the colon")


def is_path(name: str) -> bool:
    """Whether the system could take this text, which may come from a damaged file, as the name of a file."""
    return not re.search("[\0\ud800-\udc7f\udd00-\udfff]", name)
