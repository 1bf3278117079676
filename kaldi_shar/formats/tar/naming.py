"""How a member's name gives a key and a field, and back."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.codecs.record import Encoding, StoredRecord
from kaldi_shar.errors import DataError, UsageError, ValueTypeError
from kaldi_shar.sets.source import MemberFn
from kaldi_shar.streams.spans import Payload
from kaldi_shar.streams.tar.archive import unescape_key


class Label(NamedTuple):
    """What a member's name says: what to call it, the suffix that tells how to decode it, and its encoding."""

    member: str
    suffix: str
    encoding: Encoding

    def record(self, key: str, data: Payload, origin: str) -> StoredRecord:
        return StoredRecord(key, self.encoding, data, origin, 0, None, self.suffix, self.member)


class TarSample(NamedTuple):
    """The members of one key in one run of tars."""

    key: str
    members: dict[str, StoredRecord]


Splitter = Callable[[str], "tuple[str, Label] | None"]
_META = "__meta__"
_ESCAPED_META = "%5F_meta__/"
_SUFFIX = re.compile(r"[^\x00-\x20/.\ud800-\udfff]+(\.[^\x00-\x20/.\ud800-\udfff]+)*")


@lru_cache(4096)
def label_of(prefix: str, suffix: str, field: str | None = None) -> Label:
    stem, dot, extension = suffix.rpartition(".")
    suffix = stem + dot + extension.lower()
    return Label(prefix + (field or suffix), suffix, encoding_of(suffix))


def is_hidden(name: str) -> bool:
    """A dot file, or what WebDataset keeps about a shard as a whole."""
    return name.startswith(".", name.rfind("/") + 1) or _relative(name).partition("/")[0] == _META


def _relative(name: str) -> str:
    while name.startswith("./"):
        name = name[2:]
    return name


def splitter(prefix: str, split: str, member_fn: MemberFn | None) -> Splitter:
    """A function from a member's name to its key and label, or to None if it is part of no sample."""
    find = str.rfind if split == "last" else str.find

    def by_dot(name: str) -> tuple[str, Label] | None:
        if name[:1] in "._":
            name = _relative(name)
            if is_hidden(name):
                return None
        start = name.rfind("/") + 1
        dot = find(name, ".", start)
        if dot < 0 or name[start] == ".":
            return None
        key = name[:dot]
        if "%" in key:
            key = "_" + key[3:] if key.startswith(_ESCAPED_META) else key
            key = unescape_key(key)
        return key, label_of(prefix, name[dot + 1 :])

    def by_function(name: str) -> tuple[str, Label] | None:
        name = _relative(name)
        found: object = None if is_hidden(name) or not member_fn else member_fn(name)
        if found is None:
            return None
        if not (isinstance(found, tuple | list) and len(found) == 2 and all(isinstance(s, str) and s for s in found)):
            raise ValueTypeError(f"member_fn gave {found!r} for {name}; return (key, field) as two str, or None")
        pieces = name.rpartition("/")[2].split(".")[1:] or [found[1]]
        return found[0], label_of(prefix, ".".join(pieces[-2 if pieces[-1].lower() == "gz" else -1 :]), found[1])

    return by_function if member_fn else by_dot


def _by_pattern(pattern: re.Pattern[str], name: str) -> tuple[str, str] | None:
    match = pattern.search(name)
    return (match["key"], match["field"]) if match and match["key"] and match["field"] else None


def member_pattern(text: str) -> MemberFn:
    """The `member_fn` for a regular expression with the groups `key` and `field`."""
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise UsageError(f"the member pattern '{text}' is not a regular expression ({error}); correct it") from None
    if not {"key", "field"} <= pattern.groupindex.keys():
        example = r"(?P<field>\w+)/(?P<key>\w+)\."
        raise UsageError(f"the member pattern '{text}' needs the groups key and field, as in '{example}'")
    return partial(_by_pattern, pattern)


def member_stem(key: str, split: str) -> str:
    """A member's name up to the dot that ends the key."""
    if key.startswith(_META + "/"):
        return _ESCAPED_META + member_stem(key.partition("/")[2], split)
    if "." not in key and "%" not in key:
        return key
    folder, slash, base = key.replace("%", "%25").rpartition("/")
    if split == "first":
        base = base.replace(".", "%2E")
    elif base.startswith("."):  # Or the member would count as hidden.
        base = "%2E" + base[1:]
    return folder + slash + base


@lru_cache(4096)
def check_suffix(suffix: str, split: str) -> None:
    if not _SUFFIX.fullmatch(suffix):
        raise DataError(f"the field {suffix!r} cannot end a member's name; leave out slashes, spaces and stray dots")
    if split == "last" and "." in suffix:
        raise DataError(f"with split=last, the field {suffix} would be read as part of the key; use a name with no dot")
