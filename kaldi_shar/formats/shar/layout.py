"""Which files make up a set, seen as one state even while a writer is replacing some."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import (
    DataError,
    ExistsError,
    KaldiSharError,
    MissingFileError,
    UsageError,
)
from kaldi_shar.formats.shar.growth import Growth
from kaldi_shar.model import manifests
from kaldi_shar.specifier import Location, is_specifier, split_locations, unescape
from kaldi_shar.streams import disk, journal, locks
from kaldi_shar.streams.files import File, Pin, listed_pin, open_file
from kaldi_shar.streams.lines import numbered_lines
from kaldi_shar.streams.names import PathLike, is_url
from kaldi_shar.streams.reader import Reader, from_file, open_command
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.zipped import unzipped
from kaldi_shar.support import log

PRIVATE = "cuts/kaldi_shar"  # Lhotse takes any other entry of the folder for a shard.
INDEX, JOURNAL, PARTS, KEPT, WORK = (f"{PRIVATE}/{name}" for name in ("index", "journal", "parts", "kept", "work"))
TABLES = f"{PRIVATE}/tables"  # The side tables.
VALUES = f"{PRIVATE}/values"  # For each cuts file, its small values as columns.
RUNS = f"{PRIVATE}/runs"  # Which numbered shards each SharWriter wrote.
GROWTH = f"{PRIVATE}/growth"  # Which shards were appended, and which have lost items.
REMOVED = f"{PRIVATE}/removed"  # Hashes of the keys that were removed.
HISTORY, OLD = f"{PRIVATE}/history", f"{PRIVATE}/old"  # The recent changes, and the small files that they replaced.
APPENDING = "append-"  # Starts the name of the work of an append.
COMPUTED = "map-"  # Starts the names of the work and the parts of shar-map.
STATE = "state"  # In a part or in kept work: what is needed to publish it later.
OFFERED = "offered"  # In a work folder: the source's side tables, before they are cut down.
STAGED = journal.STAGED
read_state = journal.read_state
_NUMBERED = re.compile(r"\.\d{6,}|.*\.x\d{6,}")  # The second form follows a shard that has no number.
_NFS_LEFTOVER = re.compile(r"\.nfs[0-9a-f]+")  # A deleted file that some process still has open.
_SHARD = re.compile(r"(?P<field>[^.]+)(?P<tag>(?:\..*?)??)\.(?P<ending>tar|tar\.gz|tgz|jsonl|jsonl\.gz)", re.I)


class ShardFile(NamedTuple):
    path: str
    tag: str = ""  # What stands between the field and the ending, such as ".000003".
    storage: str = "tar"  # Or "jsonl".
    size: int | None = None
    pin: Pin | None = None  # For a local file of a listed set.

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def open(self, sequential: bool = False, strict: bool = True) -> File:
        """With `strict`, a file that was replaced since the listing is an error, so that states never mix."""
        if not self.pin:
            return open_file(self.path, sequential)
        return (self.pin if strict else self.pin._replace(identity=None)).open()

    def read(self, strict: bool = True) -> Reader:
        if self.path.startswith("pipe:"):
            return open_command(self.path.removeprefix("pipe:"))
        return from_file(self.open(True, strict))


class Layout(NamedTuple):
    """One set: the cuts of its first folder, and the fields of all its folders.

    Attributes:
        index_file, tables_file: These files of the first folder, if it may have them.
        behind: The fields of added folders that end where the set did before an append. Later items have no value.
        shrunk: If there are added folders, the shards that items were removed from. See `Growth`.
    """

    folders: list[str]
    cuts: list[ShardFile]
    fields: dict[str, list[ShardFile]]
    index_file: ShardFile | None = None
    tables_file: ShardFile | None = None
    behind: Collection[str] = ()
    shrunk: Sequence[str] = ()

    @property
    def name(self) -> str:
        return ",".join(self.folders) or self.cuts[0].path

    def files_of(self, field: str) -> list[ShardFile]:
        """The field's shards, checked to pair up with those of the cuts. A field that is `behind` has fewer."""
        files = self.fields[field]
        ours, theirs = [file.tag for file in files], [file.tag for file in self.cuts]
        if ours != theirs and field not in self.behind:
            lacking = [f"{field}{tag}" for tag in theirs if tag not in ours]
            lacking += [f"cuts{tag}" for tag in ours if tag not in theirs]
            fault = f"missing: {log.examples(lacking, len(lacking))}" if lacking else "a shard is there twice"
            raise DataError(
                f"{self.name}: the shards of {field} do not pair up with those of the cuts ({fault}); "
                "restore the set, or write the field again with mode=replace"
            )
        return files

    def part(self, shards: slice) -> Layout:
        """Some of the shards, with no index. The fields must pair up."""
        fields = {field: files[shards] for field, files in self.fields.items()}
        return self._replace(cuts=self.cuts[shards], fields=fields, index_file=None)


