import click

from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.ints import INT_ARRAY, cells
from kaldi_shar.codecs.kind import BINARY
from kaldi_shar.codecs.posterior import POSTERIOR
from kaldi_shar.codecs.record import Record, StoredRecord
from kaldi_shar.support.lazy import np


def _posterior(record: Record) -> Record:
    """Made in Kaldi's binary form, which saves a Python object per frame: there, each frame is 1, the id and 1.0."""
    ids = INT_ARRAY.decode(record)
    words = np.ones(1 + 3 * len(ids), np.int32)
    words[0], words[2::3], words[3::3] = len(ids), ids, np.float32(1).view(np.int32)
    return StoredRecord(record.key, "kaldi", BINARY + cells(words), record.origin, record.line)


@kaldi_command("ali-to-post", "'ark:gunzip -c ali.1.gz |' ark:-", "shar,field=ali:out/ ark,t:-")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Turn alignments into posteriors.

    Each frame gets its one id, with a weight of 1.
    """
    with Loop("Converted {done} alignments.") as loop:
        loop.write(target, POSTERIOR, loop.each(loop.records(source, INT_ARRAY), _posterior))
