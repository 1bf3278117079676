import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, with_value
from kaldi_shar.codecs import numbers
from kaldi_shar.codecs.posterior import POSTERIOR
from kaldi_shar.codecs.record import Record


@kaldi_command("copy-post", "ark:1.post ark,t:-", "--scale=0.5 ark:1.post shar,field=post:out/")
@option("--scale", 1.0, "Multiply the weights by this. With 0, the frames become empty.")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, scale: float) -> None:
    """Copy posteriors, and scale them if asked."""
    factor = numbers.to_float32(scale)

    def scaled(record: Record) -> Record:
        if factor == 1:
            return record
        frames = POSTERIOR.decode(record)
        return with_value(
            record, [[(n, numbers.to_float32(weight * factor)) for n, weight in frame if factor] for frame in frames]
        )

    with Loop("Done copying {done} posteriors.") as loop:
        loop.write(target, POSTERIOR, loop.each(loop.records(source, POSTERIOR), scaled))
