"""Payloads: bytes in memory, or pieces of a file that are read only when needed."""

from __future__ import annotations

from kaldi_shar.errors import DataError
from kaldi_shar.streams.files import File
from kaldi_shar.support import settings
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.scratch import scratch

Buffer = bytes | bytearray | memoryview
SMALL = 1 << 16  # Bytes. A smaller payload costs too little to be worth reading in part.
_BLOCK = 1 << 22


class Span:
    """Bytes of a file that have not been read yet. With a `crc`, reading them all checks it."""

    __slots__ = ("crc", "file", "offset", "size", "start")

    def __init__(self, file: File, offset: int, size: int, crc: int | None = None) -> None:
        self.file = file
        self.offset = offset
        self.size = size
        self.crc = crc
        self.start = b""  # The payload's first bytes, where whoever made the span has already read them.

    def __len__(self) -> int:
        return self.size

    def check_size(self) -> None:
        if self.size > self.file.longest_record:
            raise settings.over_limit("RECORD", self.size)

    def read(self) -> bytes:
        self.check_size()
        data = self.start if len(self.start) == self.size else self.file.read(self.offset, self.size)
        self.check(len(data), crc32(data) if self.crc is not None else 0)
        return data

    def read_for_now(self) -> memoryview:
        """As `read`, into memory that this thread's next call overwrites."""
        self.check_size()
        self.read_into(data := scratch("payload", self.size), b"")
        return data

    def read_into(self, target: memoryview, skipped: bytes) -> None:
        """Fill `target` with all but the first bytes, which the caller has already read as `skipped`."""
        size = len(skipped) + self.file.read_into(self.offset + len(skipped), target)
        if size != self.size or self.crc is not None:
            self.check(size, crc32(target, crc32(skipped)))

    def check(self, size: int, crc: int) -> None:
        if size != self.size:
            raise DataError(f"{self.file.name} ends {self.size - size} bytes early; it was cut short, so restore it")
        if self.crc is not None and crc != self.crc:
            raise damaged_payload()


Payload = Buffer | Span


def damaged_payload() -> DataError:
    return DataError("the payload fails its CRC-32 check; restore the shard, or skip the item with the p option")


def load(payload: Payload) -> Buffer:
    return payload.read() if isinstance(payload, Span) else payload


def head(payload: Payload, size: int) -> bytes:
    """The first bytes of a payload, unchecked."""
    if not isinstance(payload, Span):
        return bytes(payload[:size])
    if len(payload.start) >= size:
        return payload.start[:size]
    return payload.file.read(payload.offset, min(size, payload.size))


def slice_of(payload: Payload, start: int, size: int) -> Payload:
    """A piece of a payload, left unread unless there is a checksum to verify."""
    if isinstance(payload, Span) and payload.crc is None:
        return Span(payload.file, payload.offset + start, size)
    return memoryview(load(payload))[start : start + size]


def peek(payload: Payload, start: int, size: int) -> bytes:
    """Some bytes of a payload, unchecked. They are fewer at its end."""
    if not isinstance(payload, Span):
        return bytes(payload[start : start + size])
    return payload.file.read(payload.offset + start, max(min(size, payload.size - start), 0))


def _verified_spans(file: File) -> set[tuple[int, int, int]]:
    """The offset, size and CRC of each payload of a file that has passed its check. It starts empty."""
    return set()


def verified(payload: Payload) -> Payload:
    """The payload with no checksum left to verify, so that it can be read in part. A large one is checked once."""
    if not isinstance(payload, Span) or payload.crc is None:
        return payload
    if payload.size <= SMALL:
        return payload.read()
    known, identity = payload.file.cached(_verified_spans), (payload.offset, payload.size, payload.crc)
    if identity not in known:
        size = crc = 0
        for start in range(0, payload.size, _BLOCK):
            block = peek(payload, start, _BLOCK)
            size, crc = size + len(block), crc32(block, crc)
        payload.check(size, crc)
        known.add(identity)
    return Span(payload.file, payload.offset, payload.size)
