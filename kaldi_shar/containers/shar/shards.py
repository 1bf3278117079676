"""Writing shards: the cuts and each field, item for item."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Encoded
from kaldi_shar.containers.shar.layout import STAGED
from kaldi_shar.containers.shar.manifests import Manifest
from kaldi_shar.containers.tar.archive import TarWriter, check_member_key
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.streams.files import Payload
from kaldi_shar.streams.output import FileOutput, Output, commit
from kaldi_shar.streams.zipped import Zipped
from kaldi_shar.support.closing import Closing

Create = Callable[[str], Output]
ENDINGS = {"tar": "tar", "jsonl": "jsonl.gz"}


class Item(NamedTuple):
    """A value of a tar field."""

    extension: str
    parts: tuple[Payload, ...]
    manifest: Manifest


def item_of(encoded: Encoded, manifest: Manifest) -> Item:
    return Item(encoded.extension, encoded.parts, manifest)


def _create_staged(path: str, sync: bool, name: str) -> Output:
    return FileOutput(os.path.join(path, name + STAGED), sync)


def staging(path: str, sync: bool = True) -> Create:
    """Creates files in a work folder, under the names that publishing looks for. It pickles."""
    return partial(_create_staged, path, sync)


def tag_of(number: int) -> str:
    return f".{number:06d}"


class ShardWriter(Closing):
    """One shard. `fields` maps each field to "tar" or "jsonl", and `create` opens a file by its name.

    `cuts` is the ending of the cuts file, or None to write none. That file is finished last.
    """

    def __init__(self, create: Create, tag: str, fields: Mapping[str, str], cuts: str | None = "jsonl.gz") -> None:
        self.count = 0
        self.names: dict[str, str] = {}
        self._outputs: dict[str, Output] = {}
        self._tars: dict[str, TarWriter] = {}
        self._fields = list(fields)
        endings = {field: ENDINGS[storage] for field, storage in fields.items()}
        if cuts:
            endings["cuts"] = cuts
        try:
            for field, ending in endings.items():
                self.names[field] = f"{field}{tag}.{ending}"
                output = create(self.names[field])
                self._outputs[field] = Zipped(output) if ending.lower().endswith(".gz") else output
                if ending == "tar":
                    self._tars[field] = TarWriter(output)
        except BaseException:
            self.abort()
            raise

    def write(self, cut: Manifest, values: Mapping[str, Any]) -> None:
        """`values` has an Item for a tar field and any JSON value for a JSONL one. The rest get placeholders."""
        key = cut["id"]
        try:
            if self._tars:
                check_member_key(key)
            for field in self._fields:
                value = values.get(field)
                if field not in self._tars:
                    line = {"cut_id": key} if value is None else {"cut_id": key, field: value}
                    self._outputs[field].write(jsontext.dumps(line) + b"\n")
                elif value is None:
                    self._tars[field].add(f"{key}.nodata", ())
                    self._tars[field].add(f"{key}.nometa", ())
                else:
                    self._tars[field].add(f"{key}.{value.extension}", value.parts)
                    self._tars[field].add(f"{key}.json", (jsontext.dumps(value.manifest),))
            if "cuts" in self._outputs:
                self._outputs["cuts"].write(jsontext.dumps(cut) + b"\n")
        except KaldiSharError as error:
            raise error._at(f"key {key}") from None
        self.count += 1

    def close(self) -> None:
        try:
            for tar in self._tars.values():
                tar.end()
            for output in self._outputs.values():
                commit([output])
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        for output in self._outputs.values():
            output.abort()


class RollingWriter(Closing):
    """Shards of `size` items, numbered from `first`. With a size of 0 there is one shard, tagged `tag`."""

    def __init__(
        self,
        create: Create,
        fields: Mapping[str, str],
        size: int,
        cuts: str | None = "jsonl.gz",
        first: int = 0,
        tag: str = "",
    ) -> None:
        self.names: list[dict[str, str]] = []  # For each shard, its file of each field.
        self._open = partial(ShardWriter, create, fields=fields, cuts=cuts)
        self._size, self._first, self._tag = size, first, tag
        self._shard: ShardWriter | None = None

    def start(self) -> ShardWriter:
        """The shard being written. Call this before `close` to get one empty shard out of no items."""
        if self._shard is None:
            self._shard = self._open(tag_of(self._first + len(self.names)) if self._size else self._tag)
            self.names.append(self._shard.names)
        return self._shard

    def write(self, cut: Manifest, values: Mapping[str, Any]) -> None:
        shard = self.start()
        shard.write(cut, values)
        if shard.count == self._size:
            self.close()

    def close(self) -> None:
        shard, self._shard = self._shard, None
        if shard:
            shard.close()

    def abort(self) -> None:
        shard, self._shard = self._shard, None
        if shard:
            shard.abort()
