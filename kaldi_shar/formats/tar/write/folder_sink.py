"""Tar shards into a folder: numbered ones, or a column with the names and the order of another folder's."""

from __future__ import annotations

import os
import shlex
import shutil
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import cast

from kaldi_shar.codecs.members import family
from kaldi_shar.codecs.record import VALUE, Encoded, place
from kaldi_shar.errors import DataError, MissingKeyError, UsageError, located
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.read import join
from kaldi_shar.formats.tar.shards import (
    FOLDER_PATTERN,
    NUMBER,
    check_none_lost,
    is_shard_name,
    name_with_number,
    natural,
    numbered,
)
from kaldi_shar.formats.tar.write.energon_index import drop_energon_index
from kaldi_shar.formats.tar.write.sink import Members, TarSink, check_ending
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.members import members_in
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.sink import Encoder, PartWriter, Purpose, Receipt
from kaldi_shar.sets.source import Fields, Source, good_items
from kaldi_shar.sets.work.staged_part import StagedPart, staged_keys, staged_rows, staged_tar
from kaldi_shar.specifier import escape, split_locations, unescape
from kaldi_shar.streams import transaction
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.names import PRIVATE, is_url
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.tar import archive, headers
from kaldi_shar.streams.zipped import unzipped
from kaldi_shar.support import log
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.closing import Kept
from kaldi_shar.support.skips import Skips

_STAGED_PART_SIZE = 1000


def _own_fields(path: str, split: str) -> set[str] | None:
    """The fields of a shard that we wrote, and None for any other file."""
    try:
        file = open_file(path)
        if archive.is_zipped(file):  # It has no footer, but nobody else writes our headers.
            block = unzipped(from_file(file)).peek(headers.BLOCK)
            header = headers.parse(block)
            if block != headers.ZERO_BLOCK and not (header and block == headers.build(*header[:3])):
                return None
        elif not archive.footer_of(file):
            return None
        split_name = naming.splitter("", split, None)
        labels = {found[1] for name, _ in archive.members(from_file(file)) if (found := split_name(name))}
    except DataError:
        return None
    return {family(label.member) for label in labels}


def _numbers_stay_whole(names: Sequence[str]) -> bool:
    """Whether readers would take new shards of these names for a whole folder."""
    try:
        check_none_lost("", names)
    except DataError:
        return False
    return FOLDER_PATTERN % 1 not in names[:1]


def _any_member(paths: Iterable[str]) -> bool:
    try:
        return any(next(archive.members(from_file(open_file(path))), None) for path in paths)
    except DataError:
        return True


