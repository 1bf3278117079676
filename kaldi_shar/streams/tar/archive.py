"""One tar file: its members in order, by position or by offset, and a writer."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import cast

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import Reader, from_file
from kaldi_shar.streams.spans import Payload, Span, damaged_payload, load
from kaldi_shar.streams.tar import footer, headers
from kaldi_shar.streams.tar.footer import Listing
from kaldi_shar.streams.tar.headers import BLOCK, END_MARKER, ZERO_BLOCK, Header
from kaldi_shar.streams.zipped import SIGNATURE_SIZE, Zipped, compression_of, unzipped
from kaldi_shar.support import log, settings
from kaldi_shar.support.checksum import crc32

Member = tuple[str, Payload]
_LONGEST_EXTENSION = 1 << 20
_WORTH_JOINING = 1 << 12
_TINY, _TINY_MEMBERS_READ = 1 << 11, 1 << 16
_REGULAR = (b"0", b"\0", b"7")
_HARD_LINK, _SYMLINK, _FOLDER, _SPARSE = b"1", b"2", b"5", b"S"
_EXTENSIONS = (b"x", b"g", b"L", b"K")  # PAX for one member and for all, and GNU's long name and long link.


def scan(reader: Reader, need_end: bool = True) -> Iterator[Member]:
    """The regular members, from the headers. A file's payloads stay unread.

    A stream's payloads are checked against the footer when that arrives, which is after they were given out.
    """
    name = ""
    try:
        while True:
            crcs = array("I")
            for name, payload in _one_archive(reader, need_end):
                if not isinstance(payload, Span):
                    crcs.append(crc32(payload))
                yield name, payload
            if not _after_end(reader, crcs):
                return
    except KaldiSharError as error:
        raise error.at(reader.name + (f", after the member {name[:200]}" if name else "")) from None


def _one_archive(reader: Reader, need_end: bool) -> Iterator[Member]:
    file = reader.file
    earlier: dict[bytes, tuple[int, int]] = {}  # The offset and size of each member, for hard links to it.
    while header := _next_header(reader, need_end):
        name, size, kind, link = header
        if kind in _REGULAR and not name.endswith(b"/"):
            offset, padding = reader.tell(), -size % BLOCK
            if file and offset + size <= file.size:
                earlier[name] = offset, size
                span = Span(file, offset, size)
                span.start = reader.buffer[reader.position : reader.position + min(size, BLOCK)]
                yield key_text(name), span
                _pass_payload(reader, file, offset + size, padding)
            else:
                yield key_text(name), reader.take(size)
                reader.take(padding)
        elif kind == _HARD_LINK and file and link in earlier:
            yield key_text(name), Span(file, *earlier[link])
        else:
            _pass_special(reader, header)


def _pass_payload(reader: Reader, file: File, end: int, padding: int) -> None:
    if end + padding <= file.size:
        reader.seek(end + padding)
    else:
        reader.seek(end)
        reader.take(padding)  # Raises the error for a truncated file.


def _pass_special(reader: Reader, header: Header) -> None:
    """Go past a member that has no data of its own to give."""
    name = key_text(header.name)
    if header.type in (_HARD_LINK, _SPARSE):
        remedy = "make the tar with --hard-dereference and without --sparse"
        raise DataError(f"the member {name} is a hard link or a sparse file; {remedy}")
    if header.type == _SYMLINK:
        raise DataError(f"the member {name} is a symlink, which has no data; make the tar with --dereference")
    if header.type != _FOLDER:
        reader.skip(header.size + -header.size % BLOCK)


def _next_header(reader: Reader, need_end: bool) -> Header | None:
    """The next member's header, with the extended headers before it applied. None at the end of the archive."""
    extended: dict[bytes, bytes] = {}
    while header := headers.parse(reader.peek(BLOCK)):
        reader.position += BLOCK
        if header.type not in _EXTENSIONS:
            return _extend(header, extended) if extended else header
        extended.update(_extension(reader, header.size, header.type))
    _check_end(reader, need_end, member_due=bool(extended))
    return None


def _extend(header: Header, extended: dict[bytes, bytes]) -> Header:
    sparse = any(key.startswith(b"GNU.sparse") for key in extended)
    name, link = extended.get(b"path", header.name), extended.get(b"linkpath", header.link)
    return Header(name, int(extended.get(b"size", header.size)), _SPARSE if sparse else header.type, link)


