import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import where_option
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.output import open_output
from kaldi_shar.tools.listing import on_one_line
from kaldi_shar.tools.remove import remove_items


@kaldi_command(
    "shar-remove",
    "--dry-run --where=\"speaker == 'ann'\" out/",
    "--keys=withdrawn.list shar:out/,embeddings/",
    "shar:out/,forgotten/",
)
@option("--keys", "", "Only the keys that start the lines of this file.", metavar="FILE")
@where_option
@option("--dry-run", False, "Print what would go, and change nothing.")
@click.argument("name", metavar="SET")
def command(name: str, keys: str, where: tuple[str, ...], dry_run: bool) -> None:
    """Erase items from a Shar set, for good.

    They go at all their speeds, from the set and the added folders that SET names, and from the history and the
    unfinished work there. No append can bring them back. With no option, added folders lose what the set has lost.
    """
    gone = remove_items(name, keys, where, dry_run)
    lines = [f"- {key}" for key in gone.keys]
    if keys or where:
        speakers = f"{len(gone.speakers)} speaker(s)" + (f": {' '.join(gone.speakers)}" if gone.speakers else "")
        verb = "Would remove" if dry_run else "Removed"
        lines.append(f"{verb} {len(gone.keys)} items, {gone.seconds / 3600:.3f} hours, of {speakers}")
    if gone.copies:
        lines.append(f"{gone.copies} of them are the same speech at other speeds")
    with open_output("-") as output:
        for line in lines:
            output.write(key_bytes(on_one_line(line) + "\n"))
