import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import where_option, worker_options
from kaldi_shar.errors import UsageError
from kaldi_shar.sets.views.user_function import UserFunction
from kaldi_shar.specifier import parse_wspecifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.looking import specifier_for
from kaldi_shar.tools.map import map_set
from kaldi_shar.tools.measure import measure

_FIELDS = ("recording",)


@kaldi_command(
    "shar-measure",
    "shar:out/ shar:out/",
    "--where='peak_db is None' shar:out/ shar,mode=update:out/",
    "tar:base/ tar:base/,measures/",
)
@where_option
@option("--permissive", False, "Skip and count the items that are damaged.")
@option("--resume", False, "Keep the shards that a failed or interrupted run finished.")
@worker_options
@click.argument("rspecifier")
@click.argument("wspecifier")
def command(
    rspecifier: str,
    wspecifier: str,
    where: tuple[str, ...],
    permissive: bool,
    resume: bool,
    num_jobs: int | None,
    scheduler: str | None,
) -> None:
    """Add the columns that show clipped, silent and upsampled audio.

    peak_db and level_db are against full scale, clipping and silence are fractions, and bandwidth is in Hz.
    """
    source = specifier_for(rspecifier, where)
    if source.field not in (None, "", *_FIELDS):
        raise UsageError(f"{source.source}: only the field recording is measured; drop field=")
    source = source._replace(permissive=source.permissive or permissive)
    target, workers = parse_wspecifier(wspecifier), Workers(num_jobs, scheduler)
    count = map_set(source, target, UserFunction(measure), _FIELDS, None, workers, resume, needed=_FIELDS)
    log.info(f"Measured {count} items.")
