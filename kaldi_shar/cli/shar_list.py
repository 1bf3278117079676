from contextlib import closing

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.set_options import field_names, where_option
from kaldi_shar.errors import UsageError
from kaldi_shar.streams.output import open_output
from kaldi_shar.tools import listing


@kaldi_command(
    "shar-list",
    "--where='1 < duration < 20' out/ > short.list",
    "--fields=speaker shar:out/ > utt2spk",
    "--fields=duration,text,json.score --format=jsonl tar:web/",
    "--sort='-wer(text, hyp)' --fields=text,hyp out/ | head",
    "--format=rttm out/ > ref.rttm",
)
@option("--fields", "", "The values to print after the key. Names or calls, as in where=.", metavar="A,B")
@option(
    "--format",
    "tsv",
    "Tab-separated columns, JSON objects, or the supervisions as a NIST file with times in their recordings.",
    type=click.Choice(["tsv", "jsonl", "rttm", "stm", "ctm"]),
)
@option("--header", False, "Print the names of the columns first. In RTTM, print a SPKR-INFO line for each speaker.")
@where_option
@option("--sort", (), "Ascending, so -score has the highest first. Repeats break ties.", multiple=True, metavar="EXPR")
@click.argument("source")
def command(source: str, fields: str, format: str, header: bool, where: tuple[str, ...], sort: tuple[str, ...]) -> None:
    """Print a line for each item: its key and values.

    SOURCE is an rspecifier, a folder or a file. With field=, only the items that have that field are listed.
    """
    if header and format not in ("tsv", "rttm"):
        raise UsageError(f"{'JSON lines have' if format == 'jsonl' else f'{format} has'} no header; drop --header")
    if format in ("tsv", "jsonl"):
        lines = listing.lines(source, where, list(field_names(fields)), format == "jsonl", header, sort)
    elif fields or sort:
        raise UsageError(f"{format} has fixed columns and a fixed order; drop --{'fields' if fields else 'sort'}")
    else:
        lines = listing.reference_lines(source, where, format, header)
    with open_output("-") as output, closing(lines):
        for line in lines:
            output.write(line)
