"""The columns of several splits as the one list of `features` that a dataset card declares for them all."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.rows.parquet import cells, layout
from kaldi_shar.model.manifests import nested

Feature = dict[str, object]  # As the card's YAML has it.
_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}
_NULL: Feature = {"dtype": "null"}
_ANY_AUDIO: Feature = {"dtype": "audio"}
_FLOAT: Feature = {"dtype": "float64"}


def features_of(schema: pa.Schema) -> dict[str, Feature]:
    declared = nested(jsontext.loads((schema.metadata or {}).get(layout.HUGGING_FACE, b"{}")), ["info", "features"])
    return {field.name: _feature(field.type, nested(declared, [field.name])) for field in schema}


def _feature(kind: pa.DataType, declared: object) -> Feature:
    """`declared` is what the file's own metadata says of the column, or of this part of it."""
    kind, name = cells.stored_type(kind), nested(declared, ["_type"])
    if name == "Audio" or (name is None and cells.holds(kind) == "file"):
        rate = nested(declared, ["sampling_rate"])
        return {"dtype": {"audio": {"sampling_rate": rate}}} if rate else _ANY_AUDIO
    if name in ("Image", "Video"):
        return {"dtype": str(name).lower()}
    if name == "ClassLabel" and isinstance(names := nested(declared, ["names"]), list):
        return {"dtype": {"class_label": {"names": {str(number): label for number, label in enumerate(names)}}}}
    if cells.is_list(kind):
        inner = declared[0] if isinstance(declared, list) and declared else nested(declared, ["feature"])
        return {"list": _feature(kind.value_type, inner)}
    if pa.types.is_struct(kind):
        return {"struct": [{"name": one.name, **_feature(one.type, nested(declared, [one.name]))} for one in kind]}
    if pa.types.is_dictionary(kind):
        return _feature(kind.value_type, None)
    return {"dtype": _DTYPES.get(str(kind), str(kind).removeprefix("large_"))}


def _common(one: Feature, other: Feature) -> Feature | None:
    """A feature that holds the values of both unchanged."""
    pair = [one, other]
    if one == other or _NULL in pair:
        return other if one == _NULL else one
    if all(feature == _ANY_AUDIO or nested(feature, ["dtype", "audio"]) for feature in pair):
        return _ANY_AUDIO  # `datasets` would resample to a declared rate.
    if isinstance(inner := one.get("list"), dict) and isinstance(other_inner := other.get("list"), dict):
        return {"list": common} if (common := _common(inner, other_inner)) else None
    dtypes = [str(feature.get("dtype")) for feature in pair]
    if all(dtype.startswith("int") for dtype in dtypes):
        return {"dtype": "int64"}
    return _FLOAT if all(dtype.startswith(("int", "float")) for dtype in dtypes) else None


def united(splits: Mapping[str, Mapping[str, Feature]], folder: str) -> dict[str, Feature]:
    """Every column that any split has. `datasets` gives None for those that a split lacks."""
    features: dict[str, Feature] = {}
    first: dict[str, str] = {}
    for split, its_features in splits.items():
        for name, feature in its_features.items():
            first.setdefault(name, split)
            if (common := _common(features.get(name, feature), feature)) is None:
                raise UsageError(
                    f"the column {name} would hold one type in the split {first[name]} of {folder} and another in "
                    f"{split}, so they could not be loaded together; write to another folder, or rename the field"
                )
            features[name] = common
    return features
