import click

from kaldi_shar.cli import copying
from kaldi_shar.cli.command import kaldi_command
from kaldi_shar.codecs.tokens import TOKEN_VECTOR


@kaldi_command(
    "copy-text", "ark:data/text shar,field=text:out/", "ark:data/utt2lang shar,field=lang:out/", "shar:out/ ark:-"
)
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Copy tables of words, such as transcripts.

    In a Shar set, the fields text, speaker, language and gender change only for the keys given.
    """
    copying.copy(TOKEN_VECTOR, source, target, "Copied {} lines of text.")
