"""A small cache that threads and forked children can share."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class Recent(OrderedDict[_K, _V]):
    """The `most` entries last used. It pickles as an empty one."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most
        self._guard = threading.Lock()
        self._owner = os.getpid()

    def __reduce__(self) -> tuple[object, ...]:
        return Recent, (self._most,)

    def fetch(self, key: _K, load: Callable[[_K], _V]) -> _V:
        try:
            self.move_to_end(key)
            return self[key]
        except KeyError:
            value = load(key)
        self.put(key, value)
        return value

    def put(self, key: _K, value: _V) -> None:
        if self._owner != os.getpid():  # The fork may have come while another thread held the lock.
            self._guard, self._owner = threading.Lock(), os.getpid()
        with self._guard:
            self[key] = value
            if len(self) > self._most:
                self.popitem(last=False)
