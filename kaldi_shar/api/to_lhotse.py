"""Any set as a lazy CutSet of Lhotse's."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from kaldi_shar.api.opening import open_samples
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Encoded, Manifest, Timing
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.export import export
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.lhotse.through_lhotse import lhotse_cut
from kaldi_shar.sets.source import ITEM_FAULTS, Fields, Source, check_splits_apart, good_items
from kaldi_shar.support.lazy import import_extra

if TYPE_CHECKING:
    from lhotse import CutSet
    from lhotse.cut import Cut as LhotseCut


_CODECS = Codecs(audio="wav", keep=True)  # Files stay as they are. Samples become a wave, which is quickest to load.
_STORAGE_TYPES = {"npy": "memory_npy", "llc": "memory_lilcom"}


def to_lhotse(rspecifier: str, fields: Collection[str] | None = None) -> CutSet:
    """A lazy `lhotse.CutSet` over any set or view. It needs the `lhotse` extra.

    Each cut holds its audio and arrays in memory, still encoded, as those of `CutSet.from_shar` do. `fields` leaves
    the other payloads unread. The CutSet can be iterated again, pickled and forked.
    """
    lhotse = import_extra("lhotse", "lhotse", "to_lhotse")
    source, sampler = open_samples(rspecifier, fields, None, common_names=True)
    check_splits_apart(source)
    return lhotse.CutSet(_Cuts(source, sampler.fields))


class _Cuts:
    """What a lazy CutSet iterates."""

    def __init__(self, source: Source, fields: Fields) -> None:
        self._source, self._fields = source, fields

    def __iter__(self) -> Iterator[LhotseCut]:
        skips = self._source.skips
        for item in good_items(self._source.read(None, self._fields), skips):
            try:
                cut = _cut_of(item)
            except ITEM_FAULTS as fault:
                skips.add(fault.at(item.place))
            else:
                yield cut
        skips.report()

    def __len__(self) -> int:
        if not self._source.seekable:
            raise TypeError(f"{self._source.name} is a stream, so its length is not known")
        return self._source.count()


def _cut_of(item: Item) -> object:
    exported = export(with_cut(item, Timing()), _CODECS)
    line = cut_in(exported)
    for field, encoded in exported.fields.items():
        if encoded.manifest:
            manifests.set_entry(line, field, _in_memory(encoded.manifest, encoded))
    return lhotse_cut(line, "to_lhotse")


def _in_memory(manifest: Manifest, encoded: Encoded) -> Manifest:
    """The manifest with the payload in it."""
    if manifests.type_of(manifest) == "temporal":
        return manifest | {"array": _in_memory(manifest["array"], encoded)}
    data = encoded.joined()
    if manifests.type_of(manifest) == "recording":
        return manifest | {"sources": [manifest["sources"][0] | {"type": "memory", "source": data}]}
    return manifest | {"storage_type": _STORAGE_TYPES[encoded.extension], "storage_key": data}
