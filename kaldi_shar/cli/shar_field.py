import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar.merge import rename_or_drop
from kaldi_shar.support import log


@kaldi_command("shar-field", "rename out/ features fbank", "drop out/ fbank", "drop shar:out/,added/ vad")
@click.argument("action", metavar="drop|rename")
@click.argument("folder", metavar="DIR")
@click.argument("names", metavar="NAME | OLD NEW", nargs=-1, required=True)
def command(action: str, folder: str, names: tuple[str, ...]) -> None:
    """Drop or rename a field of a Shar set.

    The change is made whole or not at all, and the payloads of other fields are not touched.
    """
    if (action, len(names)) == ("drop", 1):
        rename_or_drop.change(folder, names[0], None)
        log.info(f"Dropped {names[0]}.")
    elif (action, len(names)) == ("rename", 2):
        rename_or_drop.change(folder, *names)
        log.info(f"Renamed {names[0]} to {names[1]}.")
    else:
        raise UsageError("write shar-field drop DIR NAME, or shar-field rename DIR OLD NEW")
