"""The mean of speaker embeddings, such as i-vectors and x-vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class RunningMean:
    """Sums vectors of one dimension in float64."""

    def __init__(self) -> None:
        self.count = 0
        self._total = np.zeros(0)

    def add(self, vector: NDArray[np.floating]) -> None:
        if not self.count:
            self._total = np.zeros(len(vector))
        elif len(vector) != len(self._total):
            raise DataError(
                f"it has dimension {len(vector)}, but those before have {len(self._total)}; "
                "extract all of the vectors with one model"
            )
        self._total += vector
        self.count += 1

    @property
    def mean(self) -> NDArray[np.floating]:
        return self._total / max(self.count, 1)
