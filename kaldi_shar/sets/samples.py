"""Items as the dicts that users get."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from kaldi_shar.codecs.decoding import Decoder, decode_field
from kaldi_shar.codecs.record import Field, ValueRecord, place
from kaldi_shar.errors import KaldiSharError, UsageError, ValueTypeError
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.model.members import check_members, json_value, members_in
from kaldi_shar.sets.source import Fields, Source, good_items
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.random import Generator

KEY = "__key__"


Sample = dict[str, Any]  # What a value is depends on the field, so its user knows and we do not.


class Sampler(NamedTuple):
    """Makes the samples of items that were read with `fields`. With `member_names`, a tar's members keep theirs."""

    fields: Fields = None
    decoder: Decoder = decode_field
    member_names: bool = False

    def __call__(self, item: Item) -> Sample:
        sample: Sample = {KEY: item.key}
        if self.member_names:
            for member, record in members_in(item, self.fields).items():
                sample[member] = self.decoder(member, record)
            sample |= dict.fromkeys(item.absent)
        else:
            check_members(item)
            for field in item.names() if self.fields is None else self.fields:
                if found := item.value(field):
                    is_label = found.encoding == "text" and field in SUPERVISION_FIELDS
                    sample[field] = json_value(field, found, item.cut) if is_label else self.decoder(field, found)
        sample[KEY] = item.key
        return sample


def generator_for(sample: Mapping[str, object], purpose: str = "") -> Generator:
    """For a sample that has no place in an epoch. It follows from the key, so that a run can be repeated."""
    return np.random.default_rng(list(ascii((sample.get(KEY), purpose)).encode()))


def samples(source: Source, sampler: Sampler) -> Iterator[Sample]:
    """Under `p`, a sample with a damaged field is left out whole, and the count comes at the end."""
    for item in good_items(source.read(None, sampler.fields), source.skips):
        try:
            sample = sampler(item)
        except KaldiSharError as error:
            source.skips.add(error)
        else:
            yield sample
    source.skips.report()


def item_of_sample(key: str, sample: Mapping[str, object], origin: str) -> Item:
    """A user's values as an item. None is no value, and names such as `__url__` are not fields."""
    fields: dict[str, Field] = {}
    for field, value in sample.items():
        if not isinstance(field, str):
            raise ValueTypeError("a field's name is a str; convert it with str()").at(
                f"{place(origin, key)}, field {field}"
            )
        if value is not None and not (field.startswith("__") and field.endswith("__")):
            fields[field] = ValueRecord(key, value, origin)
    return Item(key, fields, origin=origin)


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


def field_list(fields: Iterable[str]) -> list[str]:
    """A user's `fields=`. One name alone would be taken letter by letter."""
    if isinstance(fields, str):
        raise ValueTypeError(f"fields is a list of names; write fields=[{fields!r}]")
    return list(fields)
