"""What the columns of one Parquet file hold, by their types and by Hugging Face's description of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.rows.columns import Columns, is_usual
from kaldi_shar.formats.rows.own_columns import PARQUET
from kaldi_shar.formats.rows.parquet import cells, layout
from kaldi_shar.model.manifests import nested
from kaldi_shar.support import advice

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


def _class_names(feature: object) -> list[str] | None:
    """The names of the classes, if the feature is a ClassLabel or a list of them."""
    feature = feature[0] if isinstance(feature, list) and feature else nested(feature, ["feature"]) or feature
    names = nested(feature, ["names"])
    return names if nested(feature, ["_type"]) == "ClassLabel" and isinstance(names, list) else None


def _named(label: object, names: list[str]) -> object:
    """Hugging Face writes -1 for a label that is not known."""
    if isinstance(label, list):
        return [_named(one, names) for one in label]
    if not isinstance(label, int) or label >= len(names):
        return label
    return names[label] if label >= 0 else None


class Schema:
    """Made from a file's footer.

    Attributes:
        holds: For each column, what kind of value it has.
        is_ours: Whether the columns are those that we write, so that no name needs guessing.
    """

    def __init__(self, footer: pq.FileMetaData) -> None:
        arrow = footer.schema.to_arrow_schema()
        metadata = footer.metadata or {}
        features = nested(jsontext.loads(metadata.get(layout.HUGGING_FACE, b"{}")), ["info", "features"])
        if len(set(arrow.names)) < len(arrow.names):
            raise DataError("two columns have the same name; rename one")
        self.size = footer.serialized_size
        self.group_sizes: list[int] = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
        self.holds = {field.name: cells.holds(field.type) for field in arrow}
        self.is_ours = self.holds.get(layout.CUT) == "plain"
        self._leaves = {footer.schema.column(at).path for at in range(footer.num_columns)}
        self._labels = {name: names for name in self.holds if (names := _class_names(nested(features, [name])))}
        ours = jsontext.loads(metadata.get(layout.OURS, b"{}"))
        self._json = as_json if isinstance(as_json := nested(ours, ["json"]), list) else []
        # Files of 0.2.0 have no names to unescape.
        self._own = PARQUET if nested(ours, ["escaped"]) else PARQUET._replace(is_taken=lambda name: False)
        self._audio = []
        for name, holds in self.holds.items():
            declared = nested(features, [name, "_type"])
            if name in self._labels:
                self.holds[name] = "plain"
            elif holds == "samples" or (holds == "file" and declared in ("Audio", None)):  # An Image is a file too.
                self._audio.append(name)

    def columns(self, given: Mapping[str, str], origin: str, roles: Collection[str]) -> Columns:
        names = [name for name in self.holds if name != layout.CUT or not self.is_ours]
        if self.is_ours:
            return Columns(names, given, origin, roles, own=self._own)
        typed = [name for name in self._audio if is_usual(name, "audio")] or self._audio
        if len(typed) > 1 and "audio" not in given and layout.AUDIO not in typed:
            raise UsageError(
                f"{origin} has audio in {', '.join(typed)}; name the recording with {advice.options(audio='COLUMN')}"
            )
        main = layout.AUDIO if layout.AUDIO in typed else next(iter(typed), None)
        return Columns(names, given, origin, roles, {"audio": main} if main else None)

    def payloads(self, columns: Columns) -> dict[str, str]:
        """The column of each field that holds audio or arrays. It lets an array `features` keep that name."""
        found = {"recording": columns.roles["audio"]} if "audio" in columns.roles else {}
        if found and self.holds.get(found["recording"]) in (None, "array", "other"):
            remedy = f"Name them with {advice.options(audio='COLUMN')}"
            raise columns.refusal(f"{found['recording']} holds no audio files", remedy)
        if self.holds.get("features") == "array" and "features" in columns.fields:
            columns.fields["features"] = "features"
        large = [name for name in columns.fields if name in self._audio or self.holds[name] == "array"]
        return found | {columns.fields[name]: name for name in large}

    def small_columns(self, columns: Columns) -> list[str]:
        return [name for name, holds in self.holds.items() if holds == "plain" and name != columns.roles.get("audio")]

    def path_column(self, columns: Columns) -> str:
        """Where the names of the audio files are, to be read without their bytes. Empty if nowhere."""
        audio = columns.roles.get("audio", "")
        if self.holds.get(audio) == "plain":
            return audio
        return f"{audio}.path" if f"{audio}.path" in self._leaves else ""

    def rows(self, table: pa.Table) -> list[dict[str, object]]:
        """With the names of ClassLabels in place of their numbers."""
        rows = cells.plain_rows(table)
        for name in table.column_names:
            for row in rows if name in self._labels else ():
                row[name] = _named(row[name], self._labels[name])
            for row in rows if name in self._json else ():
                row[name] = row[name] and jsontext.loads(str(row[name]).encode())
        return rows
