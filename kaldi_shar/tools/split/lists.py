"""A folder of key lists: reading those that it has, and replacing them all at once."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.lines import key_bytes, numbered_lines, utf8
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.transaction import Transaction, create_staged, entries
from kaldi_shar.support import log
from kaldi_shar.tools.looking import aligned, chosen_items, specifier_for
from kaldi_shar.tools.split.items import Items, key_label
from kaldi_shar.tools.split.placing import place
from kaldi_shar.tools.split.shares import UNUSED, Share

Lists = Mapping[str, Sequence[str]]  # The keys of each list.
_FEWEST_REPEATS = 8  # Items beyond the first of each speaker. With fewer, speakers may be apart by chance.


def _keys_in(path: str, may_have_more: bool) -> list[str]:
    """The key on each line. Unless lines `may_have_more` words, a file with such a line is no list, and has no keys."""
    keys = []
    with open_path(path) as reader:
        for _, line in numbered_lines(reader):
            key, *more = line.split(None, 1)
            if more and not may_have_more:
                return []
            keys.append(utf8(key))
    return keys


def _earlier_lists(folder: str, named: Collection[str], items: Items) -> dict[str, list[str]]:
    """The lists of an earlier split, also those that are not `named` now, such as a test set that is to stay as it is.

    Beside a named list, another file counts as one if it has the same extension and just keys, some of them of this
    set and none of them in a longer list.
    """
    files = {name: path for name, path in (entries(folder) or {}).items() if is_url(path) or os.path.isfile(path)}
    lists = {name: _keys_in(files[name], may_have_more=True) for name in named if name in files}
    extensions = {os.path.splitext(name)[1] for name in lists}
    others = {}
    for name in sorted(files.keys() - lists.keys()):
        if os.path.splitext(name)[1] in extensions:
            with suppress(DataError):
                others[name] = _keys_in(files[name], may_have_more=False)
    taken = {key for keys in lists.values() for key in keys}
    for name, keys in sorted(others.items(), key=lambda other: -len(other[1])):
        if taken.isdisjoint(keys) and any(items.keys.get(key) is not None for key in keys):
            lists[name] = keys
            taken.update(keys)
    return lists


def _positions(lists: Lists, items: Items) -> tuple[dict[int, str], dict[str, str]]:
    """The list of each item that is in one, and of each listed key that is not among the items."""
    earlier: dict[int, str] = {}
    absent: dict[str, str] = {}
    for name, keys in lists.items():
        for key in keys:
            position = items.keys.get(key)
            other = absent.setdefault(key, name) if position is None else earlier.setdefault(position, name)
            if other != name:
                raise DataError(f"the key {key} is in both {other} and {name}; remove one, or give --overwrite")
    return earlier, absent


def _check_absent(spec: Specifier, absent: Mapping[str, str], earlier: Mapping[int, str], by: Sequence[str]) -> None:
    """Keys that the set no longer has stay in their lists. This refuses the cases in which that would be wrong."""
    remedy = "start afresh with --overwrite, or choose another folder"
    if absent and (spec.where or spec.keys or spec.field):
        with chosen_items(spec._replace(where=(), keys=None, field=None, job=None)) as whole:
            left_out = next((key for key in whole.keys() if key in absent), None) if whole.seekable else None  # noqa: SIM118
        if left_out:
            raise UsageError(
                f"the list {absent[left_out]} has {left_out}, which the filter now leaves out; "
                f"filter when you read the lists, {remedy}"
            )
    mostly_absent = Counter(absent.values()) - Counter(earlier.values())
    if by and (key := next((key for key, name in absent.items() if name in mostly_absent and name != UNUSED), None)):
        raise UsageError(
            f"{spec.source} lacks most keys of the list {absent[key]}, such as {key}, so it cannot tell their "
            f"{by[0]}; split the old and the new items together, {remedy}"
        )
    if absent:
        log.info(f"{len(absent)} listed keys are not in the set, and stay where they are.")


def _were_split_by_speaker(earlier: Mapping[int, str], items: Items) -> bool:
    """Whether the lists have no speaker in common, and enough items of the same speakers for that to be no chance."""
    pairs = Counter((label, name) for at, name in earlier.items() if name != UNUSED for label in items.speakers_of(at))
    return len({label for label, _ in pairs}) == len(pairs) and pairs.total() - len(pairs) >= _FEWEST_REPEATS


def _with_other_speeds(earlier: Mapping[int, str], absent: Mapping[str, str], items: Items) -> dict[int, str]:
    """A copy at another speed goes where its original is, even if the set no longer has that."""
    lists = {key_label(key): name for key, name in absent.items()}
    found = ((at, lists.get(key_label(items.keys[at]))) for at in range(len(items.keys) if lists else 0))
    return {at: name for at, name in found if name} | dict(earlier)


def _check_none_empty(names: Collection[str], shares: Sequence[Share], count: int, is_new: bool) -> None:
    if empty := next((share.name for share in shares if share.name not in names), None):
        remedy = (
            "ask for fewer or smaller lists"
            if is_new
            else "the folder's lists keep their keys, unless you give --overwrite"
        )
        raise UsageError(f"nothing is left for {empty} of the set's {count} items; {remedy}")


def _summary(items: Items, members: Mapping[str, Sequence[int]]) -> str:
    table = [["list", "items", "hours", "speakers"]]
    for name, positions in members.items():
        hours = math.fsum(items.seconds[at] for at in positions) / 3600
        speakers = len({speaker for at in positions for speaker in items.speakers[at]})
        table.append([name, str(len(positions)), f"{hours:.3f}" if hours else "-", str(speakers or "-")])
    return "".join(f"{line}\n" for line in aligned(table, "<>>>"))


def write_lists(
    name: str, where: Sequence[str], folder: str, shares: Sequence[Share], by: Sequence[str], seed: int, overwrite: bool
) -> str:
    """Returns a table of each list's items, hours and speakers. A list has its keys in the order of the set."""
    spec, named = specifier_for(name, where), [share.name for share in shares]
    with Transaction(folder) as change:
        with chosen_items(spec) as source:
            items = Items(source, list(dict.fromkeys(by)))
            removed = RemovedKeys.of(*filter(os.path.isdir, source.folders))
        if not items.seconds:
            raise DataError(f"{name} has no items to split; check it")
        old = _earlier_lists(change.home, [*named, UNUSED], items)
        earlier, absent = _positions({} if overwrite else old, items)
        if erased := [key for key in absent if key in removed]:
            log.info(f"{len(erased)} keys that were removed from the set leave the lists too.")
            absent = {key: name for key, name in absent.items() if key not in removed}
        if not by and _were_split_by_speaker(earlier, items):
            log.info("No speaker is in two of the folder's lists, so they stay apart as with --by=speaker.")
            items.group_by_speaker()
        _check_absent(spec, absent, earlier, by)
        members: dict[str, list[int]] = {name: [] for name in named}
        for position, list_name in enumerate(place(items, _with_other_speeds(earlier, absent, items), shares, seed)):
            members.setdefault(list_name, []).append(position)
        _check_none_empty([name for name in members if members[name]], shares, len(items.seconds), not earlier)
        for list_name, positions in members.items():
            with create_staged(change.path, list_name) as output:
                kept = (key for key, other in absent.items() if other == list_name)
                for key in chain(map(items.keys.__getitem__, positions), kept):
                    output.write(key_bytes(key) + b"\n")
        # The old lists go first, so that not even a kill leaves one of them beside a new one.
        gone = sorted(old) if overwrite else []
        change.publish(members, gone)
    if earlier:
        log.info(f"{len(earlier)} keys stay in the lists that they were in; --overwrite starts afresh.")
    if deleted := [name for name in gone if name not in members]:
        log.info(f"Deleted the earlier list(s) {', '.join(deleted)}.")
    if UNUSED in members:
        log.info(f"{len(members[UNUSED])} items would join two lists, and are in {os.path.join(folder, UNUSED)}.")
    return _summary(items, members)
