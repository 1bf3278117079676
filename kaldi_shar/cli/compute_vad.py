from collections.abc import Iterable, Iterator
from typing import Any

import click

from kaldi_shar.cli.command import Unsuccessful, kaldi_command, option
from kaldi_shar.cli.loop import Loop, nonempty, with_value
from kaldi_shar.codecs.arrays import MATRIX, VECTOR
from kaldi_shar.codecs.record import Record
from kaldi_shar.features.voicing import VadOptions, voiced_frames
from kaldi_shar.support import log

_USUAL = VadOptions()


@kaldi_command(
    "compute-vad", "scp:data/feats.scp ark,scp:vad.ark,data/vad.scp", "shar,field=mfcc:set/ shar,field=vad:set/"
)
@option("--vad-energy-threshold", _USUAL.vad_energy_threshold, "A frame is loud if its log energy is above this.")
@option(
    "--vad-energy-mean-scale", _USUAL.vad_energy_mean_scale, "The threshold rises by this times the mean log energy."
)
@option("--vad-frames-context", _USUAL.vad_frames_context, "The frames on each side that take part in a decision.")
@option("--vad-proportion-threshold", _USUAL.vad_proportion_threshold, "The share of those frames that must be loud.")
@option("--omit-unvoiced-utts", False, "Leave out an utterance that has no voiced frame.")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, omit_unvoiced_utts: bool, **settings: Any) -> None:
    """Mark the frames that have speech, by their energy.

    SOURCE is features with the log energy in column 0, such as MFCC. Each gives a vector of 1 for voiced and 0 for not.
    """
    options = VadOptions(**settings)
    options.check()
    unvoiced_utterances = voiced = frames = 0

    def decide(features: Record) -> Record:
        log_energy = nonempty(MATRIX.decode(features))[:, 0]
        return with_value(features, voiced_frames(log_energy, options))

    def counted(records: Iterable[Record]) -> Iterator[Record]:
        nonlocal unvoiced_utterances, voiced, frames
        for record in records:
            decisions = VECTOR.decode(record)
            count = int(decisions.sum())
            voiced, frames = voiced + count, frames + len(decisions)
            if not count:
                log.warn(f"{record.place}: no frame is voiced")
                unvoiced_utterances += 1
            if count or not omit_unvoiced_utts:
                yield record

    with Loop() as loop:
        loop.write(target, VECTOR, counted(loop.each(loop.records(source), decide)))
    log.info(
        f"Applied energy based voice activity detection; processed {loop.done - unvoiced_utterances} utterances "
        f"successfully; {loop.skipped} had empty features, and {unvoiced_utterances} were completely unvoiced."
    )
    if frames:
        log.info(f"Proportion of voiced frames was {voiced / frames:g} over {frames} frames.")
        if not voiced:
            raise Unsuccessful(
                "no frame is voiced; check that column 0 is the log energy, or lower --vad-energy-threshold"
            )
