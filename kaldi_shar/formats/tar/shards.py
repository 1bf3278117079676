"""The shards that one item of a `tar:` name stands for: files, URLs and commands."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from kaldi_shar.errors import DataError, MissingFileError, UsageError, stream_error
from kaldi_shar.formats.paths import is_folder
from kaldi_shar.specifier import unescape
from kaldi_shar.streams import transaction
from kaldi_shar.streams.files import File, Pin, listed_pin, open_file
from kaldi_shar.streams.lines import numbered_lines
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import Reader, open_command, open_input, open_path
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.tar.footer import Listing

NUMBER = re.compile(r"%(0[1-9][0-9]?)?d")
FOLDER_PATTERN = "shard-%06d.tar"
_NUMBERS = re.compile(r"([0-9]+)")
_TOTAL = re.compile(r"(?<=[0-9])-of-([0-9]{1,9})(-[0-9a-f]+)?")
_COMPRESSED = re.compile(r"\.(tar\.[a-z0-9]+|t[gxb]z2?|tzst)$", re.IGNORECASE)
_SURELY_COUNTED = 5  # Digits. With so many, and a leading zero, even one file is of a series.
_MOST_NAMES = 1_000_000
_Entries = Callable[[str], "dict[str, str] | None"]


class Shard:
    """A tar in a file or at a URL. One with a `pin` must stay the file that it was when it was listed."""

    seekable = True

    def __init__(self, name: str, pin: Pin | None = None) -> None:
        self.name, self.pin = name, pin
        self.identity = pin.identity if pin else None
        self.saved: Callable[[File], Listing | None] | None = None  # Checks the file, and may know its members.

    def open(self, sequential: bool = False) -> File:
        return self.pin.open() if self.pin else open_file(self.name, sequential)


class StreamedShard(Shard):
    """A tar from a command, from standard input or from a FIFO. Only a command can be read twice."""

    seekable = False

    def __init__(self, name: str, connect: Callable[[], Reader], repeatable: bool = False) -> None:
        super().__init__(name)
        self._connect = connect
        self._repeatable = repeatable
        self._used = False

    def reader(self) -> Reader:
        if self._used and not self._repeatable:
            raise UsageError(f"{self.name} is a stream, and has been read; save it to a file to read it again")
        self._used = True
        return self._connect()


def _command(command: str) -> StreamedShard:
    return StreamedShard(f"'{command.strip()} |'", lambda: open_command(command), repeatable=True)


def is_shard_name(name: str) -> bool:
    """Also those of zstd, which we cannot read, so that a folder that has one is an error and not a shorter set."""
    return name.lower().endswith(
        (".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2", ".tbz", ".tar.zst", ".tzst")
    )


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts shard 2 before shard 10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split("([0-9]+)", name))], name


def name_with_number(pattern: str, number: int) -> str:
    return NUMBER.sub(lambda match: match[0] % number, pattern, count=1)


def numbered(pattern: str) -> Callable[[str], int | None]:
    """A function that gives the number in a name that `pattern` would write, and None for any other name."""
    before, width, after = NUMBER.split(pattern, maxsplit=1)
    form = re.compile(f"{re.escape(before)}([0-9]+){re.escape(after)}")

    def number_of(name: str) -> int | None:
        match = form.fullmatch(name)
        return int(match[1]) if match and match[1] == str(int(match[1])).zfill(int(width or 0)) else None

    return number_of


def _expand_braces(name: str) -> list[str]:
    """As bash does, except that backslashes stay for the steps that follow."""
    if "{" not in name:
        return [name]
    import bracex

    try:
        return bracex.expand(name, keep_escapes=True, limit=_MOST_NAMES) or [name]
    except bracex.ExpansionLimitException:
        raise UsageError(f"{name} stands for more than {_MOST_NAMES} shards; correct the range") from None


def _listed(parent: str, entries: _Entries) -> dict[str, str]:
    found = entries(parent)
    if found is None:
        raise MissingFileError(f"there is no folder {parent}; check the URL")
    return found


def _is_folder(path: str) -> bool:
    if is_url(path) and path.startswith("http"):  # A server may give a tar at any address.
        return path.endswith("/") and "?" not in path
    return is_folder(path)


def _numbered_names(path: str, entries: _Entries) -> list[str]:
    parent, pattern = os.path.split(path)
    number_of = numbered(pattern)
    return [name for name in _listed(parent, entries) if number_of(name) is not None]


def _series(names: Iterable[str]) -> Iterator[tuple[str, str, str | None, list[str]]]:
    """Names that differ in one number: what stands before and after it, the total that they state, and the numbers."""
    alike: dict[tuple[str | None, ...], list[list[str]]] = {}
    for name in names:
        total = _TOTAL.search(name)
        pieces = _NUMBERS.split(_COMPRESSED.sub(".tar", _TOTAL.sub("", name)))
        alike.setdefault((total and total[1], *pieces[::2]), []).append(pieces)
    for (stated, *texts), group in alike.items():
        places = range(1, 2 * len(texts) - 1, 2)
        varying = [at for at in places if len({pieces[at] for pieces in group}) > 1]
        at = varying[-1] if varying else max(reversed(places), key=lambda at: len(group[0][at]), default=0)
        numbers: dict[tuple[str, str], list[str]] = {}
        for pieces in group if at else ():
            numbers.setdefault(("".join(pieces[:at]), "".join(pieces[at + 1 :])), []).append(pieces[at])
        yield from ((*around, stated, found) for around, found in numbers.items())


def _are_counted(numbers: Collection[str]) -> bool:
    """Whether they count shards. Those of train-100.tar and train-360.tar, or of a date, are just names."""
    low, high, width = min(map(int, numbers)), max(map(int, numbers)), min(map(len, numbers))
    are_close = len(numbers) > 1 and high - low < 2 * len(numbers)
    return low < 2 or (min(numbers).startswith("0") and (width >= _SURELY_COUNTED or (width > 2 and are_close)))


def _first_missing(numbers: Iterable[int], total: str | None = None) -> int | None:
    """The lowest number that a series of shards lacks. `total` is the count that their names state, if they do."""
    present = set(numbers)
    first = 0 if total and int(total) not in present else min(*present, 1)
    count = int(total) if total else max(present) + 1 - first
    return next((number for number in range(first, first + count) if number not in present), None)


def check_none_lost(parent: str, names: Iterable[str]) -> None:
    """Refuse the shards of a folder if their numbers show that one has gone."""
    for start, ending, total, numbers in _series(names):
        if (total or _are_counted(numbers)) and (missing := _first_missing(map(int, numbers), total)) is not None:
            name = f"{start}{missing:0{min(map(len, numbers))}}{f'-of-{total}' if total else ''}{ending}"
            raise _lost(parent, name, "*" if is_shard_name(name) else "*" + os.path.splitext(name)[1])


def _check_pattern_is_whole(path: str, names: Iterable[str]) -> None:
    parent, pattern = os.path.split(path)
    if (missing := _first_missing(number or 0 for number in map(numbered(pattern), names))) is not None:
        raise _lost(parent, name_with_number(pattern, missing), NUMBER.sub("*", pattern))


def _lost(parent: str, name: str, others: str) -> DataError:
    remedy = f"restore it, or read those that are there as '{os.path.join(parent, others)}'"
    return DataError(f"{parent or '.'} lacks the shard {name}; {remedy}")


def _check_first_is_there(parent: str, names: Collection[str], entries: _Entries) -> None:
    """Other tools may count from 1, but a folder that we wrote starts at 0."""
    first, second = FOLDER_PATTERN % 0, FOLDER_PATTERN % 1
    if second in names and first not in names:
        file = open_file(_listed(parent, entries)[second])
        if not archive.is_zipped(file) and archive.footer_of(file):
            raise _lost(parent, first, NUMBER.sub("*", FOLDER_PATTERN))


def _globbed_paths(name: str, entries: _Entries) -> list[str]:
    path = unescape(name)
    above, last = os.path.split(re.sub(r"\\(.)", lambda match: glob.escape(match[1]), name, flags=re.S))
    parents = [os.path.dirname(path)]
    if above and not is_url(path):
        parents = sorted(filter(os.path.isdir, glob.glob(above)), key=natural)
    paths = [
        os.path.join(parent, entry)
        for parent in parents
        for entry in sorted(_listed(parent, entries), key=natural)
        if fnmatchcase(entry, last) and (is_shard_name(entry) or not last.endswith("*"))
    ]
    if not paths:
        raise MissingFileError(f"no tar matches {path}; check the pattern and the working directory")
    return paths


def _matching(name: str, entries: _Entries, is_column: bool) -> list[str]:
    """The paths that a name with no braces left stands for: a folder's shards, a %d or glob pattern's, or itself."""
    path = unescape(name)
    # Escaped characters and the query of a URL are not wildcards.
    pattern = re.sub(r"\\.", "_", name.partition("?")[0] if is_url(path) else name, flags=re.S)
    if _is_folder(path):
        parent, names = path, [entry for entry in _listed(path, entries) if is_shard_name(entry)]
    elif not is_url(path) and os.path.lexists(path):
        return [path]
    elif NUMBER.search(os.path.basename(pattern)):
        parent, names = os.path.dirname(path), _numbered_names(path, entries)
    elif re.search(r"[*?]|\[.*\]", pattern):
        return _globbed_paths(name, entries)
    else:
        return [path]
    if not names:
        raise MissingFileError(f"there are no tar shards in {path}; check the path, or wait for their writer to end")
    if parent == path:
        check_none_lost(parent, names)
    else:
        _check_pattern_is_whole(path, names)
    if not is_column:
        _check_first_is_there(parent, names, entries)
    return [os.path.join(parent, entry) for entry in sorted(names, key=natural)]


def _shard(name: str, entries: _Entries) -> Shard:
    if is_url(name):
        return Shard(name)
    parent, base = os.path.split(name)
    path = name
    with suppress(OSError):  # A folder may allow opening its files but not listing them.
        path = _listed(parent, entries).get(base, name if base.startswith(".") else "")
    try:
        try:
            status = os.stat(path)
        except FileNotFoundError:
            status = os.stat(path and name)
    except OSError as error:
        raise stream_error(error, f"read {name}") from None
    if not stat.S_ISREG(status.st_mode):
        return StreamedShard(name, lambda: open_path(name))
    return Shard(name, listed_pin(name, status, None if path == name else path))


def is_shard_list(path: str) -> bool:
    """Whether this is a text file that names one tar on each line, as WeNet's `data.list` does."""
    if not path.lower().endswith((".list", ".lst", ".txt")) or not os.path.isfile(path):
        return False
    first = File(path).read(0, 1 << 13).lstrip().partition(b"\n")[0].strip()
    return is_shard_name(os.fsdecode(first).partition("?")[0])


