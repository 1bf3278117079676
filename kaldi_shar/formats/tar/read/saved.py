"""A saved join: dataset.json, and the index beside it. docs/format.md defines both."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError, StreamError
from kaldi_shar.formats.tar.shards import Shard, find_shards
from kaldi_shar.specifier import MISSING_POLICIES, Location, escape, unescape
from kaldi_shar.streams import output
from kaldi_shar.streams.files import File, open_file
from kaldi_shar.streams.names import is_path, is_url
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.spans import load as load_payload
from kaldi_shar.streams.tar import archive, footer
from kaldi_shar.streams.tar.footer import Listing
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.shapes import fits

json = lazy_module("json")
FORMAT, VERSION = "kaldi-shar-join", 1
_REMEDY = "run tar-prepare again"


class SavedJoin(NamedTuple):
    sources: Sequence[tuple[Location, list[Shard]]]
    missing: str
    split: str | None
    member_pattern: str | None


class Description(NamedTuple):
    """A shard as it was scanned. `members` has the bytes of a footer."""

    size: int
    members: bytes


def is_saved_join(name: str) -> bool:
    return name.lower().endswith(".json") and not name.startswith(("pipe:", "|"))


def looks_saved(path: str) -> bool:
    """Whether a JSON file starts as a saved join does, and not as a manifest."""
    return FORMAT.encode() in open_file(path).read(0, 1 << 12)


def describe(file: File) -> Description:
    """Scan a shard. Offsets are 0 in a gzipped tar, and CRCs are 0 in a plain one that has no footer."""
    if archive.is_zipped(file):
        found = [
            (name, len(payload), crc32(load_payload(payload))) for name, payload in archive.members(from_file(file))
        ]
        listing = Listing([m[0] for m in found], [0] * len(found), [m[1] for m in found], [m[2] for m in found])
    else:
        listing = archive.listing_of(file)
    crcs = listing.crcs or array("I", [0]) * len(listing.names)
    return Description(file.size, footer.build(listing._replace(crcs=crcs), max([file.size, *listing.sizes])))


def _fingerprint(members: bytes) -> int:
    return int.from_bytes(members[-12:-8], "little")  # The footer's own CRC.


def _relative(path: str, folder: str) -> str:
    if is_url(path) or is_url(folder):
        return path.removeprefix(folder + "/") if is_url(path) else os.path.abspath(path)
    # The way up from the folder is physical, while links on the way down are kept, as they may move along.
    for candidate in (os.path.relpath(path, folder or "."), os.path.relpath(path, os.path.realpath(folder))):
        if os.path.realpath(os.path.join(folder, candidate)) == os.path.realpath(path):
            return candidate
    return os.path.relpath(os.path.realpath(path), os.path.realpath(folder))


def _relative_source(name: str, folder: str) -> str:
    """Only the folders in front of any pattern are rewritten."""
    pieces = name.split("/")
    plain = next((at for at, piece in enumerate(pieces) if re.search(r"(?<!\\)[*?\[{]", piece)), len(pieces))
    start = unescape("/".join(pieces[:plain])) or ("/" if name.startswith("/") else ".")
    return "/".join([escape(_relative(start, folder)), *pieces[plain:]])


def _index_path(path: str) -> str:
    return path[: -len(".json")] + ".index"


def save(path: str, join: SavedJoin, descriptions: Iterable[Description]) -> None:
    """`descriptions` has one item for each shard of each source, in order."""
    folder, remaining = os.path.dirname(path), iter(descriptions)
    with output.create(_index_path(path), sync=True) as index:
        sources = []
        for source, shards in join.sources:
            entries = []
            for shard, (size, members) in zip(shards, remaining, strict=False):
                entries.append(
                    {
                        "path": _relative(shard.name, folder),
                        "size": size,
                        "mtime_ns": shard.identity and shard.identity.modified,
                        "fingerprint": _fingerprint(members),
                        "index": [index.size, len(members)],
                    }
                )
                index.write(members)
            name = _relative_source(source.name, folder)
            sources.append({"source": name, "name": source.prefix.removesuffix("."), "shards": entries})
    options = {"missing": join.missing, "split": join.split, "member_pattern": join.member_pattern}
    content = {"format": FORMAT, "version": VERSION, **options, "sources": sources}
    output.write_file(path, json.dumps(content, indent=1).encode() + b"\n", sync=True)


def _changed(path: str, shard: str) -> DataError:
    return DataError(f"{shard} has changed since the join was saved; {_REMEDY}").at(path)


def _members(path: str, index: File | None, shard: Shard, entry: dict[str, Any], file: File) -> Listing | None:
    """The saved members of a plain tar with no footer, which is trusted while its size and time are as saved."""
    untouched = shard.identity is None or shard.identity.modified == entry.get("mtime_ns")
    if file.size != entry["size"]:
        raise _changed(path, shard.name)
    if not untouched or archive.footer_of(file):
        if _fingerprint(describe(file).members) != entry["fingerprint"]:
            raise _changed(path, shard.name)
        return None if archive.is_zipped(file) else archive.listing_of(file)
    offset, size = entry["index"]
    if not index or not 0 <= offset <= offset + size <= index.size or archive.is_zipped(file):
        return None
    data = index.read(offset, size)
    listing = footer.parse(data) if _fingerprint(data) == entry["fingerprint"] else None
    return listing and listing._replace(crcs=None)


def _is_valid(content: dict[str, Any]) -> bool:
    shard = {"path": str, "size": int, "fingerprint": int, "mtime_ns": int | None, "index": (int, int)}
    return (
        fits(content, {"member_pattern": str | None, "sources": [{"source": str, "name": str, "shards": [shard]}]})
        and content.get("missing") in MISSING_POLICIES
        and content.get("split") in ("first", "last", None)
        and bool(content["sources"])
        and all(is_path(source["source"]) for source in content["sources"])
    )


def read(path: str) -> dict[str, Any]:
    file = open_file(path)
    try:
        content = jsontext.loads(file.read(0, file.size))
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise DataError("this is not a saved join; make one with tar-prepare")
        if content.get("version") != VERSION:
            raise DataError(
                f"this join has version {content.get('version')}, and we read {VERSION}; upgrade kaldi-shar"
            )
        if not _is_valid(content):
            raise DataError(f"this saved join is damaged; {_REMEDY}")
    except KaldiSharError as error:
        raise error.at(path) from None
    return content


def _located(name: str, folder: str) -> str:
    """A name in a saved join is always a path or a URL, and never a command."""
    located = name if is_url(unescape(name)) else os.path.join(escape(folder) or ".", name.removeprefix("./"))
    return located[:-1] + "\\|" if located.endswith("|") and not located.endswith("\\|") else located


def load(name: str) -> SavedJoin:
    path = unescape(name)
    content, folder = read(path), os.path.dirname(path)
    try:
        index = open_file(_index_path(path))
    except StreamError:
        index = None  # The shards are scanned instead.
    sources: list[tuple[Location, list[Shard]]] = []
    for source in content["sources"]:
        entries, located = source["shards"], _located(source["source"], folder)
        if is_url(unescape(located)):  # Not every server can list a folder.
            shards = [Shard(e["path"] if is_url(e["path"]) else os.path.join(folder, e["path"])) for e in entries]
        else:
            shards = find_shards(located, is_column=bool(sources))
        now, then = [os.path.basename(s.name) for s in shards], [os.path.basename(e["path"]) for e in entries]
        if now != then:
            differing = ", ".join(sorted(set(now) ^ set(then))[:3])
            raise DataError(f"{path}: shards have come or gone in {unescape(located)} ({differing}); {_REMEDY}")
        for shard, entry in zip(shards, entries, strict=True):
            if shard.identity and shard.identity.size != entry["size"]:
                raise _changed(path, shard.name)
            shard.saved = partial(_members, path, index, shard, entry)
        sources.append((Location(located, source["name"] and source["name"] + "."), shards))
    return SavedJoin(sources, content["missing"], content.get("split"), content.get("member_pattern"))
