"""Tokens, such as speaker ids, and vectors of them, such as transcripts. Both are always text.

To Kaldi a token is bytes. In archives and scripts, bytes that are not UTF-8 pass through as surrogates, as those of
keys do, so that `utt2spk` and `spk2utt` can name any key. The text and JSON of shards must be UTF-8.
"""

from __future__ import annotations

import re
from itertools import accumulate
from operator import add
from typing import TypeVar

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Encoded, Form, Framed, Record, StoredRecord
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.scalars import only_word
from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import Reader
from kaldi_shar.streams.spans import load
from kaldi_shar.support import log

# Only ASCII whitespace parts words. A no-break space, for one, is part of a word.
_WORD = re.compile(r"[^ \t\r\n\f\v]+")
_VALID = re.compile(r"[^\x00-\x20\x7f\udcff]+")
_ESCAPED_BYTE = r"[\udc80-\udcff]"


def check_token(token: object, noun: str = "token") -> str:
    if not isinstance(token, str):
        raise ValueTypeError(f"a {noun} is a str, not a {type(token).__name__}; convert it with str()")
    if not _VALID.fullmatch(token):
        raise DataError(f"the {noun} {token[:80]!r} is empty or has a space or a control character; remove it")
    if not token.isascii():
        lines.as_utf8(re.sub(_ESCAPED_BYTE, "", token))  # Any other surrogate stands for no bytes.
    return token


def words(text: str) -> list[str]:
    return _WORD.findall(text)


_V = TypeVar("_V")


class _Words(Kind[_V]):
    def from_record(self, record: StoredRecord) -> _V:
        if record.encoding != "text":
            return super().from_record(record)
        data = bytes(load(record.data))
        lines.utf8(data)
        return self.from_kaldi(data)


class _Token(_Words[str]):
    noun = "a token"

    def check(self, value: object) -> str:
        return check_token(value)

    def frame_espnet(self, reader: Reader) -> None:
        return None

    def from_kaldi(self, data: bytes) -> str:
        return lines.key_text(only_word(data.removeprefix(lines.BOM), self.noun))

    def to_kaldi(self, value: str, text: bool) -> bytes:
        return lines.key_bytes(value) + b"\n"


class _TokenVector(_Words[list[str]]):
    noun = "text"
    field = "text"

    def check(self, value: object) -> list[str]:
        if isinstance(value, str | bytes | dict) or not hasattr(value, "__iter__"):
            raise ValueTypeError(f"a token vector is a list of str, not a {type(value).__name__}; use text.split()")
        return [check_token(token) for token in value]

    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        if reader.peek(1):
            return super().frame(reader)
        if not whole:
            log.warn(f"{reader.name} ends in a key with no newline, which is read as an empty transcript")
        return "kaldi", b""

    def from_kaldi(self, data: bytes) -> list[str]:
        return words(lines.key_text(data.removeprefix(lines.BOM)))

    def value(self, record: Record) -> list[str]:
        tokens: list[str] = self.decode(record)
        text = "".join(tokens)
        if not text.isascii() and re.search(_ESCAPED_BYTE, text):
            # With no key in it, Python shows this warning once for a file.
            log.warn(
                f"{record.origin} has words that are not UTF-8, whose bytes are kept as surrogates; "
                "if it is a transcript, convert it, as in: iconv -f LATIN1 -t UTF-8"
            )
        return tokens

    def to_kaldi(self, value: str, text: bool) -> bytes:
        return lines.key_bytes(" ".join([*value, "\n"]))

    def from_json(self, value: object) -> list[str]:
        if isinstance(value, int | float):
            return [jsontext.dumps(value).decode()]
        return words(value) if isinstance(value, str) else list(super().from_json(value))

    def to_json(self, value: str) -> str:
        return " ".join(value)

    def encode(self, key: str, value: str, form: Form) -> Encoded:
        if form.codec == "txt":
            return Encoded(key, "txt", (lines.as_utf8(" ".join(value)),))
        return super().encode(key, value, form)


class _Transcript(_TokenVector):
    """For reading only. A value is the words as bytes, with any ASCII whitespace around and between them."""

    def take_run(self, data: bytes, at: int) -> tuple[Run, int] | None:
        """A line may be only a key, so here the space after a key belongs to the value."""
        end = data.rfind(b"\n") + 1
        text = data[at:end]
        if not text or b"\0" in text or b"\r" in text or (not text.isascii() and lines.BOM in text):
            return None
        rows = text[:-1].split(b"\n")
        keys = [row.partition(b" ")[0] for row in rows]
        ends = list(accumulate(len(row) + 1 for row in rows))
        return Run(keys, list(map(add, [0, *ends], map(len, keys))), ends, text), end

    def run_values(self, run: Run) -> list[bytes]:
        return [run.data[start:end] for start, end in zip(run.starts, run.ends, strict=True)]

    def value(self, record: Record) -> bytes:  # type: ignore[override]
        return lines.key_bytes(" ".join(self.decode(record)))


TOKEN = _Token()
TRANSCRIPT = _Transcript()
TOKEN_VECTOR = _TokenVector()
SPK2UTT = _TokenVector()  # The kind to open a spk2utt with. It differs only in what a set gives for it.