def folders_in(locations: Sequence[Location]) -> list[str]:
    """The folders of one set."""
    if odd := next((one for one in locations if one.prefix or one.name.endswith("|")), None):
        raise UsageError(f"shar: must name folders, not {odd.name}; put \\ before an = or | that is part of a path")
    return [unescape(location.name).rstrip("/") or "/" for location in locations]


def folders_of(name: str) -> list[list[str]]:
    """The sets that a `shar:` name chains with `::`, each as its folders."""
    return list(map(folders_in, split_locations(name)))


def one_set(name: str) -> list[str]:
    """The folders of the set that a command is to change. `name` is a folder, or as after `shar:`."""
    if is_specifier(name) and not name.startswith("shar:") and not os.path.isdir(name):
        what = (
            "takes no options here" if name.startswith("shar,") else "is not shar:, and only a Shar set can be changed"
        )
        raise UsageError(f"{name} {what}; name its folder, or its folders as in shar:SET,ADDED")
    chain = [[name]] if os.path.isdir(name) else folders_of(name.removeprefix("shar:"))
    if len(chain) > 1:
        raise UsageError(f"{name}: :: is for reading; change one set at a time")
    return [folder.rstrip("/") or "/" for folder in chain[0]]


def local_folders(name: str, command: str) -> list[str]:
    """As `one_set`, for a change that needs a lock and a history."""
    if any(map(is_url, folders := one_set(name))):
        raise UsageError(f"{name}: {command} needs a file system; change a local copy, and upload that")
    return folders


def shard_file(path: str, size: int | None = None, pin: Pin | None = None) -> tuple[str, ShardFile] | None:
    """The field and the file, if the name is that of a shard."""
    match = _SHARD.fullmatch(os.path.basename(path))
    if not match:
        return None
    storage = "jsonl" if match["ending"].lower().startswith("jsonl") else "tar"
    if (match["field"], storage) == ("cuts", "tar"):
        return None
    return match["field"], ShardFile(path, match["tag"], storage, size, pin)


def is_being_published(folder: str, work_name: str) -> bool:
    """Whether the named work was finished, and only its publication was interrupted."""
    found = journal.read(folder, PRIVATE)
    return found is not None and f"{WORK}/{work_name}" in found.spent


def _pin(folder: str, name: str, path: str) -> Pin | None:
    """The pin of the file `name`, which lies at `path` now. None for a folder."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        status = None
    if status and stat.S_ISDIR(status.st_mode):
        return None
    own = f"{folder}/{name}"
    return listed_pin(own, status, None if os.path.basename(path) == os.path.basename(own) else path, f"{folder}/{OLD}")


def private_file(folder: str, name: str) -> ShardFile | None:
    """One of our own files, such as the INDEX, in the set's present state. Behind a URL it may not exist."""
    if is_url(folder):
        return ShardFile(f"{folder}/{name}")
    staged = (change := journal.read(folder, PRIVATE)) and change.moves.get(name)
    if change and not staged and name in change.deletes:
        return None
    for path in filter(None, (staged, name)):
        with disk.doing(f"read {folder}/{path}"):
            pin = _pin(folder, name, f"{folder}/{path}")
        if pin and pin.identity:
            return ShardFile(pin.path, pin=pin)
    return None


def open_private(folder: str, name: str) -> File | None:
    with suppress(MissingFileError):
        return (file := private_file(folder, name)) and file.open(strict=False)
    return None


def growth_of(folder: str) -> Growth:
    return Growth.read(open_private(folder, GROWTH))


def _pins(folder: str) -> dict[str, Pin]:
    """Each file of a local folder, as of one state of the set."""
    pins = ((name, _pin(folder, name, path)) for name, path in journal.view(folder, PRIVATE).items())
    return {name: pin for name, pin in pins if pin}