class FolderSink(TarSink):
    """Numbered shards, in a folder of their own or by a pattern.

    The results of a function and an update are staged first, in parts, and become shards in `commit`.
    """

    _transaction: transaction.Transaction | None = None

    def open(self, name: str) -> None:
        path, spec, function = unescape(name), self.spec, self.writing.function
        self.folder, self._pattern = os.path.split(path)
        has_pattern = bool(NUMBER.search(self._pattern)) and not os.path.isdir(path)
        if not has_pattern:
            self.folder, self._pattern = path, FOLDER_PATTERN
        check_ending(self._pattern)
        if NUMBER.search(self.folder) and not is_url(path) and not os.path.isdir(self.folder):
            raise UsageError(f"{spec.source}: the number goes in the shard's name, as in out/shard-%06d.tar")
        if spec.mode == "update" and self.writing.purpose is Purpose.CREATE:
            raise UsageError(f"{spec.source}: a copy makes whole tars, which cannot be updated; drop mode=update")
        self._label = f"{crc32(os.fsencode(self._pattern)):08x}"  # Writers of different patterns can share a folder.
        self._open_transaction(f"map-{function}" if function else None)
        self._start = os.getcwd()  # Where the names in the specifier start.
        self._shards: dict[str, Output] = {}
        self._room = 0
        self._kept: list[tuple[str | None, int]] = []  # The name and the size of each shard to come.
        self._suffixes: set[str] = set()
        self._survey(has_pattern)
        self._open_script()

    def _open_transaction(self, name: str | None) -> None:
        folder, resume = self.folder or ".", self.writing.resume
        if name and not resume and os.path.isdir(os.path.join(folder, PRIVATE, "work", name)):
            log.warn(f"{folder} has unfinished work of this function, which starts afresh without --resume")
        self._change = self._transaction = transaction.Transaction(folder, name, resume, self._label)
        self._unclosed = os.path.join(self._change.home, PRIVATE, f"unclosed-{self._label}")
        self.may_be_empty = self.spec.mode == "update"  # An update may find nothing left to do.
        if name or self.may_be_empty:
            self.work_path, self.part_size = self._change.path, _STAGED_PART_SIZE

    def _survey(self, has_pattern: bool) -> None:
        """Learn what would be replaced. Shards of ours with the same fields are an earlier run of this write."""
        entries = transaction.entries(self.folder, writing=True) or {}
        number_of = numbered(self._pattern)
        self._old = [name for name in entries if (number_of(name) is not None if has_pattern else is_shard_name(name))]
        self._old_fields: set[str] = set()
        if self.spec.mode == "replace":
            return
        if self.writing.purpose is Purpose.CREATE:
            self.check_may_replace(self.folder or ".", self._old)
        for name in self._old:
            fields = _own_fields(entries[name], self.spec.split)
            self.check_may_replace(
                self.folder or ".", [name], fields is not None, f"{name}, which kaldi-shar did not write"
            )
            self._old_fields |= fields or set()
        script = os.path.realpath(self.spec.scp) if self.spec.scp else None
        others = [name for name in entries.keys() - {"log", *self._old} if os.path.realpath(entries[name]) != script]
        if others and not has_pattern:
            self.check_may_replace(
                self.folder, others, noun=f"other files ({log.examples(sorted(others), len(others))})"
            )

    def _note_fields(self, suffixes: Iterable[str], is_final: bool = False) -> None:
        self._suffixes.update(suffixes)
        fields, old = set(map(family, self._suffixes)), self._old_fields
        is_rerun = self.spec.mode == "update" or (fields == old if is_final else fields <= old)
        noun = f"the field(s) {', '.join(sorted(old))}, not {', '.join(sorted(fields)) or 'none'}"
        self.check_may_replace(self.folder or ".", old, is_rerun, noun)

    def begin(self, source: Source, fields: Fields) -> Encoder:
        if source.lies_in(self.folder):
            if self.writing.function and len(split_locations(self.spec.name)[0]) == 1:
                raise UsageError(
                    f"tars cannot gain fields where they lie; write a column, as in tar:{self.folder},NEW/"
                )
            if source.seekable and self.writing.purpose is Purpose.CREATE and "shard-size" not in self.spec.given:
                self._keep_shards(source.shard_sizes())
        encode = super().begin(source, fields)
        return partial(_with_suffixes, encode) if self.work_path else encode

    def _keep_shards(self, sizes: Sequence[int]) -> None:
        """Give the new shards the names of the old ones, and these sizes."""
        old = sorted(self._old, key=natural)
        sizes = sorted(sizes, key=lambda size: not size)  # Readers take a missing number for a lost shard.
        keeps_names = len(old) == len(sizes) and _numbers_stay_whole(old[: sum(map(bool, sizes))])
        self._kept = [(old[at] if keeps_names else None, size) for at, size in enumerate(sizes) if size]

    def admit(self, encoded: EncodedItem) -> bool:
        return bool(self.work_path) or super().admit(encoded)  # A staged item is checked when its turn comes.

    def part_sizes(self, source: Source) -> list[int]:
        return source.shard_sizes() or [0]

    def part(self, number: int) -> PartWriter:
        return StagedPart(self.work_path, number) if self.work_path else self

    def _next_shard(self, name: str | None = None) -> None:
        self._end_shard()
        name = name or name_with_number(self._pattern, len(self._shards))
        self._shards[name] = self._change.create(name)
        self._start_tar(os.path.join(self.folder, name), self._shards[name])

    def _end_shard(self) -> None:
        if self._tar:
            self._tar.end()
            self._tar.output.finish()
            self._tar = None

    def _take(self, key: str, members: Members) -> None:
        if not self._suffixes.issuperset(members):
            self._note_fields(members)
        self._place(key, members)

    def _place(self, key: str, members: Members) -> None:
        if not self._room:
            name, self._room = self._kept.pop(0) if self._kept else (None, self.spec.shard_size or -1)
            self._next_shard(name)
        self._room -= 1
        super()._take(key, members)

    def _finish_shards(self) -> None:
        if not self._shards:
            self._next_shard()
        self._end_shard()

    def _write_checked(self, key: str, members: Members) -> None:
        encoded = EncodedItem(key, members)
        with located(place(self.spec.source, key)):
            is_admitted = super().admit(encoded)
        if is_admitted:
            self.write(encoded)

    def _write_staged(self, receipts: Sequence[Receipt]) -> bool:
        """Write the staged items, with the old values that are to stay. False if none has a field."""
        old, updating, written = None, self.spec.mode == "update", set()
        if self._old and self.spec.mode != "replace":
            paths = [os.path.join(self.folder, name) for name in sorted(self._old, key=natural)]
            old = join.of_files(paths, self.spec.split, Skips(False, self.folder))
        for key, new in _staged_members(receipts):
            if updating and old and (item := old.find(key)):
                replaced = set(map(family, new))
                new = {name: one for name, one in _members_of(item).items() if family(name) not in replaced} | new
            self._write_checked(key, new)
            written.add(key)
        for item in good_items(old.read(), old.skips) if old and written else ():
            if item.key not in written:
                if not updating:
                    raise UsageError(
                        f"{self.folder}: keys such as {item.key} would lose their values; "
                        "say mode=update to keep them, or mode=replace to drop them"
                    )
                self._write_checked(item.key, _members_of(item))
        return bool(written)

    def commit(self, receipts: Sequence[Receipt]) -> int | None:
        if self.work_path and not self._write_staged(receipts):
            log.warn(f"No field was computed, so {self.folder} is unchanged.")
            self.abort()
            return None
        self._note_fields((), is_final=True)
        if not self._suffixes and _any_member(os.path.join(self.folder, name) for name in self._old):
            raise UsageError(f"{self.folder}: no sample was written, so the old shards were left; check the input")
        self._finish_shards()
        self._publish()
        return sum(receipt.items for receipt in receipts) - self.dropped if self.work_path else None

    def _publish(self) -> None:
        change, gone = self._change, sorted(set(self._old) - self._shards.keys())
        touched = [*self._shards, *gone]
        with change.locked():
            change.check_unchanged(touched)  # This may refuse, so it comes before an old scp is withdrawn.
            if self._script:
                self._script.finish()
                self._script.withdraw()
            if not is_url(change.home):
                drop_energon_index(change.home, touched)
            change.publish(self._shards, [*gone, *(f"{name}.idx" for name in touched)])
            shutil.rmtree(self._unclosed, ignore_errors=True)  # What an unclosed writer left is out of date now.
        change.close()
        if gone:
            log.info(
                f"Deleted {len(gone)} earlier tar(s) from {self.folder or '.'}: {log.examples(gone, len(gone), 20)}"
            )
        if self._script:
            self._script.publish()

    def keep(self, receipts: Sequence[Receipt]) -> Kept | None:
        """The finished shards wait in a hidden folder."""
        if is_url(self.folder) or (self.work_path and not self._write_staged(receipts)):
            return super().keep(receipts)
        self._finish_shards()
        with self._change.locked():
            shutil.rmtree(self._unclosed, ignore_errors=True)
            os.mkdir(self._unclosed)
            for name, shard in self._shards.items():
                os.rename(shard.name, os.path.join(self._unclosed, name))
        self.abort()
        spec, split = self.spec, f"tar,split={self.spec.split}"
        source, target = f"{split}:{escape(self._unclosed)}/*", f"{split},shard-size={spec.shard_size}"
        target += f",scp:{spec.name},{spec.scp}" if spec.scp else f":{spec.name}"
        command = shlex.join(["shar-copy", "--overwrite", source, target])
        return Kept(self._unclosed, f"cd {shlex.quote(self._start)} && {command}")

    def abort(self, keep_work: bool = False) -> None:
        super().abort()
        if self._transaction and keep_work:
            self._transaction.abort()
        elif self._transaction:
            self._transaction.close()


