"""An item of a set: what every format gives when it is read, and takes when it is written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kaldi_shar.codecs.record import DEFERRED, VALUE, Encoded, Record, Timing, place
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS, Manifest


class Item(NamedTuple):
    """A key with its fields, which stay unread until someone asks for a `value`.

    Attributes:
        fields: What is stored beside the cut, such as audio, arrays and JSON values.
        cut: Times, supervisions and metadata as a line of Lhotse's cuts, where the format has them.
        manifests: For payloads in a Shar shard, their own manifests. These win over the cut's line, and such a
            payload may reach beyond the cut.
        origin: The file that lists the item, for messages.
        by_member: Whether the fields have the names of tar members, such as `wav`, and not the common ones.
        absent: The fields of joined sources that lack this key.
    """

    key: str
    fields: dict[str, Record]
    cut: Manifest | None = None
    manifests: Mapping[str, Manifest] = {}
    origin: str = ""
    by_member: bool = False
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
                return None if value is None else Record(self.key, VALUE, value, self.origin)
            if record.encoding == DEFERRED:
                return record.data()  # type: ignore[no-any-return]
            if self.cut is not None and field in self.manifests:
                return slicing.from_shard(self.cut, field, self.manifests[field], record)
            return record
        except manifests.MALFORMED as error:
            raise manifests.explained(error, self.place) from None

    def has(self, field: str) -> bool:
        return field in self.fields or self.value(field) is not None

    def manifest(self, field: str) -> Manifest | None:
        """What is known of a field's audio or array without reading it."""
        found = self.manifests.get(field) or (self.cut and manifests.entry(self.cut, field))
        return found if manifests.type_of(found) else None

    def timing(self, field: str) -> Timing | None:
        """The frame shift and rate of a field that runs along time."""
        manifest = self.manifests.get(field) or self.manifest(field) or {}
        shift, rate = manifest.get("frame_shift"), manifest.get("sampling_rate")
        if not isinstance(shift, float) or not shift > 0 or manifest.get("temporal_dim"):
            return None
        feature_type = manifest.get("type") if manifest.get("type") in manifests.COMPUTED_TYPES else None
        return Timing(shift, rate if isinstance(rate, int) and rate > 0 else None, feature_type=feature_type)

    def line(self) -> Manifest:
        """A copy of the cut that lists the fields stored beside it, and that may be edited."""
        with manifests.checking(self.place):
            line = manifests.editable(self.cut or manifests.new_cut(self.key))
            timing.drop_stale_mark(line)
            for field, record in self.fields.items():
                if field in self.manifests:
                    manifests.set_entry(line, field, self.manifests[field])
                elif record.is_json:
                    manifests.set_entry(line, field, record.data)
            return line


def _from_cut(cut: Manifest, field: str) -> Any:
    if field != SUPERVISIONS:
        return manifests.own_value(cut, field)
    cut = manifests.editable(cut)
    timing.unclip(cut)
    return cut[SUPERVISIONS]


class EncodedItem(NamedTuple):
    """An item that is ready to be written: each field's payload, and the line that describes them."""

    key: str
    fields: Mapping[str, Encoded]
    cut: Manifest | None = None
