"""Payloads kept in an unnamed temporary file, so that memory does not grow with them."""

from __future__ import annotations

import os

from kaldi_shar.errors import stream_error
from kaldi_shar.streams import disk
from kaldi_shar.streams.files import File, Handle
from kaldi_shar.streams.spans import Payload, Span, load
from kaldi_shar.support import settings


class _TemporaryFile(File):
    """It has no name to be opened by again, so it stays out of the pool."""

    def __init__(self, folder: str | None) -> None:
        import tempfile

        self.name = f"a temporary file in {folder or tempfile.gettempdir()}"
        self.size, self.longest_record = 0, settings.limit("RECORD")
        with disk.doing(f"create {self.name}"), tempfile.TemporaryFile(dir=folder) as file:
            self._handle = Handle(os.dup(file.fileno()))


class Spool:
    """The file is made on first use, in `folder` or else in TMPDIR, and is deleted with the last Span into it."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._file: File | None = None

    @property
    def file(self) -> File:
        if self._file is None:
            self._file = _TemporaryFile(self._folder)
        return self._file

    def add(self, payload: Payload) -> Span:
        file, data = self.file, memoryview(load(payload))
        span = Span(file, file.size, len(data))
        try:
            while data:
                count = os.pwrite(file.handle().fileno(), data, file.size)
                data = data[count:]
                file.size += count
        except OSError as error:
            raise stream_error(error, f"write {file.name}") from None
        return span
