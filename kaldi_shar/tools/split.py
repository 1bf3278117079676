"""Disjoint key lists that cover a set: the work of shar-split."""

from __future__ import annotations

import hashlib
import math
import os
import re
from array import array
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from kaldi_shar.codecs.tokens import check_token
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.model.timing import MOST_SECONDS
from kaldi_shar.sets.columns import NameCheck, Row, evaluated, fields_for, getter
from kaldi_shar.sets.expression import number_in
from kaldi_shar.sets.keys import Numbering
from kaldi_shar.sets.source import Source
from kaldi_shar.sets.table import repeated_key
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import commit, create
from kaldi_shar.support import log
from kaldi_shar.support.progress import progress
from kaldi_shar.tools.looking import aligned, chosen_items, specifier_for

# Copies at other speeds are the same speech, so they share a list. Without the point, sp1- may name a speaker.
_SPEED_PREFIX = re.compile(r"sp[0-9]\.[0-9]+-")


class Share(NamedTuple):
    name: str
    amount: float  # Infinite for the rest.
    in_hours: bool = False


def _parse_share(text: str) -> Share:
    name, _, amount = text.partition("=")
    if not re.fullmatch(r"[^/\x00-\x1f]+", name) or name in (".", ".."):
        raise UsageError(f"'{text}' does not start with a file name; write NAME=SHARE, as in dev=0.1")
    if amount.lower() == "rest":
        return Share(name, math.inf)
    in_hours = amount.endswith(("h", "H"))
    number = number_in(amount[:-1] if in_hours else amount)
    if number is None or not 0 < number <= (1e9 if in_hours else 1):
        raise UsageError(f"'{text}': a share is a fraction such as {name}=0.1, hours such as {name}=10h, or rest")
    return Share(name, number, in_hours)


def parse_shares(texts: Sequence[str]) -> list[Share]:
    shares = [_parse_share(text) for text in texts]
    if len({share.name for share in shares}) < len(shares):
        raise UsageError("two shares have one name; rename one")
    rests = sum(share.amount == math.inf for share in shares)
    fraction = sum(share.amount for share in shares if not share.in_hours and share.amount < math.inf)
    if rests > 1:
        raise UsageError("only one share can be the rest; give the others a size")
    if not rests and any(share.in_hours for share in shares):
        raise UsageError("the lists must cover the set; beside hours, add a share such as train=rest")
    if fraction > 1 + 1e-6 or (not rests and fraction < 1 - 1e-6):
        raise UsageError(f"the fractions add up to {fraction:g}; make that 1, or less with a share such as train=rest")
    return shares


def _label(kind: str, value: object) -> str:
    return _SPEED_PREFIX.sub("", f"{kind} {value}")


class _Items:
    """What a split needs to know of each item. Items that must stay together form a group."""

    def __init__(self, source: Source, by: str) -> None:
        self.keys = Numbering()
        self.seconds = array("d")  # 0 where it is not known.
        self.speakers: list[tuple[str, ...]] = []
        self._by, self._value_of = by, getter(by or "key")
        self._labels: list[str] = []
        self._joined: dict[str, str] = {}  # From a label to a smaller one of the same group.
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        names, unlabelled = [by] if by else [], 0
        check = NameCheck(source, names, lambda row, _: bool(self._labels_of(row)))
        rows = evaluated(source, fields_for(source, [*names, "duration", "speaker"]), check, self._facts)
        for _, row, (seconds, speakers, labels) in progress(rows, source.estimate):
            if self.keys.add(row.item.key) < len(self.seconds):
                raise repeated_key()._at(row.item.place)
            self.seconds.append(seconds)
            self.speakers.append(shared.setdefault(speakers, speakers))
            self._labels.append(self._join(labels) if labels else _label("key", row.item.key))
            unlabelled += not labels
        if by and unlabelled:
            log.warn(f"{unlabelled} items have no {by}, so each of them is placed by itself")

    def _labels_of(self, row: Row) -> list[str]:
        values = row.speakers() if self._by == "speaker" else [self._value_of(row)]
        return [_label("value", value) for value in values if value not in (None, "")]

    def _facts(self, row: Row) -> tuple[float, tuple[str, ...], list[str]]:
        check_token(row.item.key, "key")  # A list could not name it.
        seconds = number_in(row.duration()) or 0
        if not 0 <= seconds < MOST_SECONDS:
            raise ValueError(f"its duration is {seconds}")
        return seconds, tuple(row.speakers()), self._labels_of(row) if self._by else []

    def _group(self, label: str) -> str:
        group = label
        while group in self._joined:
            group = self._joined[group]
        if group != label:
            self._joined[label] = group
        return group

    def _join(self, labels: list[str]) -> str:
        """Speakers who share a cut belong to one group."""
        first, *others = sorted(set(map(self._group, labels)))
        self._joined |= dict.fromkeys(others, first)
        return first

    def groups(self, seed: int) -> list[int]:
        """The group of each item, as a random number that does not depend on the order of the set."""
        lots = (key_bytes(f"{seed} {self._group(label)}") for label in self._labels)
        return [int.from_bytes(hashlib.blake2b(lot, digest_size=12).digest(), "big") for lot in lots]


