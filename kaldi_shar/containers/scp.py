"""Kaldi scripts: a key and an rxfilename on each line."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

from kaldi_shar.codecs import ranges
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Encoded, Form, Record, place
from kaldi_shar.codecs.runs import Run, plain_keys
from kaldi_shar.containers.base import Sink, Table, Wanted, check_order, repeated_key
from kaldi_shar.containers.tar import archive
from kaldi_shar.containers.tar.headers import BLOCK
from kaldi_shar.errors import DataError, KaldiSharError, MissingKeyError, UsageError
from kaldi_shar.specifier import Specifier, job_range
from kaldi_shar.streams import lines
from kaldi_shar.streams.files import Payload, Recent, Span, is_seekable, open_file
from kaldi_shar.streams.names import parse_rxfilename, parse_wxfilename
from kaldi_shar.streams.output import Output, open_output
from kaldi_shar.streams.reader import Reader, from_file, open_input
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support import settings
from kaldi_shar.support.log import Skips

_RUN_BYTES = 1 << 18
_LONG_RUN_BYTES = 1 << 20
_LONG_RUN_LINES = 32
_BATCH_LINES = 4096
_WORTHWHILE_RUN = 8

Line = tuple[int, str, str]  # Number, key, filename.


def script_lines(reader: Reader, skips: Skips) -> Iterator[Line]:
    return _parsed(lines.numbered_lines(reader), reader.name, skips)


def _parsed(numbered: Iterable[tuple[int, bytes]], name: str, skips: Skips) -> Iterator[Line]:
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


def _index(script: Iterable[Line], name: str, ordered: bool) -> dict[str, tuple[int, str]]:
    entries: dict[str, tuple[int, str]] = {}
    previous = None
    for number, key, target in script:
        if key in entries:
            raise repeated_key()._at(f"{place(name, key, number)} (and line {entries[key][0]})")
        if ordered:
            check_order(previous, key, place(name, key, number))
            previous = key
        entries[key] = number, target
    return entries


def _check_command(command: str) -> None:
    from kaldi_shar.streams.pipes import check_allowed

    check_allowed(command)


def quick_run(kind: Kind, data: bytes, at: int, longest_key: int, longest_record: int) -> tuple[Run, int] | None:
    """As `Kind.take_run`, if the keys are plain and no limit is in reach."""
    taken = kind.take_run(data, at) if len(data) <= longest_record else None
    return taken if taken and plain_keys(taken[0].keys, longest_key) else None


def _offset_in(line: bytes) -> int:
    digits = line.rpartition(b":")[2]
    return int(digits) if digits.isdigit() and len(digits) < 19 else -1


class Loader:
    """Fetches the objects that rxfilenames point at, with few files open. `sequential` streams URLs."""

    def __init__(self, kind: Kind, sequential: bool = False) -> None:
        self._kind = kind
        self._sequential = sequential
        self._files = Recent(16)
        self._reader: Reader | None = None
        self._last: tuple[str, tuple[str, Payload]] | None = None

    def record(self, key: str, rxfilename: str, origin: str, line: int = 0) -> Record:
        try:
            name, selection = ranges.split_range(rxfilename)
            last = self._last  # Lines with different ranges of one command's output run it once.
            if last is None or last[0] != name:
                last = self._last = name, self._fetch(key, name)
            record = Record(key, *last[1], origin, line)
            return record if selection is None else ranges.apply_range(self._kind, record, selection)
        except KaldiSharError as error:
            raise error._at(f"{place(origin, key, line)} ({rxfilename[:200]})") from None

    def run(self, script: Sequence[bytes], long: bool) -> Run | None:
        """As many of these lines as name neighbours in the archive that the line before them pointed into."""
        file = self._reader and self._reader.file
        key, _, target = script[0].partition(b" ")
        path = target.rpartition(b":")[0]
        base = _offset_in(script[0]) - len(key) - 1
        if not file or file.descriptor < 0 or path != os.fsencode(file.name) or not 0 <= base < file.size:
            return None
        size = _RUN_BYTES
        if long:  # If the offsets ascend, the read ends where a record does.
            near = script[:_LONG_RUN_LINES]
            last = near[bisect_right(near, base + _LONG_RUN_BYTES, 1, key=_offset_in) - 1]
            size = max(size, _offset_in(last) - base)
        data = file.read(base, size)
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

    def _fetch(self, key: str, name: str) -> tuple[str, Payload]:
        if name.startswith("[ ") or name == "[":
            raise DataError("this is a text archive, not a script; read it with ark:")
        kind, target, offset = parse_rxfilename(name)
        if offset is not None and (target in self._files or is_seekable(target)):
            return self._at_offset(target, offset)
        if kind == "command":
            _check_command(target)
        with open_input(name) as reader:
            start = lines.key_bytes(key) + b" "
            if offset is None and not key.isdigit() and self._kind.field != "text" and reader.peek(len(start)) == start:
                raise DataError("this points at an archive but gives no offset; add it, as in FILE.ark:17")
            framed = self._kind.frame(reader, whole=offset is None)
            reader.await_command()
            return framed

    def _at_offset(self, path: str, offset: int) -> tuple[str, Payload]:
        reader, self._reader = self._reader, None  # Taken, so that another thread makes its own.
        if reader is None or reader.name != path or not reader.file or offset > reader.file.size:
            reader = from_file(self._files.fetch(path, lambda path: open_file(path, self._sequential)), offset)
        else:
            reader.seek(offset)
        member = archive.member_at(reader.file, offset) if reader.file and not offset % BLOCK else None
        framed = self._kind.frame_member(*member) if member else self._kind.frame(reader)
        self._reader = reader
        return framed


class Script(Table):
    def __init__(self, spec: Specifier, kind: Kind, skips: Skips) -> None:
        self._spec, self._kind, self._skips = spec, kind, skips
        self._reader = open_input(spec.name)
        self._file = self._reader.file
        self._entries: dict[str, tuple[int, str]] | None = None
        self._loader = Loader(kind)
        self._count: int | None = None
        self.name = self._reader.name
        self.forkable = self._file is not None

    def _lines(self) -> Iterator[Line]:
        if not self._spec.job:
            return script_lines(self._reader, self._skips)
        if not self._file:
            spool = Spool()
            while data := self._reader.read(1 << 20):
                spool.add(data)
            self._reader = from_file(spool.file)
            self._file, self._reader.name = spool.file, self.name
        counting = from_file(self._file, self._reader.tell())
        counting.name = self.name
        share = job_range(self._spec.job, sum(1 for _ in script_lines(counting, self._skips)))
        return islice(script_lines(self._reader, Skips(True, self.name, quiet=True)), share.start, share.stop)

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        script = (line for line in self._lines() if wanted is None or wanted(line[1]))
        return self._load(script, Loader(self._kind, sequential=True))

    def blocks(self, long: bool = False) -> Iterator[Record | Run]:
        if not self._file or self._spec.job:
            yield from self.records()
            return
        loader, numbered = Loader(self._kind, sequential=True), lines.numbered_lines(self._reader)
        singly = 1  # Lines to load one by one before another try. It grows while runs do not repay their reading.
        while batch := list(islice(numbered, _BATCH_LINES)):
            script, at = [line for _, line in batch], 0
            while at < len(batch):
                run = loader.run(script[at:], long)
                if run:
                    yield run
                    at += len(run.keys)
                if run and (len(run.keys) >= _WORTHWHILE_RUN or (long and 2 * run.size() > len(run.data))):
                    singly = 1
                else:
                    yield from self._load(_parsed(batch[at : at + singly], self.name, self._skips), loader)
                    at, singly = at + singly, min(2 * singly, _BATCH_LINES)

    def _load(self, script: Iterable[Line], loader: Loader) -> Iterator[Record]:
        fetch = loader.record
        for number, key, target in script:
            try:
                record = fetch(key, target, self.name, number)
            except KaldiSharError as error:
                self._skips.add(error)
            else:
                yield record

    def keys(self) -> dict[str, tuple[int, str]]:
        if self._entries is None:
            self._entries = _index(self._lines(), self.name, self._spec.sorted)
            self.forkable = True
        return self._entries

    def prepare(self) -> None:
        self.keys()

    def has(self, key: str) -> bool:
        return key in self.keys()

    def find(self, key: str) -> Record | None:
        entry = self.keys().get(key)
        return entry and self._loader.record(key, entry[1], self.name, entry[0])

    def estimate(self, done: int) -> int | None:
        if self._count is None and (file := self._file):
            count = sum(file.read(at, 1 << 20).count(b"\n") for at in range(0, file.size, 1 << 20))
            self._count = len(job_range(self._spec.job, count))
        return self._count and max(self._count, done)

    def close(self) -> None:
        self._reader.close()
        self._file = None
        self._loader = Loader(self._kind)


def open_table(spec: Specifier, kind: Kind, skips: Skips) -> Table:
    return Script(spec, kind, skips)


class _ListedFiles(Sink):
    """`scp:` as a wspecifier: each object goes to the file that the script lists for its key."""

    def __init__(self, spec: Specifier, method: int) -> None:
        self.form = Form("kaldi", spec.text, method)
        self._skips = Skips(spec.permissive, spec.source)
        with open_input(spec.name) as reader:
            self._name = reader.name
            self._targets = _index(script_lines(reader, Skips(False, "")), reader.name, ordered=False)

    def put(self, item: Encoded) -> None:
        if item.key not in self._targets:
            remedy = "as a wspecifier, scp: lists a file for every key; to make an scp, write ark,scp:A,S"
            self._skips.add(MissingKeyError(f"{self._name} has no line for the key {item.key}; {remedy}"))
            return
        number, target = self._targets[item.key]
        try:
            if target.startswith("|"):
                _check_command(target[1:])
            with open_output(target) as output:
                for part in item.parts:
                    output.write(part)
        except KaldiSharError as error:
            raise error._at(place(self._name, item.key, number)) from None

    def commit(self) -> None:
        self._skips.report()

    def abort(self) -> None:
        pass


def open_sink(spec: Specifier, kind: Kind, method: int) -> Sink:
    return _ListedFiles(spec, method)


class ScriptOutput(Output):
    """The script that a writer makes beside its table. A stream gets its lines once the table is in place."""

    def __init__(self, wxfilename: str, tables: Collection[str] = (), in_place: bool = False) -> None:
        kind, target, _ = parse_wxfilename(wxfilename)
        if kind == "file" and target != os.devnull and os.path.realpath(target) in map(os.path.realpath, tables):
            raise UsageError(f"{target} cannot be both the table and its scp; give two names")
        self._inner = open_output(wxfilename, in_place)
        self._in_place = in_place
        self._spool = None if in_place or self._inner.atomic else Spool()
        super().__init__(self._inner.name, -1)

    def add(self, key: bytes, table: bytes, offset: int) -> None:
        self.write(b"%s %s:%d\n" % (key, table, offset))
        if self._in_place:
            self.flush()
            self._inner.flush()

    def _write(self, pieces: list[memoryview]) -> int:
        if self._spool:
            self._spool.add(pieces[0])
        else:
            self._inner.write(pieces[0])
        return len(pieces[0])

    def _close(self) -> None:
        if not self._spool:
            self._inner.finish()

    def withdraw(self) -> None:
        self._inner.withdraw()

    def publish(self) -> None:
        if self._spool:
            file = self._spool.file
            for at in range(0, file.size, 1 << 20):
                self._inner.write(Span(file, at, min(1 << 20, file.size - at)))
            self._inner.finish()
        self._inner.publish()

    def abort(self, last_words: bytes = b"") -> None:
        self._inner.abort()
