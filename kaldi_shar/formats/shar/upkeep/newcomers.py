"""Whether items may join a set: their keys must be new to it, and their values of the kinds that its fields hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.merge.field_change import as_stored
from kaldi_shar.formats.shar.merge.traits import TraitCheck, stored_traits, traits_of
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.removed_keys import RemovedKeys
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.source import peek_items
from kaldi_shar.support import advice


class Newcomers:
    """The checks against the set in a folder, as it is now. Where there is none, all items may join. It pickles."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.target = SharSource(layout.read_layout([folder])) if layout.list_shards(folder) else None
        self.removed = RemovedKeys.of(folder)
        self._traits = TraitCheck(folder, self._old_items)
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
            self._traits.check(item.key, field, traits_of(as_stored(value), value.manifest))

    def check_stored(self, item: Item) -> None:
        for field in item.fields:
            self._traits.check(item.key, field, stored_traits(item, field))

    def _old_items(self, field: str) -> Iterator[Item]:
        """Those that have the field, from the last shard back, since that is where a field that came late begins."""
        if (target := self.target) and field in target.layout.fields:
            for shard in reversed(range(len(target.layout.cuts))):
                yield from (item for item in peek_items(target.read_shard(shard, [field])) if field in item.fields)