def _check_end(reader: Reader, need_end: bool, member_due: bool) -> None:
    """No header comes next. That is an error unless the archive ends here."""
    rest = reader.peek(len(END_MARKER))
    if rest == END_MARKER and not member_due:
        return
    if len(rest) < len(END_MARKER) and not rest[:BLOCK].strip(b"\0") and not member_due:
        if need_end:
            raise DataError("the tar has no end marker, so members may be missing; restore it")
        return
    if len(rest) < BLOCK and reader.tell():
        raise DataError("the tar ends inside a header; it is truncated, so restore it")
    raise DataError(f"there is no tar header at byte {reader.tell()}; the file is damaged or is not a tar")


def _extension(reader: Reader, size: int, kind: bytes) -> dict[bytes, bytes]:
    if size > _LONGEST_EXTENSION:
        raise DataError(f"an extended header claims {size} bytes; the tar is damaged, so restore it")
    data = bytes(load(reader.take(size + -size % BLOCK))[:size])
    if kind == b"x":
        return headers.parse_pax(data) if b"path=" in data or b"size=" in data or b"GNU." in data else {}
    return {} if kind == b"g" else {b"path" if kind == b"L" else b"linkpath": data.partition(b"\0")[0]}


def _check_crcs(tar: str, listing: Listing, crcs: array[int]) -> None:
    for name, listed, found in zip(listing.names, listing.crcs or (), crcs, strict=False):
        if listed != found:
            raise damaged_payload().at(f"{tar}, member {name}")


def _after_end(reader: Reader, crcs: array[int]) -> bool:
    """Read what follows an end marker. True if that is another tar, as `cat a.tar b.tar` gives."""
    has_footer = has_garbage = False
    while block := reader.peek(BLOCK):
        size = footer.size_of(block)
        if size and size <= reader.most and (listing := footer.parse(reader.peek(size))):
            has_footer = True
            reader.position += size
            _check_crcs(reader.name, listing, crcs)
        elif block != ZERO_BLOCK and headers.parse(block):
            if has_garbage:
                raise DataError(f"members follow a damaged stretch before byte {reader.tell()}; restore the tar")
            if not has_footer:
                log.warn(f"{reader.name} goes on after an end marker at byte {reader.tell()}; other tools stop there")
            return True
        else:
            has_garbage = has_garbage or bool(block.strip(b"\0"))
            reader.position += len(block)
    return False


def is_zipped(file: File) -> bool:
    """Whether the file is compressed in any way, so that its members have no offsets."""
    return file.cached(_starts_compressed)


def _starts_compressed(file: File) -> bool:
    return compression_of(file.read(0, SIGNATURE_SIZE)) is not None


def footer_of(file: File) -> Listing | None:
    return file.cached(footer.read)


def scanned_listing(file: File, need_end: bool = True) -> Listing:
    """From one scan of the headers. The tar must not be compressed."""
    names, offsets, sizes = [], array("Q"), array("Q")
    for name, payload in scan(from_file(file), need_end):
        names.append(name)
        offsets.append(cast(Span, payload).offset)
        sizes.append(len(payload))
    return Listing(names, offsets, sizes, None)


def read_listing(file: File) -> Listing:
    """From the footer, or else from the headers."""
    return footer.read(file) or scanned_listing(file)


def listing_of(file: File, need_end: bool = True) -> Listing:
    """As `read_listing`, but it is kept with the file."""
    return footer_of(file) or file.cached(scanned_listing if need_end else _listing_with_any_end)


def _listing_with_any_end(file: File) -> Listing:
    return scanned_listing(file, need_end=False)


def _positions_by_offset(file: File) -> dict[int, int]:
    return {start: at for at, start in enumerate(listing_of(file, need_end=False).offsets)}


def span_of(file: File, listing: Listing, at: int) -> Span:
    return Span(file, listing.offsets[at], listing.sizes[at], listing.crcs[at] if listing.crcs else None)


