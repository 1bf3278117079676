"""Writing Parquet files that Hugging Face's `datasets` opens with an Audio column.

All files of a set need one schema, which only the last row settles. So they are made at the end, from the parts.
"""

from __future__ import annotations

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.policy import Codecs
from kaldi_shar.codecs.record import StoredRecord, Timing
from kaldi_shar.errors import DataError, ExistsError, UsageError
from kaldi_shar.formats.names import escaped
from kaldi_shar.formats.rows.own_columns import PARQUET
from kaldi_shar.formats.rows.parquet import cells, layout
from kaldi_shar.formats.rows.parquet.card import Split, update_card
from kaldi_shar.formats.rows.parquet.features import features_of
from kaldi_shar.formats.rows.parquet.groups import schema_of
from kaldi_shar.formats.rows.sink import RowsSink, labels_of, target_path
from kaldi_shar.model import manifests
from kaldi_shar.model.cut import for_lhotse
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.export import export
from kaldi_shar.model.item import EncodedItem, Item, cut_in
from kaldi_shar.model.side_tables import SEGMENT_START
from kaldi_shar.sets.sink import Encoder, Receipt, Writing
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.work.staged_part import staged_rows, staged_tar
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import disk
from kaldi_shar.streams.files import File, open_file
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.tar import archive
from kaldi_shar.streams.transaction import create_staged, entries
from kaldi_shar.support import advice, log
from kaldi_shar.support.lazy import np
from kaldi_shar.support.progress import progress

_GROUP_BYTES = 16 << 20  # Every reader must load a whole row group to get one row.
_FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _encode(codecs: Codecs, item: Item) -> EncodedItem:
    """The row has the small `values`, and what is known of the `payloads`, which follow in the tar in that order."""
    exported = export(with_cut(item, Timing()), codecs, keep_outside=False)
    cut = cut_in(exported)
    values = {layout.KEY: item.key, layout.DURATION: float(cut["duration"]), **labels_of(exported)}
    in_cut = {SEGMENT_START, *(name for field in manifests.data_fields(cut) for name in manifests.companions(field))}
    for name, value in (cut.get("custom") or {}).items():
        if manifests.is_free_name(name) and not manifests.type_of(value) and name not in in_cut:
            values[escaped(name, PARQUET.is_taken)] = value
            manifests.set_entry(cut, name, None)
    values[layout.CUT] = jsontext.dumps(for_lhotse(cut)).decode()
    members, payloads = {}, {}
    for field, encoded in exported.fields.items():
        if not encoded.manifest:
            continue
        column = layout.AUDIO if field == "recording" else escaped(field, PARQUET.is_taken)
        members[column] = encoded
        if manifests.type_of(encoded.manifest) == "recording":
            payloads[column] = {"extension": encoded.extension, "rate": encoded.audio.rate}
        elif not encoded.array.shape or np.dtype(encoded.array.dtype).kind not in "iuf":
            raise UsageError(f"{field} is no array of numbers, which a list column needs; {advice.leave_out(field)}")
        else:
            axes, dtype = len(encoded.array.shape), np.dtype(encoded.array.dtype).name
            payloads[column] = {"extension": encoded.extension, "axes": axes, "dtype": dtype}
    row = {"values": {name: value for name, value in values.items() if value is not None}, "payloads": payloads}
    jsontext.dumps(row)  # A value that JSON cannot hold is this item's fault, which `p` may skip.
    return EncodedItem(item.key, members, notes=row)


class _Column(NamedTuple):
    """`holds` is "audio", "array", "strings", "json" or "scalar". `feature` describes the column to `datasets`."""

    holds: str
    type: pa.DataType
    feature: dict[str, object]


def _value_type(value: object) -> str:
    if type(value) is int:
        return "int64" if abs(value) <= 2**53 else "wide" if abs(value) < 2**63 else "json"
    if isinstance(value, list) and all(isinstance(one, str | None) for one in value):
        return "strings"
    return {bool: "bool", float: "float64", str: "string"}.get(type(value), "json")


