import click

from kaldi_shar.cli import copying
from kaldi_shar.cli.command import binary_option, kaldi_command
from kaldi_shar.codecs.ints import INT_VECTOR


@kaldi_command("copy-int-vector", "scp:ali.scp ark,t:-", "'ark:gunzip -c ali.1.gz |' shar,field=ali:out/")
@binary_option
@click.argument("source")
@click.argument("target")
def command(source: str, target: str, binary: bool) -> None:
    """Copy vectors of integers, such as alignments.

    SOURCE and TARGET are both tables, or both single files.
    """
    copying.copy(
        INT_VECTOR,
        source,
        target,
        "Copied {} vectors of int32.",
        binary=binary,
        object_summary=f"Copied vector to {target}",
    )
