"""Samples into any `tar:` target, all or nothing."""

from __future__ import annotations

import os
import shlex
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from kaldi_shar.codecs.members import family
from kaldi_shar.codecs.record import Encoded, place
from kaldi_shar.errors import DataError, ExistsError, KaldiSharError, MissingKeyError, UsageError
from kaldi_shar.formats.scp import ScriptOutput
from kaldi_shar.formats.tar import folder, naming
from kaldi_shar.formats.tar.column import Column
from kaldi_shar.formats.tar.join import open_columns
from kaldi_shar.formats.tar.shards import (
    FOLDER_PATTERN,
    NUMBER,
    check_none_lost,
    is_shard_name,
    name_with_number,
    natural,
    numbered,
)
from kaldi_shar.sets.keys import Seen
from kaldi_shar.sets.table import repeated_key
from kaldi_shar.specifier import Specifier, escape, split_locations, unescape
from kaldi_shar.streams import output
from kaldi_shar.streams.files import Payload, Span, open_file
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.spool import Spool
from kaldi_shar.streams.tar import archive, headers
from kaldi_shar.streams.tar.archive import TarWriter
from kaldi_shar.streams.zipped import Zipped, compression_named, unzipped
from kaldi_shar.support import log, settings
from kaldi_shar.support.closing import Kept, Publishing, recoverable
from kaldi_shar.support.skips import Skips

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


def _check_ending(name: str) -> None:
    if program := _OTHER_COMPRESSORS.get(name.lower().rpartition(".")[2]) if "." in name else None:
        raise UsageError(
            f"{name} would have to be compressed with {program}, which we do not do; end its name in .tar, .tar.gz, "
            f".tar.xz or .tar.bz2, or write to a pipe, as in 'tar:| {program} >FILE'"
        )


def _numbers_stay_whole(names: Sequence[str]) -> bool:
    """Whether readers would take new shards of these names for a whole folder."""
    try:
        check_none_lost("", names)
    except DataError:
        return False
    return FOLDER_PATTERN % 1 not in names[:1]


class TarTarget(Publishing):
    """Writes one tar. `put` refuses a bad sample with a recoverable error, and `close` publishes."""

    folder: str | None = None  # Where numbered shards go.
    dropped = 0  # The samples that `p` has left out because the base lacks their keys.

    def __init__(self, spec: Specifier, name: str) -> None:
        self._spec = spec
        self._seen = Seen()
        self._longest_key = settings.limit("KEY")
        self._tar: TarWriter | None = None
        self._outputs: list[Output] = []
        self._script: ScriptOutput | None = None
        self._ended = False
        self._file, self._path = "", b""
        try:
            tables = self._open(name)
            if spec.scp is not None:
                self._script = ScriptOutput(spec.scp, tables)
                self._outputs.append(self._script)
        except BaseException:
            self.abort()
            raise

    def _open(self, name: str) -> list[str]:
        """Returns the paths that an scp must not take."""
        if name.startswith("pipe:"):
            name = "|" + name.removeprefix("pipe:")
        if name.endswith("|") and not name.startswith("|") and not name.endswith("\\|"):
            raise UsageError(f"'{name}' is a pipe to read from; to write to a command, write '| COMMAND'")
        if name in ("", "-") or name.startswith("|"):
            path, target = "", output.open_output(name)
        else:
            path = self._file = unescape(name)
            _check_ending(path)
            target = output.create(path, in_place=self._spec.flush, sync=True)
        self._outputs.append(target)
        if self._spec.scp is not None and not target.has_offsets:
            raise UsageError(f"{self._spec.source}: an scp cannot point into a stream; write the tar to a file")
        self._outputs[0] = self._begin(path, target)
        return [path]

    def _begin(self, path: str, target: Output) -> Output:
        compression = compression_named(path)
        self._tar = TarWriter(Zipped(target, compression) if compression else target)
        self._path = os.fsencode(path)
        if self._spec.scp is not None and compression:
            raise UsageError(f"{self._spec.source}: an scp cannot point into the compressed {path}; write a plain tar")
        return self._tar.output

    def earlier_tars(self) -> Collection[str]:
        """The names of the files that closing would replace or delete."""
        if is_url(self._file):
            parent, name = os.path.split(self._file)
            return [name] if name in (folder.entries(parent, writing=True) or ()) else []
        is_there = self._outputs[0].atomic and os.path.isfile(self._file) and os.path.getsize(self._file)
        return [os.path.basename(self._file)] if is_there else []

    def keep_shards(self, sizes: Sequence[int]) -> None:
        """Give the new shards the names of the old ones in the `folder`, and these sizes."""

    def check_key(self, key: str) -> None:
        archive.check_member_key(key)
        if 4 * len(key) > self._longest_key:
            settings.check_size("KEY", len(key_bytes(key)))

    def put(self, key: str, members: Members) -> None:
        try:
            self.check_key(key)
            for suffix in members:
                naming.check_suffix(suffix, self._spec.split)
            if not members:
                raise DataError("a sample with no fields leaves no trace in a tar; give it one, or leave it out")
            if self._script and (len(members) > 1 or len(key.split()) > 1):
                raise UsageError("an scp line takes one field, and a key with no spaces; write without scp")
            self._admit(key)
        except KaldiSharError as error:
            raise recoverable(error.at(place(self._spec.source, key))) from None
        try:
            self._take(key, members)
        except DataError as error:
            raise error.at(place(self._spec.source, key)) from None

    def _admit(self, key: str) -> None:
        if not self._seen.add(key):
            raise repeated_key()

    def _take(self, key: str, members: Members) -> None:
        self._write(key, ((suffix, member.parts) for suffix, member in members.items()))

    def _write(self, key: str, members: Iterable[tuple[str, Sequence[Payload]]]) -> None:
        tar: TarWriter = self._tar  # type: ignore[assignment]
        stem = naming.member_stem(key, self._spec.split)
        for suffix, parts in members:
            offset = tar.add(f"{stem}.{suffix}", parts)
            if self._script:
                self._script.add(key_bytes(key), self._path, offset)
        if self._spec.flush:
            tar.output.flush()

    def _end(self) -> None:
        if self._tar:
            self._tar.end()

    def close(self) -> None:
        if not self._ended:
            try:
                self._end()
                if os.path.isfile(self._file):
                    folder.drop_energon_index(os.path.dirname(self._file), [os.path.basename(self._file)])
            except BaseException:
                self.abort()
                raise
            self._ended = True
            output.commit(self._outputs)

    def keep(self) -> Kept | None:
        if not self._outputs[0].can_wait:
            return super().keep()
        try:
            self._end()
            return output.keep(self._outputs)
        finally:
            self.abort()

    def abort(self) -> None:
        """A stream is left with no end marker, which makes its reader fail too."""
        if not self._ended:
            self._ended = True
            for target in [self._tar.output, *self._outputs] if self._tar else self._outputs:
                target.abort()


