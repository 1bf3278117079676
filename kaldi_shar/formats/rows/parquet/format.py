"""What `parquet:` offers: Hugging Face audio sets. pyarrow is imported only when one is opened."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from kaldi_shar.formats.paths import is_folder
from kaldi_shar.formats.rows.parquet import layout
from kaldi_shar.specifier import escape
from kaldi_shar.support.lazy import import_extra

if TYPE_CHECKING:
    from kaldi_shar.sets.sink import Sink, Writing
    from kaldi_shar.sets.source import Reading, Source
    from kaldi_shar.specifier import Location, Specifier
    from kaldi_shar.support.skips import Skips


def recognises(path: str) -> bool | str:
    """A name that is no file may be a pattern, and is then used as it is."""
    if is_folder(path):
        return bool(layout.files_in(path) or layout.files_in_split_folders(path))
    if not path.partition("?")[0].lower().endswith(layout.ENDING) and not path.lower().endswith(layout.ENDING):
        return False
    return f"parquet:{escape(path) if os.path.exists(path) else path}"


def _need_extra() -> None:
    for module in ("pyarrow.parquet", "yaml"):
        import_extra(module, "parquet", "parquet:")


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    _need_extra()
    from kaldi_shar.formats.rows.parquet.source import open_parquet

    return open_parquet(locations, spec, skips)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    _need_extra()
    from kaldi_shar.formats.rows.parquet.sink import ParquetSink

    return ParquetSink(spec, writing)
