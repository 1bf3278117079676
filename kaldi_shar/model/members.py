"""An item as the members of a WebDataset tar, and back.

In a tar, an item is `KEY.flac` (its recording), `KEY.txt` (its text), `KEY.FIELD.EXT` for each other field, and
`KEY.cut.json`, which keeps the times and supervisions, so that the way back loses nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.decoding import decode_field
from kaldi_shar.codecs.extensions import ARRAY_ENCODINGS, encoding_of
from kaldi_shar.codecs.members import match
from kaldi_shar.codecs.record import VALUE, Encoded, Field, Record, StoredRecord, ValueRecord
from kaldi_shar.codecs.typed import as_json
from kaldi_shar.errors import DataError, located
from kaldi_shar.model import manifests
from kaldi_shar.model.cut import checked_cut, for_lhotse
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, CutLine
from kaldi_shar.model.usual_names import USUAL_NAMES
from kaldi_shar.streams.spans import Payload
from kaldi_shar.support import advice

CUT_MEMBER = "cut.json"
_ARRAY_NAMES = {(2, True): "features", (1, True): "vector", (1, False): "ali"}  # By axes, and whether they are floats.
_MOST_LAYOUTS = 1000
_LABEL_NAMES = {name for field in SUPERVISION_FIELDS for name in USUAL_NAMES[field]}


def file_ending(record: Field) -> str:
    """A member's name, ending as its file did. The two differ where a `member_fn` chose the name."""
    member, suffix = record.member, record.suffix or record.member
    return member if member == suffix or member.endswith("." + suffix) else f"{member}.{suffix}"


def is_asked_for(field: str, member: str, names: Collection[str]) -> bool:
    """Whether one of `names` is the field's, or means the tar member that holds it."""
    return field in names or (bool(member) and any(match(name, member) for name in names))


def may_be_asked_for(member: str, names: Collection[str]) -> bool:
    """As `is_asked_for`, where only the member's name is known, so that it may yet become one of several fields."""
    encoding = encoding_of(member)
    fields = ["recording"] if encoding == "audio" else list(_ARRAY_NAMES.values()) if member in ARRAY_ENCODINGS else []
    return any(is_asked_for(field, member, names) for field in (*fields, "text" if member == "txt" else member))


def with_only(item: Item, fields: Collection[str] | None) -> Item:
    """The item with only the fields that are asked for."""
    if fields is None or not (item.fields or item.absent):
        return item
    stored = {field: record for field, record in item.fields.items() if is_asked_for(field, record.member, fields)}
    return item._replace(fields=stored, absent=tuple(one for one in item.absent if may_be_asked_for(one, fields)))


def _field_name(record: StoredRecord, is_only_audio: bool) -> str:
    stem, _, extension = file_ending(record).removesuffix(".gz").rpartition(".")
    if record.encoding == "audio" and (is_only_audio or not stem):
        return "recording"
    if stem:
        return stem.replace(".", "_")
    if record.encoding in ARRAY_ENCODINGS:
        shape, dtype = ARRAY.describe(record)
        return _ARRAY_NAMES.get((len(shape), "f" in dtype), "array")
    return "text" if extension == "txt" else extension


class MemberNames:
    """Makes items of the samples of one source. The first sample with some members names them for all like it."""

    def __init__(self) -> None:
        self._fields: dict[tuple[str, ...], list[str]] = {}

    def _field_names(self, members: Mapping[str, StoredRecord]) -> list[str]:
        if known := self._fields.get(tuple(members)):
            return known
        is_only_audio = CUT_MEMBER not in members and [one.encoding for one in members.values()].count("audio") == 1
        names, is_certain = [], True
        for record in members.values():
            try:
                names.append(_field_name(record, is_only_audio))
            except DataError:  # The fault shows when the array is read.
                names.append("features")
                is_certain = False
        if is_certain and len(self._fields) < _MOST_LAYOUTS:
            self._fields[tuple(members)] = names
        return names

    def item(self, key: str, members: Mapping[str, StoredRecord], wanted: Collection[str] | None) -> Item:
        """The audio becomes the recording, `txt` the text, `NAME.EXT` the field NAME, and CUT_MEMBER the cut.

        A member whose name is taken gets a name with a dot in it, and a CUT_MEMBER that holds no sound cut stays a
        field. SampleReader can thus show them, and `check_members` tells all other readers.
        """
        cut, fields = None, dict[str, Field]()
        if CUT_MEMBER in members:
            with suppress(DataError):
                cut = _cut_in(members[CUT_MEMBER])
        names = self._field_names(members)
        for field, record in zip(names, members.values(), strict=True):
            is_stored = not (cut and record.member == CUT_MEMBER)
            if is_stored and (wanted is None or is_asked_for(field, record.member, wanted)):
                fields[f"{field}.{record.member}" if field in fields else field] = record
        if cut:
            _unlist_later_arrays(cut, fields)
            # A field of this name has no member, as CUT_MEMBER stands in its place.
            if (value := manifests.own_value(cut, "cut")) is not None and (wanted is None or "cut" in wanted):
                fields["cut"] = ValueRecord(key, value, members[CUT_MEMBER].origin)
        elif "json" in members and "recording" in names:
            absent = [name for name in SUPERVISION_FIELDS if name not in names and (wanted is None or name in wanted)]
            fields |= _labels_in(members["json"], absent) if absent else {}
        return Item(key, fields, cut, origin=next(iter(members.values())).origin)


