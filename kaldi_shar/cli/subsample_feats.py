import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, Skip, with_value
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.record import Record, Timing
from kaldi_shar.errors import UsageError
from kaldi_shar.model.timing import DEFAULT_SHIFT
from kaldi_shar.support import log


@kaldi_command("subsample-feats", "--n=3 scp:data/feats.scp ark:-", "--n=3 shar:out/ shar,frame-shift=0.03:thin/")
@option("--n", 1, "Keep one frame in this many. Below 0, repeat each frame -N times.", type=click.IntRange(-(2**20)))
@option("--offset", 0, "The first frame to keep.", type=click.IntRange(0))
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, n: int, offset: int) -> None:
    """Keep every n-th frame, or repeat frames."""
    if n == 0:
        raise UsageError("--n=0 would keep no frame; give a step above 0, or a number of repeats below 0")
    if n < 0 and offset:
        log.warn("--offset has no effect when frames are repeated")
    read = written = 0

    def subsample(record: Record) -> Record:
        nonlocal read, written
        matrix = MATRIX.decode(record)
        result = matrix[offset::n] if n > 0 else matrix.repeat(-n, axis=0)
        read, written = read + len(matrix), written + len(result)
        if n > 0 and not len(result):
            raise Skip(f"none of its {len(matrix)} frames is left with --offset={offset}")
        changed = with_value(record, result)
        known = changed.timing or Timing()
        # Frames that are repeated were subsampled before, so the usual shift is no guess for them.
        if shift := known.frame_shift or (n > 1 and DEFAULT_SHIFT):
            changed.timing = known._replace(frame_shift=round(shift * n if n > 0 else shift / -n, 12))
        return changed

    with Loop("Processed {done} feature matrices; {skipped} with errors.") as loop:
        loop.write(target, MATRIX, loop.each(loop.records(source), subsample))
    log.info(f"Processed {read} input frames and {written} output frames.")
