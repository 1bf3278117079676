"""The one entry point. It runs the command that it is installed as, or `kaldi-shar NAME`."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

from kaldi_shar.support import log

if TYPE_CHECKING:
    from kaldi_shar.cli.command import Command

GROUPS = {
    "Bring a corpus in, and hand it on": "shar-pack shar-copy shar-unpack tar-prepare",
    "Look and listen": "shar-info shar-list shar-browse shar-plot shar-diff",
    "Split a set, and add columns": "shar-split shar-map shar-field",
    "Find faults and leaks": "shar-verify shar-measure shar-overlap compute-wer",
    "Maintain a set": "shar-remove shar-undo shar-commit shar-index",
    "Copy Kaldi tables": "copy-feats copy-matrix copy-vector copy-int-vector copy-text copy-post wav-copy",
    "Print lengths and dimensions": "feat-to-len feat-to-dim matrix-dim wav-to-duration",
    "Compute from audio": (
        "compute-fbank-feats compute-mfcc-feats compute-spectrogram-feats compute-vad wav-reverberate"
    ),
    "Cut and join tables": (
        "subset-feats select-feats paste-feats concat-feats append-vector-to-feats subsample-feats "
        "select-voiced-frames extract-segments extract-feature-segments"
    ),
    "Transform features": (
        "compute-cmvn-stats apply-cmvn apply-cmvn-sliding add-deltas splice-feats transform-feats ali-to-post"
    ),
    "Sum, and prepare speaker embeddings": (
        "vector-sum matrix-sum matrix-sum-rows transform-vec ivector-mean ivector-subtract-global-mean "
        "ivector-normalize-length"
    ),
}
NAMES = " ".join(GROUPS.values()).split()


def load(name: str) -> Command:
    command: Command = importlib.import_module(f"kaldi_shar.cli.{name.replace('-', '_')}").command
    return command


def main() -> NoReturn:
    # Jobs share nodes, and a pool of BLAS threads for each would only slow its start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # Imports leave no garbage, and looking for it would add an eighth to the time of a short command.
    from kaldi_shar.cli.command import FAILED, Interrupted

    def interrupt(number: int, frame: object) -> NoReturn:
        raise Interrupted(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    name, arguments = os.path.basename(sys.argv[0]), sys.argv[1:]
    if name not in NAMES and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        if name not in NAMES:
            import difflib

            log.speak_as("kaldi-shar")
            close = " or ".join(difflib.get_close_matches(name, NAMES, 2))
            log.emit("ERROR", f"there is no command {name}; " + (f"try {close}" if close else "see kaldi-shar --help"))
            sys.exit(FAILED)
    if name not in NAMES:
        from kaldi_shar.cli import overview

        overview.show(GROUPS, load, arguments)
    command = load(name)
    gc.freeze()
    gc.set_threshold(20000)
    gc.enable()
    status = command.run(arguments)
    gc.freeze()  # Or Python would search all of numpy for garbage as it exits.
    sys.exit(status)
