import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.workers import worker_options
from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import is_specifier, parse_job
from kaldi_shar.support import log


@kaldi_command(
    "shar-pack",
    "data/train shar/train",
    "--audio=opus --features=lilcom --shuffle data/train shar/train",
    "--field=ali:numpy cuts.jsonl.gz shar/train",
    "--job=3/8 data/train shar/train",
)
@option("--audio", "flac", "How to store audio.", type=click.Choice(["flac", "wav", "opus", "mp3", "original", "none"]))
@option(
    "--features", "numpy", "How to store features. lilcom is lossy.", type=click.Choice(["numpy", "lilcom", "none"])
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
    "Seconds between the frames of feats.scp.  [default: the frame_shift file, else 0.01]",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
)
@option("--shard-size", 1000, "Cuts in each shard; 0 for one shard.", type=click.IntRange(0))
@option("--shuffle", False, "Store the cuts in random order.")
@option("--seed", 0, "Decides the order under --shuffle.")
@option("--permissive", False, "Skip and count bad utterances, and accept files that list different keys.")
@option("--overwrite", False, "Replace a finished set.")
@option("--resume", False, "Keep the shards that an interrupted run of the same command finished.")
@option("--job", "", "Pack only part I of N, for shar-commit to publish.", metavar="I/N")
@worker_options
@click.argument("source")
@click.argument("folder", metavar="DIR")
def command(
    source: str,
    folder: str,
    audio: str,
    features: str,
    field: tuple[str, ...],
    frame_shift: float | None,
    shard_size: int,
    shuffle: bool,
    seed: int,
    permissive: bool,
    overwrite: bool,
    resume: bool,
    num_jobs: int | None,
    job: str,
    scheduler: str | None,
) -> None:
    """Pack a corpus into the Shar set DIR.

    SOURCE is a Kaldi data directory, or a Lhotse cut manifest (.jsonl, .jsonl.gz or .json). By default, all that
    it has is packed without loss. shar-unpack goes the other way.
    """
    from kaldi_shar.corpus.pack import Options, pack

    if is_specifier(source):
        raise UsageError(
            f"'{source}' is a table, but SOURCE is a data directory or a cut manifest; name one, or copy the table "
            "with shar-copy, wav-copy or copy-feats"
        )
    if is_specifier(folder) and not folder.startswith("shar:"):
        raise UsageError(
            f"'{folder}' is a specifier, but DIR is a plain folder; name one, and give options as flags such as "
            "--shard-size. shar-copy turns a packed set into tar shards"
        )
    codecs = {"recording": audio, "features": features}
    for choice in field:
        name, _, codec = choice.rpartition(":")
        if not name:
            raise UsageError(f"--field={choice} is not of the form NAME:CODEC; write, for example, --field=ali:numpy")
        codecs[name] = codec
    part = parse_job(job) if job else None
    if job and not part:
        raise UsageError(f"--job={job} is not of the form I/N with I from 1 to N; correct it")
    options = Options(
        audio=audio,
        codecs=codecs,
        frame_shift=frame_shift,
        shard_size=shard_size,
        seed=seed if shuffle else None,
        job=part,
        permissive=permissive,
        overwrite=overwrite,
        resume=resume,
        num_jobs=num_jobs,
        scheduler=scheduler,
    )
    count = pack(source, folder.removeprefix("shar:"), options)
    log.info(
        f"Packed {count} cuts into {folder}" + (f" as part {job}; shar-commit publishes the parts." if job else ".")
    )
