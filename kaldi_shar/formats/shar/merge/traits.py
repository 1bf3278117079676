"""What the values of one field have in common, and the check that new values are like those that stay."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.record import Manifest, Record
from kaldi_shar.errors import UsageError
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.item import Item, cut_in, shard_record
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.support import advice

Traits = dict[str, str]  # Such as the "type" and the "rate" of a value, in words.
_JSON_TYPES = {bool: "true or false", int: "numbers", float: "numbers", dict: "JSON objects"}


def type_in_words(record: Record) -> str:
    """A value's type, in words. Values of one field all have the same."""
    if record.is_json:
        return (
            "text" if isinstance(record.data, str) else "JSON lists" if isinstance(record.data, list) else "JSON values"
        )
    if record.encoding == "audio":
        return "audio"
    shape, dtype = ARRAY.describe(record)
    return f"{len(shape)}-dimensional arrays of {'floats' if 'f' in dtype else 'integers'}"


def is_per_frame(manifest: Manifest, cut: CutLine) -> bool:
    """Whether an array has about one row for each frame of its cut."""
    frames = cut["duration"] / manifest.get("frame_shift", timing.DEFAULT_SHIFT)
    return frames > 0 and abs((manifests.shape_of(manifest) or (0,))[0] - frames) <= timing.FRAME_SLACK + 1


def traits_of(record: Record, manifest: Manifest | None) -> Traits:
    if manifest is None:
        return {"type": _JSON_TYPES.get(type(record.data)) or type_in_words(record)}
    traits = {"type": type_in_words(record)}
    if record.encoding == "audio":
        rate, channels, _ = manifests.audio_info(manifest)
        return traits | {"rate": f"audio at {rate} Hz", "channels": f"audio with {channels} channel(s)"}
    return traits | array_traits(manifest, traits["type"])


def array_traits(manifest: Manifest, its_type: str) -> Traits:
    shape, traits = manifests.shape_of(manifest), {}
    if "frame_shift" in manifest:
        traits["shift"] = f"frames every {round(manifest['frame_shift'] * 2000) / 2:g} ms"
    if len(shape) > 1 and not manifest.get("temporal_dim"):
        traits["columns"] = f"arrays with {shape[-1]} columns"
    elif len(shape) == 1 and "frame_shift" not in manifest and "floats" in its_type:
        traits["size"] = f"vectors of size {shape[0]}"
    return traits


def stored_traits(item: Item, field: str) -> Traits:
    return traits_of(shard_record(item, field), item.manifests.get(field))


class TraitCheck:
    """`old_items` gives the items of the set `name` that keep a value of a field. It is read as little as will do."""

    def __init__(self, name: str, old_items: Callable[[str], Iterable[Item]]) -> None:
        self._name, self._old_items = name, old_items
        self._allowed: set[tuple[str, str, str]] = set()  # A field, a trait, and its words, or "" for any.

    def check(self, key: str, field: str, traits: Traits) -> None:
        for trait, words in traits.items():
            if self._allowed.isdisjoint([(field, trait, words), (field, trait, "")]):
                self._allowed.add((field, trait, self._judge(key, field, trait, words)))

    def _judge(self, key: str, field: str, trait: str, words: str) -> str:
        """Gives `words` if a value of the set is like that, or "" if they differ in this trait. Else it raises."""
        seen, count, all_per_frame = set(), 0, trait == "size"
        for item in self._old_items(field):
            seen.add(found := stored_traits(item, field).get(trait, ""))
            if found == words:
                return words
            if trait != "type" and (len(seen) > 1 or not found):
                return ""
            count += 1
            all_per_frame = all_per_frame and is_per_frame(item.manifests[field], cut_in(item))
        if all_per_frame or count < (2 if trait == "size" else 1):
            return ""
        raise UsageError(
            f"{self._name}: the field {field} holds {' and '.join(sorted(seen))}, and {key} would add {words} to it; "
            + _remedy(field, trait, min(seen))
        )


def _remedy(field: str, trait: str, old: str) -> str:
    if trait == "rate":
        return f"give {advice.options(resample=old.split()[-2])}"
    if old.endswith(" 1 channel(s)"):
        return f"give {advice.options(channel='mix')}"
    return f"compute it as the set's was, or {advice.leave_out(field)}"
