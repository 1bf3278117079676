"""Insertions, deletions and substitutions as Kaldi counts them, for many pairs of texts at once.

Several alignments may have the fewest errors, and they differ in the kinds. At each step Kaldi prefers an insertion,
then a deletion, then a match or a substitution. Libraries that are quick choose otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_shar.streams.lines import key_text

Counts = NDArray[np.int64]

_GROUP_UNITS = 1 << 17  # The words of all the pairs that are aligned together.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class _Texts(NamedTuple):
    """A number for each word or character, and for each text where its own start and how many they are."""

    units: NDArray[np.unsignedinteger]
    starts: Counts
    lengths: Counts

    def columns(self, chosen: Counts) -> NDArray[np.unsignedinteger]:
        """A column for each chosen text. Row i has its i-th unit, counted from 1. Other rows hold anything."""
        rows = np.arange(-1, self.lengths[chosen].max())
        return self.units.take(rows[:, None] + self.starts[chosen], mode="clip")


def _is_sign(codes: NDArray[np.unsignedinteger]) -> NDArray[np.bool_]:
    """Only ASCII whitespace parts words."""
    signs: NDArray[np.bool_] = (codes != 32) & (codes - codes.dtype.type(9) > 4)
    return signs


def _in_texts(units: NDArray[np.unsignedinteger], places: Counts, texts: Sequence[bytes] | Sequence[str]) -> _Texts:
    """`places` are those of the units, in the texts with a space before each."""
    bounds = np.searchsorted(places, np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1))
    lengths = np.diff(bounds, prepend=0)
    return _Texts(units if len(units) else np.zeros(1, units.dtype), bounds - lengths, lengths)


def _words(texts: Sequence[bytes]) -> _Texts:
    """A word's number is its bytes if it has up to eight, and otherwise a 64-bit hash of them."""
    data = b" ".join([b"", *texts, b" " * 8])
    is_sign = _is_sign(np.frombuffer(data, np.uint8))
    edges = np.flatnonzero(is_sign[1:] != is_sign[:-1]) + 1
    starts, sizes = edges[::2], edges[1::2] - edges[::2]
    eights: NDArray[np.uint64] = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    numbers = eights[starts] & _FIRST_BYTES.take(sizes, mode="clip")
    longer, done = np.flatnonzero(sizes > 8), 8
    while len(longer):
        mixed = numbers[longer] * _ODD
        more = eights[starts[longer] + done] & _FIRST_BYTES.take(sizes[longer] - done, mode="clip")
        numbers[longer] = (mixed ^ mixed >> np.uint64(32)) * _ODD ^ more
        done += 8
        longer = longer[sizes[longer] > done]
    return _in_texts(numbers, starts, texts)


def _characters(texts: Sequence[bytes]) -> _Texts:
    decoded = list(map(key_text, texts))
    codes = np.frombuffer(" ".join(["", *decoded]).encode("utf-32-le", "surrogatepass"), "<u4")
    places = np.flatnonzero(_is_sign(codes))
    return _in_texts(codes[places], places, decoded)


def _within_band(references: _Texts, hypotheses: _Texts, chosen: Counts, band: int) -> tuple[Counts, Counts]:
    """The errors and the insertions of the best alignments that keep within `band` units of the diagonal.

    The table of costs is filled by anti-diagonals, whose cells do not depend on each other. A cell holds its errors,
    then the rank of the step into it, then its insertions, so that the least of three cells is Kaldi's choice.
    """
    down, across = references.columns(chosen), hypotheses.columns(chosen)[::-1]
    height, width = len(down) - 1, len(across) - 1
    bits = (height + width + 1).bit_length()
    cell = np.int32 if bits < 14 else np.int64
    rank, error, barred = cell(1 << bits), cell(4 << bits), cell(4 << 2 * bits)
    insertion, deletion, match, without_rank = error + cell(1), error + rank, rank + rank, ~(rank + rank + rank)
    lengths = references.lengths[chosen]
    last_of = np.searchsorted(lengths + hypotheses.lengths[chosen], np.arange(height + width + 1), "right").tolist()
    before, previous, current = np.full((3, height + 3, len(chosen)), barred)  # Row i + 1 is for unit i.
    current[1], results = 0, np.zeros(len(chosen), np.int64)
    for step in range(1, height + width + 1):
        before, previous, current = previous, current, before
        first, end = max(0, step - width, (step - band + 1) // 2), min(step, height, (step + band) // 2) + 1
        best = current[first + 1 : end + 1]
        np.multiply(down[first:end] != across[width - step + first : width - step + end], error, out=best)
        best += before[first:end]
        best += match
        np.minimum(best, previous[first:end] + deletion, out=best)
        np.minimum(best, previous[first + 1 : end + 1] + insertion, out=best)
        best &= without_rank
        current[first] = current[end + 1] = barred
        if last_of[step] > last_of[step - 1]:
            ended = np.arange(last_of[step - 1], last_of[step])
            results[ended] = current[lengths[ended] + 1, ended]
            if last_of[step] == len(chosen):
                break
    return results // error, results % rank


def _groups(pairs: Counts, sizes: Counts, bands: Counts) -> Iterator[Counts]:
    """Pairs of like size that need like bands, each group in the order of its sizes."""
    classes = 64 * np.frexp(bands[pairs])[1] + np.frexp(sizes[pairs] + 32)[1]
    for one in np.unique(classes).tolist():
        alike = pairs[classes == one]
        alike = alike[np.argsort(sizes[alike])]
        count = max(1, _GROUP_UNITS // int(sizes[alike[-1]] + 1))
        yield from (alike[at : at + count] for at in range(0, len(alike), count))


def edit_counts(references: Sequence[bytes], hypotheses: Sequence[bytes], by_character: bool) -> Counts:
    """A row for each pair: the length of the reference, and the insertions, deletions and substitutions."""
    first, second = map(_characters if by_character else _words, (references, hypotheses))
    surplus, sizes = first.lengths - second.lengths, first.lengths + second.lengths
    errors, insertions = np.zeros((2, len(references)), np.int64)
    # A narrow band is tried first. To leave it takes errors, so a result with fewer than those is final.
    pairs, bands = np.arange(len(references)), np.abs(surplus) + 3 + sizes // 32
    while len(pairs):
        for group in _groups(pairs, sizes, bands):
            bands[group] = band = int(bands[group].max())
            errors[group], insertions[group] = _within_band(first, second, group, band)
        needed = (errors + np.abs(surplus)) // 2
        pairs, bands = pairs[needed[pairs] > bands[pairs]], needed
    deletions = insertions + surplus
    return np.stack([first.lengths, insertions, deletions, errors - insertions - deletions], axis=1)
