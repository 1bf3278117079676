"""The sizes that are asked of the lists, and dividing groups of items so as to meet them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.sets.views.operations import number_in

UNUSED = "unused"  # The list of the items that would join two others.


class Share(NamedTuple):
    name: str
    amount: float  # Infinite for the rest.
    in_hours: bool = False


def _parse_share(text: str) -> Share:
    name, _, amount = text.partition("=")
    if not re.fullmatch(r"[^/\x00-\x1f]+", name) or name.startswith("."):
        raise UsageError(f"'{text}' does not start with a file name; write NAME=SHARE, as in dev=0.1")
    if name == UNUSED:
        raise UsageError(f"the list {UNUSED} is for the items that would join two others; choose another name")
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


def fractions_of(shares: Sequence[Share], seconds: Sequence[float]) -> dict[str, float]:
    """The part of the set that each list should get, with the largest, or the rest, last."""
    hours = math.fsum(seconds) / 3600
    if any(share.in_hours for share in shares) and not all(seconds):
        raise DataError("some items have no duration, so hours cannot be shared out; give fractions")
    asked = {share.name: share.amount / hours if share.in_hours else share.amount for share in shares}
    fixed = sum(fraction for fraction in asked.values() if fraction < math.inf)
    if any(share.in_hours for share in shares) and fixed >= 1:
        raise UsageError(f"the set has only {hours:.3f} hours, so nothing would be left for the rest; ask for less")
    order = sorted(asked, key=lambda name: (asked[name], name))
    return {name: asked[name] if asked[name] < math.inf else max(1 - fixed, 1e-9) for name in order}


def _take(sizes: Mapping[int, float], free: list[int], target: float, total: float) -> set[int]:
    """The first groups that fit, and the smallest other one if the list is closer with it or would be empty.

    `total` is the size that the list has already.
    """
    taken = set()
    for group in free:
        if total + sizes[group] <= target + 1e-9:
            taken.add(group)
            total += sizes[group]
    smallest = min((group for group in free if group not in taken), key=sizes.__getitem__, default=None)
    if smallest is not None and (not total or total + sizes[smallest] / 2 < target):
        taken.add(smallest)
    return taken


def divide(
    groups: Sequence[int], seconds: Sequence[float], shares: Sequence[Share], settled: Mapping[int, str]
) -> dict[int, str]:
    """The list of each group, given each item's group. The smallest shares choose first, and the largest gets the rest.

    Groups are taken in the order of their numbers. Those that are `settled` keep their lists.
    """
    counts, durations = Counter(groups), dict.fromkeys(groups, 0.0)
    for group, duration in zip(groups, seconds, strict=True):
        durations[group] += duration
    *smaller, largest = fractions_of(shares, seconds)
    by_name, names = {share.name: share for share in shares}, dict(settled)
    for share in map(by_name.__getitem__, smaller):
        sizes, unit = (durations, 3600) if share.in_hours else (counts, len(groups))
        total = sum(sizes[group] for group, name in settled.items() if name == share.name)
        free = sorted(counts.keys() - names.keys())
        names |= dict.fromkeys(_take(sizes, free, share.amount * unit, total), share.name)
    return dict.fromkeys(counts, largest) | names