def _one_state(folder: str) -> tuple[dict[str, list[ShardFile]], list[ShardFile | None]]:
    """The shards, and the index and the side tables that go with them."""
    pins: dict[str, Pin] = {}
    sizes: Mapping[str, int | None] = {}
    own: list[ShardFile | None] = [None, None]
    if is_url(folder):
        from kaldi_shar.streams.urls import remote

        sizes, own = remote.list_folder(folder) or {}, [private_file(folder, name) for name in (INDEX, TABLES)]
    elif os.path.isdir(folder):
        with disk.doing(f"list {folder}"):
            before, pins = None, _pins(folder)
            while pins != before:  # A publication may come in between.
                own = [private_file(folder, name) for name in (INDEX, TABLES)]
                before, pins = pins, _pins(folder)
        sizes = {name: pin.identity.size if pin.identity else None for name, pin in pins.items()}
    elif os.path.exists(folder):
        raise UsageError(f"{folder} is a file, but a Shar set is a folder; read one tar with tar:")
    fields: dict[str, list[ShardFile]] = {}
    for name in sorted(sizes):
        if found := shard_file(f"{folder}/{name}", sizes[name], pins.get(name)):
            fields.setdefault(found[0], []).append(found[1])
    return fields, own


def list_shards(folder: str) -> dict[str, list[ShardFile]]:
    """The shards of each field in one folder, and of "cuts". A folder that is not there has none."""
    return _one_state(folder)[0]


def strays(folder: str) -> list[str]:
    """The entries of a local folder that Lhotse would take for shards, and fail on."""
    with disk.doing(f"list {folder}"):
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    shards = {name for name in names if shard_file(name) and not os.path.isdir(os.path.join(folder, name))}
    ignored = {name for name in names if name.partition(".")[0] == "cuts" and "jsonl" not in name.split(".")}
    ignored |= {name for name in names if name.endswith(".idx") or _NFS_LEFTOVER.fullmatch(name)}
    return [name for name in names if name not in shards and name not in ignored]


def _holds_items(file: ShardFile) -> bool:
    """Whether a file starts as the shard of a field does, or is empty."""
    with file.read(strict=False) as reader:
        if file.storage == "jsonl":
            lines = islice(numbered_lines(unzipped(reader)), 1)
            return all(isinstance(item := jsontext.loads(line), dict) and "cut_id" in item for _, line in lines)
        members = list(islice(archive.members(reader), 2))
        if len(members) < 2:
            return not members
        name, payload = members[1]
        if name.lower().endswith(".json"):
            return manifests.type_of(jsontext.loads(load(payload))) is not None
        return name.endswith(".nometa")


def foreign_files(folder: str, among: Collection[str] | None = None) -> list[str]:
    """The files that are named as shards could be and are not part of a set, such as a corpus's tarball or manifest.

    With `among`, only the fields' files with those names are looked at.
    """
    fields = list_shards(folder)
    cuts = fields.pop("cuts", [])
    cut_tags = {file.tag for file in cuts}
    is_numbered = any(map(_NUMBERED.fullmatch, cut_tags))

    def is_shard(file: ShardFile) -> bool:
        if cuts and _NUMBERED.fullmatch(file.tag):
            return True
        if is_numbered and file.tag not in cut_tags:  # Such as a copy that was kept as features.old.tar.
            return False
        try:
            return _holds_items(file)
        except DataError:
            return bool(cuts)  # A damaged shard of a set can still be replaced.

    files = [file for files in fields.values() for file in files if among is None or file.name in among]
    foreign = {file for file in files if not is_shard(file)}
    has_index = private_file(folder, INDEX) is not None
    if among is None and not (has_index and all(_NUMBERED.fullmatch(file.tag) for file in cuts[1:])):
        # Cuts with no number and no field beside them are an ordinary Lhotse manifest.
        field_tags = {file.tag for file in files if file not in foreign}
        foreign.update(file for file in cuts if not _NUMBERED.fullmatch(file.tag) and file.tag not in field_tags)
    return sorted(file.name for file in foreign)


def refuse_foreign(folder: str, names: Sequence[str]) -> None:
    if names:
        raise ExistsError(
            f"{folder} holds {log.examples(names, len(names))}, which readers would take for shards, but which are not "
            "part of a Shar set and are never deleted; move them out, or choose another folder"
        )