def _with_suffixes(encode: Encoder, item: Item) -> EncodedItem:
    """A staged item's row lists its members."""
    encoded = encode(item)
    return encoded._replace(notes={"members": list(encoded.fields)})


def _staged_members(receipts: Sequence[Receipt]) -> Iterator[tuple[str, dict[str, Encoded]]]:
    for receipt in (receipt for receipt in receipts if receipt.items):
        payloads = archive.members(from_file(open_file(staged_tar(receipt))))
        for key, row in zip(staged_keys(receipt), staged_rows(receipt), strict=True):
            if row["members"]:
                yield key, {suffix: Encoded(key, "", (next(payloads)[1],)) for suffix in row["members"]}


def _members_of(item: Item) -> dict[str, Encoded]:
    stored = (record for record in members_in(item).values() if record.encoding != VALUE)
    return {record.suffix: Encoded(item.key, "", (record.data,)) for record in stored}


class ColumnSink(FolderSink):
    """Shards with the names and the order of another source's. Samples wait in a temporary file until the end."""

    def open(self, name: str) -> None:
        target, spec = unescape(name), self.spec
        sources = join.open_columns(split_locations(spec.name)[0][:-1], spec, Skips(False, spec.source))[0]
        base = sources[0]
        if not base.seekable or name == "-" or "|" in name or name.startswith("pipe:") or NUMBER.search(name):
            raise UsageError(f"{spec.source}: a new column needs a base of files, and a folder to go into")
        folders = {os.path.realpath(os.path.dirname(shard.name)) for source in sources for shard in source.shards}
        if os.path.realpath(target) in folders:
            raise UsageError(f"{spec.source}: {target} holds the shards that are joined; name another folder")
        self._names = [os.path.basename(shard.name) for shard in base.shards]
        if len(set(self._names)) < len(self._names) or not all(map(is_shard_name, self._names)):
            raise UsageError(f"{spec.source}: the base's shards need different names that end in .tar; rename them")
        self._base, self._index = base.name, base.index()
        self._skips = Skips(spec.permissive, spec.source)
        self._first = array("q", [-1]) * len(self._index.keys)  # The row of each sample's first member.
        self._counts = array("I", [0]) * len(self._index.keys)
        super().open(name)
        self._waiting = RowStore(None if is_url(target) else target)  # Each member's suffix and payload.

    def _has_place(self, key: str) -> bool:
        position = self._position = self._index.position(key)
        if position is None:
            error = MissingKeyError(f"{self._base} lacks this key; leave it out, or drop it with the p option")
            self._skips.add(error.at(place(self.spec.source, key)))
            self.dropped += 1
        elif self._first[position] >= 0:
            raise repeated_key()
        return position is not None

    def _place(self, key: str, members: Members) -> None:
        position = cast(int, self._position)
        self._first[position], self._counts[position] = len(self._waiting), len(members)
        for suffix, member in members.items():
            self._waiting.add(key_bytes(suffix) + b"\0" + member.joined())

    def _finish_shards(self) -> None:
        start = 0
        for name, size in zip(self._names, self._index.sizes, strict=True):
            self._next_shard(name)
            for position in range(start, start + size):
                if (first := self._first[position]) >= 0:
                    rows = (self._waiting[at].split(b"\0", 1) for at in range(first, first + self._counts[position]))
                    self._add(self._index.keys[position], ((key_text(suffix), [data]) for suffix, data in rows))
            start += size
        self._end_shard()
        self._skips.report()
