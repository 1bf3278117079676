import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.upkeep import undo
from kaldi_shar.support import log


@kaldi_command("shar-undo", "out/", "--list out/")
@option("--list", False, "Change nothing, and print the recent changes, the last one first.")
@click.argument("folder", metavar="DIR")
def command(folder: str, list: bool) -> None:
    """Take back the last change of a Shar set or an added folder.

    That may be an append, a new field, corrected labels, or any other change of the last 14 days that destroyed no
    audio or array. What the change added is deleted. Run it again to go further back.
    """
    folder = layout.local_folders(folder, "shar-undo")[-1]
    if not list:
        log.info(f"Took back the change of {undo.in_words(undo.undo(folder))}")
        return
    for change in undo.standing(folder):
        line = undo.in_words(change) + (f"  # cannot be undone: it {change.obstacle}" if change.obstacle else "")
        click.echo((line if line.isprintable() else ascii(line)).encode())
