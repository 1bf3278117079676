import os

import click

from kaldi_shar import formats
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import (
    append_options,
    bits_option,
    codecs_by_field,
    mode_of,
    source_flags,
    with_flags,
    worker_options,
)
from kaldi_shar.codecs.policy import FIELD_CODECS, Codecs
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.rows.json_rows import first_row
from kaldi_shar.sets.sink import Writing
from kaldi_shar.sets.source import Reading
from kaldi_shar.specifier import AUDIO_CODECS, Specifier, escape, is_specifier, parse_job, parse_rspecifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.copy import Choice, copy_set


@kaldi_command(
    "shar-pack",
    "data/train shar/train",
    "--audio=opus --features=lilcom --shuffle data/train shar/train",
    "--field=ali:numpy cuts.jsonl.gz shar/train",
    "--resample=16000 --channel=mix --group-supervisions=30 podcasts/ shar/train",
    "--append --skip-existing recordings/ shar/train",
    "--job=3/8 data/train shar/train",
)
@option(
    "--audio",
    None,
    "How to store audio: flac, wav, opus, mp3, original or none. Any other word names the column that holds it.  "
    "[default: flac, but a lossy file as it is]",
    type=str,
    metavar="CODEC|COLUMN",
)
@option(
    "--features",
    None,
    "How to store features. lilcom is lossy.  [default: numpy]",
    type=click.Choice(["numpy", "lilcom", "none"]),
)
@option(
    "--field",
    (),
    "How to store another field: a custom one of the cuts, NAME.scp or utt2NAME. The codec none leaves it out.",
    multiple=True,
    type=str,
    metavar="NAME:CODEC",
)
@option(
    "--frame-shift",
    None,
    "Seconds between the frames of feats.scp.  [default: the frame_shift file, else as the lengths show]",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
)
@option("--shard-size", 1000, "Cuts in each shard; 0 for one shard.", type=click.IntRange(0))
@option("--shuffle", False, "Store the cuts in random order.")
@option("--seed", 0, "The seed of that order.")
@option("--permissive", False, "Skip and count bad utterances, and accept files that list different keys.")
@option("--overwrite", False, "Replace a finished set.")
@append_options
@option("--resume", False, "Keep the shards that an interrupted run of the same command finished.")
@option("--job", "", "Pack only part I of N, for shar-commit to publish.", metavar="I/N")
@bits_option
@source_flags
@worker_options
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("folder", metavar="DIR")
def command(
    sources: tuple[str, ...],
    folder: str,
    audio: str | None,
    features: str | None,
    field: tuple[str, ...],
    frame_shift: float | None,
    shard_size: int,
    shuffle: bool,
    seed: int,
    permissive: bool,
    overwrite: bool,
    append: bool,
    skip_existing: bool,
    resume: bool,
    num_jobs: int | None,
    job: str,
    scheduler: str | None,
    bits: str | None,
    **flags: object,
) -> None:
    """Pack a corpus into the Shar set DIR.

    SOURCE is a folder of audio, a CSV, TSV, xlsx or JSON Lines manifest, Parquet files, tars, a Kaldi data directory,
    Lhotse cuts, or any rspecifier of a set. Several are packed one after another. By default, nothing is lost.
    """
    if is_specifier(folder) and not folder.startswith("shar:"):
        raise UsageError(
            f"'{folder}' is a specifier, but DIR is a plain folder; name one, and give options as flags such as "
            "--shard-size. shar-copy turns a packed set into tar shards"
        )
    specs = [_specifier(source) for source in sources]
    if other := next((spec for spec in specs if frame_shift and spec.frame_shift not in (None, frame_shift)), None):
        raise UsageError(f"{other.source} has its own frame-shift=, and --frame-shift gives another; keep one")
    specs = [
        spec._replace(permissive=permissive or spec.permissive, frame_shift=frame_shift or spec.frame_shift)
        for spec in specs
    ]
    if audio not in (*AUDIO_CODECS, "none", None):
        if not all("audio" in spec.format.reads.split() for spec in specs):
            raise UsageError(f"--audio={audio} is not a codec; choose from {', '.join(AUDIO_CODECS)} and none")
        audio, flags["audio"] = None, audio
    codecs = codecs_by_field(field, (*FIELD_CODECS, "none"))
    for flag, name, codec in ("--audio", "recording", audio), ("--features", "features", features):
        if codec and codecs.get(name, codec) != codec:
            raise UsageError(f"{flag}={codec} contradicts --field={name}:{codecs[name]}; keep one")
    part = parse_job(job) if job else None
    if job and not part:
        raise UsageError(f"--job={job} is not of the form I/N with I from 1 to N; correct it")
    dropped = [name for name, codec in {"recording": audio, "features": features, **codecs}.items() if codec == "none"]
    named = {name: codec for name, codec in codecs.items() if codec != "none"}
    main = {"features": "lilcom"} if features == "lilcom" else {}
    count = copy_set(
        with_flags(specs, flags),
        Specifier(
            folder,
            "shar",
            escape(folder.removeprefix("shar:")),
            mode=mode_of(overwrite, append),
            shard_size=shard_size,
            job=part,
            given={"shard-size": str(shard_size)},
        ),
        Choice(seed=seed if shuffle else None, by_key=True, job=part),
        Reading(include=named.keys() - {"recording", "features"}, exclude=dropped),
        Writing(
            Codecs(None if audio == "none" else audio, main | named, bits=int(bits) if bits else None),
            keep_outside=False,
            resumable=True,
            resume=resume,
            skip_existing=skip_existing,
        ),
        Workers(num_jobs, scheduler),
    )
    log.info(
        f"Packed {count}{' more' * append} cuts into {folder}"
        + (f" as part {job}; shar-commit publishes the parts." if job else ".")
    )


def _specifier(source: str) -> Specifier:
    """A file of no other format is taken for a sheet, unless it holds JSON. That, and a stream, is taken for cuts."""
    spec = parse_rspecifier(formats.rspecifier_for(source))
    if not spec.format.is_table:
        if not is_specifier(source):
            log.info(f"Reading {source} as {spec.container}:.")
        return spec
    if is_specifier(source) or source.endswith(".scp"):
        raise UsageError(
            f"'{source}' is one table, but SOURCE is a corpus; name the data directory that holds it, or copy the "
            "table with shar-copy, wav-copy or copy-feats"
        )
    is_sheet = os.path.isfile(source) and not first_row(source)
    return parse_rspecifier(
        f"{'manifest' if is_sheet else 'cuts'}:{source if source.endswith('|') else escape(source)}"
    )
