"""A Kind is one value type: how to find its end in an archive, and how to decode and encode it."""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.codecs.record import VALUE, Encoded, Encoding, Form, Framed, Record, StoredRecord
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import DataError, KaldiSharError, ValueTypeError
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import Reader, cut_short, from_bytes
from kaldi_shar.streams.spans import Payload, load
from kaldi_shar.support.lazy import lazy_module

if TYPE_CHECKING:
    from kaldi_shar.codecs.audio import signatures
else:
    signatures = lazy_module("kaldi_shar.codecs.audio.signatures")

BINARY = b"\0B"
BINARY_STARTS = (BINARY, b"RIFF")  # Of the objects that Kaldi writes.
INT = struct.Struct("<bi")  # Kaldi's integer: its size in bytes, then its value.

# How objects start, what they are, and the command and class that read them.
_SIGNS = (
    ((b"\0BFM ", b"\0BDM ", b"\0BCM"), "a matrix", "copy-feats or a Matrix reader"),
    ((b"\0BFV ", b"\0BDV "), "a float vector", "copy-vector or a Vector reader"),
    ((b"\0B\4",), "an integer type", "copy-int-vector, copy-post, or an IntVector, Int or Posterior reader"),
    ((b"RIFF", b"RIFX", b"fLaC", b"AUDIO", b"OggS", b"NIST_1A"), "audio", "wav-copy or a Wave reader"),
)
_ESPNET_TAGS: dict[bytes, Encoding] = {b"NPY": "npy", b"AUDIO": "audio"}
_OTHER_FILES = (
    (b"PAR1\x15", "a Parquet file", "read it with parquet:"),
    (b"\x93NUMPY", "an npy file", "read it with numpy, or put it in a tar and read that with tar:"),
    (b"\x1f\x8b", "gzipped data", "read it through 'gunzip -c FILE |'"),
    (b"PK\3\4", "a zip file, which may be an npz or a PyTorch file", "unpack or convert it first"),
)


_V_co = TypeVar("_V_co", covariant=True)


