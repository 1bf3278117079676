"""A stand-in for Lhotse's SharWriter."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from kaldi_shar.api.cut import Cut, data_fields, item_of
from kaldi_shar.codecs.policy import FIELD_CODECS, Codecs, check_fits
from kaldi_shar.codecs.remarks import Tally
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar.numbered import NumberedShards
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.export import export
from kaldi_shar.model.lhotse_storage import Storage
from kaldi_shar.sets.table import repeated_key
from kaldi_shar.specifier import ARRAY_CODECS, AUDIO_CODECS
from kaldi_shar.streams.tar.archive import check_member_key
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
        self._include_cuts = include_cuts
        self._storages: dict[bool, Storage] = {}
        self._codecs = Codecs(by_field=self.fields)
        self._ids: set[str] = set()
        size = max(shard_size or 0, 0)
        self._shards = NumberedShards(
            self.output_dir, _storages(fields), size, include_cuts, shard_offset, shard_suffix or ""
        )
        self._tally = Tally()
        super().__init__(self.output_dir, self._shards)

    @property
    def sharding_enabled(self) -> bool:
        return self.shard_size is not None and self.shard_size > 0

    @property
    def output_paths(self) -> dict[str, list[str]]:
        """The shards begun so far, of "cuts" and of each field."""
        fields = ["cuts", *self.fields] if self._include_cuts else list(self.fields)
        return {field: [f"{self.output_dir}/{names[field]}" for names in self._shards.writer.names] for field in fields}

    def write(self, cut: Any) -> None:
        """A cut that is refused leaves the writer as it was."""
        self._check_open()
        cut = cut if isinstance(cut, Cut) else Cut(cut)
        if cut.id in self._ids:
            raise repeated_key().at(f"{self.output_dir}, key {cut.id}")
        if set(self.fields.values()) - {"jsonl"}:
            check_member_key(cut.id)
        earlier = self._shards.expected(cut.id)
        start = earlier.get("start", 0) if earlier else None
        item = export(item_of(cut, self.fields, self._storages), self._codecs, start=start)
        if self._warn:
            for field in data_fields(cut).keys() - self.fields.keys():
                self._warn_once(field, f"{field} of the cut {cut.id} is not saved, as it is not among the fields")
        features = item.fields["features"].manifest if "features" in item.fields else None
        if (
            earlier
            and features
            and timing.frames_in(timing.framed_duration(earlier), features) > features["num_frames"] + 1
        ):
            remedy = "add them with copy-feats, which shortens the cuts to match"
            self._warn_once("", f"the features of {cut.id} are too short for Lhotse to batch; {remedy}")
        self._attempt(lambda: self._shards.write(item))
        self._ids.add(cut.id)
        self._tally.add(item.fields.values())

    def close(self) -> None:
        """Publish what was written. Until now, whatever was there before stays as it was."""
        super().close()
        self._tally.report()

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            log.warn(f"{self.output_dir}: {text}")
            self._warned.add(topic)


def _storages(fields: Mapping[str, str]) -> dict[str, str]:
    """Check `{field: codec}`, and tell for each field whether it lies in tars or in JSON lines."""
    for field, codec in fields.items():
        manifests.check_field_name(field)
        if codec not in FIELD_CODECS:
            raise UsageError(f"the field {field} has the unknown type {codec!r}; choose from {', '.join(FIELD_CODECS)}")
        check_fits(field, codec, {"recording": AUDIO_CODECS, "features": ARRAY_CODECS}.get(field, FIELD_CODECS))
    return {field: "jsonl" if codec == "jsonl" else "tar" for field, codec in fields.items()}
