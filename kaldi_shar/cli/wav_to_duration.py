import math

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs import numbers
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import Record
from kaldi_shar.codecs.scalars import FLOAT
from kaldi_shar.support import log


@kaldi_command("wav-to-duration", "scp:data/wav.scp ark,t:data/reco2dur", "shar:out/ ark,t:-")
@option("--read-entire-file", False, "Decode all of the audio, and trust no header or manifest.")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, read_entire_file: bool) -> None:
    """Write each recording's duration in seconds.

    Where a header gives no true length, as in audio from a pipe, the samples are counted.
    """
    total, least, most = 0.0, math.inf, 0.0

    def duration(record: Record) -> float:
        nonlocal total, least, most
        info = WAVE.decode(record).info if read_entire_file else WAVE.describe(record)
        seconds = numbers.to_float32(numbers.to_float32(info.samples) / info.rate)
        total, least, most = total + seconds, min(least, seconds), max(most, seconds)
        return seconds

    with Loop("Printed duration for {done} audio files.") as loop:
        loop.derive(loop.records(source, WAVE), duration, target, FLOAT)
    if loop.done:
        log.info(f"Mean duration was {total / loop.done:g}, min and max durations were {least:g}, {most:g}")
