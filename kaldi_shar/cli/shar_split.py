import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import where_option
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.output import open_output
from kaldi_shar.tools.split.lists import write_lists
from kaldi_shar.tools.split.shares import parse_shares


@kaldi_command(
    "shar-split",
    "--by=speaker shar:out/ lists/ train=0.98 dev=0.02",
    "--seed=1 --where='duration > 1' out/ lists/ dev=5h test=5h train=rest",
)
@option(
    "--by",
    (),
    "Keep the items that share this value, such as speaker, in one list. It may be repeated.",
    multiple=True,
    metavar="FIELD",
)
@option("--overwrite", False, "Start afresh. Otherwise the keys and groups in DIR's lists stay where they are.")
@option("--seed", 0, "The same seed gives the same lists.")
@where_option
@click.argument("source")
@click.argument("folder", metavar="DIR")
@click.argument("shares", metavar="NAME=SHARE...", nargs=-1, required=True)
def command(
    source: str,
    folder: str,
    shares: tuple[str, ...],
    by: tuple[str, ...],
    overwrite: bool,
    seed: int,
    where: tuple[str, ...],
) -> None:
    """Divide the keys of a set among lists.

    It writes DIR/NAME for each share, to be read with keys=. SHARE is a fraction of the items, hours such as 10h,
    or rest. Each key is in exactly one list. Items that would join two lists go to DIR/unused.
    """
    table = write_lists(source, where, folder, parse_shares(shares), [name for name in by if name], seed, overwrite)
    with open_output("-") as output:
        output.write(key_bytes(table))