class Kind(Generic[_V_co]):
    """Subclasses give `check`, `frame_binary`, `from_kaldi`, `to_kaldi` and `from_json`, or override more."""

    noun = ""
    field: str | None = None  # The Shar field used when none is named.
    codecs: tuple[str, ...] = ("jsonl",)  # What shards can store it as, the default first.
    encodings: tuple[str, ...] = ("kaldi", "text", "json")  # What it can be read from.

    def __reduce__(self) -> str:
        """Each kind is a constant of its module, and pickles as that name."""
        return next(name for name, value in vars(sys.modules[self.__module__]).items() if value is self)

    def check(self, value: object) -> _V_co:
        """A user's value in the form that `encode` takes, or a ValueTypeError."""
        raise NotImplementedError

    def frame(self, reader: Reader, whole: bool = False) -> Framed:
        """Take one object from an archive, as an encoding and a payload. With `whole`, nothing follows it."""
        start = reader.peek(1)
        if start == b"\0":
            if len(reader.buffer) < reader.position + 3 and len(reader.peek(3)) < 3:
                raise cut_short()
            if not reader.buffer.startswith(BINARY, reader.position):
                raise self.mismatch(reader.peek(64))
            return "kaldi", self.frame_binary(reader)
        if not start:
            raise cut_short()
        if start in b"NAP" and (foreign := self.frame_espnet(reader)):
            return foreign
        return "kaldi", self.frame_text(reader)

    def take_run(self, data: bytes, at: int) -> tuple[Run, int] | None:
        """Many records of an archive's bytes at once and where they end, if this kind has a quick way."""
        return None

    def run_values(self, run: Run) -> Sequence[object]:
        """As `value`, for each record of a run that `take_run` gave."""
        return list(map(self.value, run.records()))

    def frame_binary(self, reader: Reader) -> Payload:
        raise self.mismatch(reader.peek(64))

    def frame_text(self, reader: Reader) -> Payload:
        line = reader.through(b"\n")
        if b"\0" in line or (line.startswith(b"RIFF") and line[8:12] == b"WAVE"):
            raise self.mismatch(line[:64])
        if b"\r" in line.rstrip():
            raise lines.bare_return()
        return line

    def frame_espnet(self, reader: Reader) -> Framed | None:
        """kaldiio's entries: a tag, the length of the length, the length, and a whole file."""
        start = reader.peek(16)
        if start.startswith(b"PKL\x80"):
            raise DataError("this is a pickle (PKL), which could run code when loaded; save it as NPY instead")
        for tag, encoding in _ESPNET_TAGS.items():
            if start.startswith(tag) and len(start) > len(tag) and 1 <= start[len(tag)] <= 8:
                prefix = load(reader.take(len(tag) + 1 + start[len(tag)]))
                return encoding, reader.take(int.from_bytes(prefix[len(tag) + 1 :], "little"))
        return None

    def frame_file(self, reader: Reader, whole: bool) -> Framed:
        """As `frame`, for an object that is a file of its own and not an entry of a table."""
        return self.frame(reader, whole)

    def decode(self, record: Record) -> _V_co:
        """The record's value, as `encode` takes it."""
        try:
            return cast(_V_co, record.data) if record.encoding == VALUE else self.from_record(record)
        except KaldiSharError as error:
            raise error.at(record.place) from None

    def value(self, record: Record) -> object:
        """The record's value, as a user gets it."""
        return self.decode(record)

    def from_record(self, record: StoredRecord) -> _V_co:
        if record.encoding not in self.encodings:
            raise self.wrong_encoding(record)
        data = bytes(load(record.data))
        return self.from_json(jsontext.loads(data)) if record.encoding == "json" else self.from_kaldi(data)

    def frame_member(self, name: str, payload: Payload) -> Framed:
        """As `frame`, for a member of a tar. Its name gives the encoding."""
        encoding = encoding_of(name)
        if encoding == "bytes" and signatures.format_of(payload):
            return "audio", payload
        if encoding != "kaldi":
            return encoding, payload
        reader = from_bytes(load(payload))
        framed = self.frame(reader, whole=True)
        if bytes(load(reader.rest())).strip():
            raise DataError(f"more data follows {self.noun}; check that the field is of this type")
        return framed

    def from_kaldi(self, data: bytes) -> _V_co:
        raise NotImplementedError

    def to_kaldi(self, value: Any, text: bool) -> bytes:
        raise NotImplementedError

    def from_json(self, value: object) -> _V_co:
        try:
            return self.check(value)
        except ValueTypeError:
            raise DataError(f"the JSON value {str(value)[:40]} is not {self.noun}; name another field=") from None

    def to_json(self, value: Any) -> object:
        return value

    def encode(self, key: str, value: Any, form: Form) -> Encoded:
        if form.codec == "kaldi":
            return Encoded(key, "kaldi", (self.to_kaldi(value, form.text),))
        return Encoded(key, "json", (jsontext.dumps(self.to_json(value), allow_nan=False),))

    def encode_file(self, value: Any, form: Form) -> Encoded:
        """The counterpart of `frame_file`."""
        return self.encode("", value, form)

    def pass_through(self, record: StoredRecord, form: Form) -> Encoded | None:
        """The result of `convert`, where the payload can serve without being decoded."""
        return None

    def convert(self, record: Record, form: Form) -> Encoded:
        try:
            item = None if record.encoding == VALUE else self.pass_through(record, form)
            item = item or self.encode(record.key, self.decode(record), form)
        except KaldiSharError as error:
            raise error.at(record.place) from None
        return item._replace(timing=record.timing) if record.timing else item

    def mismatch(self, start: bytes) -> DataError:
        """The error for an object that is not of this kind, given its first bytes."""
        is_audio = self.encodings == ("audio",)
        if signatures.format_of(start) and not _is_text(start):
            if is_audio:
                return DataError("an archive can hold only waves, and this is other audio; list its file in a wav.scp")
            return DataError(f"expected {self.noun} but found audio; read it with wav-copy or a Wave reader")
        for signs, noun, remedy in _SIGNS:
            if start.startswith(signs):
                return DataError(f"expected {self.noun} but found {noun}; read it with {remedy}")
        for sign, noun, remedy in _OTHER_FILES:
            if start.startswith(sign):
                return DataError(f"expected {self.noun} but found {noun}; {remedy}")
        word, _, rest = start.partition(b" ")
        if word and rest.lstrip().startswith(_OBJECT_STARTS):
            return DataError(
                f"expected {self.noun} but found a key, so this is an archive; "
                "read it with ark:, or give the object's offset, as in FILE.ark:17"
            )
        return DataError(f"expected {self.noun} but found {start[:24]!r}; {_advice(start, is_audio)}")

    def wrong_encoding(self, record: Record) -> DataError:
        remedy = "wav-copy or a Wave reader" if record.encoding == "audio" else "SampleReader, or name another field="
        return DataError(f"expected {self.noun} but found {record.encoding} data; read it with {remedy}")


_OBJECT_STARTS = (BINARY, b"[", b"RIFF", b"NPY", b"AUDIO")


def _is_text(start: bytes) -> bool:
    return all(byte >= 32 or byte in b"\t\r\n" for byte in start)


def _advice(start: bytes, is_audio: bool) -> str:
    """What to try when the first bytes of an object are of no known format."""
    advice = "check the table's type and offset"
    if _is_text(start) and (b"/" in start or b":" in start):
        return advice + "; if this is a script file, read it with scp:"
    if is_audio and not _is_text(start):
        return advice + "; if this is audio of another format, convert it with: ffmpeg -i FILE -f wav - |"
    return advice


def take_count(reader: Reader, kind: Kind[object]) -> tuple[bytes, int]:
    """The bytes of a count, and the count."""
    data = bytes(load(reader.take(INT.size)))
    size, count = INT.unpack(data)
    if size != 4 or count < 0:
        raise DataError(f"the sizes do not fit {kind.noun}; the table is damaged or holds another type")
    return data, count
