"""Writing a Kaldi table: an archive with or without a script, or the files that a script lists."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from kaldi_shar.codecs.kind import BINARY_STARTS, Kind
from kaldi_shar.codecs.record import VALUE, Form, place
from kaldi_shar.codecs.runs import Run
from kaldi_shar.errors import MissingKeyError, UsageError, located
from kaldi_shar.formats.kaldi.script_output import ScriptOutput
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, Sink, TableValues, Writing, table_record
from kaldi_shar.sets.source import Fields, Reading, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.output import commit, keep, open_output
from kaldi_shar.streams.pipes import check_allowed
from kaldi_shar.streams.spans import Span
from kaldi_shar.support.closing import Kept
from kaldi_shar.support.skips import Skips

# The start of a record that never ends. It makes the reader of a stream fail when its writer has.
_POISON = b"the-writer-of-this-archive-failed \0B"


class KaldiTableSink(Sink, PartWriter):
    """One table in Kaldi's own encoding. It is its own one part."""

    adds_fields = True
    form: Form

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        self._kind, method = cast(TableValues, writing.table)
        self.form = Form("kaldi", spec.text, method, digits=spec.digits)
        self._count = 0

    def begin(self, source: Source, fields: Fields) -> Encoder:
        return partial(_encode, self._kind, self.form)

    def part(self, number: int) -> PartWriter:
        return self

    def close(self) -> Receipt:
        return Receipt(self._count)


def _encode(kind: Kind[object], form: Form, item: Item) -> EncodedItem:
    return EncodedItem(item.key, {VALUE: kind.convert(table_record(item), form)})


class ArchiveSink(KaldiTableSink):
    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        self._name = os.fsencode(spec.name)
        self.output = open_output(spec.name, in_place=spec.flush)
        self.script = None
        self._binary = False
        try:
            if spec.scp is not None:
                if not self.output.has_offsets:
                    raise UsageError(f"{spec.source}: an scp cannot point into a stream; write the archive to a file")
                self.script = ScriptOutput(spec.scp, [spec.name], in_place=spec.flush)
        except BaseException:
            self.output.abort()
            raise

    def write(self, encoded: EncodedItem) -> None:
        output, parts = self.output, encoded.fields[VALUE].parts
        key = encoded.key.encode("utf-8", "surrogateescape")
        self._count += 1
        if not output.size:
            first = parts[0]
            self._binary = isinstance(first, Span) or bytes(first[:4]).startswith(BINARY_STARTS)
        output.write(key + b" ")
        offset = output.size
        for part in parts:
            output.write(part)
        if self.spec.flush:
            output.flush()
        if self.script:
            self.script.add(key, self._name, offset)

    def run_writer(self) -> Callable[[Run], None] | None:
        return None if self.spec.flush else self._write_run

    def _write_run(self, run: Run) -> None:
        """The records as they are, so they must already have the form that is wanted."""
        archive = run.archive()
        shift = self.output.size + len(archive) - run.ends[-1]
        self._binary = not self.form.text
        self.output.write(archive)
        if self.script:
            name = self._name
            self.script.write(
                b"".join([b"%s %s:%d\n" % (k, name, shift + at) for k, at in zip(run.keys, run.starts, strict=True)])
            )

    def commit(self, receipts: Sequence[Receipt]) -> None:
        commit([self.output, self.script] if self.script else [self.output])

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        if not self.output.can_wait:
            return super().keep(receipts)
        return keep([self.output, self.script] if self.script else [self.output])

    def abort(self, keep_work: bool = False) -> None:
        self.output.abort(_POISON if self._binary and not self.output.has_offsets else b"")
        if self.script:
            self.script.abort()


class ListedFilesSink(KaldiTableSink):
    """`scp:` as a wspecifier: each object goes to the file that the script lists for its key."""

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        self._skips = Skips(spec.permissive, spec.source)
        from kaldi_shar.formats.kaldi.scp import ScriptSource

        self._script = ScriptSource(spec, Skips(False, spec.source), Reading(kind=self._kind, as_table=True))
        self._script.prepare()

    def write(self, encoded: EncodedItem) -> None:
        origin, position = self._script.origin, self._script.position(encoded.key)
        if position is None:
            remedy = "as a wspecifier, scp: lists a file for every key; to make an scp, write ark,scp:A,S"
            self._skips.add(MissingKeyError(f"{origin} has no line for the key {encoded.key}; {remedy}"))
            self.dropped += 1
            return
        number, _, target = self._script.line(position)
        with located(place(origin, encoded.key, number)):
            if target.startswith("|"):
                check_allowed(target[1:])
            with open_output(target) as output:
                for part in encoded.fields[VALUE].parts:
                    output.write(part)
        self._count += 1

    def commit(self, receipts: Sequence[Receipt]) -> None:
        self._skips.report()

    def abort(self, keep_work: bool = False) -> None:
        pass
