import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.errors import UsageError
from kaldi_shar.formats import provided, rspecifier_for
from kaldi_shar.specifier import parse_rspecifier
from kaldi_shar.support import log


@kaldi_command("shar-index", "from_lhotse/", "shar:a/::b/")
@click.argument("source")
def command(source: str) -> None:
    """Index a Shar set that others wrote, for fast look-ups by key.

    The index goes into cuts/kaldi_shar/, where Lhotse ignores it. A set that kaldi-shar wrote has one already.
    """
    spec = parse_rspecifier(rspecifier_for(source))
    index = provided(spec.container, "index")
    if not index:
        raise UsageError(f"{source} is not a Shar set; index tars with tar-prepare, and an archive with ark,scp:")
    for folder, count in index(spec):
        log.info(f"Indexed {count} keys of {folder}.")
