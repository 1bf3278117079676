"""The formats that a specifier can name. docs/architecture.md says how to add one."""

from __future__ import annotations

from typing import NamedTuple


class Format(NamedTuple):
    """What the code outside `formats/` may know of a format.

    Attributes:
        module: Its module in `kaldi_shar.formats`, which is imported on first use.
        reads, writes: Its own options with values, with spaces between. `writes` is None if it cannot be written.
        is_table: Whether it is one Kaldi table. Its name is then an extended filename, with no `::` or list of names.
        has_members: Whether its fields are the members of tars, which a `member_fn` can name.
        has_annotations: Whether it reads the annotation file that lies beside a recording.
        writes_script: Whether an scp can be written beside it, as in `ark,scp:`.
        needs_name: Whether an empty name is a mistake, and not standard input or output.
        appends: Whether it takes mode=append.
    """

    module: str
    reads: str = ""
    writes: str | None = None
    is_table: bool = False
    has_members: bool = False
    has_annotations: bool = False
    writes_script: bool = False
    needs_name: bool = False
    appends: bool = False


_COLUMNS = "key audio text speaker language"
_SHEETS = f"{_COLUMNS} start end duration encoding"

# A bare path is of the first format that recognises it.
FORMATS = {
    "shar": Format(
        "shar.format",
        "missing",
        "field codec mode tick-power shard-size frame-shift sampling-rate bits job",
        writes_script=True,
        needs_name=True,
        appends=True,
    ),
    "nemo": Format("rows.nemo.format", f"{_COLUMNS} duration", "codec mode shard-size bits"),
    "tar": Format(
        "tar.format",
        f"missing split {_COLUMNS}",
        "field codec mode tick-power shard-size split bits digits",
        has_members=True,
        writes_script=True,
    ),
    "kaldi": Format("kaldi_dir.format", "frame-shift", "mode"),
    "parquet": Format("rows.parquet.format", f"{_COLUMNS} duration", "codec mode shard-size bits"),
    "cuts": Format("cuts.format", "root"),
    "manifest": Format("rows.manifest.format", f"root {_SHEETS}"),
    "audio": Format("rows.audio_folder.format", _SHEETS, "codec mode bits", has_annotations=True),
    "scp": Format("kaldi.format", writes="digits", is_table=True),
    "ark": Format("kaldi.format", writes="digits", is_table=True, writes_script=True),
}
# For reading any format.
CUTTING_OPTIONS = "trim-to-supervisions group-supervisions split-at-pauses window"
VIEW_OPTIONS = f"field job keys where prefix resample channel speed annotations tier {CUTTING_OPTIONS} hop max-pause"