def _cut_in(member: StoredRecord) -> CutLine | None:
    line = decode_field(CUT_MEMBER, member)
    with located(member.place):
        return checked_cut({**line, "id": member.key}) if isinstance(line, dict) and "duration" in line else None


def _unlist_later_arrays(cut: CutLine, fields: Mapping[str, Field]) -> None:
    """An array of another shape than the cut lists was made later, as in a joined column."""
    for field, record in fields.items():
        if isinstance(record, StoredRecord) and record.encoding in ARRAY_ENCODINGS:
            with suppress(DataError):  # The fault shows when the array is read.
                listed = manifests.manifest_in(cut, field)
                if listed and manifests.extent_of(listed) != ARRAY.describe(record).shape:
                    manifests.set_entry(cut, field, None)


def _labels_in(member: StoredRecord, labels: Collection[str]) -> dict[str, Field]:
    """The text, speaker, language and gender that a `KEY.json` has under their usual names, as in Emilia."""
    try:
        metadata = decode_field("json", member)
    except DataError:
        return {}  # The fault shows if the member itself is read.
    if not isinstance(metadata, dict) or _LABEL_NAMES.isdisjoint(metadata):
        return {}
    found: dict[str, Field] = {}
    for field in labels:
        value = next((metadata[name] for name in USUAL_NAMES[field] if isinstance(metadata.get(name), str | int)), None)
        if value is not None:
            found[field] = ValueRecord(member.key, str(value).strip(" \t\r\n"), member.origin)
    return found


def check_members(item: Item, only: Callable[[Field], bool] | None = None) -> None:
    """Raise if a sample's cut is damaged, or if two of its members have one name. `only` picks those that count."""
    for field, record in item.fields.items():
        if record.member == CUT_MEMBER and isinstance(record, StoredRecord):
            _cut_in(record)
        elif record.member and "." in field:
            name = field.partition(".")[0]
            if name in item.fields and (only is None or (only(record) and only(item.fields[name]))):
                chooser = advice.flag_or("--fields", "shar-copy --fields first")
                remedy = f"choose one with {chooser}, or read with split=last if the keys have dots in them"
                raise DataError(f"two members would become the field {name}; {remedy}").at(record.place)


def stored_name(item: Item, name: str) -> str | None:
    """The stored field that has this name, or whose tar member has."""
    return next((field for field, record in item.fields.items() if name in (field, record.member)), None)


def members_in(item: Item, wanted: Collection[str] | None = None) -> dict[str, Record]:
    """The members of an item that came from a tar, by their names. Its cut is one of them, if that is `wanted`."""
    members = {record.member: item.payload(field) for field, record in item.fields.items() if record.member}
    if item.cut and (wanted is None or is_asked_for("cut", CUT_MEMBER, wanted)):
        members[CUT_MEMBER] = new_member(item.key, CUT_MEMBER, jsontext.dumps(for_lhotse(item.cut)), item.origin)
    return members


def new_member(key: str, name: str, data: Payload, origin: str) -> StoredRecord:
    return StoredRecord(key, encoding_of(name), data, origin, suffix=name, member=name)


def label_member(field: str) -> str:
    """The member that we write for the text, the speaker, the language or the gender."""
    return "txt" if field == "text" else f"{field}.txt"


def json_value(name: str, record: Record, cut: CutLine | None) -> object:
    """The value of a field that is neither audio nor an array."""
    readable = record.encoding in (VALUE, "json", "text", "kaldi") or record.suffix.endswith(("txt.gz", "json.gz"))
    value = decode_field(name, record) if readable else b""
    if not isinstance(value, str | int | float | list | dict | None):
        member = file_ending(record) or name
        raise DataError(f"a Shar set holds audio, arrays, text and JSON, not {member}; {advice.leave_out(name)}")
    is_text_file = isinstance(value, str) and record.encoding not in ("json", VALUE)
    return text_of_file(str(value), name, cut) if is_text_file else value


def text_of_file(text: str, field: str, cut: CutLine | None) -> str:
    """A member's text. One that ends in a line break was saved as a text file, and loses the whitespace at its ends.

    What we wrote from a cut stays exactly as that has it.
    """
    own = manifests.own_value(cut, field) if cut else None
    if isinstance(own, str) and own.removeprefix("\ufeff") == text:
        return own
    return text.strip(" \t\r\n") if text.endswith(("\n", "\r")) else text


def exported_members(item: EncodedItem, wanted: Collection[str] | None = None) -> dict[str, Encoded]:
    """An exported cut as the members of a tar, by their suffixes. `wanted` lists the fields to keep."""
    cut = cut_in(item)
    members = {}
    for field in dict.fromkeys((*SUPERVISION_FIELDS, *item.fields)):
        encoded = item.fields.get(field)
        if wanted is not None and field not in wanted:
            continue
        if encoded and (encoded.manifest or field not in SUPERVISION_FIELDS):
            members[encoded.extension if field == "recording" else f"{field}.{encoded.extension}"] = encoded
        elif (value := manifests.entry(cut, field) if encoded else manifests.own_value(cut, field)) is not None:
            members[label_member(field)] = Encoded(item.key, "txt", (str(value).encode(),))
    for field in wanted or ():
        if field not in (*SUPERVISION_FIELDS, *item.fields) and (record := Item(item.key, {}, cut).value(field)):
            members[f"{field}.json"] = as_json(record)  # A value that was asked for, and that only the cut has.
    if wanted is None or "cut" in wanted:
        members[CUT_MEMBER] = Encoded(item.key, "json", (jsontext.dumps(for_lhotse(cut)),))
    return members
