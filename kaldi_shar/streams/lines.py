"""Text files as people save them: with CRLF, a BOM, blank lines, stray spaces or no last newline."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter

from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.reader import Reader, open_input
from kaldi_shar.support import settings

BOM = b"\xef\xbb\xbf"


def start_text(reader: Reader) -> None:
    """Skip a UTF-8 byte order mark, and refuse UTF-16 and UTF-32."""
    start = reader.peek(1)
    if start in (b"\xef", b"\xff", b"\xfe", b"\0") or reader.peek(2)[1:] == b"\0":
        start = reader.peek(4)
    if start.startswith(BOM):
        reader.position += len(BOM)
    elif start[:2] in (b"\xff\xfe", b"\xfe\xff") or (
        len(start) == 4 and (start[0::2] == b"\0\0") != (start[1::2] == b"\0\0")
    ):
        raise DataError("the file is UTF-16; convert it with: iconv -f UTF-16 -t UTF-8")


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
        raise error._at(f"{reader.name}, line {number + 1}") from None


def _tidy(line: bytes, most: int) -> bytes:
    if len(line) > most:
        raise settings.over_limit("LINE", len(line))
    line = line.removeprefix(BOM).strip()  # Files joined with cat have a mark at each start.
    if b"\r" in line and b"\0" not in line:
        raise bare_return()
    return line


def bare_return() -> DataError:
    return DataError("a carriage return stands inside the line; if it ends lines here, convert them: tr '\\r' '\\n'")


def utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise DataError(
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
                raise error._at(f"{reader.name}, line {number}") from None
    return keys
