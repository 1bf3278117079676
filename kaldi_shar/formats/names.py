"""Names that a format cannot hold as they are, such as a speaker's with a space in it."""

from __future__ import annotations

from kaldi_shar.errors import UsageError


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
