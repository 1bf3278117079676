"""gzip, read and written as a stream."""

from __future__ import annotations

import zlib

from kaldi_shar.errors import DataError
from kaldi_shar.streams.files import Buffer
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import Reader, from_bytes
from kaldi_shar.support import settings

MAGIC = b"\x1f\x8b\x08"
_GZIP = 16 + zlib.MAX_WBITS


def unzipped(source: Reader) -> Reader:
    """The content of `source` if it is gzipped, else `source` itself."""
    if source.peek(3) != MAGIC:
        return source
    state = zlib.decompressobj(_GZIP)

    def receive(size: int) -> bytes:
        nonlocal state
        while True:
            if state.eof:  # Another gzip member may follow, or zeros that pad a block.
                data = state.unused_data.lstrip(b"\0")
                while not data and (more := source.read(1 << 16)):
                    data = more.lstrip(b"\0")
                if not data:
                    return b""
                state = zlib.decompressobj(_GZIP)
            else:
                data = state.unconsumed_tail or source.read(1 << 16)
            try:
                content = state.decompress(data, size)
            except zlib.error as error:
                raise DataError(f"the gzip data is damaged ({error}); restore the file") from None
            if content:
                return content
            if not data and not state.eof:
                raise DataError("the gzip data ends early; the file is truncated, so restore it")

    return Reader(source.name, receive=receive, release=source.close)


def unzip(data: Buffer) -> bytes:
    if data[:3] != MAGIC:
        raise DataError("it is named .gz but is not gzipped; rename it, or read it undecoded")
    reader = unzipped(from_bytes(data))
    most = settings.limit("UNZIPPED")
    pieces = []
    while piece := reader.read(1 << 20):
        pieces.append(piece)
        most -= len(piece)
        if most < 0:
            raise settings.over_limit("UNZIPPED")
    return b"".join(pieces)


class Zipped(Output):
    """Gzips into another output. The header has no time in it, so equal input gives equal bytes."""

    def __init__(self, inner: Output) -> None:
        super().__init__(inner.name, -1)
        self.atomic = inner.atomic
        self._inner = inner
        self._state = zlib.compressobj(6, zlib.DEFLATED, _GZIP)

    def _write(self, pieces: list[memoryview]) -> int:
        self._inner.write(self._state.compress(pieces[0]))
        return len(pieces[0])

    def finish(self) -> None:
        self._send()
        self._inner.write(self._state.flush())
        self._inner.finish()

    def withdraw(self) -> None:
        self._inner.withdraw()

    def publish(self) -> None:
        self._inner.publish()

    def abort(self, last_words: bytes = b"") -> None:
        self._inner.abort()
