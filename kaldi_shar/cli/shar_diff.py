from collections import Counter
from contextlib import closing

import click

from kaldi_shar.cli.command import Unsuccessful, kaldi_command, option
from kaldi_shar.cli.set_options import field_names, worker_options
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.streams.output import open_output
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.diff import differences
from kaldi_shar.tools.listing import on_one_line


@kaldi_command("shar-diff", "backup/ out/", "--fields=text,speaker data/train shar:out/", "scp:feats.scp shar:out/")
@option("--fields", "", "Compare only these fields.", metavar="A,B")
@worker_options
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
def command(first: str, second: str, fields: str, num_jobs: int | None, scheduler: str | None) -> None:
    """Compare two sets by their decoded values.

    It prints "- KEY" for an item that only A has, "+ KEY" for one that only B has, and "~ KEY FIELD..." for one whose
    values differ. Any such line makes the exit status 1. Order, containers and lossless codecs do not count.
    """
    signs: Counter[str] = Counter()
    found = differences(first, second, field_names(fields), Workers(num_jobs, scheduler))
    with open_output("-") as output, closing(found):
        for words in found:
            signs[words[0]] += 1
            output.write(key_bytes(on_one_line(" ".join(words)) + "\n"))
    if signs:
        log.info(f"{signs['-']} items are only in A, {signs['+']} only in B, and {signs['~']} differ.")
        raise Unsuccessful
    log.info("The sets have the same items and values.")
