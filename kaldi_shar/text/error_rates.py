"""How far one transcript is from another, once case and punctuation are set aside."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate`, which fills as characters come."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code)).startswith("P") else code
        return self[code]


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


def normalized_words(text: str) -> list[str]:
    """The words after NFKC, case folding and dropping punctuation. This knows no language."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_WITHOUT_PUNCTUATION).split()


def normalized(text: str) -> str:
    return " ".join(normalized_words(text))


def _rate(reference: Sequence[str], hypothesis: Sequence[str]) -> float:
    """An empty reference counts as one unit, so that the rate is finite."""
    return Levenshtein.distance(reference, hypothesis) / max(len(reference), 1)


def word_error_rate(reference: str, hypothesis: str) -> float:
    return _rate(normalized_words(reference), normalized_words(hypothesis))


def character_error_rate(reference: str, hypothesis: str) -> float:
    """Spaces do not count, as in Kaldi's recipes, so it does not matter how Chinese was cut into words."""
    return _rate("".join(normalized_words(reference)), "".join(normalized_words(hypothesis)))


class Stretch(NamedTuple):
    """A part of each text, as it was written. They are the same after normalising, or else they are errors."""

    is_same: bool
    reference: str
    hypothesis: str


def _units(text: str, by_character: bool) -> tuple[list[str], list[str]]:
    """The words or characters that count, as written and normalised. All else goes with the unit before it."""
    written, compared = [""], list[str]()
    for unit in text if by_character else [f"{word} " for word in text.split()]:
        if form := normalized(unit):
            written += [""] if compared else []
            compared.append(form)
        written[-1] += unit
    return written, compared


def aligned_stretches(reference: str, hypothesis: str, by_character: bool) -> list[Stretch]:
    (first, first_forms), (second, second_forms) = _units(reference, by_character), _units(hypothesis, by_character)
    return [
        Stretch(
            edit.tag == "equal",
            "".join(first[edit.src_start : edit.src_end]),
            "".join(second[edit.dest_start : edit.dest_end]),
        )
        for edit in Levenshtein.opcodes(first_forms, second_forms)
    ]
