"""Whether the key of an scp line belongs to the tar member that its offset points at.

When a set is rewritten with items of equal size, old offsets still meet members, but those of other utterances. A key
that differs from the member's proves nothing by itself, since recipes rename keys. It is an error if the set has that
key on another item, or if the shard was written after the script, which then cannot have been made from it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.streams.files import File, open_file
from kaldi_shar.streams.lines import numbered_lines
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.zipped import unzipped
from kaldi_shar.support import log
from kaldi_shar.support.recent import Recent
from kaldi_shar.support.shapes import fits

_SEPARATOR = re.compile(r"[-_./#@+\s]+")
_REMEDY = "if the shards were rewritten, make the scp again"


class MemberKeys:
    """Checks the lines of one script. It reads names from the set only once a key differs from its member's."""

    def __init__(self, script: ListPin | None) -> None:
        self._script = script
        self._of_shard: Recent[str, tuple[dict[str, set[str]], set[str]]] = Recent(16)
        self._of_set: Recent[tuple[str, str], set[str]] = Recent(4)
        self._warned = False

    def check(self, key: str, file: File, member: str, ranged: bool, place: str) -> None:
        """`ranged` says that the line takes a part of the member, which usually has a key of its own."""
        stems = _stems(member)
        if not key or key in stems:
            return
        aliases, in_shard = self._of_shard.fetch(file.name, lambda _: _names_in(file))
        own = aliases.get(member.rpartition(".")[0], stems)
        if key in own:
            return
        if key not in in_shard and any(_contains(key, name) for name in own):
            return
        in_set = self._of_set.fetch(_pattern_of(file.name), lambda _: _names_in_set(file))
        if key in in_shard or key in in_set:
            raise DataError(f"this offset holds {member}, and {key} is another item of the same set; {_REMEDY}")
        if self._script and file.modified > self._script.written:
            raise DataError(
                f"this offset holds {member}, and the shard is newer than the script; {_REMEDY}. "
                f"If they were only copied, and the keys were renamed on purpose, run: touch {self._script.path}"
            )
        suspect = not ranged or any(key[: part.start()] in in_set for part in _SEPARATOR.finditer(key))
        if suspect and not self._warned:
            self._warned = True
            log.warn(
                f"{place}: the offset holds {member}; that is right if the keys were renamed, but {_REMEDY} "
                "(later lines like this get no warning)"
            )


def _stems(member: str) -> set[str]:
    """The keys that a member's name can stand for: Shar ends the key at the last dot, and WebDataset at the first."""
    folder, slash, base = member.removeprefix("./").rpartition("/")
    stems = {folder + slash + base.partition(".")[0], folder + slash + base.rpartition(".")[0]}
    return stems | set(map(archive.unescape_key, stems))


def _contains(key: str, name: str) -> bool:
    """Whether `key` is `name` with a prefix or a suffix, as `sp0.9-utt1` and `utt1-reverb` are."""
    return _SEPARATOR.sub("-", f"-{name}-") in _SEPARATOR.sub("-", f"-{key}-")


def _pattern_of(path: str) -> tuple[str, str]:
    """What the shards of one field have in common: their folder, and their name without its number."""
    folder, name = os.path.split(path)
    return folder, re.sub(r"[0-9]+(?=[^0-9]*$)", "*", name)


def _names_in_set(file: File) -> set[str]:
    if not file.is_local:  # A URL's neighbours cannot always be listed.
        return set()
    names: set[str] = set()
    pattern = _pattern_of(file.name)
    with suppress(OSError), os.scandir(pattern[0] or ".") as entries:
        for path in (os.path.join(pattern[0], entry.name) for entry in entries):
            if _pattern_of(path) == pattern and os.path.isfile(path):
                names |= _names_in(open_file(path))[1]
    return names


def _names_in(file: File) -> tuple[dict[str, set[str]], set[str]]:
    """The names of each cut of a shard, and all the names of its items. What cannot be read proves nothing."""
    aliases: dict[str, set[str]] = {}
    names: set[str] = set()
    with suppress(KaldiSharError):
        aliases = {cut["id"]: set(_keys_of(cut)) for cut in _cuts_beside(file)}
        names = names.union(*aliases.values())
    if not names:
        with suppress(KaldiSharError):
            names = names.union(*map(_stems, archive.listing_of(file, need_end=False).names))
    return aliases, names


def _cuts_beside(file: File) -> Iterator[Any]:
    """The cuts of a Shar shard, and none for any other tar."""
    if match := re.fullmatch(r"(.*/)?[^/]+(\.[0-9]+)\.tar", file.name):
        cuts = open_file(f"{match[1] or ''}cuts{match[2]}.jsonl.gz")
        for _, line in numbered_lines(unzipped(from_file(cuts))):
            if not fits(cut := jsontext.loads(line), {"id": str, "supervisions": [{"id": str}]}):
                raise DataError("this is not a cut; restore the shard")
            yield cut


def _keys_of(cut: Any) -> Iterator[str]:
    """The keys that a data directory made from this cut may use."""
    yield cut["id"]
    for supervision in cut["supervisions"]:
        for name in (cut["id"], supervision["id"]):
            yield name
            if supervision.get("speaker") is not None:
                yield f"{supervision['speaker']}-{name}"
