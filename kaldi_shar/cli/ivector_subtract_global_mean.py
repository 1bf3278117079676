from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, with_value
from kaldi_shar.codecs.arrays import VECTOR
from kaldi_shar.codecs.record import Record
from kaldi_shar.errors import DataError
from kaldi_shar.features.mean import RunningMean
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.spool import Spool
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _subtract_own_mean(loop: Loop, source: str, target: str, subtract: bool) -> None:
    """The source may be a pipe, so its vectors wait in a temporary file until the mean is known."""
    vectors, spool = RunningMean(), Spool()

    def spill(record: Record) -> Record:
        vector = VECTOR.decode(record)
        vectors.add(vector)
        return with_value(record, spool.add(vector.tobytes()))

    def centre(spilled: Record) -> Record:
        vector = np.frombuffer(cast(Span, spilled.data).read(), np.float32)
        return with_value(spilled, (vector - mean).astype(np.float32) if subtract else vector)

    records = list(loop.each(loop.records(source, VECTOR), spill))
    mean = vectors.mean
    log.info(f"Read {len(records)} iVectors.")
    if records:
        log.info(f"Norm of iVector mean was {math.hypot(*mean):g}")
    loop.write(target, VECTOR, map(centre, records))


def _subtract_given_mean(loop: Loop, mean_file: str, source: str, target: str) -> None:
    mean = objects.read_object(mean_file, VECTOR)

    def centre(record: Record) -> NDArray[np.floating]:
        vector = VECTOR.decode(record)
        if len(vector) != len(mean):
            raise DataError(
                f"it has dimension {len(vector)}, but {mean_file} has {len(mean)}; give these vectors' mean"
            )
        return vector - mean

    loop.derive(loop.records(source, VECTOR), centre, target, VECTOR)


@kaldi_command("ivector-subtract-global-mean", "scp:xvector.scp ark:-", "mean.vec scp:xvector.scp ark:-")
@option("--subtract-mean", True, "If false, copy the vectors and only report their mean. Not with MEAN.")
@click.argument("first", metavar="[MEAN] SOURCE")
@click.argument("second", metavar="TARGET")
@click.argument("third", metavar="", required=False)
def command(first: str, second: str, third: str | None, subtract_mean: bool) -> None:
    """Subtract one mean from all vectors.

    MEAN is a file, such as ivector-mean writes. Without it, the mean is that of SOURCE.
    """
    with Loop("Wrote {done} mean-subtracted iVectors") as loop:
        if third is None:
            _subtract_own_mean(loop, first, second, subtract_mean)
            return
        if not subtract_mean:
            log.warn("--subtract-mean=false has no effect when a mean is given, as in Kaldi")
        _subtract_given_mean(loop, first, second, third)