def warn_of_strays(folder: str) -> None:
    """Check a folder before the long work of making a whole set in it. Files that would spoil the set are an error."""
    refuse_foreign(folder, foreign_files(folder))
    if names := strays(folder):
        log.warn(f"Lhotse cannot open {folder} while it also holds {log.examples(names, len(names))}; move them out")


def pending(folder: str, place: str) -> list[str]:
    """The names of the PARTS, the KEPT work or the WORK in a folder. What NFS left of a removed one does not count."""
    try:
        names = sorted(os.listdir(os.path.join(folder, place)))
    except OSError:
        return []
    sign = journal.OWNER if place == WORK else STATE
    return [name for name in names if os.path.exists(os.path.join(folder, place, name, sign))]


def advice_on_pending(folder: str) -> str | None:
    if pending(folder, PARTS) or pending(folder, KEPT):
        return f"it has work that is not yet published; run: shar-commit {folder}"
    work = pending(folder, WORK)
    if any(locks.is_claimed(os.path.join(folder, WORK, name, journal.OWNER)) for name in work):
        return "a writer has not finished; wait for it"
    discard = f"or drop its work with: shar-commit --discard {folder}"
    if any(name.startswith(("pack", APPENDING)) for name in work):
        return f"its packing has not finished; run the same shar-pack or shar-copy again with --resume, {discard}"
    if any(name.startswith(COMPUTED) for name in work):
        return f"a shar-map has not finished; run it again with --resume, {discard}"
    return f"a writer has not finished; run it again, {discard}" if work else None


def _no_shards(folder: str, shards: Mapping[str, object]) -> KaldiSharError:
    if not is_url(folder) and not os.path.exists(folder):
        return MissingFileError(f"the Shar set {folder} does not exist; check the path")
    advice = advice_on_pending(folder)
    if not advice and shards:
        advice = f"if it adds fields to another set, name both, as in shar:BASE,{folder}; read plain tars with tar:"
    return DataError(f"{folder} is not a whole Shar set, as it has no cuts: {advice or 'check the path'}")


def read_layout(folders: Sequence[str], writing: bool = False) -> Layout:
    """With `writing`, the last of several folders need not exist yet."""
    fields, (index, tables) = _one_state(folders[0])
    if "cuts" not in fields:
        raise _no_shards(folders[0], fields)
    cuts = fields.pop("cuts")
    tags, behind = [file.tag for file in cuts], set[str]()
    growth = growth_of(folders[0]) if len(folders) > 1 else Growth()
    undone = set(growth.appended).difference(tags)
    for folder in folders[1:]:
        more = list_shards(folder)
        if not more and not (writing and folder == folders[-1]):
            raise _no_shards(folder, more)
        more.pop("cuts", None)
        ends = growth_of(folder).ends if growth.appended else {}
        for field, files in more.items():
            fields[field] = [file for file in files if file.tag not in undone] or files
            is_whole = field not in ends or any(file.tag == ends[field] for file in files)
            is_behind = is_whole and growth.has_outgrown([file.tag for file in fields[field]], tags)
            (behind.add if is_behind else behind.discard)(field)
    return Layout(list(folders), cuts, fields, index, tables, behind, growth.shrunk)


def staged_layout(path: str) -> Layout:
    """The unpublished shards in a work folder, in the order of their numbers."""
    fields: dict[str, list[ShardFile]] = {}
    for name in sorted(os.listdir(path), key=lambda name: (len(name), name)):
        if name.endswith(STAGED) and (found := shard_file(name.removesuffix(STAGED))):
            fields.setdefault(found[0], []).append(found[1]._replace(path=os.path.join(path, name)))
    return Layout([], fields.pop("cuts", []), fields)


def given_layout(files: Mapping[str, Sequence[PathLike]]) -> Layout:
    """Shards listed by field, as Lhotse's `fields=` takes them. They pair up by position."""
    if not files.get("cuts"):
        raise UsageError("fields= must list the shards of 'cuts' too")
    fields = {}
    for field, paths in files.items():
        names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        fields[field] = [
            ShardFile(
                name, f" shard {at}", "jsonl" if field == "cuts" or ".jsonl" in name.rpartition("/")[2] else "tar"
            )
            for at, name in enumerate(names)
        ]
    return Layout([], fields.pop("cuts"), fields)
