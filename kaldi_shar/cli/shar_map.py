import sys

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import check_one_choice_of_fields, field_names, where_option, worker_options
from kaldi_shar.sets.views import user_function
from kaldi_shar.specifier import parse_wspecifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.looking import specifier_for
from kaldi_shar.tools.map import map_set


@kaldi_command(
    "shar-map",
    "--fields=recording label.py:loudness shar:out/ shar:out/",
    "--resume --where='level is None' label.py:loudness shar:out/ shar,mode=update:out/",
    "--fields=recording label.py:loudness tar:base/ tar:base/,level/",
)
@option("--fields", "", "Give the function only these fields, and leave the others unread.", metavar="A,B")
@option("--batch-size", None, "Call the function with lists of this many samples.", type=click.IntRange(1))
@where_option
@option("--permissive", False, "Skip and count the items that are damaged, or for which the function raises.")
@option("--resume", False, "Keep the shards that a failed or interrupted run finished.")
@option("--keep-finished", False, "As --resume, but keep those shards even though the function has changed since.")
@worker_options
@click.argument("function", metavar="MODULE:FUNCTION")
@click.argument("rspecifier")
@click.argument("wspecifier")
def command(
    function: str,
    rspecifier: str,
    wspecifier: str,
    fields: str,
    batch_size: int | None,
    where: tuple[str, ...],
    permissive: bool,
    resume: bool,
    keep_finished: bool,
    num_jobs: int | None,
    scheduler: str | None,
) -> None:
    """Add the fields that a Python function computes from each sample.

    MODULE may be a .py file. FUNCTION takes a dict of __key__ and the fields, and returns a dict of new fields, or
    None. If it is a class, each worker makes one instance and calls that, so a model is loaded once.
    """
    source = specifier_for(rspecifier, where)
    source = source._replace(permissive=source.permissive or permissive)
    target, chosen = parse_wspecifier(wspecifier), field_names(fields) or None
    check_one_choice_of_fields(chosen or (), [source])
    try:
        loaded = user_function.load(function)
        count = map_set(source, target, loaded, chosen, batch_size, Workers(num_jobs, scheduler), resume, keep_finished)
    except user_function.FunctionError as error:
        sys.stderr.write(error.trace)
        raise
    log.info(f"Mapped {count} items.")
