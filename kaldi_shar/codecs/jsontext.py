"""JSON through orjson, with the standard library for what orjson would refuse or change."""

from __future__ import annotations

import enum
import re
from typing import TYPE_CHECKING, Any

from kaldi_shar.errors import DataError, ValueTypeError
from kaldi_shar.streams import lines
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support.lazy import lazy_module

if TYPE_CHECKING:
    import dataclasses
    import json

    import orjson
else:
    dataclasses, json, orjson = lazy_module("dataclasses"), lazy_module("json"), lazy_module("orjson")

_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_HUGE_INTEGER = re.compile(b"0" * 19 + rb"(?<![.0]0{19})")  # A pattern that starts with plain text is found sooner.


def loads(data: Buffer) -> Any:
    data = bytes(data)
    shape = data.translate(_AS_ZEROS)
    if b"0" * 19 not in shape or not _HUGE_INTEGER.search(shape):  # orjson would make such a number a float.
        try:
            return orjson.loads(data)
        except ValueError:
            pass
    text = lines.utf8(data.removeprefix(lines.BOM))
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"this is not valid JSON ({error}); mend or restore the file") from None


def dumps(value: object, allow_nan: bool = True) -> bytes:
    """NaN and Infinity are written as Python and Lhotse write them, although strict JSON has neither."""
    try:
        data = orjson.dumps(value, default=_plain)
        if data.find(b"null") < 0:  # orjson writes NaN as null, so any null gets a second look.
            return data
    except TypeError:
        pass
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=allow_nan, separators=(",", ":"), default=_plain)
        return text.encode()
    except UnicodeEncodeError:
        raise DataError("the text is not UTF-8; convert its file, as in: iconv -f LATIN1 -t UTF-8") from None
    except (ValueError, RecursionError) as error:
        if "float" in str(error):
            raise DataError("JSON cannot hold NaN or inf; replace the value, or store it as an array") from None
        raise DataError("the value contains itself or is nested too deeply for JSON; flatten it") from None
    except TypeError as error:
        raise ValueTypeError(f"{error}; convert it, or store it as another field type") from None


def _plain(value: object) -> object:
    """Convert what an encoder does not know, so that both encoders accept the same types."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
    try:
        return orjson.loads(orjson.dumps(value))  # Dates, times and UUIDs become strings.
    except TypeError:
        raise TypeError(f"JSON cannot hold a {type(value).__name__}") from None
