from itertools import islice

import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.scalars import INT32
from kaldi_shar.specifier import is_specifier


@kaldi_command("feat-to-dim", "shar:out/ -", "scp:data/feats.scp ark,t:-")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Write the feature dimension.

    A TARGET table gets that of each matrix. A file, or - for standard output, gets that of the first.
    """

    def dim(record: Record) -> int:
        return MATRIX.describe(record).shape[1]

    with Loop(may_be_empty=is_specifier(target)) as loop:
        records = loop.records(source)
        if is_specifier(target):
            loop.derive(records, dim, target, INT32)
        else:
            for first in loop.each(islice(records, 1), dim):
                loop.create_file(target).write(b"%d\n" % first)
