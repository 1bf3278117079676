"""Giving each item a list, so that no label is in two lists and no item leaves the list that it has."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from kaldi_shar.errors import UsageError
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.tools.split.items import Items, Labels
from kaldi_shar.tools.split.shares import UNUSED, Share, divide, fractions_of

Earlier = Mapping[int, str]  # The list that an item is in already, by its position.
_WORTH_KEEPING_ALL = 0.1  # By how much more of its size a list may miss its share, if no item is unused in return.


def _lot(seed: int, label: str) -> int:
    """A random number that does not depend on the order of the set."""
    return int.from_bytes(hashlib.blake2b(key_bytes(f"{seed} {label}"), digest_size=12).digest(), "big")


def _lists_of_labels(by: str, labels: Sequence[Labels], earlier: Earlier) -> dict[str, str]:
    lists: dict[str, str] = {}
    for position, name in earlier.items():
        for label in labels[position] if name != UNUSED else ():
            if lists.setdefault(label, name) != name:
                raise UsageError(
                    f"the {by} {label.partition(' ')[2][:100]} is in both {lists[label]} and {name} already, and "
                    "no key is moved; start afresh with --overwrite, or choose another folder"
                )
    return lists


class _Groups:
    """Labels that share an item form a group, unless that would join two lists."""

    def __init__(self, lists: Mapping[str, str]) -> None:
        self.lists = dict(lists)  # The list of each group that has one, by the group's smallest label.
        self._joined: dict[str, str] = {}  # From a label to a smaller one of the same group.

    def of(self, label: str) -> str:
        group = label
        while group in self._joined:
            group = self._joined[group]
        if group != label:
            self._joined[label] = group
        return group

    def join(self, labels: Labels) -> bool:
        """False if the labels are of different lists."""
        first, *others = groups = sorted(set(map(self.of, labels)))
        lists = {self.lists[group] for group in groups if group in self.lists}
        if len(lists) > 1:
            return False
        self._joined |= dict.fromkeys(others, first)
        if lists:
            self.lists[first] = lists.pop()
        return True


def _by_groups(
    labels: Sequence[Labels],
    lists: Mapping[str, str],
    items: Items,
    earlier: Earlier,
    shares: Sequence[Share],
    seed: int,
) -> list[str]:
    """Each item's list, with whole groups shared out. `lists` has the labels that are in one already."""
    groups = _Groups(lists)
    placed = [at for at, own in enumerate(labels) if earlier.get(at) != UNUSED and (len(own) == 1 or groups.join(own))]
    heads = [groups.of(labels[at][0]) for at in placed]
    lots = {head: _lot(seed, head) for head in set(heads)}
    settled = {lot: groups.lists[head] for head, lot in lots.items() if head in groups.lists}
    list_of = divide([lots[head] for head in heads], [items.seconds[at] for at in placed], shares, settled)
    names = [UNUSED] * len(labels)
    for at, head in zip(placed, heads, strict=True):
        names[at] = list_of[lots[head]]
    return names


def _keep_apart(
    names: list[str], labels: Sequence[Labels], lists: Mapping[str, str], fractions: Mapping[str, float], seed: int
) -> None:
    """Give each label that is in several lists to one of them. Its items in the others become unused.

    It goes to the list that is furthest from its share, unless it is in one of the `lists` already.
    """
    spread: dict[str, Counter[str]] = {}
    for name, own in zip(names, labels, strict=True):
        for label in own if name != UNUSED else ():
            spread.setdefault(label, Counter())[name] += 1
    owners = {
        label: lists.get(label) or min(counts) for label, counts in spread.items() if label in lists or len(counts) == 1
    }
    sizes: Counter[str] = Counter()
    for label, name in owners.items():
        sizes[name] += spread[label][name]
    for label in sorted(spread.keys() - owners.keys(), key=lambda label: _lot(seed, label)):
        name = owners[label] = min(spread[label], key=lambda name: (sizes[name] / fractions.get(name, 1e-9), name))
        sizes[name] += spread[label][name]
    for at, own in enumerate(labels):
        if names[at] != UNUSED and any(owners[label] != names[at] for label in own):
            names[at] = UNUSED


def _miss(names: Iterable[str], fractions: Mapping[str, float]) -> float:
    """By what part of its share the worst list is off."""
    counts = Counter(names)
    return max(abs(counts[name] / counts.total() / fraction - 1) for name, fraction in fractions.items())


def place(items: Items, earlier: Earlier, shares: Sequence[Share], seed: int) -> list[str]:
    """The list of each item.

    With several kinds of label, all that they tie together stays together, if the shares can be met that way. Where
    every speaker reads every text, they cannot. The kind with the fewest labels is then shared out, and the items that
    would bring a label of another kind into a second list are unused.
    """
    lists = {by: _lists_of_labels(by, labels, earlier) for by, labels in items.labels.items()}
    first, *others = sorted(items.labels, key=lambda by: (len(set(items.labels[by])), by))
    names = _by_groups(items.labels[first], lists[first], items, earlier, shares, seed)
    if not others:
        return names
    kinds = sorted(items.labels)
    every = [tuple(f"{by} {label}" for by in kinds for label in items.labels[by][at]) for at in range(len(names))]
    every_list = {f"{by} {label}": name for by in kinds for label, name in lists[by].items()}
    together = _by_groups(every, every_list, items, earlier, shares, seed)
    fractions = fractions_of(shares, items.seconds)
    if fractions.keys() <= set(together) and _miss(together, fractions) <= _miss(names, fractions) + _WORTH_KEEPING_ALL:
        return together
    for by in others:
        _keep_apart(names, items.labels[by], lists[by], fractions, seed)
    return names
