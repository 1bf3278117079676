"""Items as the dicts that users get."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kaldi_shar.codecs.decoding import Decoder
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.sets.source import Entries, Fields, Source, good_items
from kaldi_shar.support.skips import Skips

KEY = "__key__"


def sample_of(item: Item, fields: Fields, decoder: Decoder) -> dict[str, Any]:
    """`fields` are those that the item was read with."""
    sample: dict[str, Any] = {KEY: item.key}
    if item.by_member:
        for field, member in item.fields.items():
            sample[field] = decoder(field, member)
        for field in item.absent:
            sample[field] = None
    else:
        for field in item.names() if fields is None else fields:
            if record := item.value(field):
                sample[field] = decoder(field, record)
    sample[KEY] = item.key
    return sample


def samples(entries: Entries, fields: Fields, decoder: Decoder, skips: Skips) -> Iterator[dict[str, Any]]:
    """Under `p`, a sample with a damaged field is left out whole, and the count comes at the end."""
    for item in good_items(entries, skips):
        try:
            sample = sample_of(item, fields, decoder)
        except KaldiSharError as error:
            skips.add(error)
        else:
            yield sample
    skips.report()


def is_in_cuts(source: Source, field: str) -> bool:
    """Whether the line of any cut has a value of this name."""
    for _, item in source.read(None, ()):
        if not isinstance(item, Item):
            if not source.skips.permissive:
                raise item
        elif item.cut is None:
            return False
        elif item.has(field):
            return True
    return False


def check_fields(source: Source, fields: Fields) -> None:
    """Refuse a name that no item has, in a source that declares its fields."""
    if source.schema is None:
        return
    choices = [*source.schema, *SUPERVISION_FIELDS]
    for field in fields or ():
        if field not in (*choices, SUPERVISIONS) and not is_in_cuts(source, field):
            raise UsageError(f"{source.name} has no field {field}; choose from {', '.join(dict.fromkeys(choices))}")
