"""The options that several of the shar-* commands share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from kaldi_shar.cli.command import Function, option
from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import REPEATABLE, Specifier, with_options

where_option = option(
    "--where", (), "Only the items for which this holds. It may be repeated.", multiple=True, metavar="EXPR"
)
bits_option = option("--bits", None, "Round the audio to this many bits.", type=click.Choice(["16", "24"]))

_ANNOTATIONS = "Take supervisions from this file, folder or pattern, and not from beside the audio. It may be repeated."

# Each of these stands for the option of the same name in every rspecifier.
_SOURCE_FLAGS = {
    "--keys": ("FILE", "Only the keys that start the lines of this file."),
    "--group-supervisions": ("SECONDS", "Make items of neighbouring supervisions, up to this length."),
    "--split-at-pauses": ("SECONDS", "Make items of the stretches of sound, up to this length."),
    "--max-pause": ("SECONDS", "A longer pause ends a group or a stretch.  [default: 2]"),
    "--window": ("SECONDS", "Make items of windows of this length."),
    "--hop": ("SECONDS", "The step between windows.  [default: their length]"),
    "--prefix": ("TEXT", "Put this before each key."),
    "--resample": ("HZ", "Resample the audio."),
    "--channel": ("N|mix", "Take one channel of the audio, from 0, or the mean of all."),
    "--speed": ("F,F,...", "Make a copy at each of these speeds. Keys and speakers get Kaldi's prefix, as in sp0.9-."),
    "--root": ("DIR", "Where a manifest's relative audio paths start."),
    "--key": ("COLUMN", "The column that holds the key, where the usual names do not."),
    "--text": (
        "COLUMN",
        "The column that holds the transcript, or none. In a folder of audio, also a list or folder of them.",
    ),
    "--speaker": ("COLUMN", "The column that holds the speaker."),
    "--language": ("COLUMN", "The column that holds the language."),
    "--start": ("COLUMN", "The column that says where in its file a row's piece starts, or none."),
    "--end": ("COLUMN", "The column that says where it ends, or none."),
    "--duration": ("COLUMN", "The column that says how long it lasts, or none."),
    "--encoding": ("NAME", "The encoding of sheets, transcripts and annotations that are not UTF-8, such as cp1252."),
}


def source_flags(function: Function) -> Function:
    """Add --where and the flags above. The command takes them as `**flags`, and passes them to `with_flags`."""
    for name, (metavar, text) in reversed(_SOURCE_FLAGS.items()):
        function = option(name, "", text, metavar=metavar)(function)
    for decorate in (
        option("--trim-to-supervisions", False, "Make one item of each supervision."),
        option("--tier", (), "The tier of TextGrids that gives the supervisions.", multiple=True, metavar="NAME"),
        option("--annotations", (), _ANNOTATIONS, multiple=True, metavar="PATH"),
        where_option,
    ):
        function = decorate(function)
    return function


def with_flags(specs: Iterable[Specifier], flags: Mapping[str, Any]) -> list[Specifier]:
    """Each rspecifier with the flags as its options, once for each speed."""
    options = [(name, value) for name in REPEATABLE for value in flags[name]]
    single = {name: value for name, value in flags.items() if value and name not in (*REPEATABLE, "speed")}
    options += [(name, "true" if value is True else value) for name, value in single.items()]
    speeds = [[("speed", speed.strip())] for speed in flags["speed"].split(",")] if flags["speed"] else [[]]
    specs = list(specs)
    if len(speeds) > 1 and any(spec.name in ("", "-") for spec in specs):
        raise UsageError("each speed reads the source anew, which standard input cannot do; save it to a file first")
    return [with_options(spec, options + speed) for spec in specs for speed in speeds]


def append_options(function: Function) -> Function:
    skip = option("--skip-existing", False, "With --append: pass over the keys that the set has, or that were removed.")
    return option("--append", False, "Add the items after those of the set that is there.")(skip(function))


def mode_of(overwrite: bool, append: bool) -> str | None:
    if overwrite and append:
        raise UsageError("--overwrite and --append exclude each other; keep one")
    return "replace" if overwrite else "append" if append else None


def worker_options(function: Function) -> Function:
    """Add the options of a command that runs a task for each shard."""
    scheduler = option("--scheduler", None, "Run the tasks on this Dask scheduler.", type=str, metavar="ADDRESS")
    jobs = option("--num-jobs", None, "Processes to use.  [default: one for each core]", type=click.IntRange(1))
    return jobs(scheduler(function))


def field_names(text: str) -> tuple[str, ...]:
    """The value of --fields=A,B. A comma within a call, as in wer(text, hyp), parts nothing."""
    return tuple(name.strip() for name in re.findall(r"(?:\([^()]*\)|[^,])+", text) if name.strip())


def check_one_choice_of_fields(fields: Sequence[str], specs: Iterable[Specifier]) -> None:
    """--fields would undo an rspecifier's own field=."""
    if spec := next((spec for spec in specs if fields and spec.field and [spec.field] != list(fields)), None):
        raise UsageError(f"{spec.source} has its own field=, and --fields names others; keep one")


def codecs_by_field(choices: Iterable[str], allowed: Sequence[str]) -> dict[str, str]:
    """The values of --field=NAME:CODEC."""
    codecs: dict[str, str] = {}
    for choice in choices:
        name, _, codec = choice.rpartition(":")
        if not name or codec not in allowed:
            raise UsageError(f"--field={choice} is not NAME:CODEC; the codecs are {', '.join(allowed)}")
        if codecs.setdefault(name, codec) != codec:
            raise UsageError(f"{name} is given two codecs, {codecs[name]} and {codec}; keep one")
    return codecs
