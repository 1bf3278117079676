from contextlib import ExitStack

import click

from kaldi_shar.cli.command import Unsuccessful, kaldi_command, option
from kaldi_shar.cli.set_options import field_names, worker_options
from kaldi_shar.sets.key_rules import key_line
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.output import open_output
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.overlap import USUAL, overlap


@kaldi_command(
    "shar-overlap",
    "train/ test/",
    "--by=text --by=recording --write-keys=leaked train/ test/",
    "shar,keys=lists/train:out/ shar,keys=lists/dev:out/",
)
@option(
    "--by", (), f"Compare this value. It may be repeated.  [default: {', '.join(USUAL)}]", multiple=True, metavar="NAME"
)
@option("--write-keys", "", "Write the keys of the items of A that share anything.", metavar="FILE")
@worker_options
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
def command(
    first: str, second: str, by: tuple[str, ...], write_keys: str, num_jobs: int | None, scheduler: str | None
) -> None:
    """Count what two sets share, such as a test set inside a training set.

    Texts are compared after normalising, and audio by its samples. A copy at another speed counts as its original.
    Anything shared makes the exit status 1.
    """
    with ExitStack() as outputs:
        keys = outputs.enter_context(open_output(write_keys)) if write_keys else None
        found = overlap(first, second, field_names(",".join(by)), Workers(num_jobs, scheduler))
        positions = found.positions()
        if keys:
            for position in positions.tolist():
                keys.write(key_line(key_text(found.first_keys[position])))
        report = "".join(f"{line}\n" for line in found.lines())
        if write_keys == "-":
            click.echo(report, err=True, nl=False)
        else:
            outputs.enter_context(open_output("-")).write(key_bytes(report))
    log.info(f"{len(positions)} of the {found.counts[0]} items of A share something with B.")
    if len(positions):
        raise Unsuccessful
