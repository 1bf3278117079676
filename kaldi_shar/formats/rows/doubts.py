"""Checks of the columns that were taken for the transcript and the times against the data.

A heading can mislead, so what was matched must also fit the values. Where it does not, the table is refused with its
columns and the option that settles the matter. What an option has settled is never doubted, a duration aside.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise, product

from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.columns import NONE, Cells, Columns, is_usual
from kaldi_shar.formats.rows.looks import filled, look_of, plain_name, repeats_more, words_of
from kaldi_shar.formats.rows.time_cells import times_in
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.support import advice

Times = Sequence[float | None]
UnusedTimes = Mapping[str, str]  # The column that could be the start, and that of the end or the duration.

# These words only raise a doubt. No column gets a role by them.
_START_WORDS = {"start", "begin", "beg", "onset", "offset", "t0", "tmin", "xmin"}
_END_WORDS = {"end", "stop", "finish", "offset", "until", "t1", "tmax", "xmax"}
_LENGTH_WORDS = {"duration", "dur", "length", "len"}
_SHORT_WORDS = {"from": "start", "in": "start", "to": "end", "out": "end"}  # Only where little else is in the heading.
_UNIT_WORDS = {"time", "sec", "secs", "seconds", "ms"}
_TEXT_WORDS = {"text", "txt", "transcript", "transcripts", "transcription", "sentence", "utterance"}


def check_transcript(columns: Columns, rows: Sequence[Cells], has_header: bool = True) -> None:
    """Refuse a transcript that does not look like one, and a table with none where a column plainly may be it."""
    if columns.is_settled("text"):
        return
    others = columns.other_columns(rows)
    looks = {name: look_of(values) for name, values in others.items()}
    rivals = [name for name in others if looks[name] == "sentences"]
    rivals.sort(key=lambda name: -sum(len(str(value)) for value in filled(others[name])))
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


def _time_words(column: str) -> set[str]:
    """The words of a heading, with "start" or "end" added for one such as `From` or `t_out`."""
    words = words_of(column)
    telling = words - _UNIT_WORDS - {"t", "s"}
    return words | {_SHORT_WORDS.get(word, word) for word in telling if len(telling) == 1}


def _spans(earlier: Times, later: Times) -> list[tuple[float, float]]:
    """The rows of two columns as starts and ends, or none unless nearly all are in that order."""
    pairs = zip(earlier, later, strict=True)
    spans = [(first, last) for first, last in pairs if first is not None and last is not None]
    return spans if 10 * sum(first < last for first, last in spans) >= 9 * len(spans) else []


def _rise_together(spans: Sequence[tuple[float, float]]) -> bool:
    """Whether a later start mostly comes with a later end, as it does for times and not for scores."""
    agree = [(a[0] - b[0]) * (a[1] - b[1]) > 0 for a, b in combinations(spans[:50], 2) if a[0] != b[0]]
    return bool(spans) and 4 * sum(agree) >= 3 * len(agree)


def check_offset(columns: Columns, rows: Sequence[Cells]) -> None:
    """Refuse to start at a column `offset` beside another start. After an onset, it is the end."""
    if plain_name(columns.roles.get("start", "")) != "offset" or columns.is_settled("start"):
        return
    for name in _other_times(columns, rows):
        if is_usual(name, "start") or "onset" in words_of(name):
            times = {"start": name} if "end" in columns.roles else {"start": name, "end": columns.roles["start"]}
            remedy = f"Give {advice.options(**times)}, or {advice.options(start=columns.roles['start'])}"
            raise columns.refusal(f"both {columns.roles['start']} and {name} could be the start", remedy)


def check_lone_time(columns: Columns, rows: Sequence[Cells]) -> None:
    """Refuse a start with no end or duration, or an end with no start, if another column looks like what is missing."""
    roles = columns.roles
    found, missing = ("start", "end") if "start" in roles else ("end", "start")
    is_whole = missing in roles or (found == "start" and "duration" in roles)
    if found not in roles or is_whole or columns.is_settled(missing):
        return
    own = times_in(columns.get(row, found) for row in rows) or []
    for name, times in _other_times(columns, rows).items() if own else ():
        words, spans = _time_words(name), _spans(own, times) if found == "start" else _spans(times, own)
        if words & _LENGTH_WORDS:
            fix = advice.options(duration=name) if found == "start" else ""
        else:
            is_time = words & (_START_WORDS | _END_WORDS | _UNIT_WORDS) or _rise_together(spans)
            fix = advice.options(**{missing: name}) if is_time else ""
        if fix:
            doubt = f"{roles[found]} is taken for the {found} and nothing for the {missing}, but {name} holds times too"
            raise columns.refusal(doubt, f"Give {fix}, or {advice.options(**{missing: NONE})} if there is no {missing}")


def _says_nothing_of_times(columns: Columns) -> bool:
    return not any(role in columns.roles or columns.is_settled(role) for role in ("start", "end"))


def unused_times(columns: Columns, rows: Sequence[Cells], has_header: bool) -> UnusedTimes | None:
    """Columns that look like the times of pieces, in a table whose rows are taken for whole files."""
    if not _says_nothing_of_times(columns):
        return None
    times = _other_times(columns, rows)
    starts = [name for name in times if _time_words(name) & _START_WORDS]
    pairs = list(product(starts, [name for name in times if _time_words(name) & _END_WORDS]))
    if not has_header:  # Neighbours with fractions, since ids and counts are in order as well.
        written = {name for name in times if any(set(str(row.get(name))) & set(".,:") for row in rows)}
        pairs = [(start, end) for start, end in pairwise(columns.fields) if {start, end} <= written]
    for start, end in pairs:
        if _spans(times[start], times[end]):
            return {"start": start, "end": end}
    lengths = [name for name in times if words_of(name) & _LENGTH_WORDS]
    return {"start": starts[0], "duration": lengths[0]} if starts and lengths else None


def _pieces_remedy(times: UnusedTimes | None) -> str:
    named = advice.options(**times or {"start": "COLUMN", "end": "COLUMN"})
    return f"If the rows are pieces, name their times, as in {named}"


def check_row_is_whole(columns: Columns, row: Cells) -> None:
    """For a row of a sheet that ends before its transcript: refuse it if that seems to have slipped to the left."""
    if row and look_of([last := list(row.values())[-1]]) == "sentences":
        raise DataError(f"it has no cell for {columns.roles['text']}, and ends in {last!r:.60}; add the missing cell")


class SharedFiles:
    """Refuses rows that would each get all of one file, since they are most likely pieces of it."""

    def __init__(self) -> None:
        self._files, self._rows = Seen(), Seen()

    def check(self, columns: Columns, where: str, file: str, row: Cells, times: UnusedTimes | None) -> None:
        """`times` are the table's `unused_times`. A row that is simply there twice is left to the check of keys."""
        if not _says_nothing_of_times(columns):
            return
        is_new_row = self._rows.add(f"{file} {columns.get(row, 'key') or columns.get(row, 'text') or row}")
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


def wrong_unused_times(times: UnusedTimes, stated: float, actual: float) -> DataError:
    doubt = (
        f"by its {' and '.join(times.values())} it lasts {stated:g} s, but it would get all {actual:g} s of its file"
    )
    return DataError(f"{doubt}. {_pieces_remedy(times)}; if they are not, give {advice.options(start=NONE)}")