def _scalar_column(types: set[str]) -> _Column:
    """Whole numbers go with fractions only while a float holds them exactly. Any other mix is JSON text."""
    holds, name = "scalar", next(iter(types))
    if types == {"strings"}:
        text = _scalar_column({"string"})
        return _Column("strings", pa.list_(text.type), {"feature": text.feature, "_type": "Sequence"})
    if types <= {"int64", "wide"}:
        name = "int64"
    elif types <= {"int64", "float64"}:
        name = "float64"
    elif len(types) > 1 or name == "json":
        holds, name = "json", "string"
    return _Column(holds, pa.type_for_alias(name), {"dtype": name, "_type": "Value"})


def _payload_column(name: str, seen: set[tuple[object, ...]]) -> _Column:
    """`seen` has the rate, the number of axes and the dtype of each kind of value in the column."""
    rates, axes, dtypes = map(set, zip(*seen, strict=True))
    if len(axes) > 1:
        raise DataError(f"the values of {name} differ in kind or in their axes; {advice.leave_out(name)}")
    if axes == {None}:  # `datasets` resamples to a declared rate, so mixed rates declare none.
        return _Column("audio", _FILE, {"sampling_rate": rates.pop() if len(rates) == 1 else None, "_type": "Audio"})
    dtype = np.result_type(*dtypes)
    kind = pa.from_numpy_dtype(dtype)
    feature: dict[str, object] = {"dtype": dtype.name, "_type": "Value"}
    for _ in range(axes.pop()):
        kind, feature = pa.list_(kind), {"feature": feature, "_type": "Sequence"}
    return _Column("array", kind, feature)


def _columns(parts: Sequence[Receipt]) -> dict[str, _Column]:
    values: dict[str, set[str]] = defaultdict(set)
    payloads: dict[str, set[tuple[object, ...]]] = defaultdict(set)
    for row in (row for part in parts for row in staged_rows(part)):
        for name, value in row["values"].items():
            values[name].add(_value_type(value))
        for name, about in row["payloads"].items():
            payloads[name].add((about.get("rate"), about.get("axes"), about.get("dtype")))
    for name in values.keys() & payloads.keys():
        raise DataError(f"{name} holds both payloads and plain values; {advice.leave_out(name)}")
    columns = {name: _scalar_column(types) for name, types in values.items()}
    key, cut = columns.pop(layout.KEY), columns.pop(layout.CUT)
    large = {name: _payload_column(name, seen) for name, seen in payloads.items()}
    return {layout.KEY: key, **large, **columns, layout.CUT: cut}


def _schema(columns: dict[str, _Column]) -> pa.Schema:
    features = {name: column.feature for name, column in columns.items()}
    as_json = [name for name, column in columns.items() if column.holds == "json"]
    metadata = {
        layout.HUGGING_FACE: jsontext.dumps({"info": {"features": features}}),
        layout.OURS: jsontext.dumps({"json": as_json, "escaped": True}),
    }
    return pa.schema([(name, column.type) for name, column in columns.items()], metadata)


def _row_groups(part: Receipt) -> Iterator[list[dict[str, object]]]:
    members = archive.members(from_file(File(staged_tar(part))))
    group: list[dict[str, object]] = []
    size = 0
    for row in staged_rows(part):
        values, key = row["values"], row["values"][layout.KEY]
        size += len(values[layout.CUT])
        for name, about in row["payloads"].items():
            data = load(next(members)[1])
            size += len(data)
            if "rate" in about:
                values[name] = {"bytes": data, "path": f"{key}.{about['extension']}"}
            else:
                values[name] = ARRAY.decode(StoredRecord(key, about["extension"], data, name))
        group.append(values)
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _arrow_array(column: _Column, values: list[object]) -> pa.Array:
    if column.holds == "array":
        return cells.nested(values, column.type)
    if column.holds == "json":
        values = [None if value is None else jsontext.dumps(value).decode() for value in values]
    return pa.array(values, column.type)


