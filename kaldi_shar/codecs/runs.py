"""Many small records of an archive at once. One by one, Python's overhead would cost more than their bytes.

Only records that are plainly right make a run. Anything else is left to `Kind.frame`, which knows the errors.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from kaldi_shar.codecs.record import Record, StoredRecord

_WORTH_A_PATTERN = 8
_PLAIN_KEYS = re.compile(rb"(?:[!-~\x80-\xee\xf0-\xfe][!-~\x80-\xfe]* )*")  # 0xEF may start a byte order mark.


class Run(NamedTuple):
    """Records back to back in `data`: each is its key, a space, and `data[start:end]`."""

    keys: list[bytes]
    starts: list[int]
    ends: list[int]
    data: bytes
    origin: str = ""

    def first(self, count: int) -> Run:
        return Run(self.keys[:count], self.starts[:count], self.ends[:count], self.data, self.origin)

    def archive(self) -> memoryview:
        """The records as an archive holds them."""
        return memoryview(self.data)[self.starts[0] - len(self.keys[0]) - 1 : self.ends[-1]]

    def size(self) -> int:
        return self.ends[-1] - self.starts[0]

    def names(self) -> list[str]:
        return b" ".join(self.keys).decode("utf-8", "surrogateescape").split(" ")

    def records(self) -> Iterator[Record]:
        data, origin = self.data, self.origin
        for key, start, end in zip(self.names(), self.starts, self.ends, strict=True):
            yield StoredRecord(key, "kaldi", data[start:end], origin)


def plain_keys(keys: list[bytes], longest: int) -> bool:
    return max(map(len, keys)) <= longest and _PLAIN_KEYS.fullmatch(b" ".join(keys) + b" ") is not None


def split(data: bytes, at: int, header_size: int, size_of: Callable[[bytes], int]) -> Run:
    """The whole records from `at` on. `size_of` gives an object's size from its header, or 0 to stop there."""
    keys, starts, ends = [], [], []
    find, held = data.find, len(data)
    header, size, alike = b"", 0, 0
    while start := find(b" ", at) + 1:
        if size and data.startswith(header, start):
            alike += 1
        else:
            header, alike = data[start : start + header_size], 0
            size = size_of(header) if len(header) == header_size else 0
        if not size or start + size > held:
            break
        keys.append(data[at : start - 1])
        starts.append(start)
        ends.append(at := start + size)
        if alike == _WORTH_A_PATTERN:  # Records of one shape, such as x-vectors, need no loop of ours.
            one, many = _patterns(header, size)
            more = one.findall(data, at, many.match(data, at).end())  # type: ignore[union-attr]
            more_ends = list(accumulate([len(key) + 1 + size for key in more], initial=at))[1:]
            keys += more
            starts += [end - size for end in more_ends]
            ends += more_ends
            at = ends[-1]
    return Run(keys, starts, ends, data)


@lru_cache(64)
def _patterns(header: bytes, size: int) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    after_key = b" %s.{%d}" % (re.escape(header), size - len(header))
    return re.compile(b"([^ ]+)" + after_key, re.S), re.compile(b"(?:[^ ]+%s)*" % after_key, re.S)
