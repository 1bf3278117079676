from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from kaldi_shar import features
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.arrays import DOUBLE_MATRIX, Floats
from kaldi_shar.codecs.record import KALDI_BINARY, Encoded, Form, StoredRecord
from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import is_specifier
from kaldi_shar.streams.spans import head

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class _KeepsCompression(Floats):
    """Unlike copy-feats, Kaldi's program leaves a compressed matrix compressed."""

    def pass_through(self, record: StoredRecord, form: Form) -> Encoded | None:
        is_compressed = form == KALDI_BINARY and record.encoding == "kaldi" and head(record.data, 4) == b"\0BCM"
        if is_compressed and all((info := self.describe(record)).shape):
            return Encoded(record.key, "kaldi", (record.data,), info)
        return super().pass_through(record, form)


_UNCHANGED = _KeepsCompression(2, double=False)


def _copy(source: str, target: str) -> None:
    with Loop("Copied {done} utterances.") as loop:
        loop.write(target, _UNCHANGED, loop.each(loop.records(source), lambda record: record))


@kaldi_command(
    "apply-cmvn",
    "--utt2spk=ark:data/utt2spk scp:data/cmvn.scp shar:out/ ark:-",
    "--norm-vars=true global.cmvn scp:data/feats.scp ark:-",
)
@option("--utt2spk", "", "Find the statistics by speaker, through this table.", metavar="RSPEC")
@option("--norm-means", True, "Subtract the mean. With false, the features are only copied.")
@option("--norm-vars", False, "Also divide by the standard deviation.")
@option("--reverse", False, "Undo the normalisation.")
@option("--skip-dims", "", "Columns to leave as they are, as in 13:14:15.", metavar="LIST")
@click.argument("stats")
@click.argument("source")
@click.argument("target")
def command(
    stats: str, source: str, target: str, utt2spk: str, norm_means: bool, norm_vars: bool, reverse: bool, skip_dims: str
) -> None:
    """Normalise means, and variances if asked.

    STATS comes from compute-cmvn-stats: a table, or one file for all. An utterance with none is skipped with a warning.
    """
    if not norm_means:
        if norm_vars:
            raise UsageError("variances cannot be normalised without means; drop --norm-means=false or --norm-vars")
        _copy(source, target)
        return
    if not re.fullmatch(r"([0-9]{1,9}(:[0-9]{1,9})*)?", skip_dims):
        raise UsageError(f"--skip-dims={skip_dims} is no list of columns; write it as in 13:14:15")
    if utt2spk and not is_specifier(stats):
        raise UsageError(f"--utt2spk needs a table of statistics; drop it, or write ark:{stats} or scp:{stats}")
    columns = [int(word) for word in skip_dims.split(":") if word]

    def normalize(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        return features.apply_cmvn(matrix, stats_of(key), norm_vars=norm_vars, reverse=reverse, skip_dims=columns)

    what = "mean and variance" if norm_vars else "mean"
    with Loop(f"Applied cepstral {what} normalization to {{done}} utterances, errors on {{skipped}}") as loop:
        stats_of = loop.table_or_file(stats, DOUBLE_MATRIX, "statistics", utt2spk)
        loop.map_matrices(source, target, normalize)