class _FolderTarget(TarTarget):
    """Numbered shards, in a folder of their own or by a pattern."""

    folder: str

    def _open(self, name: str) -> list[str]:
        path = unescape(name)
        self.folder, self._pattern = os.path.split(path)
        ours: Callable[[str], bool] | None = None
        if NUMBER.search(self._pattern) and not os.path.isdir(path):
            number_of = numbered(self._pattern)
            ours = lambda name: number_of(name) is not None  # noqa: E731
        else:
            self.folder, self._pattern = path, FOLDER_PATTERN
        _check_ending(self._pattern)
        if NUMBER.search(self.folder) and not is_url(path) and not os.path.isdir(self.folder):
            raise UsageError(f"{self._spec.source}: the number goes in the shard's name, as in out/shard-%06d.tar")
        replacement = folder.RemoteReplacement if is_url(path) else folder.Replacement
        self._replacement = replacement(self.folder, self._pattern)
        self._outputs.append(self._replacement)
        self._start = os.getcwd()  # Where the names in the specifier start.
        self._shards = self._room = 0
        self._kept: list[tuple[str | None, int]] = []  # The name and the size of each shard to come.
        self._suffixes: set[str] = set()
        self._survey(ours)
        return []

    def _survey(self, ours: Callable[[str], bool] | None) -> None:
        """Learn what we would replace, and refuse to unless it is an earlier run of this same work."""
        entries = folder.entries(self.folder, writing=True) or {}
        old = self._replacement.old = [name for name in entries if (ours or is_shard_name)(name)]
        self._old_fields: set[str] = set()
        if self._spec.mode == "replace":
            return
        script = os.path.realpath(self._spec.scp) if self._spec.scp else None
        others = [] if ours else [n for n in entries.keys() - {"log", *old} if os.path.realpath(entries[n]) != script]
        for name in old:
            if (fields := _own_fields(entries[name], self._spec.split)) is None:
                raise self._refusal(f"{name}, which kaldi-shar did not write")
            self._old_fields |= fields
        if others:
            raise self._refusal(f"other files ({log.examples(sorted(others), len(others))})")

    def earlier_tars(self) -> Collection[str]:
        return self._replacement.old

    def keep_shards(self, sizes: Sequence[int]) -> None:
        old = sorted(self._replacement.old, key=natural)
        sizes = sorted(sizes, key=lambda size: not size)  # Readers take a missing number for a lost shard.
        keeps_names = len(old) == len(sizes) and _numbers_stay_whole(old[: sum(map(bool, sizes))])
        self._kept = [(old[at] if keeps_names else None, size) for at, size in enumerate(sizes) if size]

    def _refusal(self, held: str) -> ExistsError:
        remedy = "choose another place, or add mode=replace to replace the tars there"
        return ExistsError(f"{self._spec.source}: {self.folder or '.'} holds {held}; {remedy}")

    def _note_fields(self, suffixes: Iterable[str], final: bool = False) -> None:
        self._suffixes.update(suffixes)
        fields, old = set(map(family, self._suffixes)), self._old_fields
        if old and self._spec.mode != "update" and (fields != old if final else not fields <= old):
            raise self._refusal(f"the field(s) {', '.join(sorted(old))}, not {', '.join(sorted(fields)) or 'none'}")
        if final and not fields:
            self._replacement.check_none_erased()

    def _next_shard(self, name: str | None = None) -> None:
        self._end_shard()
        name = name or name_with_number(self._pattern, self._shards)
        self._begin(os.path.join(self.folder, name), self._replacement.create(name))
        self._shards += 1

    def _end_shard(self) -> None:
        if self._tar:
            self._tar.end()
            self._tar.output.finish()
            self._tar = None

    def _take(self, key: str, members: Members) -> None:
        if not self._suffixes.issuperset(members):
            self._note_fields(members)
        if not self._room:
            name, self._room = self._kept.pop(0) if self._kept else (None, self._spec.shard_size or -1)
            self._next_shard(name)
        self._room -= 1
        self._write(key, ((suffix, member.parts) for suffix, member in members.items()))

    def _end(self) -> None:
        self._note_fields((), final=True)
        self._finish_shards()

    def _finish_shards(self) -> None:
        if not self._shards:
            self._next_shard()
        self._end_shard()

    def keep(self) -> Kept | None:
        try:
            if not isinstance(self._replacement, folder.Replacement):
                return None
            self._finish_shards()
            path = self._replacement.keep_shards_aside()
        finally:
            self.abort()
        spec, split = self._spec, f"tar,split={self._spec.split}"
        source, target = f"{split}:{escape(path)}/*", f"{split},shard-size={spec.shard_size}"
        target += f",scp:{spec.name},{spec.scp}" if spec.scp else f":{spec.name}"
        return Kept(
            path, f"cd {shlex.quote(self._start)} && {shlex.join(['shar-copy', '--overwrite', source, target])}"
        )


