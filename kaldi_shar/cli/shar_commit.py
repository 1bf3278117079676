import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import commit
from kaldi_shar.support import log


@kaldi_command("shar-commit", "out/", "--mode=update out/", "--discard --only=features out/")
@option(
    "--mode",
    None,
    "For a field that exists: replace all of it, or update the keys given.",
    type=click.Choice(["replace", "update"]),
)
@option("--discard", False, "Drop the waiting work and leave the set as it is.")
@option("--only", "", "Publish or drop the work for this field alone. A whole set is called cuts.", metavar="FIELD")
@option("--force", False, "Publish work even if it is older than what it replaces, or comes from two runs.")
@click.argument("folder", metavar="DIR")
def command(folder: str, mode: str | None, discard: bool, only: str, force: bool) -> None:
    """Publish the parts that job=I/N writers left, or work that was kept.

    A writer keeps its work aside when it cannot publish it, and its error says so. If a part is missing or out of
    date, or two do not fit together, nothing changes.
    """
    if discard and (mode or force):
        raise UsageError(f"--discard and {'--mode' if mode else '--force'} exclude each other; keep one")
    if folder.startswith("shar:"):
        folder = layout.folders_of(folder.removeprefix("shar:"))[-1][-1]
    if discard:
        log.info(f"Discarded {commit.discard(folder, only)} pieces of unpublished work.")
        return
    for what in commit.commit(folder, mode, only, force):
        log.info(f"Published {what}.")
