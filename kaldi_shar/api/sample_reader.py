"""SampleReader: all the fields of each key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from kaldi_shar.api.opening import open_samples
from kaldi_shar.codecs.decoding import Decoder, Decoders
from kaldi_shar.errors import UsageError, missing_key
from kaldi_shar.sets.samples import Sample, samples
from kaldi_shar.sets.source import ITEM_FAULTS, MemberFn, Source


class SampleReader:
    """The samples of any rspecifier, as dicts of `__key__` and the fields.

    Iterate for the samples in order, or use `reader[key]`, `in`, `len()` and `keys()`. It can be pickled and forked.

    Args:
        fields: Give only these, and leave the other payloads unread.
        decode: False gives each payload as bytes.
        decoders: For an extension or a field's name, a function from bytes to the value.
        member_fn: For a layout of your own, a function from a member's name to `(key, field)`, or to None.
        common_names: Give a tar's members the names that other formats have, such as `recording` and `text`.
        map_fn: Applied to each sample. The reader gives what it returns.
    """

    def __init__(
        self,
        rspecifier: str,
        fields: Collection[str] | None = None,
        *,
        decode: bool = True,
        decoders: Decoders | None = None,
        member_fn: MemberFn | None = None,
        map_fn: Callable[[Sample], object] | None = None,
        common_names: bool = False,
    ) -> None:
        self._rspecifier = rspecifier
        self._map = map_fn
        source, self._sampler = open_samples(rspecifier, fields, member_fn, common_names, Decoder(decode, decoders))
        self._source: Source | None = source

    def __getstate__(self) -> dict[str, object]:
        if self._rspecifier.partition(":")[2] in ("", "-"):
            raise UsageError("a reader of standard input cannot be pickled; read from a file")
        return vars(self)

    @property
    def _open(self) -> Source:
        if self._source is None:
            raise UsageError(f"the reader of {self._rspecifier} is closed; open a new one")
        return self._source

    def __iter__(self) -> Iterator[Any]:
        decoded = samples(self._open, self._sampler)
        return map(self._map, decoded) if self._map else decoded

    def _get(self, key: object) -> dict[str, object] | None:
        try:
            item = self._open.find(key, self._sampler.fields) if isinstance(key, str) else None
            return None if item is None else self._sampler(item)
        except ITEM_FAULTS as error:
            self._open.skips.add(error)
            return None

    def __getitem__(self, key: str) -> Any:
        sample = self._get(key)
        if sample is None:
            raise missing_key(self._rspecifier, key)
        return self._map(sample) if self._map else sample

    def __contains__(self, key: object) -> bool:
        if self._open.skips.permissive:
            return self._get(key) is not None
        return isinstance(key, str) and self._open.find(key, ()) is not None

    def __len__(self) -> int:
        """A pipe cannot tell, and raises TypeError."""
        return self._open.count()

    def __bool__(self) -> bool:
        return True

    def keys(self) -> list[str]:
        """In the order of the samples."""
        return [key for key in self._open.keys() if key is not None]  # noqa: SIM118

    def close(self) -> None:
        """Samples that were read stay valid."""
        source, self._source = self._source, None
        if source:
            source.skips.report()
            source.close()

    def __enter__(self) -> SampleReader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
