import click

from kaldi_shar.cli import copying
from kaldi_shar.cli.command import binary_option, kaldi_command, option
from kaldi_shar.codecs import arrays, compressed
from kaldi_shar.errors import UsageError


@kaldi_command(
    "copy-feats",
    "scp:data/feats.scp shar:out/",
    "shar:out/ ark,scp:feats.ark,feats.scp",
    "--compress=true ark:feats.ark ark:small.ark",
    "--binary=false feats.ark:17 -",
)
@binary_option
@option("--compress", False, "Compress, with loss: Kaldi's compression in archives, and lilcom in shards.")
@option(
    "--compression-method",
    1,
    "1: as 2, but as 3 up to 8 rows. 2: a byte per value, fitted to each column. 3: two bytes per value. "
    "4: integers from -32768 to 32767. 5: a byte per value. 6: integers from 0 to 255. 7: a byte, from 0 to 1. "
    "Shards use lilcom instead.",
)
@option("--htk-in", False, "The input is HTK feature files.")
@option("--sphinx-in", False, "The input is Sphinx feature files.")
@option("--write-num-frames", "", "Also write each matrix's length, as in ark,t:utt2num_frames.", metavar="WSPEC")
@click.argument("source")
@click.argument("target")
def command(
    source: str,
    target: str,
    binary: bool,
    compress: bool,
    compression_method: int,
    htk_in: bool,
    sphinx_in: bool,
    write_num_frames: str,
) -> None:
    """Copy feature matrices, and change their container or format.

    SOURCE and TARGET are both tables, or both single files.
    """
    if htk_in and sphinx_in:
        raise UsageError("--htk-in and --sphinx-in exclude each other; keep one")
    kind = arrays.MATRIX
    if htk_in or sphinx_in:
        from kaldi_shar.codecs import htk

        kind = htk.HTK if htk_in else htk.SPHINX
    method = compressed.check_method(compression_method) if compress else 0
    summary = "Copied {} feature matrices."
    names = "standard input" if source == "-" else source, "standard output" if target == "-" else target
    single = "Copied features from {} to {}".format(*names)
    copying.copy(
        kind,
        source,
        target,
        summary,
        binary=binary,
        method=method,
        lengths_target=write_num_frames,
        object_summary=single,
    )
