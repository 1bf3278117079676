"""Names that a format cannot hold as they are, such as a speaker's with a space in it."""

from __future__ import annotations

import re
from collections.abc import Callable

from kaldi_shar.errors import UsageError
from kaldi_shar.model import manifests

IsTaken = Callable[[str], object]
_ENDING = "_column"


class TidiedNames:
    """Sees to it that two names never become one, as "Ann Lee" and "Ann_Lee" would."""

    def __init__(self) -> None:
        self._originals: dict[tuple[str, str], str] = {}

    def checked(self, kind: str, name: str, tidied: str) -> str:
        """Returns `tidied`, unless another name of this `kind` has already become that."""
        other = self._originals.setdefault((kind, tidied), name)
        if other != name:
            raise UsageError(f"the {kind}s {other!r} and {name!r} would both become {tidied}; rename one")
        return tidied


def escaped(field: str, is_taken: IsTaken) -> str:
    """The column for a field, in a format to which some names mean something else. `unescaped` undoes it."""
    return field + _ENDING if is_taken(field) or _is_escape(field, is_taken) else field


def unescaped(column: str, is_taken: IsTaken) -> str:
    return column.removesuffix(_ENDING) if _is_escape(column, is_taken) else column


def _is_escape(name: str, is_taken: IsTaken) -> bool:
    base = re.sub(f"({_ENDING})+$", "", name)
    return base != name and bool(is_taken(base)) and manifests.is_free_name(base)
