"""The rows of a manifest, whichever kind of file it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from kaldi_shar.formats.rows.json_rows import as_text, json_rows
from kaldi_shar.formats.rows.manifest.delimited import delimited_sheet
from kaldi_shar.streams.lines import recoded
from kaldi_shar.streams.reader import Reader
from kaldi_shar.streams.zipped import unzipped
from kaldi_shar.support.skips import Skips

Rows = Iterable[tuple[str, object]]  # Each with its place in the file.
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


def read_rows(raw: Reader, name: str, given: Mapping[str, str], skips: Skips) -> Rows:
    if raw.peek(4).startswith(_WORKBOOKS):
        from kaldi_shar.formats.rows.manifest.workbook import workbook_sheet

        return workbook_sheet(raw, name, given, skips)
    reader = as_text(recoded(unzipped(raw), given["encoding"]) if "encoding" in given else raw, name)
    is_named_json = name.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
    if is_named_json or re.match(rb'\s*(\{\s*["}]|\[\s*[{\]])', reader.peek(4096)):
        return json_rows(reader, name, skips)
    return delimited_sheet(reader, name, given, skips)
