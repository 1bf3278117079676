"""The pages of an Ogg file. libsndfile passes over damaged pages, and stops after the first link of a chain."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

from kaldi_shar.codecs.audio.signatures import damaged

_PAGE = struct.Struct("<4sxBqIIIB")
_FIRST_PAGE, _LAST_PAGE = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Link(NamedTuple):
    """One link of an Ogg chain. Each file that was joined to make the chain is a link."""

    data: bytes
    streams: int  # More than one in a video.
    closed: bool  # Whether each stream has its last page. Some recorders never write one.


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC-32 is zlib's with the bits in the other order, and with no inversion before or after."""
    mirrored = page.translate(_MIRRORED)
    crc = zlib.crc32(mirrored[:22] + bytes(4) + mirrored[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_MIRRORED)


def _page(data: bytes, at: int) -> tuple[int, int, int, int]:
    """The flags, the stream, the number and the end of the page at `at`."""
    table = at + _PAGE.size
    if table > len(data):
        raise damaged("the audio is truncated: its last Ogg page is not whole")
    magic, flags, _, stream, number, _, segments = _PAGE.unpack_from(data, at)
    end = table + segments + sum(data[table : table + segments])
    if magic == b"OggS" and end > len(data):
        raise damaged("the audio is truncated: its last Ogg page is not whole")
    if magic != b"OggS" or _checksum(data[at:end]) != data[at + 22 : at + 26]:
        raise damaged(f"the audio is damaged: the Ogg page at byte {at} fails its checksum")
    return flags, stream, number, end


def _take_link(data: bytes, start: int) -> Link:
    expected: dict[int, int] = {}  # The next page number of each stream that has not ended.
    at, streams, has_body = start, 0, False
    while at < len(data):
        flags, stream, number, end = _page(data, at)
        if flags & _FIRST_PAGE:
            if has_body:
                break
            streams += 1
        elif expected.get(stream) == number:
            has_body = True
        else:
            raise damaged(f"the audio is damaged: Ogg pages are missing before byte {at}")
        expected[stream], at = number + 1, end
        if flags & _LAST_PAGE:
            del expected[stream]
            if not expected:
                break
    return Link(data[start:at], streams, not expected)


def links(data: bytes) -> list[Link]:
    """The links of a chain, without the tags or padding between them. It raises if a page is damaged or missing."""
    found = []
    at = 0
    while (at := data.find(b"OggS", at)) >= 0:
        found.append(_take_link(data, at))
        at += len(found[-1].data)
    return found


def with_first_channels(opus: bytes, count: int) -> bytes:
    """An Opus file that has a stream for each channel, with a header that lists only the first channels.

    The header is alone on the first page. It has the number of channels at byte 9, and ends with the stream of each
    from byte 21 on. RFC 7845 allows streams that no channel uses.
    """
    end = _page(opus, 0)[3]
    old = opus[_PAGE.size + 1 : end]
    header = old[:9] + bytes([count]) + old[10 : 21 + count]
    page = opus[: _PAGE.size] + bytes([len(header)]) + header
    return page[:22] + _checksum(page) + page[26:] + opus[end:]