class _Writable(io.RawIOBase):
    """An Output as the file that pyarrow expects."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._output.write(bytes(data))
        return len(data)


def _write_file(output: Output, parts: Sequence[Receipt], columns: dict[str, _Column]) -> None:
    """Audio is left uncompressed, so that a reader can take one file from where it lies."""
    schema = _schema(columns)
    small = [name for name, column in columns.items() if column.holds in ("scalar", "json")]
    options = {"compression": dict.fromkeys(small, "snappy"), "use_dictionary": small, "write_statistics": small}
    with pq.ParquetWriter(_Writable(output), schema, write_page_checksum=True, **options) as writer:
        for part in parts:
            for rows in _row_groups(part):
                arrays = [_arrow_array(column, [row.get(name) for row in rows]) for name, column in columns.items()]
                writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
            with disk.doing(f"remove {staged_tar(part)}"):
                os.unlink(staged_tar(part))  # So that the disk never holds the whole set twice.


def _check_neighbours(folder: str) -> None:
    """Refuse to hide the files in data/ behind new ones, and other files that readers would take too."""
    paths = layout.files_in(folder, writing=True)
    if paths and os.path.dirname(paths[0]) == os.path.join(folder, "data"):
        raise UsageError(f"{folder} keeps its Parquet files in data/; write to {os.path.dirname(paths[0])}/")
    if strays := [name for name in map(os.path.basename, paths) if not layout.SHARD.fullmatch(name)]:
        held = log.examples(strays, len(strays))
        raise ExistsError(
            f"{folder} has {held}, which readers would mix into the set; move it, or choose another folder"
        )


class ParquetSink(RowsSink):
    """The target is a folder, which gets the split `train`, or `DIR/SPLIT-*`, or one file `NAME.parquet`."""

    def __init__(self, spec: Specifier, writing: Writing) -> None:
        folder = target_path(spec)
        parent, base = os.path.split(folder)
        self._split, self._only_file, self._is_named = "train", "", True
        if match := re.fullmatch(r"(\w+)-\*(\.parquet)?", base):
            folder, self._split = parent, match[1]
        elif "*" in base:
            raise UsageError(f"{spec.source}: a pattern to write has the form DIR/SPLIT-*, as in hf/test-*")
        elif base.lower().endswith(layout.ENDING) and not os.path.isdir(folder):
            folder, self._only_file = parent, base
            if spec.shard_size and "shard-size" in spec.given:
                raise UsageError(f"{spec.source} names one file; drop shard-size=, or name a folder")
        else:
            self._is_named = False
        if not self._only_file:
            _check_neighbours(folder or ".")
        super().__init__(spec, writing, folder or ".", self._only_file or self._split)

    def begin(self, source: Source, fields: Fields) -> Encoder:
        if "lilcom" in self.codecs.by_field.values():
            raise UsageError("Parquet holds arrays as lists of numbers, not as lilcom; drop that --field")
        if not self._is_named:
            self._check_no_other_split(source)
        return partial(_encode, self.codecs)

    def _check_no_other_split(self, source: Source) -> None:
        """A copy in place must not put the items of test-* into train-* as well."""
        read = [name for name in self.own_files_read(source) if name.endswith(layout.ENDING)]
        if others := [name for name in read if not self._is_own(name)]:
            raise UsageError(
                f"{self.spec.source} would add the items of {min(others)} to the split train; "
                f"name one split on both sides, as in parquet:{self._transaction.folder}/test-*"
            )

    def old_files(self) -> list[str]:
        return sorted(name for name in entries(self.home, writing=True) or () if self._is_own(name))

    def _is_own(self, name: str) -> bool:
        match = layout.SHARD.fullmatch(name)
        return name == self._only_file if self._only_file else bool(match and match["split"] == self._split)

    def stage(self, parts: Sequence[Receipt]) -> list[str]:
        columns = _columns(parts)
        files = {f"{self._split}-{at:05d}-of-{len(parts):05d}.parquet": [part] for at, part in enumerate(parts)}
        files = {self._only_file: list(parts)} if self._only_file else files
        if not self._only_file:
            size = sum(os.path.getsize(staged_tar(part)) for part in parts)
            self._new = Split(next(iter(files)), features_of(_schema(columns)), sum(part.items for part in parts), size)
        for name, its_parts in progress(files.items(), len(files), "files"):
            with create_staged(self.work_path, name) as output:
                _write_file(output, its_parts, columns)
        return list(files)

    def before_publishing(self, names: Sequence[str]) -> None:
        """The card goes first. If we are killed between the two, `datasets` fails, where it might else mix splits."""
        if self._only_file:
            return
        self._transaction.check_unchanged(names)
        splits: dict[str, Split] = {}
        for name, path in sorted((entries(self.home, writing=True) or {}).items()):
            if (match := layout.SHARD.fullmatch(name)) and match["split"] not in (self._split, *splits):
                splits[match["split"]] = Split(name, features_of(schema_of(open_file(path))))
        update_card(self.home, {**splits, self._split: self._new}, self._split)
