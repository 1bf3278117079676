"""From the members of a tar to the fields that every other format has, and from loose fields to a cut.

A cut in a tar is `KEY.flac` (its recording), `KEY.txt` (its text), `KEY.FIELD.EXT` for each other field, and
`KEY.cut.json`, which keeps the times and supervisions, so that the way back loses nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY, Array
from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS
from kaldi_shar.codecs.members import closeness
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import DEFERRED, VALUE, AudioInfo, Encoded, Form, Record, Timing
from kaldi_shar.codecs.typed import as_json, kind_of
from kaldi_shar.codecs.wave import WAVE
from kaldi_shar.errors import DataError, KaldiSharError
from kaldi_shar.model import manifests
from kaldi_shar.model.attach import CutEditor, in_attaching_order
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, SUPERVISIONS, Manifest
from kaldi_shar.streams.files import load

CUT_MEMBER = "cut.json"
_ARRAY_NAMES = {(2, True): "features", (1, True): "vector", (1, False): "ali"}  # By axes, and whether they are floats.

# For each role, the names that its column usually has, best first, in lower case.
_USUAL = {
    "key": "key id utt_id uttid utterance_id utt audio_id",
    "audio": "audio_filepath audio_file audio_path audio wav wav_path wav_filename wav_file file_name filename "
    "file_path filepath path file recording",
    "text": "text sentence transcript transcription txt wrd words normalized_text",
    "speaker": "speaker speaker_id spk_id spk client_id speaker_name",
    "language": "language lang locale",
    "gender": "gender sex",
    "duration": "duration",
    "start": "offset start start_time begin",
    "end": "end end_time stop",
}
USUAL_NAMES = {role: names.split() for role, names in _USUAL.items()}


def member_name(field: str, record: Record) -> str:
    """The field's name, ending as its member did."""
    suffix = record.suffix or field
    return field if field == suffix or field.endswith("." + suffix) else f"{field}.{suffix}"


def is_wanted_member(member: str, fields: Collection[str]) -> bool:
    """Whether one of `fields` names a tar member: by its whole name, its first part or its extension."""
    return any(closeness(field, member) for field in fields) or (member == "txt" and "text" in fields)


def _common_name(field: str, record: Record, only_audio: bool) -> str:
    stem, _, extension = member_name(field, record).removesuffix(".gz").rpartition(".")
    if record.encoding == "audio" and (only_audio or not stem):
        return "recording"
    if stem:
        return stem.replace(".", "_")
    if record.encoding in ARRAY_ENCODINGS:
        shape, dtype = ARRAY.describe(record)
        return _ARRAY_NAMES.get((len(shape), "f" in dtype), "array")
    return "text" if extension == "txt" else extension


def common_payload_names(item: Item) -> dict[str, str]:
    """For each member of a tar sample that is audio or an array, its common name."""
    only_audio = _has_only_audio(item)
    return {
        member: _common_name(member, record, only_audio)
        for member, record in item.fields.items()
        if record.encoding in ("audio", *ARRAY_ENCODINGS)
    }


def under_both_names(codecs: Codecs, item: Item) -> Codecs:
    """A codec for a tar's audio or array holds whether it was given for the member, as `wav`, or as `recording`."""
    if not (item.by_member and codecs.by_field):
        return codecs
    by_field = {}
    for member, name in common_payload_names(item).items():
        if codec := codecs.named_for(member) or codecs.named_for(name):
            by_field[member] = by_field[name] = codec
    return codecs._replace(by_field={**codecs.by_field, **by_field})


def _has_only_audio(item: Item) -> bool:
    """Whether a single member is audio, with no cut that could give it another name than `recording`."""
    return CUT_MEMBER not in item.fields and sum(record.encoding == "audio" for record in item.fields.values()) == 1


def _has_recording(item: Item, only_audio: bool) -> bool:
    return any(
        record.encoding == "audio" and _common_name(member, record, only_audio) == "recording"
        for member, record in item.fields.items()
    )


