"""A stand-in for Lhotse's SharWriter."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial

from kaldi_shar.api.cut import Cut, data_fields, item_of
from kaldi_shar.codecs.policy import FIELD_CODECS, Codecs, check_fits
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar.write.add_shards import NumberedShardsSink, ShardNumbers
from kaldi_shar.model import manifests
from kaldi_shar.model.lhotse.storage import Storage
from kaldi_shar.sets.item_writer import ItemWriter
from kaldi_shar.sets.sink import Purpose, Writing
from kaldi_shar.specifier import ARRAY_CODECS, AUDIO_CODECS, Specifier
from kaldi_shar.support import log
from kaldi_shar.support.closing import Writer


class SharWriter(Writer):
    """Writes cuts, ours or Lhotse's, as a Shar set. Nothing shows in `output_dir` until `close`.

    `fields` maps each field to save to wav, flac, mp3, opus, original, lilcom, numpy or jsonl. `shard_size=None`
    writes one shard, with `shard_suffix` in place of its number. `shard_offset` is the first shard's number.
    `include_cuts=False` adds fields to cuts that are already there, in the same order. With `pipe:COMMAND` as
    `output_dir`, each file goes to the command with `/NAME` appended.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        fields: Mapping[str, str],
        shard_size: int | None = 1000,
        warn_unused_fields: bool = True,
        include_cuts: bool = True,
        shard_suffix: str | None = None,
        shard_offset: int = 0,
    ) -> None:
        self.output_dir = os.fspath(output_dir)
        self.fields = dict(fields)
        self.shard_size = shard_size
        if shard_suffix is not None and self.sharding_enabled:
            raise UsageError("shard_suffix takes the place of a shard's number; give it only with shard_size=None")
        if shard_suffix and not re.fullmatch(r"\.[^/\0]{1,40}", shard_suffix):
            raise UsageError(f"shard_suffix must be a dot and a short name, such as '.000007', not {shard_suffix!r}")
        if shard_offset < 0:
            raise UsageError(f"shard_offset is a shard's number, and cannot be {shard_offset}")
        self._warn, self._warned = warn_unused_fields, set[str]()
        self._storages: dict[bool, Storage] = {}
        _check_fields(fields)
        spec = Specifier(self.output_dir, "shar", self.output_dir, shard_size=max(shard_size or 0, 0))
        writing = Writing(Codecs(by_field=self.fields), Purpose.ADD_SHARDS)
        self._sink = NumberedShardsSink(spec, writing, ShardNumbers(shard_offset, shard_suffix or ""), include_cuts)
        self._items = ItemWriter(self._sink)
        super().__init__(self.output_dir, self._items)

    @property
    def sharding_enabled(self) -> bool:
        return self.shard_size is not None and self.shard_size > 0

    @property
    def output_paths(self) -> dict[str, list[str]]:
        """The shards begun so far, of "cuts" and of each field."""
        shards = list(map(self._sink.file_names, range(self._items.parts.begun)))
        return {field: [f"{self.output_dir}/{names[field]}" for names in shards] for field in self._sink.file_names(0)}

    def write(self, cut: object) -> None:
        """A cut that is refused leaves the writer as it was."""
        self._check_open()
        cut = cut if isinstance(cut, Cut) else Cut(cut)
        encoded = self._items.prepare(item_of(cut, self.fields, self._storages))
        self._attempt(partial(self._items.put, encoded))
        for field in data_fields(cut).keys() - self.fields.keys() - self._warned if self._warn else ():
            self._warned.add(field)
            log.warn(f"{self.output_dir}: {field} of the cut {cut.id} is not saved, as it is not among the fields")


def _check_fields(fields: Mapping[str, str]) -> None:
    """Check `{field: codec}`."""
    for field, codec in fields.items():
        manifests.check_field_name(field)
        if codec not in FIELD_CODECS:
            raise UsageError(f"the field {field} has the unknown type {codec!r}; choose from {', '.join(FIELD_CODECS)}")
        check_fits(field, codec, {"recording": AUDIO_CODECS, "features": ARRAY_CODECS}.get(field, FIELD_CODECS))