class _ColumnTarget(_FolderTarget):
    """Shards with the names and the order of another source's. Samples wait in a temporary file until the end."""

    def __init__(self, spec: Specifier, name: str, sources: Sequence[Column]) -> None:
        base, target = sources[0], unescape(name)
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
        self._first = array("q", [-1]) * len(self._index.keys)  # Where each sample's members start in `_waiting`.
        self._waiting = array("q")  # The number of members, then each one's suffix, offset and size.
        self._numbers: dict[str, int] = {}
        super().__init__(spec, name)
        self._spool = Spool(None if is_url(target) else target)

    def _admit(self, key: str) -> None:
        position = self._position = self._index.position(key)
        if position is None:
            error = MissingKeyError(f"{self._base} lacks this key; leave it out, or drop it with the p option")
            self._skips.add(error.at(place(self._spec.source, key)))
            self.dropped += 1
        elif self._first[position] >= 0:
            raise repeated_key()

    def _take(self, key: str, members: Members) -> None:
        if self._position is None:
            return
        if not self._suffixes.issuperset(members):
            self._note_fields(members)
        self._first[self._position] = len(self._waiting)
        self._waiting.append(len(members))
        for suffix, member in members.items():
            span = self._spool.add(member.joined())
            self._waiting.extend((self._numbers.setdefault(suffix, len(self._numbers)), span.offset, span.size))

    def _finish_shards(self) -> None:
        suffixes, waiting, start = list(self._numbers), self._waiting, 0
        for name, size in zip(self._names, self._index.sizes, strict=True):
            self._next_shard(name)
            for position in range(start, start + size):
                if (first := self._first[position]) >= 0:
                    members = (waiting[at : at + 3] for at in range(first + 1, first + 1 + 3 * waiting[first], 3))
                    spans = ((suffixes[number], [Span(self._spool.file, *where)]) for number, *where in members)
                    self._write(self._index.keys[position], spans)
            start += size
        self._end_shard()
        self._skips.report()


def open_target(spec: Specifier, can_update: bool = False) -> TarTarget:
    """`can_update` says that under mode=update the caller puts the old samples again."""
    (*sources, (name, _)), *more = split_locations(spec.name)
    if more:
        raise UsageError(f"{spec.source}: :: is for reading; name one target")
    if spec.mode == "update" and not can_update:
        raise UsageError(f"{spec.source}: tars cannot be updated; write a new column, as in tar:BASE/,NEW/")
    if sources:
        return _ColumnTarget(spec, name, open_columns(sources, spec, Skips(False, spec.source))[0])
    if not name.startswith(("|", "pipe:")):
        if name.endswith("/") or NUMBER.search(name.replace("\\%", "")) or os.path.isdir(unescape(name)):
            return _FolderTarget(spec, name)
        if name.lower().endswith(".json"):
            raise UsageError(f"{spec.source}: a saved join is for reading; add a column with tar:{name},NEW/")
    return TarTarget(spec, name)
