import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.scalars import INT32


@kaldi_command("feat-to-len", "scp:data/feats.scp ark,t:data/utt2num_frames", "shar:out/")
@click.argument("source")
@click.argument("target", required=False)
def command(source: str, target: str | None) -> None:
    """Write each matrix's number of frames, or print their total.

    With no TARGET table, the total goes to standard output. Only headers are read.
    """

    def length(record: Record) -> int:
        return MATRIX.describe(record).shape[0]

    with Loop(may_be_empty=True) as loop:
        records = loop.records(source)
        if target is None:
            loop.create_file("-").write(b"%d\n" % sum(loop.each(records, length)))
        else:
            loop.derive(records, length, target, INT32)
