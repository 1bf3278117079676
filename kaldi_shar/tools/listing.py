"""One line for each item of a set: the work of shar-list."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain
from typing import cast

from kaldi_shar import formats
from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError
from kaldi_shar.model.item import cut_in
from kaldi_shar.model.manifests import SUPERVISIONS, Supervision
from kaldi_shar.sets.named_values import NameCheck, Row, evaluated, fields_for, getter, has
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import Source
from kaldi_shar.sets.views.expression import Expression, sort_order
from kaldi_shar.sets.views.filtering import Conditions, FilterCounts
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support.executor import Workers, ordered_map
from kaldi_shar.support.lazy import np
from kaldi_shar.tools.looking import chosen_items, specifier_for

_Line = tuple[bytes, list[object]]  # With its values to sort by.
_CALL = re.compile(r"(len|contains|matches|wer|cer|field)\(")
_BREAKS = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]")
_ESCAPES = {"\t": "\\t", "\n": "\\n", "\r": "\\r"}


def on_one_line(text: str) -> str:
    if text.isprintable():
        return text
    return _BREAKS.sub(lambda found: _ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}", text)


def _cell(value: object) -> str:
    if isinstance(value, str):
        return on_one_line(value.replace("\\", "\\\\"))
    return "" if value is None else on_one_line(jsontext.dumps(value).decode())


class _Listing:
    """Which items to list, and how. It pickles."""

    def __init__(self, where: Sequence[str], columns: Sequence[str], as_json: bool, sort: Sequence[str]) -> None:
        self.conditions = Conditions(where)
        orders = [sort_order(text, "--sort") for text in sort]
        self.sort = [Expression(text, getter, has, "--sort") for text, _ in orders]
        self.signs = [-1 if is_descending else 1 for _, is_descending in orders]
        self._calls = {one: Expression(one, getter, has, "--fields") for one in columns if _CALL.match(one)}
        expressions = [*self.sort, *self._calls.values()]
        plain = [column for column in columns if column not in self._calls]
        self.names = [*self.conditions.names, *plain, *(name for one in expressions for name in one.names)]
        self.tested = [*self.conditions.tested, *(name for one in expressions for name in one.tested)]
        self._columns = columns
        self._as_json = as_json

    @cached_property
    def _getters(self) -> dict[str, Callable[[Row], object]]:
        """Made where they are used, since an expression's function does not pickle."""
        return {one: self._calls[one].value if one in self._calls else getter(one) for one in self._columns}

    def _tsv_line(self, row: Row) -> bytes:
        cells = [_cell(get(row)) for get in self._getters.values()]
        return key_bytes("\t".join([on_one_line(row.item.key), *cells]) + "\n")

    def _json_line(self, row: Row) -> bytes:
        values = {column: get(row) for column, get in self._getters.items()}
        return jsontext.dumps({"key": row.item.key, **values}) + b"\n"

    def lines(self, source: Source, check: NameCheck, totals: FilterCounts) -> Generator[_Line, None, None]:
        line_of = self._json_line if self._as_json else self._tsv_line

        def listed(row: Row) -> _Line:
            return line_of(row), [expression.value(row) for expression in self.sort]

        selected = self.conditions.select(source, fields_for(source, self.names, self.tested), check, totals, listed)
        return (line for _, line in selected)

    def of_piece(self, piece: Source) -> tuple[list[_Line], FilterCounts, int]:
        """The lines, and the counts of items and of faults. The names have been checked against the whole set."""
        totals = FilterCounts()
        listed = list(self.lines(piece, NameCheck(piece, ()), totals))
        return listed if self.sort else [(b"".join(line for line, _ in listed), [])], totals, piece.skips.count

    def in_parallel(
        self, source: Source, pieces: Sequence[Source], totals: FilterCounts
    ) -> Generator[_Line, None, None]:
        with closing(ordered_map(self.of_piece, pieces, Workers())) as results:
            for listed, counts, skipped in results:
                totals.add(counts)
                source.skips.count += skipped
                yield from listed


def _sorted(listed: Iterable[_Line], signs: Sequence[int]) -> Iterator[bytes]:
    """Only the values are held. The lines wait on the disk, and equal ones keep their order."""
    from kaldi_shar.sets.views.ordering import ranks_of

    waiting, columns = RowStore(), [list[object]() for _ in signs]
    for line, values in listed:
        waiting.add(line)
        for column, value in zip(columns, values, strict=True):
            column.append(value)
    ranks = [sign * ranks_of(column) for sign, column in zip(signs, columns, strict=True)]
    return map(waiting.__getitem__, np.lexsort(ranks[::-1]).tolist())


def lines(
    name: str, where: Sequence[str], columns: Sequence[str], as_json: bool, header: bool, sort: Sequence[str]
) -> Generator[bytes, None, None]:
    """`name` is an rspecifier, a folder or a file. The key always comes first."""
    columns = [column for column in dict.fromkeys(columns) if column != "key"]
    spec, totals = specifier_for(name, where), FilterCounts()
    # Where the filter is the only view, it is applied here, so that one reading both chooses and prints.
    only_filters = not spec.sorted and spec.given.keys() <= {"where"}
    listing = _Listing(spec.where if only_filters else (), columns, as_json, sort)
    with chosen_items(spec._replace(where=()) if only_filters else spec) as source:
        check = NameCheck(source, listing.names, listing.tested)
        check.look_ahead(fields_for(source, listing.names, listing.tested))
        if header:
            yield key_bytes("\t".join(["key", *columns]) + "\n")
        pieces = formats.pieces_of(spec, source) or []
        listed = listing.in_parallel(source, pieces, totals) if pieces[1:] else listing.lines(source, check, totals)
        with closing(listed):
            yield from _sorted(listed, listing.signs) if sort else (line for line, _ in listed)
        listing.conditions.report(totals)


def reference_lines(name: str, where: Sequence[str], form: str, header: bool) -> Generator[bytes, None, None]:
    """The supervisions as RTTM, STM or CTM."""
    from kaldi_shar.formats.annotations import references
    from kaldi_shar.sets.views.timed import Timed

    def lines_of(row: Row) -> list[references.ReferenceLine]:
        cut = cut_in(row.item)
        supervisions = cast("list[Supervision] | None", getter(SUPERVISIONS)(row)) or []
        if not all(one["duration"] for one in supervisions):
            raise DataError("it has no length, and so no times to list; add its audio")
        return references.lines_of(cut | {"supervisions": supervisions}, str(getter("recording_id")(row)), form, header)

    with chosen_items(specifier_for(name, where)) as chosen:
        source = Timed(chosen)
        rows = evaluated(source, () if source.seekable else None, NameCheck(source, ()), lines_of)
        ordered = references.in_order(line for _, _, found in rows for line in found)
        if (first := next(ordered, None)) is None and not where:
            raise DataError(f"{source.name} has no supervisions to list; give it some with annotations=")
        yield from chain([first] if first else [], ordered)
