"""Which part of its audio file a row means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kaldi_shar.errors import DataError
from kaldi_shar.features.segments import TO_THE_END
from kaldi_shar.formats.rows import doubts
from kaldi_shar.formats.rows.columns import Cells, Columns
from kaldi_shar.formats.rows.looks import plain_name, words_of
from kaldi_shar.formats.rows.time_cells import time_in, times_in, units_per_second

_FEWEST_SAMPLES = 800  # A tenth of a second at 8 kHz. As seconds, it would be too long for a usual piece.


class RowTimes(NamedTuple):
    """What a row says of its times.

    Attributes:
        duration: Its seconds, which serve only where the audio is not read.
        span: Its start and end in the file, unless it is the whole file. They count samples if `Times.in_samples`.
        stated: Seconds that the audio must bear out, from the column of durations.
        implied: The same, from the `Times.unused` columns.
    """

    duration: float | None = None
    span: tuple[float, float] | None = None
    stated: float | None = None
    implied: float | None = None


class Times:
    """The columns of times of one manifest, whose units and sense are settled from its first `rows`."""

    def __init__(self, columns: Columns, rows: Sequence[Cells], doubtful_mark: str, has_header: bool) -> None:
        self._columns, self._mark = columns, doubtful_mark
        self._units: dict[str, int] = {}
        doubts.check_offset(columns, rows)
        doubts.check_lone_time(columns, rows)
        self.unused = doubts.unused_times(columns, rows, has_header)
        self.in_samples = self._count_samples(rows)

    def _count_samples(self, rows: Sequence[Cells]) -> bool:
        """A heading may say so. SpeechBrain's `stop` does not, but its whole numbers are far too large for seconds."""
        columns = self._columns
        if any(words_of(columns.roles.get(role, "")) & {"sample", "samples"} for role in ("start", "end")):
            return True
        if plain_name(columns.roles.get("end", "")) != "stop":
            return False
        starts, ends, durations = (
            times_in(columns.get(row, role) for row in rows) or [None] * len(rows)
            for role in ("start", "end", "duration")
        )
        spans = [(start or 0.0, end, stated) for start, end, stated in zip(starts, ends, durations, strict=True) if end]
        if not spans or not all(start.is_integer() and end.is_integer() for start, end, _ in spans):
            return False
        from statistics import median

        return median((end - start) / min(10 * (stated or 1e9), _FEWEST_SAMPLES) for start, end, stated in spans) >= 1

    def _time(self, value: object, column: str) -> float | None:
        if column not in self._units:
            self._units[column] = units_per_second(column)
        time = time_in(value, column, self._mark)
        return time and time / self._units[column]

    def of(self, row: Cells) -> RowTimes:
        roles = self._columns.roles
        duration, start, end = (
            self._time(self._columns.get(row, role), roles[role]) if role in roles else None
            for role in ("duration", "start", "end")
        )
        if (start is None and end is None) or (self.in_samples and start == end):  # SpeechBrain's whole file.
            return RowTimes(duration, None, duration, self._implied(row) if self.unused else None)
        if start is None and "start" in roles:
            raise DataError(f"it has an end but no {roles['start']}; give both, or neither for the whole file")
        start = start or 0.0
        if end is None and self.in_samples:
            return RowTimes(None, (start, TO_THE_END), duration)
        if end is None:
            return RowTimes(duration, (start, start + duration if duration else TO_THE_END))
        if end <= start:
            raise DataError(f"it ends at {end:g}, which is not after its start at {start:g}; mend the times")
        return RowTimes(None if self.in_samples else round(end - start, 9), (start, end), duration)

    def _implied(self, row: Cells) -> float | None:
        unused = self.unused or {}
        try:
            first, second = (self._time(self._columns.cell(row, column), column) for column in unused.values())
        except DataError:
            return None
        return None if first is None or second is None else second - (first if "end" in unused else 0)

    def check(self, times: RowTimes, seconds: float, whole: float) -> None:
        """Raise unless the `seconds` that the row gets bear it out. A duration may also be that of the `whole` file."""
        if times.stated and doubts.is_far(times.stated, seconds) and doubts.is_far(times.stated, whole):
            raise doubts.wrong_duration(self._columns, times.stated, seconds, "start" not in self._columns.roles)
        if self.unused and times.implied and doubts.is_far(times.implied, seconds):
            raise doubts.wrong_unused_times(self.unused, times.implied, seconds)