def listed_members(file: File, listings: Iterable[Listing], reads_all: bool = False) -> Iterator[Member]:
    for listing in listings:
        spans = map(Span, repeat(file), listing.offsets, listing.sizes, listing.crcs or repeat(None))
        are_tiny = reads_all and file.is_local and sum(listing.sizes) < _TINY * len(listing.sizes)
        yield from zip(listing.names, _read_together(file, spans) if are_tiny else spans, strict=True)


def _read_together(file: File, spans: Iterable[Span]) -> Iterator[Span]:
    """One read serves many tiny members, since a call for each would cost more than their bytes."""
    start, block = 0, b""
    for span in spans:
        if span.size < _TINY:
            if not start <= span.offset <= start + len(block) - span.size:
                start, block = span.offset, file.read(span.offset, _TINY_MEMBERS_READ)
            span.start = block[span.offset - start : span.offset - start + span.size]
        yield span


def members(reader: Reader, need_end: bool = True, reads_all: bool = False) -> Iterator[Member]:
    """The members of any tar, compressed or not, in a file or a stream. Say if the caller `reads_all` payloads."""
    file = reader.file
    if file and file.has_ranges and (pieces := footer.read_pieces(file)):
        return listed_members(file, pieces, reads_all)
    if file and not file.is_local:  # A URL is read once, in order.
        reader = Reader(reader.name, receive=reader.read)
    return scan(unzipped(reader), need_end)


def member_at(file: File, offset: int) -> Member | None:
    """The member whose payload starts at `offset`, or None if this is not a tar."""
    if offset < BLOCK:
        return None
    block = file.read(offset - BLOCK, BLOCK)
    named_tar = file.name.lower().endswith(".tar")
    header = headers.parse(block) if named_tar or block[257:262] == b"ustar" else None
    if header is None and not (named_tar and footer_of(file)):
        return None
    # A name that fills its field may be the short form of a longer one, which only a listing has.
    if header and not footer_of(file) and len(header.name) < 99 and offset + header.size <= file.size:
        return key_text(header.name), Span(file, offset, header.size)
    listing = listing_of(file, need_end=False)
    at = file.cached(_positions_by_offset).get(offset)
    if at is None:
        raise DataError("no member starts at this offset; the tar was rewritten, so write the scp again")
    return listing.names[at], span_of(file, listing, at)


def unescape_key(stem: str) -> str:
    """The key behind a member's name, in which dots and percent signs are written as %2E and %25."""
    return stem.replace("%2E", ".").replace("%25", "%")


def check_member_key(key: str) -> None:
    """Refuse a key whose member would unpack outside its folder, or under another name."""
    if not key or "\0" in key or (("/" in key or key[0] == ".") and {"", ".", ".."} & set(key.split("/"))):
        raise DataError(f"the key {key!r} is not a plain relative path, so it cannot name a tar member; rename it")
    if not key.isascii() and key != key_bytes(key).decode(errors="ignore"):
        raise DataError(f"the key {key!r} is not UTF-8; convert its file, as in: iconv -f LATIN1 -t UTF-8")


class TarWriter:
    """Writes members to an output, which the caller commits after `end`. A compressed tar gets no footer."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._names: list[str] = []
        self._offsets, self._sizes, self._crcs = array("Q"), array("Q"), array("I")
        self._most = settings.limit("RECORD")

    def add(self, name: str, parts: Iterable[Payload]) -> int:
        """Returns the payload's offset."""
        output, pieces, size, crc = self.output, [], 0, 0
        for part in parts:
            pieces.append(piece := part.read() if isinstance(part, Span) else part)
            size += len(piece)
            crc = crc32(piece, crc)
        if size > self._most:
            raise settings.over_limit("RECORD", size).at(f"{output.name}, member {name}")
        header, padding = headers.build(key_bytes(name), size), headers.padding(size)
        offset = output.size + len(header)
        if size > _WORTH_JOINING:
            for piece in (header, *pieces, padding):
                output.write(piece)
        else:
            output.write(b"".join((header, *pieces, padding)))
        self._names.append(name)
        self._offsets.append(offset)
        self._sizes.append(size)
        self._crcs.append(crc)
        return offset

    def end(self) -> None:
        self.output.write(END_MARKER)
        if not isinstance(self.output, Zipped):
            listing = Listing(self._names, self._offsets, self._sizes, self._crcs)
            self.output.write(footer.build(listing, self.output.size))
