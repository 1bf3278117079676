from itertools import islice

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.errors import UsageError
from kaldi_shar.support import log

_DEFAULT_COUNT = 10


@kaldi_command("subset-feats", "--n=100 shar:out/ ark:few.ark", "--include=dev/utt2spk shar:out/ shar:dev/")
@option("--n", _DEFAULT_COUNT, "Keep this many matrices from the start.", type=click.IntRange(max=2**31))
@option("--include", "", "Keep only the keys that start the lines of this file.", metavar="FILE")
@option("--exclude", "", "Keep all but the keys that start the lines of this file.", metavar="FILE")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, n: int, include: str, exclude: str) -> None:
    """Copy the first few matrices, or those with chosen keys.

    The order stays that of SOURCE. What is left out is not decoded.
    """
    if bool(include) + bool(exclude) + (n != _DEFAULT_COUNT) > 1:
        raise UsageError("--n, --include and --exclude are three ways to choose; give one")
    if not (include or exclude):
        if n == 0:
            raise UsageError("--n=0 would keep nothing; give 1 or more")
        if n < 0:
            log.warn(f"--n={n} keeps nothing; to keep all, use copy-feats")
        with Loop(may_be_empty=True) as loop:
            loop.write(target, MATRIX, islice(loop.records(source), max(n, 0)))
        return
    passed_over = 0

    def wanted(key: str) -> bool:
        nonlocal passed_over
        is_wanted = (key in listed) == bool(include)
        passed_over += not is_wanted
        return is_wanted

    with Loop() as loop:
        listed = {line.key for line in loop.lines(include or exclude)}
        loop.write(target, MATRIX, loop.each(loop.records(source, MATRIX, wanted), lambda record: record))
        log.info(f"Wrote {loop.done} out of {loop.done + passed_over} utterances.")
