"""The small values of one cuts file, saved as columns, so that a filter need not parse the cuts.

They are only a copy. One that is absent, damaged or not of exactly this file is passed over, and the cuts are read.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypedDict, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError, ReplacedError
from kaldi_shar.formats.shar import directories
from kaldi_shar.formats.shar.layout import STAGED, VALUES, ShardFile
from kaldi_shar.formats.shar.read.entries import entries, parse_cut
from kaldi_shar.model import manifests
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import MAIN_FIELDS, MOST_SECONDS, SUPERVISION_FIELDS, CutLine
from kaldi_shar.sets.named_values import IMPLIED, Row
from kaldi_shar.sets.source import NotSaved
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import FileOutput, Output
from kaldi_shar.streams.spans import Span
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.shapes import fits

_VERSION = 1
_MARK = b"KSHARVAL"
ENDING = ".values"
# A shard's columns are held in memory whole, so a larger shard has none.
_MOST_ITEMS, _MOST_BYTES, _MOST_NAMES = 20_000, 1 << 24, 200
_GROUPS = ("implied", "cut", "supervision")


class _Directory(TypedDict):
    cuts: list[int]
    count: int
    columns: dict[str, dict[str, list[int]]]
    consulted: dict[str, list[str]]
    payloads: list[str]


_SHAPE = {"cuts": (int, int), "count": int, "consulted": {str: [str]}, "payloads": [str]}
_SHAPE["columns"] = dict.fromkeys(_GROUPS, dict)


def name_for(cuts: str) -> str:
    """The name, in a set, of the values of the cuts file with this name."""
    return f"{VALUES}/{cuts}{ENDING}"


def path_for(cuts: str) -> str:
    """Where the values of the cuts file at this path lie. Those of a staged one wait beside it."""
    if cuts.endswith(STAGED):
        return cuts.removesuffix(STAGED) + ENDING + STAGED
    return os.path.join(os.path.dirname(cuts), name_for(os.path.basename(cuts)))


def _stamp(file: File) -> list[int]:
    """All bytes count, so that damage to the cuts is never hidden by their saved values."""
    return [file.size, file.crc()]


class _CutRow(Row):
    """The row of a cut alone. It notes each field that could have changed a value, if the set had one of that name.

    `named` has all the names that any cut of the file has a value of.
    """

    __slots__ = ("consulted", "named")
    consulted: set[str]
    named: Container[str]

    def value(self, name: str) -> object:
        self.consulted.add(name)
        return Row.value(self, name) if name in self.named else None

    def with_payload(self, field: str) -> Item:
        self.consulted.add(field)
        return self.item


class ValuesWriter:
    """Collects the cuts of one file and saves their values. Add each cut as a reader of the file would see it."""

    def __init__(self) -> None:
        self._cuts: list[CutLine] | None = []
        self._bytes = 0

    def add(self, cut: CutLine, line_size: int) -> bool:
        """False once the file is too large."""
        self._bytes += line_size
        if self._cuts is None or len(self._cuts) >= _MOST_ITEMS or self._bytes > _MOST_BYTES:
            self._cuts = None
            return False
        self._cuts.append(cut)
        return True

    def write(self, cuts: File, create: Callable[[], Output]) -> bool:
        """Whether the finished file `cuts` could have its values saved."""
        content = None
        with suppress(DataError):  # Others' cuts may have text that is no UTF-8.
            content = None if self._cuts is None else _encoded(self._cuts, _stamp(cuts))
        if content is None:
            return False
        with create() as output:
            output.write(content)
        return True


def _names_in(holders: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(holders)))


def _implied(
    cuts: Sequence[CutLine], named: Container[str], consulted: dict[str, list[str]]
) -> Iterator[tuple[str, list[object]]]:
    rows, fields = [_CutRow(Item(cut["id"], {}, cut)) for cut in cuts], set[str]()
    for row in rows:
        row.consulted, row.named = fields, named
    for name, function in IMPLIED.items():
        fields.clear()
        with suppress(KaldiSharError):  # Whoever asks for this value then reads the cuts, and meets the fault.
            yield name, list(map(function, rows))
        consulted[name] = sorted(fields)


def _encoded(cuts: Sequence[CutLine], stamp: list[int]) -> bytes | None:
    of_supervisions = list(map(manifests.supervision_custom, cuts))
    in_cuts, in_supervisions = _names_in(cut.get("custom", ()) for cut in cuts), _names_in(of_supervisions)
    if len(in_cuts) + len(in_supervisions) > _MOST_NAMES:
        return None
    labels = set[str]().union(*chain.from_iterable(cut["supervisions"] for cut in cuts))
    own = [*(name for name in SUPERVISION_FIELDS if name in labels), *in_cuts]
    consulted: dict[str, list[str]] = {}
    groups = {
        "implied": _implied(cuts, {*own, *in_supervisions}, consulted),
        "cut": ((name, [manifests.own_value(cut, name) for cut in cuts]) for name in own),
        "supervision": ((name, [custom.get(name) for custom in of_supervisions]) for name in in_supervisions),
    }
    blocks: dict[bytes, list[int]] = {}  # Equal columns, such as keys and recording ids often are, are stored once.
    columns, size = {group: dict[str, list[int]]() for group in groups}, 0
    for group, named in groups.items():
        for name, values in named:
            if (block := jsontext.dumps(values)) not in blocks:
                blocks[block] = [size, len(block), crc32(block)]
                size += len(block)
            columns[group][name] = blocks[block]
    listed = (name for name in in_cuts if any(manifests.manifest_in(cut, name) for cut in cuts))
    directory: _Directory = {
        "cuts": stamp,
        "count": len(cuts),
        "columns": columns,
        "consulted": consulted,
        "payloads": [*(field for field in MAIN_FIELDS if any(field in cut for cut in cuts)), *listed],
    }
    return b"".join(blocks) + directories.ending(jsontext.dumps({"version": _VERSION, **directory}), _MARK)


def make(cuts: ShardFile, path: str) -> bool:
    """Write the values of a cuts file by reading it. False if it is damaged or too large to have any."""
    writer = ValuesWriter()
    try:
        if not all(writer.add(parse_cut(cuts, line), len(line[1])) for line in entries(cuts)):
            return False
    except DataError:
        return False
    return writer.write(cuts.open(), partial(FileOutput, path, sync=True))


def _are_plausible(name: str, values: list[object]) -> bool:
    """A file may have come with the data, and readers rely on the types of these columns."""
    if name in ("listed_duration", "seconds"):
        known = [value for value in values if value is not None] if name == "listed_duration" else values
        seconds = cast(list[float], known)
        return set(map(type, known)) <= {int, float} and min(seconds, default=0) >= 0 and sum(seconds) < MOST_SECONDS
    if name == "all_speakers":
        lists = cast(list[list[object]], values)
        return set(map(type, values)) <= {list} and set(map(type, chain.from_iterable(lists))) <= {str}
    return name != "key" or set(map(type, values)) <= {str}


class SavedValues:
    """The columns of one cuts file.

    Attributes:
        consulted: For each implied column, the fields that might change its values in a set that has them.
        payloads: The audio and arrays that any of the cuts lists.
    """

    def __init__(self, file: File, directory: _Directory) -> None:
        self._file, self._columns = file, directory["columns"]
        self.count, self.consulted, self.payloads = directory["count"], directory["consulted"], directory["payloads"]

    def names(self, group: str) -> Iterable[str]:
        return self._columns[group].keys()

    def column(self, group: str, name: str) -> list[object]:
        where = self._columns[group].get(name)
        if not (where and fits(where, (int, int, int)) and min(where) >= 0 and where[0] + where[1] < self._file.size):
            raise NotSaved
        try:
            values = jsontext.loads(Span(self._file, *where).read())
        except DataError:
            raise NotSaved from None
        if not isinstance(values, list) or len(values) != self.count:
            raise NotSaved
        if group == "implied" and not _are_plausible(name, values):
            raise NotSaved
        return values

    def keys(self) -> list[str]:
        return cast(list[str], self.column("implied", "key"))


def read(cuts: ShardFile) -> SavedValues | None:
    """The values of a local cuts file, if they are of exactly that file."""
    if not os.path.isfile(path := path_for(cuts.path)):
        return None
    try:
        file = File(path)
        directory = jsontext.loads(directories.read(file, _MARK))
        is_ours = fits(directory, _SHAPE) and directory.get("version") == _VERSION
        return SavedValues(file, directory) if is_ours and directory["cuts"] == _stamp(cuts.open()) else None
    except ReplacedError:
        raise
    except KaldiSharError:
        return None


def keys_of(cuts: ShardFile) -> list[str] | None:
    with suppress(NotSaved):
        if saved := read(cuts):
            return saved.keys()
    return None


def are_whole(cuts: ShardFile) -> bool:
    """Whether a cuts file has saved values, and none of their columns is damaged."""
    if (saved := read(cuts)) is None:
        return False
    try:
        for group in _GROUPS:
            for name in saved.names(group):
                saved.column(group, name)
    except NotSaved:
        return False
    return True


def out_of_date(folder: str, cuts: Iterable[ShardFile]) -> list[str]:
    """The names of the files of values in a set that are of none of these cuts files."""
    if not os.path.isdir(place := os.path.join(folder, VALUES)):
        return []
    current = {name_for(file.name) for file in cuts if read(file)}
    return sorted({f"{VALUES}/{name}" for name in os.listdir(place)} - current)