def _as_cut(key: str, line: Any) -> Manifest | None:
    return {**line, "id": key} if isinstance(line, dict) and "duration" in line else None


def cut_in_members(item: Item) -> Manifest | None:
    """The cut that a tar sample keeps in a member of its own."""
    member = item.fields.get(CUT_MEMBER) if item.by_member else None
    return _as_cut(item.key, member and decode_field(CUT_MEMBER, member))


def take_timing_from_cut(sample: Item) -> None:
    """Give each array of a tar sample the frame shift and rate in its cut, so that they go on without the cut.

    This is for a reader that did not ask for the cut, so a damaged one is no fault of the sample. An array of another
    shape than the cut lists was made later, as in a joined column, and gets nothing.
    """
    arrays = {member: record for member, record in sample.fields.items() if record.encoding in ARRAY_ENCODINGS}
    with suppress(*manifests.MALFORMED):
        if arrays and (cut := cut_in_members(sample)):
            for member, record in arrays.items():
                listed, name = Item(sample.key, {}, cut), _common_name(member, record, only_audio=False)
                manifest = listed.manifest(name)
                if manifest and manifests.shape_of(manifest) == ARRAY.describe(record).shape:
                    record.timing = listed.timing(name)


def with_common_names(item: Item, keep: Callable[[Record], bool] | None = None) -> Item:
    """The audio member becomes the recording, `txt` the text, and `NAME.EXT` the field NAME.

    With `keep`, the members that fail it are left out unread.
    """
    if not item.by_member:
        return item
    members = {member: record for member, record in item.fields.items() if keep is None or keep(record)}
    line = decode_field(CUT_MEMBER, members.pop(CUT_MEMBER)) if CUT_MEMBER in members else None
    cut = _as_cut(item.key, line)
    only_audio = _has_only_audio(item)
    fields: dict[str, Record] = {}
    for member, record in members.items():
        name = _common_name(member, record, only_audio)
        if name in fields:
            remedy = "choose one with --fields, or read with split=last if the keys have dots in them"
            raise DataError(f"two members would become the field {name}; {remedy}")._at(record.place)
        fields[name] = _stripped(name, record) if name in SUPERVISION_FIELDS and record.encoding == "text" else record
    if cut is None and "json" in members and _has_recording(item, only_audio):
        fields |= {name: record for name, record in _labels_in(members["json"]).items() if name not in fields}
    return Item(item.key, fields, cut, origin=next((record.origin for record in item.fields.values()), ""))


def _labels_in(member: Record) -> dict[str, Record]:
    """The text, speaker, language and gender that a `KEY.json` has under their usual names, as in Emilia."""
    try:
        metadata = decode_field("json", member)
    except DataError:
        return {}  # The fault shows if the member itself is read.
    labels = {}
    for field in SUPERVISION_FIELDS if isinstance(metadata, dict) else ():
        value = next((metadata[name] for name in USUAL_NAMES[field] if isinstance(metadata.get(name), str | int)), None)
        if value is not None:
            labels[field] = Record(member.key, VALUE, str(value).strip(" \t\r\n"), member.origin)
    return labels


def _stripped(name: str, record: Record) -> Record:
    return Record(record.key, VALUE, _json_value(name, record), record.origin)


def _json_value(name: str, record: Record) -> Any:
    readable = record.encoding in (VALUE, "json", "text", "kaldi") or record.suffix.endswith(("txt.gz", "json.gz"))
    value = decode_field(name, record) if readable else b""
    if not isinstance(value, str | int | float | list | dict | None):
        member = member_name(name, record)
        raise DataError(f"a Shar set holds audio, arrays, text and JSON, not {member}; leave it out with --fields")
    return value.strip(" \t\r\n") if isinstance(value, str) and record.encoding not in ("json", VALUE) else value


