import math
from collections.abc import Iterator

import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, with_value
from kaldi_shar.codecs.arrays import DOUBLE_VECTOR, VECTOR
from kaldi_shar.codecs.record import Record, ValueRecord
from kaldi_shar.codecs.scalars import INT32
from kaldi_shar.codecs.tokens import SPK2UTT, TOKEN_VECTOR
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.features.mean import RunningMean
from kaldi_shar.specifier import is_specifier
from kaldi_shar.support import log


def _global_mean(source: str, target: str, binary: bool) -> None:
    if is_specifier(target):
        raise UsageError(
            f"the mean of all vectors goes to a file, and '{target}' is a table; name a file, or put SPK2UTT first"
        )
    vectors = RunningMean()
    with Loop() as loop:
        for _ in loop.each(loop.records(source, VECTOR), lambda record: vectors.add(VECTOR.decode(record))):
            pass
    objects.write_object(target, DOUBLE_VECTOR, vectors.mean, binary)


def _utterances_of(speaker: Record) -> list[Record]:
    keys = TOKEN_VECTOR.decode(speaker)
    if not keys:
        raise DataError("this speaker has no utterances; remove the line").at(speaker.place)
    return [ValueRecord(key, None, speaker.origin, speaker.line) for key in keys]


def _speaker_means(spk2utt: str, source: str, target: str, counts: str = "") -> None:
    speakers, squared_lengths, left_out = RunningMean(), 0.0, 0

    def mean_of(speaker: Record) -> RunningMean:
        vectors = RunningMean()
        for _ in loop.each(_utterances_of(speaker), lambda utterance: vectors.add(vector_of(utterance.key))):
            pass
        return vectors

    def means() -> Iterator[Record]:
        nonlocal squared_lengths, left_out
        for speaker in loop.records(spk2utt, SPK2UTT):
            vectors = mean_of(speaker)
            if not vectors.count:
                loop.go_without(f"{speaker.place}: none of this speaker's utterances has a vector")
                left_out += 1
                continue
            mean = vectors.mean
            try:
                speakers.add(mean)
            except KaldiSharError as error:
                raise error.at(speaker.place) from None
            squared_lengths += float(mean @ mean)
            if counter:
                counter.write(speaker.key, vectors.count)
            yield with_value(speaker, mean.astype("f4"))

    with Loop() as loop:
        vector_of = loop.lookup(source, VECTOR, "vector")
        counter = loop.create(counts, INT32) if counts else None
        loop.write(target, VECTOR, means())
    log.info(
        f"Computed mean of {speakers.count} speakers ({left_out} with no utterances), "
        f"consisting of {loop.done} utterances ({loop.skipped} absent from input)."
    )
    if len(centre := speakers.mean):
        log.info(
            f"Norm of mean of speakers is {math.hypot(*centre):g}, root-mean-square speaker-iVector length "
            f"divided by sqrt(dim) is {math.sqrt(squared_lengths / speakers.count / len(centre)):g}"
        )


@kaldi_command(
    "ivector-mean", "ark:data/spk2utt scp:xvector.scp ark:speakers.ark ark,t:num_utts.ark", "scp:xvector.scp mean.vec"
)
@option("--binary", False, "Write the mean of all vectors in binary. Tables obey their t and b options instead.")
@click.argument("first", metavar="[SPK2UTT] SOURCE")
@click.argument("second", metavar="TARGET")
@click.argument("third", metavar="[COUNTS]", required=False)
@click.argument("fourth", metavar="", required=False)
def command(first: str, second: str, third: str | None, fourth: str | None, binary: bool) -> None:
    """Average vectors, for each speaker or over all.

    With SPK2UTT, TARGET is a table of each speaker's mean, and COUNTS a table of how many vectors went into each.
    Without it, TARGET is a file for the mean of all.
    """
    if third is None:
        _global_mean(first, second, binary)
    else:
        _speaker_means(first, second, third, fourth or "")
