"""Every check of a guess about columns against the data.

A heading can mislead, so what was matched must also fit the values. Where it does not, the table is refused with its
columns and the option that settles the matter. What an option has settled is never doubted, a duration aside.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations

from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.columns import NONE, Cells, Columns
from kaldi_shar.formats.rows.looks import filled, look_of, plain_name, repeats_more, words_of
from kaldi_shar.formats.rows.time_cells import times_in
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.support import advice

Times = Sequence[float | None]

# These words only raise a doubt. No column gets a role by them.
_START_WORDS = {"start", "begin", "beg", "onset", "offset", "from", "t0", "tmin", "xmin"}
_END_WORDS = {"end", "stop", "finish", "offset", "to", "until", "t1", "tmax", "xmax"}
_LENGTH_WORDS = {"duration", "dur", "length", "len"}
_UNIT_WORDS = {"time", "sec", "secs", "seconds", "ms"}
_TEXT_WORDS = {"text", "txt", "transcript", "transcripts", "transcription", "sentence", "utterance"}


def check_transcript(columns: Columns, rows: Sequence[Cells], has_header: bool = True) -> None:
    """Refuse a transcript that does not look like one, and a table with none where a column plainly may be it."""
    if columns.is_settled("text"):
        return
    others = columns.other_columns(rows)
    looks = {name: look_of(values) for name, values in others.items()}
    rivals = [name for name in others if looks[name] == "sentences"]
    if "text" not in columns.roles:
        if has_header:
            rivals = [name for name in rivals if words_of(name) & _TEXT_WORDS]
        else:
            rivals += [name for name in others if looks[name] == "single words"]
        if rivals:
            doubt = f"cannot tell which column holds the transcript, though {_example(rivals[0], others)}"
            raise columns.refusal(doubt, _text_remedy(rivals[0]))
        return
    column = columns.roles["text"]
    values = [row.get(column) for row in rows]
    look = look_of(values)
    if look == "numbers":  # Spoken digits are written so, but then under the plainest of headings.
        fits = has_header and plain_name(column) == "text" and not rivals
    elif look in ("ids", "single words"):
        rivals = [name for name in rivals if look == "ids" or repeats_more(values, others[name])]
        fits = not rivals
    else:
        fits = look in ("sentences", "nothing")
    if not fits:
        doubt = f"the column {column} would be the transcript, but holds {look}, such as {filled(values)[0]!r:.60}"
        raise columns.refusal(doubt, _text_remedy(rivals[0] if rivals else column))


def _example(column: str, others: Mapping[str, list[object]]) -> str:
    return f"{column} has {filled(others[column])[0]!r:.60}"


def _text_remedy(likeliest: str) -> str:
    return f"Name the transcript, as in {advice.options(text=likeliest)}, or give {advice.options(text=NONE)}"


def _other_times(columns: Columns, rows: Sequence[Cells]) -> dict[str, Times]:
    return {name: times for name, values in columns.other_columns(rows).items() if (times := times_in(values))}


def _go_together(earlier: Times, later: Times) -> bool:
    """Whether two columns could be starts and ends: each row's are in order, and the two mostly rise together."""
    pairs = [(first, last) for first, last in zip(earlier, later, strict=True) if None not in (first, last)]
    spans = [(first or 0, last or 0) for first, last in pairs]
    if not spans or any(first >= last for first, last in spans):
        return False
    agree = [(a[0] - b[0]) * (a[1] - b[1]) > 0 for a, b in combinations(spans[:50], 2) if a[0] != b[0]]
    return 4 * sum(agree) >= 3 * len(agree)


def check_lone_time(columns: Columns, rows: Sequence[Cells]) -> None:
    """Refuse a start with no end or duration, or an end with no start, if another column looks like what is missing."""
    roles = columns.roles
    found, missing = ("start", "end") if "start" in roles else ("end", "start")
    is_whole = missing in roles or (found == "start" and "duration" in roles)
    if found not in roles or is_whole or columns.is_settled(missing):
        return
    matched = times_in(columns.get(row, found) for row in rows)
    for name, times in _other_times(columns, rows).items() if matched else ():
        words, own = words_of(name), matched or ()
        comes_first, comes_last = _go_together(times, own), _go_together(own, times)
        is_named = words & (_START_WORDS | _END_WORDS | _LENGTH_WORDS | _UNIT_WORDS)
        if found == "end" and words & _LENGTH_WORDS:
            continue
        if is_named or (comes_last if found == "start" else comes_first):
            if found == "start" and words & _LENGTH_WORDS:
                fix = advice.options(duration=name)
            elif found == "start" and comes_first:  # As with onset and offset.
                fix = advice.options(start=name, end=roles[found])
            else:
                fix = advice.options(**{missing: name})
            doubt = f"{roles[found]} is taken for the {found} and nothing for the {missing}, but {name} holds times too"
            raise columns.refusal(doubt, f"Give {fix}, or {advice.options(**{missing: NONE})} if there is no {missing}")


def _says_nothing_of_times(columns: Columns) -> bool:
    return not any(role in columns.roles or columns.is_settled(role) for role in ("start", "end"))


def unused_times(columns: Columns, rows: Sequence[Cells]) -> tuple[str, str] | None:
    """Two columns that look like a start and an end, in a table whose rows are taken for whole files."""
    if not _says_nothing_of_times(columns):
        return None
    times = _other_times(columns, rows)
    starts = [name for name in times if words_of(name) & _START_WORDS]
    ends = [name for name in times if words_of(name) & _END_WORDS]
    return next(((start, end) for start in starts for end in ends if _go_together(times[start], times[end])), None)


def _pieces_remedy(times: tuple[str, str] | None) -> str:
    start, end = times or ("COLUMN", "COLUMN")
    return f"If the rows are pieces, name their times, as in {advice.options(start=start, end=end)}"


class SharedFiles:
    """Refuses rows that would each get all of one file, since they are most likely pieces of it."""

    def __init__(self) -> None:
        self._files, self._rows = Seen(), Seen()

    def check(self, columns: Columns, where: str, file: str, row: Cells, times: tuple[str, str] | None) -> None:
        """`times` are the table's `unused_times`. A row that is simply there twice is left to the check of keys."""
        if not _says_nothing_of_times(columns):
            return
        is_new_row = self._rows.add(f"{file} {columns.key(row) or row}")
        if not self._files.add(file) and is_new_row:
            remedy = f"{_pieces_remedy(times)}; if each is the whole file, give {advice.options(start=NONE)}"
            raise columns.refusal(f"{where} has the same audio as an earlier row, {file}, and no times", remedy)


def is_far(stated: float, actual: float) -> bool:
    """Beyond what rounding, to whole seconds too, and a codec's padding explain."""
    return abs(stated - actual) > max(0.5 if stated == int(stated) else 0.25, 0.05 * actual)


def wrong_duration(columns: Columns, stated: float, actual: float, may_be_pieces: bool = False) -> DataError:
    remedy = f"mend the row, or give {advice.options(duration=NONE)} if that column is not the length in seconds"
    if may_be_pieces and stated < actual:
        remedy += f". If the rows are pieces, give each an offset, or name it with {advice.options(start='COLUMN')}"
    return DataError(f"its {columns.roles['duration']} says {stated:g} s, but its audio lasts {actual:g} s; {remedy}")


def wrong_unused_times(times: tuple[str, str], stated: float, actual: float) -> DataError:
    doubt = f"its {times[0]} and {times[1]} are {stated:g} s apart, but it would get all {actual:g} s of its file"
    return DataError(f"{doubt}. {_pieces_remedy(times)}; if they are not, give {advice.options(start=NONE)}")
