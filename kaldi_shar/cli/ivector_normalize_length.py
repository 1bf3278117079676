from __future__ import annotations

import math
from typing import TYPE_CHECKING

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import VECTOR
from kaldi_shar.codecs.record import Record
from kaldi_shar.support import log

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@kaldi_command("ivector-normalize-length", "scp:xvector.scp ark:-", "--scaleup=false ark:- ark:unit.ark")
@option("--normalize", True, "If false, copy the vectors and only report their lengths.")
@option("--scaleup", True, "Make each length the square root of the dimension. If false, make it 1.")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, normalize: bool, scaleup: bool) -> None:
    """Scale vectors to one length."""
    ratios = squared_ratios = 0.0

    def scale(record: Record) -> NDArray[np.floating]:
        nonlocal ratios, squared_ratios
        vector = VECTOR.decode(record)
        wide = vector.astype("f8")
        squared_length = float(wide.dot(wide))
        if not squared_length:
            log.warn(f"{record.place}: the vector has length 0, and is left as it is")
            return vector
        ratio = math.sqrt(squared_length / len(vector) if scaleup else squared_length)
        ratios += ratio
        squared_ratios += ratio * ratio
        return (wide / ratio).astype("f4") if normalize else vector

    with Loop("Processed {done} iVectors.") as loop:
        loop.derive(loop.records(source, VECTOR), scale, target, VECTOR)
    if loop.done:
        mean = ratios / loop.done
        deviation = math.sqrt(max(squared_ratios / loop.done - mean * mean, 0))
        log.info(f"Average ratio of iVector to expected length was {mean:g}, standard deviation was {deviation:g}")
