"""Reading Kaldi scripts: a key and an rxfilename on each line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from kaldi_shar.codecs.record import Record, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.script.loader import Loader, ScriptLine, parse_lines, script_lines
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.kaldi.source import TableSource
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.key_rules import check_order, repeated_key
from kaldi_shar.sets.listed import ListedSource, file_of
from kaldi_shar.sets.source import ITEM_FAULTS, Entries, Fault, Fields, Positions, Reading
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import Reader, from_file, open_input
from kaldi_shar.support.skips import Skips

_BATCH_LINES = 4096
_WORTHWHILE_RUN = 8


class ScriptSource(TableSource, ListedSource):
    """A table that is read in order streams its lines. For any other use they are listed first.

    Only a look-up refuses a repeated key. As in Kaldi, a recipe may list an utterance twice to use it twice.
    """

    def __init__(self, spec: Specifier, skips: Skips, reading: Reading) -> None:
        super().__init__(spec, skips, reading)
        self._reader = open_input(spec.name)
        self._file, self._start, self.origin = self._reader.file, self._reader.tell(), self._reader.name
        self._wanted = reading.wanted
        self._is_listed = False
        self._line_count: int | None = None
        if not reading.as_table:
            self.count()
        self.declare_field(spec, reading, self._first_records)

    def _from_the_start(self) -> Reader:
        return from_file(self._file, self._start) if self._file else self._reader

    def count(self) -> int:
        if not self._is_listed:
            with self._from_the_start() as reader:
                script = script_lines(reader, self.skips)
                while batch := list(islice(script, _BATCH_LINES)):
                    self._rows.extend([lines.key_bytes(f"{key}\0{number}\0{target}") for number, key, target in batch])
            self._is_listed = True
        return super().count()

    def line(self, position: int) -> ScriptLine:
        key, number, target = lines.key_text(self._rows[position]).split("\0")
        return int(number), key, target

    @cached_property
    def _loader(self) -> Loader:
        return Loader(self.kind, script=self.list_pins[0])

    def _first_records(self, count: int) -> Iterator[Record]:
        for number, key, target in map(self.line, range(self.count())):
            try:
                yield self._loader.record(key, target, self.origin, number)
            except ITEM_FAULTS:
                if not self.skips.permissive:
                    raise

    def _load(self, loader: Loader, position: int, line: ScriptLine, fields: Fields) -> Item:
        number, key, target = line
        if self.only_field:
            return self.item_of(loader.record(key, target, self.origin, number), fields)
        try:
            if not self.wants_value(fields):
                return Item(key, {})
            return self.item_of(loader.record(key, target, self.origin, number), fields)
        finally:  # After a fault too, which `p` would otherwise skip.
            self.check_not_replaced(position)

    def at(self, position: int, fields: Fields = None) -> Item:
        return self._load(self._loader, position, self.line(position), fields)

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        script: Iterable[tuple[int, ScriptLine]]
        if positions is None and not self._is_listed:
            script = enumerate(script_lines(self._from_the_start(), self.skips))
        else:
            script = ((at, self.line(at)) for at in (range(self.count()) if positions is None else positions))
        is_in_order = positions is None or isinstance(positions, range)
        loader = Loader(self.kind, sequential=True, script=self.list_pins[0]) if is_in_order else self._loader
        for position, line in script:
            if self._wanted is None or self._wanted(line[1]):
                try:
                    item: Item | Fault = self._load(loader, position, line, fields)
                except KaldiSharError as fault:
                    item = fault
                yield position, item

    def blocks(self) -> Iterator[Record | Run] | None:
        return self._blocks() if self._file else None  # Reading lines ahead would keep a pipe's writer waiting.

    def _blocks(self) -> Iterator[Record | Run]:
        loader = Loader(self.kind, sequential=True, script=self.list_pins[0])
        numbered = lines.numbered_lines(self._from_the_start())
        singly = 1  # Lines to load one by one before another try. It grows while runs do not repay their reading.
        while batch := list(islice(numbered, _BATCH_LINES)):
            script, at = [line for _, line in batch], 0
            while at < len(batch):
                run = loader.run(script[at:])
                if run:
                    yield run
                    at += len(run.keys)
                if run and len(run.keys) >= _WORTHWHILE_RUN:
                    singly = 1
                else:
                    for number, key, target in parse_lines(batch[at : at + singly], self.origin, self.skips):
                        yield loader.record(key, target, self.origin, number)
                    at, singly = at + singly, min(2 * singly, _BATCH_LINES)

    def _index(self) -> KeyIndex:
        positions = KeyIndex()
        for position, key in enumerate(self.keys()):
            if (first := positions.add(key)) != position:
                raise repeated_key().at(f"{self._place(position)} (and line {self.line(first)[0]})")
            if self.is_sorted and position and lines.key_bytes(positions[position - 1]) > lines.key_bytes(key):
                check_order(positions[position - 1], key, self._place(position))
        return positions

    def _place(self, position: int) -> str:
        number, key, _ = self.line(position)
        return place(self.origin, key, number)

    def estimate(self, done: int) -> int | None:
        if self._is_listed:
            return self.count()
        if self._line_count is None and (file := self._file):
            self._line_count = sum(file.read(at, 1 << 20).count(b"\n") for at in range(0, file.size, 1 << 20))
        return self._line_count and max(self._line_count, done)

    def input_files(self, position: int) -> Iterable[str]:
        return [file_of(lines.key_bytes(self.line(position)[2]))[0]]

    def close(self) -> None:
        self._reader.close()
