import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli import copying
from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.cli.loop import are_tables
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import KALDI_BINARY
from kaldi_shar.streams.output import open_output
from kaldi_shar.streams.spans import load


@kaldi_command("wav-copy", "scp:data/wav.scp shar:out/", "shar:out/ ark:-", "speech.flac speech.wav")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Copy audio. It reads wave, FLAC, SPHERE, Ogg and MP3, and with the ffmpeg extra, M4A and more.

    SOURCE and TARGET are both tables, or both single files.
    """
    if are_tables(source, target):
        copying.copy(WAVE, source, target, "Copied {} wave files")
        return
    # Recipes start this once for each utterance, so a plain wave is not decoded, and numpy is not loaded.
    item = WAVE.convert(objects.read_record(source, WAVE), KALDI_BINARY)
    parts = [load(part) for part in item.parts]  # Before the target is opened, since it may be the source.
    with open_output(target) as output:
        for part in parts:
            output.write(part)
