import math

import click

from kaldi_shar.cli.command import kaldi_command, option, was_given
from kaldi_shar.cli.loop import Loop, skipping, words_in
from kaldi_shar.codecs import ranges
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.record import Record, ValueRecord
from kaldi_shar.features import segments
from kaldi_shar.support import log


@kaldi_command("extract-feature-segments", "scp:long/feats.scp data/segments shar:short/")
@option("--min-segment-length", 0.1, "Skip a segment that has no more seconds than this.")
@option("--max-overshoot", 0.0, "A segment that ends less than this many seconds late is cut short.")
@option("--frame-length", 25, "Milliseconds in a frame.", type=click.IntRange(0))
@option("--frame-shift", 10, "Milliseconds from one frame to the next.", type=click.IntRange(1))
@option("--snip-edges", True, "Drop the last frames, whose windows reach past the segment's end.")
@click.argument("source")
@click.argument("listing", metavar="SEGMENTS")
@click.argument("target")
def command(
    source: str,
    listing: str,
    target: str,
    min_segment_length: float,
    max_overshoot: float,
    frame_length: int,
    frame_shift: int,
    snip_edges: bool,
) -> None:
    """Cut utterances out of the features of recordings.

    A line of SEGMENTS is UTTERANCE RECORDING START END in seconds. One that cannot be used is skipped with a warning,
    but into shards only under p.
    """
    snipped = math.ceil(frame_length / frame_shift) - 1 if snip_edges else 0

    unwanted = [segments.TooShort] if was_given("min_segment_length") else []

    def cut(line: Record) -> Record:
        with skipping():
            segment = segments.parse_segment(words_in(line))
        whole = recordings(segment.recording)
        frames = ranges.shape_of(MATRIX, whole)[0]
        with skipping(*unwanted):
            first, last = segments.frame_range(segment, frames, frame_shift, snipped, max_overshoot, min_segment_length)
        rows = ranges.take_rows(MATRIX, whole, first, last)
        return ValueRecord(line.key, rows, line.origin, line.line, timing=whole.timing)

    with Loop() as loop:
        recordings = loop.lookup_record(source, MATRIX, "features")
        loop.write(target, MATRIX, loop.each(loop.lines(listing), cut))
    log.info(f"Successfully processed {loop.done} lines out of {loop.done + loop.skipped} in the segments file.")