def with_cut(item: Item, given: Timing) -> Item:
    """The item with a cut that describes all its fields. Text, speaker and the like move into the supervision.

    `given` is the timing of features whose source knows none.
    """
    if item.cut and all(record.is_json or item.manifest(field) for field, record in item.fields.items()):
        return item
    item = with_common_names(item)
    editor = CutEditor(manifests.editable(item.cut or manifests.new_cut(item.key)), item.manifests)
    fields = {}
    for name in in_attaching_order(item.fields):
        record = item.fields[name]
        try:
            if kept := _described(editor, item, name, given):
                manifests.check_field_name(name)
                fields[name] = kept
        except manifests.MALFORMED as error:
            raise manifests.explained(error, record.place) from None
    return item._replace(fields=fields, cut=editor.cut)


def _described(editor: CutEditor, item: Item, name: str, given: Timing) -> Record | None:
    """Fit one field to the cut. Returns its record, unless the value now lies in the supervisions."""
    record, kind = item.fields[name], kind_of(item.fields[name])
    if name in item.manifests or (record.encoding == DEFERRED and item.manifest(name)):
        return record
    if record.encoding == DEFERRED or kind is WAVE or isinstance(kind, Array):
        attach_payload(editor, name, record, given)
        return record
    value = _json_value(name, record)
    if value is None:
        return None
    if name not in (*SUPERVISION_FIELDS, SUPERVISIONS):
        return Record(item.key, VALUE, value, record.origin)
    if value != manifests.own_value(editor.cut, name):
        editor.supervise(name, value if name == SUPERVISIONS else str(value))
    return None


def attach_payload(editor: CutEditor, name: str, record: Record, given: Timing) -> None:
    """List audio or an array in the cut, unless it is listed as it is. Deferred audio comes with its `info`."""
    kind = kind_of(record)
    if record.encoding == "audio" and not record.info:
        record.data = load(record.data)
        record.info = WAVE.convert(record, Form("original")).info  # This refuses audio that is truncated.
    info = kind.describe(record).shape if isinstance(kind, Array) else WAVE.describe(record)
    is_audio = isinstance(info, AudioInfo)
    if (name == "recording" and not is_audio) or (name == "features" and (is_audio or len(info) < 2)):
        raise DataError(f"this member cannot be the field {name}; rename it, or leave it out with --fields")
    listed = manifests.entry(editor.cut, name)
    if not manifests.type_of(listed) or (manifests.audio_info if is_audio else manifests.shape_of)(listed) != info:
        try:
            editor.attach(name, info, record.timing or (given if name == "features" else None))
        except KaldiSharError as error:
            raise error._at(record.place) from None


def members_of(item: EncodedItem, wanted: Collection[str] | None = None) -> dict[str, Encoded]:
    """An exported cut as the members of a tar, by their suffixes. `wanted` lists the fields to keep."""
    cut = item.cut or {}
    members = {}
    for field in dict.fromkeys((*SUPERVISION_FIELDS, *item.fields)):
        encoded = item.fields.get(field)
        if wanted is not None and field not in wanted:
            continue
        if encoded and (encoded.manifest or field not in SUPERVISION_FIELDS):
            members[encoded.extension if field == "recording" else f"{field}.{encoded.extension}"] = encoded
        elif (value := manifests.entry(cut, field) if encoded else manifests.own_value(cut, field)) is not None:
            members["txt" if field == "text" else f"{field}.txt"] = Encoded(item.key, "txt", (str(value).encode(),))
    for field in wanted or ():
        if field not in (*SUPERVISION_FIELDS, *item.fields) and (record := Item(item.key, {}, cut).value(field)):
            members[f"{field}.json"] = as_json(record)  # A value that was asked for, and that only the cut has.
    if wanted is None or "cut" in wanted:
        members[CUT_MEMBER] = Encoded(item.key, "json", (jsontext.dumps(cut),))
    return members
