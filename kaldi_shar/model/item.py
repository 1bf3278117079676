"""An item of a set: what every format gives when it is read, and takes when it is written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

from kaldi_shar.codecs.record import (
    DEFERRED,
    VALUE,
    Encoded,
    Field,
    Manifest,
    Record,
    StoredRecord,
    Timing,
    ValueRecord,
    place,
)
from kaldi_shar.errors import KaldiSharError, located
from kaldi_shar.model import manifests
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS, CutLine
from kaldi_shar.support.lazy import lazy_module

if TYPE_CHECKING:
    from kaldi_shar.model import cut as cuts
    from kaldi_shar.model import slicing
else:  # The items of a Kaldi table have no cuts.
    cuts, slicing = lazy_module("kaldi_shar.model.cut"), lazy_module("kaldi_shar.model.slicing")


class Item(NamedTuple):
    """A key with its fields, which stay unread until someone asks for a `value`.

    Attributes:
        fields: What is stored beside the cut, such as audio, arrays and JSON values. They have the same names in
            every format: `recording`, `features`, `text` and so on.
        cut: Times, supervisions and metadata as a line of Lhotse's cuts, where the format has them.
        manifests: For payloads in a Shar shard, their own manifests. These win over the cut's line, and such a
            payload may reach beyond the cut.
        origin: The file that lists the item, for messages.
        absent: The members of joined tars that lack this key.
    """

    key: str
    fields: dict[str, Field]
    cut: CutLine | None = None
    manifests: Mapping[str, Manifest] = {}
    origin: str = ""
    absent: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        origin = self.origin or next((record.origin for record in self.fields.values()), "")
        return place(origin, self.key).removeprefix(", ")

    def names(self) -> list[str]:
        """The fields that a sample has unless others are asked for. Some may have no value."""
        return list(self.fields if self.cut is None else dict.fromkeys((*self.fields, *SUPERVISION_FIELDS)))

    def value(self, field: str) -> Record | None:
        """Exactly this item's value of a field, left undecoded where it can be. None if it has none."""
        record = self.fields.get(field)
        try:
            if record is None:
                value = None if self.cut is None else _from_cut(self.cut, field)
                return None if value is None else ValueRecord(self.key, value, self.origin)
            if record.encoding == DEFERRED:
                return record.load()
            if self.cut is not None and field in self.manifests and record.encoding != VALUE:
                return slicing.from_shard(self.cut, field, self.manifests[field], record)
            return record
        except KaldiSharError as error:
            raise error.at(self.place) from None

    def payload(self, field: str) -> Record:
        """The `value` of one of the item's `fields`, which always has one."""
        return cast(Record, self.value(field))

    def has(self, field: str) -> bool:
        return field in self.fields or self.value(field) is not None

    def manifest(self, field: str) -> Manifest | None:
        """What is known of a field's audio or array without reading it."""
        return self.manifests.get(field) or (manifests.manifest_in(self.cut, field) if self.cut else None)

    def timing(self, field: str) -> Timing | None:
        """The frame shift and rate of a field that runs along time."""
        manifest = self.manifest(field)
        if not manifest or "frame_shift" not in manifest or manifest.get("temporal_dim"):
            return None
        feature_type = manifest.get("type") if manifest.get("type") in manifests.COMPUTED_TYPES else None
        return Timing(manifest["frame_shift"], manifest.get("sampling_rate"), feature_type=feature_type)

    def line(self) -> CutLine:
        """A copy of the cut that lists the fields stored beside it, and that may be edited."""
        line = manifests.editable(self.cut or manifests.new_cut(self.key))
        for field, record in self.fields.items():
            if field in self.manifests:
                manifests.set_entry(line, field, self.manifests[field])
            elif record.encoding == VALUE and record.is_json:
                if field in manifests.MAIN_FIELDS or manifests.type_of(record.data):
                    with located(self.place):
                        cuts.checked_manifest(record.data, field)
                manifests.set_entry(line, field, record.data)
        return line


def cut_in(item: Item | EncodedItem) -> CutLine:
    """The item's cut, or an empty one if its format has none."""
    return item.cut or manifests.new_cut(item.key)


def shard_record(item: Item, field: str) -> StoredRecord:
    """The whole payload of a field that has a manifest of its own, as it lies in its Shar shard."""
    return cast(StoredRecord, item.fields[field])


def _from_cut(cut: CutLine, field: str) -> object:
    return manifests.editable(cut)[SUPERVISIONS] if field == SUPERVISIONS else manifests.own_value(cut, field)


class EncodedItem(NamedTuple):
    """An item that is ready to be written: each field's payload, and the line that describes them.

    `notes` is whatever else a sink's encoder hands to its part writer, such as the item's row in a manifest.
    """

    key: str
    fields: Mapping[str, Encoded]
    cut: CutLine | None = None
    notes: object = None

    def portable(self) -> EncodedItem:
        """With its payloads as plain bytes, which pickle."""
        return self._replace(fields={name: one._replace(parts=(one.joined(),)) for name, one in self.fields.items()})
