"""Items into tars, all or nothing: what all targets share, and the sink of one tar."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import cast

from kaldi_shar.codecs.record import Encoded, place
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.kaldi.script_output import ScriptOutput
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.write import encoding
from kaldi_shar.formats.tar.write.energon_index import drop_energon_index
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.sink import Encoder, PartWriter, Purpose, Receipt, Sink, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.specifier import Specifier, unescape
from kaldi_shar.streams import output, transaction
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.spans import Payload
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.tar.archive import TarWriter
from kaldi_shar.streams.zipped import Zipped, compression_named
from kaldi_shar.support import settings
from kaldi_shar.support.closing import Kept

Members = Mapping[str, Encoded]  # By suffix.
_OTHER_COMPRESSORS = {
    "zst": "zstd",
    "zstd": "zstd",
    "tzst": "zstd",
    "lz4": "lz4",
    "lz": "lzip",
    "lzma": "lzma",
    "lzo": "lzop",
    "br": "brotli",
    "z": "compress",
    "zip": "zip",
}


def check_ending(name: str) -> None:
    if program := _OTHER_COMPRESSORS.get(name.lower().rpartition(".")[2]) if "." in name else None:
        raise UsageError(
            f"{name} would have to be compressed with {program}, which we do not do; end its name in .tar, .tar.gz, "
            f".tar.xz or .tar.bz2, or write to a pipe, as in 'tar:| {program} >FILE'"
        )


class TarSink(Sink, PartWriter):
    """What all tar targets share. The samples are written here, as one part, since the target may be a stream."""

    adds_fields = True

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing)
        if writing.table:
            self.form = encoding.form_of_table(spec, writing.table)
        elif spec.codec in ("kaldi", "jsonl"):
            raise UsageError(f"{spec.source}: codec={spec.codec} is for one table; use copy-feats or wav-copy")
        self._seen = Seen()
        self._longest_key = settings.limit("KEY")
        self._tar: TarWriter | None = None
        self._script: ScriptOutput | None = None
        self._path = b""  # Of the tar that is being written, for the scp.
        self._count = 0

    def open(self, name: str) -> None:
        """Open the target that ends the specifier. If this fails, the caller aborts the sink."""
        raise NotImplementedError

    def _open_script(self, tables: Collection[str] = ()) -> None:
        if self.spec.scp is not None:
            self._script = ScriptOutput(self.spec.scp, tables)

    def _start_tar(self, path: str, target: Output) -> TarWriter:
        compression = compression_named(path)
        self._tar = TarWriter(Zipped(target, compression) if compression else target)
        self._path = os.fsencode(path)
        if self.spec.scp is not None and compression:
            raise UsageError(f"{self.spec.source}: an scp cannot point into the compressed {path}; write a plain tar")
        return self._tar

    def begin(self, source: Source, fields: Fields) -> Encoder:
        codecs, table = self.writing.codecs, self.writing.table
        if table and self.form:
            return partial(encoding.encode_table_value, table.kind, self.form, self.spec.field)
        if self.writing.purpose is Purpose.ADD_FIELDS:
            return partial(
                encoding.encode_values, codecs._replace(audio="wav"), self.spec.split, encoding.Base(self.spec)
            )
        self.encodes_in_parallel = bool(codecs.general or codecs.by_field or codecs.bits or source.decodes)
        return partial(encoding.encode_item, codecs, fields)

    def admit(self, encoded: EncodedItem) -> bool:
        key, members = encoded.key, encoded.fields
        archive.check_member_key(key)
        if 4 * len(key) > self._longest_key:
            settings.check_size("KEY", len(key_bytes(key)))
        for suffix in members:
            naming.check_suffix(suffix, self.spec.split)
        if not members:
            raise DataError("a sample with no fields leaves no trace in a tar; give it one, or leave it out")
        if self._script and (len(members) > 1 or len(key.split()) > 1):
            raise UsageError("an scp line takes one field, and a key with no spaces; write without scp")
        return self._has_place(key)

    def _has_place(self, key: str) -> bool:
        if not self._seen.add(key):
            raise repeated_key()
        return True

    def part(self, number: int) -> PartWriter:
        return self

    def write(self, encoded: EncodedItem) -> None:
        try:
            self._take(encoded.key, encoded.fields)
        except DataError as error:
            raise error.at(place(self.spec.source, encoded.key)) from None
        self._count += 1

    def _take(self, key: str, members: Members) -> None:
        self._add(key, ((suffix, member.parts) for suffix, member in members.items()))

    def _add(self, key: str, members: Iterable[tuple[str, Sequence[Payload]]]) -> None:
        tar, stem = cast(TarWriter, self._tar), naming.member_stem(key, self.spec.split)
        # WeNet ends a key at the last dot, and takes only neighbours together. So KEY.flac and KEY.txt come first.
        for suffix, parts in sorted(members, key=lambda member: "." in member[0]):
            offset = tar.add(f"{stem}.{suffix}", parts)
            if self._script:
                self._script.add(key_bytes(key), self._path, offset)
        if self.spec.flush:
            tar.output.flush()

    def close(self) -> Receipt:
        return Receipt(self._count)

    def abort(self, keep_work: bool = False) -> None:
        """A stream is left with no end marker, which makes its reader fail too."""
        if self._tar:
            self._tar.output.abort()
        if self._script:
            self._script.abort()


class OneTarSink(TarSink):
    """One tar, in a file or a stream."""

    def open(self, name: str) -> None:
        if self.spec.mode == "update" or self.writing.function:
            raise UsageError(f"{self.spec.source}: updated or computed fields go into a folder; write tar:BASE/,NEW/")
        if name.startswith("pipe:"):
            name = "|" + name.removeprefix("pipe:")
        if name.endswith("|") and not name.startswith("|") and not name.endswith("\\|"):
            raise UsageError(f"'{name}' is a pipe to read from; to write to a command, write '| COMMAND'")
        path = self._file = "" if name in ("", "-") or name.startswith("|") else unescape(name)
        check_ending(path)
        if self.writing.purpose is Purpose.CREATE:  # Otherwise the file is one table or run of samples, as an ark is.
            self.check_may_replace(os.path.dirname(path) or ".", self._old_file())
        target = output.create(path, in_place=self.spec.flush, sync=True) if path else output.open_output(name)
        self._start_tar(path, target)
        if self.spec.scp is not None and not target.has_offsets:
            raise UsageError(f"{self.spec.source}: an scp cannot point into a stream; write the tar to a file")
        self._open_script([path])

    def _old_file(self) -> list[str]:
        parent, name = os.path.split(self._file)
        if is_url(self._file):
            return [name] if name in (transaction.entries(parent, writing=True) or ()) else []
        is_there = os.path.isfile(self._file) and os.path.getsize(self._file) and not output.is_descriptor(self._file)
        return [name] if is_there else []

    def _finished_outputs(self) -> list[Output]:
        tar = cast(TarWriter, self._tar)
        tar.end()
        return [tar.output, self._script] if self._script else [tar.output]

    def commit(self, receipts: Sequence[Receipt]) -> None:
        outputs = self._finished_outputs()
        if os.path.isfile(self._file):
            drop_energon_index(os.path.dirname(self._file), [os.path.basename(self._file)])
        output.commit(outputs)

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        if not cast(TarWriter, self._tar).output.can_wait:
            return super().keep(receipts)
        return output.keep(self._finished_outputs())
