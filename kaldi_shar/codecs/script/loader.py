"""The lines of a Kaldi script, and the objects that their rxfilenames point at."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from kaldi_shar.codecs import ranges
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Encoding, Record, StoredRecord, place
from kaldi_shar.codecs.runs import Run, plain_keys
from kaldi_shar.errors import DataError, KaldiSharError, replaced
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import File, Pin, is_seekable, open_file
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.names import parse_rxfilename
from kaldi_shar.streams.pipes import check_allowed
from kaldi_shar.streams.reader import Reader, from_file, open_input, open_path
from kaldi_shar.streams.spans import Payload
from kaldi_shar.support import settings
from kaldi_shar.support.recent import Recent
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from kaldi_shar.codecs.script.member_keys import MemberKeys

_RUN_BYTES = 1 << 18
_TAR_BLOCK = 512
ScriptLine = tuple[int, str, str]  # Number, key, filename.
_Fetched = tuple[Encoding, Payload, tuple[File, str] | None]  # Encoding, payload, and the tar and member that hold it.


def script_lines(reader: Reader, skips: Skips) -> Iterator[ScriptLine]:
    return parse_lines(lines.numbered_lines(reader), reader.name, skips)


def parse_lines(numbered: Iterable[tuple[int, bytes]], name: str, skips: Skips) -> Iterator[ScriptLine]:
    most = settings.limit("KEY")
    for number, line in numbered:
        words = line.split(None, 1)
        if len(words) == 2 and b"\0" not in line and len(words[0]) <= most:
            yield number, words[0].decode("utf-8", "surrogateescape"), os.fsdecode(words[1])
        elif b"\0" in line:
            raise DataError("this is binary, not a script; read it with ark:").at(place(name, "", number))
        else:
            error = DataError("the line needs a key and then a filename; complete or remove it")
            error = settings.over_limit("KEY") if len(words[0]) > most else error
            skips.add(error.at(place(name, lines.key_text(words[0]), number)))


def quick_run(
    kind: Kind[object], data: bytes, at: int, longest_key: int, longest_record: int
) -> tuple[Run, int] | None:
    """As `Kind.take_run`, if the keys are plain and no limit is in reach."""
    taken = kind.take_run(data, at) if len(data) <= longest_record else None
    return taken if taken and plain_keys(taken[0].keys, longest_key) else None


def _offset_in(line: bytes) -> int:
    digits = line.rpartition(b":")[2]
    return int(digits) if digits.isdigit() and len(digits) < 19 else -1


def _member_at(file: File, offset: int) -> tuple[str, Payload] | None:
    from kaldi_shar.streams.tar import archive

    return archive.member_at(file, offset)


class Loader:
    """Fetches the objects that rxfilenames point at.

    `sequential` streams URLs. `script` is the file that the rxfilenames come from, to notice its being replaced.
    """

    def __init__(self, kind: Kind[object], sequential: bool = False, script: ListPin | None = None) -> None:
        self._kind = kind
        self._sequential = sequential
        self.script = script
        self._files: Recent[str, File] = Recent(16)  # With their parsed footers, or their downloads.
        self._pins: dict[str, Pin] = {}
        self._reader: Reader | None = None
        self._last: tuple[str, _Fetched] | None = None
        self._member_keys: MemberKeys | None = None

    def record(self, key: str, rxfilename: str, origin: str, line: int = 0) -> Record:
        try:
            name, selection = ranges.split_range(rxfilename)
            last = self._last  # Lines with different ranges of one command's output run it once.
            if last is None or last[0] != name:
                last = self._last = name, self._fetch(key, name)
            encoding, payload, member = last[1]
            if member and not member[1].startswith(key + "."):
                self._check_member(key, *member, selection is not None, place(origin, key, line))
            record = StoredRecord(key, encoding, payload, origin, line)
            return record if selection is None else ranges.apply_range(self._kind, record, selection)
        except KaldiSharError as error:
            raise error.at(f"{place(origin, key, line)} ({rxfilename[:200]})") from None

    def _check_member(self, key: str, file: File, member: str, ranged: bool, where: str) -> None:
        from kaldi_shar.codecs.script.member_keys import MemberKeys

        self._member_keys = self._member_keys or MemberKeys(self.script)
        self._member_keys.check(key, file, member, ranged, where)

    def _open(self, path: str) -> File:
        if pin := self._pins.get(path):
            return pin.open()
        file = open_file(path, self._sequential)
        if file.is_local:
            self._check_listed(file)
            self._pins[path] = file.pin
        return file

    def _check_listed(self, file: File) -> None:
        """Whether a file that was just opened is still the one that the script meant."""
        if self.script and self.script.has_changed():
            self.script.check([file.name])

    def run(self, script: Sequence[bytes]) -> Run | None:
        """As many of these lines as name neighbours in the archive that the line before them pointed into."""
        file = self._reader and self._reader.file
        key, _, target = script[0].partition(b" ")
        path = target.rpartition(b":")[0]
        base = _offset_in(script[0]) - len(key) - 1
        if not file or not file.is_local or path != os.fsencode(file.name) or not 0 <= base < file.size:
            return None
        data = file.read(base, _RUN_BYTES)
        if not file.pin.holds_for(file):
            raise replaced(file.name)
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

    def _fetch(self, key: str, name: str) -> _Fetched:
        path, _, digits = name.rpartition(":")
        if path in self._files and digits.isascii() and digits.isdigit():  # An archive that is already open.
            return self._at_offset(path, int(digits))
        if name.startswith("[ ") or name == "[":
            raise DataError("this is a text archive, not a script; read it with ark:")
        if name.endswith(" - |"):
            from kaldi_shar.codecs.script import links

            name = links.target_of(name)
        name_type, target, offset = parse_rxfilename(name)
        if offset is not None and is_seekable(target):
            return self._at_offset(target, offset)
        if name_type == "command":
            check_allowed(target)
        with open_path(target, offset or 0) if name_type == "file" else open_input(name) as reader:
            if self.script and reader.file and reader.file.modified > self.script.written:
                self._check_listed(reader.file)
            start = lines.key_bytes(key) + b" "
            if offset is None and not key.isdigit() and self._kind.field != "text" and reader.peek(len(start)) == start:
                raise DataError("this points at an archive but gives no offset; add it, as in FILE.ark:17")
            framed = self._kind.frame(reader, whole=offset is None)
            reader.await_command()
            return *framed, None

    def _at_offset(self, path: str, offset: int) -> _Fetched:
        reader, self._reader = self._reader, None  # Taken, so that another thread makes its own.
        if reader is None or reader.name != path or not reader.file or offset > reader.file.size:
            reader = from_file(self._files.fetch(path, self._open), offset)
        else:
            reader.seek(offset)
        file = reader.file
        if file and file.is_local and not file.pin.holds_for(file):
            raise replaced(path)
        member = _member_at(file, offset) if file and not offset % _TAR_BLOCK else None
        framed = self._kind.frame_member(*member) if member else self._kind.frame(reader)
        self._reader = reader
        return *framed, (file, member[0]) if file and member else None
