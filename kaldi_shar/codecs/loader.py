"""The lines of a Kaldi script, and the objects that their rxfilenames point at."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from kaldi_shar.codecs import ranges
from kaldi_shar.codecs.arrays import LONGEST_HEADER, Floats
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Record, place
from kaldi_shar.codecs.runs import Run, plain_keys
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import File, Payload, Recent, Span, is_seekable, open_file
from kaldi_shar.streams.names import is_url, parse_rxfilename
from kaldi_shar.streams.pins import ArchivePins, ListPin
from kaldi_shar.streams.pipes import check_allowed
from kaldi_shar.streams.reader import Reader, from_file, open_input, open_path
from kaldi_shar.support import settings
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from kaldi_shar.codecs.member_keys import MemberKeys

_RUN_BYTES = 1 << 18
_LONG_RUN_BYTES, _LONG_RUN_LINES = 1 << 20, 32
_FIRST_READ = 1 << 12
_WORTH_DEFERRING = 1 << 15
_TAR_BLOCK = 512
ScriptLine = tuple[int, str, str]  # Number, key, filename.
_Fetched = tuple[str, Payload, tuple[File, str] | None]  # Encoding, payload, and the tar and member that hold it.


def script_lines(reader: Reader, skips: Skips) -> Iterator[ScriptLine]:
    return parse_lines(lines.numbered_lines(reader), reader.name, skips)


def parse_lines(numbered: Iterable[tuple[int, bytes]], name: str, skips: Skips) -> Iterator[ScriptLine]:
    most = settings.limit("KEY")
    for number, line in numbered:
        words = line.split(None, 1)
        if len(words) == 2 and b"\0" not in line and len(words[0]) <= most:
            yield number, words[0].decode("utf-8", "surrogateescape"), os.fsdecode(words[1])
        elif b"\0" in line:
            raise DataError("this is binary, not a script; read it with ark:")._at(place(name, "", number))
        else:
            error = DataError("the line needs a key and then a filename; complete or remove it")
            error = settings.over_limit("KEY") if len(words[0]) > most else error
            skips.add(error._at(place(name, lines.key_text(words[0]), number)))


def quick_run(kind: Kind, data: bytes, at: int, longest_key: int, longest_record: int) -> tuple[Run, int] | None:
    """As `Kind.take_run`, if the keys are plain and no limit is in reach."""
    taken = kind.take_run(data, at) if len(data) <= longest_record else None
    return taken if taken and plain_keys(taken[0].keys, longest_key) else None


def _offset_in(line: bytes) -> int:
    digits = line.rpartition(b":")[2]
    return int(digits) if digits.isdigit() and len(digits) < 19 else -1


def _split_offset(rxfilename: str) -> tuple[str, int]:
    """The parts of `PATH:OFFSET`. The path is empty for any other name, and where a tar's member could start."""
    path, _, digits = rxfilename.rpartition(":")
    offset = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else 0
    return path if offset % _TAR_BLOCK else "", offset


def _member_at(file: File, offset: int) -> tuple[str, Payload] | None:
    from kaldi_shar.streams.tar import archive

    return archive.member_at(file, offset)


