"""Writing shards: the cuts and each field, item for item."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Encoded
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.formats.shar import saved_values
from kaldi_shar.formats.shar.layout import ShardFile, staged_layout
from kaldi_shar.formats.shar.read.entries import entries, parse_cut, parse_key
from kaldi_shar.model import timing
from kaldi_shar.model.cut import checked_cut, for_lhotse
from kaldi_shar.model.item import EncodedItem, cut_in
from kaldi_shar.model.manifests import CutLine, has_kaldi_frames
from kaldi_shar.streams.files import File
from kaldi_shar.streams.output import FileOutput, Output, commit
from kaldi_shar.streams.spans import Payload
from kaldi_shar.streams.tar.archive import TarWriter, check_member_key
from kaldi_shar.streams.transaction import create_staged, staged_path
from kaldi_shar.streams.zipped_lines import ZippedLines
from kaldi_shar.support import log
from kaldi_shar.support.closing import Closing

Create = Callable[[str], Output]
NewMember = tuple[str, tuple[Payload, ...]]
_ENDINGS = {"tar": "tar", "jsonl": "jsonl.gz"}


def staging(path: str, sync: bool = True) -> Create:
    """Creates files in a work folder, under the names that publishing looks for. It pickles."""
    return partial(create_staged, path, sync=sync)


def file_name(field: str, tag: str, storage: str) -> str:
    return f"{field}{tag}.{_ENDINGS[storage]}"


def tag_of(number: int) -> str:
    return f".{number:06d}"


def _warn_of_surplus(item: EncodedItem) -> None:
    """Audio fixes the length of a cut, so it cannot grow to take in a few more frames."""
    cut, features = item.cut, item.fields["features"].manifest if "features" in item.fields else None
    if cut and features and 0 < cut["duration"] < features["duration"] and has_kaldi_frames(features):
        surplus = features["num_frames"] - timing.frames_in(cut["duration"], features)
        if 0 < surplus <= timing.FRAME_SLACK:
            log.warn_once(
                f"Some features are up to {timing.FRAME_SLACK} frames longer than their audio. They are stored whole "
                "and our readers give them whole, but Lhotse leaves those last frames out."
            )


def members_of(key: str, value: Encoded | None) -> tuple[NewMember, NewMember]:
    """An item's payload and manifest in the tar of a field, or their placeholders."""
    if value is None:
        return (f"{key}.nodata", ()), (f"{key}.nometa", ())
    return (f"{key}.{value.extension}", value.parts), (f"{key}.json", (jsontext.dumps(value.manifest),))


class ShardWriter(Closing):
    """One shard. `fields` maps each field to "tar" or "jsonl", and `create` opens a file by its name.

    `cuts` is the ending of the cuts file, or None to write none. That file is finished last. With `saves_values`, it
    must be a local one, and its saved values follow it. The cuts must then stay as they are until `close`.
    """

    def __init__(
        self,
        create: Create,
        tag: str,
        fields: Mapping[str, str],
        cuts: str | None = "jsonl.gz",
        saves_values: bool = True,
    ) -> None:
        self.names: dict[str, str] = {}
        self._create, self._tag = create, tag
        self._outputs: dict[str, Output] = {}
        self._tars: dict[str, TarWriter] = {}
        self._fields: list[str] = []
        self._keys: list[str] = []
        self._values = saved_values.ValuesWriter() if cuts and saves_values else None
        try:
            for field, storage in fields.items():
                self._add_field(field, storage)
            if cuts:
                self._open("cuts", f"cuts{tag}.{cuts}")
        except BaseException:
            self.abort()
            raise

    @property
    def count(self) -> int:
        return len(self._keys)

    def _open(self, field: str, name: str) -> Output:
        self.names[field] = name
        output = self._create(name)
        self._outputs[field] = ZippedLines(output) if name.lower().endswith(".gz") else output
        return output

    def _add_field(self, field: str, storage: str) -> None:
        output = self._open(field, file_name(field, self._tag, storage))
        if storage == "tar":
            self._tars[field] = TarWriter(output)
        self._fields.append(field)
        for key in self._keys:
            self._put(key, field, None)

    def _put(self, key: str, field: str, value: Encoded | None) -> None:
        tar = self._tars.get(field)
        if value is not None and (value.manifest is None) != (tar is None):
            raise mixed_field(field)
        if tar is None:
            named = b"" if value is None else b",%s:%s" % (jsontext.dumps(field), value.joined())
            self._outputs[field].write(b'{"cut_id":%s%s}\n' % (jsontext.dumps(key), named))
            return
        check_member_key(key)
        for name, parts in members_of(key, value):
            tar.add(name, parts)

    def _put_cut(self, cut: CutLine) -> None:
        line = jsontext.dumps(stored := for_lhotse(cut))
        self._outputs["cuts"].write(line + b"\n")
        if self._values:
            self._values.add(cut if stored is cut else checked_cut(jsontext.loads(line)), len(line))

    def write(self, item: EncodedItem) -> None:
        """A value with a manifest goes into a tar, and any other is JSON. The item's missing fields get placeholders.

        A field that is new joins the shard. `fill_gaps` then adds it to the shards that never saw it.
        """
        key, values = item.key, item.fields
        try:
            for field, value in values.items():
                if field not in self._outputs:
                    self._add_field(field, "jsonl" if value.manifest is None else "tar")
            for field in self._fields:
                self._put(key, field, values.get(field))
            if "cuts" in self._outputs:
                self._put_cut(cut_in(item))
            _warn_of_surplus(item)
        except KaldiSharError as error:
            raise error.at(f"key {key}") from None
        self._keys.append(key)

    def close(self) -> None:
        try:
            for tar in self._tars.values():
                tar.end()
            for field in sorted(self._outputs, key=lambda field: field == "cuts"):
                commit([self._outputs[field]])
            if self._values:
                create = partial(self._create, self.names["cuts"] + saved_values.ENDING)
                self._values.write(File(self._outputs["cuts"].name), create)
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        for output in self._outputs.values():
            output.abort()


