"""A seeded permutation of any size that is computed for the places asked for, and never stored."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ROUNDS = 8


def _hashed(numbers: NDArray[np.integer]) -> NDArray[np.integer]:
    """The mixing step of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))


def _feistel(numbers: NDArray[np.integer], keys: NDArray[np.integer], half_bits: int) -> NDArray[np.integer]:
    """For each key, a permutation of the numbers that have twice `half_bits`."""
    shift, mask = np.uint64(half_bits), np.uint64((1 << half_bits) - 1)
    left, right = numbers >> shift, numbers & mask
    for number in range(_ROUNDS):
        left, right = right, left ^ (_hashed(keys + right + np.uint64(number << 32)) & mask)
    return left << shift | right


def permuted(draws: NDArray[np.integer], size: int, seed: int) -> NDArray[np.integer]:
    """Draws 0 to size - 1 give each number below `size` once. The next `size` draws do so in another order."""
    passes, numbers = np.divmod(draws.astype(np.uint64), np.uint64(size))
    keys = _hashed(passes + np.uint64(seed))
    half_bits = max(2, ((size - 1).bit_length() + 1) // 2)
    outside = np.arange(len(numbers))
    while len(outside):  # A result beyond `size` is permuted again, which keeps the whole a permutation.
        numbers[outside] = _feistel(numbers[outside], keys[outside], half_bits)
        outside = outside[numbers[outside] >= size]
    return numbers.astype(np.int64)
