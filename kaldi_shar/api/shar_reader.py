"""The cuts of a Shar set."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kaldi_shar.api.cut import Cut, cut_of
from kaldi_shar.errors import MissingKeyError, UsageError
from kaldi_shar.formats.shar.layout import given_layout, read_layout
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.sets.samples import field_list
from kaldi_shar.streams.names import PathLike


class SharReader:
    """Yields a `Cut` for each line of a set, and has `reader[key]`, `in` and `len()`. Payloads are read on demand.

    Give `in_dir`, and optionally the names of the `fields` to open. Or give `fields` alone, as a dict that lists
    the shards of "cuts" and of each field: paths, URLs or `pipe:COMMAND`.
    """

    def __init__(
        self,
        fields: Mapping[str, Sequence[PathLike]] | Iterable[str] | None = None,
        in_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(fields, Mapping) == (in_dir is not None):
            raise UsageError("give either in_dir=, or fields= as a dict of each field's shards")
        folder = os.fspath(in_dir or ".").rstrip("/") or "/"
        self._source = SharSource(given_layout(fields) if isinstance(fields, Mapping) else read_layout([folder]))
        names = self._source.layout.fields if fields is None else field_list(fields)
        self._fields = [name for name in names if name != "cuts"]
        if unknown := [name for name in self._fields if name not in self._source.layout.fields]:
            choices = ", ".join(self._source.layout.fields) or "none"
            raise UsageError(f"{self._source.name} has no field {unknown[0]}; its fields are: {choices}")

    def __iter__(self) -> Iterator[Cut]:
        return (cut_of(item, self._fields) for item in self._source.items(self._fields))

    def __len__(self) -> int:
        return self._source.count()

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._source.position(key) is not None

    def __getitem__(self, key: str) -> Cut:
        item = self._source.find(key, self._fields) if isinstance(key, str) else None
        if item is None:
            raise MissingKeyError(f"{self._source.name} has no cut with the id {key!r}; test with `in` first")
        return cut_of(item, self._fields)

    def keys(self) -> Iterator[str]:
        """The ids in stored order."""
        return (item.key for item in self._source.items(()))

    def close(self) -> None:
        """Nothing is pending. A shard is closed when the last cut that reads from it goes."""

    def __enter__(self) -> SharReader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
