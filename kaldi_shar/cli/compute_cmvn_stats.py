from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import click

from kaldi_shar import features
from kaldi_shar.cli.command import binary_option, kaldi_command, option
from kaldi_shar.cli.loop import Loop, skipping, with_value
from kaldi_shar.codecs import numbers
from kaldi_shar.codecs.arrays import DOUBLE_MATRIX, MATRIX, VECTOR
from kaldi_shar.codecs.record import Form, Record, ValueRecord
from kaldi_shar.codecs.tokens import SPK2UTT, TOKEN_VECTOR
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.specifier import is_specifier
from kaldi_shar.streams.output import Output
from kaldi_shar.support import log

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def _total(parts: Iterator[tuple[Record, NDArray[np.floating]]]) -> NDArray[np.floating] | None:
    """The sum of utterances' statistics, or None if there are none. An empty matrix has no dimension to disagree."""
    total = None
    for record, stats in parts:
        if total is None or total.shape[1] == 1:
            total = stats
        elif stats.shape == total.shape:
            total += stats
        elif stats.shape[1] > 1:
            raise DataError(
                f"it has dimension {stats.shape[1] - 1}, but those before have {total.shape[1] - 1}; "
                "compute all of the features in one way"
            ).at(record.place)
    return total


def _write_global(total: NDArray[np.floating], output: Output, binary: bool) -> None:
    single = numbers.narrowed(total, "<f4")  # As Kaldi writes it, though its tables hold doubles.
    for part in MATRIX.encode_file(single, Form("kaldi", not binary)).parts:
        output.write(part)
    log.info(f"Wrote global CMVN stats to {output.name}")


@kaldi_command(
    "compute-cmvn-stats",
    "--spk2utt=ark:data/spk2utt shar:out/ ark,scp:cmvn.ark,data/cmvn.scp",
    "--binary=false scp:data/feats.scp global.cmvn",
)
@binary_option
@option("--spk2utt", "", "Sum over each speaker of this table.", metavar="RSPEC")
@option("--weights", "", "A table of float vectors, with a weight for each frame.", metavar="RSPEC")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, binary: bool, spk2utt: str, weights: str) -> None:
    """Sum the statistics that apply-cmvn needs.

    A TARGET table gets them for each utterance or each speaker. A TARGET file gets one sum of everything.
    """
    if spk2utt and not is_specifier(target):
        raise UsageError(f"--spk2utt needs a table to write; drop it, or write ark:{target}")

    def stats_of(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        factors = weights_of(key) if weights_of else None
        with skipping():
            return features.compute_cmvn_stats(matrix, factors)

    def by_speaker(speakers: Iterable[Record], features_of: Callable[[str], NDArray[np.floating]]) -> Iterator[Record]:
        for speaker in speakers:
            keys = TOKEN_VECTOR.decode(speaker)
            utterances = (ValueRecord(key, None, speaker.origin, speaker.line) for key in keys)
            total = _total(loop.each(utterances, lambda one: (one, stats_of(one.key, features_of(one.key)))))
            if total is None:
                loop.go_without(f"{speaker.place}: none of this speaker's utterances could be used")
            else:
                yield with_value(speaker, total, timed=False)

    with Loop("Done accumulating CMVN stats for {done} utterances; {skipped} had errors.") as loop:
        weights_of = loop.lookup(weights, VECTOR, "weights") if weights else None
        if spk2utt:
            totals = by_speaker(loop.records(spk2utt, SPK2UTT), loop.lookup(source, MATRIX, "features"))
            loop.write(target, DOUBLE_MATRIX, totals)
        elif is_specifier(target):
            loop.map_matrices(source, target, stats_of, DOUBLE_MATRIX)
        else:
            records, output = loop.records(source), loop.create_file(target)
            total = _total(loop.each(records, lambda one: (one, stats_of(one.key, MATRIX.decode(one)))))
            if total is not None:
                _write_global(total, output, binary)
