"""Whether items may join a set: their keys must be new to it, and their values of the kinds that its fields hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kaldi_shar.codecs.record import Manifest, Record
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.merge.field_change import as_stored, is_per_frame, type_in_words
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.model import manifests
from kaldi_shar.model.item import EncodedItem, Item, cut_in, shard_record
from kaldi_shar.sets.source import peek_items
from kaldi_shar.support import advice

Traits = dict[str, str]  # Such as the "type" and the "rate" of a value, in words.
_JSON_TYPES = {bool: "true or false", int: "numbers", float: "numbers", dict: "JSON objects"}


def _traits(record: Record, manifest: Manifest | None) -> Traits:
    if manifest is None:
        return {"type": _JSON_TYPES.get(type(record.data)) or type_in_words(record)}
    traits = {"type": type_in_words(record)}
    if record.encoding == "audio":
        rate, channels, _ = manifests.audio_info(manifest)
        return traits | {"rate": f"audio at {rate} Hz", "channels": f"audio with {channels} channel(s)"}
    shape = manifests.shape_of(manifest)
    if "frame_shift" in manifest:
        traits["shift"] = f"frames every {round(manifest['frame_shift'] * 2000) / 2:g} ms"
    if len(shape) > 1 and not manifest.get("temporal_dim"):
        traits["columns"] = f"arrays with {shape[-1]} columns"
    elif len(shape) == 1 and "frame_shift" not in manifest and "floats" in traits["type"]:
        traits["size"] = f"vectors of size {shape[0]}"
    return traits


def _stored_traits(item: Item, field: str) -> Traits:
    return _traits(shard_record(item, field), item.manifests.get(field))


class Newcomers:
    """The checks against the set in a folder, as it is now. Where there is none, all items may join. It pickles."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.target = SharSource(layout.read_layout([folder])) if layout.list_shards(folder) else None
        self.removed = RemovedKeys.of(folder)
        self._allowed: set[tuple[str, str, str]] = set()  # A field, a trait, and its words, or "" for any.
        if self.target:
            for field in self.target.layout.fields:
                self.target.check_paired(field)

    def is_new(self, key: str) -> bool:
        return key not in self.removed and not (self.target and self.target.position(key) is not None)

    def check_keys(self, keys: Iterable[str]) -> None:
        if (key := next((key for key in keys if not self.is_new(key)), None)) is not None:
            skip = advice.flag_or("--skip-existing", "shar-copy --append --skip-existing")
            self.removed.refuse([key], self.folder, f"pass over such keys with {skip}")
            raise UsageError(
                f"{self.folder} already has the key {key}; pass over such keys with {skip}, "
                f"or if these are other items, rename them with {advice.options(prefix='new-')}"
            )

    def check_encoded(self, item: EncodedItem) -> None:
        self.check_keys([item.key])
        for field, value in item.fields.items():
            self._check(item.key, field, _traits(as_stored(value), value.manifest))

    def check_stored(self, item: Item) -> None:
        for field in item.fields:
            self._check(item.key, field, _stored_traits(item, field))

    def _check(self, key: str, field: str, traits: Traits) -> None:
        for trait, words in traits.items():
            if self._allowed.isdisjoint([(field, trait, words), (field, trait, "")]):
                self._allowed.add((field, trait, self._judge(key, field, trait, words)))

    def _old_items(self, field: str) -> Iterator[Item]:
        """Those that have the field, from the last shard back, since that is where a field that came late begins."""
        if (target := self.target) and field in target.layout.fields:
            for shard in reversed(range(len(target.layout.cuts))):
                yield from (item for item in peek_items(target.read_shard(shard, [field])) if field in item.fields)

    def _judge(self, key: str, field: str, trait: str, words: str) -> str:
        """Gives `words` if a value of the set is like that, or "" if they differ in this trait. Else it raises."""
        seen, count, all_per_frame = set(), 0, trait == "size"
        for item in self._old_items(field):
            seen.add(found := _stored_traits(item, field).get(trait, ""))
            if found == words:
                return words
            if trait != "type" and (len(seen) > 1 or not found):
                return ""
            count += 1
            all_per_frame = all_per_frame and is_per_frame(item.manifests[field], cut_in(item))
        if all_per_frame or count < (2 if trait == "size" else 1):
            return ""
        raise UsageError(
            f"{self.folder}: the field {field} holds {' and '.join(sorted(seen))}, and {key} would add {words} to it; "
            + _remedy(field, trait, min(seen))
        )


def _remedy(field: str, trait: str, old: str) -> str:
    if trait == "rate":
        return f"give {advice.options(resample=old.split()[-2])}"
    if old.endswith(" 1 channel(s)"):
        return f"give {advice.options(channel='mix')}"
    return f"compute it as the set's was, or {advice.leave_out(field)}"
