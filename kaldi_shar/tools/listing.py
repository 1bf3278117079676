"""One line for each item of a set: the work of shar-list."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError
from kaldi_shar.model.item import cut_in
from kaldi_shar.model.manifests import SUPERVISIONS, Supervision
from kaldi_shar.sets.named_values import NameCheck, Row, getter, has
from kaldi_shar.sets.queries import Conditions, ValueQuery
from kaldi_shar.sets.row_runs import evaluated
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import ValueList
from kaldi_shar.sets.views.expression import Expression, is_call, sort_order
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.lazy import np
from kaldi_shar.tools.looking import chosen_items, specifier_for

_Listed = tuple[list[bytes], list[ValueList]]  # Lines without their ends, and the values to sort them by.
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


def _tsv_lines(columns: Sequence[ValueList]) -> list[bytes]:
    keys, *others = columns
    texts = cast(Sequence[str], keys)
    if not "".join(texts).isprintable():
        texts = list(map(on_one_line, texts))
    if others:
        texts = list(map("\t".join, zip(texts, *(map(_cell, column) for column in others), strict=True)))
    return key_bytes("\n".join(texts)).split(b"\n") if texts else []


def _json_lines(names: Sequence[str], columns: Sequence[ValueList]) -> list[bytes]:
    return [jsontext.dumps(dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def _listed(names: Sequence[str], as_json: bool, columns: list[ValueList]) -> _Listed:
    """The columns of the `names` are printed, and any others are to sort by."""
    shown, to_sort_by = columns[: len(names)], columns[len(names) :]
    found = _json_lines(names, shown) if as_json else _tsv_lines(shown)
    return found if to_sort_by or not found else [b"\n".join(found)], to_sort_by


def _sorted(runs: Iterable[_Listed], signs: Sequence[int]) -> Iterator[bytes]:
    """Only the values are held. The lines wait on the disk, and equal ones keep their order."""
    from kaldi_shar.sets.views.ordering import ranks_of

    waiting, columns = RowStore(), [list[object]() for _ in signs]
    for found, to_sort_by in runs:
        for line in found:
            waiting.add(line)
        for column, values in zip(columns, to_sort_by, strict=True):
            column.extend(values)
    ranks = [sign * ranks_of(column) for sign, column in zip(signs, columns, strict=True)]
    return map(waiting.__getitem__, np.lexsort(ranks[::-1]).tolist())


def lines(
    name: str, where: Sequence[str], columns: Sequence[str], as_json: bool, header: bool, sort: Sequence[str]
) -> Generator[bytes, None, None]:
    """`name` is an rspecifier, a folder or a file. The key always comes first. A result may have several lines."""
    columns, spec = list(dict.fromkeys(["key", *columns])), specifier_for(name, where)
    # Where the filter is the only view, it is applied here, so that one reading both chooses and prints.
    only_filters = not spec.sorted and spec.given.keys() <= {"where"}
    conditions, orders = Conditions(spec.where if only_filters else ()), [sort_order(text, "--sort") for text in sort]
    wanted: list[str | Expression] = [
        *(Expression(one, getter, has, "--fields") if is_call(one) else one for one in columns),
        *(Expression(text, getter, has, "--sort") for text, _ in orders),
    ]
    names = [*conditions.names, *(name for one in wanted for name in ([one] if isinstance(one, str) else one.names))]
    tested = [*conditions.tested, *(name for one in wanted if isinstance(one, Expression) for name in one.tested)]
    with chosen_items(spec._replace(where=()) if only_filters else spec) as source:
        check = NameCheck(source, names, tested)
        check.look_ahead()
        if header:
            yield key_bytes("\t".join(columns) + "\n")
        query = ValueQuery(conditions, wanted, partial(_listed, columns, as_json))
        with closing(query.run(source, check, Workers())) as answers:
            runs, signs = (run for _, run in answers), [-1 if is_descending else 1 for _, is_descending in orders]
            for line in _sorted(runs, signs) if sort else (line for found, _ in runs for line in found):
                yield line + b"\n"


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
        ordered = references.in_order(line for _, found in rows for line in found)
        if (first := next(ordered, None)) is None and not where:
            raise DataError(f"{source.name} has no supervisions to list; give it some with annotations=")
        yield from chain([first] if first else [], ordered)
