"""The index of keys that every format uses, and a lighter test for repeats. Both hold millions in little memory."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, compress

from kaldi_shar.streams.lines import key_bytes, key_text

_NO_HASH = -1  # Python gives no object this hash.


class Seen:
    """Notices a repeated key, and never forgets one. Millions of keys take 16 to 32 bytes each, however long.

    It compares 96 bits of hashes, so among a billion keys the chance that two are taken for one is below 1e-11.
    """

    def __init__(self) -> None:
        self._tags, self._checks = array("q"), array("I")  # Two independent hashes. A tag of 0 marks a free slot.
        self._resize(1 << 14)

    def _resize(self, size: int) -> None:
        tags, checks, mask = array("q", [0]) * size, array("I", [0]) * size, size - 1
        for tag, check in compress(zip(self._tags, self._checks, strict=True), self._tags):
            at = tag & mask
            while tags[at]:
                at = (at + 1) & mask
            tags[at], checks[at] = tag, check
        self._room = (size - len(self._tags)) * 3 // 4
        self._tags, self._checks, self._mask = tags, checks, mask

    def __contains__(self, key: str) -> bool:
        tag, check = hash(key) or 1, hash(key + "\0") & 0xFFFFFFFF
        at = tag & self._mask
        while self._tags[at] and (self._tags[at], self._checks[at]) != (tag, check):
            at = (at + 1) & self._mask
        return bool(self._tags[at])

    def add(self, key: str) -> bool:
        """False if the key was there already."""
        tag, check = hash(key) or 1, hash(key + "\0") & 0xFFFFFFFF
        tags, mask = self._tags, self._mask
        at = tag & mask
        while held := tags[at]:
            if held == tag and self._checks[at] == check:
                return False
            at = (at + 1) & mask
        tags[at] = tag
        self._checks[at] = check
        self._room -= 1
        if not self._room:
            self._resize(len(tags) * (4 if len(tags) < 1 << 20 else 2))
        return True


class KeyIndex:
    """Keys and their numbers, which count from 0 in the order of arrival.

    The first are in a dict, which is quickest. The rest are in an open-addressed table, at a third of the memory.
    """

    def __init__(self, in_a_dict: int = 1 << 17) -> None:
        self._in_a_dict = in_a_dict
        self._first: dict[str, int] = {}
        self._first_keys: list[str] = []
        self._text = bytearray()
        self._starts = array("Q", [0])
        self._hashes = array("q")
        self._slots = array("i", [-1])

    def __len__(self) -> int:
        return len(self._first_keys) + len(self._hashes)

    def __getitem__(self, number: int) -> str:
        """A gap gives an empty key."""
        return self._first_keys[number] if number < self._in_a_dict else self._later_key(number - self._in_a_dict)

    def __iter__(self) -> Iterator[str]:
        return chain(self._first_keys, map(self._later_key, range(len(self._hashes))))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def get(self, key: str) -> int | None:
        number = self._first.get(key)
        if number is None and self._hashes and (later := self._slots[self._slot(key)]) >= 0:
            return self._in_a_dict + later
        return number

    def add(self, key: str) -> int:
        """The key's number, which is a new one unless it was there already."""
        if (count := len(self._first_keys)) < self._in_a_dict:
            if (number := self._first.setdefault(key, count)) == count:
                self._first_keys.append(key)
            return number
        if key in self._first:
            return self._first[key]
        if 2 * len(self._hashes) >= len(self._slots) - 1:
            self._grow()
        at = self._slot(key)
        if self._slots[at] < 0:
            self._slots[at] = len(self._hashes)
            self._append(hash(key), key_bytes(key))
        return self._in_a_dict + self._slots[at]

    def extend(self, keys: Iterable[str]) -> str | None:
        """Add new keys, up to the first that was there already, which is returned."""
        for number, key in enumerate(keys, len(self)):
            if self.add(key) != number:
                return key
        return None

    def add_gap(self) -> None:
        """Use up a number, for an item whose key is lost."""
        if len(self._first_keys) < self._in_a_dict:
            self._first_keys.append("")
        else:
            self._append(_NO_HASH, b"")

    def sorted_items(self) -> Iterator[tuple[str, int]]:
        keys = list(self)
        numbers = sorted(range(len(keys)), key=keys.__getitem__)
        return ((keys[number], number) for number in numbers if keys[number] or self.get("") == number)

    def _later_key(self, later: int) -> str:
        return key_text(bytes(self._text[self._starts[later] : self._starts[later + 1]]))

    def _append(self, tag: int, key: bytes) -> None:
        self._hashes.append(tag)
        self._text += key
        self._starts.append(len(self._text))

    def _slot(self, key: str) -> int:
        slots, tag = self._slots, hash(key)
        mask = len(slots) - 1
        at = tag & mask
        while (later := slots[at]) >= 0 and (self._hashes[later] != tag or self._later_key(later) != key):
            at = (at + 1) & mask
        return at

    def _grow(self) -> None:
        slots = array("i", [-1]) * (4 << max(10, len(self._hashes)).bit_length())
        mask = len(slots) - 1
        for later, tag in enumerate(self._hashes):
            if tag != _NO_HASH:
                at = tag & mask
                while slots[at] >= 0:
                    at = (at + 1) & mask
                slots[at] = later
        self._slots = slots
