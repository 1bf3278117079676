from __future__ import annotations

from typing import TYPE_CHECKING

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop, nonempty
from kaldi_shar.features.cmvn import sliding_cmvn
from kaldi_shar.support import log

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@kaldi_command("apply-cmvn-sliding", "--center=true --cmn-window=300 shar:out/ ark:-")
@option("--cmn-window", 600, "Frames in the window.", type=click.IntRange(1, 2**31))
@option("--min-cmn-window", 100, "The least frames at the start, without --center.", type=click.IntRange(0, 2**31))
@option("--center", False, "Put the window around the frame, and not before it.")
@option("--norm-vars", False, "Also divide by the standard deviation.")
@option("--max-warnings", 5, "Name this many frames with no variance in an utterance: 0 for no warning, -1 for all.")
@click.argument("source")
@click.argument("target")
def command(
    source: str, target: str, cmn_window: int, min_cmn_window: int, center: bool, norm_vars: bool, max_warnings: int
) -> None:
    """Normalise each frame by a window of nearby frames."""

    def normalize(key: str, matrix: NDArray[np.floating]) -> NDArray[np.floating]:
        result, floored = sliding_cmvn(nonempty(matrix), cmn_window, min_cmn_window, center, norm_vars)
        if floored and max_warnings:
            frames = log.examples(map(str, floored), len(floored), max_warnings if max_warnings > 0 else len(floored))
            log.warn(f"key {key}: a variance near 0 was floored at {len(floored)} frames: {frames}")
        return result

    what = "mean and variance" if norm_vars else "mean"
    summary = f"Applied sliding-window cepstral {what} normalization to {{done}} utterances, {{skipped}} had errors."
    with Loop(summary) as loop:
        loop.map_matrices(source, target, normalize)
