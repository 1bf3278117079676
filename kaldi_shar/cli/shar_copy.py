import click

from kaldi_shar import formats
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import (
    append_options,
    bits_option,
    check_one_choice_of_fields,
    codecs_by_field,
    field_names,
    mode_of,
    source_flags,
    with_flags,
    worker_options,
)
from kaldi_shar.codecs.policy import codecs_of
from kaldi_shar.formats.tar.naming import member_pattern as member_function
from kaldi_shar.sets.sink import Writing
from kaldi_shar.sets.source import Reading
from kaldi_shar.specifier import ARRAY_CODECS, AUDIO_CODECS, parse_rspecifier, parse_wspecifier, with_options
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.copy import Choice, copy_set


@kaldi_command(
    "shar-copy",
    "--include=dev.list shar:all/ shar:dev/",
    "--shuffle shar:a/::b/ shar,shard-size=500:both/",
    "--fields=recording,text shar:out/ tar,codec=opus:web/",
    "tar:base/,ground_truth/ tar:merged/",
)
@option("--include", "", "Copy only the keys that start the lines of this file.", metavar="FILE")
@option("--exclude", "", "Leave out the keys that start the lines of this file.", metavar="FILE")
@option("--fields", "", "Copy only these fields.", metavar="A,B")
@option("--field", (), "Store one field with this codec. It may be repeated.", multiple=True, metavar="NAME:CODEC")
@option("--shuffle", False, "Write the items in a random order.")
@option("--seed", 0, "The seed of that order.")
@option("--shard-size", None, "As shard-size= in the wspecifier.", type=click.IntRange(0))
@option("--member-pattern", "", "For tars: a regular expression with the groups key and field.", metavar="REGEX")
@option("--permissive", False, "Skip and count bad items, as p in each rspecifier does.")
@option("--overwrite", False, "Replace what is at the target, as mode=replace does.")
@append_options
@option("--resume", False, "Keep the finished shards if this run fails, and reuse those of a failed run.")
@option("--dedupe", "", "Keep only the first of the items whose values of this field are equal.", metavar="FIELD")
@bits_option
@source_flags
@option("--audio", "", "The column that holds the audio.", metavar="COLUMN")
@worker_options
@click.argument("rspecifiers", metavar="RSPECIFIER...", nargs=-1, required=True)
@click.argument("wspecifier")
def command(
    rspecifiers: tuple[str, ...],
    wspecifier: str,
    include: str,
    exclude: str,
    fields: str,
    field: tuple[str, ...],
    shuffle: bool,
    seed: int,
    shard_size: int | None,
    member_pattern: str,
    permissive: bool,
    overwrite: bool,
    append: bool,
    skip_existing: bool,
    resume: bool,
    num_jobs: int | None,
    scheduler: str | None,
    dedupe: str,
    bits: str | None,
    **flags: object,
) -> None:
    """Copy all fields at once between any containers.

    A source is an rspecifier, a folder or a file. Several are copied one after another. Payloads pass through
    undecoded, unless an option changes the audio, or codec= in the wspecifier or --field asks for another codec.
    """
    target = parse_wspecifier(wspecifier)
    as_options = {"shard-size": shard_size, "mode": mode_of(overwrite, append), "bits": bits}
    given = [(name, value) for name, value in as_options.items() if value is not None]
    target = with_options(target, given, writing=True)
    by_field = codecs_by_field(field, (*ARRAY_CODECS, *AUDIO_CODECS))
    sources = with_flags([parse_rspecifier(formats.rspecifier_for(source)) for source in rspecifiers], flags)
    check_one_choice_of_fields(field_names(fields), sources)
    count = copy_set(
        [spec._replace(permissive=permissive or spec.permissive) for spec in sources],
        target,
        Choice(field_names(fields) or None, include, exclude, seed if shuffle else None, dedupe=dedupe),
        Reading(member_function(member_pattern) if member_pattern else None),
        Writing(
            codecs_of(target)._replace(by_field=by_field, keep=True),
            resumable=resume,
            resume=resume,
            skip_existing=skip_existing,
        ),
        Workers(num_jobs, scheduler),
    )
    log.info(f"Copied {count} items.")
