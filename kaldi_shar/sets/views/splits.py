"""A folder that holds several splits, such as train and test. They are read together, but never mixed unasked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from kaldi_shar.codecs.record import ValueRecord
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.named_values import Row, getter, has
from kaldi_shar.sets.source import SPLIT, Fields, Source
from kaldi_shar.sets.views.base import Mapped
from kaldi_shar.sets.views.chain import Chain
from kaldi_shar.sets.views.expression import Expression
from kaldi_shar.support.lazy import lazy_module

difflib = lazy_module("difflib")

_OTHER = f"{SPLIT}_column"  # For a column of that name which says something else than the folder.


def check_names(where: Sequence[str], splits: Sequence[str], meant: Callable[[str], str | None]) -> None:
    """Refuse a near miss of a split's name, with which `split != 'dev'` would leave out nothing.

    `meant` gives the split that another word stands for.
    """
    for expression in (Expression(text, getter, has) for text in where):
        for word in expression.compared_with(SPLIT):
            near = [name for name in splits if name in (meant(word.lower()), word.lower())]
            near += difflib.get_close_matches(word, splits, 1, cutoff=0.75)
            if near and word not in splits:
                raise UsageError(f"there is no split {word!r}; write {near[0]!r}, or another of {', '.join(splits)}")


def may_pass(split: str | None, where: Sequence[str]) -> bool:
    """False if an expression about the split alone rules it out, so that it need not be opened."""
    row = Row(Item("", {} if split is None else {SPLIT: ValueRecord("", split, "")}))
    expressions = [Expression(text, getter, has) for text in where]
    try:
        return all(one.value(row) for one in expressions if {*one.names, *one.tested} == {SPLIT})
    except KaldiSharError:
        return True  # The filter says what is wrong.


def shared_key(parts: Collection[Source]) -> str | None:
    """The first key that two of the splits have."""
    seen = Seen()
    keys = (key for part in parts for key in part.keys()) if len(parts) > 1 else ()  # noqa: SIM118
    return next((key for key in keys if key is not None and not seen.add(key)), None)


def joined(name: str, parts: Mapping[str | None, Source], splits: Sequence[str]) -> Source:
    """The parts that were opened, of a folder with these `splits`, as one source. They must have no `shared_key`."""
    source = Chain(name, [_InSplit(part, split) for split, part in parts.items()], unique=False)
    source.mixed_splits = splits
    return source


class _InSplit(Mapped):
    def __init__(self, whole: Source, split: str | None) -> None:
        super().__init__(whole)
        self._split, schema = split, whole.schema or {}
        self._moves = SPLIT in schema and split is not None and self._has_other_values()
        self.schema = {**schema, SPLIT: "json", **({_OTHER: "json"} if self._moves else {})}

    def _has_other_values(self) -> bool:
        items = (item for _, item in self.whole.read(None, [SPLIT]) if isinstance(item, Item))
        return any(Row(item).value(SPLIT) not in (None, self._split) for item in items)

    def needed(self, fields: Fields) -> Fields:
        return [*fields, SPLIT] if self._moves and fields and _OTHER in fields else fields

    def change(self, item: Item, fields: Fields) -> Item:
        if self._split is None:
            return item
        records = dict(item.fields)
        own = records.pop(SPLIT, None)
        if own and self._moves and (fields is None or _OTHER in fields):
            records[_OTHER] = own
        if fields is None or SPLIT in fields:
            records[SPLIT] = ValueRecord(item.key, self._split, item.origin)
        return item._replace(fields=records)