class Loader:
    """Fetches the objects that rxfilenames point at, with few files open.

    `sequential` streams URLs. `script` is the file that the rxfilenames come from, to notice its being replaced.
    """

    def __init__(self, kind: Kind, sequential: bool = False, script: ListPin | None = None) -> None:
        self._kind = kind
        self._floats = kind if type(kind) is Floats else None  # Its subclasses, HTK and Sphinx, have other headers.
        self._sequential = sequential
        self._files = Recent(16)
        self.script, self._pins = script, ArchivePins(script)
        self._reader: Reader | None = None
        self._local: File | None = None  # The local archive that was used last.
        # The file, offset and bytes of the last read. In a script of small objects, they hold the next ones too.
        self._held: tuple[File | None, int, bytes] = None, 0, b""
        self._last: tuple[str, _Fetched] | None = None
        self._member_keys: MemberKeys | None = None

    def record(self, key: str, rxfilename: str, origin: str, line: int = 0) -> Record:
        try:
            if payload := self._fetch_floats(rxfilename):
                return Record(key, "kaldi", payload, origin, line)
            name, selection = ranges.split_range(rxfilename)
            last = self._last  # Lines with different ranges of one command's output run it once.
            if last is None or last[0] != name:
                whole = selection is not None and self._fetch_floats(name)
                last = self._last = name, ("kaldi", whole, None) if whole else self._fetch(key, name)
            encoding, payload, member = last[1]
            if member and not member[1].startswith(key + "."):
                self._check_member(key, *member, selection is not None, place(origin, key, line))
            record = Record(key, encoding, payload, origin, line)
            return record if selection is None else ranges.apply_range(self._kind, record, selection)
        except KaldiSharError as error:
            raise error._at(f"{place(origin, key, line)} ({rxfilename[:200]})") from None

    def quick_records(self, script: Iterable[ScriptLine], origin: str) -> list[Record]:
        """The records of the first lines, as long as those point at intact matrices or vectors in one local archive.

        Going through many headers before any values are read keeps this loop in the processor's cache.
        """
        records: list[Record] = []
        file, kind = self._local, self._floats
        if not (file and kind):
            return records
        with suppress(KaldiSharError):  # `record` will meet the same fault, and name the line.
            self._pins.check(file)
            for number, key, name in script:
                path, offset = _split_offset(name)
                span = path == file.name and kind.span_at(file, offset, file.read(offset, LONGEST_HEADER))
                if not span:
                    break
                records.append(Record(key, "kaldi", span, origin, number))
        return records

    def _check_member(self, key: str, file: File, member: str, ranged: bool, where: str) -> None:
        from kaldi_shar.codecs.member_keys import MemberKeys

        self._member_keys = self._member_keys or MemberKeys(self.script)
        self._member_keys.check(key, file, member, ranged, where)

    def is_local(self, rxfilename: str) -> bool:
        """Whether the name is `PATH:OFFSET` in an ordinary file on a disk, so that reading it has no other effect."""
        return self._local_place(rxfilename.partition("[")[0]) is not None

    def local_span(self, rxfilename: str) -> Span | None:
        """The intact binary matrix or vector that a local `PATH:OFFSET` points at."""
        file, offset = self._local_place(rxfilename) or (None, 0)
        return self._floats.span_at(file, offset, file.read(offset, LONGEST_HEADER)) if file and self._floats else None

    def _local_place(self, name: str) -> tuple[File, int] | None:
        path, offset = _split_offset(name)
        if not path:
            return None
        file = self._local
        if file is None or file.name != path:
            try:
                is_file = parse_rxfilename(name)[1:] == (path, offset) and not is_url(path) and is_seekable(path)
                file = self._local = self._open(path) if is_file else None
            except KaldiSharError:
                return None  # `_fetch` will meet the same fault.
        return (file, offset) if file else None

    def _open(self, path: str) -> File:
        file: File = self._files.fetch(path, lambda path: open_file(path, self._sequential))
        return file

    def run(self, script: Sequence[bytes], long: bool = False) -> Run | None:
        """As many of these lines as name neighbours in the archive that the line before them pointed into.

        `long` is for large objects: one read takes in several, and ends where one does if the offsets ascend.
        """
        file = self._local or (self._reader and self._reader.file)
        key, _, target = script[0].partition(b" ")
        path = target.rpartition(b":")[0]
        base = _offset_in(script[0]) - len(key) - 1
        if not file or file.descriptor < 0 or path != os.fsencode(file.name) or not 0 <= base < file.size:
            return None
        ends = [_offset_in(line) - base for line in script[1:_LONG_RUN_LINES]] if long else []
        data = file.read(base, max([_RUN_BYTES, *(end for end in ends if end <= _LONG_RUN_BYTES)]))
        self._pins.check(file)
        taken = quick_run(self._kind, data, 0, settings.limit("KEY"), file.longest_record)
        if not taken or taken[0].data is not data:
            return None
        run = taken[0]
        fields = chain.from_iterable(zip(run.keys, map(base.__add__, run.starts), strict=True))
        expected = ((b"%s " + path.replace(b"%", b"%%") + b":%d\n") * len(run.keys) % tuple(fields)).splitlines()
        count = min(len(expected), len(script))
        if expected[:count] != script[:count]:
            count = next(at for at in range(count) if expected[at] != script[at])
        return run.first(count)._replace(origin=file.name) if count else None

    def _fetch_floats(self, name: str) -> Payload | None:
        """The usual line in few steps: an intact binary matrix or vector in a local archive."""
        if not self._floats or not (found := self._local_place(name)):
            return None
        file, offset = found
        held_file, start, data = self._held
        if held_file is file and 0 < (at := offset - start) < len(data) - LONGEST_HEADER:
            span = self._floats.span_at(file, offset, data[at : at + LONGEST_HEADER])
            if span and at + span.size <= len(data):
                return data[at : at + span.size]
        data = file.read(offset, _FIRST_READ)
        self._pins.check(file)
        if self._sequential:
            self._held = file, offset, data
        span = self._floats.span_at(file, offset, data)
        if span is None or span.size >= _WORTH_DEFERRING:
            return span
        return data[: span.size] if span.size <= len(data) else span.read()

    def _fetch(self, key: str, name: str) -> _Fetched:
        if name.startswith("[ ") or name == "[":
            raise DataError("this is a text archive, not a script; read it with ark:")
        if name.endswith(" - |"):
            from kaldi_shar.codecs import links

            name = links.target_of(name)
        kind, target, offset = parse_rxfilename(name)
        if offset is not None and (target in self._files or is_seekable(target)):
            return self._at_offset(target, offset)
        if kind == "command":
            check_allowed(target)
        with open_path(target, offset or 0) if kind == "file" else open_input(name) as reader:
            if self.script and reader.file and reader.file.modified > self.script.written:
                self._pins.check_listed(reader.file)
            start = lines.key_bytes(key) + b" "
            if offset is None and not key.isdigit() and self._kind.field != "text" and reader.peek(len(start)) == start:
                raise DataError("this points at an archive but gives no offset; add it, as in FILE.ark:17")
            framed = self._kind.frame(reader, whole=offset is None)
            reader.await_command()
            return *framed, None

    def _at_offset(self, path: str, offset: int) -> _Fetched:
        reader, self._reader = self._reader, None  # Taken, so that another thread makes its own.
        if reader is None or reader.name != path or not reader.file or offset > reader.file.size:
            reader = from_file(self._open(path), offset)
        else:
            reader.seek(offset)
        file = reader.file
        if file:
            self._pins.check(file)
        member = _member_at(file, offset) if file and not offset % _TAR_BLOCK else None
        framed = self._kind.frame_member(*member) if member else self._kind.frame(reader)
        self._reader = reader
        return *framed, (file, member[0]) if file and member else None