class ShardEditor(Closing):
    """New files for some fields of a shard that is there. Its `cuts` are written again only if one of them changes.

    Without `has_cuts` they never are, as for an added folder. `ready` has the tars of fields that need no writing.
    """

    def __init__(
        self, work: str, cuts: ShardFile, fields: Mapping[str, str], has_cuts: bool, ready: Mapping[str, str]
    ) -> None:
        self._work, self._cuts, self._has_cuts, self._ready = work, cuts, has_cuts, ready
        to_write = {field: storage for field, storage in fields.items() if field not in ready}
        self._fields_writer = ShardWriter(staging(work), cuts.tag, to_write, None)
        self._cuts_writer: ShardWriter | None = None

    def write(self, item: EncodedItem, old_cut: CutLine | None) -> bool:
        """Returns whether the item's cut has changed."""
        if (is_changed := item.cut != old_cut) and self._has_cuts and not self._cuts_writer:
            self._start_cuts()
        _warn_of_surplus(item)
        to_write = {field: value for field, value in item.fields.items() if field not in self._ready}
        self._fields_writer.write(EncodedItem(item.key, to_write, item.cut))
        if self._cuts_writer:
            self._cuts_writer.write(EncodedItem(item.key, {}, item.cut))
        return is_changed

    def _start_cuts(self) -> None:
        """Open a new cuts file, and copy into it the unchanged cuts of the items written so far."""
        cuts = self._cuts
        self._cuts_writer = ShardWriter(staging(self._work), cuts.tag, {}, cuts.name.removeprefix(f"cuts{cuts.tag}."))
        for line in islice(entries(cuts), self._fields_writer.count):
            cut = parse_cut(cuts, line)
            self._cuts_writer.write(EncodedItem(cut["id"], {}, cut))

    def _writers(self) -> list[ShardWriter]:
        return [self._fields_writer, self._cuts_writer] if self._cuts_writer else [self._fields_writer]

    def moves(self) -> dict[str, str]:
        """The path of each staged file, by its name."""
        names = (name for writer in self._writers() for name in writer.names.values())
        ready = {file_name(field, self._cuts.tag, "tar"): path for field, path in self._ready.items()}
        return ready | {name: staged_path(self._work, name) for name in names}

    def close(self) -> None:
        try:
            for writer in self._writers():
                writer.close()
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        for writer in self._writers():
            writer.abort()


def mixed_field(field: str) -> DataError:
    return DataError(f"the field {field} mixes JSON values with arrays or audio; use two fields")


def fill_gaps(path: str, fields: Mapping[str, str] | None = None) -> None:
    """Give every staged shard in a work folder each field that any has, and `fields` too, as placeholders.

    Each file gets its name once it is whole, since work that is killed here may be resumed.
    """
    staged = staged_layout(path)
    storages = {**{field: files[0].storage for field, files in staged.fields.items()}, **(fields or {})}
    unfinished = os.path.join(path, "gap")
    for field, storage in storages.items():
        if storage == "supervision":
            continue
        present = {file.tag: file.storage for file in staged.fields.get(field, ())}
        if set(present.values()) - {storage}:
            raise mixed_field(field)
        for cuts in staged.cuts:
            if cuts.tag not in present:
                with ShardWriter(lambda _: FileOutput(unfinished, True), cuts.tag, {field: storage}, None) as writer:
                    for entry in entries(cuts):
                        writer.write(EncodedItem(parse_key(cuts, entry), {}))
                os.replace(unfinished, staged_path(path, writer.names[field]))