def _take(sizes: dict[int, float], free: list[int], target: float) -> set[int]:
    """The first groups that fit, and the smallest other one if the total is closer with it or would be nothing."""
    taken, total = set(), 0.0
    for group in free:
        if total + sizes[group] <= target + 1e-9:
            taken.add(group)
            total += sizes[group]
    smallest = min((group for group in free if group not in taken), key=sizes.__getitem__, default=None)
    if smallest is not None and (not taken or total + sizes[smallest] / 2 < target):
        taken.add(smallest)
    return taken


def _sizes(groups: list[int], weights: Sequence[float]) -> dict[int, float]:
    sizes = dict.fromkeys(groups, 0.0)
    for group, weight in zip(groups, weights, strict=True):
        sizes[group] += weight
    return sizes


def _divide(groups: list[int], seconds: Sequence[float], shares: Sequence[Share]) -> dict[int, str]:
    """The list of each group. The smallest shares choose first, and the largest gets what is left."""
    counts = _sizes(groups, [1] * len(groups))
    durations = _sizes(groups, seconds) if any(share.in_hours for share in shares) else {}
    hours = math.fsum(seconds) / 3600
    if durations and not all(seconds):
        raise DataError("some items have no duration, so hours cannot be shared out; give fractions")
    fractions = {share: share.amount / hours if share.in_hours else share.amount for share in shares}
    if durations and sum(fraction for fraction in fractions.values() if fraction < math.inf) >= 1:
        raise UsageError(f"the set has only {hours:.3f} hours, so nothing would be left for the rest; ask for less")
    *smaller, largest = sorted(shares, key=lambda share: (fractions[share], share.name))
    free = sorted(counts)
    names: dict[int, str] = {}
    for share in smaller:
        sizes, unit = (durations, 3600) if share.in_hours else (counts, len(groups))
        names |= dict.fromkeys(_take(sizes, free, share.amount * unit), share.name)
        free = [group for group in free if group not in names]
    if not free:
        raise UsageError(
            f"nothing is left for {largest.name}, as the set has {len(groups)} items in {len(counts)} groups; "
            "ask for fewer or smaller lists"
        )
    return names | dict.fromkeys(free, largest.name)


def write_lists(name: str, where: Sequence[str], folder: str, shares: Sequence[Share], by: str, seed: int) -> str:
    """Returns a table of each list's items, hours and speakers. A list has its keys in the order of the set."""
    with chosen_items(specifier_for(name, where)) as source:
        items = _Items(source, by)
    if not items.seconds:
        raise DataError(f"{name} has no items to split; check it")
    groups = items.groups(seed)
    list_of = _divide(groups, items.seconds, shares)
    if not is_url(folder):
        os.makedirs(folder, exist_ok=True)
    table = [["list", "items", "hours", "speakers"]]
    with ExitStack() as on_failure:
        outputs = []
        for share in shares:
            members = array("q", (at for at, group in enumerate(groups) if list_of[group] == share.name))
            outputs.append(create(os.path.join(folder, share.name)))
            on_failure.callback(outputs[-1].abort)
            for at in members:
                outputs[-1].write(key_bytes(items.keys[at]) + b"\n")
            hours = math.fsum(items.seconds[at] for at in members) / 3600
            speakers = len({speaker for at in members for speaker in items.speakers[at]})
            table.append([share.name, str(len(members)), f"{hours:.3f}" if hours else "-", str(speakers or "-")])
        on_failure.pop_all()
    commit(outputs)
    return "".join(f"{line}\n" for line in aligned(table, "<>>>"))
