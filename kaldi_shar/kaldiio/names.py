"""Specifiers, filenames and file objects, as kaldiio takes them."""

from __future__ import annotations

import io
import os
import sys
from typing import IO, Any

from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import Specifier, parse_rspecifier, parse_wspecifier
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.names import PathLike
from kaldi_shar.streams.output import open_output
from kaldi_shar.streams.reader import Reader, open_command, open_input

FileOrName = PathLike | IO[Any]
_FLAGS = ("t", "o", "p", "f", "s", "cs")


def name_of(file: object) -> str | None:
    """None for a file object."""
    return os.fspath(file).strip() if isinstance(file, str) or hasattr(file, "__fspath__") else None


def is_text(file: object) -> bool:
    return hasattr(file, "encoding")


def binary_side(file: Any) -> Any:
    """The bytes beneath a file that was opened as text, such as sys.stdout."""
    if not is_text(file):
        return file
    if not hasattr(file, "buffer"):
        raise UsageError(f"a {type(file).__name__} cannot hold an archive; use io.BytesIO, or a file opened with 'b'")
    file.flush()
    return file.buffer


def can_seek(file: object) -> bool:
    return hasattr(file, "seekable") and bool(file.seekable())


def open_reader(file: Any) -> Reader:
    """Closing the reader leaves a caller's file object open."""
    name = name_of(file)
    if name is not None:
        return open_input(name)
    name = str(getattr(file, "name", f"a {type(file).__name__}"))
    if is_text(file):
        return Reader(name, receive=lambda size: key_bytes(file.read(size)))
    return Reader(name, receive=file.read1 if hasattr(file, "read1") else file.read)


def check_endian(endian: str) -> None:
    if endian != "<":
        raise UsageError(f"endian={endian!r} is not supported, since Kaldi's files are little-endian; leave it out")


def _without_options(specifier: str, unwanted: tuple[str, ...]) -> str:
    options, colon, name = specifier.strip().partition(":")
    return ",".join(word for word in options.split(",") if word not in unwanted) + colon + name


def for_reading(specifier: str) -> str:
    """kaldiio lets a writer's options stand in an rspecifier."""
    return _without_options(specifier, ("f",))


def for_writing(specifier: str) -> Specifier:
    """kaldiio lets a reader's options stand in a wspecifier, and lets scp come before ark."""
    text = _without_options(specifier, ("o", "s", "cs"))
    options, _, names = text.partition(":")
    words = options.split(",")
    if [word for word in words if word in ("ark", "scp")] != ["scp", "ark"]:
        return parse_wspecifier(text)
    words.remove("ark")
    spec = parse_wspecifier(f"ark,{','.join(words)}:{names}")
    return spec._replace(source=specifier, name=spec.scp or "", scp=spec.name)


def parse_specifier(specifier: str) -> dict[str, Any]:
    """The names under "ark" and "scp", or None, and whether each of t, o, p, f, s and cs is given.

    Another container, such as `shar:`, adds its name under its own word.
    """
    words = specifier.partition(":")[0].split(",")
    try:
        spec = parse_rspecifier(for_reading(specifier))
    except UsageError:
        spec = for_writing(specifier)
    return {"ark": None, "scp": spec.scp, spec.container: spec.name, **{flag: flag in words for flag in _FLAGS}}


class _FromCommand(io.RawIOBase):
    def __init__(self, command: str) -> None:
        self._reader = open_command(command)
        self.name = self._reader.name

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        data = self._reader.read(len(target))
        target[: len(data)] = data
        return len(data)

    def close(self) -> None:
        super().close()
        self._reader.close()


class _ToCommand(io.RawIOBase):
    def __init__(self, wxfilename: str) -> None:
        self._output = open_output(wxfilename)
        self.name = self._output.name

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._output.write(data)
        self._output.flush()
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._output.finish()


class _StandardStream:
    """Stands for stdin or stdout, which must stay open. `with` gives the stream itself."""

    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Any:
        return iter(self._stream)

    def __enter__(self) -> IO[Any]:
        return self._stream

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.flush()


def open_like_kaldi(name: FileOrName, mode: str = "r") -> Any:
    """Open a file, `COMMAND |`, `| COMMAND` or `-`. A command that fails raises OSError."""
    text = name_of(name)
    if text is None:
        return name
    binary, reading = "b" in mode, "r" in mode
    if text == "-":
        standard = sys.stdin if reading else sys.stdout
        return _StandardStream(binary_side(standard) if binary else standard)
    if not text.startswith("|") and not text.endswith("|"):
        return open(text, mode, encoding=None if binary else "utf-8")
    if reading != text.endswith("|"):
        raise UsageError(f"'{text}' cannot be opened with mode {mode!r}; read 'COMMAND |', and write '| COMMAND'")
    pipe = io.BufferedReader(_FromCommand(text[:-1])) if reading else io.BufferedWriter(_ToCommand(text))
    return pipe if binary else io.TextIOWrapper(pipe, "utf-8")
