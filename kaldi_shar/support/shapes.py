"""Whether parsed JSON has the shape that a reader expects, so that the reader need not guard each step."""

from __future__ import annotations

from types import UnionType
from typing import get_args


def fits(value: object, shape: object) -> bool:
    """A shape is a type or a union of types, or is made of other shapes:

    `[shape]` is a list of any length, and `(shape, shape)` a list of just those. `{"name": shape}` is an object with at
    least those names, where an absent one counts as None. `{str: shape}` is an object with any names.
    """
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(part, shape[0]) for part in value)
    if isinstance(shape, tuple):
        return isinstance(value, list) and len(value) == len(shape) and all(map(fits, value, shape))
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        if str in shape:
            return all(fits(part, shape[str]) for part in value.values())
        return all(fits(value.get(name), part) for name, part in shape.items())
    return shape is object or type(value) in (get_args(shape) if isinstance(shape, UnionType) else (shape,))
