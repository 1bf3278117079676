"""What the tools that describe a set have in common: opening any set or table, and printing a table of facts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count

from kaldi_shar import formats
from kaldi_shar.codecs.guess import UNKNOWN
from kaldi_shar.codecs.record import DEFERRED, Record, StoredRecord
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.model import manifests
from kaldi_shar.model.item import Item
from kaldi_shar.model.members import members_in
from kaldi_shar.sets.samples import check_fields
from kaldi_shar.sets.source import Fields, Reading, Source
from kaldi_shar.sets.views.filtering import having
from kaldi_shar.sets.views.operations import number_in
from kaldi_shar.specifier import Specifier, parse_rspecifier, with_options

MOST_COLUMNS, FEW_VALUES = 100, 8  # Those that are described, and the values of one that are each counted.
ONLY_FIELD = "value"  # What the one field of an ark or an scp is called.


@contextmanager
def looking_at(name: str) -> Iterator[tuple[Specifier, Source, Fields]]:
    """`name` is an rspecifier, a folder or a file. The fields are the one that `field=` names, or None for all."""
    spec = parse_rspecifier(formats.rspecifier_for(name))
    source = formats.open_source(spec, Reading(field_name=spec.field or ONLY_FIELD))
    try:
        fields = [spec.field] if spec.field else None
        check_fields(source, fields)
        yield spec, source, fields
        source.skips.report()
    finally:
        source.close()


def specifier_for(name: str, where: Sequence[str]) -> Specifier:
    return with_options(parse_rspecifier(formats.rspecifier_for(name)), [("where", text) for text in where])


@contextmanager
def chosen_items(spec: Specifier) -> Iterator[Source]:
    """The set with its views. With `field=`, only the items that have that field."""
    with closing(formats.open_source(spec)) as source:
        yield having(source, spec.field) if spec.field else source
        source.skips.report()


def records_of(item: Item, fields: Fields, whole: bool) -> dict[str, Record]:
    """A tar's members, or else the stored fields and the values in the cut.

    With `whole`, a payload is not narrowed to the cut's part.
    """
    if members := members_in(item, fields) if any(record.member for record in item.fields.values()) else {}:
        return {name: _framed(record) if record.encoding == "kaldi" else record for name, record in members.items()}
    in_cut = (*manifests.SUPERVISION_FIELDS, *item.cut.get("custom", ())) if item.cut else ()
    records = {}
    for field in dict.fromkeys((*item.fields, *(fields or in_cut))):
        record = item.fields.get(field)
        if record is None or record.encoding == DEFERRED or not whole:
            record = item.value(field)
        if record:
            records[field] = _framed(record) if record.suffix and record.encoding == "kaldi" else record
    return records


def _framed(member: StoredRecord) -> Record:
    try:
        return StoredRecord(member.key, *UNKNOWN.frame_member(".kaldi", member.data), member.origin)
    except KaldiSharError as error:
        raise error.at(member.place) from None


def aligned(rows: list[list[str]], sides: str) -> Iterator[str]:
    """The lines of a table. `sides` has < or > for each column. Control characters never reach the terminal."""
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()


def quantity_in(value: object) -> float | None:
    """A number that is worth a range or a histogram. Neither a truth value nor an id such as 007 is one."""
    is_id = isinstance(value, str) and value.isdigit() and len(value) > 1 and value.startswith("0")
    return None if is_id or isinstance(value, bool) else number_in(value)


def round_edges(low: int, high: int, most: int) -> range:
    """Those of up to `most` bins of a round width. Each bin holds its lower edge and not its upper one."""
    widths = (step * 10**power for power in count() for step in (1, 2, 5))
    width = next(width for width in widths if high // width - low // width < most)
    return range(low // width * width, (high // width + 2) * width, width)
