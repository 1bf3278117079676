"""Writing a tarred set: audio_N.tar, the whole manifest, the sharded ones and metadata.yaml."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.rows.columns import OWN_COLUMN
from kaldi_shar.formats.rows.nemo import layout
from kaldi_shar.formats.rows.own_columns import NEMO
from kaldi_shar.formats.rows.sink import RowsSink, export_recording, labels_of, notes_of, other_values, target_path
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.model.manifests import SUPERVISIONS
from kaldi_shar.sets.sink import Encoder, Receipt, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.work.staged_part import staged_rows, staged_tar
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import disk
from kaldi_shar.streams.lines import as_utf8
from kaldi_shar.streams.transaction import create_staged, staged_path

_MANIFEST = "tarred_audio_manifest.json"
# NeMo ends a member's stem at a dot, drops its folders, and reads -subN as a further line for another member.
_UNSAFE = re.compile(r"[%./\\\x00-\x20]|-(?=sub[0-9]+$)")
# What NeMo's default loader takes: wav, mp3, flac, opus and the names of libsndfile's formats. Other audio is recoded.
_EXTENSIONS = ("wav", "mp3", "flac", "opus", "ogg", "aiff", "au", "caf", "w64", "rf64")
_METADATA = """\
created_datetime: null
version: 0
num_samples_per_shard: {size}
is_concatenated_manifest: false
dataset_config:
  num_shards: {shards}
  shuffle: false
  max_duration: {longest:.6f}
  min_duration: null
  shuffle_seed: null
  sort_in_shards: false
  shard_manifests: true
  keep_files_together: false
  force_codec: null
history: []
"""


def _encode(codecs: Codecs, item: Item) -> EncodedItem:
    """The result's notes have the line of the manifest and the names of what a line cannot hold."""
    as_utf8(item.key)
    exported, left_out = export_recording(item, codecs)
    cut, audio = cut_in(exported), exported.fields["recording"]
    if audio.extension not in _EXTENSIONS:
        raise UsageError(f"NeMo's loader takes no .{audio.extension} member; drop codec=original, or choose flac")
    member = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", item.key) + "." + audio.extension
    row: dict[str, object] = {"audio_filepath": member, "duration": audio.audio.seconds, "id": item.key}
    labels, notes = labels_of(exported), notes_of(cut)
    row |= {NEMO.roles[field]: value for field, value in labels.items()}
    if notes.supervisions:
        row[SUPERVISIONS] = notes.supervisions
    row |= other_values(cut.get("custom") or {}, labels, NEMO)
    row[OWN_COLUMN] = notes._replace(supervisions=None).as_text()
    jsontext.dumps(row)  # A value that JSON cannot hold is this item's fault, which `p` may skip.
    return EncodedItem(item.key, {member: audio}, notes={"row": row, "left_out": left_out})


class NemoSink(RowsSink):
    def __init__(self, spec: Specifier, writing: Writing) -> None:
        super().__init__(spec, writing, target_path(spec), "nemo")

    def begin(self, source: Source, fields: Fields) -> Encoder:
        return partial(_encode, self.codecs._replace(readable=_EXTENSIONS))

    def old_files(self) -> list[str]:
        sharded = layout.files_in(os.path.join(self.home, layout.SHARDED), layout.SHARD_MANIFEST)
        patterns = layout.MANIFEST, layout.TAR, layout.METADATA
        names = [name for pattern in patterns for name in layout.files_in(self.home, pattern)]
        return [*names, *(f"{layout.SHARDED}/{name}" for name in sharded)]

    def stage(self, parts: Sequence[Receipt]) -> list[str]:
        names, longest = [], 0.0
        left_out: set[str] = set()
        with create_staged(self.work_path, _MANIFEST) as whole:
            for number, part in enumerate(parts):
                tar, manifest = f"audio_{number}.tar", f"{layout.SHARDED}/manifest_{number}.json"
                with create_staged(self.work_path, manifest) as sharded:
                    for described in staged_rows(part):
                        row = described["row"]
                        left_out.update(described["left_out"])
                        line = jsontext.dumps(row | {"shard_id": number}) + b"\n"
                        whole.write(line)
                        sharded.write(line)
                        longest = max(longest, row["duration"])
                with disk.doing(f"write into {self.home}"):
                    os.replace(staged_tar(part), staged_path(self.work_path, tar))
                names += [tar, manifest]
        with create_staged(self.work_path, "metadata.yaml") as metadata:
            size = max(part.items for part in parts)
            metadata.write(_METADATA.format(size=size, shards=len(parts), longest=longest).encode())
        self.warn_of_left_out(left_out)
        return [*names, "metadata.yaml", _MANIFEST]
