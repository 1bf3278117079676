import click

from kaldi_shar.cli import copying
from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.codecs.wave import WAVE


@kaldi_command("wav-copy", "scp:data/wav.scp shar:out/", "shar:out/ ark:-", "speech.flac speech.wav")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Copy audio. It reads wave, FLAC, SPHERE, Opus and MP3.

    SOURCE and TARGET are both tables, or both single files.
    """
    copying.copy(WAVE, source, target, "Copied {} wave files")
