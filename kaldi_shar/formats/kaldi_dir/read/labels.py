"""The type of the values in a table such as utt2score, which is text in the file."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kaldi_shar.formats.numbers import Spellings, number
from kaldi_shar.streams.lines import key_text

Label = str | int | float | bool


def _truth(text: str) -> bool:
    return text == "True"


def type_of_labels(values: Iterable[bytes | None]) -> Callable[[str], Label]:
    """What to turn a table's values into."""
    are_truths = are_numbers = True
    spellings = Spellings()
    for value in values:
        if value is not None:
            are_truths = are_truths and value in (b"True", b"False")
            are_numbers = are_numbers and spellings.note(key_text(value))
            if not (are_truths or are_numbers):
                return str
    if are_truths:
        return _truth
    return number if spellings.lose_nothing else str
