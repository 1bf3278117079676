"""Compressed streams: gzip, xz and bz2 are recognised by their content, and can be written."""

from __future__ import annotations

import importlib
import re
import zlib
from typing import Any

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import Reader, from_bytes
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support import settings

MAGIC = b"\x1f\x8b\x08"
SIGNATURE_SIZE = 10
_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<xz>\xfd7zXZ\0)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<zstd>\(\xb5/\xfd)"
)
_MODULES = {"gzip": "gzip", "xz": "lzma", "bz2": "bz2"}
_ENDINGS = {"gz": "gzip", "tgz": "gzip", "xz": "xz", "txz": "xz", "bz2": "bz2", "tbz2": "bz2", "tbz": "bz2"}
_GZIP = 16 + zlib.MAX_WBITS


def compression_of(start: bytes) -> str | None:
    """The compression of the data that begins with these SIGNATURE_SIZE bytes, if it has one."""
    match = _SIGNATURE.match(start)
    return match.lastgroup if match else None


def compression_named(path: str) -> str | None:
    """The compression that the ending of a file's name promises, if any."""
    return _ENDINGS.get(path.lower().rpartition(".")[2]) if "." in path else None


class _AsFile:
    """A Reader as the file that a decompressor reads."""

    def __init__(self, source: Reader) -> None:
        self._source = source
        self._last = b""

    def read(self, size: int) -> bytes:
        self._source.peek(min(size, SIGNATURE_SIZE))  # gzip takes a short read within a header for the end.
        self._last = self._source.read(size)
        return self._last

    def only_padding_is_left(self) -> bool:
        """lzma and bz2 stop without an error at a damaged stream that follows a whole one. This tells."""
        if any(self._last[-4:]):
            return False
        while self.read(1 << 16):
            if any(self._last):
                return False
        return True


def unzipped(source: Reader) -> Reader:
    """The content of `source` if it is compressed, else `source` itself."""
    kind = compression_of(source.peek(SIGNATURE_SIZE))
    if kind is None:
        return source
    if kind not in _MODULES:
        raise DataError(f"it is compressed with {kind}; read it through a pipe, as in '{kind} -dc FILE |'")
    module = importlib.import_module(_MODULES[kind])
    file = _AsFile(source)
    stream = module.open(file, format=module.FORMAT_XZ) if kind == "xz" else module.open(file)
    damage = module.LZMAError if kind == "xz" else (OSError, zlib.error)

    def receive(size: int) -> bytes:
        try:
            content: bytes = stream.read1(size)
        except KaldiSharError:  # The source has failed, and not the data.
            raise
        except EOFError:
            raise DataError(f"the {kind} data ends early; the file is truncated, so restore it") from None
        except damage as error:
            raise DataError(f"the {kind} data is damaged ({error}); restore the file") from None
        if not content and not file.only_padding_is_left():
            raise DataError(f"the {kind} data is damaged after the end of a stream; restore the file")
        return content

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


def _compressor(kind: str) -> Any:
    if kind == "gzip":
        return zlib.compressobj(6, zlib.DEFLATED, _GZIP)
    module = importlib.import_module(_MODULES[kind])
    return module.LZMACompressor() if kind == "xz" else module.BZ2Compressor()


class Zipped(Output):
    """Compresses into another output. The header has no time in it, so equal input gives equal bytes."""

    def __init__(self, inner: Output, kind: str = "gzip") -> None:
        super().__init__(inner.name, -1)
        self.atomic = inner.atomic
        self._inner = inner
        self._state = _compressor(kind)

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

    def set_aside(self) -> tuple[str, str] | None:
        return self._inner.set_aside()

    def abort(self, last_words: bytes = b"") -> None:
        self._inner.abort()
