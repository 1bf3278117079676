"""The base of sinks that store each item as a row with payloads, and that need all rows before they can finish.

Each part is a tar of payloads and a file of JSON rows in the work folder. A format turns those into its own files.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import Timing, place
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.names import escaped
from kaldi_shar.formats.rows.columns import OwnColumns
from kaldi_shar.formats.rows.items import CutNotes
from kaldi_shar.formats.tar.shards import natural
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.export import export
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.model.manifests import SUPERVISIONS, CutLine
from kaldi_shar.model.side_tables import SEGMENT_START
from kaldi_shar.model.timing import has_own_times
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.sink import PartWriter, Receipt, StagedSink, Writing
from kaldi_shar.sets.source import Source
from kaldi_shar.sets.work.resuming import has_receipts
from kaldi_shar.sets.work.staged_part import StagedPart, staged_keys
from kaldi_shar.specifier import Specifier, split_locations, unescape
from kaldi_shar.streams.transaction import Transaction
from kaldi_shar.support import log

_PLAIN_SUPERVISION = {"id", "recording_id", "start", "duration", "channel", *manifests.SUPERVISION_FIELDS}


def target_path(spec: Specifier) -> str:
    """The one path that a wspecifier names. Options that make no sense for rows of audio are refused."""
    (location, *joined), *chained = split_locations(spec.name)
    if joined or chained or location.name in ("", "-") or location.name.startswith("|") or spec.mode == "update":
        raise UsageError(f"{spec.source}: this makes a whole set in one folder; name just that, with no mode=update")
    if spec.codec in ("kaldi", "jsonl", "lilcom"):
        raise UsageError(f"{spec.source}: {spec.container}: cannot hold codec={spec.codec}; drop that option")
    return unescape(location.name)


def export_recording(item: Item, codecs: Codecs) -> tuple[EncodedItem, list[str]]:
    """For a format that holds one recording and small values: the item with only those, and the fields left out."""
    item = with_cut(item, Timing())
    if "recording" not in item.fields:
        raise DataError("it has no audio to write; leave it out, or choose another container")
    kept = {name: record for name, record in item.fields.items() if name == "recording" or record.is_json}
    return export(item._replace(fields=kept), codecs, keep_outside=False), list(item.fields.keys() - kept.keys())


def labels_of(item: EncodedItem) -> dict[str, object]:
    """The text, speaker, language and gender of an exported item, for the columns of its row.

    A stored field of such a name wins over a single supervision. It cannot stand for several.
    """
    cut = cut_in(item)
    stored = item.fields if len(cut["supervisions"]) < 2 else ()
    labels = {
        field: manifests.entry(cut, field) if field in stored else manifests.own_value(cut, field)
        for field in manifests.SUPERVISION_FIELDS
    }
    return {field: value for field, value in labels.items() if value is not None}


def other_values(custom: Mapping[str, object], labels: Mapping[str, object], own: OwnColumns) -> dict[str, object]:
    """The small values in `custom` that `labels` and the CutNotes do not repeat, by their columns."""
    values = {}
    for name, value in custom.items():
        if value != labels.get(name) and not manifests.type_of(value) and name != SEGMENT_START:
            column = escaped(name, own.is_taken)
            while column in values or (column != name and column in custom and not manifests.is_free_name(name)):
                column += "_column"
            values[column] = value
    return values


def notes_of(cut: CutLine) -> CutNotes:
    """What a row's audio and labels leave out of an exported cut."""
    supervisions, recording_id = cut[SUPERVISIONS], CutEditor(cut).recording_id
    are_plain = len(supervisions) < 2 and not any(
        has_own_times(one, cut) or one.keys() - _PLAIN_SUPERVISION for one in supervisions
    )
    return CutNotes(
        None if recording_id == cut["id"] else recording_id,
        manifests.seconds_in(cut, SEGMENT_START),
        cut["channel"] if isinstance(cut["channel"], int) and cut["channel"] else None,
        None if are_plain else supervisions,
    )


class RowsSink(StagedSink):
    """A format gives `begin`, `old_files` and `stage`. This class refuses repeated keys and unasked replacing."""

    work_path: str
    loose = False  # Whether each payload is staged as a file of its own, in place of the part's tar.
    lists: Collection[str] = ()  # Files that point at the others. The old ones go first, so none ever points wrongly.

    def __init__(self, spec: Specifier, writing: Writing, folder: str, label: str) -> None:
        """`label` tells this set from others that may be written into the folder at the same time."""
        super().__init__(spec, writing)
        self.part_size, self.codecs = spec.shard_size, writing.codecs
        self.stage_in(
            Transaction(folder, f"{writing.function or 'copy'}.{label}" if writing.resumable else None, writing.resume)
        )
        self.home = self._transaction.home
        try:
            self.replaceable_files()
        except BaseException:
            self.abort(keep_work=has_receipts(self.work_path))
            raise

    def old_files(self) -> list[str]:
        """The files in the folder `home` that an earlier set of this format consists of."""
        raise NotImplementedError

    def stage(self, parts: Sequence[Receipt]) -> list[str]:
        """Make the format's files in the folder `work` from the parts, none of which is empty. Returns their names."""
        raise NotImplementedError

    def before_publishing(self, names: Sequence[str]) -> None:
        """A last step, under the folder's lock. `names` are the files that are about to come or go."""

    def replaceable_files(self) -> list[str]:
        """The `old_files`, or an error if there are any and the user did not ask to replace them."""
        old = self.old_files()
        self.check_may_replace(self._transaction.folder, old)
        return old

    def warn_of_left_out(self, names: Collection[str]) -> None:
        if names:
            reason = f"{self.spec.container}: holds one recording and small values"
            log.warn(f"Left out, since {reason}: {', '.join(sorted(names))}.")

    def own_files_read(self, source: Source) -> Counter[str]:
        """For each file in the folder that the source reads items from, its name and their number."""
        if not (source.seekable and source.lies_in(self.home)):
            return Counter()
        paths = Counter(path for position in range(source.count()) for path in source.input_files(position))
        home = os.path.realpath(self.home)
        inside = [path for path in paths if os.path.realpath(os.path.dirname(path)) == home]
        return Counter({os.path.basename(path): paths[path] for path in inside})

    def part_sizes(self, source: Source) -> list[int]:
        """A copy in place keeps the size of each shard, unless another is asked for."""
        read = self.own_files_read(source)
        is_in_place = read.total() == source.count() > 0 and read.keys() <= set(self.old_files())
        if is_in_place and "shard-size" not in self.spec.given:
            return [read[name] for name in sorted(read, key=natural)]
        return super().part_sizes(source)

    def part(self, number: int) -> PartWriter:
        return StagedPart(self.work_path, number, self.loose)

    def commit(self, receipts: Sequence[Receipt]) -> None:
        parts, seen = [receipt for receipt in receipts if receipt.items], Seen()
        if not parts:
            raise DataError(
                f"{self.spec.source}: no item was written, and this format has no empty set; check the input"
            )
        for key in (key for part in parts for key in staged_keys(part)):
            if not seen.add(key):
                raise repeated_key().at(place(self.spec.source, key))
        names = self.stage(parts)
        with self._transaction.locked():
            gone = set(self.replaceable_files()) - set(names)
            self.before_publishing([*names, *gone])
            self._transaction.publish(names, [*self.lists, *sorted(gone)])
        self._transaction.close()
