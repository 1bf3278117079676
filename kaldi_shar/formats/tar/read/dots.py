"""Which dot of a member's name ends its key, where no `split=` says so.

`u1.clean.wav` is the field `clean.wav` of `u1`, and `sp0.9-u1.wav` the audio of `sp0.9-u1`. One name cannot show which
is meant, but its neighbours usually do: the names of fields come back from key to key, and keys do not.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Literal, NamedTuple

from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.errors import UsageError

_MOST_FIELDS = 64
_WORD = re.compile(r"[^\W\d][^.]*")


class _Stem(NamedTuple):
    """A member's name without its extension: what comes before the first dot, and the pieces between the dots."""

    head: str
    middle: tuple[str, ...]


_Stems = Mapping[_Stem, set[str]]  # The extensions that each one comes with.


def _pieces(suffix: str) -> tuple[tuple[str, ...], str]:
    """The middle and the extension of all that follows a name's first dot."""
    *middle, extension = suffix.split(".")
    if extension == "gz" and middle:
        extension = f"{middle.pop()}.gz"
    return tuple(middle), extension


def _encodings(extensions: Iterable[str]) -> set[str]:
    return {encoding_of(extension.removesuffix(".gz")) for extension in extensions}


def _has_audio_with(extensions: Iterable[str], *labels: str) -> bool:
    encodings = _encodings(extensions)
    return "audio" in encodings and not encodings.isdisjoint(labels)


def _could_name_field(middle: tuple[str, ...], extensions: set[str]) -> bool:
    """Audio with its own transcript looks like a sample. So does a number, except on pictures and the like."""
    may_be_numbered = _encodings(extensions) <= {"bytes", "json"}
    is_name = all(_WORD.match(piece) or (may_be_numbered and piece.isdigit()) for piece in middle)
    return is_name and not _has_audio_with(extensions, "text")


def _meaning(stems: _Stems, ours: bool) -> Literal["fields", "keys"] | None:
    """Whether the pieces between the dots of these names belong to fields or to keys. None if that is unclear."""
    heads, middles = {stem.head for stem in stems}, {stem.middle for stem in stems}
    could_be_fields = all(_could_name_field(stem.middle, extensions) for stem, extensions in stems.items())
    are_labelled = not ours and all(_has_audio_with(extensions, "text", "json") for extensions in stems.values())
    if 2 * len(middles) <= len(stems):
        return "fields" if could_be_fields and not are_labelled else None
    ends = {middle[-1] for middle in middles}
    if 2 * len(ends) <= len(stems) and all(map(_WORD.match, ends)) and not could_be_fields:
        return None  # As in sp0.9-u1.features.npy, whose key may end at any dot.
    split_a_number = any(piece[:1].isdigit() and not piece.isdigit() for piece, *_ in middles)  # As in sp0.9-u1.
    if len(middles) > _MOST_FIELDS or (split_a_number and (len(stems) > 1 or not ours)):
        return "keys"
    if len(stems) > 1 and not ours:
        if are_labelled and len(heads) == 1 and all(_WORD.fullmatch(".".join(middle)) for middle in middles):
            return None  # As in u1.clean and u1.noisy, which may be one sample.
        are_recordings = all(map(_has_audio_with, stems.values(), repeat("audio")))
        if are_labelled or (are_recordings and len(heads) > 1 and len(middles) == len(stems)):
            return "keys"
    differ_in_type = len({frozenset(extensions) for extensions in stems.values()}) == len(stems)
    are_words = len(heads) == 1 and all(piece.replace("_", "").isalpha() for middle in middles for piece in middle)
    return "fields" if could_be_fields and (differ_in_type or are_words or len(middles) < len(stems)) else None


class Dots:
    """What the members of one source have shown so far.

    Attributes:
        fields: The suffixes that are known to name fields, such as `wav` and `clean.wav`.
        in_keys: Whether the other dots belong to the keys.
    """

    def __init__(self) -> None:
        self.fields: set[str] = set()
        self.in_keys = False

    def is_settled(self, suffix: str) -> bool:
        """Whether a name that has `suffix` after its first dot can be read without looking at its neighbours."""
        if not _pieces(suffix)[0]:
            self.fields.add(suffix)  # A name with one dot leaves no doubt.
        return self.in_keys or suffix in self.fields

    def field_in(self, suffix: str) -> str:
        """The end of a settled suffix that names the field. What comes before it belongs to the key."""
        middle, extension = _pieces(suffix)
        endings = (".".join((*middle[at:], extension)) for at in range(len(middle)))
        return next((ending for ending in endings if ending in self.fields), extension)

    def learn(self, members: Iterable[tuple[str, str]], ours: bool) -> None:
        """Settle neighbouring members, each given as its name before and after the first dot, or raise.

        `ours` says that we wrote the tar. We escape the dots in keys unless told not to, so doubt means fields.
        """
        stems: dict[_Stem, set[str]] = {}
        for head, suffix in members:
            middle, extension = _pieces(suffix)
            if not middle or suffix not in self.fields:
                stems.setdefault(_Stem(head, middle), set()).add(extension)
        alone = {}
        for (head, middle), extensions in stems.items():
            at = next((at for at in range(len(middle)) if _Stem(head, middle[:at]) in stems), None)
            if at is not None:
                is_like_its_key = not extensions.isdisjoint(stems[_Stem(head, middle[:at])])
                is_sample = _has_audio_with(extensions, "text") or is_like_its_key
                if is_sample and not (ours or _could_name_field(middle[at:], extensions)):
                    raise unclear(".".join((head, *middle, min(extensions))))
                self._add_fields(middle[at:], extensions)
            elif middle:
                alone[_Stem(head, middle)] = extensions
        self._settle({stem: found for stem, found in alone.items() if not self._knows(stem.middle, found)}, ours)

    def _settle(self, stems: _Stems, ours: bool) -> None:
        meaning = _meaning(stems, ours) if stems else "fields"
        are_like_the_others = all(extensions <= self.fields for extensions in stems.values())
        if stems and not ours and are_like_the_others and len({stem.middle for stem in stems}) == len(stems):
            meaning = "keys"  # As mr.smith.wav is among u1.wav and u2.wav.
        if meaning is None and not ours:
            (head, middle), extensions = next(iter(stems.items()))
            raise unclear(".".join((head, *middle, min(extensions))))
        self.in_keys = meaning == "keys"
        for stem, extensions in () if self.in_keys else stems.items():
            self._add_fields(stem.middle, extensions)

    def _knows(self, middle: tuple[str, ...], extensions: set[str]) -> bool:
        return all(".".join((*middle, extension)) in self.fields for extension in extensions)

    def _add_fields(self, middle: tuple[str, ...], extensions: set[str]) -> None:
        self.fields.update(".".join((*middle, extension)) for extension in extensions)


def unclear(name: str) -> UsageError:
    return UsageError(
        f"the members do not show which dot of {name} ends the key; read them as tar,split=last: if the keys have "
        "dots, or as tar,split=first: if the fields do"
    )
