"""Dropping and renaming a field. Only its own shards, and the cuts that mention it, are written."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kaldi_shar.errors import UsageError, located
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.layout import INDEX, STAGED, ShardFile
from kaldi_shar.formats.shar.read.source import SharSource
from kaldi_shar.formats.shar.write import publish, shards
from kaldi_shar.formats.shar.write.work import Work, changing
from kaldi_shar.model import manifests
from kaldi_shar.model.edits import field_edits
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.sets.source import good_items
from kaldi_shar.support.progress import progress


def change(name: str, old: str, new: str | None) -> None:
    """Rename the field `old`, or with None drop it. `name` is a folder, or `shar:BASE,ADDED` to change ADDED."""
    folders = layout.one_set(name)
    if (old, new) != (SUPERVISIONS, None):
        for field in (old, old if new is None else new):
            manifests.check_field_name(field)
    layout.read_layout(folders)  # This refuses what is no set, before anything is made in it.
    with changing(folders[-1]) as work:
        _Change(work, SharSource(layout.read_layout(folders)), old, new).publish()


class _Change:
    def __init__(self, work: Work, source: SharSource, old: str, new: str | None) -> None:
        self._work, self._source, self._old, self._new = work, source, old, new
        self._has_cuts = len(source.folders) == 1  # An added folder leaves the cuts of its base alone.
        here = layout.list_shards(work.folder)
        self._files = here.get(old, [])
        if not self._files and not (self._has_cuts and self._is_in_cuts(old)):
            stored = ", ".join(field for field in here if field != "cuts")
            raise UsageError(f"{work.folder} has no field {old}; its shards hold {stored or 'only cuts'}")
        if new and (new in here or (self._has_cuts and self._is_in_cuts(new))):
            raise UsageError(f"{work.folder} already has a field {new}; drop or rename that one first")

    def _is_in_cuts(self, field: str) -> bool:
        return any(field_edits.is_listed(cut_in(item), field) for item in self._source.items(()))

    def _new_storage(self) -> str | None:
        """That of the new shards, or None if the values lie in the cuts alone."""
        if self._new is None or (self._new in SUPERVISION_FIELDS and self._has_cuts):
            return None
        if self._files:
            return self._files[0].storage
        return "jsonl" if self._old in SUPERVISION_FIELDS else None

    def publish(self) -> None:
        work, all_cuts = self._work, self._source.layout.cuts
        moves: dict[str, str] = {}
        for shard in progress(range(len(all_cuts)), len(all_cuts), "shards"):
            moves |= {name: os.path.join(work.path, name + STAGED) for name in self._stage(shard)}
        if self._has_cuts:
            cuts = {
                one.name: ShardFile(moves[one.name], storage="jsonl") if one.name in moves else one for one in all_cuts
            }
            moves[INDEX] = publish.stage_index(work, cuts)
        work.fields = {self._old, self._new or self._old}
        work.publish_files(moves, [file.name for file in self._files])

    def _link(self, shard: int) -> str | None:
        """Stage a tar under its new name without copying it, if its manifests can stay and the file system allows."""
        if self._new_storage() != "tar" or {self._old, self._new} & set(MAIN_FIELDS):
            return None
        if shard >= len(files := self._source.layout.files_of(self._old)):
            return None
        file = files[shard]
        name = f"{self._new}{file.name.removeprefix(self._old)}"
        try:
            os.link(os.path.realpath(file.path), os.path.join(self._work.path, name + STAGED))
        except OSError:
            return None
        return name

    def _stage(self, shard: int) -> Iterator[str]:
        """Write the shard's new files, and give the names of those to publish."""
        cuts, storage = self._source.layout.cuts[shard], self._new_storage()
        if linked := self._link(shard):
            yield linked
        fields = {self._new: storage} if self._new and storage and not linked else {}
        # A field that is dropped is not read, so a damaged one can be dropped too.
        needed = {self._old, *(MAIN_FIELDS if self._new in (*MAIN_FIELDS, *SUPERVISION_FIELDS) else ())}
        with shards.ShardEditor(self._work.path, cuts, fields, self._has_cuts, {}) as editor:
            for item in good_items(self._source.read_shard(shard, needed if self._new else ()), self._source.skips):
                changed = self._changed(item)
                editor.write(changed if fields else changed._replace(fields={}), item.cut)
        yield from editor.moves()

    def _changed(self, item: Item) -> EncodedItem:
        with located(item.place):
            if self._new is None:
                return EncodedItem(item.key, {}, field_edits.without(cut_in(item), self._old))
            cut, value = field_edits.renamed(item, self._old, self._new)
        return EncodedItem(item.key, {self._new: value} if value else {}, cut)
