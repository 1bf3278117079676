"""Text files as people save them: with CRLF, a BOM, blank lines, stray spaces or no last newline."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from operator import itemgetter

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.reader import Reader, open_input
from kaldi_shar.support import settings

BOM = b"\xef\xbb\xbf"
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_UTF32_BOMS = (b"\xff\xfe\0\0", b"\0\0\xfe\xff")
_PARQUET = b"PAR1\x15"  # The magic number, and the first byte of a page header.
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19]")  # Control codes that text in an 8-bit encoding never has.


class NotUtf8(DataError):
    """Text is in another encoding, of which `likeliest` is a guess."""

    likeliest = "latin1"


def recoded(reader: Reader, encoding: str) -> Reader:
    """Text in any of Python's encodings, as UTF-8."""
    decoder = codecs.getincrementaldecoder(encoding)()

    def receive(size: int) -> bytes:
        while True:
            data = reader.read(size)
            try:
                text = decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                raise DataError(f"the text is not {encoding} ({error}); check encoding=").at(reader.name) from None
            if text or not data:
                return text

    return Reader(reader.name, receive=receive)


def start_text(reader: Reader) -> None:
    """Skip a UTF-8 byte order mark, and refuse UTF-16, UTF-32 and Parquet."""
    start = reader.peek(1)
    if start in (b"\xef", b"\xff", b"\xfe", b"\0") or reader.peek(2)[1:] == b"\0":
        start = reader.peek(4)  # Only now, since a pipe may hold no more until its first line is answered.
    every_other_byte_is_zero = len(start) == 4 and (start[0::2] == b"\0\0") != (start[1::2] == b"\0\0")
    if start.startswith(BOM):
        reader.position += len(BOM)
    elif start in _UTF32_BOMS:
        raise _wide_text("UTF-32")
    elif start.startswith(_UTF16_BOMS) or every_other_byte_is_zero:
        raise _wide_text("UTF-16")
    elif reader.buffer.startswith(_PARQUET, reader.position):
        raise DataError("this is a Parquet file, but text is needed here; check the file name and the specifier")


def _wide_text(encoding: str) -> DataError:
    error = NotUtf8(f"the file is {encoding}; convert it with: iconv -f {encoding} -t UTF-8")
    error.likeliest = encoding.lower()
    return error


def numbered_lines(reader: Reader) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, stripped, with their numbers."""
    number = 0
    most = settings.limit("LINE")
    try:
        start_text(reader)
        while reader.position < len(reader.buffer) or reader.fill():
            end = reader.buffer.rfind(b"\n", reader.position)
            if end < 0:
                block = reader.through(b"\n").removesuffix(b"\n")
            else:
                block, reader.position = reader.buffer[reader.position : end], end + 1
            suspect = len(block) > most or b"\r" in block or BOM in block
            split = block.split(b"\n")
            if not suspect:
                yield from filter(itemgetter(1), enumerate(map(bytes.strip, split), number + 1))
                number += len(split)
                continue
            for line in split:
                if line := _tidy(line, most):
                    yield number + 1, line
                number += 1
    except KaldiSharError as error:
        raise error.at(f"{reader.name}, line {number + 1}") from None


def _tidy(line: bytes, most: int) -> bytes:
    if len(line) > most:
        raise settings.over_limit("LINE", len(line))
    line = line.removeprefix(BOM).strip()  # Files joined with cat have a mark at each start.
    if b"\r" in line and not _BINARY.search(line):
        raise bare_return()
    return line


def bare_return() -> DataError:
    return DataError("a carriage return stands inside the line; if it ends lines here, convert them: tr '\\r' '\\n'")


def utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        if data.startswith(_UTF16_BOMS):
            raise _wide_text("UTF-32" if data.startswith(_UTF32_BOMS) else "UTF-16") from None
        if _BINARY.search(data):
            raise DataError("this is binary data, but text is needed here; check what kind of file it is") from None
        raise NotUtf8(
            f"the text is not UTF-8 (byte 0x{data[error.start]:02X}); "
            "convert it from its encoding, as in: iconv -f LATIN1 -t UTF-8"
        ) from None


def as_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise DataError("the text is not valid Unicode; decode its file with the right encoding") from None


def key_text(key: bytes) -> str:
    """Keys are bytes to Kaldi. Those that are not UTF-8 survive as surrogates."""
    return key.decode("utf-8", "surrogateescape")


def key_bytes(key: str) -> bytes:
    return key.encode("utf-8", "surrogateescape")


def read_key_list(rxfilename: str) -> dict[str, None]:
    """The first word of each line, in order, as a set."""
    keys: dict[str, None] = {}
    with open_input(rxfilename) as reader:
        for number, line in numbered_lines(reader):
            try:
                keys[utf8(line.split(None, 1)[0])] = None
            except DataError as error:
                raise error.at(f"{reader.name}, line {number}") from None
    return keys
