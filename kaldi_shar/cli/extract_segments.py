from functools import partial

import click

from kaldi_shar.cli.command import kaldi_command, option, was_given
from kaldi_shar.cli.loop import Loop, Skip, skipping, words_in
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import Record
from kaldi_shar.errors import DataError
from kaldi_shar.features import segments
from kaldi_shar.model.excerpts import MANY_RECORDINGS, CommandOutputs, Excerpts, OpenRecordings
from kaldi_shar.support import log


@kaldi_command("extract-segments", "scp:data/wav.scp data/segments ark:-", "shar:long/ data/segments shar:short/")
@option("--min-segment-length", 0.1, "Skip a segment that has fewer seconds.")
@option("--max-overshoot", 0.5, "A segment may end this many seconds after its recording, and is then cut short.")
@click.argument("source")
@click.argument("listing", metavar="SEGMENTS")
@click.argument("target")
def command(source: str, listing: str, target: str, min_segment_length: float, max_overshoot: float) -> None:
    """Cut utterances out of recordings.

    A line of SEGMENTS is UTTERANCE RECORDING START END in seconds, where an END of -1 is the recording's end.
    A fifth field picks a channel, from 0. A line that cannot be used is skipped with a warning, but into shards
    only under p.
    """

    unwanted = [segments.TooShort] if was_given("min_segment_length") else []

    recordings, outputs = OpenRecordings[str, Excerpts](MANY_RECORDINGS), CommandOutputs()

    def opened(name: str) -> Excerpts:
        return Excerpts(outputs.record(name, name, source, partial(find, name)))

    def cut(line: Record) -> Samples:
        with skipping():
            segment = segments.parse_segment(words_in(line))
        recording = recordings.fetch(segment.recording, opened)
        rate, channels, length = recording.info
        with skipping(*unwanted):
            first, last = segments.sample_range(segment, rate, length, max_overshoot, min_segment_length)
        channel = segment.channel or 0
        if segment.channel is None and channels > 1:
            raise DataError(f"{segment.recording} has {channels} channels; name one in a fifth field, from 0")
        if channel >= channels:
            raise Skip(f"{segment.recording} has no channel {channel}")
        piece = recording.piece(first, last)
        return piece._replace(data=piece.data[:, channel : channel + 1].copy())

    with Loop(may_be_empty=True) as loop:
        find = loop.lookup_record(source, WAVE, "audio")
        loop.derive(loop.lines(listing), cut, target, WAVE)
    log.info(f"Successfully processed {loop.done} lines out of {loop.done + loop.skipped} in the segments file.")
