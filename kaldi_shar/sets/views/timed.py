"""The view in which every item has a cut that holds its labels, so that it can be annotated and cut."""

from __future__ import annotations

from itertools import islice

from kaldi_shar.codecs.record import DEFERRED, Field, Timing
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import located
from kaldi_shar.model import manifests
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.excerpts import Excerpts
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.model.members import json_value, with_only
from kaldi_shar.sets.source import Fields, FieldType, Source, peek_items
from kaldi_shar.sets.views.base import Mapped

_LABELS = (SUPERVISIONS, *SUPERVISION_FIELDS)
_SURVEYED = 64  # The samples of tars that show their fields.


def _holds(record: Field) -> FieldType:
    return "payload" if record.encoding == DEFERRED or kind_of(record) else "json"


class Timed(Mapped):
    """A tar's members become plain fields under their common names. No long recording is read for this."""

    def __init__(self, whole: Source) -> None:
        super().__init__(whole)
        declared = whole.schema
        if declared is None and whole.seekable:
            items = peek_items(islice(whole.read(), _SURVEYED))
            declared = {field: _holds(record) for item in items for field, record in item.fields.items()}
        self._labels = [label for label in _LABELS if whole.schema is None or label in whole.schema]
        if declared is not None:
            self.schema = {field: holds for field, holds in declared.items() if field not in _LABELS}

    def needed(self, fields: Fields) -> Fields:
        """A tar's arrays are fitted to its audio."""
        if fields is None:
            return None
        return {*fields, *self._labels, *(["recording"] if fields and self.whole.schema is None else ())}

    def change(self, item: Item, fields: Fields) -> Item:
        if item.cut and not any(record.member or field in _LABELS for field, record in item.fields.items()):
            return item
        with located(item.place):
            labels = {
                label: json_value(label, item.payload(label), item.cut) for label in _LABELS if label in item.fields
            }
            records = {field: _unread(item, field) for field in item.fields if field not in labels}
            item = with_cut(item._replace(fields=records, absent=()), Timing())
            editor = CutEditor(manifests.editable(item.cut or manifests.new_cut(item.key)), item.manifests)
            for label, value in labels.items():
                if value is not None and value != manifests.own_value(editor.cut, label):
                    editor.supervise(label, value if label == SUPERVISIONS else str(value))
        return with_only(item._replace(cut=editor.cut), fields)


def _unread(item: Item, field: str) -> Field:
    record = item.fields[field]
    if record.encoding != "audio" or field in item.manifests:
        return record
    whole = Excerpts(record)
    return whole.deferred(item.key, 0, whole.info.samples, record.origin)