def _paths_in_list(path: str) -> list[str]:
    """Each line is a plain path or URL. A relative one starts at the working directory, or else beside the list."""
    paths = []
    with open_path(path) as reader:
        for number, line in numbered_lines(reader):
            name = os.fsdecode(line)
            choices = name, os.path.join(os.path.dirname(path), name)
            found = name if is_url(name) else next(filter(os.path.isfile, choices), None)
            if found is None:
                raise MissingFileError(f"{path}, line {number}: there is no tar {name}; mend or remove the line")
            paths.append(found)
    return paths


def _snapshot(name: str, is_column: bool) -> list[Shard]:
    entries = cache(transaction.entries)
    if is_shard_list(unescape(name)):
        return [_shard(path, entries) for path in _paths_in_list(unescape(name))]
    return [_shard(path, entries) for item in _expand_braces(name) for path in _matching(item, entries, is_column)]


def find_shards(name: str, is_column: bool = False) -> list[Shard]:
    """`is_column` says that the shards are joined to a base, whose names they may have taken."""
    if name in ("", "-"):
        return [StreamedShard("standard input", lambda: open_input("-"))]
    if name.startswith("|"):
        raise UsageError(f"'{name}' is a pipe to write to; to read from a command, write 'COMMAND |'")
    if name.startswith("pipe:"):
        return [_command(command) for command in _expand_braces(name.removeprefix("pipe:"))]
    if name.endswith("|") and not name.endswith("\\|"):
        return [_command(name[:-1])]
    shards = _snapshot(name, is_column)
    while len(shards) > 1 and shards[0].identity:  # List until two listings agree, in case a writer is publishing.
        before, shards = shards, _snapshot(name, is_column)
        if _identities(before) == _identities(shards):
            break
    return shards


def _identities(shards: list[Shard]) -> list[object]:
    return [shard.identity and (shard.name, shard.identity.inode) for shard in shards]
