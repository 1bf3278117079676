import click

from kaldi_shar.cli.command import Unsuccessful, kaldi_command, option
from kaldi_shar.cli.set_options import worker_options
from kaldi_shar.support import log
from kaldi_shar.tools import verify


@kaldi_command("shar-verify", "out/", "--deep tar:base/,ground_truth/", "scp:data/feats.scp")
@option("--deep", False, "Also decode every value.")
@worker_options
@click.argument("source")
def command(source: str, deep: bool, num_jobs: int | None, scheduler: str | None) -> None:
    """Check a whole set or table, and list what is damaged.

    SOURCE is a folder or an rspecifier. Each fault is one line on stdout, and any fault makes the exit status 1.
    """
    items = faults = 0
    for report in verify.verify(source, deep, num_jobs, scheduler):
        items += report.items
        faults += len(report.faults)
        for fault in report.faults:
            click.echo(fault.encode(errors="backslashreplace"))
    if faults:
        raise Unsuccessful(f"{source} has {faults} fault{'s' * (faults != 1)}; each is listed with its remedy")
    log.info(f"Checked {items} items of {source} and found no fault.")
